"""Intervals for predicted probabilities."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
lazy from scipy import special

from jlogreg._compiled.cache import compiled
from jlogreg.boundary import limits
from jlogreg.boundary.frames import is_sparse, read_features
from jlogreg.boundary.precision import Call, call_in
from jlogreg.verbs.inference.coordinates import Coordinates
from jlogreg.verbs.results import display
from jlogreg.verbs.results.fit import Fit
from jlogreg.verbs.results.prediction import Predictor

UNMEASURED_SHARE = 1e-8  # Of a variance. Less than this is rounding.


@dataclass(frozen=True, eq=False)
class ScoreErrors:
    """`r` independent errors of the scores. They are measured from the data's centre, since a timestamp's distance
    from 0 would cancel most digits of `x' cov x`."""

    centre: np.ndarray  # (p,)
    levels: np.ndarray  # (m, r)
    slopes: np.ndarray  # (m, p, r), or (1, p, r) where the scores share their weights.

    @staticmethod
    def of(coordinates: Coordinates, root: np.ndarray) -> ScoreErrors:
        """From a factor of the covariance of the free parameters."""
        (levels, vectors), sharing = coordinates.split(root.T), coordinates.sharing
        slopes = sharing.slopes[: len(sharing.coef)] @ vectors @ coordinates.basis.T
        return ScoreErrors(coordinates.centre, sharing.levels @ levels.T, np.moveaxis(slopes, 0, -1).copy())

    def covariance(self, X: Any) -> np.ndarray:
        """`(n, m, m)`."""
        count, step = X.shape[0], max(1, limits.CHUNK_ENTRIES // (self.levels.size + X.shape[1]))
        cov = np.empty((count, len(self.levels), len(self.levels)))
        for start in range(0, count, step):
            rows = X[start : start + step]
            centred = (rows.toarray() if is_sparse(rows) else rows) - self.centre
            errors = self.levels + (centred @ self.slopes).swapaxes(0, 1)
            cov[start : start + step] = errors @ errors.swapaxes(1, 2)
        return cov


@dataclass(frozen=True, eq=False, repr=False)
class ProbabilityIntervals(display.Printed):
    """`estimate`, `lower` and `upper`, each `(n, K)` like `predict_proba`, with the `classes` and the `level`."""

    estimate: np.ndarray
    lower: np.ndarray
    upper: np.ndarray
    classes: np.ndarray
    level: float

    def to_frame(self, backend: str = "pandas") -> Any:
        """A row for each row of X and class."""
        return display.to_frame(self._columns(), backend)

    def _table(self) -> tuple[str, display.Columns, list[str]]:
        return f"Probabilities with {100 * self.level:g}% intervals", self._columns(), []

    def _columns(self) -> dict[str, Any]:
        rows, count = self.estimate.shape
        values = {name: getattr(self, name).ravel() for name in ("estimate", "lower", "upper")}
        return {"row": np.arange(rows).repeat(count), "class": np.tile(self.classes, rows), **values}


class Uncertainty(NamedTuple):
    """What the intervals of predictions rest on.

    Attributes:
        unmeasured: The errors that the sandwich cannot see. A prediction that has a share of them gets NaN.
        leverage: Under CR2, the model's own errors, plain and weighted by each cluster's leverage. The ratio of the two
            variances is at most the number of clusters that a prediction effectively rests on.
    """

    errors: ScoreErrors
    unmeasured: ScoreErrors | None
    leverage: tuple[ScoreErrors, ScoreErrors] | None

    @np.errstate(divide="ignore", invalid="ignore")
    def half_width(self, variance_of: Callable[[ScoreErrors], np.ndarray], level: float) -> np.ndarray:
        """Half the width of each interval."""
        variance, dof = variance_of(self.errors), None
        if self.leverage is not None:
            dof = np.fmax(variance_of(self.leverage[0]) / variance_of(self.leverage[1]) - 1, 1)
        half_width = critical_value(level, dof) * np.sqrt(np.maximum(variance, 0))
        if self.unmeasured is None:
            return half_width
        return np.where(variance_of(self.unmeasured) > UNMEASURED_SHARE * variance, np.nan, half_width)


def probability_intervals(
    fit: Fit, uncertainty: Uncertainty, X: Any, offset: Any, level: float
) -> ProbabilityIntervals:
    with call_in() as call:
        if not call.plain:
            raise TypeError("predict_interval needs known data: call it outside jit, grad and vmap.")
        predictor = Predictor.of(fit, call)
        scores = predictor.scores(X, offset)
        shape = (scores.shape[-1], len(fit.classes), len(uncertainty.errors.levels))
        limits.check_size("The derivatives of the probabilities", shape, "Predict for fewer rows at a time.")
        X, estimate = read_features(X, fit.schema.encoding)[0], predictor.probabilities(scores.copy()).T
        if fit.schema.multiclass == "binary":
            half_width = uncertainty.half_width(lambda errors: errors.covariance(X)[:, 0, 0], level)
            ends = [predictor.probabilities(scores + side * half_width).T for side in (-1, 1)]
        else:
            ends = _by_delta_method(estimate, np.asarray(_jacobian(fit, scores)).swapaxes(0, 1), uncertainty, X, level)
    return ProbabilityIntervals(estimate, np.minimum(*ends), np.maximum(*ends), fit.classes, level)


def critical_value(level: Any, dof: np.ndarray | None = None) -> Any:
    """The multiple of its error that an interval reaches: of the normal distribution, or Student's."""
    if isinstance(level, bool) or not isinstance(level, int | float | np.integer | np.floating):
        raise TypeError(f"level must be a number, but it is {level!r}.")
    if not 0 < level < 1:
        raise ValueError(f"level must lie strictly between 0 and 1, as in 0.95, but it is {level}.")
    tail = (1 - float(level)) / 2
    return float(-special.ndtri(tail)) if dof is None else -special.stdtrit(dof, tail)


@np.errstate(divide="ignore", invalid="ignore")
def _by_delta_method(
    p: np.ndarray, jacobian: np.ndarray, uncertainty: Uncertainty, X: Any, level: float
) -> list[np.ndarray]:
    """On the log-odds of each class against the rest, which keeps the interval within (0, 1)."""
    others = 1 - np.eye(p.shape[1])  # Summing the others keeps the digits that 1 - p would lose.
    rest = p @ others
    slopes = jacobian / p[..., None] - others @ jacobian / rest[..., None]
    half_width = uncertainty.half_width(lambda errors: ((slopes @ errors.covariance(X)) * slopes).sum(-1), level)
    # Where a probability has underflowed, nothing is known of its interval.
    known, log_odds = np.isfinite(slopes).all(-1), np.log(p) - np.log(rest)
    return [np.where(known, special.expit(log_odds + side * half_width), side > 0) for side in (-1, 1)]


@compiled
def _jacobian(fit: Fit, scores: jax.Array) -> jax.Array:
    """`(K, n, m)`. Moving an intercept moves one score of every row."""

    def probabilities(shift: jax.Array) -> jax.Array:
        predictor = Predictor.of(fit, Call(False, scores.dtype, scores.dtype))._replace(intercept=fit.intercept + shift)
        return predictor.probabilities(scores if fit.schema.multiclass == "ordinal" else scores + shift[:, None])

    return jax.jacfwd(probabilities)(jnp.zeros_like(fit.intercept))
