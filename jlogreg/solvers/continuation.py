"""A whole path of Cs. The solution is smooth in log C, so most points need only be verified.

The sorted Cs are cut into stretches, one for each lane of a block. The first block solves one point of
every stretch from a cold start. Each later block starts from a polynomial through the points solved so far,
with the preconditioner that its lane used last.

Under L1 the path has corners and cold starts are dear, so blocks go up from the smallest C instead.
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
from jlogreg.solvers.lanes import block_shape, fresh_memories, run_block, run_lane, solve
from jlogreg.solvers.plan import predicts
from jlogreg.solvers.second_order import newton
from jlogreg.solvers.status import RUNNING, Status
from jlogreg.solvers.working_set import set_size

_NODES = 8
_STRETCHES = 8
_HASTE = 3
_LANES = 0
_PN = 3
_AMP = 50


@sequential_vmap
def solve_path(problem: Problem, method: Method, strengths: Array, start: Array | None) -> Solution:
    problem = replace(problem, strength=strengths[0])
    if not row_space.pays(problem, len(strengths)):
        return _continue(problem, method, strengths, start)
    square, expand = row_space.reduced(problem)
    rough = _continue(square, method, strengths, None)
    starts = jnp.nan_to_num(expand(rough.theta), posinf=0, neginf=0)
    found = jax.vmap(lambda strength, theta: solve(replace(problem, strength=strength), method, theta))(
        strengths, starts
    )
    return found._replace(n_iter=found.n_iter + rough.n_iter)


def _continue(problem: Problem, method: Method, strengths: Array, start: Array | None) -> Solution:
    count, kinked, method = len(strengths), problem.penalty.kinks is not None, method._replace(haste=_HASTE)
    blocks, size = block_shape(problem, count, _preferred_lanes(problem, count))
    order = jnp.argsort(-strengths)[(_in_order if kinked or size == 1 else _spread)(count, blocks, size)]
    cold, positions = problem.origin() if start is None else start, jnp.log(strengths)
    predicting = predicts(problem) and not set_size(problem, method)
    most_nodes = _NODES if problem.smooth else _PN if predicting else 2 if problem.penalty.convex else 1

    def next_block(carried: tuple[Solution, Any], index: Array) -> tuple[Any, None]:
        known, memories = carried
        nodes = jnp.where(known.status == Status.CONVERGED, positions, jnp.nan)
        watched = method.after((known.status != RUNNING).sum())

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

        found, memories = run_block(lane, (index,), (0,), memories)
        return (jax.tree.map(lambda every, new: every.at[index].set(new), known, found), memories), None

    zeros = jnp.zeros((count, *problem.theta_shape), problem.dtype)
    nothing = Solution(
        theta=zeros,
        value=jnp.zeros(count, problem.dtype),
        status=jnp.full(count, RUNNING, jnp.int32),
        n_iter=jnp.zeros(count, jnp.int32),
        gradient=zeros if predicting else None,
    )
    found = jax.lax.scan(next_block, (nothing, fresh_memories(problem, method, size)), order)[0][0]
    return found._replace(gradient=None)


def _preferred_lanes(problem: Problem, count: int) -> int:
    if _LANES:
        return _LANES
    design = problem.design
    if set_size(problem, Method(newton(), 0, 0)):
        return 8 if problem.penalty.convex else 1
    if not problem.smooth or problem.n_scores > 1 or design.entries < 2**18 or design.features < 25:
        return 1
    return _STRETCHES if count <= 200 else 2 * _STRETCHES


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
    weights = weights[jnp.where(abs(weights).sum(1) < _AMP, np.arange(count), 0).max()]

    def through(values: Array) -> Array:
        return jnp.where(usable[:, None, None], weights[:, None, None] * values[nearest], 0).sum(0)

    return nearest[0], through


def _keeping_signs(problem: Problem, guess: Array, nearest: Array) -> Array:
    """A weight is taken to keep the sign, or the zero, that it has at the nearest point."""
    kinked = ~problem.at(jnp.ones((), problem.dtype)).nonsmooth.untouched(guess)
    return jnp.where(kinked & ~(guess * nearest > 0), 0, guess)
