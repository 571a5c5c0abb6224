"""`jit`, `vmap` and derivatives through fits, against loops and finite differences."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from reference import assert_same_model, central_difference, logistic_optimum, table

import jlogreg as jl

X, y = table(60, 3)
X3, y3 = table(90, 3, 3)
X_NEW, Y_NEW = table(40, 3, seed=1)
RNG = np.random.default_rng(0)


def held_out(fit, **offset):
    probabilities = fit.predict_proba(X_NEW, **offset)
    return -jnp.log(probabilities[..., np.arange(40), Y_NEW]).sum() + 0.01 * fit.objective.sum()


def everything(values, **model):
    """One fit that depends on every kind of input."""
    fit = jl.fit(
        values["X"],
        values["y"],
        C=values["C"],
        sample_weight=values["weights"],
        offset=values["offset"],
        link=lambda z: jax.nn.sigmoid(z) ** values["link"],
        loss=lambda z, y, row: row * jl.losses.focal(values["gamma"])(z, y) + values["loss"] * z**2,
        row_data=values["rows"],
        score_term=lambda z: values["term"] * z[:30].mean() ** 2,
        penalty=jl.penalties.ridge(values["factors"]) + (lambda coef: values["penalty"] * (coef**4).sum()),
        standardize=True,
        class_weight="balanced",
        **model,
    )
    return held_out(fit, offset=0.0)


VALUES = {
    "X": X,
    "y": 0.1 + 0.8 * y,
    "C": 0.7,
    "weights": RNG.uniform(0.5, 2, 60),
    "offset": RNG.normal(size=60) / 3,
    "link": 1.3,
    "gamma": 0.5,
    "loss": 0.02,
    "rows": RNG.uniform(0.5, 2, 60),
    "term": 2.0,
    "factors": np.array([1.0, 0.5, 2.0]),
    "penalty": 0.3,
}


@pytest.mark.slow
def test_gradient_reaches_every_input(x64):
    function = jax.jit(lambda values: everything(values, tol=1e-13))
    gradient = jax.grad(function)(VALUES)
    for name, value in VALUES.items():
        direction = np.random.default_rng(1).normal(size=np.shape(value))
        expected = central_difference(lambda moved, name=name: function(VALUES | {name: moved}), value, direction)
        assert np.vdot(gradient[name], direction) == pytest.approx(expected, rel=1e-5), name


def test_gradient_without_x64_is_float32_and_close():
    gradient = jax.grad(lambda C: held_out(jl.fit(X, y, C=C)))(0.7)
    with jax.enable_x64(True):
        expected = central_difference(lambda C: held_out(jl.fit(X, y, C=C, tol=1e-13)), 0.7)
    assert gradient.dtype == jnp.float32 and gradient == pytest.approx(expected, rel=1e-3)


@pytest.mark.parametrize(
    ("verb", "data", "model"),
    [
        ("fit", (X, y), {}),
        ("fit", (X3, y3), {}),
        ("fit", (X3, y3), {"multiclass": "ovr", "link": jl.links.cloglog}),
        ("fit", (X, y), {"solver": jl.solvers.gradient_descent(0.02)}),
        ("fit", (X, y), {"solver": optax.adam(0.05)}),
        ("path", (X3, y3), {}),
    ],
    ids=["binary", "softmax", "ovr", "gradient descent", "adam", "path"],
)
def test_first_and_second_derivatives_in_C(x64, verb, data, model):
    def function(C):
        if verb == "path":
            return held_out(jl.path(*data, C * np.logspace(-1, 1, 12), tol=1e-13, **model))
        return held_out(jl.fit(*data, C=C, tol=1e-13, **model))

    # Forward over reverse is what `jax.hessian` does; this way one program also yields the lower orders.
    both = jax.jit(lambda C: jax.jvp(jax.value_and_grad(function), (C,), (1.0,)))
    (_, slope), (forward, curvature) = both(0.7)
    expected = central_difference(lambda C: both(C)[0], 0.7, step=1e-3)
    np.testing.assert_allclose(
        [slope, forward, curvature], expected[[0, 0, 1]], rtol=2e-3 if "solver" in model else 2e-5
    )


@pytest.mark.slow
def test_unpenalised_softmax_is_differentiable_despite_its_singular_hessian(x64):
    def coef(weights):
        return jl.fit(X3, y3, C=np.inf, sample_weight=weights, tol=1e-13).coef

    weights, direction = np.r_[0.0, np.ones(89)], np.r_[1.0, RNG.normal(size=89)]
    expected = (4 * coef(weights + 1e-3 * direction) - coef(weights + 2e-3 * direction) - 3 * coef(weights)) / 2e-3
    for jacobian in jax.jacfwd, jax.jacrev:
        np.testing.assert_allclose(jacobian(coef)(weights) @ direction, expected, atol=1e-5)


def test_predictions_are_differentiable_with_duplicate_columns(x64):
    def predictions(X, weights):
        return jl.fit(X, y, C=np.inf, sample_weight=weights).decision_function(X).var()

    gradient = jax.jit(jax.grad(predictions, 1))
    np.testing.assert_allclose(
        gradient(np.c_[X[:, :2], X[:, 0]], np.ones(60)), gradient(X[:, :2], np.ones(60)), atol=1e-6
    )


@pytest.mark.slow
def test_derivatives_and_maps_nest_in_any_order(x64):
    def function(C):
        return held_out(jl.fit(X, y, C=C, tol=1e-13))

    Cs = np.array([0.1, 1.0, 5.0])
    slopes = [central_difference(function, C) for C in Cs]
    np.testing.assert_allclose(jax.vmap(jax.grad(function))(Cs), slopes, rtol=1e-5)
    gradient = jax.jit(jax.grad(lambda Cs: jax.vmap(function)(Cs).sum()))
    np.testing.assert_allclose(gradient(Cs), slopes, rtol=1e-5)
    hessian = jax.hessian(lambda Cs: jax.vmap(jax.jit(function))(Cs).sum())(Cs)
    np.testing.assert_allclose(hessian, np.diag(central_difference(gradient, Cs)), rtol=1e-5, atol=1e-12)


def test_a_bad_fit_fails_alone(x64):
    Cs = np.array([1.0, 0.0, -1.0, np.nan, 2.0])
    fits = jax.vmap(lambda C: jl.fit(X, y, C=C))(Cs)
    np.testing.assert_array_equal(fits.status[1:4], jl.Status.INVALID_INPUT)
    assert np.isnan(fits.coef[1:4]).all()
    assert_same_model(fits[4], logistic_optimum(X, y, 2.0))
    with pytest.raises(jl.ConvergenceError, match="3 of 5"):
        fits.check()
    path = jax.jit(lambda Cs: jl.path(X, y, Cs))(Cs)
    np.testing.assert_array_equal(path.status, fits.status)
    assert_same_model(path[4], fits[4])


def test_an_unconverged_fit_has_nan_derivatives_and_spoils_no_other(x64):
    split = X[:, 0] > 0

    def coef(weights):
        return jl.path(X, split, np.array([1.0, np.inf]), sample_weight=weights).coef[:, 0]

    for jacobian in jax.jacfwd, jax.jacrev:
        found = jacobian(coef)(np.ones(60))
        assert np.isfinite(found[0]).all() and np.isnan(found[1]).all()


def test_reweighted_fits_including_bad_ones(x64):
    weights = RNG.poisson(1.0, (40, 60)).astype(float)
    rows = X.copy()
    rows[0], weights[:, 0] = np.nan, 0
    weights[1, 0], weights[2, 5], weights[3], weights[4] = 1, -1, 0, np.r_[0, y[1:]]
    for fits in (
        jax.vmap(lambda w: jl.fit(rows, y, sample_weight=w))(weights),
        jax.jit(jax.vmap(lambda X, w: jl.fit(X, y, sample_weight=w), (None, 0)))(rows, weights),
    ):
        np.testing.assert_array_equal(np.flatnonzero(fits.status == jl.Status.INVALID_INPUT), [1, 2, 3, 4])
        for lane in 0, 5, 20, 39:
            assert_same_model(fits[lane], logistic_optimum(X, y, weights=weights[lane]), 1e-5)


def test_a_resample_that_separates_the_classes_fails_alone(x64):
    rows = np.c_[X[:, :2], np.isin(np.arange(60), [*np.flatnonzero(y)[:2], np.flatnonzero(1 - y)[0]])]
    weights = np.ones((40, 60))
    weights[30, np.flatnonzero(1 - y)[0]] = 0
    fits = jax.vmap(lambda w: jl.fit(rows, y, C=np.inf, sample_weight=w))(weights)
    np.testing.assert_array_equal(fits.status, np.where(np.arange(40) == 30, jl.Status.DIVERGING, 0))


def test_a_shared_X_is_not_copied_per_fit():
    rows, labels = table(2000, 200)
    refits = jax.jit(jax.vmap(lambda X, w: jl.fit(X, labels, sample_weight=w, standardize=True).coef, (None, 0)))
    memory = refits.lower(rows, np.ones((200, 2000))).compile().memory_analysis()
    assert memory.temp_size_in_bytes < 200 * rows.size * 4 / 8


@pytest.mark.slow
def test_a_parameter_times_C(x64):
    gammas, Cs = np.array([0.0, 1.0, 2.0]), np.array([0.1, 10.0])

    def fit(gamma, C):
        return jl.fit(X, y, C=C, loss=jl.losses.focal(gamma))

    sweep = jax.vmap(jax.vmap(fit, (None, 0)), (0, None))(gammas, Cs)
    paths = jax.vmap(lambda gamma: jl.path(X, y, Cs, loss=jl.losses.focal(gamma)))(gammas)
    assert sweep.predict_proba(X_NEW).shape == (3, 2, 40, 2)
    assert_same_model(sweep, paths, 1e-5)
    assert_same_model(sweep[0, 1], logistic_optimum(X, y, 10.0))
    assert_same_model(sweep[2, 0], fit(2.0, 0.1), 1e-5)


@pytest.mark.slow
def test_maps_over_tables_labels_starts_and_links(x64):
    tables, labels = RNG.normal(size=(5, 60, 3)), np.array([RNG.permutation(y) for _ in range(5)])
    slopes = np.arange(1.0, 6.0)

    def fit(X, y, start, slope):
        return jl.fit(X, y, C=np.inf, init=(start, 0.0), link=lambda z: jax.nn.sigmoid(slope * z))

    fits = jax.vmap(fit)(tables, labels, RNG.normal(size=(5, 3)) / 3, slopes)
    for lane in range(5):
        coef, intercept = logistic_optimum(tables[lane], labels[lane], np.inf)
        assert_same_model(fits[lane], (coef / slopes[lane], intercept / slopes[lane]), 1e-5)
        np.testing.assert_allclose(fits.predict_proba(X)[lane, :, 1], jax.nn.sigmoid(X @ coef + intercept), atol=1e-5)


def test_a_map_over_learning_rates():
    fits = jax.vmap(lambda rate: jl.fit(X, y, solver=optax.sgd(rate), max_iter=500))(jnp.array([1e-6, 0.03, 30.0]))
    np.testing.assert_array_equal(fits.status, [jl.Status.OUT_OF_ITERATIONS, jl.Status.CONVERGED, jl.Status.UNSTABLE])


def test_traced_labels_are_right_or_fail():
    binary = jax.jit(lambda y: jl.fit(X, y))
    assert_same_model(binary(y), logistic_optimum(X, y), 1e-4)
    for bad in 2 * y - 1, y + 1, 0 * y:
        assert binary(bad).status == jl.Status.INVALID_INPUT
    named = jax.jit(lambda y: jl.fit(X3, y, classes=[5, 6, 7]))
    assert_same_model(named(y3 + 5), jl.fit(X3, y3), 1e-4)
    assert named(y3 + 4).status == jl.Status.INVALID_INPUT
    np.testing.assert_array_equal(jax.jit(lambda fit: fit.predict(X3))(named(y3 + 5)), jl.fit(X3, y3).predict(X3) + 5)


def test_jit_with_nothing_traced_returns_the_callers_dtype():
    fit = jax.jit(lambda: jl.fit(X, y))()
    assert fit.coef.dtype == jnp.float32
    assert_same_model(fit, logistic_optimum(X, y), 1e-4)
    np.testing.assert_array_equal(jax.jit(lambda: jl.fit(X, y, dtype="float64"))().coef, fit.coef)
