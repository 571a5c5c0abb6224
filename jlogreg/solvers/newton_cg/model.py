"""The quadratic model of the smooth part at a point, `g' d + d' H d / 2`, and how exactly it must be minimised."""

from typing import Any, NamedTuple, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jlogreg.problem.nonsmooth import Norms
from jlogreg.problem.objective import Point, Problem
from jlogreg.problem.score_hessian import ScoreHessian
from jlogreg.solvers.convergence.tolerances import SCORE_TOLERANCE, WEIGHT_TOLERANCE
from jlogreg.solvers.newton_cg.cg import Hessian
from jlogreg.solvers.preconditioner import bounds
from jlogreg.solvers.preconditioner.build import rebuilt_where
from jlogreg.solvers.preconditioner.diagonals import Diagonals, diagonals_at
from jlogreg.solvers.preconditioner.state import Preconditioner
from jlogreg.solvers.strategy import Strategy

_LEAST_SCALE = 1e-3  # Of the size of the slopes, for an objective that a constant has brought near 0.
_STEEPEST = 1e3  # The largest mean slope that counts. Next to a pole, such as p = 0 under the identity link, it soars.
_ROUNDINGS = {4: 2, 8: 32}  # A gradient's error in units of eps, by its bytes. float32 has no digits to spare.
_SCORE_MARGIN = 3  # The errors of several weights add up in a score.
_POLISHED_SHARE = 0.1  # Where a product costs microseconds, a step that goes without one must be this much smaller.


class Accuracy(NamedTuple):
    """What is asked of a Newton step."""

    tol: Array
    exact: bool  # Full precision, even far from the optimum.
    predicted: Any  # The start came from other Cs. None where it never does.
    warm: Any  # It is still taken to be close. Likewise None.


class Model(NamedTuple):
    problem: Problem
    strategy: Strategy
    accuracy: Accuracy
    point: Point
    gradient: Array
    hessian: Hessian
    diagonals: Diagonals
    fresh: Array  # The preconditioner was built at this point.
    scale: Array  # `s`, which the gap is relative to.
    noise: Array  # The rounding error of each entry of the gradient.
    weight_floor: Any  # Added to the weights' sizes in relative tests, since under L1 they may all be about 0.

    @property
    def allowed_gap(self) -> Array:
        return self.accuracy.tol * self.scale

    def lower_bound(self, preconditioner: Preconditioner) -> Array:
        return bounds.lower_bound(self.problem, self.strategy, preconditioner, self.diagonals, self.fresh)

    def noise_rz(self, preconditioner: Preconditioner) -> Array:
        """The decrement that a fresh preconditioner would see in the gradient's rounding errors alone."""
        return jnp.where(self.fresh, preconditioner.expected_rz(self.noise), 0)

    def unchecked_bound(self, preconditioner: Preconditioner) -> Any:
        """What replaces `mu` for accepting `-M^-1 g` as the final step of a predicted start, with no product; or None.

        That step may also overshoot, by up to `L - 1` times its length.
        """
        if self.accuracy.predicted is None or self.strategy.blocks > 1 or self.problem.score_term is not None:
            return None
        overshoot = bounds.upper_bound(self.problem, preconditioner, self.diagonals) - 1
        share = _POLISHED_SHARE if self.strategy.polishes and self.problem.smooth else 1
        return share * self.accuracy.predicted * self.lower_bound(preconditioner) / jnp.maximum(overshoot, 1) ** 2

    def is_negligible(self, mu: Array, theta: Array, preconditioned: Array, rz: Array) -> Array:
        """Whether the rest of a step, which is at most `preconditioned / mu`, would pass the convergence test."""
        design, sizes = self.problem.design, abs(theta) + self.weight_floor
        units = jnp.pad(design.scale, (0, design.shape[1] - design.features), constant_values=np.inf)
        weights = jnp.where(jnp.isfinite(units), sizes, 0)
        largest = jnp.fmin(jnp.minimum(weights.max(), 1), (weights / units).max() * units)
        # An outlier turns a negligible change in a weight into a large one in its score.
        limits = SCORE_TOLERANCE / (_SCORE_MARGIN * max(self.strategy.stride, 1) * design.max_abs)
        limits = jnp.minimum(WEIGHT_TOLERANCE * largest, limits)
        return (rz <= mu * self.allowed_gap) & (abs(preconditioned) <= mu * limits).all()

    def closes_duality_gap(self, theta: Array, residual: Array) -> Any:
        """Whether the model's duality gap at `theta` is small enough, where the test needs that."""
        if not bounds.needs_duality(self.problem, self.strategy):
            return True
        beyond_noise = jnp.maximum(abs(residual) - self.noise, 0)
        return cast(Norms, self.problem.nonsmooth).duality_gap(theta, beyond_noise) <= self.allowed_gap


def model_at(
    problem: Problem,
    strategy: Strategy,
    point: Point,
    of_scores: ScoreHessian,
    old: Preconditioner,
    accuracy: Accuracy,
    active: Array,
) -> tuple[Model, Preconditioner]:
    """Also rebuilds the preconditioner if that is due."""
    penalty, penalty_gradient = jax.value_and_grad(problem.penalty_value)(point.theta)
    gradient = problem.centred(problem.design.rmatvec(point.residuals) + penalty_gradient)
    diagonals = diagonals_at(problem, strategy, point.theta, of_scores)
    due = active & (old.is_worn_out(strategy) | accuracy.exact)
    preconditioner = rebuilt_where(due, problem, strategy, point.theta, of_scores, diagonals, old)

    # The objective's own size means nothing once a constant is added to the loss, but that of its slopes does.
    slopes = abs(point.residuals).sum()
    size = slopes + abs(penalty if problem.smooth else penalty + problem.nonsmooth.value(point.theta))
    least = _LEAST_SCALE * jnp.minimum(size, _STEEPEST * problem.weights.sum())
    model = Model(
        problem=problem,
        strategy=strategy,
        accuracy=accuracy,
        point=point,
        gradient=gradient,
        hessian=Hessian(problem, of_scores, problem.penalty_hessian(point.theta)),
        diagonals=diagonals,
        fresh=due,
        scale=jnp.clip(abs(point.value), least, size),
        noise=_gradient_noise(problem, preconditioner, slopes + diagonals.total, penalty_gradient),
        weight_floor=0.0 if problem.smooth else WEIGHT_TOLERANCE * abs(gradient) / preconditioner.diagonal,
    )
    return model, preconditioner


def _gradient_noise(problem: Problem, preconditioner: Preconditioner, total: Array, penalty_gradient: Array) -> Array:
    """`total` is the summed size of the rows' terms."""
    design, roundings = problem.design, _ROUNDINGS[problem.dtype.itemsize]
    # Columns far from 0 were rounded before they were centred; such errors add up at random.
    inherited = jnp.minimum(design.centre_ratio.max(initial=0), problem.eps**-0.5) / design.shape[0] ** 0.5
    column = jnp.sqrt(preconditioner.mean_squares.sum(0))
    return problem.eps * ((roundings + inherited) * total * column + roundings * abs(penalty_gradient))
