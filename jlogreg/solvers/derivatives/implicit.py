"""The derivative of an optimum: there the gradient is 0, so `d theta = -H^-1 d g`.

With a nonsmooth term that holds along the optimum's face, which is taken to stay as it is.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NoReturn, cast

import jax
import jax.numpy as jnp
from jax import Array

from jlogreg.problem.nonsmooth import Norms
from jlogreg.problem.objective import Problem
from jlogreg.problem.proximal import Proximal
from jlogreg.solvers.interface import Solution
from jlogreg.solvers.newton_cg.cg import CGState, Decision, Hessian, conjugate_gradients
from jlogreg.solvers.preconditioner.build import exact_preconditioner, factored_on_face
from jlogreg.solvers.status import Status
from jlogreg.solvers.strategy import for_derivatives

_ROUNDINGS = 32  # The error of a right-hand side, in units of eps.
_LEAST_LIMIT, _LIMIT_PER_WEIGHT, _COUNTED_WEIGHTS = 100, 4, 1000  # On the iterations. Beyond it a derivative is NaN.


def differentiable(problem: Problem, solution: Solution) -> Solution:
    """Give a solution, found with gradients stopped, its derivatives in everything that the problem holds."""
    converged = solution.status == Status.CONVERGED
    theta, value = _optimum(problem, solution.theta, solution.value, converged)
    return solution._replace(theta=problem.centred(theta), value=value, gap=_gap(solution.gap, value, converged))


@jax.custom_jvp
def _gap(gap: Array, value: Array, converged: Array) -> Array:
    """The true gap of an optimum stays 0."""
    return gap


@_gap.defjvp
def _gap_jvp(primals: Any, tangents: Any) -> tuple[Array, Array]:
    return _gap(*primals), jnp.where(primals[2], 0, or_nan(tangents[1], primals[2]))


@partial(jax.custom_jvp, nondiff_argnums=(1,))
def without_derivative(tree: Any, message: str) -> Any:
    """The identity, which raises if it is differentiated. `stop_gradient` would give a silent 0."""
    return tree


@without_derivative.defjvp
def _refuse_derivative(message: str, primals: Any, tangents: Any) -> NoReturn:
    raise TypeError(message)


@jax.custom_jvp
def _optimum(problem: Problem, theta: Array, value: Array, converged: Array) -> tuple[Array, Array]:
    return theta, value


def _optimum_jvp(primals: Any, tangents: Any) -> tuple[tuple[Array, Array], tuple[Array, Array]]:
    problem, converged = primals[0], primals[3]
    theta, value = _optimum(*primals)  # Called again, so that higher derivatives see `theta` move.
    at = jnp.where(converged, theta, problem.origin())
    fixed, fixed_at = jax.lax.stop_gradient((problem, at))

    def perturbed(function: Callable[..., Any], *moved: tuple[Array, Array]) -> Any:
        return along_tangents(function, problem, tangents[0], *moved)

    if not problem.smooth and isinstance(problem.nonsmooth, Proximal):
        condition = _fixed_point_condition(fixed, fixed_at)
        jacobian = jax.jacfwd(partial(condition, problem))(at).reshape(at.size, at.size)
        theta_change = -jnp.linalg.solve(jacobian, perturbed(lambda moved: condition(moved, at)).ravel())
        theta_change = or_nan(theta_change.reshape(at.shape), converged)
        return (theta, value), (theta_change, perturbed(Problem.value, (at, theta_change)))

    def pinned(problem: Problem, theta: Array) -> Array:
        return theta if problem.smooth else cast(Norms, problem.nonsmooth).pinned(theta, fixed_at)

    def on_face(problem: Problem, theta: Array) -> tuple[Array, Array]:
        return jax.value_and_grad(lambda theta: problem.value(pinned(problem, theta)))(theta)

    def hessian_product(change: Array) -> Array:
        return jax.jvp(lambda theta: on_face(problem, theta)[1], (at,), (change,))[1]

    value_change, gradient_change = perturbed(lambda moved: on_face(moved, at))
    theta_change = _solve_or_nan(
        hessian_product, _inverse_hessian(fixed, fixed_at, converged), -gradient_change, converged
    )
    if problem.bounds is not None:
        theta_change = perturbed(pinned, (at, theta_change))
    return (theta, value), (theta_change, or_nan(value_change, converged))


_optimum.defjvp(_optimum_jvp, symbolic_zeros=True)


def along_tangents(function: Callable[..., Any], tree: Any, tangents: Any, *moved: tuple[Array, Array]) -> Any:
    """The change in `function(tree, *points)`, for further pairs `(point, direction)`.

    Only the perturbed leaves are differentiated: a tangent of zeros for X would double the work and the memory.
    """
    leaves, structure = jax.tree.flatten(tree)
    zero = jax.custom_derivatives.SymbolicZero
    changes = {i: t for i, t in enumerate(jax.tree.leaves(tangents)) if not isinstance(t, zero)}

    def of_leaves(changed: dict[int, Array], *rest: Array) -> Any:
        return function(jax.tree.unflatten(structure, [changed.get(i, leaf) for i, leaf in enumerate(leaves)]), *rest)

    points, directions = zip(({i: leaves[i] for i in changes}, changes), *moved, strict=True)
    return jax.jvp(of_leaves, points, directions)[1]


def _fixed_point_condition(fixed: Problem, at: Array) -> Callable[[Problem, Array], Array]:
    """A user's term shows its face only through its proximal step, which leaves the optimum where it is."""
    steps = 1 / exact_preconditioner(fixed, for_derivatives(fixed), at, fixed.scores(at)).diagonal

    def condition(problem: Problem, theta: Array) -> Array:
        valid = problem.nonsmooth.valid_steps(steps)
        gradient = jax.grad(problem.smooth_value)(theta)
        # These terms hold still what nothing else does: a softmax's shift, and an absent intercept.
        gradient += (
            theta - problem.centred(theta) + problem.design.empty * problem.nonsmooth.unaffected(theta) * theta
        ) / steps
        return (theta - problem.nonsmooth.prox(theta - valid * gradient, valid)) / valid

    return condition


def or_nan(change: Array, converged: Array | bool) -> Array:
    """A tangent that is NaN unless `converged`, in a way that `grad` can transpose."""
    return _solve_or_nan(lambda same: same, lambda same: same, change, converged)


def _solve_or_nan(
    product: Callable[[Array], Array], inverse: Callable[[Array], Array], rhs: Array, converged: Array | bool
) -> Array:
    def forward(_: Any, vector: Array) -> Array:
        return jnp.where(converged, inverse(vector), jnp.nan)

    def backward(_: Any, vector: Array) -> Array:
        # A failed fit that the caller does not use must not spoil the gradient of the others.
        return jnp.where((vector == 0).all(), 0, forward(_, vector))

    return jax.lax.custom_linear_solve(product, rhs, forward, backward, symmetric=True)


def _inverse_hessian(problem: Problem, theta: Array, converged: Array) -> Callable[[Array], Array]:
    strategy, scores = for_derivatives(problem), problem.scores(theta)
    preconditioner = exact_preconditioner(problem, strategy, theta, scores)
    if not problem.smooth:
        face = cast(Norms, problem.nonsmooth).face(theta)
        preconditioner = factored_on_face(jnp.array(True), problem, strategy, theta, face, preconditioner)
    hessian = Hessian(problem, problem.score_hessian(scores), problem.penalty_hessian(theta))
    hessian = hessian.preconditioned(preconditioner, theta)

    def inverse(rhs: Array) -> Array:
        size = jnp.maximum(abs(rhs).max(), jnp.finfo(rhs.dtype).tiny)
        rhs = hessian.restrict(problem.centred(rhs / size))

        # Along collinear columns the residual is rounding error, which no iteration removes.
        column = jnp.sqrt(preconditioner.mean_squares)
        noise = _ROUNDINGS * problem.eps * column * jnp.where(column > 0, abs(rhs) / column, 0).max()
        noise_rz = jnp.where(preconditioner.full_rank, 0, preconditioner.expected_rz(noise))

        def stopping_rule(state: CGState) -> Decision:
            return Decision(
                (state.rz > jnp.maximum(problem.eps**1.5 * state.first_rz, noise_rz)) | (state.iterations == 0)
            )

        limit = _LEAST_LIMIT + _LIMIT_PER_WEIGHT * min(rhs.size, _COUNTED_WEIGHTS)
        found = conjugate_gradients(hessian, rhs, stopping_rule, limit, converged)
        return jnp.where((found.iterations < limit) & ~found.indefinite, size * found.solution, jnp.nan)

    return inverse
