"""A line search on the scores: with `X direction` in hand, a trial costs no matrix product."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jlogreg._terms import full_precision
from jlogreg.problem.objective import Point, Problem
from jlogreg.solvers.flags import AnyLane
from jlogreg.solvers.status import RUNNING, Status

_MOST_TRIALS = 40


class Line(NamedTuple):
    theta: Array
    scores: Array
    slope: Array
    end: Array  # Where a full step lands, without the rounding that would miss a kink.


class _Search(NamedTuple):
    point: Point
    length: Array
    trials: Array
    accepted: Array
    hit_nan: Array


def search(
    problem: Problem, start: Point, line: Line, stretch: Array | bool, active: Array, any_lane: AnyLane
) -> tuple[Point, Array, Array]:
    """Return a lower point, a status if there is none, and whether the objective was NaN along the way.

    With `stretch`, a full step that leaves much of the slope is lengthened, at most twice.
    """

    # A score may not leap far past its own size: it could land where the loss is flat to rounding, and no
    # test could then tell separated data from an optimum.
    def reach() -> Array:
        return jnp.where(problem.weights > 0, abs(line.scores) / (10 + 2 * abs(start.scores)), 0).max()

    longest = 1 / jax.lax.cond(any_lane(active), reach, lambda: jnp.ones_like(start.value))
    if not problem.smooth:
        longest = jnp.minimum(longest, jnp.maximum(0.99 * problem.nonsmooth.room(start.theta, line.theta), 1))
    rounding = 16 * problem.eps * (abs(start.value) + problem.weights.sum())

    def searching(state: _Search) -> Array:
        return ~state.accepted & (state.trials < _MOST_TRIALS)

    def attempt(state: _Search) -> _Search:
        length = state.length
        theta, slope = start.theta + length * line.theta, jnp.zeros_like(length)
        if not problem.smooth:
            theta, slope = jnp.where(length == 1, line.end, theta), problem.nonsmooth.rise(start.theta, line.end)
        point = problem.evaluate(theta, start.scores + length * line.scores)
        slope += jnp.vdot(point.residuals, line.scores, precision=full_precision())
        slope += jax.jvp(problem.penalty_value, (point.theta,), (line.theta,))[1]
        finite, rise = jnp.isfinite(point.value + slope), point.value - start.value
        # Where rounding hides the change in value, the slope still tells whether the step overshot.
        fell = (rise < 1e-4 * length * line.slope - rounding) | ((rise <= rounding) & (slope <= -0.9 * line.slope))
        level = length * line.slope / (line.slope - slope)  # Where the slope would reach 0, if it were linear.
        longer = stretch & finite & fell & (state.trials < 2) & (length >= 1) & (slope < 0.15 * line.slope)
        longer &= longest > 1.2 * length
        shorter = jnp.where(finite & (slope > 0), jnp.clip(level, 0.1 * length, 0.5 * length), 0.3 * length)
        accepted = state.accepted | (finite & fell & ~longer)
        following = jnp.where(longer, jnp.minimum(jnp.clip(1.3 * abs(level), length, 2.5 * length), longest), shorter)
        hit_nan = state.hit_nan | (~finite & ~state.accepted)
        return _Search(point, jnp.where(accepted, length, following), state.trials + 1, accepted, hit_nan)

    first = _Search(
        start, jnp.where(active, jnp.minimum(1, longest), 0), jnp.zeros((), jnp.int32), ~active, jnp.array(False)
    )
    found = jax.lax.while_loop(lambda state: any_lane(searching(state)), attempt, first)
    moved = active & found.accepted
    point = found.point._replace(
        theta=jnp.where(moved, found.point.theta, start.theta), value=jnp.where(moved, found.point.value, start.value)
    )
    stuck = active & (point.theta == start.theta).all()
    return point, jnp.where(stuck, Status.STALLED, RUNNING), found.hit_nan
