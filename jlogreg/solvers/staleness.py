"""How far the Hessian may have moved from the preconditioner, judged by the curvature of each row."""

import jax.numpy as jnp
from jax import Array

from jlogreg.problem.objective import Problem
from jlogreg.solvers.curvature import Curvature
from jlogreg.solvers.plan import plan
from jlogreg.solvers.preconditioner import Preconditioner

_LEAST_SHARE = 1e-4


def uses_duality(problem: Problem) -> bool:
    """Whether a duality gap must vouch for a step, because no matrix shows the curvature on a norm's face."""
    return problem.penalty.kinks is not None and problem.penalty.convex and plan(problem).blocks > 1


def trust(problem: Problem, preconditioner: Preconditioner, now: Curvature, fresh: Array) -> Array:
    """A number `t` in [0, 1] such that the Hessian is at least about `t` times the preconditioner.

    The Newton step is then at most `1 / t` times what the preconditioner makes of the gradient. Without
    this, a stale preconditioner would hide a direction that has since gone flat.
    """
    layout, then = plan(problem), preconditioner.built_on
    penalised = then.penalty > 0
    penalty = jnp.where(penalised, jnp.maximum(now.penalty, 0) / then.penalty, 1).min()
    # The penalty alone bounds the Hessian from below, whatever the rows do.
    total = preconditioner.diagonal * then.mass + then.penalty
    share = jnp.where(problem.design.empty, 1, now.penalty / total) * problem.penalty.separable
    if preconditioner.face is not None:
        # Where duality bounds the gap, this only sets how small the rest of the step must look.
        held = ~problem.nonsmooth.untouched(share) & uses_duality(problem)
        share = jnp.where(preconditioner.face.free, jnp.where(held, jnp.fmax(share, _LEAST_SHARE), share), 1)
    share = share[:, : problem.design.features].min(initial=1)
    floor = jnp.where(share > 0, share, 0)
    sampled = problem.design.thin(now.rows)
    # The preconditioner leaves negative curvature out, so it overstates a non-convex Hessian.
    net = 1 if problem.convex else layout.stride * sampled.sum() / (now.mass + 1e-30)
    discount = jnp.clip(net, 0, 1) ** 4
    if layout.blocks > 1:
        return discount * jnp.minimum(floor, 1)
    small = preconditioner.negligible
    rows = ((jnp.maximum(sampled, 0) + small) / (then.rows + small)).min()
    # An exact build also holds rows outside the sample, which are not being watched.
    watched = fresh | ~preconditioner.exact | (layout.stride == 1)
    return discount * jnp.clip(jnp.where(preconditioner.sound & watched, jnp.minimum(rows, penalty), 0), floor, 1)


def excess(problem: Problem, preconditioner: Preconditioner, now: Curvature) -> Array:
    """A number `T` such that the Hessian is at most about `T` times a preconditioner that is one block."""
    then, small = preconditioner.built_on, preconditioner.negligible
    rows = ((problem.design.thin(now.rows) + small) / (then.rows + small)).max()
    total = preconditioner.diagonal * then.mass + then.penalty
    return rows + jnp.where(now.penalty > then.penalty, (now.penalty - then.penalty) / total, 0).max()
