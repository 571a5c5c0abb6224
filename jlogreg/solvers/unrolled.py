"""The derivatives of a trace. Its iterates are no optima, so they are differentiated through the steps themselves."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jlogreg.problem.objective import Problem
from jlogreg.solvers.driver import Method, Solution, record
from jlogreg.solvers.first_order import UpdateRule
from jlogreg.solvers.implicit import along_tangents, without_derivative
from jlogreg.solvers.status import Status

_UNSUPPORTED = (
    "trace has derivatives only for a solver with no line search: jl.solvers.gradient_descent(learning_rate) or an "
    "optax optimiser. For those of the optimum, differentiate jl.fit."
)


def trace(problem: Problem, method: Method, start: Array | None, steps: int) -> Solution:
    """`driver.record`, with derivatives in the problem, the solver's parameters and the start."""
    if not isinstance(method.solver, UpdateRule):
        problem, method, start = without_derivative((problem, method, start), _UNSUPPORTED)
        return record(problem, method, start, steps)
    found = record(*jax.lax.stop_gradient((problem, method, start)), steps)
    failed = (found.status == Status.UNSTABLE) | (found.status == Status.INVALID_INPUT)
    thetas, values = _recorded((problem, method.solver, start), found.theta, found.value, failed)
    return found._replace(theta=thetas, value=values)


@jax.custom_jvp
def _recorded(inputs: Any, thetas: Array, values: Array, failed: Array) -> tuple[Array, Array]:
    """The steps are taken again only if someone differentiates them."""
    return thetas, values


@partial(_recorded.defjvp, symbolic_zeros=True)
def _recorded_jvp(primals: Any, tangents: Any) -> Any:
    inputs, thetas, _, failed = primals

    def unrolled(inputs: Any) -> tuple[Array, Array]:
        problem, solver, start = inputs
        start = problem.origin() if start is None else start
        found = solver.iterates(
            problem, start if problem.smooth else problem.nonsmooth.feasible(start), len(thetas) - 1
        )
        return found, jax.vmap(problem.value)(found)

    of_thetas, of_values = along_tangents(unrolled, inputs, tangents[0])
    factor = jnp.where(failed, jnp.nan, 1)
    return _recorded(*primals), (factor[:, None, None] * of_thetas, factor * of_values)
