"""Predictions and tables of models whose numbers are written down, so nothing here is fitted."""

import copy
import pickle
from dataclasses import replace

import jax
import jax.numpy as jnp
import mpmath
import numpy as np
import pytest
from scipy import sparse, special

import jlogreg as jl
from jlogreg.boundary.assemble import Schema
from jlogreg.boundary.frames import read_table
from jlogreg.boundary.labels import Classes
from jlogreg.boundary.link import read_link

RNG = np.random.default_rng(0)
X = RNG.normal(size=(50, 3)) * (RNG.random((50, 3)) < 0.6)
COEF, COEFS = np.array([1.0, -2.0, 0.5]), RNG.normal(size=(4, 3))


def model(multiclass, coef, intercept, link=jl.links.logit):
    classes = Classes.of(np.arange(2 if multiclass == "binary" else 4))
    numbers = map(np.asarray, (coef, intercept, 1.0, 0.0, 0, 1))
    return jl.Fit(*numbers, link, Schema(classes, None, multiclass, False))


def stacked(*fits):
    return jax.tree.map(lambda *leaves: np.stack(leaves), *fits)


MODELS = {
    "binary": model("binary", COEF, 0.3),
    "softmax": model("softmax", COEFS, np.arange(4.0)),
    "ovr": model("ovr", COEFS, np.arange(4.0)),
    "ordinal": model("ordinal", COEF, [-1.0, 0.0, 2.5]),
}
SIGMOIDS = special.expit(X @ COEFS.T + np.arange(4))
EXPECTED = {
    "binary": special.expit((X @ COEF + 0.3)[:, None] * [-1, 1]),
    "softmax": special.softmax(X @ COEFS.T + np.arange(4), axis=1),
    "ovr": SIGMOIDS / SIGMOIDS.sum(1, keepdims=True),
    "ordinal": np.diff(special.expit(np.array([-np.inf, -1, 0, 2.5, np.inf]) - (X @ COEF)[:, None])),
}


@pytest.mark.parametrize("kind", MODELS)
def test_plain_traced_and_stacked_predictions_agree_with_the_formula(kind, x64):
    fit, expected = MODELS[kind], EXPECTED[kind]
    many = stacked(jax.tree.map(np.zeros_like, fit), fit)
    for found in fit.predict_proba(X), jax.jit(fit.predict_proba)(X), many.predict_proba(X)[1]:
        np.testing.assert_allclose(found, expected, atol=1e-14)
    for found in fit.predict(X), jax.jit(fit.predict)(X), many.predict(X)[1]:
        np.testing.assert_array_equal(found, expected.argmax(1))
    assert fit.predict_proba(X[:0]).shape == (0, expected.shape[1]) and fit.predict(X[:0]).shape == (0,)


@pytest.mark.parametrize("kind", MODELS)
def test_the_default_link_compiles_nothing(kind):
    fit, events = MODELS[kind], []

    def listen(event, seconds, **_):
        events.append(event)

    jax.monitoring.register_event_duration_secs_listener(listen)
    try:
        fit.predict_proba(np.ones((333, 3))), fit.predict(np.ones((333, 3), np.float32))
        assert not events
        replace(fit, link=jl.links.cauchit).predict_proba(np.ones((333, 3)))
        assert events
    finally:
        jax.monitoring.unregister_event_duration_listener(listen)


@pytest.mark.parametrize(
    ("link", "cdf"), [(jl.links.logit, lambda z: 1 / (1 + mpmath.exp(-z))), (jl.links.probit, mpmath.ncdf)]
)
def test_ordinal_probabilities_keep_their_digits_in_both_tails(link, cdf):
    fit, scores = model("ordinal", [1.0], [-1.0, 0.0, 2.5], link), np.array([-30.0, -9.0, 0.2, 9.0, 30.0])
    with mpmath.workdps(400):
        cumulative = np.array([[0, *(cdf(mpmath.mpf(t) - z) for t in fit.intercept.tolist()), 1] for z in scores])
        expected = np.diff(cumulative).astype(float)
    np.testing.assert_allclose(fit.predict_proba(scores[:, None] - 1, offset=1), expected, rtol=1e-9)
    np.testing.assert_array_equal(fit.decision_function(scores[:, None], offset=np.ones(5)), scores + 1)


def test_extreme_scores_give_probabilities():
    far = np.array([[-1e4], [-40.0], [1e4]])
    np.testing.assert_allclose(model("binary", [1.0], 0.0).predict_proba(far), special.expit(far * [-1, 1]), rtol=1e-14)
    shares = model("ovr", np.ones((4, 1)), np.log([1, 2, 3, 4])).predict_proba(far)
    np.testing.assert_allclose(shares, [[0.1, 0.2, 0.3, 0.4]] * 2 + [[0.25] * 4], rtol=1e-9)
    ends = model("ordinal", [1.0], [-1.0, 0.0, 2.5], jl.links.cloglog).predict_proba(far[::2])
    np.testing.assert_array_equal(ends, np.eye(4)[::3])


def test_a_threshold_applies_to_the_positive_probability():
    fit, p = MODELS["binary"], EXPECTED["binary"][:, 1]
    for threshold in 0, 0.2, 0.5, 1:
        np.testing.assert_array_equal(fit.predict(X, threshold=threshold), p > threshold)
    swept = jax.vmap(lambda threshold: fit.predict(X, threshold=threshold))(jnp.array([0.2, 0.9, 2.0]))
    np.testing.assert_array_equal(swept[:2], p > np.array([[0.2], [0.9]]))
    assert (swept[2] < 0).all()
    for refused, threshold in (fit, 50), (fit, np.nan), (fit, [0.1, 0.2]), (MODELS["softmax"], 0.5):
        with pytest.raises(ValueError, match="threshold"):
            refused.predict(X, threshold=threshold)


@pytest.mark.parametrize("kind", MODELS)
@pytest.mark.parametrize("form", [sparse.csr_matrix, sparse.csc_array, sparse.coo_array, sparse.dok_array])
def test_sparse_rows_predict_like_dense_ones(kind, form):
    np.testing.assert_allclose(MODELS[kind].predict_proba(form(X)), EXPECTED[kind], atol=1e-14)


def test_sparse_rows_are_neither_changed_nor_made_dense():
    width = 10**6
    untidy = sparse.csr_array(([1, 2, 3], [7, 2, 7], np.r_[0, np.full(width, 3)]), (width, width))
    scores = model("binary", np.arange(width, dtype=float), 0.5).decision_function(untidy)
    assert scores[:2].tolist() == [32.5, 0.5] and untidy.indices.tolist() == [7, 2, 7]
    assert read_table(untidy).data.tolist() == [2, 4] and untidy.data.tolist() == [1, 2, 3]


def test_predictions_on_sparse_rows_are_differentiable():
    gradient = jax.grad(lambda coef: replace(MODELS["binary"], coef=coef).decision_function(sparse.coo_array(X)).sum())
    np.testing.assert_allclose(gradient(COEF), X.sum(0), rtol=1e-5)


@pytest.mark.parametrize("form", [np.asarray, np.float32, sparse.csc_array])
@pytest.mark.parametrize("weight", [0.0, 1.0])
def test_a_missing_value_is_refused_whatever_its_weight(form, weight):
    spoiled = X.copy()
    spoiled[7, 1] = np.nan
    with pytest.raises(ValueError, match=r"NaN.*row 7, column 1"):
        model("binary", [1.0, weight, 1.0], 0.0).predict(form(spoiled))


STEEPNESS = 2.0


def steep(z):
    return 0.5 + 0.5 * jnp.tanh(STEEPNESS * z / 2)


def tilted(steepness, z):
    return jax.nn.sigmoid(steepness * z)


def with_link(function):
    with jax.enable_x64(True):
        return model("binary", COEF, 0.3, read_link(function, np.dtype(float)))


def test_a_users_link_is_pickled_with_each_fits_parameters():
    z = X @ COEF + 0.3
    one = pickle.loads(pickle.dumps(with_link(steep)))
    np.testing.assert_allclose(one.predict_proba(X)[:, 1], special.expit(2 * z), atol=1e-14)
    np.testing.assert_allclose(jax.jit(one.predict_proba)(X)[:, 1], special.expit(2 * z), atol=1e-6)
    many = stacked(*(with_link(jax.tree_util.Partial(tilted, steepness)) for steepness in (1.0, 3.0)))
    found = pickle.loads(pickle.dumps(many)).predict_proba(X)[..., 1]
    np.testing.assert_allclose(found, special.expit([z, 3 * z]), atol=1e-14)


def test_a_link_that_has_changed_is_not_unpickled_as_if_it_had_not(monkeypatch):
    fit = with_link(steep)
    pickled = pickle.dumps(fit)
    monkeypatch.setitem(globals(), "STEEPNESS", 2.1)
    for attempt in lambda: pickle.loads(pickled), lambda: pickle.dumps(fit):
        with pytest.raises(pickle.PickleError, match="changed since the fit"):
            attempt()
    np.testing.assert_array_equal(copy.deepcopy(fit).predict_proba(X), fit.predict_proba(X))


@pytest.mark.parametrize("backend", ["pandas", "polars"])
def test_a_tidy_frame_has_a_row_for_each_number(backend):
    fit = MODELS["softmax"]
    frame = stacked(jax.tree.map(np.zeros_like, fit), fit).to_frame(backend)
    assert list(frame.columns) == ["fit", "C", "class", "term", "estimate", "converged"]
    rows = zip(frame["fit"], frame["class"], frame["term"], strict=True)
    found = dict(zip(rows, frame["estimate"], strict=True))
    assert len(found) == 32 and found[1, 2, "x1"] == COEFS[2, 1] and found[1, 3, "intercept"] == 3
    assert list(MODELS["ordinal"].to_frame(backend)["term"]) == ["0|1", "1|2", "2|3", "x0", "x1", "x2"]


def test_reprs_are_short_and_tell_of_failure():
    wide = replace(model("binary", np.arange(5000.0), 0.0), status=np.asarray(jl.Status.DIVERGING))
    for fit in wide, stacked(*[wide] * 200), stacked(stacked(wide)):
        assert len(repr(fit).splitlines()) < 20 and len(fit._repr_html_()) < 20_000
        assert "separated" in repr(fit) and "separated" in fit._repr_html_()
    assert "4999" in repr(wide)
    assert "traced" in repr(jax.eval_shape(lambda: wide)) and "traced" in repr(jax.tree.map(np.shape, wide))
