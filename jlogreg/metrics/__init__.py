"""How well scores predict labels: pure functions that map over the leading axes of a path or a bootstrap."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from jax.typing import ArrayLike

from jlogreg.boundary.arrays import namespace
from jlogreg.boundary.frames import check_aligned
from jlogreg.boundary.precision import call_in
from jlogreg.boundary.types import PerRow, Result, Table
from jlogreg.losses import AnyLink
from jlogreg.metrics.formulas import measure
from jlogreg.metrics.inputs import Scored, read_predictions, read_scores, scores_of

if TYPE_CHECKING:
    from jlogreg.verbs.results.fit import Fit

__all__ = ["Metrics", "auc", "brier", "error", "evaluate", "log_loss"]


class Metrics(NamedTuple):
    """Each has the leading axes of the fit."""

    log_loss: Any
    error: Any
    brier: Any
    auc: Any


def evaluate(
    fit: Fit, X: Table, y: PerRow, *, sample_weight: PerRow | None = None, offset: PerRow | None = None
) -> Metrics:
    """Every metric of a fit or a path on the rows `X`. The AUC is NaN if `y` lacks a class.

    Args:
        fit: A `Fit`, with any leading axes.
        X, y, sample_weight, offset: As in `jl.fit`.

    Returns:
        `Metrics`, each with those leading axes.

    Raises:
        ValueError, TypeError: On bad input, or on labels that the fit does not know.

    >>> import jlogreg as jl
    >>> X, y = [[0.0], [1.0], [2.0], [3.0]], ["no", "yes", "no", "yes"]
    >>> evaluate(jl.path(X, y, [0.1, 10.0]), X, y).auc.tolist()
    [0.75, 0.75]
    """
    if not hasattr(fit, "schema"):
        raise TypeError(f"fit must be the result of jl.fit or jl.path, but it is {type(fit).__name__}.")
    check_aligned(X=X, y=y, sample_weight=sample_weight)
    with call_in() as call:
        scored = read_predictions(fit, scores_of(fit, X, offset), y, sample_weight, call)
        return Metrics(*(_measured(name, scored) for name in Metrics._fields))


def log_loss(
    z: ArrayLike,
    y: PerRow,
    weights: PerRow | None = None,
    *,
    link: AnyLink | None = None,
    classes: PerRow | None = None,
    multiclass: str = "softmax",
) -> Result:
    """The weighted mean of `-log p` of each row's own class. Nothing is clipped.

    Args:
        z: Scores from `decision_function`: `(..., n)` for two classes, `(..., n, K)` for more. For an ordinal model,
            each threshold less that score: `(..., n, K - 1)`. NaN gives NaN.
        y: Labels or probabilities, as `fit` takes them.
        weights: `(n,)`. A weight of 3 equals three rows, and 0 equals no row.
        link, classes, multiclass: As in the fit that made the scores.

    Returns:
        A number for each index of the leading axes of `z`.

    Raises:
        ValueError, TypeError: If the shapes disagree, or `z` holds probabilities instead of scores.

    >>> round(float(log_loss([0.0, 0.0], ["no", "yes"])), 4)
    0.6931
    """
    return _of_scores("log_loss", z, y, weights, link, classes, multiclass)


def error(
    z: ArrayLike,
    y: PerRow,
    weights: PerRow | None = None,
    *,
    link: AnyLink | None = None,
    classes: PerRow | None = None,
    multiclass: str = "softmax",
) -> Result:
    """The weighted share of rows whose likeliest class is wrong. Of tied classes the first is predicted.

    Args:
        z, y, weights, link, classes, multiclass: As in `log_loss`.

    Returns:
        A number for each index of the leading axes of `z`.

    Raises:
        ValueError, TypeError: As in `log_loss`.

    >>> float(error([-1.0, 2.0, 3.0], [0, 0, 1], [1, 1, 2]))
    0.25
    """
    return _of_scores("error", z, y, weights, link, classes, multiclass)


def brier(
    z: ArrayLike,
    y: PerRow,
    weights: PerRow | None = None,
    *,
    link: AnyLink | None = None,
    classes: PerRow | None = None,
    multiclass: str = "softmax",
) -> Result:
    """The weighted mean of `(p - y)^2`: of the positive class of two, or summed over more.

    Args:
        z, y, weights, link, classes, multiclass: As in `log_loss`.

    Returns:
        A number for each index of the leading axes of `z`.

    Raises:
        ValueError, TypeError: As in `log_loss`.

    >>> float(brier([0.0, 0.0], [0, 1]))
    0.25
    """
    return _of_scores("brier", z, y, weights, link, classes, multiclass)


def auc(
    z: ArrayLike,
    y: PerRow,
    weights: PerRow | None = None,
    *,
    link: AnyLink | None = None,
    classes: PerRow | None = None,
    multiclass: str = "softmax",
) -> Result:
    """The area under the ROC curve, a tie counting half. For more classes, its mean over each against the rest.

    Args:
        z, y, weights, link, classes, multiclass: As in `log_loss`.

    Returns:
        A number for each index of the leading axes of `z`.

    Raises:
        ValueError, TypeError: As in `log_loss`, and if `y` lacks a class.

    >>> float(auc([0.1, 0.5, 0.5, 0.9], [0, 0, 1, 1]))
    0.875
    """
    return _of_scores("auc", z, y, weights, link, classes, multiclass)


def _of_scores(name: str, *arguments: Any) -> Any:
    with call_in() as call:
        scored = read_scores(*arguments, call=call)  # type: ignore[misc]
        if name == "auc" and scored.absent():
            raise ValueError(f"The AUC needs every class, but y has no row of positive weight of {scored.absent()}.")
        return _measured(name, scored)


@np.errstate(invalid="ignore", divide="ignore")
def _measured(name: str, scored: Scored) -> Any:
    value = measure(name, scored.reading, scored.z, scored.targets, scored.weights)
    return namespace(value, scored.valid).where(scored.valid, value, np.nan)[()]
