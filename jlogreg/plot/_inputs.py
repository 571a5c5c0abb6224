"""Reading what is to be plotted. Every plot checks its input before it opens a figure."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import jax
import numpy as np

from jlogreg.boundary.arrays import traced
from jlogreg.verbs.results.fit import Fit

type Several[T] = T | Sequence[T] | Mapping[Any, T]  # One, a list, or a dict by name.


def read_result(name: str, result: Any, leading: int, wanted: str) -> Fit:
    """A finished result with this many leading axes, holding NumPy arrays."""
    if not isinstance(result, Fit):
        raise TypeError(f"{name} must be {wanted}, but it is {type(result).__name__}.")
    if traced(result):
        raise TypeError(f"{name} is traced: return it from jit, grad or vmap, and plot it outside.")
    shape = np.shape(result.C)
    if len(shape) != leading or 0 in shape:
        found = f"has the leading axes {shape}" if shape else "is a single fit"
        cure = f" Choose one with {name}[i]." if len(shape) > leading else ""
        raise ValueError(f"{name} must be {wanted}, but it {found}.{cure}")
    return jax.tree.map(np.asarray, result)


def read_names(given: Any, known: Iterable[Any] | None, count: int) -> list[str]:
    """The names from the keyword, else those of a frame, else x0, x1 and so on."""
    if given is None:
        return [f"x{j}" for j in range(count)] if known is None else [str(name) for name in known]
    if isinstance(given, str | bytes | set | Mapping) or not isinstance(given, Iterable):
        raise TypeError(f"feature_names must be a list of names, but it is {given!r}.")
    names = [str(name) for name in given]
    if len(names) != count:
        raise ValueError(f"feature_names has {len(names)} names, but there are {count} features.")
    return names


def read_named(name: str, items: Any, kind: str) -> list[tuple[str, Any]]:
    """One item, a list of them or a dict, as pairs of a legend entry and an item."""
    if isinstance(items, Mapping):
        pairs = [(str(key), item) for key, item in items.items()]
    else:
        listed = items if isinstance(items, list | tuple) else [items]
        pairs = [
            (_own_name(item) or (f"{kind} {i + 1}" if len(listed) > 1 else kind), item) for i, item in enumerate(listed)
        ]
    if not pairs:
        raise ValueError(f"{name} is empty, so there is nothing to plot.")
    return pairs


def _own_name(item: Any) -> str | None:
    name = getattr(item, "name", None) or getattr(item, "__name__", None)
    return name if isinstance(name, str) and name not in ("<lambda>", "custom") else None
