"""The one derivative rule: at an optimum the gradient is 0, so `d theta = -H^-1 d gradient`."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jlogreg.problem.objective import Problem
from jlogreg.solvers import preconditioner as preconditioning
from jlogreg.solvers.conjugate import Hessian, Progress, alone, conjugate_gradients
from jlogreg.solvers.driver import Solution
from jlogreg.solvers.status import Status


def differentiable(problem: Problem, solution: Solution) -> Solution:
    """Give a solution, found with gradients stopped, its derivatives in everything that the problem holds."""
    theta, value = _optimum(problem, solution.theta, solution.value, solution.status == Status.CONVERGED)
    return solution._replace(theta=problem.centred(theta), value=value)


@jax.custom_jvp
def _optimum(problem: Problem, theta: Array, value: Array, converged: Array) -> tuple[Array, Array]:
    return theta, value


def _optimum_jvp(primals: Any, tangents: Any) -> tuple[tuple[Array, Array], tuple[Array, Array]]:
    problem, converged = primals[0], primals[3]
    theta, value = _optimum(*primals)  # Called again, so that higher derivatives see `theta` move.
    at = jnp.where(converged, theta, 0)

    # Differentiate only what was perturbed: a tangent of zeros for X would double the work and the memory.
    leaves, structure = jax.tree.flatten(problem)
    changes = {
        i: t
        for i, t in enumerate(jax.tree.leaves(tangents[0]))
        if not isinstance(t, jax.custom_derivatives.SymbolicZero)
    }

    def value_and_gradient(moved: dict[int, Array]) -> tuple[Array, Array]:
        changed = jax.tree.unflatten(structure, [moved.get(i, leaf) for i, leaf in enumerate(leaves)])
        return jax.value_and_grad(changed.value)(at)

    value_change, gradient_change = jax.jvp(value_and_gradient, ({i: leaves[i] for i in changes},), (changes,))[1]

    def hessian_product(change: Array) -> Array:
        return jax.jvp(jax.grad(problem.value), (at,), (change,))[1]

    inverse = _inverse_hessian(*jax.lax.stop_gradient((problem, at)), converged)
    theta_change = _solve_or_nan(hessian_product, inverse, -gradient_change, converged)
    return (theta, value), (theta_change, _solve_or_nan(lambda same: same, lambda same: same, value_change, converged))


_optimum.defjvp(_optimum_jvp, symbolic_zeros=True)


def _solve_or_nan(
    product: Callable[[Array], Array], inverse: Callable[[Array], Array], rhs: Array, converged: Array
) -> Array:
    def forward(_: Any, vector: Array) -> Array:
        return jnp.where(converged, inverse(vector), jnp.nan)

    def backward(_: Any, vector: Array) -> Array:
        # A failed lane that the caller does not use must not spoil the gradient of the others.
        return jnp.where((vector == 0).all(), 0, forward(_, vector))

    return jax.lax.custom_linear_solve(product, rhs, forward, backward, symmetric=True)


def _inverse_hessian(problem: Problem, theta: Array, converged: Array) -> Callable[[Array], Array]:
    point = problem.evaluate(theta, problem.scores(theta))
    of_rows = problem.row_curvature(point.scores)
    preconditioner = preconditioning.exact(problem, point, preconditioning.curvature_at(problem, point, of_rows))
    hessian = Hessian(
        problem.score_curvature(point.scores, of_rows),
        preconditioning.penalty_curvature(problem, theta),
        lambda vector: preconditioner.apply(problem, vector),
    )

    def inverse(rhs: Array) -> Array:
        size = jnp.maximum(abs(rhs).max(), jnp.finfo(rhs.dtype).tiny)
        rhs = problem.centred(rhs / size)

        # Along collinear columns the residual is rounding error, which no iteration removes.
        column = jnp.sqrt(preconditioner.diagonal)
        noise = 32 * problem.eps * column * jnp.where(column > 0, abs(rhs) / column, 0).max()
        floor = jnp.where(preconditioner.sound, 0, preconditioner.shortfall_of(noise))

        def enough(progress: Progress, first: Array) -> Array:
            return progress.shortfall <= jnp.maximum(problem.eps**1.5 * first, floor)

        most = 100 + 4 * min(rhs.size, 1000)
        found = conjugate_gradients(problem, hessian, rhs, enough, most, converged, alone)
        return jnp.where((found.steps < most) & ~found.curved_down, size * found.solution, jnp.nan)

    return inverse
