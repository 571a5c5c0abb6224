"""Second-order checks: ways for a point with no gradient and no Newton step not to be the optimum."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jlogreg.problem.objective import Point, Problem
from jlogreg.solvers.batching.masks import any_in_batch, where_needed
from jlogreg.solvers.convergence.tolerances import default_tol
from jlogreg.solvers.newton_cg.cg import CGState, Decision, Hessian, conjugate_gradients
from jlogreg.solvers.preconditioner.build import exact_preconditioner, factored_on_face
from jlogreg.solvers.preconditioner.diagonals import penalty_diagonal, row_diagonal
from jlogreg.solvers.preconditioner.state import Preconditioner
from jlogreg.solvers.status import Status
from jlogreg.solvers.strategy import Strategy

_INVERSE_ITERATIONS = 2  # A singular direction is magnified by one over the jitter each time, so few are needed.
_LEAKAGE = 1e-5  # Smaller entries of the flattest direction are rounding, which an outlier would magnify.
_VISIBLE = 1e-3  # A direction that moves no score by this share of its length is an exact collinearity.
_GAP_MARGIN = 2  # A hidden gain must be this many times what `tol` allows.
_RIDGE_MARGIN = 10  # In float32, a ridge must outweigh the rounding of the loss's curvature this many times.
_NEGATIVE = 1e3  # In units of eps times the mean: a row's curvature that is negative beyond rounding.
_SEARCH_RESIDUAL, _SEARCH_LIMIT = 1e-4, 100  # For negative curvature: `rz` falls below one direction's share of it.


def check_flattest_direction(
    problem: Problem, point: Point, preconditioner: Preconditioner, tol: Array, active: Array, status: Array
) -> Array:
    """Revise a `CONVERGED` status, given the direction that the preconditioner cannot resolve.

    Unpenalised weights may move some scores at no cost, because those rows' losses have rounded away. A start far
    out, or a long step of an optax optimiser, lands there on separated data. Or columns are so nearly collinear that
    the gradient's rounding hides what their difference could gain. Exactly collinear ones move no score.
    """

    def revised() -> Array:
        held = False if problem.smooth else problem.held(point.theta)
        direction = _flattest_direction(problem, preconditioner, held)
        change = problem.visible(jnp.where(problem.weights > 0, problem.design.scores(direction), 0))
        curvature = abs((problem.score_hessian(point.scores)(change) * change).sum())
        cost = curvature + abs((point.residuals * change).sum(0)).sum() * abs(change).max()
        typical = preconditioner.built_at.total / problem.weights.sum() * (problem.weights * change**2).sum()
        flat = cost <= problem.eps ** (2 / 3) * typical
        if problem.ordinal:  # A threshold in a wide gap is flat too, but the classes on either side hold it.
            flat &= direction[:, : problem.design.features].any()
        unpenalised = ~((preconditioner.built_at.penalty + held) * direction).any()
        plateau = flat & unpenalised & (abs(change).max() > _VISIBLE * abs(direction).max())
        hidden = problem.smooth and unpenalised & _hides_a_gain(problem, point, direction, change, curvature, tol)
        return jnp.where(plateau, Status.DIVERGING, jnp.where(hidden, Status.STALLED, status)).astype(np.int32)

    return where_needed(active, revised, status)


def _flattest_direction(problem: Problem, preconditioner: Preconditioner, held: Any) -> Array:
    direction = _random_direction(problem)
    for _ in range(_INVERSE_ITERATIONS):
        direction = preconditioner.solve(problem, direction)
        direction /= abs(direction).max()
    no_curvature = preconditioner.mean_squares + preconditioner.built_at.penalty == 0
    no_curvature &= ~problem.design.empty & ~jnp.asarray(held)
    direction = jnp.where(no_curvature.any(), problem.centred(no_curvature * _random_direction(problem)), direction)
    return jnp.where(abs(direction) > _LEAKAGE * abs(direction).max(), direction, 0)


def _hides_a_gain(
    problem: Problem, point: Point, direction: Array, change: Array, curvature: Array, tol: Array
) -> Array:
    """Taken on the change in the scores, the slope is far more exact than the gradient."""
    design = problem.design
    sizes = design.max_abs.at[: design.features].add(design.centre_ratio)
    rounding = 2 * problem.eps * (abs(direction) * sizes).sum() * jnp.linalg.norm(point.residuals)
    slope = jnp.maximum(abs((point.residuals * change).sum()) - rounding, 0)
    allowed = jnp.maximum(tol, default_tol(np.dtype(np.float64))) * abs(point.residuals).sum()
    return slope**2 / 2 > _GAP_MARGIN * allowed * curvature


def is_beyond_float32(problem: Problem, strategy: Strategy, point: Point, used: Preconditioner, active: Array) -> Array:
    """Whether the Hessian may have a direction that float32 cannot resolve, along which no test means anything.

    Columns that agree to seven digits cannot be told from duplicates, and yet their difference may be a strong feature.
    """
    if strategy.diagonal:  # It shows no collinearity, so only a ridge can rule that out.
        weak = _RIDGE_MARGIN * problem.eps * used.mean_squares * used.built_at.total > used.built_at.penalty
        weak = weak if problem.smooth else weak & ~problem.held(point.theta)
        return active & weak[:, : problem.design.features].any()

    def singular_on_all_rows() -> Array:
        exact = exact_preconditioner(problem, strategy, point.theta, point.scores)
        if not problem.smooth:
            exact = factored_on_face(jnp.array(True), problem, strategy, point.theta, used.face, exact)
        return ~exact.full_rank

    return where_needed(active & ~used.full_rank, singular_on_all_rows, jnp.array(False))


def has_negative_curvature(problem: Problem, point: Point, preconditioner: Preconditioner, active: Array) -> Array:
    """Conjugate gradients on a random right-hand side cannot finish without meeting such a direction."""
    of_scores, of_penalty = problem.score_hessian(point.scores), problem.penalty_hessian(point.theta)
    rows = row_diagonal(of_scores)
    if problem.n_scores == 1 and problem.score_term is None and problem.penalty.convex:
        active &= rows.min() < -_NEGATIVE * problem.eps * rows.mean()
    # A trace of extra curvature lets directions that are merely flat, such as duplicate columns, pass.
    size = preconditioner.mean_squares * abs(rows).sum() + abs(penalty_diagonal(problem, point.theta))
    if problem.score_term is not None:  # Its curvature is in none of these, and may be all that there is.
        size += abs(point.residuals).sum()
    damping = problem.eps**0.5 * jnp.where(size > 0, size, abs(rows).sum())
    hessian = Hessian(problem, of_scores, lambda change: of_penalty(change) + damping * change)
    hessian = hessian.preconditioned(preconditioner, point.theta)
    rhs = jax.lax.cond(any_in_batch(active), lambda: _sample_of(problem, preconditioner), lambda: 0 * point.theta)

    def stopping_rule(state: CGState) -> Decision:
        return Decision(state.rz > _SEARCH_RESIDUAL / rhs.size * state.first_rz)

    return conjugate_gradients(hessian, hessian.restrict(rhs), stopping_rule, _SEARCH_LIMIT, active).indefinite


def _sample_of(problem: Problem, preconditioner: Preconditioner) -> Array:
    """A draw with covariance `M`, which favours no direction of the preconditioned system."""
    factor = preconditioner.inverse_factor
    white = _random_direction(problem).reshape(*factor.shape[:2], 1)
    if factor.shape[1] == 1:
        return (white / factor).reshape(problem.theta_shape)
    return jax.lax.linalg.triangular_solve(factor, white, left_side=True, lower=True).reshape(problem.theta_shape)


def _random_direction(problem: Problem) -> Any:
    return np.random.default_rng(0).normal(size=problem.theta_shape).astype(problem.dtype)
