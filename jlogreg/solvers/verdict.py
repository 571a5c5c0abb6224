"""The one convergence test, which every solver shares."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jlogreg.problem.objective import Point, Problem
from jlogreg.solvers import preconditioner as preconditioning
from jlogreg.solvers.conjugate import AnyLane, Hessian, Progress, conjugate_gradients
from jlogreg.solvers.newton_step import SCORE_TOLERANCE, WEIGHT_TOLERANCE, Step
from jlogreg.solvers.preconditioner import Preconditioner
from jlogreg.solvers.status import RUNNING, Status


class Evidence(NamedTuple):
    """What earlier iterations say about divergence."""

    peak: Array  # The largest scale of the objective so far.
    escapes: Array  # Steps in a row that moved scores far and gained nothing.


def verdict(
    problem: Problem, point: Point, step: Step, evidence: Evidence, tol: Array, any_lane: AnyLane
) -> tuple[Array, Evidence]:
    """A status for the point, or `RUNNING`.

    A small gap is not enough: it also occurs at tiny C and on separated data. So the Newton step must be
    small too, in the scores and in the weights.
    """
    # A looser `tol` than the default loosens the other two limits in step with the error that it allows.
    slack = jnp.clip(jnp.sqrt(tol / default_tol(problem.dtype)), 1, 100)
    units = jnp.stack([jnp.ones_like(problem.design.scale), 1 / problem.design.scale])[:, None]
    change, size = (abs(theta[:, :-1] * units).max((1, 2), initial=0) for theta in (step.theta, point.theta))
    weights_settled = (change <= slack * WEIGHT_TOLERANCE * size).all()
    near = step.at_rounding | (step.certain & weights_settled & (step.decrement <= tol * step.scale))

    # On separated data unpenalised weights keep taking full steps after the objective has stopped falling.
    # An outlier's score does the same for a while, but needs next to no change in the weights.
    peak = jnp.maximum(evidence.peak, step.scale)
    free, held = (jnp.where(mask, abs(step.theta), 0).max() for mask in (step.unpenalised, ~step.unpenalised))
    flat = problem.eps ** (2 / 3) * jnp.maximum(step.scale, jnp.minimum(peak, problem.weights.sum()))
    escaping = (step.decrement <= flat) & (free > jnp.maximum(1e-5, 1e3 * held))
    vanished = (step.scale == 0) & (point.value == 0) & (abs(point.theta).max() > 30) & step.unpenalised.all()

    def movement() -> Array:
        counted = (problem.weights > 0) | (problem.score_term is not None)
        return jnp.where(counted, abs(step.scores) / jnp.maximum(1, 1e-4 * abs(point.scores)), 0).max()

    moved = jax.lax.cond(any_lane(near | escaping), movement, lambda: jnp.ones_like(peak))
    scores_settled = moved <= SCORE_TOLERANCE * jnp.minimum(slack, 3)
    escapes = jnp.where(escaping & ~scores_settled, evidence.escapes + 1, 0)
    escaped = escapes >= 3
    # The rows that move must be fitted already. If their gains and losses merely cancel, nothing is separated.
    traffic = jax.lax.cond(any_lane(escaped), lambda: abs((point.residuals * step.scores).sum(0)).sum(), lambda: flat)

    # The weights must also survive their own rounding, on columns that are far from 0.
    reach = abs(point.theta[:, :-1]) * (1 + abs(problem.design.centre / problem.design.scale))
    representable = problem.eps * reach.sum(1).max() <= SCORE_TOLERANCE

    finite = jnp.isfinite(point.value + step.decrement + step.gradient.sum())
    status = jnp.where(near & scores_settled, jnp.where(representable, Status.CONVERGED, Status.STALLED), RUNNING)
    status = jnp.where(escaped, Status.STALLED, status)
    status = jnp.where((escaped & (traffic <= 100 * flat)) | vanished, Status.DIVERGING, status)
    return jnp.where(finite, status, Status.NOT_FINITE).astype(jnp.int32), Evidence(peak, escapes)


def default_tol(dtype: np.dtype) -> float:
    return 1e-8 if dtype == np.float64 else 1e-5


def curves_down(
    problem: Problem, point: Point, preconditioner: Preconditioner, active: Array, any_lane: AnyLane
) -> Array:
    """Whether a stationary point has a direction of negative curvature, which its gradient cannot reveal.

    Conjugate gradients on an arbitrary right-hand side cannot finish without meeting such a direction.
    """
    of_rows = problem.row_curvature(point.scores)
    now = preconditioning.curvature_at(problem, point, of_rows)
    if problem.n_scores == 1 and problem.score_term is None and problem.penalty.convex:
        active &= now.rows.min() < -1e3 * problem.eps * now.rows.mean()
    # A trace of extra curvature lets directions that are merely flat, such as duplicate columns, pass.
    size = preconditioner.diagonal * abs(now.rows).sum() + abs(now.penalty)
    size = jnp.where(size > 0, size, abs(now.rows).sum())
    of_penalty = preconditioning.penalty_curvature(problem, point.theta)
    hessian = Hessian(
        problem.score_curvature(point.scores, of_rows),
        lambda change: of_penalty(change) + problem.eps**0.5 * size * change,
        lambda vector: preconditioner.apply(problem, vector),
    )
    arbitrary = np.random.default_rng(0).normal(size=problem.theta_shape).astype(problem.dtype)
    # Drawn with the preconditioner as its covariance, it favours no direction.
    rhs = jax.lax.cond(
        any_lane(active), lambda: _with_covariance_of(preconditioner, arbitrary), lambda: jnp.zeros_like(point.theta)
    )

    def enough(progress: Progress, first: Array) -> Array:
        return progress.shortfall <= 1e-4 / arbitrary.size * first

    return conjugate_gradients(problem, hessian, rhs, enough, 100, active, any_lane).curved_down


def _with_covariance_of(preconditioner: Preconditioner, white: np.ndarray) -> Array:
    root = preconditioner.root
    blocked = white.reshape(*root.shape[:2], 1)
    solved = (
        blocked / root
        if root.shape[1] == 1
        else jax.lax.linalg.triangular_solve(root, blocked, left_side=True, lower=True)
    )
    return solved.reshape(white.shape)
