"""Facts about the transformations in progress, which JAX offers no direct way to ask for."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import wraps
from typing import Any

import jax
import numpy as np
from jax.custom_batching import custom_vmap
from jax.extend.core import get_opaque_trace_state

eagerly = jax.core.eval_context
"""A context in which operations on known arrays run at once, even inside `jit`."""


def is_plain() -> bool:
    """Whether no transformation encloses the caller. Concrete arguments prove nothing: `jit` traces those too."""
    current = get_opaque_trace_state()
    with eagerly():
        return bool(current == get_opaque_trace_state())


def vmap_where_needed(function: Callable[..., Any], axes: Any, size: int, *arguments: Any) -> tuple[Any, Any]:
    """Like `vmap`, but a result that is the same for the whole batch, such as X, is not repeated.

    Returns the results, and for each leaf whether it has the new leading axis. A batching rule is told just that.
    """
    seen = []

    @custom_vmap
    def observe(marker: Any, results: Any) -> Any:
        return marker

    @observe.def_vmap
    def _(_: int, mapped: list[Any], marker: Any, results: Any) -> tuple[Any, bool]:
        seen.append((results, mapped[1]))
        return marker, True

    def one(marker: Any, *arguments: Any) -> None:
        observe(marker, function(*arguments))

    jax.vmap(one, (0, *axes))(np.zeros(size, bool), *arguments)
    return seen.pop()


@jax.tree_util.register_static
@dataclass(frozen=True)
class _Layout:
    structure: Any
    sources: tuple[int | None, ...]  # For each leaf of a result, the leaf of the arguments that it is, if any.


def without_arguments(function: Callable[..., Any]) -> Callable[..., tuple[_Layout, list[Any]]]:
    """Leave out the results that are arguments, which `jit` would copy. They are known by their identity."""

    @wraps(function)
    def stripped(*arguments: Any) -> tuple[_Layout, list[Any]]:
        given = {id(leaf): i for i, leaf in enumerate(jax.tree.leaves(arguments))}
        leaves, structure = jax.tree.flatten(function(*arguments))
        layout = _Layout(structure, tuple(given.get(id(leaf)) for leaf in leaves))
        return layout, [leaf for leaf in leaves if id(leaf) not in given]

    return stripped


def put_back(stripped: tuple[_Layout, list[Any]], arguments: tuple[Any, ...]) -> Any:
    layout, new, given = stripped[0], iter(stripped[1]), jax.tree.leaves(arguments)
    return jax.tree.unflatten(layout.structure, [next(new) if i is None else given[i] for i in layout.sources])
