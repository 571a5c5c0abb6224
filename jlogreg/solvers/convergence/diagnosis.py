"""The last word on a status. Each cause is checked on the last point, so a message names nothing that was not seen."""

from dataclasses import replace

import jax.numpy as jnp
import numpy as np
from jax import Array

from jlogreg.problem.objective import Point, Problem
from jlogreg.solvers.batching.masks import where_needed
from jlogreg.solvers.convergence.second_order import check_flattest_direction, has_negative_curvature, is_beyond_float32
from jlogreg.solvers.preconditioner.state import Preconditioner
from jlogreg.solvers.status import UNCHECKED, Status
from jlogreg.solvers.strategy import Strategy

_FLAT = 1e-6  # A row's slope that counts as none, as a share of the mean slope at a cold start.


def final_status(
    problem: Problem, strategy: Strategy, point: Point, preconditioner: Preconditioner, tol: Array, status: Array
) -> Array:
    doubtful, status = (status == Status.CONVERGED) & ~preconditioner.full_rank, status.astype(np.int32)
    if strategy.defers_check:
        status = jnp.where(doubtful, UNCHECKED, status)
    else:
        status = check_flattest_direction(problem, point, preconditioner, tol, doubtful, status)
    if problem.dtype == np.float32:
        unresolved = is_beyond_float32(problem, strategy, point, preconditioner, status == Status.CONVERGED)
        status = jnp.where(unresolved, Status.STALLED.value, status)
    if not problem.convex:
        saddle = has_negative_curvature(problem, point, preconditioner, status == Status.CONVERGED)
        status = jnp.where(saddle, Status.SADDLE.value, status)
    # Weights run away under separation. So does an intercept alone.
    held = (preconditioner.built_at.penalty > 0) | problem.design.empty
    held = (held if problem.smooth else held | problem.held(point.theta))[:, : problem.design.features].all()
    status = jnp.where((status == Status.DIVERGING) & held, Status.INTERCEPT_DIVERGING.value, status)
    return status if problem.table else status_by_loss(problem, point.theta, status)


def status_by_loss(problem: Problem, theta: Array, status: Array) -> Array:
    """The checks that need the loss at other scores than the solver's last."""
    if not problem.loss.convex:  # Weights also run away under a bounded loss.
        diverging = status == Status.DIVERGING
        saturated = where_needed(diverging, lambda: _gives_up_on_a_row(problem, theta), jnp.array(False))
        status = jnp.where(saturated, Status.LOSS_SATURATED.value, status)
    return confined(problem, theta, status)


def confined(problem: Problem, theta: Array, status: Array) -> Array:
    """If the solver worked on an extension of the loss, the loss itself must be finite at its answer too."""
    if problem.confined_loss is None:
        return status
    losses = replace(problem, loss=problem.confined_loss).losses(problem.scores(theta))
    finite = (jnp.isfinite(losses) | (problem.weights == 0)).all()
    return jnp.where(finite | (status == Status.INVALID_INPUT), status, Status.NOT_FINITE.value)


def _gives_up_on_a_row(problem: Problem, theta: Array) -> Array:
    """Whether some row is fitted worse than at a cold start, and yet has no slope."""
    cold, point = problem.scores(problem.origin()), problem.evaluate(theta)
    typical = abs(problem.evaluate_rows(cold)[1]).sum() / problem.weights.sum()
    flat = abs(point.residuals).sum(0) < _FLAT * typical * problem.weights
    return (flat & (problem.losses(point.scores) > problem.losses(cold))).any()
