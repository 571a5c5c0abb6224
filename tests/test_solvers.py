"""The three families of solver, and `trace`."""

import jax
import numpy as np
import optax
import pytest
from reference import assert_same_model, logistic_objective, logistic_optimum, table
from scipy import special

import jlogreg as jl

X, y = table()
A = np.c_[X, np.ones(len(y))]


def gradient(theta):
    return A.T @ (special.expit(A @ theta) - y) + np.r_[theta[:-1], 0]


def iterates(trace):
    return np.c_[trace.coef, trace.intercept]


@pytest.mark.parametrize(
    "solver",
    [
        jl.solvers.gradient_descent(),
        jl.solvers.gradient_descent(0.01),
        optax.adam(0.05),
        optax.lbfgs(),
        optax.chain(optax.clip(10.0), optax.sgd(optax.cosine_decay_schedule(0.02, 5000), momentum=0.5)),
    ],
    ids=["line search", "fixed rate", "adam", "lbfgs", "schedule"],
)
def test_solvers_reach_the_same_optimum(solver):
    assert_same_model(jl.fit(X, y, solver=solver), logistic_optimum(X, y), 1e-3)


@pytest.mark.parametrize(
    ("solver", "multiclass"),
    [(jl.solvers.gradient_descent(), "ovr"), (optax.adam(0.05), "softmax"), (optax.lbfgs(), "ovr")],
)
@pytest.mark.slow
def test_multiclass_paths_of_first_order_solvers(solver, multiclass):
    data, Cs = table(classes=3), [0.1, 1.0, 10.0]
    assert_same_model(
        jl.path(*data, Cs, solver=solver, multiclass=multiclass), jl.path(*data, Cs, multiclass=multiclass), 2e-3
    )


@pytest.mark.parametrize("normalize", [False, True])
def test_gradient_descent_equals_a_hand_written_loop(normalize):
    thetas = [np.zeros(5)]
    for _ in range(25):
        slope = gradient(thetas[-1])
        thetas.append(thetas[-1] - 0.004 * slope / (np.linalg.norm(slope) if normalize else 1))
    solver = jl.solvers.gradient_descent(0.004, normalize)
    trace = jl.trace(X, y, steps=25, solver=solver)
    np.testing.assert_allclose(iterates(trace), thetas, atol=1e-12)
    np.testing.assert_allclose(trace.objective, [logistic_objective(X, y, t[:-1], t[-1]) for t in thetas], rtol=1e-12)
    np.testing.assert_array_equal(trace.n_iter, np.arange(26))
    with pytest.warns(jl.ConvergenceWarning, match="max_iter"):
        stopped = jl.fit(X, y, solver=solver, max_iter=13)
    assert stopped.n_iter == 13 and stopped.status == jl.Status.OUT_OF_ITERATIONS
    np.testing.assert_allclose(stopped.coef, thetas[13][:-1], atol=1e-12)


def test_optax_equals_a_hand_written_loop(x64):
    optimiser, cost = optax.adam(0.1), jl.objective(X, y)
    parameters = np.zeros(4), np.zeros(())
    state = optimiser.init(parameters)
    for _ in range(8):
        updates, state = optimiser.update(jax.grad(cost, (0, 1))(*parameters), state)
        parameters = optax.apply_updates(parameters, updates)
    np.testing.assert_allclose(
        iterates(jl.trace(X, y, steps=8, solver=optimiser))[-1], np.hstack(parameters), atol=1e-12
    )


def test_textbook_newton_is_reweighted_least_squares():
    thetas = [np.zeros(5)]
    for _ in range(7):
        p = special.expit(A @ thetas[-1])
        thetas.append(
            thetas[-1] - np.linalg.solve((A.T * p * (1 - p)) @ A + np.diag([1, 1, 1, 1, 0]), gradient(thetas[-1]))
        )
    trace = jl.trace(X, y, steps=7, solver=jl.solvers.newton(textbook=True))
    np.testing.assert_allclose(iterates(trace), thetas, atol=1e-10)
    assert trace.converged[-1] and not trace.converged[:2].any()


@pytest.mark.parametrize(("rate", "C"), [(5.0, 1.0), (5.0, np.inf)], ids=["overflows", "oscillates"])
def test_a_learning_rate_that_blows_up_says_so(rate, C):
    with pytest.warns(jl.ConvergenceWarning, match="Lower the learning rate, standardise"):
        fit = jl.fit(X, y, C=C, solver=jl.solvers.gradient_descent(rate), max_iter=1000)
    assert fit.status == jl.Status.UNSTABLE and np.isfinite(fit.coef).all()


def test_a_step_too_small_to_matter_is_not_convergence():
    with pytest.warns(jl.ConvergenceWarning, match="out of iterations"):
        assert not jl.fit(X, y, solver=jl.solvers.gradient_descent(1e-14), max_iter=50).converged


def test_first_order_solvers_never_converge_on_separated_data():
    others = ~np.isin(np.arange(len(y)), np.flatnonzero(y)[:3])  # Separated along no single axis.
    with pytest.warns(jl.ConvergenceWarning, match="separated"):
        assert not jl.fit(np.c_[X[:, :3], others], y, C=np.inf, solver=optax.lbfgs()).converged


def test_descent_on_a_bounded_loss_never_rises():
    trace = jl.trace(X, y, steps=15, C=100.0, loss=jl.losses.brier(), init=(np.full(4, 6.0), 3.0))
    assert (np.diff(trace.objective) <= 1e-12).all() and trace.converged[-1]


def test_a_saddle_is_not_converged_and_init_picks_the_basin():
    def double_well(z, y):
        return (z**2 - 1) ** 2

    column, labels = np.array([[1.0], [-1.0]] * 4), [0, 0, 1, 1] * 2
    model = {"loss": double_well, "C": np.inf, "fit_intercept": False}
    with pytest.warns(jl.ConvergenceWarning, match="saddle"):
        assert jl.fit(column, labels, init=([0.0], 0.0), **model).status == jl.Status.SADDLE
    for side in -1, 1:
        assert_same_model(jl.fit(column, labels, init=([0.01 * side], 0.0), **model), (np.array([side]), 0.0))


def test_cold_path_equals_fits_on_a_non_convex_loss():
    loss, Cs = jl.losses.generalized_cross_entropy(1.0), [0.1, 10.0, 300.0]
    for C, point in zip(Cs, jl.path(X, y, Cs, loss=loss, warm_start=False), strict=True):
        assert_same_model(point, jl.fit(X, y, C=C, loss=loss), 1e-4)


def test_optax_with_a_backtracking_search():
    solver = optax.chain(optax.sgd(0.05), optax.scale_by_backtracking_linesearch(20))
    assert_same_model(jl.fit(*table(), solver=solver), logistic_optimum(*table()), 1e-3)


@pytest.mark.parametrize(
    "solver", [optax.lookahead(optax.sgd(0.01), 5, 0.5), optax.masked(optax.sgd(0.01), {"coef": True})]
)
def test_an_optimiser_that_cannot_be_driven_is_told_why(solver):
    with pytest.raises(TypeError, match=r"cannot be driven.*\(coef, intercept\)"):
        jl.fit(*table(), solver=solver)
