"""Weights against C."""

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
lazy from matplotlib.axes import Axes
lazy from matplotlib.collections import LineCollection
lazy from matplotlib.patches import Patch

from jlogreg.boundary.keywords import check_count
from jlogreg.plot import _margin, _strengths
from jlogreg.plot._canvas import GREY, LITERAL, colours, legend, panels
from jlogreg.plot._inputs import read_names, read_result
from jlogreg.verbs.bootstrap.result import Bootstrap
from jlogreg.verbs.results.fit import Fit

_MOST_PANELS = 30


def path(
    path: Fit | Bootstrap,
    *,
    feature_names: Sequence[str] | None = None,
    label: Hashable = None,
    max_labels: int = 9,
    level: float = 0.95,
    ax: Axes | Sequence[Axes] | np.ndarray | None = None,
) -> Axes | Any:
    """Plot the weights against C on a logarithmic axis.

    If some weights are exactly 0, the top axis counts those that are not. `C=inf` stands apart at the right.
    Unconverged weights are crosses, never part of a curve.

    Args:
        path: The result of `jl.path`, or of `jl.bootstrap` with `Cs`.
        feature_names: Instead of the frame's, or of positions.
        label: With more than two classes, the one to draw. Otherwise each gets a panel.
        max_labels: How many features to name: the first to leave 0, then the largest. The others are grey.
        level: The share of a bootstrap's resamples within each named feature's band.
        ax: Where to draw, instead of a new figure: one for each panel.

    Returns:
        The axes, or an array of them.

    Raises:
        ValueError, TypeError: If `path` is something else, or has too many classes for a panel each.

    >>> import jlogreg as jl
    >>> X, y = jl.datasets.iris().X[50:, 2:], jl.datasets.iris().y[50:]
    >>> ax = path(jl.path(X, y))
    """
    resampled = path if isinstance(path, Bootstrap) else None
    path = read_result(
        "path", path if resampled is None else resampled.fit, 1, "the result of jl.path, or of jl.bootstrap with Cs"
    )
    if not (path.C > 0).all():
        raise ValueError("path has a C that is not positive, which a logarithmic axis cannot show.")
    if len(path) > 1 and (path.C[0] == path.C).all():
        raise ValueError("path has the same C throughout. For the result of jl.trace, use jl.plot.costs.")
    if not path.coef.shape[-1]:
        raise ValueError("path has no features, so there are no weights to plot.")
    names = read_names(feature_names, path.feature_names, path.coef.shape[-1])
    max_labels = check_count("max_labels", max_labels, 0)
    order = np.argsort(path.C, kind="stable")
    path, chosen, bands = path[order], _by_class(path, label), None
    if resampled is not None:
        bands, caption = resampled.bands(level=level)[order], _caption(resampled, level)
    axes = panels(ax, len(chosen), (7.6, 4.6) if len(chosen) == 1 else (5.2, 3.8))
    for panel, (title, which) in zip(axes, chosen, strict=True):
        spread = None if bands is None else (bands[which], caption)
        _draw(panel, path.C.astype(float), path.coef[which], path.converged, names, max_labels, spread)
        panel.set_title(title, **LITERAL)
    return axes[0] if len(axes) == 1 else np.array(axes, object)


def _caption(resampled: Bootstrap, level: float) -> str:
    drawn = "resamples" if resampled.subsample is None else "subsamples"
    failed = f" ({resampled.n_failed:,} with failed fits)" if resampled.n_failed else ""
    caveat = ":\nvariability, not coverage" if resampled.selects else ""
    return f"{100 * level:g}% bands from {len(resampled):,} {drawn}{failed}{caveat}"


def _by_class(path: Fit, label: Any) -> list[tuple[str, Any]]:
    """The title of each panel, and the index of its weights."""
    classes = path.classes.tolist()
    if label is not None and (np.ndim(label) or label not in classes):
        raise ValueError(f"label must be one of the classes {classes}, but it is {label!r}.")
    if path.coef.ndim == 2:
        if label is not None and label != classes[-1]:
            raise ValueError(f"label is {label!r}, but this model has one set of weights, towards {classes[-1]!r}.")
        ordinal = path.schema.multiclass == "ordinal"
        return [(f"from {classes[0]} towards {classes[-1]}" if ordinal else f"{classes[-1]} against {classes[0]}", ...)]
    if label is None and len(classes) > _MOST_PANELS:
        raise ValueError(f"path has {len(classes)} classes, too many for a panel each. Choose one with label=.")
    return [(str(name), np.s_[:, k]) for k, name in enumerate(classes) if label is None or name == label]


def _draw(
    ax: Axes,
    Cs: np.ndarray,
    weights: np.ndarray,
    good: np.ndarray,
    names: list[str],
    most: int,
    spread: tuple[np.ndarray, str] | None,
) -> None:
    x, finite = _strengths.positions(Cs), np.isfinite(Cs)
    # Diverged weights must not set the scale, unless there is nothing else to show.
    trusted = good if good.any() else np.isfinite(weights).all(1)
    ranked = _ranked(weights[trusted])
    leading = ranked[: min(most, _margin.capacity(ax)) if trusted.any() else 0]
    rest, palette = ranked[len(leading) :], colours(len(leading))
    if not len(rest):
        leading = np.sort(leading)  # Then a feature has the same colour in every panel.
    curves = np.where(good[:, None], weights, np.nan)[finite]

    _strengths.set_up(ax, x)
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
    alone = good & ~(joined[1:-1] & (joined[:-2] | joined[2:]))
    mark(alone, "o")
    mark(~good, "x")

    seen, entries = weights[trusted].ravel(), []
    if spread is not None and len(leading):
        bands = np.where(good[:, None, None], spread[0][:, leading], np.nan)
        seen = np.append(seen, bands[np.isfinite(bands)])
        entries.append((_shade(ax, x, alone, bands, palette), spread[1]))
    low, high = seen.min(initial=0), seen.max(initial=0)
    pad = 0.05 * (high - low) or 1
    ax.set(ylabel="weight", ylim=(low - pad, high + pad))
    ax.hlines(0, *ax.get_xlim(), color="0.3", linewidth=0.6, zorder=1)
    if not good.all():
        entries.append(_strengths.mark_failures(ax, x, good))
    if entries:
        legend(ax, *zip(*entries, strict=True), loc="upper left")
    if len(leading):
        ends = np.column_stack([np.full(len(leading), x[trusted][-1]), weights[trusted][-1, leading]])
        _margin.name_ends(ax, [names[j] for j in leading], ends, palette)
    if not finite.all():
        _strengths.mark_infinity(ax, x[finite], x[-1])
    if (weights[good] == 0).any():
        _strengths.count_nonzero(ax, x[good], np.count_nonzero(weights[good], axis=1))


def _shade(ax: Axes, x: np.ndarray, alone: np.ndarray, bands: np.ndarray, palette: list[Any]) -> Any:
    """Returns what stands for the bands in a legend."""
    for ends, colour in zip(bands.transpose(1, 2, 0), palette, strict=True):
        ax.fill_between(x, *np.where(alone, np.nan, ends), color=colour, alpha=0.15, linewidth=0, zorder=2)
        ax.vlines(x[alone], *ends[:, alone], color=colour, alpha=0.3, linewidth=4, zorder=2)
    return Patch(color="0.3", alpha=0.25, linewidth=0)


def _ranked(weights: np.ndarray) -> np.ndarray:
    """The features by when they leave 0 as C grows, then by their largest size."""
    entry = (np.cumsum(weights != 0, axis=0) == 0).sum(0)
    return np.lexsort((-abs(weights).max(0, initial=0), entry))
