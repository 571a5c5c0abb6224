"""The inexact Newton step: rough when far from the optimum, and with a bound on its error when near."""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
from jax import Array

from jlogreg.solvers.interface import NewtonStep
from jlogreg.solvers.newton_cg.cg import CGState, Decision, conjugate_gradients
from jlogreg.solvers.newton_cg.model import Model
from jlogreg.solvers.preconditioner.state import Preconditioner

_FORCING = 0.1  # The largest share of `rz` that a rough step leaves. It falls with `rz`, for quadratic convergence.
_AIM = 0.03  # A rough step also stops at this share of what the next test will allow.
_LEAST_MU = 0.01  # In that aim, since a bound of 0 would ask for an exact solve.
_POLISH = 1e-4  # The share of `rz` that a polished last step leaves.


def smooth_step(model: Model, preconditioner: Preconditioner, active: Array) -> tuple[NewtonStep, Preconditioner]:
    step, exhausted = solve_inexactly(model, preconditioner, model.point.theta, model.gradient, active)
    return step, preconditioner.after_solve(step.products, exhausted, model.fresh)


def solve_inexactly(
    model: Model,
    preconditioner: Preconditioner,
    origin: Array,
    gradient: Array,
    active: Array,
    earlier_decrement: Any = 0.0,
    give_up: Callable[[CGState], Any] = lambda _: False,
) -> tuple[NewtonStep, Array]:
    """The step from `origin`, where the model has that `gradient`, and whether it ran into the limit on iterations."""
    problem, allowed, mu = model.problem, model.allowed_gap, model.lower_bound(preconditioner)
    noise_rz = model.noise_rz(preconditioner)
    unchecked = model.unchecked_bound(preconditioner) if problem.smooth else None

    def stopping_rule(state: CGState) -> Decision:
        # Along collinear columns the preconditioner magnifies rounding errors. Chasing them would diverge.
        only_noise = (abs(state.residual) <= model.noise).all() | (state.rz <= noise_rz)
        end, first_rz = origin + state.solution, state.first_rz + earlier_decrement
        accurate = model.is_negligible(mu, end, state.preconditioned, state.rz)
        accurate &= model.closes_duality_gap(end, state.residual)

        forcing = jnp.minimum(_FORCING, first_rz / model.scale)
        rough = state.rz <= jnp.maximum(forcing * first_rz, _AIM * jnp.maximum(mu, _LEAST_MU) * allowed)
        polished = not model.strategy.polishes or state.rz <= _POLISH * first_rz + problem.eps * model.scale
        polished |= False if model.accuracy.predicted is None else model.accuracy.predicted
        will_fail_test = earlier_decrement + state.decrement > 2 * allowed
        enough = jnp.where(will_fail_test, rough, accurate & polished) & (not model.accuracy.exact)
        enough |= only_noise | give_up(state)

        needs_first_step = state.iterations == 0
        if unchecked is not None:
            needs_first_step &= ~model.is_negligible(unchecked, origin, state.preconditioned, state.rz)
        return Decision(step=~enough | needs_first_step, residual=~enough, accurate=accurate | only_noise)

    limit = preconditioner.iteration_limit(model.strategy, model.fresh)
    hessian = model.hessian.preconditioned(preconditioner, origin)
    found = conjugate_gradients(hessian, -gradient, stopping_rule, limit, active)
    accurate = found.accurate & ~found.indefinite
    step = NewtonStep(
        direction=found.solution,
        scores=found.scores,
        end=origin + jnp.where(accurate & (found.iterations == 0), found.preconditioned, found.solution),
        slope=-found.decrement,
        decrement=found.decrement,
        gap=jnp.maximum(found.decrement, found.first_rz * (found.iterations == 0)) / 2,
        accurate=accurate,
        at_rounding=(abs(gradient) <= model.noise).all(),
        products=found.iterations,
    )
    return step, found.iterations >= limit
