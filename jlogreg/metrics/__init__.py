"""How well scores predict labels: pure functions that map over the leading axes of a path or a bootstrap.

Each metric takes `(z, y, weights=None)` and these keywords; `evaluate` takes them from a fit.

    z: Scores from `decision_function`: `(..., n)` for two classes, `(..., n, K)` for more. NaN gives NaN.
       For an ordinal model, each threshold less that score: `(..., n, K - 1)`.
    y: Labels or probabilities, as `fit` takes them.
    weights: A weight of 3 equals three rows, and 0 equals no row.
    link, classes, multiclass: As in the fit that made the scores.
"""

from typing import Any, NamedTuple

import numpy as np

from jlogreg.boundary.arrays import namespace
from jlogreg.boundary.frames import check_aligned
from jlogreg.boundary.precision import call_in
from jlogreg.metrics.formulas import measure
from jlogreg.metrics.inputs import Scored, read_predictions, read_scores, scores_of

__all__ = ["Metrics", "auc", "brier", "error", "evaluate", "log_loss"]


class Metrics(NamedTuple):
    """Each has the leading axes of the fit."""

    log_loss: Any
    error: Any
    brier: Any
    auc: Any


def evaluate(fit: Any, X: Any, y: Any, *, sample_weight: Any = None, offset: Any = None) -> Metrics:
    """Every metric of a fit or a path on the rows `X`. The AUC is NaN if `y` lacks a class.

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
    z: Any, y: Any, weights: Any = None, *, link: Any = None, classes: Any = None, multiclass: str = "softmax"
) -> Any:
    """The weighted mean of `-log p` of each row's own class. Nothing is clipped.

    >>> round(float(log_loss([0.0, 0.0], ["no", "yes"])), 4)
    0.6931
    """
    return _of_scores("log_loss", z, y, weights, link, classes, multiclass)


def error(
    z: Any, y: Any, weights: Any = None, *, link: Any = None, classes: Any = None, multiclass: str = "softmax"
) -> Any:
    """The weighted share of rows whose likeliest class is wrong. Of tied classes the first is predicted.

    >>> float(error([-1.0, 2.0, 3.0], [0, 0, 1], [1, 1, 2]))
    0.25
    """
    return _of_scores("error", z, y, weights, link, classes, multiclass)


def brier(
    z: Any, y: Any, weights: Any = None, *, link: Any = None, classes: Any = None, multiclass: str = "softmax"
) -> Any:
    """The weighted mean of `(p - y)^2`: of the positive class of two, or summed over more.

    >>> float(brier([0.0, 0.0], [0, 1]))
    0.25
    """
    return _of_scores("brier", z, y, weights, link, classes, multiclass)


def auc(
    z: Any, y: Any, weights: Any = None, *, link: Any = None, classes: Any = None, multiclass: str = "softmax"
) -> Any:
    """The area under the ROC curve, a tie counting half. For more classes, its mean over each against the rest.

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
