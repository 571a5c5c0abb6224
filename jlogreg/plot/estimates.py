"""Estimates with their intervals."""

from collections.abc import Sequence
from typing import Any

import numpy as np
lazy from matplotlib import ticker
lazy from matplotlib.axes import Axes

from jlogreg.boundary.keywords import check_flag
from jlogreg.plot._canvas import LITERAL, colours, legend, panels
from jlogreg.plot._inputs import read_names
from jlogreg.verbs.inference.result import Inference, OddsRatios

_MOST_INTERVALS = 300
_LONGEST_NAME = 40


def coefficients(
    table: Inference | OddsRatios,
    *,
    intercept: bool = False,
    feature_names: Sequence[str] | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Plot each estimate with its interval. With softmax, each class but the first has a colour.

    An interval with no end, or beyond the range of floats, runs to the edge and ends in an arrow. One that is NaN
    says so.

    Args:
        table: The result of `jl.infer`, or its `odds_ratios()`, which get a logarithmic axis.
        intercept: Whether to add the intercept or the thresholds.
        feature_names: Instead of the frame's, or of positions.
        ax: Where to draw, instead of a new figure.

    Returns:
        The axes.

    Raises:
        ValueError, TypeError: If `table` is something else, or has too many intervals to read.

    >>> import jlogreg as jl
    >>> X, y = jl.datasets.iris().X[50:, 2:], jl.datasets.iris().y[50:]
    >>> ax = coefficients(jl.infer(X, y).odds_ratios())
    """
    if not isinstance(table, Inference | OddsRatios):
        raise TypeError(f"table must be a result of jl.infer or its odds_ratios(), but it is {type(table).__name__}.")
    check_flag("intercept", intercept)
    features = table.fit.coef.shape[-1]
    levels = len(table.terms) - features
    first = 0 if intercept else levels
    names = [*table.terms[first:levels], *read_names(feature_names, table.terms[levels:], features)]
    values = np.concatenate([table.estimate[..., None], table.ci], axis=-1).reshape(-1, len(table.terms), 3)[:, first:]
    if not names:
        raise ValueError("table has no features to plot: pass intercept=True.")
    if values.size > 3 * _MOST_INTERVALS:
        raise ValueError(f"table has {values.size // 3:,} intervals, too many to read. Plot part of its to_frame().")
    ratios = isinstance(table, OddsRatios)
    axes = panels(ax, 1, (6.4, 1.4 + len(names) * (0.14 + 0.14 * len(values))))[0]
    edges = _edges(values, ratios)
    axes.set(xscale="log" if ratios else "linear", xlim=edges, ylim=(len(names) - 0.5, -0.5))
    axes.axvline(float(ratios), color="0.3", linewidth=0.6, zorder=1)
    handles = []
    for k, (of_class, colour) in enumerate(zip(values, colours(len(values)), strict=True)):
        y = np.arange(len(names)) + 0.6 * (k - (len(values) - 1) / 2) / len(values)
        estimate, lower, upper = np.clip(of_class, *edges).T
        axes.hlines(y, lower, upper, color=colour, linewidth=1.8)
        handles += axes.plot(estimate, y, "o", color=colour, ms=5)
        for row in np.flatnonzero(np.isnan(lower)):  # A bare dot would look like a very exact estimate.
            axes.annotate(
                "no interval", (estimate[row], y[row]), (6, 0), textcoords="offset points", va="center", color=colour
            )
        for end, edge, arrow in zip((lower, upper), edges, "<>", strict=True):
            if (end == edge).any():
                axes.plot(end[end == edge], y[end == edge], arrow, color=colour, ms=5, clip_on=False)
    shortened = [name if len(name) <= _LONGEST_NAME else f"{name[:18]}...{name[-19:]}" for name in names]
    axes.set_yticks(range(len(names)), shortened, **LITERAL)
    _annotate(axes, table, handles, edges)
    return axes


def _edges(values: np.ndarray, ratios: bool) -> np.ndarray:
    """Limits that hold the line of no effect and every finite end."""
    with np.errstate(divide="ignore"):
        positions = np.log10(values) if ratios else values
    finite = positions[abs(positions) < (100 if ratios else np.inf)]
    low, high = finite.min(initial=0), finite.max(initial=0)
    edges = np.array([low, high]) + np.array([-1, 1]) * (0.06 * (high - low) or 1)
    return 10**edges if ratios else edges


def _annotate(axes: Axes, table: Inference | OddsRatios, handles: list[Any], edges: np.ndarray) -> None:
    classes, ratios = table.fit.classes.tolist(), isinstance(table, OddsRatios)
    if ratios:
        decades = np.ptp(np.log10(edges))
        steps = ticker.LogLocator(subs=(1, 2, 5) if decades < 3 else (1,))
        axes.xaxis.set_major_locator(ticker.MaxNLocator(8, steps=[1, 2, 5, 10]) if decades < 1 else steps)
        axes.xaxis.set_major_formatter("{x:g}")
        axes.xaxis.set_minor_locator(ticker.NullLocator())
    caveat = " (penalised: biased)" if np.isfinite(table.fit.C) else ""
    axes.set_xlabel(f"{'odds ratio' if ratios else 'weight'}, with {100 * table.level:g}% interval{caveat}")
    axes.spines[["top", "right"]].set_visible(False)
    if len(handles) > 1:
        axes.set_title(f"against {classes[0]}", **LITERAL)
        legend(axes, handles, [str(name) for name in classes[1:]], loc="upper left", bbox_to_anchor=(1, 1))
    else:
        title = f"{classes[1]} against {classes[0]}" if len(classes) == 2 else f"from {classes[0]} to {classes[-1]}"
        axes.set_title(title, **LITERAL)
