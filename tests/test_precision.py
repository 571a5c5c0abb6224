"""Transformed fits as most users run them: with JAX's x64 flag off."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose
from reference import assert_same_model, central_difference, logistic_optimum, table
from scipy import sparse

import jlogreg as jl

X, y = table(60, 3)
slow = pytest.mark.slow


def total_beside_its_parts(size=9):
    """The total is off by a cent at most, and that slip is what predicts."""
    rng = np.random.default_rng(0)
    parts, slip = rng.lognormal(size, 0.8, (600, 3)).round(2), rng.integers(-1, 2, 600) / 100
    return np.c_[parts, parts.sum(1) + slip], 60 * slip + rng.logistic(size=600) > 0


def test_a_float32_caller_gets_the_float64_optimum_and_its_hypergradient():
    rows, labels = total_beside_its_parts()

    def held_out(C):
        fit = jl.fit(rows[:300], labels[:300], C=C, tol=1e-12)
        return jl.metrics.evaluate(fit, rows[300:], labels[300:]).log_loss, fit

    (_, fit), slope = jax.jit(jax.value_and_grad(held_out, has_aux=True))(100.0)
    assert {leaf.dtype.name for leaf in jax.tree.leaves((fit, slope))} == {"float32", "int32"}
    assert abs(fit.coef[3]) > 1
    assert_same_model(fit, held_out(100.0)[1], 1e-5)
    assert slope == pytest.approx(central_difference(lambda C: held_out(C)[0], 100.0, step=0.1), rel=1e-3)


@pytest.mark.parametrize("size", [7, 9, 13])
@pytest.mark.parametrize("C", [1e4, np.inf])
@pytest.mark.parametrize("form", [np.asarray, pytest.param(sparse.csr_array, marks=slow)])
def test_float32_on_request_fails_honestly(size, C, form):
    rows, labels = total_beside_its_parts(size)
    with pytest.warns(jl.ConvergenceWarning, match="float64"):
        assert not jl.fit(form(rows), labels, C=C, dtype="float32").converged


@slow
def test_a_device_without_float64_fails_honestly(monkeypatch):
    monkeypatch.setattr("jlogreg.boundary.precision._BACKENDS_WITH_FLOAT64", ())
    rows, labels = total_beside_its_parts()
    assert jax.jit(lambda C: jl.fit(rows, labels, C=C))(1e4).status == jl.Status.STALLED


def chance(C):
    return jl.fit(X, y, C=C, fit_intercept=False, tol=1e-13).predict_proba(X[:1])[0, 1]


CS = np.array([0.1, 0.5])
NESTINGS = {
    "vmap of grad": lambda: jax.vmap(jax.grad(chance))(CS),
    "vmap of grad of jit": lambda: jax.vmap(jax.grad(jax.jit(chance)))(CS),
    "grad of vmap of jit": lambda: jax.grad(lambda Cs: jax.vmap(jax.jit(chance))(Cs).sum())(CS),
    "grad of scan": lambda: jax.jit(jax.grad(lambda Cs: jax.lax.map(chance, Cs).sum()))(CS),
    "jacfwd of checkpoint": lambda: jax.jit(jax.vmap(jax.jacfwd(jax.checkpoint(chance))))(CS),
}


@pytest.mark.parametrize("name", [name if "grad" in name[-4:] else pytest.param(name, marks=slow) for name in NESTINGS])
def test_transformations_that_run_after_the_call_has_returned(name):
    with jax.numpy_rank_promotion("raise"), jax.numpy_dtype_promotion("strict"):
        found = NESTINGS[name]()
    assert found.dtype == jnp.float32
    assert_allclose(found, [central_difference(chance, C) for C in CS], rtol=1e-4)


@slow
def test_second_derivatives_and_no_leaked_tracer():
    with jax.checking_leaks():
        found = jax.hessian(chance)(0.1)
    assert found == pytest.approx((chance(0.1001) + chance(0.0999) - 2 * chance(0.1)) / 1e-8, rel=1e-3)


def test_strict_promotion_in_plain_calls():
    with jax.numpy_rank_promotion("raise"), jax.numpy_dtype_promotion("strict"):
        assert_same_model(jl.fit(X, y), logistic_optimum(X, y))
        assert jl.losses.logistic(0.0, jnp.int32(1)) == pytest.approx(np.log(2))
        assert jl.penalties.ridge([1, 2])(jnp.ones((3, 2))) == 4.5 and jl.links.logit(jnp.int32(0)) == 0.5


@slow
def test_a_vmap_of_grad_does_not_repeat_X():
    rows, labels = table(2000, 100)
    slopes = jax.jit(jax.vmap(jax.grad(lambda C, X: jl.fit(X, labels, C=C).coef[0]), (0, None)))
    memory = slopes.lower(np.ones(100), rows).compile().memory_analysis()
    assert memory.temp_size_in_bytes < 100 * rows.size * 8 / 4


RNG = np.random.default_rng(0)
OPTIONS = {
    "model": [{}, {"multiclass": "softmax"}, {"multiclass": "ovr"}, {"multiclass": "ordinal"}],
    "intercept": [{}, {"fit_intercept": False}],
    "scale": [{}, {"standardize": True}],
    "classes": [{}, {"class_weight": "balanced"}],
    "penalty": [{}, {"penalty": jl.penalties.elastic_net(0.5)}, {"bounds": (-0.2, 0.6)}],
    "loss": [{}, {"loss": jl.losses.focal(1.0)}],
    "offset": [{}, {"offset": True}],
    "storage": [{}, {"sparse": True}],
}


def pairwise():
    """Combinations of the options in which every two occur together, picked greedily from a seeded shuffle."""
    every = [
        dict(zip(OPTIONS, choice, strict=True)) for choice in itertools.product(*map(range, map(len, OPTIONS.values())))
    ]
    every = [every[i] for i in RNG.permutation(len(every)) if (every[i]["model"], every[i]["intercept"]) != (3, 1)]
    pairs = [set(itertools.combinations(choice.items(), 2)) for choice in every]
    missing = set().union(*pairs)
    while missing:
        best = max(range(len(every)), key=lambda i: len(pairs[i] & missing))
        missing -= pairs[best]
        yield {key: value for name, i in every[best].items() for key, value in OPTIONS[name][i].items()}


@slow
@pytest.mark.parametrize("model", list(pairwise()), ids=lambda model: " ".join([model.get("multiclass", ""), *model]))
def test_derivatives_under_every_pair_of_keywords(model):
    model, (rows, labels) = dict(model), table(90, 3, 3 if "multiclass" in model else 2)
    rows = (rows + 0.3) * (abs(rows) > 0.3) * [1, 3, 0.5]
    rows = sparse.csr_array(rows) if model.pop("sparse", False) else rows
    by_class = model.get("multiclass") in ("softmax", "ovr")
    offset = (
        np.cos(np.arange(270)).reshape(90, 3)[:, slice(None) if by_class else 0] if model.pop("offset", False) else None
    )
    change = np.sin(np.arange(90)) / 2

    def outputs(point):
        weights = 1 + point[1] * change
        fit = jl.fit(rows, labels, C=point[0], sample_weight=weights, offset=offset, tol=1e-13, **model)
        return (fit.predict_proba(rows, offset)[:, -1] * change).sum() + 0.01 * fit.objective + fit.intercept.sum()

    point = np.array([0.5, 0.25])
    expected = [central_difference(outputs, point, direction, 1e-4) for direction in np.eye(2)]
    for found in jax.jit(lambda point: (jax.grad(outputs)(point), jax.jacfwd(outputs)(point)))(point):
        assert_allclose(found, expected, rtol=2e-4, atol=2e-6)


def by_hand(rate, C, start, steps=4):
    """Gradient descent on the logistic objective, with no intercept."""
    coef = start * np.ones(3)
    for _ in range(steps):
        coef = coef - rate * (X.T @ (1 / (1 + np.exp(-X @ coef)) - y) + coef / C)
    return coef.sum()


def test_a_trace_is_differentiated_through_its_steps():
    def last(point):
        rate, C, start = point
        solver, init = jl.solvers.gradient_descent(rate), (start * np.ones(3), 0.0)
        return jl.trace(X, y, steps=4, C=C, init=init, solver=solver, fit_intercept=False).coef[-1].sum()

    point = np.array([0.02, 0.5, 0.3])
    expected = [central_difference(lambda point: by_hand(*point), point, direction, 1e-6) for direction in np.eye(3)]
    assert_allclose(jax.grad(last)(point), expected, rtol=1e-4)


@slow
@pytest.mark.parametrize(
    ("solver", "model"),
    [
        (optax.adam, {}),
        (lambda rate: optax.sgd(rate, momentum=0.9), {"multiclass": "ovr"}),
        (jl.solvers.gradient_descent, {"penalty": 4 * jl.penalties.group_lasso([0, 1, 1], [1.0, 30.0])}),
        (lambda rate: jl.solvers.gradient_descent(rate, normalize=True), {"multiclass": "ordinal"}),
    ],
    ids=["adam", "momentum", "proximal", "normalised"],
)
def test_traces_of_other_first_order_solvers(solver, model):
    data = table(90, 3, 3) if "multiclass" in model else (X, y)

    def cost(point):
        return jl.trace(*data, steps=5, C=point[1], solver=solver(point[0]), **model).objective.sum()

    point = np.array([0.015625, 1.0])
    expected = [central_difference(cost, point, direction, 1e-6) for direction in np.eye(2)]
    for derivative in jax.grad, jax.jacfwd:
        assert_allclose(derivative(cost)(point), expected, rtol=1e-4)


@pytest.mark.parametrize(
    ("function", "words"),
    [
        (lambda w: jl.trace(X, y, steps=2, sample_weight=w).coef, "no line search"),
        (lambda w: jl.trace(X, y, steps=2, sample_weight=w, solver=jl.solvers.gradient_descent()).coef, "no line"),
        (lambda w: jl.grid(X, y, 3, sample_weight=w), "Pass the Cs"),
        (lambda w: jl.path(X, y, 3, sample_weight=w).coef, "Pass the Cs"),
    ],
)
def test_a_derivative_that_is_not_supported_raises(function, words):
    with pytest.raises(TypeError, match=words):
        jax.grad(lambda w: function(w).sum())(np.ones(60))
