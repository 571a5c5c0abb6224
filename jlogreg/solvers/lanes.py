"""Many problems at once. A lane is a C, a set of weights, a class, or whatever a user's `vmap` maps over.

Lanes run in blocks. Within a block they share each matrix product; from block to block they pass on their
preconditioners. The size of a block also bounds the memory.
"""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jlogreg.problem.objective import Problem
from jlogreg.solvers.driver import Method, Solution, run
from jlogreg.solvers.flags import AnyLane, alone
from jlogreg.solvers.plan import plan
from jlogreg.solvers.preconditioner import unbuilt
from jlogreg.solvers.status import Status
from jlogreg.solvers.working_set import run_on_sets, set_size

_AXIS = "jlogreg_lanes"
_BLOCK_ENTRIES = 2**23


def block_shape(problem: Problem, lanes: int, preferred: int) -> tuple[int, int]:
    """How many blocks, and how many lanes in each."""
    layout = plan(problem)
    entries = max(problem.targets.size, layout.blocks * layout.size**2, 4 * math.prod(problem.theta_shape))
    preferred = preferred if problem.design.in_blocks else 1
    blocks = -(-lanes // max(1, min(preferred, _BLOCK_ENTRIES // entries)))
    size = -(-lanes // blocks)
    return blocks, size + (-size % 8 if size % 8 > 5 else 0)  # Products are fastest on multiples of 8 lanes.


def fresh_memories(problem: Problem, method: Method, size: int) -> Any:
    return jax.tree.map(lambda leaf: jnp.broadcast_to(leaf, (size, *leaf.shape)), fresh_memory(problem, method))


def run_block(lane: Callable[..., Any], arguments: Any, axes: Any, memories: Any) -> tuple[Solution, Any]:
    """Map `lane(*arguments, memory, any_lane)`, such as `run_lane`, over one block; `axes` is as for `vmap`.

    What a lane learns about its design, such as a preconditioner, is its memory for the next block.
    """
    if len(jax.tree.leaves(memories)[0]) > 1:
        return jax.vmap(lambda *own: lane(*own, _any_lane), (*axes, 0), axis_name=_AXIS)(*arguments, memories)
    # A single lane compiles faster without `vmap`, and runs faster too.
    own = jax.tree.map(
        lambda axis, part: part if axis is None else jax.tree.map(lambda leaf: leaf[0], part),
        (*axes, 0),
        (*arguments, memories),
        is_leaf=lambda axis: axis is None,
    )
    return jax.tree.map(lambda leaf: leaf[None], lane(*own, alone))


def fresh_memory(problem: Problem, method: Method) -> Any:
    return jnp.full(problem.design.features, jnp.nan, jnp.float32) if set_size(problem, method) else unbuilt(problem)


def run_lane(problem: Problem, method: Method, start: Any, memory: Any, any_lane: AnyLane) -> tuple[Solution, Any]:
    if set_size(problem, method):
        return run_on_sets(problem, method, start, memory, any_lane)
    found, preconditioner = run(problem, method, start, memory, any_lane)
    return found, preconditioner.spent(found.status != Status.CONVERGED)


def _any_lane(value: Array) -> Array:
    return jax.lax.all_gather(value, _AXIS).max(0)  # JAX 0.12 cannot lower a mapped `pmax` on an Explicit mesh.


def solve_lanes(lanes: int, mapped: Any, *arguments: Any) -> Solution:
    """Solve `(problem, method, start)` for each index of the leaves that `mapped` marks."""

    def take(index: Any) -> Any:
        return jax.tree.map(lambda leaf, flag: leaf[index] if flag else leaf, arguments, mapped)

    def varies(*parts: Any) -> bool:
        return any(jax.tree.leaves(parts))

    (problem, method, start), flags = take(0), mapped[0]
    blocks, size = block_shape(problem, lanes, 4 if varies(flags.design) else 16)
    axes = jax.tree.map(lambda flag: 0 if flag else None, mapped)
    # Refits of one convex problem lie close together, and where they start cannot change where they end.
    refits = start is None and problem.convex and method.solver.second_order
    refits = refits and not varies(flags.design, flags.targets, flags.strength)

    fresh = fresh_memories(problem, method, size)

    def next_block(carried: tuple[Array, Any], index: Array) -> tuple[Any, Solution]:
        (centre, memories), (problems, methods, starts) = carried, take(index)
        found, latest = run_block(
            run_lane, (problems, methods.after(index[0]), centre if start is None else starts), axes, memories
        )
        if refits:
            good = found.status == Status.CONVERGED
            mean = jnp.where(good[:, None, None], found.theta, 0).sum(0) / good.sum().astype(centre.dtype)
            centre = jnp.where(good.any(), mean, centre)
        return (centre, fresh if varies(flags.design) else latest), found

    order = jnp.minimum(jnp.arange(blocks * size), lanes - 1).reshape(blocks, size)
    found = jax.lax.scan(next_block, (problem.origin(), fresh), order)[1]
    return jax.tree.map(lambda leaf: leaf.reshape(blocks * size, *leaf.shape[2:])[:lanes], found)
