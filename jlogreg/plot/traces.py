"""How solvers approach the optimum."""

import numbers
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
lazy from matplotlib.axes import Axes

from jlogreg.boundary.keywords import check_flag
from jlogreg.boundary.precision import call_in
from jlogreg.plot._canvas import LITERAL, colours, legend, one_axes
from jlogreg.plot._inputs import Several, read_named, read_names, read_result
from jlogreg.verbs.results.fit import Fit

_MESH = 81


def costs(traces: Several[Fit], *, gap: bool = False, ax: Axes | None = None) -> Axes:
    """Plot the objective against the iteration.

    A run that climbs far above the starts leaves the picture, and the legend says so.

    Args:
        traces: One result of `jl.trace`, a list, or a dict by name.
        gap: Whether to show the height above the lowest value of any run, on a logarithmic axis. A gap of 0 is left
            out.
        ax: Where to draw, instead of a new figure.

    Returns:
        The axes.

    Raises:
        ValueError, TypeError: If one is no trace, or with `gap` if their Cs differ.

    >>> import jlogreg as jl
    >>> X, y = jl.datasets.iris().X[50:, 2:], jl.datasets.iris().y[50:]
    >>> ax = costs(jl.trace(X, y, steps=5), gap=True)
    """
    names, runs = _read_traces(traces)
    check_flag("gap", gap)
    if gap and not np.allclose([run.C[0] for run in runs], runs[0].C[0], rtol=1e-6, atol=0):
        raise ValueError("gap=True compares runs on one objective, but the traces differ in C.")
    lowest, ceiling = _cost_range(runs)
    finite = np.concatenate([run.objective[np.isfinite(run.objective)] for run in runs])
    # Where no run descends, the climb is all that there is to see.
    climbing = all(run.objective[0] <= lowest for run in runs) and 0 < 100 * lowest < finite.max()
    if climbing:
        ceiling = min(float(finite.max()), 1e100)
    ax, lines, base = one_axes(ax), [], lowest if gap else 0
    for run, colour in zip(runs, colours(len(runs)), strict=True):
        # Values near the largest float would overflow in matplotlib's transforms.
        values = np.minimum(run.objective.astype(float), ceiling + 1e6 * (ceiling - lowest)) - base
        values[~np.isfinite(run.objective) | (gap & (values <= 0))] = np.nan
        lines += ax.plot(values, color=colour, marker="." if len(run) <= 60 else "")
    heights = np.concatenate([line.get_ydata() for line in lines])
    seen = heights[heights <= ceiling - base]
    if gap or climbing:
        ax.set_ylim(seen.min(initial=ceiling - base) / 3, (ceiling - base) * 2)
        ax.set_yscale("log")
    elif (heights > ceiling).any():
        ax.set_ylim(lowest - 0.05 * (ceiling - lowest), ceiling)
    ax.set(xlabel="iteration", ylabel="objective above the lowest reached" if gap else "objective")
    ax.locator_params("x", integer=True)
    legend(ax, lines, _with_fates(names, runs, ceiling), loc="best")
    return ax


def iterates(
    objective: Callable[[Any, Any], Any],
    traces: Several[Fit],
    *,
    features: Sequence[int | str] = (0, 1),
    feature_names: Sequence[str] | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw the iterates of binary traces on the contours of the objective.

    Any other parameter is held at its value in the lowest iterate. If the runs move it, the picture is only a slice,
    and its title says so.

    Args:
        objective: The function from `jl.objective`.
        traces: One result of `jl.trace`, a list, or a dict by name.
        features: The two axes, by name or position. The intercept comes after the weights, as "intercept", so the
            default is the first two weights, or the only weight and the intercept.
        feature_names: Instead of the frame's, or of positions.
        ax: Where to draw, instead of a new figure.

    Returns:
        The axes.

    Raises:
        ValueError, TypeError: If the traces have more than two classes, or do not suit `objective`.

    >>> import jlogreg as jl
    >>> X, y = jl.datasets.iris().X[50:, 2:], jl.datasets.iris().y[50:]
    >>> ax = iterates(jl.objective(X, y), jl.trace(X, y, steps=5))
    """
    if not callable(objective):
        raise TypeError(f"objective must be the function from jl.objective, but it is {type(objective).__name__}.")
    names, runs = _read_traces(traces)
    if any(run.intercept.ndim != 1 for run in runs):
        raise ValueError("traces must be of a model with two classes, but there are more.")
    if len({(run.coef.shape[1], run.feature_names) for run in runs}) > 1:
        raise ValueError("traces must all have the same features, but they differ.")
    titles = [*read_names(feature_names, runs[0].feature_names, runs[0].coef.shape[1]), "intercept"]
    pair = _read_pair(features, titles)
    walks = [np.column_stack([run.coef, run.intercept]).astype(float) for run in runs]
    _, ceiling = _cost_range(runs)
    values = np.concatenate([run.objective for run in runs])
    tame = np.isfinite(values) & (values <= ceiling)
    visited = np.vstack(walks)[tame]
    best, span = visited[values[tame].argmin()], np.ptp(visited[:, pair], axis=0)
    pad = 0.25 * np.where(span > 0, span, span.max() or 4)
    low, high = visited[:, pair].min(0) - pad, visited[:, pair].max(0) + pad
    # The lowest point is kept off the edge, so that contours close around it.
    low, high = np.minimum(low, best[pair] - 2 * pad), np.maximum(high, best[pair] + 2 * pad)
    across, up = np.linspace(low, high, _MESH).T
    surface = _surface(objective, best, pair, across, up)

    ax, lines = one_axes(ax), []
    levels = np.unique(np.quantile(surface.compressed(), np.linspace(0.06, 0.98, 14) ** 2))
    ax.contour(across, up, surface, levels, colors="0.7", linewidths=0.7)
    for walk, colour in zip(walks, colours(len(runs)), strict=True):
        near = np.where(abs(walk[:, pair] - low) < 1e6 * (high - low), walk[:, pair], np.nan)
        lines += ax.plot(*near.T, color=colour, marker=".", markersize=5, linewidth=1)
    starts = ax.scatter(*np.array([walk[0, pair] for walk in walks]).T, facecolors="white", edgecolors="k", zorder=3)
    ax.set(xlim=(low[0], high[0]), ylim=(low[1], high[1]))
    ax.set_xlabel(titles[pair[0]], **LITERAL)
    ax.set_ylabel(titles[pair[1]], **LITERAL)
    moved = [j for j in np.flatnonzero((np.vstack(walks) != best).any(0)) if j not in pair]
    if moved:
        held = f"{titles[moved[0]]} = {best[moved[0]]:.3g}" if len(moved) == 1 else f"{len(moved)} other parameters"
        title = f"A slice: contours hold {held} as in the lowest iterate;\nthe iterates are projected onto it"
        ax.set_title(title, fontsize="medium", **LITERAL)
    legend(ax, [*lines, starts], [*_with_fates(names, runs, ceiling), "start"], loc="best")
    return ax


def _read_traces(traces: Any) -> tuple[list[str], list[Fit]]:
    names, runs = [], []
    for name, item in read_named("traces", traces, "run"):
        where = "traces" if item is traces else f"traces[{name!r}]"
        run = read_result(where, item, 1, "the result of jl.trace")
        if len(np.unique(run.C)) > 1:
            raise ValueError(f"{where} must be the result of jl.trace, but its C varies. For a path, use jl.plot.path.")
        names.append(name)
        runs.append(run)
    if not any(np.isfinite(run.objective).any() for run in runs):
        raise ValueError("traces has no finite objective to plot.")
    return names, runs


def _cost_range(runs: list[Fit]) -> tuple[float, float]:
    """The lowest cost, and a ceiling above every start, beyond which a run has left the picture."""
    finite = [run.objective[np.isfinite(run.objective)] for run in runs]
    lowest = float(np.concatenate(finite).min())
    start = max(float(values[0]) for values in finite if len(values))
    return lowest, start + 0.5 * (start - lowest or abs(start) or 1)


def _with_fates(names: list[str], runs: list[Fit], ceiling: float) -> list[str]:
    def fate(values: np.ndarray) -> str:
        if not np.isfinite(values[-1]):
            return " (blew up: not finite)"
        return f" (off the scale: up to {np.nanmax(values):.2g})" if (values > ceiling).any() else ""

    return [name + fate(run.objective) for name, run in zip(names, runs, strict=True)]


def _read_pair(features: Any, titles: list[str]) -> list[int]:
    if not isinstance(features, tuple | list) or len(features) != 2:
        raise TypeError(f"features must be a pair of names or positions, but it is {features!r}.")
    pair = [titles.index(item) if isinstance(item, str) and item in titles else item for item in features]
    if not all(isinstance(j, numbers.Integral) and 0 <= int(j) < len(titles) for j in pair) or pair[0] == pair[1]:
        raise ValueError(
            f"features must be two different feature names, 'intercept' or positions up to {len(titles) - 1}, "
            f"but it is {features!r}."
        )
    return [int(j) for j in pair]


def _surface(objective: Callable, best: np.ndarray, pair: list[int], across: np.ndarray, up: np.ndarray) -> Any:
    def at(point: jax.Array) -> jax.Array:
        parameters = jax.numpy.asarray(best).at[np.array(pair)].set(point)
        return objective(parameters[:-1], parameters[-1])

    with call_in():
        try:
            # A line of the mesh at a time bounds the memory.
            surface = np.asarray(jax.lax.map(jax.vmap(at), np.stack(np.meshgrid(across, up), axis=-1)))
        except (TypeError, ValueError) as error:
            raise ValueError(f"objective cannot be evaluated on the parameters of traces: {error}") from error
    if surface.shape != (_MESH, _MESH) or not np.isfinite(surface).any():
        raise ValueError("objective must return one finite number for (coef, intercept).")
    return np.ma.masked_invalid(surface)
