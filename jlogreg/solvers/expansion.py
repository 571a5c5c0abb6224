"""The smooth part's quadratic model at a point, and how exactly its minimum has to be found."""

from collections.abc import Callable
from typing import Any, NamedTuple, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jlogreg.problem.nonsmooth import Norms
from jlogreg.problem.objective import Point, Problem
from jlogreg.solvers import staleness
from jlogreg.solvers.conjugate import Hessian, Need, Progress, conjugate_gradients
from jlogreg.solvers.curvature import Curvature, curvature_at
from jlogreg.solvers.flags import AnyLane, alone
from jlogreg.solvers.plan import plan, plan_for
from jlogreg.solvers.preconditioner import Preconditioner, refreshed

SCORE_TOLERANCE = 0.01
WEIGHT_TOLERANCE = 1e-3


class Goal(NamedTuple):
    """What is asked of a Newton step."""

    tol: Array
    exact: bool  # Full precision, even far from the optimum.
    hasty: Any  # None off a path. On one, whether the start is still taken to be close.


class Solved(NamedTuple):
    """A step, or a part of one."""

    theta: Array
    scores: Array
    end: Array  # Exactly on any kinks that the step reaches. It includes a blind step, which the others leave out.
    slope: Array
    gain: Array
    certain: Array
    products: Array
    exhausted: Array


class Expansion(NamedTuple):
    problem: Problem
    point: Point
    goal: Goal
    gradient: Array
    hessian: Hessian
    curvature: Curvature
    fresh: Array  # The preconditioner was built at this point.
    scale: Array  # What the gap is relative to.
    noise: Array  # The rounding error of each entry of the gradient.
    least: Any  # Added to the weights' sizes in relative tests, since under L1 they may all be about 0.
    any_lane: AnyLane

    @property
    def allowed(self) -> Array:
        return self.goal.tol * self.scale

    def trust(self, factor: Preconditioner) -> Array:
        return staleness.trust(self.problem, factor, self.curvature, self.fresh)

    def noise_shortfall(self, factor: Preconditioner) -> Array:
        """The gain that a fresh preconditioner would see in the gradient's rounding errors alone."""
        return jnp.where(self.fresh, factor.shortfall_of(self.noise), 0)

    def blind_trust(self, factor: Preconditioner) -> Any:
        """The trust under which the preconditioner's own step may end a path's fit, at no product to check it."""
        if self.goal.hasty is None or len(factor.root) > 1 or self.problem.score_term is not None:
            return None
        overshoot = staleness.excess(self.problem, factor, self.curvature) - 1
        return self.trust(factor) / jnp.maximum(overshoot, 1) ** 2

    def bounded(self, trust: Array, theta: Array, remainder: Array, shortfall: Array) -> Array:
        """Whether the rest of a step, as the preconditioner sees it, is sure not to matter."""
        design, sizes = self.problem.design, abs(theta) + self.least
        units = jnp.pad(design.scale, (0, design.shape[1] - design.features), constant_values=np.inf)
        weights = jnp.where(jnp.isfinite(units), sizes, 0)
        largest = jnp.fmin(jnp.minimum(weights.max(), 1), (weights / units).max() * units)
        # An outlier turns a negligible change in a weight into a large one in its score.
        limits = SCORE_TOLERANCE / (3 * plan(self.problem).stride * design.extent)
        limits = jnp.minimum(WEIGHT_TOLERANCE * largest, limits)
        return (shortfall <= trust * self.allowed) & (abs(remainder) <= trust * limits).all()

    def closes_gap(self, theta: Array, residual: Array) -> Any:
        """Whether the duality gap of the model at `theta` is small enough, where the verdict needs that."""
        if not staleness.uses_duality(self.problem):
            return True
        beyond_noise = jnp.maximum(abs(residual) - self.noise, 0)
        return cast(Norms, self.problem.nonsmooth).duality_gap(theta, beyond_noise) <= self.allowed

    def solve(
        self,
        factor: Preconditioner,
        origin: Array,
        gradient: Array,
        active: Array,
        gained: Any = 0.0,
        astray: Callable[[Progress], Any] = lambda _: False,
    ) -> Solved:
        """Step from `origin` as precisely as is useful: roughly when far away, with certainty near the optimum.

        `gained` is the gain on the way to `origin`, and `astray` is a reason to give up.
        """
        problem, allowed, trust = self.problem, self.allowed, self.trust(factor)
        layout = plan_for(problem, self.any_lane)
        lone = self.any_lane is alone and self.goal.hasty is None
        noise_shortfall = self.noise_shortfall(factor)
        blind = self.blind_trust(factor) if problem.smooth else None

        def judge(progress: Progress) -> Need:
            # Along collinear columns the preconditioner magnifies rounding errors. Chasing them would diverge.
            only_noise = (abs(progress.residual) <= self.noise).all() | (progress.shortfall <= noise_shortfall)
            bounded = self.bounded(trust, origin + progress.solution, progress.remainder, progress.shortfall)
            bounded &= self.closes_gap(origin + progress.solution, progress.residual)
            first = progress.first + gained
            forcing = jnp.minimum(0.1, first / self.scale)
            rough = progress.shortfall <= jnp.maximum(forcing * first, 0.03 * jnp.maximum(trust, 0.01) * allowed)
            # On a small table, one more product makes the last step worth two more digits for next to nothing.
            polished = layout.rough or not lone or progress.shortfall <= 1e-4 * first + problem.eps * self.scale
            enough = jnp.where(gained + progress.gain > 2 * allowed, rough, bounded & polished)
            enough = only_noise | astray(progress) | (enough & (not self.goal.exact))
            unmoved = progress.steps == 0
            if blind is not None:
                unmoved &= ~self.bounded(blind, origin, progress.remainder, progress.shortfall)
            return Need(step=~enough | unmoved, residual=~enough, sure=bounded | only_noise)

        most, hessian = factor.patience(layout, self.fresh), self.hessian.preconditioned(problem, factor, origin)
        found = conjugate_gradients(problem, hessian, -gradient, judge, most, active, self.any_lane)
        sure = found.sure & ~found.curved_down
        end = origin + jnp.where(sure & (found.steps == 0), found.remainder, found.solution)
        return Solved(
            found.solution, found.scores, end, -found.gain, found.gain, sure, found.steps, found.steps >= most
        )


def expand(
    problem: Problem, point: Point, old: Preconditioner, goal: Goal, active: Array, any_lane: AnyLane
) -> tuple[Expansion, Preconditioner]:
    """Also rebuilds the preconditioner if that is due."""
    penalty, penalty_gradient = jax.value_and_grad(problem.penalty_value)(point.theta)
    gradient = problem.centred(problem.design.pull_back(point.residuals) + penalty_gradient)
    of_rows = problem.row_curvature(point.scores)
    curvature = curvature_at(problem, point, of_rows)
    due = active & (old.worn_out(plan_for(problem, any_lane)) | goal.exact)
    preconditioner = refreshed(problem, point, curvature, old, due, any_lane)

    # The objective's own size means nothing once a constant is added to the loss; that of its slopes does,
    # except next to a pole, such as p = 0 under the identity link.
    slopes = abs(point.residuals).sum()
    size = slopes + abs(penalty if problem.smooth else penalty + problem.nonsmooth.value(point.theta))
    expansion = Expansion(
        problem,
        point,
        goal,
        gradient,
        Hessian.at(problem, point, of_rows),
        curvature,
        fresh=due,
        scale=jnp.clip(abs(point.value), 1e-3 * jnp.minimum(size, 1e3 * problem.weights.sum()), size),
        noise=_gradient_noise(problem, preconditioner, slopes + curvature.mass, penalty_gradient),
        least=0.0 if problem.smooth else 1e-3 * abs(gradient) / preconditioner.stiffness,
        any_lane=any_lane,
    )
    return expansion, preconditioner


def _gradient_noise(problem: Problem, preconditioner: Preconditioner, mass: Array, penalty_gradient: Array) -> Array:
    """`mass` is the total size of the rows' terms."""
    design, margin = problem.design, 32 if problem.dtype == np.float64 else 2
    # Columns far from 0 were rounded before they were centred; such errors add up at random.
    inherited = jnp.minimum(design.remoteness.max(initial=0), problem.eps**-0.5) / design.shape[0] ** 0.5
    column = jnp.sqrt(preconditioner.diagonal.sum(0))
    return problem.eps * ((margin + inherited) * mass * column + margin * abs(penalty_gradient))
