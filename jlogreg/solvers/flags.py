"""How code that is written for one lane lets a block of lanes turn together."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

AnyLane = Callable[[Array], Array]
"""Whether a flag is set in any lane, or the largest of a number over the lanes.

Loops test this, so that lanes turn together and `cond` stays a branch.
"""


def alone(flag: Array) -> Array:
    """`any_lane` where there is one lane."""
    return flag


def select(flag: Array, new: Any, old: Any) -> Any:
    return jax.tree.map(lambda first, second: jnp.where(flag, first, second), new, old)
