"""The cause behind a status, checked on the last point, so that a message names nothing that was not seen."""

from dataclasses import replace

import jax
import jax.numpy as jnp
from jax import Array

from jlogreg.problem.objective import Point, Problem
from jlogreg.solvers.flags import AnyLane
from jlogreg.solvers.preconditioner import Preconditioner
from jlogreg.solvers.status import Status

_FLAT = 1e-6  # Of the mean slope at a cold start.


def cause_of_divergence(
    problem: Problem, point: Point, preconditioner: Preconditioner, status: Array, any_lane: AnyLane
) -> Array:
    """Weights run away under separation. So does an intercept alone, and so do weights under a bounded loss."""

    def look() -> Array:
        held = (preconditioner.built_on.penalty > 0) | problem.design.empty
        held = held if problem.smooth else held | problem.held(point.theta)
        cause = jnp.array(Status.DIVERGING)
        if not problem.loss.convex:
            cause = jnp.where(_gives_up_on_a_row(problem, point), Status.LOSS_SATURATED, cause)
        return jnp.where(held[:, : problem.design.features].all(), Status.INTERCEPT_DIVERGING, cause).astype(jnp.int32)

    diverging = status == Status.DIVERGING
    return jnp.where(diverging, jax.lax.cond(any_lane(diverging), look, lambda: status.astype(jnp.int32)), status)


def _gives_up_on_a_row(problem: Problem, point: Point) -> Array:
    """Whether some row is fitted worse than at a cold start, and yet no longer pulls."""
    cold = problem.scores(problem.origin())
    typical = abs(problem.evaluate_rows(cold)[1]).sum() / problem.weights.sum()
    flat = abs(point.residuals).sum(0) < _FLAT * typical * problem.weights
    return (flat & (problem.losses(point.scores) > problem.losses(cold))).any()


def within_domain(problem: Problem, theta: Array, status: Array) -> Array:
    """Fail a point at which only the extension of the loss is finite."""
    if problem.confined_loss is None:
        return status
    value = replace(problem, loss=problem.confined_loss).evaluate_rows(problem.scores(theta))[0]
    return jnp.where(jnp.isfinite(value) | (status == Status.INVALID_INPUT), status, Status.NOT_FINITE)
