"""The derivatives of a trace. Its iterates are no optima, so they are differentiated through the steps themselves."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jlogreg.solvers.derivatives.implicit import along_tangents, or_nan, without_derivative
from jlogreg.solvers.first_order import UpdateRule
from jlogreg.solvers.interface import Instance, Solution
from jlogreg.solvers.loop import record
from jlogreg.solvers.status import Status
from jlogreg.solvers.strategy import Strategy

_UNSUPPORTED = (
    "trace has derivatives only for a solver with no line search: jl.solvers.gradient_descent(learning_rate) or an "
    "optax optimiser. For those of the optimum, differentiate jl.fit."
)


def trace(instance: Instance, strategy: Strategy, steps: int) -> Solution:
    """`loop.record`, with derivatives in the problem, the solver's parameters and the start."""
    problem, method, start = instance
    if not isinstance(method.solver, UpdateRule):
        return record(without_derivative(instance, _UNSUPPORTED), strategy, steps)
    found = record(jax.lax.stop_gradient(instance), strategy, steps)
    failed = (found.status == Status.UNSTABLE) | (found.status == Status.INVALID_INPUT)
    thetas, values, gaps = _recorded((problem, method.solver, start), found.theta, found.value, found.gap, failed)
    return found._replace(theta=thetas, value=values, gap=gaps)


@jax.custom_jvp
def _recorded(inputs: Any, thetas: Array, values: Array, gaps: Array, failed: Array) -> tuple[Array, Array, Array]:
    """The steps are taken again only if someone differentiates them."""
    return thetas, values, gaps


@partial(_recorded.defjvp, symbolic_zeros=True)
def _recorded_jvp(primals: Any, tangents: Any) -> Any:
    inputs, thetas, _, _, failed = primals

    def unrolled(inputs: Any) -> tuple[Array, Array]:
        problem, solver, start = inputs
        start = problem.origin() if start is None else start
        found = solver.iterates(
            problem, start if problem.smooth else problem.nonsmooth.feasible(start), len(thetas) - 1
        )
        return found, jax.vmap(problem.value)(found)

    of_thetas, of_values = along_tangents(unrolled, inputs, tangents[0])
    factor = jnp.where(failed, jnp.nan, 1)
    return _recorded(*primals), (factor[:, None, None] * of_thetas, factor * of_values, or_nan(of_values, False))
