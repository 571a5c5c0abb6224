"""Where to start one C of a path, given those that are solved: on a polynomial in log C through the nearest.

Under L1 the path has corners, which a polynomial misses. But the loss's gradient is a smooth function of the
weights, so it is interpolated too, and the start is the minimum of the Gram matrix's model there.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jlogreg.problem.objective import Problem
from jlogreg.solvers.driver import Solution
from jlogreg.solvers.flags import AnyLane
from jlogreg.solvers.gram_model import Near, minimise
from jlogreg.solvers.status import Status

_AMPLIFICATION = 20  # Of the solved points' errors, by the polynomial.
_REACH = 0.7  # In log C. Beyond it a Newton step needs a line search.


def predict(
    problem: Problem, known: Solution, strengths: Array, tol: Array, bold: Array, memory: Any, any_lane: AnyLane
) -> tuple[Array, Any]:
    """The start, which is 0 while nothing is solved, and the lane's memory. Unless `bold`, it is the nearest point."""
    most = 8 if problem.smooth else 3 if known.gradient is not None else 2 if problem.penalty.convex else 1
    nodes = jnp.where(known.status == Status.CONVERGED, jnp.log(strengths), np.nan)
    nearest, usable, weights = _polynomials(nodes, jnp.log(problem.strength), min(most, len(nodes)))

    def through(weights: Array, values: Array) -> Array:
        return (weights[..., None, None] * jnp.where(usable[:, None, None], values[nearest], 0)).sum(-3)

    # On a coarse grid each further point makes matters worse, so stop at the smallest correction.
    corrections = (through(jnp.diff(weights, axis=0, prepend=0), known.theta) ** 2).sum((1, 2))
    fit = bold & usable & (abs(weights).sum(1) < _AMPLIFICATION) & (np.arange(len(usable)) > 0)
    weights = weights[jnp.where(fit, corrections, np.inf).argmin()]
    theta = guess = through(weights, known.theta)
    if problem.penalty.kinks is not None:  # A weight is taken to keep the sign, or the zero, of the nearest point.
        theta = jnp.where(problem.nonsmooth.untouched(guess) | (guess * known.theta[nearest[0]] > 0), guess, 0)
    if known.gradient is None:
        return theta, memory
    theta = problem.nonsmooth.feasible(theta)
    gradient = through(weights, known.gradient) + memory.times(theta - guess) + jax.grad(problem.penalty_value)(theta)
    near = Near(problem.eps**0.5 * abs(gradient), tol * abs(known.value[nearest[0]]))
    active = bold & memory.sound & (abs(nodes[nearest[0]] - jnp.log(problem.strength)) < _REACH)
    lowest, _, memory = minimise(problem, memory, theta, problem.centred(gradient), near, active, any_lane)
    return lowest.theta, memory


def _polynomials(nodes: Array, position: Array, count: int) -> tuple[Array, Array, Array]:
    """The nearest nodes, which of them exist, and in row `k` the weights of the polynomial through k + 1 of them."""
    distance = abs(nodes - position)
    closeness, nearest = jax.lax.top_k(jnp.where(jnp.isfinite(distance), -distance, -np.inf).astype(np.float32), count)
    usable, x, within = jnp.isfinite(closeness), nodes[nearest], np.tri(count, dtype=bool)
    factors = jnp.where(usable & ~np.eye(count, dtype=bool), (position - x) / (x[:, None] - x), 1)
    return nearest, usable, jnp.where(usable & within, jnp.where(within[:, None], factors, 1).prod(2), 0)
