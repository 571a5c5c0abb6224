"""Names in the right margin, each tied to the end of its curve."""

from collections.abc import Sequence
from typing import Any

import numpy as np
lazy from matplotlib.axes import Axes
lazy from matplotlib.transforms import offset_copy

from jlogreg.plot._canvas import LITERAL

_FONT = 9  # Points.
_PITCH = 1.6 * _FONT  # Leaves slack, since a layout engine may yet shrink the axes.
_INDENT = 16
_LONGEST = 32


def capacity(ax: Axes) -> int:
    """How many names fit beside these axes."""
    return max(int(_height(ax) / _PITCH), 1)


def name_ends(ax: Axes, names: Sequence[str], ends: np.ndarray, colours: Sequence[Any]) -> None:
    """`ends` holds a point `(x, y)` for each name. The limits of the axes must be final."""
    low, high = ax.get_ylim()
    heights = _spread((ends[:, 1] - low) / (high - low), _PITCH / _height(ax))
    margin = offset_copy(ax.transAxes, ax.figure, x=_INDENT, units="points")  # type: ignore[arg-type]
    texts = [
        ax.annotate(
            _shortened(name),
            tuple(end),
            (1, height),
            textcoords=margin,
            color=colour,
            fontsize=_FONT,
            va="center",
            annotation_clip=False,
            arrowprops={"arrowstyle": "-", "color": colour, "lw": 0.5, "relpos": (0, 0.5), "patchA": None},
            **LITERAL,
        )
        for name, end, height, colour in zip(names, ends, heights, colours, strict=True)
    ]
    if texts and ax.figure.figure.get_layout_engine() is None:
        # Nothing else will make room, so take it from the axes, as a colour bar does.
        needed = max(text.get_window_extent().x1 for text in texts) - ax.bbox.x1
        box = ax.get_position()
        ax.set_position((box.x0, box.y0, box.width * max(1 - needed / ax.bbox.width, 0.3), box.height))
        ax.set_in_layout(True)


def _height(ax: Axes) -> float:
    return ax.bbox.height * 72 / ax.figure.dpi


def _shortened(name: str) -> str:
    name, half = " ".join(name.splitlines()), _LONGEST // 2
    return name if len(name) <= _LONGEST else f"{name[: half - 1]}\N{HORIZONTAL ELLIPSIS}{name[-half:]}"


def _spread(wanted: np.ndarray, gap: float) -> np.ndarray:
    """Heights in [0, 1] near the wanted ones, in the same order and at least `gap` apart."""
    order = np.argsort(wanted)
    steps = gap * np.arange(len(wanted))
    # With the gaps taken out, the heights need only ascend. Pushing up and pushing down both do that.
    slack = wanted[order] - steps
    level = (np.maximum.accumulate(slack) + np.minimum.accumulate(slack[::-1])[::-1]) / 2
    heights = np.empty(len(wanted))
    heights[order] = np.clip(level, gap / 2, 1 - gap * (len(wanted) - 0.5)) + steps
    return heights
