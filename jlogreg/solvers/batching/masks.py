"""Control flow for code that is written for one fit and run under `vmap`.

`vmap` turns a `cond` on a mapped flag into a `select`, which computes both branches and copies X for each fit. So
loops and branches test `any_in_batch(flag)`, and each fit masks what it does not need.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.custom_batching import custom_vmap


def any_in_batch(flag: Array) -> Array:
    """Whether the flag is set for any fit of every enclosing `vmap`."""
    return _any(flag) if isinstance(flag, jax.core.Tracer) else flag


@custom_vmap
def _any(flag: Array) -> Array:
    return flag


@_any.def_vmap
def _any_along_axis(size: int, mapped: list[bool], flag: Array) -> tuple[Array, bool]:
    return any_in_batch(flag.any(0) if mapped[0] else flag), False


def select(flag: Array | bool, new: Any, old: Any) -> Any:
    return jax.tree.map(lambda first, second: jnp.where(flag, first, second), new, old)


def where_needed(flag: Array, compute: Callable[[], Any], otherwise: Any) -> Any:
    """`compute()` where the flag is set. It is skipped if no fit needs it."""
    return jax.lax.cond(any_in_batch(flag), lambda: select(flag, compute(), otherwise), lambda: otherwise)


def update_where(due: Array, function: Callable[..., Any], arguments: tuple[Any, ...], old: Any, together: bool) -> Any:
    """`function(*arguments)` where it is due, else `old`. Unless `together`, it runs for one fit at a time.

    On a CPU a batch of factorisations costs as much as each alone, so a fit should pay only for its own.
    """
    if together:
        return where_needed(due, lambda: function(*arguments), old)

    @custom_vmap
    def update(arguments: tuple[Any, ...], old: Any, due: Array) -> Any:
        return jax.lax.cond(due, lambda: function(*arguments), lambda: old)

    @update.def_vmap
    def one_at_a_time(size: int, mapped: list[Any], arguments: tuple[Any, ...], *rest: Any) -> tuple[Any, Any]:
        def update_next(state: tuple[Any, Array]) -> tuple[Any, Array]:
            index = state[1].argmax()
            new = function(*jax.tree.map(lambda leaf, flag: leaf[index] if flag else leaf, arguments, mapped[0]))
            return jax.tree.map(lambda every, one: every.at[index].set(one), state, (new, False))

        def for_each(leaf: Array, flag: bool) -> Array:
            return leaf if flag else jnp.broadcast_to(leaf, (size, *leaf.shape))

        first = jax.tree.map(for_each, rest, tuple(mapped[1:]))
        found = jax.lax.while_loop(lambda state: state[1].any(), update_next, first)[0]
        return found, jax.tree.map(lambda _: True, found)

    return update(arguments, old, due)
