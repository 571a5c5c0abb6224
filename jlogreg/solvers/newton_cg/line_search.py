"""A backtracking line search on the scores: with `X d` in hand, a trial costs no matrix product."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jlogreg.problem.objective import Point, Problem
from jlogreg.problem.score_hessian import inner
from jlogreg.solvers.batching.masks import any_in_batch, select
from jlogreg.solvers.interface import StepResult
from jlogreg.solvers.status import RUNNING, Status

_MOST_TRIALS = 40  # By then a step has shrunk by at least 1e-12.
_ARMIJO = 1e-4  # The share of the predicted fall that a step must achieve.
_OVERSHOOT = 0.9  # Where rounding hides the fall, the slope may turn upwards by this share of its start.
_ROUNDINGS = 16  # The error of the objective, in units of eps.
_SHRINK_RANGE, _BLIND_SHRINK = (0.1, 0.5), 0.3  # By the secant of the slope, or where that says nothing.
_STILL_STEEP = 0.15  # A full step that leaves this share of the slope is lengthened,
_EXTENSIONS, _BEYOND_SECANT, _GROWTH_RANGE = 2, 1.3, (1.2, 2.5)  # past the secant's root, as the loss flattens.
# A score may move by this much, plus twice its size. Further out the loss may be flat to rounding, where no test could
# tell separated data from an optimum.
_LONGEST_MOVE = 10
_BEFORE_KINK = 0.99  # An extended step stops this far along the way to a kink.


class Line(NamedTuple):
    direction: Array
    scores: Array  # `X direction`
    slope: Array
    end: Array  # Where a full step lands, without the rounding that would miss a kink.
    may_extend: Array | bool = False  # Beyond that.


class Search(NamedTuple):
    point: Point  # Of the last trial.
    length: Array  # Of the next.
    longest: Array
    trials: Array
    accepted: Array
    hit_nan: Array


def line_search(problem: Problem, start: Point, line: Line, active: Array) -> StepResult:
    first = first_trial(problem, start, line, active)
    return outcome(start, jax.lax.while_loop(is_searching, partial(judge, problem, start, line), first), active)


def first_trial(problem: Problem, start: Point, line: Line, active: Array) -> Search:
    def relative_move() -> Array:
        return jnp.where(problem.weights > 0, abs(line.scores) / (_LONGEST_MOVE + 2 * abs(start.scores)), 0).max()

    longest = 1 / jax.lax.cond(any_in_batch(active), relative_move, lambda: jnp.ones_like(start.value))
    if not problem.smooth:
        to_kink = problem.nonsmooth.ratio_test(start.theta, line.direction)
        longest = jnp.minimum(longest, jnp.maximum(_BEFORE_KINK * to_kink, 1))
    length = jnp.where(active, jnp.minimum(1, longest), 0)
    return Search(start, length, longest, jnp.int32(0), ~active, jnp.array(False))


def trial_scores(start: Point, line: Line, search: Search) -> Array:
    return start.scores + search.length * line.scores


def judge(problem: Problem, start: Point, line: Line, search: Search) -> Search:
    """Evaluate the trial, and accept it or choose another length."""
    length, longest = search.length, search.longest
    theta, slope = start.theta + length * line.direction, jnp.zeros_like(length)
    if not problem.smooth:
        theta, slope = jnp.where(length == 1, line.end, theta), problem.nonsmooth.change(start.theta, line.end)
    point = problem.evaluate(theta, trial_scores(start, line, search))
    slope += inner(point.residuals, line.scores)
    slope += jax.jvp(problem.penalty_value, (point.theta,), (line.direction,))[1]

    rounding = _ROUNDINGS * problem.eps * (abs(start.value) + problem.weights.sum())
    finite, rise = jnp.isfinite(point.value + slope), point.value - start.value
    armijo = rise < _ARMIJO * length * line.slope - rounding
    descends = finite & (armijo | ((rise <= rounding) & (slope <= -_OVERSHOOT * line.slope)))
    extend = line.may_extend & descends & (search.trials < _EXTENSIONS) & (length >= 1)
    extend &= (slope < _STILL_STEEP * line.slope) & (longest > _GROWTH_RANGE[0] * length)
    accepted = search.accepted | (descends & ~extend)

    secant = line.slope / (line.slope - slope)  # The multiple of this length at which the slope would be 0.
    longer = jnp.minimum(length * jnp.clip(_BEYOND_SECANT * abs(secant), 1, _GROWTH_RANGE[1]), longest)
    shorter = length * jnp.where(finite & (slope > 0), jnp.clip(secant, *_SHRINK_RANGE), _BLIND_SHRINK)
    following = jnp.where(accepted, length, jnp.where(extend, longer, shorter))
    return Search(point, following, longest, search.trials + 1, accepted, search.hit_nan | (~finite & ~search.accepted))


def is_searching(search: Search) -> Array:
    return any_in_batch(~search.accepted) & (search.trials < _MOST_TRIALS)


def outcome(start: Point, last: Search, active: Array) -> StepResult:
    """A lower point, or `STALLED`. In that case its scores and residuals are those of the last trial."""
    theta, value = select(active & last.accepted, (last.point.theta, last.point.value), (start.theta, start.value))
    status = jnp.where(active & (theta == start.theta).all(), Status.STALLED, RUNNING)
    return StepResult(last.point._replace(theta=theta, value=value), None, status, last.hit_nan)
