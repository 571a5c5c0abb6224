"""Axes, colours and text, shared by every plot."""

from collections.abc import Sequence
from typing import Any

import numpy as np
lazy from matplotlib import colormaps, pyplot
lazy from matplotlib.axes import Axes

# Users' names are text, never TeX.
LITERAL: dict[str, Any] = {"parse_math": False, "usetex": False}
GREY = "0.72"


def one_axes(ax: Any) -> Axes:
    return panels(ax, 1)[0]


def panels(ax: Any, count: int, size: tuple[float, float] = (6.4, 4.6)) -> list[Axes]:
    """The user's axes, or a new figure of `count` panels of this size in inches."""
    if ax is None:
        rows = -(-count // 3)
        columns = -(-count // rows)
        figure = pyplot.figure(figsize=(size[0] * columns, size[1] * rows), layout="constrained")
        return [figure.add_subplot(rows, columns, i + 1) for i in range(count)]
    given = list(np.asarray(ax, object).flat)
    if not all(isinstance(item, Axes) for item in given):
        raise TypeError(f"ax must be matplotlib axes, but it is {type(ax).__name__}.")
    if len(given) != count:
        cure = " Pass one per class, or choose a class with label=." if count > 1 else ""
        raise ValueError(f"ax holds {len(given)} axes, but this plot needs {count}.{cure}")
    return given


def colours(count: int) -> list[Any]:
    """Distinct colours. None is grey, which stands for whatever has no label."""
    if count > 18:
        return [colormaps["turbo"](share) for share in np.linspace(0.05, 0.95, count)]
    strong = [0, 2, 4, 6, 8, 10, 12, 18, 16]
    return [colormaps["tab20"](i + pale) for pale in (0, 1) for i in strong][:count]


def legend(ax: Axes, handles: Sequence[Any], names: Sequence[str], **options: Any) -> None:
    # The names go in afterwards, since matplotlib would drop those that start with an underscore.
    box = ax.legend(handles, ["-"] * len(names), fontsize="small", ncols=-(-len(names) // 14), **options)
    for text, name in zip(box.get_texts(), names, strict=True):
        text.set(text=name, **LITERAL)
