"""The one convergence test, which every solver shares."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jlogreg.problem.objective import Point, Problem
from jlogreg.solvers.expansion import SCORE_TOLERANCE, WEIGHT_TOLERANCE
from jlogreg.solvers.flags import AnyLane
from jlogreg.solvers.newton_step import Step
from jlogreg.solvers.status import RUNNING, Status


class Evidence(NamedTuple):
    """What earlier iterations say about divergence."""

    peak: Array  # The largest scale of the objective so far.
    escapes: Array  # Steps in a row that moved scores far and gained nothing.
    stride: Array  # The last step in the unpenalised weights. Near an optimum, steps shrink fast.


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
    change, size = (
        abs(theta[:, : problem.design.features] * units).reshape(2, -1).max(1, initial=0)
        for theta in (step.theta, abs(point.theta) + step.least)
    )
    weights_settled = (change <= slack * WEIGHT_TOLERANCE * size).all()
    # Next to a pole the curvature is so large that any gradient passes for rounding, but the step still gains.
    at_rounding = step.at_rounding & (step.decrement <= 1e-3 * step.scale + problem.eps * problem.weights.sum())
    near = at_rounding | (step.certain & weights_settled & (step.decrement <= tol * step.scale))

    # On separated data unpenalised weights keep taking full steps after the objective has stopped falling.
    # An outlier's score does the same for a while, but needs next to no change in the weights.
    peak = jnp.maximum(evidence.peak, step.scale)
    free, held = (jnp.where(mask, abs(step.theta), 0).max() for mask in (step.unpenalised, ~step.unpenalised))
    flat = max(3e-11, 10 * problem.eps) * jnp.maximum(step.scale, jnp.minimum(peak, problem.weights.sum()))
    escaping = (step.decrement <= flat) & (free > jnp.maximum(1e-5, 1e3 * held))

    def movement() -> Array:
        counted = (problem.weights > 0) | (problem.score_term is not None)
        return jnp.where(counted, abs(problem.visible(step.scores)) / jnp.maximum(1, 1e-4 * abs(point.scores)), 0).max()

    stirs = (step.theta != 0).any()
    moved = jax.lax.cond(any_lane((near | escaping) & stirs), movement, lambda: stirs.astype(peak.dtype))
    scores_settled = moved <= SCORE_TOLERANCE * jnp.minimum(slack, 3)
    escapes = jnp.where(escaping & ~scores_settled & (free > evidence.stride / 2), evidence.escapes + 1, 0)
    escaped = escapes >= 3

    def gains_and_losses() -> Array:
        # The step's own error stirs every row a little, so rows count only once they move far.
        return (abs((point.residuals * step.scores).sum(0)) * (abs(step.scores).max(0) > SCORE_TOLERANCE / 10)).sum()

    # The rows that move must be fitted already. If their gains and losses merely cancel, nothing is separated.
    traffic = jax.lax.cond(any_lane(escaped), gains_and_losses, lambda: flat)

    # The weights must also survive their own rounding, on columns that are far from 0.
    reach = abs(point.theta[:, : problem.design.features]) * (1 + problem.design.remoteness)
    representable = problem.eps * reach.sum(1).max() <= SCORE_TOLERANCE

    finite = jnp.isfinite(point.value + step.decrement + step.gradient.sum())
    status = jnp.where(near & scores_settled, jnp.where(representable, Status.CONVERGED, Status.STALLED), RUNNING)
    status = jnp.where(escaped, Status.STALLED, status)
    status = jnp.where(escaped & (traffic <= 100 * flat), Status.DIVERGING, status)
    return jnp.where(finite, status, Status.NOT_FINITE).astype(jnp.int32), Evidence(peak, escapes, free)


def default_tol(dtype: np.dtype) -> float:
    return 1e-8 if dtype == np.float64 else 1e-5
