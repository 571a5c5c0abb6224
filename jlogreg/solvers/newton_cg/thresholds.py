"""Ordinal thresholds that lie in a wide gap between two classes.

There the objective is flat to rounding, and Newton's method would creep by one unit a step. The optimum is where the
pulls of the rows on either side are equal. Each decays about exponentially, so Newton's method on the difference of
their logarithms gets there at once.
"""

import jax
import jax.numpy as jnp
from jax import Array

from jlogreg.problem.objective import Point, Problem
from jlogreg.solvers.batching.masks import any_in_batch, select
from jlogreg.solvers.convergence.tolerances import SCORE_TOLERANCE

_NEGLIGIBLE = 1e-6  # A threshold's total pull, as a share of the objective's scale, below which it is in a gap.
_LONGEST_SHIFT = 100.0  # In decay lengths. A pull that has underflowed does not tell how far away its rows are.


def shifts_to_balance(problem: Problem, point: Point, scale: Array, active: Array) -> Array:
    """How far each such threshold is from that balance. It is 0 for the others."""
    pull = abs(point.residuals).sum(1)
    in_gap = active & (pull > 0) & (pull < _NEGLIGIBLE * scale)

    def shifts() -> Array:
        curvature = problem.score_hessian(point.scores).of_rows(jnp.ones_like(point.scores))
        sides = jnp.stack([point.residuals < 0, point.residuals > 0])
        up, down = pulls = (sides * abs(point.residuals)).sum(2)
        decay = jnp.where(pulls > 0, (sides * curvature).sum(2) / pulls, 0).sum(0)
        shift = jnp.clip(jnp.log(up) - jnp.log(down), -_LONGEST_SHIFT, _LONGEST_SHIFT) / decay
        return jnp.where(in_gap & (decay > 0) & (abs(shift) > SCORE_TOLERANCE / 10), shift, 0)

    return jax.lax.cond(any_in_batch(in_gap.any()), shifts, lambda: jnp.zeros_like(pull))


def centre_in_gaps(problem: Problem, point: Point, scale: Array, active: Array) -> Point:
    shift = shifts_to_balance(problem, point, scale, active)

    def centred() -> Point:
        moved = problem.evaluate(point.theta.at[0, problem.design.features :].add(shift), point.scores + shift[:, None])
        return select(shift.any() & (moved.value <= point.value + 16 * problem.eps * scale), moved, point)

    return jax.lax.cond(any_in_batch(shift.any()), centred, lambda: point)
