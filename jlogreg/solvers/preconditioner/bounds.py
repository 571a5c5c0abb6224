"""Spectral bounds `mu M <= H <= L M`, from how each row's curvature has changed since `M` was built.

Both matrices are sums of the same rank-one terms with other coefficients, so the extreme ratios of those bound them.
On a sample of the rows the bounds are estimates.
"""

import jax.numpy as jnp
from jax import Array

from jlogreg.problem.objective import Problem
from jlogreg.solvers.preconditioner.diagonals import Diagonals
from jlogreg.solvers.preconditioner.state import Preconditioner
from jlogreg.solvers.strategy import Strategy

_LEAST_UNDER_DUALITY = 1e-4  # Where a duality gap vouches for the step, `mu` only sets how small its rest must look.
_NEGATIVE_POWER = 4  # `mu` is discounted by this power of the net share of positive curvature.


def needs_duality(problem: Problem, strategy: Strategy) -> bool:
    """Whether a duality gap must vouch for a step, because no matrix shows the curvature on a norm's face."""
    return problem.penalty.nonsmooth is not None and problem.penalty.convex and strategy.blocks > 1


def lower_bound(problem: Problem, strategy: Strategy, built: Preconditioner, now: Diagonals, fresh: Array) -> Array:
    """`mu` in [0, 1]. Without it, a stale preconditioner would hide a direction that has since gone flat."""
    then, mu = built.built_at, _from_penalty_alone(problem, strategy, built, now)
    if strategy.blocks == 1:
        rows = jnp.maximum(problem.design.on_sample(now.rows), 0)
        of_rows = ((rows + built.negligible) / (then.rows + built.negligible)).min()
        of_penalty = jnp.where(then.penalty > 0, jnp.maximum(now.penalty, 0) / then.penalty, 1).min()
        # An exact build also holds rows outside the sample, whose changes are not seen.
        seen = built.full_rank & (fresh | ~built.exact | (strategy.stride <= 1))
        mu = jnp.maximum(jnp.where(seen, jnp.minimum(of_rows, of_penalty), 0), mu)
    if problem.convex:
        return jnp.minimum(mu, 1)
    # `M` leaves negative curvature out, so it overstates a non-convex Hessian.
    net = max(strategy.stride, 1) * problem.design.on_sample(now.rows).sum() / (now.total + 1e-30)
    return jnp.clip(net, 0, 1) ** _NEGATIVE_POWER * jnp.minimum(mu, 1)


def upper_bound(problem: Problem, built: Preconditioner, now: Diagonals) -> Array:
    """`L`, for a preconditioner that is one block."""
    then = built.built_at
    of_rows = ((problem.design.on_sample(now.rows) + built.negligible) / (then.rows + built.negligible)).max()
    return of_rows + jnp.where(now.penalty > then.penalty, (now.penalty - then.penalty) / _diagonal(built), 0).max()


def _from_penalty_alone(problem: Problem, strategy: Strategy, built: Preconditioner, now: Diagonals) -> Array:
    """`H >= P`, whatever the rows do."""
    share = jnp.where(problem.design.empty, 1, now.penalty / _diagonal(built)) * problem.penalty.separable
    if built.face is not None:
        vouched_for = ~problem.nonsmooth.unaffected(share) & needs_duality(problem, strategy)
        share = jnp.where(built.face.free, jnp.where(vouched_for, jnp.fmax(share, _LEAST_UNDER_DUALITY), share), 1)
    least = share[:, : problem.design.features].min(initial=1)
    return jnp.where(least > 0, least, 0)


def _diagonal(built: Preconditioner) -> Array:
    return built.mean_squares * built.built_at.total + built.built_at.penalty
