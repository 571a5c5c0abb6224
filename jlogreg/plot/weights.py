"""Weights against C."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from jlogreg.boundary.keywords import check_count
from jlogreg.plot import _margin
from jlogreg.plot._canvas import GREY, LITERAL, colours, legend, panels
from jlogreg.plot._inputs import read_names, read_result
from jlogreg.verbs.result import Fit

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_PANELS = 30


def path(path: Fit, *, feature_names: Any = None, label: Any = None, max_labels: int = 9, ax: Any = None) -> Any:
    """Plot the weights of `jl.path` against C on a logarithmic axis.

    With more than two classes, `label` chooses one; otherwise each gets a panel, and `ax` and the result are arrays.
    Up to `max_labels` features are named: the first to leave 0, then the largest. The others are grey.
    If some weights are exactly 0, the top axis counts those that are not.
    `C=inf` stands apart at the right. Unconverged weights are crosses, never part of a curve.
    """
    path = read_result("path", path, 1, "the result of jl.path")
    if not (path.C > 0).all():
        raise ValueError("path has a C that is not positive, which a logarithmic axis cannot show.")
    if len(path) > 1 and (path.C[0] == path.C).all():
        raise ValueError("path has the same C throughout. For the result of jl.trace, use jl.plot.costs.")
    if not path.coef.shape[-1]:
        raise ValueError("path has no features, so there are no weights to plot.")
    names = read_names(feature_names, path.feature_names, path.coef.shape[-1])
    max_labels = check_count("max_labels", max_labels, 0)
    path = path[np.argsort(path.C, kind="stable")]
    chosen = _by_class(path, label)
    axes = panels(ax, len(chosen), (7.6, 4.6) if len(chosen) == 1 else (5.2, 3.8))
    for panel, (title, weights) in zip(axes, chosen, strict=True):
        _draw(panel, path.C.astype(float), weights, path.converged, names, max_labels)
        panel.set_title(title, **LITERAL)
    return axes[0] if len(axes) == 1 else np.array(axes, object)


def _by_class(path: Fit, label: Any) -> list[tuple[str, np.ndarray]]:
    """A title and the weights, Cs by features, of each panel."""
    classes = path.classes.tolist()
    if label is not None and (np.ndim(label) or label not in classes):
        raise ValueError(f"label must be one of the classes {classes}, but it is {label!r}.")
    if path.coef.ndim == 2:
        if label is not None and label != classes[-1]:
            raise ValueError(f"label is {label!r}, but this model has one set of weights, towards {classes[-1]!r}.")
        return [(f"{classes[-1]} against {classes[0]}", path.coef)]
    if label is None and len(classes) > _MOST_PANELS:
        raise ValueError(f"path has {len(classes)} classes, too many for a panel each. Choose one with label=.")
    return [(str(name), path.coef[:, k]) for k, name in enumerate(classes) if label is None or name == label]


def _draw(ax: Axes, Cs: np.ndarray, weights: np.ndarray, good: np.ndarray, names: list[str], most: int) -> None:
    from matplotlib.collections import LineCollection

    x, finite = _positions(Cs), np.isfinite(Cs)
    # Diverged weights must not set the scale, unless there is nothing else to show.
    trusted = good if good.any() else np.isfinite(weights).all(1)
    ranked = _ranked(weights[trusted])
    leading = ranked[: min(most, _margin.capacity(ax)) if trusted.any() else 0]
    rest, palette = ranked[len(leading) :], colours(len(leading))
    if not len(rest):
        leading = np.sort(leading)  # Then a feature has the same colour in every panel.
    curves = np.where(good[:, None], weights, np.nan)[finite]

    ax.set(xscale="log", xlabel="C (weaker penalty to the right)", ylabel="weight")
    ax.spines[["top", "right"]].set_visible(False)
    segments = [np.column_stack([x[finite], curves[:, j]]) for j in rest]
    ax.add_collection(LineCollection(segments, colors=GREY, linewidths=0.8 if len(rest) < 60 else 0.4), autolim=False)
    for j, colour in zip(leading, palette, strict=True):
        ax.plot(x[finite], curves[:, j], color=colour, label=names[j], zorder=3)

    def mark(points: np.ndarray, marker: str) -> None:
        if points.any():
            ax.plot(np.repeat(x[points], len(rest)), weights[points][:, rest].ravel(), marker, color=GREY, ms=4)
            for j, colour in zip(leading, palette, strict=True):
                ax.plot(x[points], weights[points, j], marker, color=colour, ms=4, zorder=3)

    # A curve cannot show a point that has no neighbour.
    joined = np.pad(good & finite, 1)
    mark(good & ~(joined[1:-1] & (joined[:-2] | joined[2:])), "o")
    mark(~good, "x")

    low, high = weights[trusted].min(initial=0), weights[trusted].max(initial=0)
    pad = 0.05 * (high - low) or 1
    reach = (x[-1] / x[0]) ** 0.015 if x[-1] > x[0] else 2
    ax.set(xlim=(x[0] / reach, x[-1] * reach), ylim=(low - pad, high + pad))
    ax.hlines(0, *ax.get_xlim(), color="0.3", linewidth=0.6, zorder=1)
    if not good.all():
        bands = ax.vlines(x[~good], 0, 1, "red", alpha=0.15, lw=5, transform=ax.get_xaxis_transform(), zorder=0)
        legend(ax, [bands], [f"not converged ({(~good).sum()} of {len(good)} Cs)"], loc="upper left")
    if len(leading):
        ends = np.column_stack([np.full(len(leading), x[trusted][-1]), weights[trusted][-1, leading]])
        _margin.name_ends(ax, [names[j] for j in leading], ends, palette)
    if not finite.all():
        _mark_infinity(ax, x[finite], x[-1])
    if (weights[good] == 0).any():
        _count_nonzero(ax, x[good], np.count_nonzero(weights[good], axis=1))


def _positions(Cs: np.ndarray) -> np.ndarray:
    """Where ascending Cs go on the axis: infinity is a little beyond the rest."""
    finite = Cs[np.isfinite(Cs)]
    if not len(finite):
        return np.ones(len(Cs))
    return np.where(np.isfinite(Cs), Cs, finite[-1] * max((finite[-1] / finite[0]) ** 0.2, 1.5))


def _ranked(weights: np.ndarray) -> np.ndarray:
    """The features by when they leave 0 as C grows, then by their largest size."""
    entry = (np.cumsum(weights != 0, axis=0) == 0).sum(0)
    return np.lexsort((-abs(weights).max(0, initial=0), entry))


def _mark_infinity(ax: Axes, finite: np.ndarray, position: float) -> None:
    ticks = []
    if len(finite):
        ticks = [tick for tick in ax.get_xticks() if 0.999 * finite[0] <= tick <= 1.001 * finite[-1]]
        ticks = ticks if len(ticks) > 1 else sorted({finite[0], finite[-1]})
        ax.vlines(np.sqrt(finite[-1] * position), *ax.get_ylim(), color="0.3", linestyle=":", linewidth=0.8)
    spots, texts = np.array([*ticks, position]), [*(f"{tick:.3g}" for tick in ticks), "\N{INFINITY}"]
    shown = _thinned(ax, spots, 42)
    ax.set_xticks(spots[shown], [texts[i] for i in shown])
    ax.set_xticks([], minor=True)


def _count_nonzero(ax: Axes, x: np.ndarray, counts: np.ndarray) -> None:
    """Ticks sit on fitted Cs, so that each count is exact."""
    shown = _thinned(ax, x, 36)
    top = ax.secondary_xaxis("top")
    top.set_ticks(x[shown], [str(count) for count in counts[shown]])
    top.tick_params(which="minor", top=False, labeltop=False)
    top.set_xlabel("nonzero weights")


def _thinned(ax: Axes, x: np.ndarray, points: float) -> list[int]:
    """Which of the ascending `x` get a tick: the ends, and others at least this many points apart."""
    room = points / 72 * ax.figure.dpi / ax.bbox.width * np.ptp(np.log(ax.get_xlim()))
    shown = [len(x) - 1]
    for i in reversed(range(len(x) - 1)):
        if np.log(x[shown[0]] / x[i]) >= room and (i == 0 or np.log(x[i] / x[0]) >= room):
            shown.insert(0, i)
    return shown
