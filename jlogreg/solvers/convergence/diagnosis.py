"""The last word on a status. Each cause is checked on the last point, so a message names nothing that was not seen."""

from dataclasses import replace

import jax.numpy as jnp
import numpy as np
from jax import Array

from jlogreg.problem.objective import Point, Problem
from jlogreg.solvers.batching.masks import where_needed
from jlogreg.solvers.convergence.second_order import check_flattest_direction, has_negative_curvature, is_beyond_float32
from jlogreg.solvers.preconditioner.state import Preconditioner
from jlogreg.solvers.status import Status
from jlogreg.solvers.strategy import Strategy

_FLAT = 1e-6  # A row's slope that counts as none, as a share of the mean slope at a cold start.


def final_status(
    problem: Problem, strategy: Strategy, point: Point, preconditioner: Preconditioner, tol: Array, status: Array
) -> Array:
    status = check_flattest_direction(problem, point, preconditioner, tol, status.astype(np.int32))
    if problem.dtype == np.float32:
        unresolved = is_beyond_float32(problem, strategy, point, preconditioner, status == Status.CONVERGED)
        status = jnp.where(unresolved, Status.STALLED.value, status)
    if not problem.convex:
        saddle = has_negative_curvature(problem, point, preconditioner, status == Status.CONVERGED)
        status = jnp.where(saddle, Status.SADDLE.value, status)
    status = where_needed(status == Status.DIVERGING, lambda: _what_diverges(problem, point, preconditioner), status)
    if problem.confined_loss is None:
        return status
    # The solver worked on an extension of the loss. The loss itself must be finite at its answer too.
    value = replace(problem, loss=problem.confined_loss).evaluate_rows(problem.scores(point.theta))[0]
    return jnp.where(jnp.isfinite(value) | (status == Status.INVALID_INPUT), status, Status.NOT_FINITE.value)


def _what_diverges(problem: Problem, point: Point, preconditioner: Preconditioner) -> Array:
    """Weights run away under separation. So does an intercept alone, and so do weights under a bounded loss."""
    held = (preconditioner.built_at.penalty > 0) | problem.design.empty
    held = held if problem.smooth else held | problem.held(point.theta)
    cause = jnp.array(Status.DIVERGING)
    if not problem.loss.convex:
        cause = jnp.where(_gives_up_on_a_row(problem, point), Status.LOSS_SATURATED, cause)
    return jnp.where(held[:, : problem.design.features].all(), Status.INTERCEPT_DIVERGING, cause).astype(np.int32)


def _gives_up_on_a_row(problem: Problem, point: Point) -> Array:
    """Whether some row is fitted worse than at a cold start, and yet has no slope."""
    cold = problem.scores(problem.origin())
    typical = abs(problem.evaluate_rows(cold)[1]).sum() / problem.weights.sum()
    flat = abs(point.residuals).sum(0) < _FLAT * typical * problem.weights
    return (flat & (problem.losses(point.scores) > problem.losses(cold))).any()
