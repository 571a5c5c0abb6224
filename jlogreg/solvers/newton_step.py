"""The Newton step at a point: Newton's method takes it, and every solver is judged by it."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jlogreg.problem.objective import Point, Problem
from jlogreg.solvers import preconditioner as preconditioning
from jlogreg.solvers.conjugate import Hessian, Progress, conjugate_gradients
from jlogreg.solvers.flags import AnyLane, alone
from jlogreg.solvers.plan import plan
from jlogreg.solvers.preconditioner import Preconditioner
from jlogreg.solvers.proximal_step import Solved, proximal_step

SCORE_TOLERANCE = 0.01
WEIGHT_TOLERANCE = 1e-3


class Step(NamedTuple):
    theta: Array
    scores: Array
    end: Array  # The point plus the step, exactly on any kinks that it reaches.
    slope: Array  # The objective's along the step, taking the nonsmooth term as linear between the two ends.
    decrement: Array  # Twice the fall of the objective that the quadratic model predicts.
    gradient: Array
    least: Any  # Added to the weights' sizes in relative tests, since under L1 they may all be about 0.
    scale: Array  # What the gap is relative to.
    certain: Array  # The exact Newton step is known to differ from this one by nothing that matters.
    at_rounding: Array  # The gradient is no larger than its own rounding error.
    unpenalised: Array  # Marks the entries of `theta` that no penalty holds back.


def newton_step(
    problem: Problem, point: Point, old: Preconditioner, tol: Array, exact: bool, active: Array, any_lane: AnyLane
) -> tuple[Step, Preconditioner]:
    """Solve for the step as precisely as is useful: roughly when far away, with certainty near the optimum."""
    layout = plan(problem) if any_lane is alone else plan(problem).in_lanes()
    penalty, penalty_gradient = jax.value_and_grad(problem.penalty_value)(point.theta)
    gradient = problem.centred(problem.design.pull_back(point.residuals) + penalty_gradient)
    of_rows = problem.row_curvature(point.scores)
    curvature = preconditioning.curvature_at(problem, point, of_rows)

    due = active & (old.worn_out(layout) | exact)
    preconditioner = preconditioning.refreshed(problem, point, curvature, old, due, any_lane)
    hessian = Hessian.at(problem, point, of_rows)

    # The objective's own size means nothing once a constant is added to the loss; that of its slopes does.
    slopes = abs(point.residuals).sum()
    size = slopes + abs(penalty if problem.smooth else penalty + problem.nonsmooth.value(point.theta))
    scale = jnp.clip(abs(point.value), 1e-3 * size, size)
    noise = _gradient_noise(problem, preconditioner, slopes + curvature.mass, penalty_gradient)
    allowed = tol * scale
    least = 0.0 if problem.smooth else 1e-3 * abs(gradient) / preconditioner.stiffness

    def solve(
        factor: Preconditioner, origin: Array, gradient: Array, gained: Any, astray: Any, active: Array
    ) -> Solved:
        trust = preconditioning.trust(problem, factor, curvature, due)
        noise_shortfall = jnp.where(due, factor.shortfall_of(noise), 0)

        def only_noise(progress: Progress) -> Array:
            # Along collinear columns the preconditioner magnifies rounding errors. Chasing them would diverge.
            return (abs(progress.residual) <= noise).all() | (progress.shortfall <= noise_shortfall)

        def certain(progress: Progress) -> Array:
            sizes = abs(origin + progress.solution) + least
            largest = jnp.minimum(sizes[:, : problem.design.features].max(initial=0), 1)
            # An outlier turns a negligible change in a weight into a large one in its score.
            limits = SCORE_TOLERANCE / (3 * layout.stride * problem.design.extent)
            limits = jnp.minimum(WEIGHT_TOLERANCE * largest, limits)
            bounded = (progress.shortfall <= trust * allowed) & (abs(progress.remainder) <= trust * limits).all()
            return bounded | only_noise(progress)

        def enough(progress: Progress, first: Array) -> Array:
            if exact:
                return only_noise(progress)
            first += gained
            forcing = jnp.minimum(0.1, first / scale)
            sufficient = progress.shortfall <= jnp.maximum(forcing * first, 0.03 * jnp.maximum(trust, 0.01) * allowed)
            # On a small table, one more product makes the last step worth two more digits for next to nothing.
            polished = progress.shortfall <= 1e-4 * first + problem.eps * scale
            done = certain(progress) & (polished | layout.rough | (any_lane is not alone))
            return only_noise(progress) | jnp.where(gained + progress.gain > 2 * allowed, sufficient, done)

        most, restricted = factor.patience(layout, due), hessian.preconditioned(problem, factor, origin)
        found = conjugate_gradients(
            problem, restricted, -gradient, lambda *state: enough(*state) | astray(state[0]), most, active, any_lane
        )
        sure = certain(found) & ~found.curved_down
        return Solved(found.solution, found.scores, found.gain, sure, found.steps, found.steps >= most)

    unpenalised = curvature.penalty == 0
    if problem.smooth:
        found = solve(preconditioner, point.theta, gradient, 0.0, lambda _: False, active)
        end, slope, at_rounding = point.theta + found.theta, -found.gain, (abs(gradient) <= noise).all()
    else:
        found, last, at_rounding, preconditioner = proximal_step(
            problem, point, gradient, hessian, preconditioner, noise, allowed, solve, active, any_lane
        )
        end, slope = last.theta, last.slope
        unpenalised &= ~problem.held(end)
    step = Step(
        found.theta,
        found.scores,
        end,
        slope,
        found.gain,
        gradient,
        least,
        scale,
        found.certain,
        at_rounding,
        unpenalised,
    )
    return step, preconditioner.after(found.products, found.exhausted, due)


def _gradient_noise(problem: Problem, preconditioner: Preconditioner, mass: Array, penalty_gradient: Array) -> Array:
    """The rounding error of each entry of the gradient, given the total size of the rows' terms."""
    margin = 32 if problem.dtype == np.float64 else 2
    # Columns far from 0 were rounded before they were centred; such errors add up at random.
    inherited = (
        jnp.minimum(problem.design.remoteness.max(initial=0), problem.eps**-0.5) / problem.design.shape[0] ** 0.5
    )
    column = jnp.sqrt(preconditioner.diagonal.sum(0))
    return problem.eps * ((margin + inherited) * mass * column + margin * abs(penalty_gradient))
