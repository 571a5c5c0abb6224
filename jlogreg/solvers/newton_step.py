"""The Newton step at a point: Newton's method takes it, and every solver is judged by it."""

from typing import Any, NamedTuple

from jax import Array

from jlogreg.problem.objective import Point, Problem
from jlogreg.solvers.expansion import Goal, expand
from jlogreg.solvers.flags import AnyLane
from jlogreg.solvers.preconditioner import Preconditioner
from jlogreg.solvers.proximal_step import proximal_step


class Step(NamedTuple):
    theta: Array
    scores: Array
    end: Array  # Where a fit that passes the verdict ends, exactly on any kinks.
    slope: Array  # The objective's along the step, taking the nonsmooth term as linear between the two ends.
    decrement: Array  # Twice the fall of the objective that the quadratic model predicts.
    gradient: Array
    least: Any  # This and `scale` are the `Expansion`'s.
    scale: Array
    certain: Array  # The exact Newton step is known to differ from this one by nothing that matters.
    fresh: Array  # Its preconditioner was built at this point.
    at_rounding: Array  # The gradient is no larger than its own rounding error.
    unpenalised: Array  # Marks the entries of `theta` that no penalty holds back.


def newton_step(
    problem: Problem, point: Point, old: Preconditioner, goal: Goal, active: Array, any_lane: AnyLane
) -> tuple[Step, Preconditioner]:
    here, preconditioner = expand(problem, point, old, goal, active, any_lane)
    unpenalised = here.curvature.penalty == 0
    if problem.smooth:
        found = here.solve(preconditioner, point.theta, here.gradient, active)
        at_rounding = (abs(here.gradient) <= here.noise).all()
    else:
        found, at_rounding, preconditioner = proximal_step(here, preconditioner, active)
        unpenalised &= ~problem.held(found.end)
    if problem.ordinal:  # Every class has rows, so thresholds can run away only along with weights.
        unpenalised &= unpenalised[:, : problem.design.features].any()
    step = Step(
        theta=found.theta,
        scores=found.scores,
        end=found.end,
        slope=found.slope,
        decrement=found.gain,
        gradient=here.gradient,
        least=here.least,
        scale=here.scale,
        certain=found.certain,
        fresh=here.fresh,
        at_rounding=at_rounding,
        unpenalised=unpenalised,
    )
    return step, preconditioner.after(found.products, found.exhausted, here.fresh)
