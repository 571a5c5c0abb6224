"""The table that `infer` returns."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from jlogreg.boundary.types import PerRow, Table
from jlogreg.verbs.inference.comparison import ChiSquared, Span
from jlogreg.verbs.inference.linear_algebra import inverse_root
from jlogreg.verbs.inference.prediction import ProbabilityIntervals, ScoreErrors, Uncertainty, probability_intervals
from jlogreg.verbs.results import display
from jlogreg.verbs.results.fit import Fit

_ERRORS = {
    "hessian": "the observed information",
    "fisher": "the expected information",
    "sandwich": "the sandwich",
    "cr2": "the CR2 sandwich, with Satterthwaite's degrees of freedom",
}


@dataclass(frozen=True, eq=False, repr=False)
class _Table(display.Printed):
    estimate: np.ndarray
    p: np.ndarray
    ci: np.ndarray
    level: float
    terms: tuple[str, ...]
    notes: tuple[str, ...]
    fit: Fit
    _most_rows = 60, 60

    def to_frame(self, backend: str = "pandas") -> Any:
        """A row for each term, and for softmax for each class but the first."""
        return display.to_frame(self._columns(), backend)

    def _table(self) -> tuple[str, display.Columns, list[str]]:
        return self._title(), self._columns(), self._footer()

    def _title(self) -> str:
        classes, multiclass = self.fit.classes.tolist(), self.fit.schema.multiclass
        if multiclass == "ordinal":
            return f"{self.fit.link.name} model of {len(classes)} ordered classes, up to {classes[-1]!r}"
        subject = repr(classes[1]) if multiclass == "binary" else "each class"
        return f"{self.fit.link.name} model of {subject} against {classes[0]!r}"

    def _footer(self) -> list[str]:
        return list(self.notes)

    def _values(self) -> dict[str, np.ndarray]:
        raise NotImplementedError

    def _columns(self) -> dict[str, Any]:
        labels: dict[str, Any] = {"term": np.array(self.terms)}
        if self.estimate.ndim == 2:
            classes = self.fit.classes[1:]
            labels = {"class": classes.repeat(len(self.terms)), "term": np.tile(self.terms, len(classes))}
        values = {**self._values(), "p": self.p, "lower": self.ci[..., 0], "upper": self.ci[..., 1]}
        return labels | {name: column.ravel() for name, column in values.items()}


@dataclass(frozen=True, eq=False, repr=False)
class OddsRatios(_Table):
    """The exponentials of an `Inference`'s `estimate` and `ci`, with its `p`. An intercept gives odds, not a ratio."""

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        """The estimate, the lower end and the upper end, along the last axis."""
        return np.concatenate([self.estimate[..., None], self.ci], axis=-1, dtype=dtype)

    def _title(self) -> str:
        return f"Odds ratios with {100 * self.level:g}% intervals: {super()._title()}"

    def _values(self) -> dict[str, np.ndarray]:
        return {"odds_ratio": self.estimate}


@dataclass(frozen=True, eq=False, repr=False)
class Inference(_Table):
    """The result of `jl.infer`. It prints as a table.

    Attributes:
        terms: The intercept, or the ordinal thresholds, then the features.
        estimate: One for each term. For softmax it is `(K - 1, terms)`: each later class less the first.
        se: The standard errors, shaped like `estimate`. NaN, with a note, where a sandwich cannot measure one.
        p: The two-sided p-values of Wald's test that a term is 0.
        ci: The intervals, with a last axis of lower and upper.
        cov: The covariance matrix of `estimate.ravel()`.
        log_likelihood: Without any penalty or binomial coefficient. NaN if the loss is not a likelihood.
        deviance: Twice the shortfall of the log-likelihood from that of a perfect fit.
        df: The number of free parameters; under a penalty, their effective number.
        n: The number of observations.
        cov_type: "hessian", "fisher", "sandwich" or "cr2".
        dof: Under "cr2", each term's degrees of freedom: `p` and `ci` then come from Student's t. Otherwise None.
        notes: What the reader of the table should know.
        fit: The `Fit`, which predicts.
    """

    se: np.ndarray
    cov: np.ndarray
    log_likelihood: float
    deviance: float
    df: float
    n: float
    cov_type: str
    intervals: str
    firth: bool
    _errors: ScoreErrors
    _span: Span | None
    dof: np.ndarray | None = None
    _unmeasured: ScoreErrors | None = None
    _leverage: tuple[ScoreErrors, ScoreErrors] | None = None

    @property
    def z(self) -> np.ndarray:
        """Each estimate over its standard error."""
        with np.errstate(invalid="ignore"):
            return self.estimate / self.se

    @property
    def aic(self) -> float:
        """Akaike's criterion, `2 df - 2 log_likelihood`."""
        return 2 * self.df - 2 * self.log_likelihood

    @np.errstate(over="ignore")
    def odds_ratios(self) -> OddsRatios:
        """The factor by which one more unit of a feature multiplies the odds: for ordinal, those of a higher class."""
        if self.fit.link.name != "logit":
            raise ValueError(f"Weights are log odds ratios only under the logit link, not {self.fit.link.name!r}.")
        ratios, ci = np.exp(self.estimate), np.exp(self.ci)
        return OddsRatios(ratios, self.p.copy(), ci, self.level, self.terms, self.notes, self.fit)

    def predict_interval(
        self, X: Table, offset: PerRow | None = None, *, level: float | None = None
    ) -> ProbabilityIntervals:
        """Each class's probability with a Wald interval: on the score for two classes, else on the class's log-odds."""
        uncertainty = Uncertainty(self._errors, self._unmeasured, self._leverage)
        return probability_intervals(self.fit, uncertainty, X, offset, self.level if level is None else level)

    def likelihood_ratio_test(self, other: Inference) -> ChiSquared:
        """Test the smaller of two nested models against the larger. Either may be `other`."""
        if not isinstance(other, Inference):
            raise TypeError(f"other must be a result of jl.infer, but it is {type(other).__name__}.")
        small, large = sorted([self, other], key=lambda model: model.df)
        if small._span is None or large._span is None:
            raise ValueError(
                "The likelihood ratio is chi-squared only between plain maximum-likelihood fits: with no penalty, "
                "Firth adjustment or sandwich (clusters, sampling or class weights, another loss). Use wald_test."
            )
        if small._span.digest != large._span.digest:
            raise ValueError("The two models must be fitted to the same rows in the same order, labels and weights.")
        kinds = [f"{model.fit.schema.multiclass} {model.fit.link.name}" for model in (small, large)]
        if kinds[0] != kinds[1]:
            raise ValueError(f"The models are not nested: one is {kinds[0]} and the other {kinds[1]}. Compare aic.")
        if small.df == large.df:
            raise ValueError(f"The models are not nested: each has {small.df:g} parameters. Compare aic.")
        statistic = 2 * (large.log_likelihood - small.log_likelihood)
        if not large._span.contains(small._span) or statistic < 1e-7 * large.log_likelihood:
            raise ValueError("The models are not nested: the larger cannot give the smaller's scores. Compare aic.")
        return ChiSquared("Likelihood-ratio test", max(statistic, 0.0), round(large.df - small.df))

    def wald_test(self, terms: str | Sequence[str]) -> ChiSquared:
        """Test that these terms are all 0, in every class. A categorical column's name stands for all its levels."""
        names = [terms] if isinstance(terms, str) or not isinstance(terms, Iterable) else list(terms)
        if not names:
            raise ValueError("terms is empty, so there is nothing to test.")
        chosen = np.broadcast_to(np.any([self._matching(name) for name in names], axis=0), self.estimate.shape).ravel()
        root = inverse_root(self.cov[np.ix_(chosen, chosen)])
        dof = np.inf if self.dof is None else float(self.dof.ravel()[chosen].min())
        if root is None or dof <= len(root) - 1:
            raise ValueError(
                "The covariance of these terms is singular or unknown, as with too few clusters. Test fewer terms."
            )
        return ChiSquared("Wald test", float(((self.estimate.ravel()[chosen] @ root) ** 2).sum()), len(root), dof)

    def _matching(self, name: Any) -> np.ndarray:
        encoding = self.fit.schema.encoding
        columns = [] if encoding is None else [column for column in encoding.columns if column.name == name]
        matches = np.isin(self.terms, [str(one) for one in (columns[0].names if columns else [name])])
        if not matches.any():
            raise ValueError(f"terms names {name!r}, but the terms are {list(self.terms[:20])}.")
        return matches

    def _title(self) -> str:
        return f"{'Firth estimates' if self.firth else 'Estimates'}: {super()._title()}, n = {self.n:,.10g}"

    def _values(self) -> dict[str, np.ndarray]:
        statistic = {"z": self.z} if self.dof is None else {"t": self.z, "dof": self.dof}
        return {"estimate": self.estimate, "se": self.se, **statistic}

    def _footer(self) -> list[str]:
        kind = "Wald" if self.intervals == "wald" else "profile-likelihood"
        lines = [f"{100 * self.level:g}% {kind} intervals. Errors and Wald p-values from {_ERRORS[self.cov_type]}."]
        if not np.isnan(self.log_likelihood):
            lines.append(f"Log-likelihood {self.log_likelihood:.2f}, deviance {self.deviance:.2f}, AIC {self.aic:.2f}.")
        return [*lines, *self.notes]
