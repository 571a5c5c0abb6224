"""Conjugate gradients, the line search and the preconditioner, each against dense linear algebra."""

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from reference import logistic_objective, newton_step, table
from scipy import linalg, special

import jlogreg as jl
from jlogreg.boundary.assemble import read_task
from jlogreg.boundary.keywords import Model
from jlogreg.boundary.precision import call_in
from jlogreg.solvers import loop
from jlogreg.solvers.newton_cg.cg import Decision, Hessian, conjugate_gradients
from jlogreg.solvers.newton_cg.line_search import Line, line_search
from jlogreg.solvers.preconditioner import bounds, cholesky
from jlogreg.solvers.preconditioner.build import exact_preconditioner
from jlogreg.solvers.preconditioner.diagonals import diagonals_at
from jlogreg.solvers.status import RUNNING
from jlogreg.solvers.strategy import for_derivatives, forced

pytestmark = pytest.mark.usefixtures("x64")
X, y = table(128, 5)
YES = np.array(True)


def problem_of(**model):
    with call_in() as call:
        problem = read_task(X, y, Model(**model), call).problem
    return jax.jit(lambda problem: problem.prepared().at(1.0))(problem)


def somewhere(size, seed=0):
    return size * np.random.default_rng(seed).normal(size=(1, 6))


def dense_hessian(problem, theta):
    A = np.asarray(problem.design.matrix)
    p = special.expit(A @ theta[0])
    return (A.T * problem.weights * p * (1 - p)) @ A + np.diag(np.r_[np.asarray(problem.units) ** 2, 0])


def solve(problem, theta, rhs, built_at=None, limit=50):
    hessian = Hessian(problem, problem.score_hessian(problem.scores(theta)), problem.penalty_hessian(theta))
    if built_at is not None:
        built = exact_preconditioner(problem, for_derivatives(problem), built_at, problem.scores(built_at))
        hessian = hessian.preconditioned(built, theta)
    return conjugate_gradients(hessian, rhs, lambda state: Decision(state.rz > 1e-20 * state.first_rz), limit, YES)


class ConjugateGradients(chex.TestCase):
    @chex.variants(with_jit=True, without_jit=True)
    def test_it_solves_in_about_as_many_steps_as_unknowns(self):
        problem, theta, rhs = problem_of(), somewhere(1), somewhere(1, 1)
        found = self.variant(lambda theta, rhs: solve(problem, theta, rhs))(theta, rhs)
        expected = np.linalg.solve(dense_hessian(problem, theta), rhs[0])[None]
        chex.assert_trees_all_close(
            (found.solution, found.scores, found.decrement),
            (expected, expected @ problem.design.matrix.T, np.vdot(rhs, expected)),
            atol=1e-9,
        )
        assert 4 < found.iterations <= 7 and not found.indefinite


def test_each_member_of_a_batch_stops_on_its_own():
    problem, theta, rhs = problem_of(), somewhere(1), somewhere(1, 1)
    found = jax.jit(jax.vmap(lambda built_at: solve(problem, theta, rhs, built_at)))(np.stack([theta, 0 * theta]))
    chex.assert_shape(found.solution, (2, 1, 6))
    assert found.iterations[0] <= 2 and found.iterations[1] > 4  # The first preconditioner is the Hessian itself.
    np.testing.assert_allclose(found.solution[0], found.solution[1], atol=1e-9)


def test_conjugate_gradients_end_at_negative_curvature_with_a_descent_direction():
    problem, rhs = problem_of(loss=lambda z, y: -((z - y) ** 2)), somewhere(1)
    found = jax.jit(solve)(problem, somewhere(1), rhs)
    assert found.indefinite and found.iterations == 1 and np.vdot(found.solution, rhs) > 0


@jax.jit
def search(problem, theta, direction, may_extend=False):
    start = problem.evaluate(theta)
    line = Line(
        direction, problem.design.scores(direction), jnp.vdot(problem.gradient(start), direction), theta + direction
    )
    return start, line.slope, line_search(problem, start, line._replace(may_extend=may_extend), YES)


@pytest.mark.parametrize(
    ("factor", "may_extend", "lengths"), [(1, False, (1, 1)), (0.2, True, (1.2, 6.25)), (30, False, (0, 0.1))]
)
def test_the_line_search_keeps_lengthens_or_shortens_a_step(factor, may_extend, lengths):
    problem, theta = problem_of(), somewhere(0)
    gradient = np.asarray(jax.grad(problem.value)(theta))
    direction = -factor * np.linalg.solve(dense_hessian(problem, theta), gradient[0])[None]
    start, slope, (point, _, status, hit_nan) = search(problem, theta, direction, may_extend)
    length = point.theta[0, 0] / direction[0, 0]
    assert status == RUNNING and not hit_nan and lengths[0] <= length <= lengths[1]
    np.testing.assert_allclose(point.value, logistic_objective(X, y, *map(np.asarray, problem.to_user(point.theta))))
    assert point.value < start.value + 1e-4 * length * slope


def test_the_line_search_backs_away_from_nan_and_stalls_on_a_kink():
    problem = problem_of(loss=lambda z, y: jnp.where(abs(z) < 1, (z - y) ** 2, np.nan))
    start, _, (point, _, status, hit_nan) = search(problem, somewhere(0), -jax.grad(problem.value)(somewhere(0)))
    assert status == RUNNING and hit_nan and point.value < start.value
    problem = problem_of(loss=lambda z, y: jnp.where(z < 1e-25, -z, np.inf) + 0 * y)
    start, _, (point, _, status, _) = search(problem, somewhere(0), np.eye(1, 6, 5))
    assert status == jl.Status.STALLED and point.value == start.value and not point.theta.any()


@pytest.mark.parametrize("distance", [0, 0.05, 1])
def test_the_spectral_bounds_hold_and_are_tight_nearby(distance):
    problem, then = problem_of(), somewhere(0.5)
    now, strategy = then + somewhere(distance, 1), for_derivatives(problem)

    @jax.jit
    def both(then, now):
        built = exact_preconditioner(problem, strategy, then, problem.scores(then))
        diagonals = diagonals_at(problem, strategy, now, problem.score_hessian(problem.scores(now)))
        return bounds.lower_bound(problem, strategy, built, diagonals, ~YES), bounds.upper_bound(
            problem, built, diagonals
        )

    mu, L = both(then, now)
    spectrum = linalg.eigvalsh(dense_hessian(problem, now), dense_hessian(problem, then))
    assert 0 < mu <= spectrum[0] + 1e-9 and spectrum[-1] <= L + 1e-9
    assert (L / mu < 2.5) == (distance < 1)


def test_an_updated_factor_inverts_the_new_face():
    rng = np.random.default_rng(0)
    columns = rng.normal(size=(40, 12)) * 10 ** rng.uniform(-2, 2, 12)
    matrix, (old, new) = columns.T @ columns, rng.random((2, 12)) < 0.6
    assert (old & ~new).any() and (new & ~old).any()
    factor = cholesky.inverse_factor((matrix * old * old[:, None])[None], np.float64(1e-15), 1.0)[0][0]
    factor = np.asarray(cholesky.updated(factor, jnp.asarray(matrix), old, new, 0.0))
    np.testing.assert_allclose(
        (factor.T @ factor)[np.ix_(new, new)], np.linalg.inv(matrix[np.ix_(new, new)]), rtol=1e-7
    )


def test_python_runs_the_same_loop_and_compiles_its_body_once(monkeypatch, nothing_compiled):
    whole = jl.path(X, y, 9)
    chex.clear_trace_counter()
    monkeypatch.setattr(loop, "iterate", chex.assert_max_traces(loop.iterate, n=1))
    with forced(stepwise=True):
        stepwise = jl.path(X, y, 9)
    chex.assert_trees_all_close(stepwise, whole, atol=1e-10)


def test_a_fit_says_what_the_solver_did():
    optimum, early = jl.fit(X, y), jl.fit(X, y, solver=jl.solvers.newton(textbook=True))
    assert early.n_factorizations == early.n_iter + 1 and early.n_hessian_products >= early.n_iter
    assert 1 <= optimum.n_factorizations <= optimum.n_iter + 1 <= optimum.n_hessian_products
    assert 0 <= optimum.gap <= 1e-8 * optimum.objective
    for fit in jl.trace(X, y, steps=2, solver=jl.solvers.newton(textbook=True)):
        np.testing.assert_allclose(fit.gap, newton_step(X, y, fit.coef, fit.intercept)[1], rtol=1e-6)
    path = jl.path(*table(2000, 40), 100)
    chex.assert_equal_shape([path.C, path.gap, path.n_hessian_products, path.n_factorizations])
    assert path.n_factorizations.sum() < 50 and path.n_iter.sum() < 100  # Most Cs need only a test.
