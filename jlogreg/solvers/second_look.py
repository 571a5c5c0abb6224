"""Ways for a point with no gradient and no Newton step not to be the optimum."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jlogreg.problem.objective import Point, Problem
from jlogreg.solvers.conjugate import Hessian, Need, Progress, conjugate_gradients
from jlogreg.solvers.curvature import curvature_at
from jlogreg.solvers.flags import AnyLane
from jlogreg.solvers.preconditioner import Preconditioner, exact, on_face
from jlogreg.solvers.status import Status


def along_flattest(
    problem: Problem, point: Point, preconditioner: Preconditioner, tol: Array, active: Array, any_lane: AnyLane
) -> Array:
    """A status for a point that passed the verdict, given the direction that the preconditioner cannot resolve.

    Unpenalised weights may move some scores at no cost, because those rows' losses have rounded away. A start far
    out, or a long step of an optax optimiser, lands there on separated data. Or columns are so nearly collinear that
    the gradient's rounding hides what their difference could gain. Exactly collinear ones move no score.
    """

    def look() -> Array:
        direction = _arbitrary(problem)
        for _ in range(2):  # Inverse iteration finds the flattest direction.
            direction = preconditioner.apply(problem, direction)
            direction /= abs(direction).max()
        dead = (preconditioner.diagonal + preconditioner.built_on.penalty == 0) & ~problem.design.empty
        held = False if problem.smooth else problem.held(point.theta)
        dead &= ~jnp.asarray(held)
        direction = jnp.where(dead.any(), problem.centred(dead * _arbitrary(problem)), direction)
        # Rounding leaks into the other entries, where an outlier would magnify it.
        direction = jnp.where(abs(direction) > 1e-5 * abs(direction).max(), direction, 0)
        change = problem.visible(jnp.where(problem.weights > 0, problem.design.scores(direction), 0))
        bent = problem.score_curvature(point.scores, problem.row_curvature(point.scores))(change)
        energy = abs((bent * change).sum())
        cost = energy + abs((point.residuals * change).sum(0)).sum() * abs(change).max()
        penalised = ((preconditioner.built_on.penalty + held) * direction).any()
        typical = preconditioner.built_on.mass / problem.weights.sum()
        flat = cost <= problem.eps ** (2 / 3) * typical * (problem.weights * change**2).sum()
        if problem.ordinal:  # A threshold in a wide gap is flat too, but the classes on either side hold it.
            flat &= direction[:, : problem.design.features].any()
        plateau = flat & ~penalised & (abs(change).max() > 1e-3 * abs(direction).max())
        hidden = problem.smooth and ~penalised & _could_gain(problem, point, direction, change, energy, tol)
        return jnp.where(plateau, Status.DIVERGING, jnp.where(hidden, Status.STALLED, Status.CONVERGED))

    suspect = active & ~preconditioner.sound
    status = jax.lax.cond(any_lane(suspect), lambda: look().astype(jnp.int32), lambda: jnp.int32(Status.CONVERGED))
    return jnp.where(suspect, status, Status.CONVERGED)


def beyond_float32(problem: Problem, point: Point, used: Preconditioner, active: Array, any_lane: AnyLane) -> Array:
    """Whether the Hessian may have a direction that float32 cannot resolve, along which no test means anything.

    Columns that agree to seven digits cannot be told from duplicates, and yet their difference may be a strong feature.
    """
    if used.root.shape[1] == 1:  # A diagonal shows no collinearity, so only a ridge can rule it out.
        of_loss, of_penalty = used.diagonal * used.built_on.mass, used.built_on.penalty
        weak = (problem.eps * of_loss > 0.1 * of_penalty)[:, : problem.design.features]
        return active & (weak if problem.smooth else weak & ~problem.held(point.theta)[:, : weak.shape[1]]).any()

    def on_all_rows() -> Array:
        factor = exact(problem, point)
        return ~(factor if problem.smooth else on_face(problem, factor, point.theta, used.face, jnp.array(True))).sound

    suspect = active & ~used.sound
    return suspect & jax.lax.cond(any_lane(suspect), on_all_rows, lambda: suspect)


def _could_gain(problem: Problem, point: Point, direction: Array, change: Array, energy: Array, tol: Array) -> Array:
    """Taken on the change in the scores, the slope is far more exact than the gradient."""
    design = problem.design
    sizes = design.extent.at[: design.features].add(design.remoteness)
    rounding = 2 * problem.eps * (abs(direction) * sizes).sum() * jnp.linalg.norm(point.residuals)
    slope = jnp.maximum(abs((point.residuals * change).sum()) - rounding, 0)
    return slope**2 > 4 * jnp.maximum(tol, 1e-8) * abs(point.residuals).sum() * energy


def curves_down(
    problem: Problem, point: Point, preconditioner: Preconditioner, active: Array, any_lane: AnyLane
) -> Array:
    """Whether a stationary point has a direction of negative curvature, which its gradient cannot reveal.

    Conjugate gradients on an arbitrary right-hand side cannot finish without meeting such a direction.
    """
    of_rows = problem.row_curvature(point.scores)
    now = curvature_at(problem, point, of_rows)
    if problem.n_scores == 1 and problem.score_term is None and problem.penalty.convex:
        active &= now.rows.min() < -1e3 * problem.eps * now.rows.mean()
    # A trace of extra curvature lets directions that are merely flat, such as duplicate columns, pass.
    size = preconditioner.diagonal * abs(now.rows).sum() + abs(now.penalty)
    if problem.score_term is not None:  # Its curvature is in none of these, and may be all that there is.
        size += abs(point.residuals).sum()
    size = jnp.where(size > 0, size, abs(now.rows).sum())
    true = Hessian.at(problem, point, of_rows).preconditioned(problem, preconditioner, point.theta)
    hessian = true._replace(of_penalty=lambda change: true.of_penalty(change) + problem.eps**0.5 * size * change)
    arbitrary = _arbitrary(problem)
    # Drawn with the preconditioner as its covariance, it favours no direction.
    rhs = jax.lax.cond(
        any_lane(active), lambda: _with_covariance_of(preconditioner, arbitrary), lambda: jnp.zeros_like(point.theta)
    )

    def judge(progress: Progress) -> Need:
        return Need(progress.shortfall > 1e-4 / arbitrary.size * progress.first)

    return conjugate_gradients(problem, hessian, hessian.restrict(rhs), judge, 100, active, any_lane).curved_down


def _with_covariance_of(preconditioner: Preconditioner, white: np.ndarray) -> Array:
    root = preconditioner.root
    blocked = white.reshape(*root.shape[:2], 1)
    solved = (
        blocked / root
        if root.shape[1] == 1
        else jax.lax.linalg.triangular_solve(root, blocked, left_side=True, lower=True)
    )
    return solved.reshape(white.shape)


def _arbitrary(problem: Problem) -> Any:
    return np.random.default_rng(0).normal(size=problem.theta_shape).astype(problem.dtype)
