import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import polars as pl
import pytest
from reference import central_difference, table
from scipy import special, stats
from sklearn import metrics as peer

import jlogreg as jl
from jlogreg.metrics import auc, brier, error, log_loss

RNG = np.random.default_rng(0)
Z = RNG.normal(size=(3, 60)).round(1)  # Many ties.
Y = (Z[0] + RNG.logistic(size=60) > 0).astype(int)
W = RNG.uniform(0.1, 3, 60)
ALL = [log_loss, error, brier, auc]


def by_peer(p, y, weights=None):
    ranked = p[:, 1] if p.shape[1] == 2 else p
    return [
        peer.log_loss(y, p, sample_weight=weights),
        peer.zero_one_loss(y, p.argmax(1), sample_weight=weights),
        peer.brier_score_loss(y, ranked, sample_weight=weights),
        peer.roc_auc_score(y, ranked, sample_weight=weights, multi_class="ovr"),
    ]


@pytest.mark.parametrize(("link", "cdf"), [(None, special.expit), (jl.links.probit, stats.norm.cdf)])
def test_binary_metrics_map_over_a_path_and_match_scikit_learn(link, cdf):
    expected = [by_peer(np.c_[cdf(-z), cdf(z)], Y, W) for z in Z]
    np.testing.assert_allclose(np.transpose([metric(Z, Y, W, link=link) for metric in ALL]), expected, rtol=1e-9)


@pytest.mark.parametrize("multiclass", ["softmax", "ovr"])
def test_metrics_of_three_classes_match_scikit_learn(multiclass):
    z, y = np.random.default_rng(1).normal(size=(60, 3)), np.arange(60) % 3
    p = np.exp(z) if multiclass == "softmax" else special.expit(z)
    found = [metric(z, y, W, multiclass=multiclass) for metric in ALL]
    np.testing.assert_allclose(found, by_peer(p / p.sum(1, keepdims=True), y, W), rtol=1e-12)


@pytest.mark.parametrize("metric", ALL)
def test_spellings_copies_and_proportions_agree(metric):
    expected, text = metric(Z, Y), np.array(["no", "yes"])[Y]
    for y in 2 * Y - 1, Y.astype(bool), text, list(text), pd.Series(text), pl.Series(text), np.eye(2)[Y]:
        np.testing.assert_array_equal(metric(Z, y), expected)
    flipped = np.array(["z", "a"])[Y]
    np.testing.assert_array_equal(metric(Z, flipped, classes=["z", "a"]), expected)
    np.testing.assert_array_equal(metric(Z, pd.Categorical(flipped, ["z", "a"])), expected)

    copies = np.arange(60) % 4
    junk = np.where(copies, Z, np.nan), np.where(copies, text, None)
    np.testing.assert_allclose(metric(*junk, copies), metric(Z.repeat(copies, 1), Y.repeat(copies)))
    share = np.linspace(0, 1, 60)
    split = np.tile(Z, 2), np.repeat([1, 0], 60), np.r_[W * share, W * (1 - share)]
    np.testing.assert_allclose(metric(Z, share, W), metric(*split))
    assert np.isnan(metric(np.r_[np.nan, Z[0, 1:]], Y))


def test_extreme_scores_and_single_classes():
    assert log_loss([-1000.0, 1000.0], [1, 0]) == 1000
    assert auc([800.0, 900.0], [0, 1]) == 1 and auc(np.zeros(60), Y) == 0.5
    assert error([1.0, -1.0, 1.0, 1.0], [1, 1, 1, 1]) == 0.25 and error([1.0, -1.0], [False, False]) == 0.5


def test_metrics_are_transformable(x64):
    for metric in ALL:
        np.testing.assert_allclose(jax.jit(jax.vmap(metric, (0, None, None)))(Z, Y, W), metric(Z, Y, W), rtol=1e-12)
    slope = jax.grad(lambda scale: log_loss(scale * Z[0], np.array(["a", "b"])[Y], W))(1.0)
    np.testing.assert_allclose(slope, central_difference(lambda scale: log_loss(scale * Z[0], Y, W), 1.0), rtol=1e-6)
    assert jnp.isnan(jax.jit(brier)(Z[0], 2 * Y - 1))  # Traced labels must lie in [0, 1].


def test_evaluate_uses_the_link_and_classes_of_the_fit():
    X, y = table()
    labels = np.array(["sick", "well"])[1 - y]
    path = jl.path(X, labels, [0.01, 1.0], link=jl.links.cloglog, classes=["well", "sick"])
    expected = [by_peer(fit.predict_proba(X), y) for fit in path]
    np.testing.assert_allclose(np.transpose(jl.metrics.evaluate(path, X, labels)), expected, rtol=1e-9)
    only = jl.metrics.evaluate(path[1], X[y == 1], labels[y == 1])
    assert np.isnan(only.auc) and only.error == np.mean(path[1].predict(X[y == 1]) != "sick")


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: auc(Z, np.ones(60, int)), "needs every class"),
        (lambda: error(Z, ["a"] * 60), "classes="),
        (lambda: error(Z[0, :50], Y), "shape of the scores"),
        (lambda: error(Z.T, Y), "classes="),
        (lambda: log_loss(special.softmax(Z.T, axis=1), np.arange(60) % 3), "holds probabilities"),
        (lambda: brier(Z, Y, -W), "weights must be finite"),
        (lambda: brier(Z, Y, 0 * W), "0 in every row"),
        (lambda: brier(Z, Y, W[:5]), "weights must have one entry"),
        (lambda: brier(Z, np.r_[np.nan, Y[1:]]), "y must be finite"),
        (lambda: brier([], []), "y must have a label"),
        (lambda: brier(pd.Series(Z[0]), pd.Series(Y)[::-1]), "indexes"),
        (lambda: jl.metrics.evaluate(Z, Z, Y), "fit must be"),
    ],
)
def test_bad_input_is_refused(call, words):
    with pytest.raises((ValueError, TypeError), match=words):
        call()
