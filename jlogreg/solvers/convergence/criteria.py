"""The convergence test: the Newton step must be small in the objective, in the weights and in the scores.

A small gap alone is not enough, since it also occurs at tiny C and on separated data.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jlogreg.solvers.batching.masks import any_in_batch
from jlogreg.solvers.convergence.tolerances import SCORE_TOLERANCE, WEIGHT_TOLERANCE, default_tol
from jlogreg.solvers.interface import NewtonStep
from jlogreg.solvers.newton_cg.model import Model
from jlogreg.solvers.newton_cg.thresholds import shifts_to_balance
from jlogreg.solvers.status import RUNNING, Status

_WEIGHT_SLACK, _SCORE_SLACK = 100, 3  # The most by which a loose `tol` loosens those two limits.
_HUGE_SCORE = 1e4  # Beyond this, a score's limit is relative.
_GAIN_AT_ROUNDING = 1e-3  # Next to a pole any gradient passes for rounding, but the step still gains more than this.
_FLAT = 3e-11  # A relative decrement that counts as none, in the test for divergence.
_LEAST_ESCAPE, _ESCAPE_RATIO = 1e-5, 1e3  # A step in the unpenalised weights: its size, and its ratio to the others'.
_ESCAPES = 3  # Such steps in a row that prove divergence.
_CANCELLATION = 100  # Rows whose gains and losses exceed so many flat decrements are not yet fitted.


class History(NamedTuple):
    """What earlier iterations say about divergence."""

    largest_scale: Array
    escapes: Array  # Steps in a row that moved scores far and gained nothing.
    last_step: Array  # In the unpenalised weights. Near an optimum, steps shrink fast.


def convergence_test(model: Model, step: NewtonStep, history: History) -> tuple[Array, History]:
    """A status for the model's point, or `RUNNING`."""
    problem, point, tol = model.problem, model.point, model.accuracy.tol
    slack = jnp.clip(jnp.sqrt(tol / default_tol(problem.dtype)), 1, _WEIGHT_SLACK)  # Errors go as the gap's root.
    least_gain = _GAIN_AT_ROUNDING * model.scale + problem.eps * problem.weights.sum()
    near = step.accurate & (step.decrement <= model.allowed_gap) & _weights_settled(model, step, slack)
    near |= step.at_rounding & (step.decrement <= least_gain)
    if problem.ordinal:  # In a wide gap a threshold's gradient passes for rounding, wherever it lies.
        near &= abs(shifts_to_balance(problem, point, model.scale, near)).max() <= SCORE_TOLERANCE

    # On separated data unpenalised weights keep taking full steps after the objective has stopped falling.
    # An outlier's score does the same for a while, but needs next to no change in the weights.
    largest_scale, unpenalised = jnp.maximum(history.largest_scale, model.scale), _unpenalised(model, step)
    free_step, other_step = (jnp.where(mask, abs(step.direction), 0).max() for mask in (unpenalised, ~unpenalised))
    flat = max(_FLAT, 10 * problem.eps) * jnp.maximum(model.scale, jnp.minimum(largest_scale, problem.weights.sum()))
    escaping = (step.decrement <= flat) & (free_step > jnp.maximum(_LEAST_ESCAPE, _ESCAPE_RATIO * other_step))

    moves = (step.direction != 0).any()
    needed = any_in_batch((near | escaping) & moves)
    score_step = jax.lax.cond(needed, lambda: _score_step(model, step), lambda: moves.astype(problem.dtype))
    scores_settled = score_step <= SCORE_TOLERANCE * jnp.minimum(slack, _SCORE_SLACK)
    escapes = jnp.where(escaping & ~scores_settled & (free_step > history.last_step / 2), history.escapes + 1, 0)
    escaped = escapes >= _ESCAPES
    # The rows that move must be fitted already. If their gains and losses merely cancel, nothing is separated.
    gross_change = jax.lax.cond(any_in_batch(escaped), lambda: _gross_change(model, step), lambda: flat)

    status = jnp.where(
        near & scores_settled, jnp.where(_representable(model), Status.CONVERGED, Status.STALLED), RUNNING
    )
    status = jnp.where(
        escaped, jnp.where(gross_change <= _CANCELLATION * flat, Status.DIVERGING, Status.STALLED), status
    )
    finite = jnp.isfinite(point.value + step.decrement + model.gradient.sum())
    return jnp.where(finite, status, Status.NOT_FINITE).astype(np.int32), History(largest_scale, escapes, free_step)


def _weights_settled(model: Model, step: NewtonStep, slack: Array) -> Array:
    """On the scaled columns, and on the user's."""
    design = model.problem.design
    units = jnp.stack([jnp.ones_like(design.scale), 1 / design.scale])[:, None]
    change, size = (
        abs(theta[:, : design.features] * units).reshape(2, -1).max(1, initial=0)
        for theta in (step.direction, abs(model.point.theta) + model.weight_floor)
    )
    return (change <= slack * WEIGHT_TOLERANCE * size).all()


def _unpenalised(model: Model, step: NewtonStep) -> Array:
    problem, unpenalised = model.problem, model.diagonals.penalty == 0
    if not problem.smooth:
        unpenalised &= ~problem.held(step.end)
    if problem.ordinal:  # Every class has rows, so thresholds can run away only along with weights.
        unpenalised &= unpenalised[:, : problem.design.features].any()
    return unpenalised


def _score_step(model: Model, step: NewtonStep) -> Array:
    problem = model.problem
    relative = abs(problem.visible(step.scores)) / jnp.maximum(1, abs(model.point.scores) * (1 / _HUGE_SCORE))
    return jnp.where((problem.weights > 0) | (problem.score_term is not None), relative, 0).max()


def _gross_change(model: Model, step: NewtonStep) -> Array:
    """The rows' gains plus their losses. The step's own error stirs every row, so only those that move far count."""
    moves_far = abs(step.scores).max(0) > SCORE_TOLERANCE / 10
    return (abs((model.point.residuals * step.scores).sum(0)) * moves_far).sum()


def _representable(model: Model) -> Array:
    """Whether the scores survive the rounding of the weights, on columns that are far from 0."""
    design = model.problem.design
    terms = abs(model.point.theta[:, : design.features]) * (1 + design.centre_ratio)
    return model.problem.eps * terms.sum(1).max() <= SCORE_TOLERANCE
