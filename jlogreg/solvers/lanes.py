"""Many problems at once. A lane is a C, a set of weights, a class, or whatever a user's `vmap` maps over.

Lanes run in blocks. Within a block they share each matrix product; from block to block they pass on their
preconditioners. The size of a block also bounds the memory.
"""

import math
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.custom_batching import custom_vmap, sequential_vmap

from jlogreg.problem.objective import Problem
from jlogreg.solvers.driver import Method, Solution, run
from jlogreg.solvers.flags import alone
from jlogreg.solvers.plan import plan
from jlogreg.solvers.preconditioner import Preconditioner, unbuilt
from jlogreg.solvers.status import Status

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


def unbuilt_block(problem: Problem, size: int) -> Preconditioner:
    return jax.tree.map(lambda leaf: jnp.broadcast_to(leaf, (size, *leaf.shape)), unbuilt(problem))


def run_block(arguments: Any, axes: Any, preconditioners: Preconditioner) -> tuple[Solution, Preconditioner]:
    """Run `(problem, method, start)` for the lanes of one block; `axes` is as for `vmap`."""
    mapped = jax.vmap(partial(run, any_lane=_any_lane), (*axes, 0), axis_name=_AXIS)
    problem, method, start = arguments
    return mapped(problem, method, start, preconditioners)


def _any_lane(flag: Array) -> Array:
    return jax.lax.pmax(flag.astype(jnp.int32), _AXIS) > 0


@custom_vmap
def solve(problem: Problem, method: Method, start: Array | None) -> Solution:
    """Solve one problem. Under `vmap`, the user's or ours, the mapped problems become lanes."""
    return run(problem, method, start, unbuilt(problem), alone)[0]


@solve.def_vmap
def _solve_mapped(lanes: int, mapped: Any, *arguments: Any) -> tuple[Solution, Solution]:
    # A further `vmap` around this one takes turns: the innermost axis fills the blocks.
    found = sequential_vmap(partial(_solve_lanes, lanes, tuple(mapped)))(*arguments)
    return found, jax.tree.map(lambda _: True, found)


def _solve_lanes(lanes: int, mapped: Any, *arguments: Any) -> Solution:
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

    def next_block(carried: tuple[Array, Preconditioner], index: Array) -> tuple[Any, Solution]:
        centre, preconditioners = carried
        block = take(index)
        found, latest = run_block((*block[:2], centre if start is None else block[2]), axes, preconditioners)
        good = found.status == Status.CONVERGED
        if refits:
            mean = jnp.where(good[:, None, None], found.theta, 0).sum(0) / good.sum().astype(centre.dtype)
            centre = jnp.where(good.any(), mean, centre)
        inherited = good & (not varies(flags.design))
        return (centre, latest._replace(debt=jnp.where(inherited, latest.debt, jnp.inf))), found

    order = jnp.minimum(jnp.arange(blocks * size), lanes - 1).reshape(blocks, size)
    found = jax.lax.scan(next_block, (problem.origin(), unbuilt_block(problem, size)), order)[1]
    return jax.tree.map(lambda leaf: leaf.reshape(blocks * size, *leaf.shape[2:])[:lanes], found)
