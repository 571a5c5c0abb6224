"""Each way of following a path, judged by the optimality conditions or by SciPy."""

import jax
import numpy as np
import pytest
from reference import assert_optimal, assert_same_model, logistic_optimum, newton_step, table

import jlogreg as jl
from jlogreg.penalties import l1
from jlogreg.verbs.runtime import fits

slow = pytest.mark.slow
Cs = np.logspace(-5, 2, 31)


def assert_within_tol(path, X, y):
    for fit in path:
        step, gap = newton_step(X, y, fit.coef, fit.intercept, fit.C)
        assert fit.converged and gap <= 1e-8 * fit.objective and abs(step).max() < 0.01


def test_segments_come_back_in_the_order_given(monkeypatch):
    X, y = table(900, 6)
    shuffled, lengths, program = np.random.default_rng(0).permutation(Cs), [], fits.estimate
    monkeypatch.setattr(
        fits, "estimate", lambda *given, **more: lengths.append(len(given[3])) or program(*given, **more)
    )
    path = jl.path(X, y, shuffled)
    assert lengths == [16, 16] and (shuffled == path.C).all()
    for fit in path:
        assert_same_model(fit, logistic_optimum(X, y, fit.C), 1e-4)


@slow
@pytest.mark.parametrize("rows", [3000, 27_000], ids=["one by one", "in blocks"])
def test_a_ridge_path_with_every_level_and_outliers(rows):
    rng = np.random.default_rng(0)
    X, y = table(rows, 30)
    X = np.c_[X * rng.standard_t(2, (rows, 1)), np.eye(10)[np.minimum(rng.geometric(0.5, rows), 10) - 1]]
    assert_within_tol(jl.path(X, y, Cs), X, y)


def test_a_vmap_over_C_reaches_each_optimum_and_fails_bad_Cs_alone():
    X, y = table()
    given = np.random.default_rng(0).permutation(np.r_[Cs, -1, np.nan, np.inf])
    with jax.enable_x64(True):
        found = jax.tree.map(np.asarray, jax.vmap(lambda C: jl.fit(X, y, C=C))(given))
    assert ((found.status == jl.Status.INVALID_INPUT) == ~(given > 0)).all() and np.isnan(
        found.coef[~(given > 0)]
    ).all()
    assert_within_tol(found[given > 0], X, y)
    cold = jl.path(X, y, Cs, warm_start=False)
    assert found.n_iter.sum() < cold.n_iter.sum()


@slow
def test_a_lasso_path_on_which_weights_come_and_go():
    X, y = table(330, 280)
    X[:, 1:] += 0.8 * X[:, :-1]
    path = jl.path(X, y, penalty=l1)
    assert_optimal(path, X, y, 1, tolerance=1e-5)
    assert ((path.coef[:-1] != 0) & (path.coef[1:] == 0)).any()


@slow
def test_a_softmax_lasso_whose_optimum_is_not_unique():
    for seed in [*range(12), 186, 252]:  # Rounding decides which of these are hard.
        X, y = table(130, 8, classes=4, seed=seed)
        assert_optimal(jl.path(X, y, 60, penalty=l1), X, y, 1)


def test_a_wide_lasso_path_in_any_order_and_beyond_its_working_set():
    X, y = table(50, 1500)
    shuffled = np.random.default_rng(0).permutation(np.geomspace(0.03, 3000, 16))
    path = jl.path(X, y, shuffled, penalty=l1)
    assert (shuffled == path.C).all()
    assert_optimal(path, X, y, 1)
    # Fractions cannot be separated, so the weights go on to match them all.
    X, shares = table(64, 1500)[0], np.random.default_rng(1).uniform(0.1, 0.9, 64)
    path = jl.path(X, shares, shuffled, penalty=l1)
    assert (path.coef != 0).sum(1).max() > 60
    assert_optimal(path, X, shares, 1, tolerance=1e-6)


@slow
def test_an_invalid_C_fails_alone_on_a_wide_lasso_path():
    X, y = table(50, 1500)
    with jax.enable_x64(True):
        path = jax.jit(lambda Cs: jl.path(X, y, Cs, penalty=l1))(np.array([1.0, -1.0, 0.2]))
        path = jax.tree.map(np.asarray, path)
    assert path.status[1] == jl.Status.INVALID_INPUT
    assert_optimal(path[::2], X, y, 1)


@pytest.mark.parametrize(
    "model", [{"penalty": l1}, pytest.param({"multiclass": "ordinal"}, marks=slow)], ids=["lasso", "ordinal"]
)
def test_a_coarse_grid_on_raw_and_nearly_separated_columns(model):
    for seed in range(40):
        rng = np.random.default_rng(seed)
        X = rng.standard_t(2, (150, 6))
        z = 10 * X @ rng.normal(size=6) + rng.logistic(size=150)
        y = np.searchsorted(np.quantile(z, [0.5] if "penalty" in model else [0.2, 0.25, 0.9]), z)
        X *= 10 ** rng.uniform(-1, 3, 6)
        path = jl.path(X, y, np.logspace(-6, 6, 8), **model)
        assert path.converged.all()
        if "penalty" in model:
            assert_optimal(path, X, y, 1)
