"""The result of `bootstrap`: fits on resamples, and what their spread says."""

import numbers
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
lazy from scipy import special

from jlogreg.boundary.arrays import as_numbers
from jlogreg.boundary.caller import warn
from jlogreg.boundary.limits import check_size
from jlogreg.boundary.precision import call_in
from jlogreg.solvers.status import Status
from jlogreg.verbs.results import display
from jlogreg.verbs.results.failures import ConvergenceError, describe_failures
from jlogreg.verbs.results.fit import Fit

Statistic = Callable[[Fit], Any]

_NO_COVERAGE = (
    "This penalty holds weights at 0 or at a bound, so the intervals show variability, not coverage: they are not "
    "confidence intervals. See selection_frequency."
)


@dataclass(frozen=True, eq=False, repr=False)
class Bootstrap(display.Printed):
    """Fits on resamples. Every summary leaves out the fits that failed, and keeps the axis over `Cs` if there is one.

    Attributes:
        fits: A `Fit` with a leading axis over the resamples, then one over `Cs` if they were given.
        fit: The fit, or the path, on all rows.
        unit, n_units: What was drawn, "rows" or "clusters", and how many the data have.
        subsample: The fraction drawn without replacement, or None.
        selects: Whether the penalty can hold a weight at exactly 0 or at a bound.
    """

    fits: Fit
    fit: Fit
    unit: str
    n_units: int
    subsample: float | None
    selects: bool

    @property
    def coef(self) -> np.ndarray:
        return self.fits.coef

    @property
    def intercept(self) -> np.ndarray:
        return self.fits.intercept

    @property
    def converged(self) -> np.ndarray:
        return self.fits.converged

    @property
    def n_failed(self) -> int:
        """How many resamples have a fit that is not verified."""
        return int((~self.converged).reshape(len(self), -1).any(1).sum())

    @property
    def failures(self) -> str:
        """How many resamples failed and why, or nothing."""
        if not self.n_failed:
            return ""
        status = self.fits.status
        lacking = (status == Status.INVALID_INPUT).reshape(len(self), -1).any(1).sum()
        lines = [
            f"{self.n_failed:,} of {len(self):,} resamples failed. Summaries leave the failed fits out, and since "
            "those tend to be the extreme ones, intervals may be too narrow.",
            f"{lacking:,} drew no row of some class, or left an unpenalised weight undetermined." if lacking else "",
            describe_failures(np.where(status == Status.INVALID_INPUT, Status.CONVERGED, status), self.fits.C),
        ]
        return "\n".join(line for line in lines if line)

    @property
    def selection_frequency(self) -> np.ndarray:
        """The share of the resamples in which each weight is not 0. It has the shape of `fit.coef`."""
        return self._reduced(self.coef != 0, lambda values, _: values.mean(0))

    def interval(self, statistic: Statistic | None = None, level: float = 0.95) -> np.ndarray:
        """Percentile intervals of `statistic(fit)`, by default the weights. The last axis holds the two ends.

        The statistic is any function from one `Fit` to a number or an array.
        """
        ends = self.bands(statistic, level)
        if self.selects:
            warn(_NO_COVERAGE)
        return ends

    def bands(self, statistic: Statistic | None = None, level: float = 0.95) -> np.ndarray:
        """The same numbers as `interval`, as a picture of variability: no coverage is claimed, so it never warns."""
        if isinstance(level, bool) or not isinstance(level, numbers.Real) or not 0 < level < 1:
            raise ValueError(f"level must be a number between 0 and 1, such as 0.95, but it is {level!r}.")

        tail = (1 - level) / 2
        if self.unit == "clusters":
            # Percentiles are as narrow as if the variance were known, and had been divided by n and not n - 1.
            dof = self.n_units - 1
            tail = special.ndtr(special.stdtrit(dof, tail) * (self.n_units / dof) ** 0.5)

        def ends(values: np.ndarray, fit: Fit) -> np.ndarray:
            found = np.moveaxis(np.quantile(values, [tail, 1 - tail], axis=0), 0, -1)
            if self._inflation == 1:
                return found
            centre = self._values(statistic, fit)[..., None]
            return centre + self._inflation * (found - centre)

        return self._reduced(self.values(statistic), ends)

    def standard_error(self, statistic: Statistic | None = None) -> np.ndarray:
        """The standard deviation of `statistic(fit)` over the resamples, by default of the weights."""
        return self._reduced(self.values(statistic), lambda values, _: self._inflation * values.std(0, ddof=1), least=2)

    def values(self, statistic: Statistic | None = None) -> np.ndarray:
        """`statistic(fit)` for each of `fits`, after their leading axes; NaN where the fit failed."""
        if statistic is not None and not callable(statistic):
            raise TypeError(f"statistic must be a function of a Fit, but it is {statistic!r}. A level goes in level=.")
        if not self.converged.any():
            raise ConvergenceError(self.failures)
        good = self.converged
        shape = (*good.shape, *self._values(statistic, self.fits[np.unravel_index(good.argmax(), good.shape)]).shape)
        check_size("The values of the statistic", shape, "Ask for fewer numbers at a time.")
        values = np.full(shape, np.nan)
        if statistic is None:
            values[good] = self.coef[good]
        else:
            fits = self.fits if good.ndim == 1 else (fit for path in self.fits for fit in path)
            values[good] = [self._values(statistic, fit) for fit in fits if fit.converged]
        return values

    def to_frame(self, backend: str = "pandas", level: float = 0.95) -> Any:
        """A row for each weight, and for each C and class where there are several."""
        return display.to_frame(self._columns(level), backend)

    def __len__(self) -> int:
        return len(self.fits)

    def __getitem__(self, index: Any) -> Fit:
        return self.fits[index]

    @property
    def _inflation(self) -> float:
        """Turns the spread of subsamples around the data into that of the data around the truth. It is 1 for halves."""
        return 1.0 if self.subsample is None or self.selects else (self.subsample / (1 - self.subsample)) ** 0.5

    def _values(self, statistic: Statistic | None, fit: Fit) -> np.ndarray:
        if statistic is None:
            return fit.coef
        with call_in():  # So that a statistic in jax.numpy has float64 too.
            return as_numbers("The value of statistic", statistic(fit)).astype(float)

    def _reduced(self, values: np.ndarray, reduce: Callable[[np.ndarray, Fit], Any], least: int = 1) -> np.ndarray:
        """Apply `reduce` to the values of the converged fits, C by C. It is NaN where there are too few."""

        def at(values: np.ndarray, good: np.ndarray, fit: Fit) -> np.ndarray:
            return reduce(values[good] if good.sum() >= least else np.full((2, *values.shape[1:]), np.nan), fit)

        if self.converged.ndim == 1:
            return at(values, self.converged, self.fit)
        return np.stack([at(values[:, i], self.converged[:, i], fit) for i, fit in enumerate(self.fit)])

    def _columns(self, level: float) -> dict[str, np.ndarray]:
        coef, ends = self.fit.coef, self.bands(level=level)
        axes = {"C": self.fit.C} if np.ndim(self.fit.C) else {}
        if coef.ndim > len(axes) + 1:
            axes["class"] = self.fit.classes
        axes["term"] = np.array(display.feature_labels(self.fit.schema, coef.shape[-1]))
        columns = dict(zip(axes, np.meshgrid(*axes.values(), indexing="ij"), strict=True))
        columns |= {"estimate": coef, "se": self.standard_error(), "lower": ends[..., 0], "upper": ends[..., 1]}
        if self.selects:
            columns["selected"] = self.selection_frequency
        return {name: column.ravel() for name, column in columns.items()}

    def _table(self) -> tuple[str, dict[str, np.ndarray], list[str]]:
        drawn = "resamples" if self.subsample is None else f"subsamples of {self.subsample:.0%}"
        where = f"{len(self.fit)} Cs" if np.ndim(self.fit.C) else f"C = {self.fit.C:.4g}"
        title = f"Bootstrap: {len(self):,} {drawn} of {self.n_units:,} {self.unit} at {where}, {self.n_failed:,} failed"
        notes = ["lower and upper are the ends of 95% percentile intervals."]
        if self.selects:
            notes = ["lower and upper span 95% of the fits. " + _NO_COVERAGE]
        elif np.isfinite(self.fit.C).any():
            notes[0] += " They are for the penalised weights, which are shrunk."
        if not self.converged.any():
            return title, {}, self.failures.splitlines()
        return title, self._columns(0.95), notes + self.failures.splitlines()
