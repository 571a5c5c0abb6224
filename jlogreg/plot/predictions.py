"""How well predictions rank the rows, and whether their probabilities come true."""

from collections.abc import Hashable
from typing import Any, NamedTuple

import numpy as np
lazy from matplotlib.axes import Axes

from jlogreg.boundary.frames import check_aligned
from jlogreg.boundary.keywords import check_count
from jlogreg.boundary.precision import call_in
from jlogreg.boundary.types import PerRow, Table
from jlogreg.metrics.formulas import area
from jlogreg.metrics.inputs import read_predictions, scores_of
from jlogreg.plot._canvas import LITERAL, colours, legend, one_axes
from jlogreg.plot._inputs import Several, read_named, read_result
from jlogreg.verbs.cross_validation.result import CrossValidation
from jlogreg.verbs.results.fit import Fit

_MOST_CURVES = 30


class _Curve(NamedTuple):
    """One class against the rest, on the rows of positive weight."""

    name: str
    label: Any
    ranks: np.ndarray
    probabilities: np.ndarray
    targets: np.ndarray
    weights: np.ndarray


def roc(
    fits: Several[Fit | CrossValidation],
    X: Table,
    y: PerRow,
    *,
    sample_weight: PerRow | None = None,
    offset: PerRow | None = None,
    label: Hashable = None,
    ax: Axes | None = None,
) -> Axes:
    """Plot ROC curves, with their areas. Tied scores make a sloping line.

    Args:
        fits: One fit, a list, or a dict by name. A result of `jl.cross_validate` stands for its out-of-fold scores at
            the best C.
        X, y, sample_weight, offset: The rows to judge on, as in `jl.fit`.
        label: With more than two classes, the one to draw. Otherwise each is drawn against the rest.
        ax: Where to draw, instead of a new figure.

    Returns:
        The axes.

    Raises:
        ValueError, TypeError: On bad input, or if `y` lacks a class that is to be drawn.

    >>> import jlogreg as jl
    >>> X, y = jl.datasets.iris().X[50:, 2:], jl.datasets.iris().y[50:]
    >>> ax = roc(jl.fit(X, y), X, y)
    """
    curves = _read_curves(fits, X, y, sample_weight, offset, label)
    for curve in curves:
        if not curve.targets.any() or (curve.targets == 1).all():
            raise ValueError(f"A ROC curve needs rows both in and out of the class {curve.label!r}, but y lacks them.")
    ax, lines, names = _square(ax, curves, "false positive rate", "true positive rate"), [], []
    for curve, colour in zip(curves, colours(len(curves)), strict=True):
        sides = curve.weights * (1 - curve.targets), curve.weights * curve.targets
        tie = np.unique(-curve.ranks, return_inverse=True)[1]
        lines += ax.plot(*(np.append(0, np.bincount(tie, side).cumsum()) / side.sum() for side in sides), color=colour)
        names.append(f"{curve.name} (AUC {area(curve.ranks, *sides[::-1]):.3f})")
    legend(ax, lines, names, loc="lower right")
    return ax


def calibration(
    fits: Several[Fit | CrossValidation],
    X: Table,
    y: PerRow,
    *,
    bins: int = 10,
    sample_weight: PerRow | None = None,
    offset: PerRow | None = None,
    label: Hashable = None,
    ax: Axes | None = None,
) -> Axes:
    """Plot how often a class occurs against its predicted probability.

    Bars are 95% Wilson intervals that take each row as one observation.

    Args:
        fits, X, y, sample_weight, offset, label, ax: As in `roc`.
        bins: How many, of about equal weight.

    Returns:
        The axes.

    Raises:
        ValueError, TypeError: On bad input.

    >>> import jlogreg as jl
    >>> X, y = jl.datasets.iris().X[50:, 2:], jl.datasets.iris().y[50:]
    >>> ax = calibration(jl.fit(X, y), X, y, bins=5)
    """
    bins = check_count("bins", bins, 1)
    curves = _read_curves(fits, X, y, sample_weight, offset, label)
    ax, lines = _square(ax, curves, "predicted probability", "observed share, with 95% interval"), []
    for curve, colour in zip(curves, colours(len(curves)), strict=True):
        # Rows that tie stay together, since no model can tell them apart.
        tie = np.unique(curve.probabilities, return_inverse=True)[1]
        tied = np.bincount(tie, curve.weights)
        index = np.unique(np.floor((tied.cumsum() - tied / 2) / tied.sum() * bins), return_inverse=True)[1][tie]
        total = np.bincount(index, curve.weights)
        predicted, observed, typical = (
            np.bincount(index, curve.weights * part) / total
            for part in (curve.probabilities, curve.targets, curve.weights)
        )
        lines += ax.plot(predicted, observed, "o-", color=colour, ms=4, linewidth=1)
        ax.vlines(predicted, *_wilson(observed, total / typical), color=colour, alpha=0.4, linewidth=1)
    legend(ax, lines, [curve.name for curve in curves], loc="upper left")
    return ax


def _wilson(share: np.ndarray, count: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    pull = 1.959964**2 / count
    reach = np.sqrt(pull * np.maximum(share * (1 - share), 0) + pull**2 / 4)
    return (share + pull / 2 - reach) / (1 + pull), (share + pull / 2 + reach) / (1 + pull)


def _square(ax: Any, curves: list[_Curve], across: str, up: str) -> Axes:
    ax = one_axes(ax)
    ax.plot([0, 1], [0, 1], color="0.6", linestyle=":", linewidth=1)
    ax.set(xlim=(-0.02, 1.02), ylim=(-0.02, 1.02), xlabel=across, ylabel=up, aspect="equal")
    labels = {curve.label for curve in curves}
    ax.set_title(f"Predicting {labels.pop()}" if len(labels) == 1 else "Each class against the rest", **LITERAL)
    return ax


def _read_curves(fits: Any, X: Any, y: Any, sample_weight: Any, offset: Any, label: Any) -> list[_Curve]:
    check_aligned(X=X, y=y, sample_weight=sample_weight)
    named, curves = read_named("fits", fits, "fit"), []
    for name, item in named:
        if isinstance(item, CrossValidation):
            if item.out_of_fold is None:
                raise ValueError("fits holds a cross-validation without its scores: run it with out_of_fold=True.")
            fit, z = item.best, item.out_of_fold[item.best_index]
            name = "out of fold" if item is fits else name
        else:
            fit = read_result("fits", item, 0, "a fit, a cross-validation, or a list or dict of them")
            z = scores_of(fit, X, offset)
        with call_in() as call:
            scored = read_predictions(fit, z, y, sample_weight, call)
            rows = (scored.weights > 0) & ~np.isnan(z).reshape(len(z), -1).any(1)
            if not rows.any():
                raise ValueError(f"fits has no scores to plot for {name!r}. {fit.message}")
            ranks, log_p = scored.reading.ranks(z[rows]), scored.reading.log_probabilities(z[rows])
        classes = fit.classes.tolist()
        if label is not None and (np.ndim(label) or label not in classes):
            raise ValueError(f"label must be one of the classes {classes}, but it is {label!r}.")
        binary = len(classes) == 2
        chosen = [classes.index(label)] if label is not None else [1] if binary else range(len(classes))
        for k in chosen:
            title = name if len(chosen) == 1 else f"{name}: {classes[k]}" if len(named) > 1 else str(classes[k])
            own = ranks[0] * (2 * k - 1) if binary else ranks[k]
            curves.append(
                _Curve(title, classes[k], own, np.exp(log_p[:, k]), scored.targets[rows, k], scored.weights[rows])
            )
    if len(curves) > _MOST_CURVES:
        raise ValueError(f"There would be {len(curves)} curves. Choose one class with label=, or pass fewer fits.")
    return curves
