"""Losses, links and penalties as users write them."""

import functools
import math

import chex
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from reference import assert_same_model, logistic_optimum, table
from scipy import special

import jlogreg as jl
from jlogreg.solvers import loop

X, y = table()


def plain(z, y):
    return jnp.logaddexp(0, z) - y * z


def naive(z, y):
    return -y * jnp.log(jax.nn.sigmoid(z)) - (1 - y) * jnp.log(1 - jax.nn.sigmoid(z))


@pytest.mark.parametrize(
    "loss",
    [
        lambda z, y: jnp.maximum(z, 0) - y * z + jnp.log1p(jnp.exp(-abs(z))),
        lambda z, y: plain(z, y) + 1e12,
        lambda z, y: plain(z, y) - 0.55,
        naive,
        optax.sigmoid_binary_cross_entropy,
        jl.losses.from_margin(lambda margin: jax.nn.softplus(-margin)),
    ],
    ids=["kink at 0", "constant", "negative", "naive", "optax", "margin"],
)
@pytest.mark.slow
def test_spellings_of_the_logistic_loss_agree(loss):
    assert_same_model(jl.fit(X, y, loss=loss), logistic_optimum(X, y))


def test_optax_softmax_loss():
    data = table(classes=3)
    assert_same_model(jl.fit(*data, C=np.inf, loss=optax.softmax_cross_entropy), jl.fit(*data, C=np.inf))


def test_a_step_that_overflows_is_taken_back():
    offset = np.full(len(y), -34.0)  # From here the first trial steps reach scores where `naive` is NaN.
    assert_same_model(jl.fit(X, y, loss=naive, offset=offset), logistic_optimum(X, y, offset=offset))


def test_a_loss_that_gives_nan_says_at_which_score():
    with pytest.warns(jl.ConvergenceWarning, match=r"NaN.*score z = 1\.(5|49)"):
        fit = jl.fit(X, y, loss=lambda z, y: jnp.where(z > 1.5, jnp.nan, plain(z, y)))
    assert fit.status == jl.Status.NOT_FINITE


def test_a_bare_link_that_saturates_says_so():
    with pytest.warns(jl.ConvergenceWarning, match="saturates"):
        jl.fit(X, y, link=jax.nn.sigmoid, offset=np.full(len(y), 50.0), fit_intercept=False)
    offset = np.full(len(y), 50.0)  # With an intercept, the start moves to where the link does not.
    coef, intercept = logistic_optimum(X, y)
    assert_same_model(jl.fit(X, y, link=jax.nn.sigmoid, offset=offset), (coef, intercept - 50))


def test_a_penalty_without_curvature_at_zero():
    fit = jl.fit(X, y, C=0.1, penalty=lambda coef: jnp.sum(abs(coef) ** 1.5))
    residual = special.expit(X @ fit.coef + fit.intercept) - y
    np.testing.assert_allclose(X.T @ residual, -15 * np.sign(fit.coef) * abs(fit.coef) ** 0.5, atol=1e-4)


@pytest.mark.parametrize(
    "model",
    [{"penalty": lambda coef: jnp.sum(abs(coef))}, {"loss": jl.losses.from_margin(lambda m: jax.nn.relu(1 - m))}],
)
def test_an_optimum_at_a_kink_is_never_called_converged(model):
    with pytest.warns(jl.ConvergenceWarning, match="kink"):
        jl.fit(X, y, C=0.03, **model)


@pytest.mark.parametrize(
    ("model", "words"),
    [
        ({"loss": lambda z: z**2}, "def loss"),
        ({"loss": lambda z, y, row: z}, "def loss"),
        ({"loss": lambda z, y: jnp.stack([z, y])}, "(?s)one real scalar.*def loss"),
        ({"loss": lambda z, y: None}, "one real scalar"),
        ({"loss": lambda z, y: (z > 0) != y}, "one real scalar"),
        ({"loss": lambda z, y: np.log1p(np.exp(z))}, "(?s)NumPy.*def loss"),
        ({"loss": lambda z, y: math.exp(z)}, "(?s)NumPy.*def loss"),
        ({"loss": lambda z, y: z if y else -z}, "(?s)jnp.where.*def loss"),
        ({"loss": "hinge"}, "loss must be a function"),
        ({"loss": jl.losses.focal}, "call it"),
        ({"loss": jl.losses.focal(), "link": jl.links.probit}, "carries its own link"),
        ({"link": special.expit}, "(?s)NumPy.*def link"),
        ({"link": "probit"}, "link must be"),
        ({"penalty": lambda coef: coef**2}, "(?s)one real scalar.*def penalty"),
        ({"penalty": None}, "C=inf"),
        ({"score_term": lambda z: z}, "def score_term"),
        ({"row_data": X}, "does not read it"),
        ({"row_data": X[:5], "loss": lambda z, y, row: z}, "200 rows"),
        ({"solver": optax.adam}, "Call it first"),
    ],
)
def test_faulty_functions_get_the_right_form(model, words):
    with pytest.raises((TypeError, ValueError), match=words):
        jl.fit(X, y, **model)


def test_an_edited_variable_is_never_stale():
    scale, costs = 1.0, np.ones(2)

    def loss(z, y):
        return scale * (costs @ jnp.stack([1 - y, y])) * plain(z, y)

    assert_same_model(jl.fit(X, y, loss=loss), logistic_optimum(X, y))
    costs[1] = 3
    assert_same_model(jl.fit(X, y, loss=loss), logistic_optimum(X, y, weights=costs[y]))
    scale = 0.01
    assert_same_model(jl.fit(X, y, loss=loss), logistic_optimum(X, y, 0.01, costs[y]))


def test_a_variable_in_a_custom_derivative_is_never_stale():
    factor = 1.0

    @jax.custom_jvp
    def penalty(coef):
        return coef @ coef / 2

    penalty.defjvp(lambda primals, tangents: (penalty(*primals), factor * primals[0] @ tangents[0]))
    coef = np.ones(4)
    before = jax.grad(jl.objective(X, y, penalty=penalty))(coef, 0.0)
    factor = 3.0
    np.testing.assert_allclose(jax.grad(jl.objective(X, y, penalty=penalty))(coef, 0.0) - before, 2, atol=1e-4)


@pytest.mark.parametrize(
    "wrap",
    [
        lambda f: lambda coef: jax.lax.cond(coef[0] > -9, f, f, coef),
        jax.jit,
        lambda f: lambda coef: jax.lax.map(jax.jit(f), coef[None])[0],
    ],
    ids=["cond", "jit", "jit in scan"],
)
def test_nothing_is_stale_inside_control_flow(wrap):
    @jax.custom_jvp
    def square(coef):
        return in_value * coef @ coef / 2

    square.defjvp(lambda primals, tangents: (square(*primals), in_rule * primals[0] @ tangents[0]))
    penalty, coef, free = wrap(lambda coef: square(coef)), np.ones(4), jl.objective(X, y, C=np.inf)
    for in_value, in_rule in (1.0, 1.0), (1.0, 3.0), (2.0, 3.0):
        cost = jl.objective(X, y, penalty=penalty)
        assert cost(coef, 0.0) - free(coef, 0.0) == pytest.approx(2 * in_value)
        np.testing.assert_allclose(jax.grad(cost)(coef, 0.0) - jax.grad(free)(coef, 0.0), in_rule, atol=1e-4)


def test_a_numpy_array_in_a_function_serves_both_precisions_in_any_order():
    factors, where = np.array([1.0, 2.0, 3.0, 0.1]), np.array([3, 2, 1, 0])
    expected = jl.fit(X, y, penalty=jl.penalties.ridge(2 * factors[where]))

    def penalty(coef):
        return jnp.sum(jnp.where(coef < 99, factors, 0) * coef[where] ** 2)

    kept = jax.jit(penalty)
    for _ in range(2):
        assert_same_model(jl.fit(X, y, penalty=penalty), expected)
        assert_same_model(jax.vmap(lambda C: jl.fit(X, y, C=C, penalty=penalty))(jnp.ones(2))[0], expected)
        assert penalty(jnp.ones(4)) == kept(jnp.ones(4)) == pytest.approx(6.1)


def test_a_fit_keeps_the_link_that_it_was_fitted_with():
    slope = np.array([2.0])
    path = jl.path(X, y, [1e8, np.inf], link=lambda z: jax.nn.sigmoid(z * jnp.sum(slope)))
    slope[0] = 9
    expected = jl.fit(X, y, C=np.inf).predict_proba(X)
    np.testing.assert_allclose(path.predict_proba(X)[1], expected, atol=1e-6)
    np.testing.assert_allclose(jax.jit(path[1].predict_proba)(X), expected, atol=1e-5)


def scaled(z, y, factor):
    return factor * plain(z, y)


@pytest.mark.parametrize(
    "call",
    [
        lambda k: jl.fit(*table(500 + k, seed=k), C=[1, 2.0, np.float32(3)][k], tol=10.0 ** -(7 + k), max_iter=50 + k),
        lambda k: jl.path(X, y, np.logspace(-k, 1, 5), loss=jl.losses.focal(k), penalty=(1 + k) * jl.penalties.l2),
        lambda k: jl.fit(X, y, C=1 + k, loss=lambda z, y: plain(z, y) + (jnp.full(2, z) @ np.full(2, k / 9)) ** 2),
        lambda k: jl.fit(X, y, loss=(1 + k) * jl.losses.brier() + functools.partial(scaled, factor=2)),
        lambda k: jl.fit(X, y, C=1 + k, solver=optax.adam(0.05)),
        lambda k: jl.fit(X, y, solver=jl.solvers.gradient_descent(0.01 / (1 + k))),
    ],
    ids=["data and C", "parameters", "fresh lambda", "sum", "fresh optimiser", "learning rate"],
)
def test_new_values_compile_nothing(call, monkeypatch, nothing_compiled):
    chex.clear_trace_counter()
    counted = chex.assert_max_traces(loop.convergence_test, n=1)
    traces = []
    monkeypatch.setattr(loop, "convergence_test", lambda *arguments: traces.append(1) or counted(*arguments))
    for k in range(3):
        assert call(k).converged.all()
    assert len(traces) == 1


def test_tables_of_similar_length_compile_at_most_twice(monkeypatch, nothing_compiled):
    traces, test = [], loop.convergence_test
    monkeypatch.setattr(loop, "convergence_test", lambda *arguments: traces.append(1) or test(*arguments))
    assert all(jl.fit(*table(rows, 13)).converged for rows in range(500, 550))
    assert 1 <= len(traces) <= 2
