"""What must hold for any data."""

import warnings
from typing import NamedTuple

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from reference import assert_optimal, newton_step

import jlogreg as jl

quick = settings(max_examples=40, deadline=None, derandomize=True, database=None)
links = st.sampled_from([jl.links.logit, jl.links.probit, jl.links.cloglog])
finite_Cs = st.floats(-6, 4).map(lambda power: 10.0**power)


class Data(NamedTuple):
    X: np.ndarray
    y: np.ndarray
    weights: np.ndarray
    rng: np.random.Generator


@st.composite
def tables(draw, least_rows=4):
    # Few distinct shapes, since each is compiled. Lengths up to 64 share one program.
    rows, features = draw(st.integers(least_rows, 64)), draw(st.sampled_from([2, 6]))
    rng = np.random.default_rng(draw(st.integers(0, 2**32 - 1)))
    Z = rng.standard_t(draw(st.sampled_from([1.5, 30])), (rows, features))
    y = (draw(st.floats(0, 2)) * Z[:, 0] > rng.logistic(size=rows)).astype(int)
    weights = rng.integers(0, 4, rows)
    y[:2], weights[:2] = (0, 1), 1
    scales = 10 ** (rng.uniform(-1, 1, features) * draw(st.integers(0, 4)))
    return Data((Z + draw(st.sampled_from([0, 3, 1000]))) * scales, y, weights, rng)


def quietly(*arguments, **model):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", jl.ConvergenceWarning)
        return jl.fit(*arguments, **model)


def assert_same_predictions(first, second):
    np.testing.assert_allclose(first, second, atol=1e-4)


@settings(quick, max_examples=150)
@given(tables(), finite_Cs | st.just(np.inf))
def test_optimality_holds_or_the_status_says_no(data, C):
    fit = quietly(data.X, data.y, C=C, sample_weight=data.weights)
    if not fit.converged:
        assert np.isinf(C) and fit.status == jl.Status.DIVERGING
        return
    step, gap = newton_step(data.X, data.y, fit.coef, fit.intercept, C, data.weights)
    assert gap <= 1e-8 * fit.objective and abs(step[data.weights > 0]).max() <= 0.01


@quick
@given(tables(), links, finite_Cs, st.booleans())
def test_integer_weights_equal_repeated_rows(data, link, C, standardize):
    weights = np.where(np.cumsum(data.weights) <= 64, data.weights, 0)
    model = {"link": link, "C": C, "standardize": standardize and link is jl.links.logit}
    weighted = jl.fit(data.X, data.y, sample_weight=weights, **model)
    repeated = jl.fit(data.X.repeat(weights, 0), data.y.repeat(weights), **model)
    assert_same_predictions(weighted.predict_proba(data.X[weights > 0]), repeated.predict_proba(data.X[weights > 0]))


@quick
@given(tables(), links, finite_Cs)
def test_the_order_of_rows_and_columns_changes_nothing(data, link, C):
    rows, columns = data.rng.permutation(len(data.X)), data.rng.permutation(data.X.shape[1])
    shuffled = jl.fit(data.X[rows][:, columns], data.y[rows], link=link, C=C)
    assert_same_predictions(
        shuffled.predict_proba(data.X[:, columns]), jl.fit(data.X, data.y, link=link, C=C).predict_proba(data.X)
    )


@quick
@given(tables(least_rows=40), links)
def test_without_a_penalty_units_change_nothing(data, link):
    rescaled = data.X * 10 ** data.rng.uniform(-8, 8, data.X.shape[1])
    first, second = (quietly(X, data.y, link=link, C=np.inf) for X in (data.X, rescaled))
    assert first.status == second.status
    assume(first.converged)
    assert_same_predictions(first.predict_proba(data.X), second.predict_proba(rescaled))


@quick
@given(tables(), st.sampled_from([jl.links.logit, jl.links.probit]), finite_Cs)
def test_swapping_the_labels_flips_the_signs(data, link, C):
    first, second = (jl.fit(data.X, y, link=link, C=C) for y in (data.y, 1 - data.y))
    np.testing.assert_allclose(second.coef, -first.coef, atol=1e-5 * abs(first.coef).max())
    assert_same_predictions(first.predict_proba(data.X), second.predict_proba(data.X)[:, ::-1])


@quick
@given(tables(), st.lists(finite_Cs, min_size=20, max_size=20))
@pytest.mark.slow
def test_each_point_of_a_path_is_the_fit(data, Cs):
    path = jl.path(data.X, data.y, Cs, sample_weight=data.weights)
    rows = data.X[data.weights > 0]
    for C, found in zip(Cs, path.predict_proba(rows), strict=True):
        assert_same_predictions(found, jl.fit(data.X, data.y, C=C, sample_weight=data.weights).predict_proba(rows))


@pytest.mark.slow
@settings(quick, max_examples=150)
@given(tables(), finite_Cs, st.floats(0, 1), st.sampled_from(["elastic net", "groups", "bounds"]))
def test_nonsmooth_fits_are_optimal_and_weights_equal_repeated_rows(data, C, ratio, kind):
    X, weights = data.X, np.where(np.cumsum(data.weights) <= 64, data.weights, 0)
    model, terms = {"penalty": jl.penalties.elastic_net(ratio), "C": C}, {"l1": ratio, "l2": 1 - ratio}
    if kind == "groups":
        terms["groups"] = np.arange(X.shape[1]) // 2
        model["penalty"] += jl.penalties.group_lasso(terms["groups"])
    if kind == "bounds":
        terms["bounds"] = model["bounds"] = np.sort(
            data.rng.normal(size=(2, X.shape[1])) / abs(X).max(0), axis=0
        ).tolist()
    fit = jl.fit(X, data.y, sample_weight=weights, **model)
    assert_optimal(fit, X, data.y, weights=weights, **terms)
    repeated = jl.fit(X.repeat(weights, 0), data.y.repeat(weights), **model)
    assert repeated.objective == pytest.approx(fit.objective, rel=1e-7)


@pytest.mark.slow
@quick
@given(tables())
def test_the_lasso_grid_starts_where_the_first_weight_enters(data):
    path = jl.path(data.X, data.y, 20, penalty=jl.penalties.l1, sample_weight=data.weights)
    pull = abs((data.weights * (data.y - np.average(data.y, weights=data.weights))) @ data.X).max()
    assert path.C[0] == pytest.approx(1 / pull, rel=1e-5) and not path.coef[0].any() and path.coef[1].any()
    assert_optimal(path, data.X, data.y, l1=1, weights=data.weights)
