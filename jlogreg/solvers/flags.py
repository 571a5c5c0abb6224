"""How code that is written for one lane lets a block of lanes turn together."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.custom_batching import custom_vmap

AnyLane = Callable[[Array], Array]
"""Whether a flag is set in any lane, or the largest of a number over the lanes.

Loops test this, so that lanes turn together and `cond` stays a branch.
"""


def alone(flag: Array) -> Array:
    """`any_lane` where there is one lane."""
    return flag


def select(flag: Array, new: Any, old: Any) -> Any:
    return jax.tree.map(lambda first, second: jnp.where(flag, first, second), new, old)


def where_due(function: Callable[..., Any], arguments: tuple[Any, ...], old: Any, due: Array) -> Any:
    """`function(*arguments)` if it is due, and otherwise `old`. Lanes take turns, so each pays only for its own."""

    @custom_vmap
    def maybe(arguments: tuple[Any, ...], old: Any, due: Array) -> Any:
        return jax.lax.cond(due, lambda: function(*arguments), lambda: old)

    @maybe.def_vmap
    def in_turn(lanes: int, mapped: list[Any], arguments: tuple[Any, ...], *rest: Any) -> tuple[Any, Any]:
        def next_lane(state: tuple[Any, Array]) -> tuple[Any, Array]:
            lane = state[1].argmax()
            new = function(*jax.tree.map(lambda leaf, flag: leaf[lane] if flag else leaf, arguments, mapped[0]))
            return jax.tree.map(lambda every, one: every.at[lane].set(one), state, (new, False))

        def per_lane(leaf: Array, flag: bool) -> Array:
            return leaf if flag else jnp.broadcast_to(leaf, (lanes, *leaf.shape))

        found = jax.lax.while_loop(
            lambda state: state[1].any(), next_lane, jax.tree.map(per_lane, rest, tuple(mapped[1:]))
        )[0]
        return found, jax.tree.map(lambda _: True, found)

    return maybe(arguments, old, due)
