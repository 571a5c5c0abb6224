"""Where to start one C of a path, given those that are solved: on a polynomial in log C through the nearest.

Under L1 the path has corners, which a polynomial misses. But the loss's gradient is a smooth function of the
weights, so it is interpolated too, and the start is the minimum of the subproblem on `M` there.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jlogreg.solvers.batching.schedule import Paths
from jlogreg.solvers.interface import Instance, Solution
from jlogreg.solvers.preconditioner.state import Preconditioner
from jlogreg.solvers.proximal.on_preconditioner import Tolerance, minimise
from jlogreg.solvers.status import Status
from jlogreg.solvers.strategy import Strategy

_NODES = {"smooth": 8, "with gradient": 3, "convex": 2, "non-convex": 1}  # The more corners or jumps, the fewer.
_LEBESGUE_LIMIT = 20  # The most by which a polynomial may magnify the errors of the solved points.
_NEAR = 0.7  # In log C. Beyond it a Newton step needs a line search.


def predict(
    instance: Instance,
    strategy: Strategy,
    known: Solution,
    paths: Paths,
    path: Array,
    nearest_only: Array,
    preconditioner: Preconditioner,
) -> tuple[Array, Preconditioner]:
    """The start, which is 0 while nothing on this path is solved, and the preconditioner on its face."""
    problem, position = instance.problem, jnp.log(instance.problem.strength)
    kind = "with gradient" if strategy.predicts_faces else "convex" if problem.penalty.convex else "non-convex"
    nodes = jnp.where(known.status == Status.CONVERGED, jnp.log(paths.strengths), np.nan)[path]
    nearest, usable, weights = _lagrange_weights(
        nodes, position, min(_NODES["smooth" if problem.smooth else kind], len(nodes))
    )

    def interpolate(weights: Array, values: Array) -> Array:
        return (weights[..., None, None] * jnp.where(usable[:, None, None], values[path, nearest], 0)).sum(-3)

    # On a coarse grid each further node makes matters worse, so stop at the smallest correction.
    corrections = (interpolate(jnp.diff(weights, axis=0, prepend=0), known.theta) ** 2).sum((1, 2))
    allowed = ~nearest_only & usable & (abs(weights).sum(1) < _LEBESGUE_LIMIT) & (np.arange(len(usable)) > 0)
    weights = weights[jnp.where(allowed, corrections, np.inf).argmin()]
    theta = guess = interpolate(weights, known.theta)
    if problem.penalty.nonsmooth is not None:  # A weight is taken to keep the sign, or the zero, of the nearest point.
        theta = jnp.where(problem.nonsmooth.unaffected(guess) | (guess * known.theta[path, nearest[0]] > 0), guess, 0)
    if not strategy.predicts_faces:
        return theta, preconditioner

    theta = problem.nonsmooth.feasible(theta)
    gradient = interpolate(weights, known.loss_gradient) + preconditioner.times(theta - guess)
    gradient = problem.centred(gradient + jax.grad(problem.penalty_value)(theta))
    tolerance = Tolerance(problem.eps**0.5 * abs(gradient), instance.method.tol * abs(known.value[path, nearest[0]]))
    active = ~nearest_only & preconditioner.full_rank & (abs(nodes[nearest[0]] - position) < _NEAR)
    lowest, _, preconditioner = minimise(problem, strategy, preconditioner, theta, gradient, tolerance, active)
    return lowest.theta, preconditioner


def _lagrange_weights(nodes: Array, position: Array, count: int) -> tuple[Array, Array, Array]:
    """The nearest nodes, which of them exist, and in row `k` the weights of the polynomial through k + 1 of them."""
    distance = abs(nodes - position)
    closeness, nearest = jax.lax.top_k(jnp.where(jnp.isfinite(distance), -distance, -np.inf).astype(np.float32), count)
    usable, x, within = jnp.isfinite(closeness), nodes[nearest], np.tri(count, dtype=bool)
    factors = jnp.where(usable & ~np.eye(count, dtype=bool), (position - x) / (x[:, None] - x), 1)
    return nearest, usable, jnp.where(usable & within, jnp.where(within[:, None], factors, 1).prod(2), 0)
