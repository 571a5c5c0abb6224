"""A whole path of Cs. Each starts so close to its optimum that many need only a verdict.

Most paths go up from the smallest C, one at a time, with one preconditioner. Where products with X are the main cost,
a block of lanes shares them. A smooth path then gives each lane a range of Cs: the first block solves a point of
each from a cold start, and later blocks fill the gaps.
"""

from dataclasses import replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.custom_batching import sequential_vmap

from jlogreg.problem.objective import Problem
from jlogreg.solvers import row_space, wide_lasso
from jlogreg.solvers.driver import Method, Solution
from jlogreg.solvers.flags import AnyLane
from jlogreg.solvers.lanes import block_shape, fresh_memories, run_block, run_lane, solve_lanes
from jlogreg.solvers.plan import plan, predicts
from jlogreg.solvers.starts import predict
from jlogreg.solvers.status import Status
from jlogreg.solvers.working_set import set_size

_LANES = 8
_HASTY_TURNS = 3


class _Course(NamedTuple):
    block: Array
    bold: Array  # False on a block's second attempt.
    known: Solution
    memories: Any


@sequential_vmap
def solve_path(problem: Problem, method: Method, strengths: Array, start: Array | None) -> Solution:
    problem = replace(problem, strength=strengths[0])
    if wide_lasso.pays(problem, method):
        return wide_lasso.follow(problem, method, strengths, _continue)
    if not row_space.pays(problem, len(strengths)):
        return _continue(problem, method, strengths, start)
    square, expand = row_space.reduced(problem)
    rough = _continue(square, method, strengths, None)
    starts = jnp.nan_to_num(expand(rough.theta), posinf=0, neginf=0)
    mapped = jax.tree.map(lambda _: False, (problem, method))
    mapped = replace(mapped[0], strength=True), mapped[1], True
    found = solve_lanes(len(strengths), mapped, replace(problem, strength=strengths), method, starts)
    return found._replace(n_iter=found.n_iter + rough.n_iter)


def _continue(problem: Problem, method: Method, strengths: Array, start: Array | None) -> Solution:
    count, cold = len(strengths), problem.origin() if start is None else start
    method = method._replace(haste=_HASTY_TURNS if problem.penalty.convex else None)
    blocks, size = block_shape(problem, count, _preferred_lanes(problem, method, count))
    schedule = _in_order if problem.penalty.kinks is not None or size == 1 else _spread
    order = jnp.argsort(-strengths)[schedule(count, blocks, size)]

    def advance(old: _Course) -> _Course:
        def lane(strength: Array, memory: Any, any_lane: AnyLane) -> tuple[Solution, Any]:
            own = replace(problem, strength=strength)
            theta, memory = predict(own, old.known, strengths, method.tol, old.bold, memory, any_lane)
            theta = jnp.where((theta == 0).all(), cold, theta)
            return run_lane(own, method.after(old.block * size), theta, memory, any_lane)

        index = order[old.block]
        found, memories = run_block(lane, (strengths[index],), (0,), old.memories)
        known = jax.tree.map(lambda every, new: every.at[index].set(new), old.known, found)
        # A prediction may lie where the loss is undefined, as with ordinal thresholds that cross.
        again = old.bold & (found.status == Status.NOT_FINITE).any()
        return _Course(old.block + ~again, ~again, known, memories)

    nothing = Solution.unsolved(problem, count)
    if predicts(problem) and not set_size(problem, method):
        nothing = nothing._replace(gradient=nothing.theta)
    first = _Course(jnp.zeros((), jnp.int32), jnp.array(True), nothing, fresh_memories(problem, method, size))
    # Invalid Cs are NaN and sort last, so the blocks that hold nothing else need not run.
    needed = jnp.where(jnp.isnan(strengths[order]).all(1), 0, np.arange(blocks) + 1).max()
    return jax.lax.while_loop(lambda course: course.block < needed, advance, first).known._replace(gradient=None)


def is_divisible(problem: Problem, method: Method, count: int) -> bool:
    """Whether stretches of the path could as well be solved apart: one C at a time, and with one optimum at each."""
    one_by_one = not row_space.pays(problem, count) and _preferred_lanes(problem, method, count) == 1
    return one_by_one and problem.convex and method.solver.second_order


def _preferred_lanes(problem: Problem, method: Method, count: int) -> int:
    (rows, width), design = problem.design.shape, problem.design
    # Non-convex kinks leave many local minima. Following one up from the sparsest end gives the usual path.
    if not design.in_blocks or not (problem.smooth or problem.penalty.convex):
        return 1
    if set_size(problem, method):
        return _LANES
    # Many classes fill a product by themselves, and lanes share neither their builds nor their losses' cost.
    if problem.n_scores > 1 or width < 25 or (rows < 25 * width and plan(problem).size > 1):
        return 1
    if not problem.smooth:
        return 1 if design.entries < 2**23 else _LANES // 2
    return 1 if design.entries < 2**20 else _LANES if count <= 200 else 2 * _LANES


def _in_order(count: int, blocks: int, size: int) -> np.ndarray:
    return np.minimum(np.arange(blocks * size), count - 1).reshape(blocks, size)


def _spread(count: int, blocks: int, size: int) -> np.ndarray:
    """The rank of the C that each lane solves in each block: evenly spread first, then filling the widest gaps."""
    first = np.linspace(0, blocks - 1, size).round().astype(int)  # Puts both ends of the path in the first block.
    shifts, distance = [], np.full(blocks, blocks)
    for _ in range(blocks):
        shifts.append(int(distance.argmax()))
        apart = abs(np.arange(blocks) - shifts[-1])
        distance = np.minimum(distance, np.minimum(apart, blocks - apart))
    slots = np.arange(size) * blocks + (first + np.array(shifts)[:, None]) % blocks
    return np.rint(slots * (count - 1) / max(blocks * size - 1, 1)).astype(int)
