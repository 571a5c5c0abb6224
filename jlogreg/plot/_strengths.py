"""The axis of C: logarithmic, with room for infinity and a count of the nonzero weights."""

from typing import Any

import numpy as np
lazy from matplotlib.axes import Axes


def set_up(ax: Axes, x: np.ndarray) -> None:
    reach = (x[-1] / x[0]) ** 0.015 if x[-1] > x[0] else 2
    ax.set(xscale="log", xlabel="C (weaker penalty to the right)", xlim=(x[0] / reach, x[-1] * reach))
    ax.spines[["top", "right"]].set_visible(False)


def mark_failures(ax: Axes, x: np.ndarray, good: np.ndarray) -> tuple[Any, str]:
    """Red bands, and their entry in a legend."""
    bands = ax.vlines(x[~good], 0, 1, "red", alpha=0.15, lw=5, transform=ax.get_xaxis_transform(), zorder=0)
    return bands, f"not converged ({(~good).sum()} of {len(good)} Cs)"


def positions(Cs: np.ndarray) -> np.ndarray:
    """Where ascending Cs go on the axis: infinity is a little beyond the rest."""
    finite = Cs[np.isfinite(Cs)]
    if not len(finite):
        return np.ones(len(Cs))
    return np.where(np.isfinite(Cs), Cs, finite[-1] * max((finite[-1] / finite[0]) ** 0.2, 1.5))


def mark_infinity(ax: Axes, finite: np.ndarray, position: float) -> None:
    ticks = []
    if len(finite):
        ticks = [tick for tick in ax.get_xticks() if 0.999 * finite[0] <= tick <= 1.001 * finite[-1]]
        ticks = ticks if len(ticks) > 1 else sorted({finite[0], finite[-1]})
        ax.vlines(np.sqrt(finite[-1] * position), *ax.get_ylim(), color="0.3", linestyle=":", linewidth=0.8)
    spots, texts = np.array([*ticks, position]), [*(f"{tick:.3g}" for tick in ticks), "\N{INFINITY}"]
    shown = _thinned(ax, spots, 42)
    ax.set_xticks(spots[shown], [texts[i] for i in shown])
    ax.set_xticks([], minor=True)


def count_nonzero(ax: Axes, x: np.ndarray, counts: np.ndarray) -> None:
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
