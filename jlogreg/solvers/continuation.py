"""A whole path of Cs. Each starts from a polynomial in log C through solved points, so many need only a verdict.

Most paths go up from the smallest C, one at a time, with one preconditioner. Under L1 the path has corners, which
the polynomial misses; so the loss's gradient is interpolated too, and the start minimises the Gram matrix's model.

Where products with X are the main cost, a block of lanes shares them. A smooth path is then cut into stretches, one
for each lane: the first block solves a point of each from a cold start, and later blocks fill the gaps.
"""

from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.custom_batching import sequential_vmap

from jlogreg.problem.objective import Operator, Problem
from jlogreg.solvers import row_space
from jlogreg.solvers.driver import Method, Solution
from jlogreg.solvers.flags import AnyLane
from jlogreg.solvers.gram_model import Near, minimise
from jlogreg.solvers.lanes import block_shape, fresh_memories, run_block, run_lane, solve_lanes
from jlogreg.solvers.plan import plan, predicts
from jlogreg.solvers.status import Status
from jlogreg.solvers.working_set import set_size

_LANES = 8
_HASTY_TURNS = 3
_AMPLIFICATION = 20  # Of the solved points' errors, by the polynomial.


@sequential_vmap
def solve_path(problem: Problem, method: Method, strengths: Array, start: Array | None) -> Solution:
    problem = replace(problem, strength=strengths[0])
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
    count, kinked, method = (
        len(strengths),
        problem.penalty.kinks is not None,
        method._replace(haste=_HASTY_TURNS if problem.penalty.convex else None),
    )
    blocks, size = block_shape(problem, count, _preferred_lanes(problem, method, count))
    order = jnp.argsort(-strengths)[(_in_order if kinked or size == 1 else _spread)(count, blocks, size)]
    cold, positions = problem.origin() if start is None else start, jnp.log(strengths)
    predicting = predicts(problem) and not set_size(problem, method)
    most_nodes = 8 if problem.smooth else 3 if predicting else 2 if problem.penalty.convex else 1

    def next_block(block: Array, carried: tuple[Solution, Any]) -> tuple[Solution, Any]:
        known, memories = carried
        nodes = jnp.where(known.status == Status.CONVERGED, positions, jnp.nan)
        watched = method.after(block * size)

        def lane(index: Array, memory: Any, any_lane: AnyLane) -> tuple[Solution, Any]:
            own = replace(problem, strength=strengths[index])
            nearest, through = _interpolation(nodes, positions[index], most_nodes)
            guess = through(known.theta)
            theta = _keeping_signs(problem, guess, known.theta[nearest]) if kinked else guess
            if predicting:
                theta = own.nonsmooth.feasible(theta)
                gradient = through(known.gradient) + memory.times(theta - guess) + jax.grad(own.penalty_value)(theta)
                near = Near(problem.eps**0.5 * abs(gradient), method.tol * abs(known.value[nearest]))
                usable = jnp.isfinite(nodes[nearest] + own.strength) & memory.sound
                lowest, _, memory = minimise(own, memory, theta, own.centred(gradient), near, usable, any_lane)
                theta = lowest.theta
            return run_lane(own, watched, jnp.where((theta == 0).all(), cold, theta), memory, any_lane)

        found, memories = run_block(lane, (order[block],), (0,), memories)
        return jax.tree.map(lambda every, new: every.at[order[block]].set(new), known, found), memories

    unsolved = jnp.full((count, *problem.theta_shape), np.nan, problem.dtype)
    nothing = Solution(
        theta=unsolved,
        value=unsolved[:, 0, 0],
        status=jnp.full(count, Status.INVALID_INPUT, jnp.int32),
        n_iter=jnp.zeros(count, jnp.int32),
        gradient=unsolved if predicting else None,
    )
    # Invalid Cs are NaN and sort last, so the blocks that hold nothing else need not run.
    needed = jnp.where(jnp.isnan(strengths[order]).all(1), 0, np.arange(blocks) + 1).max()
    found = jax.lax.fori_loop(0, needed, next_block, (nothing, fresh_memories(problem, method, size)))[0]
    return found._replace(gradient=None)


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


def _interpolation(nodes: Array, position: Array, most: int) -> tuple[Array, Operator]:
    """The nearest solved point, and the polynomial through it and its neighbours: fewer if they would amplify errors.

    The polynomial takes a value for every C. It is 0 while nothing is solved.
    """
    count = min(most, len(nodes))
    distance = abs(nodes - position)
    closeness, nearest = jax.lax.top_k(
        jnp.where(jnp.isfinite(distance), -distance, -jnp.inf).astype(jnp.float32), count
    )
    usable, x = jnp.isfinite(closeness), nodes[nearest]
    # Row k of `weights` is for the polynomial through the k + 1 nearest points.
    factors = jnp.where(usable & ~np.eye(count, dtype=bool), (position - x) / (x[:, None] - x), 1)
    within = np.tri(count, dtype=bool)
    weights = jnp.where(usable & within, jnp.where(within[:, None], factors, 1).prod(2), 0)
    weights = weights[jnp.where(abs(weights).sum(1) < _AMPLIFICATION, np.arange(count), 0).max()]

    def through(values: Array) -> Array:
        return jnp.where(usable[:, None, None], weights[:, None, None] * values[nearest], 0).sum(0)

    return nearest[0], through


def _keeping_signs(problem: Problem, guess: Array, nearest: Array) -> Array:
    """A weight is taken to keep the sign, or the zero, that it has at the nearest point."""
    kinked = ~problem.at(jnp.ones((), problem.dtype)).nonsmooth.untouched(guess)
    return jnp.where(kinked & ~(guess * nearest > 0), 0, guess)
