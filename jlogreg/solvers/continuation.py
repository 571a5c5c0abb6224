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

from jlogreg.problem.objective import Problem
from jlogreg.solvers import row_space
from jlogreg.solvers.driver import Method, Solution
from jlogreg.solvers.lanes import block_shape, fresh_memories, run_block, solve
from jlogreg.solvers.status import RUNNING, Status

_NODES = 8
_STRETCHES = 8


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
    count, kinked = len(strengths), problem.penalty.kinks is not None
    # Non-convex kinks leave many local minima. Following one up from the sparsest end gives the usual path.
    follow = kinked and not problem.penalty.convex
    if kinked:  # Short blocks start closer. Long ones pay where the products are the main cost.
        preferred = 1 if follow else 4 if problem.design.entries < 2**19 else 8
    else:
        preferred = _STRETCHES if count <= 200 else 2 * _STRETCHES
    # Many classes fill a product by themselves.
    blocks, size = block_shape(problem, count, min(preferred, max(2, 24 // problem.theta_shape[0])))
    order = jnp.argsort(-strengths)[(_in_order if kinked or size == 1 else _spread)(count, blocks, size)]
    most_nodes = 1 if follow else _NODES if problem.smooth else 2
    cold, positions = problem.origin() if start is None else start, jnp.log(strengths)
    axes = replace(jax.tree.map(lambda _: None, problem), strength=0), None, 0

    def next_block(carried: tuple[Solution, Any], index: Array) -> tuple[Any, None]:
        known, memories = carried
        nodes = jnp.where(known.status == Status.CONVERGED, positions, jnp.nan)
        starts = jax.vmap(lambda at: _interpolate(problem, nodes, known.theta, at, most_nodes))(positions[index])
        starts = jnp.where((starts == 0).all((1, 2), keepdims=True), cold, starts)
        block = replace(problem, strength=strengths[index]), method.after((known.status != RUNNING).sum()), starts
        found, memories = run_block(block, axes, memories)
        return (jax.tree.map(lambda every, new: every.at[index].set(new), known, found), memories), None

    nothing = Solution(
        theta=jnp.zeros((count, *problem.theta_shape), problem.dtype),
        value=jnp.zeros(count, problem.dtype),
        status=jnp.full(count, RUNNING, jnp.int32),
        n_iter=jnp.zeros(count, jnp.int32),
    )
    return jax.lax.scan(next_block, (nothing, fresh_memories(problem, method, size)), order)[0][0]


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


def _interpolate(problem: Problem, nodes: Array, thetas: Array, position: Array, most: int) -> Array:
    """The polynomial through the nearest solved points; fewer if they would amplify errors; 0 if there is none."""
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
    weights = weights[jnp.where(abs(weights).sum(1) < 50, np.arange(count), 0).max()]
    guess = jnp.where(usable[:, None, None], weights[:, None, None] * thetas[nearest], 0).sum(0)
    if problem.penalty.kinks is None:
        return guess
    # A weight is taken to keep the sign, or the zero, that it has at the nearest point.
    kinked = ~problem.at(jnp.ones((), problem.dtype)).nonsmooth.untouched(guess)
    return jnp.where(kinked & ~(guess * thetas[nearest[0]] > 0), 0, guess)
