"""Ordered classes."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from reference import central_difference, table, violation
from scipy import special
from statsmodels.miscmodels.ordinal_model import OrderedModel

import jlogreg as jl

X = table(190, 3)[0]
noise, offset = np.random.default_rng(1).logistic(size=(2, 190))
y = np.digitize(X @ [1.0, -0.7, 0] + noise, [-1.5, 0, 1])


def likelihood(coef, thresholds):
    below = special.expit(np.r_[-np.inf, thresholds, np.inf] - (X @ coef)[:, None])
    return -np.log(np.diff(below)[np.arange(len(y)), y]).sum()


@pytest.mark.parametrize("link", ["logit", pytest.param("probit", marks=pytest.mark.slow)])
def test_it_matches_statsmodels_on_raw_columns_with_an_offset(link):
    model = OrderedModel(y, X, offset=offset / 4, distr=link)
    peer = model.fit(method="newton", disp=False)
    raw = X * [1e4, 1, 1e-3] + [1e6, 0, 0]
    fit = jl.fit(raw, y, C=np.inf, multiclass="ordinal", link=getattr(jl.links, link), offset=offset / 4).check()
    np.testing.assert_allclose(fit.coef * [1e4, 1, 1e-3], peer.params[:3], atol=1e-4)
    np.testing.assert_allclose(fit.predict_proba(raw, offset / 4), model.predict(peer.params), atol=1e-4)
    assert fit.objective == pytest.approx(-peer.llf, rel=1e-8) and fit.intercept.shape == (3,)


@pytest.mark.slow
def test_a_lasso_path_is_optimal():
    path = jl.path(X, y, 8, multiclass="ordinal", penalty=jl.penalties.l1).check()
    assert not path.coef[0].any() and path.coef[1].any()
    for fit in path:
        theta = np.r_[fit.coef, fit.intercept]
        gradient = [central_difference(lambda t: likelihood(t[:3], t[3:]), theta, unit) for unit in np.eye(6)]
        assert violation(theta, gradient, np.repeat([1 / fit.C, 0], 3)).max() < 2e-3


@pytest.mark.slow
def test_a_users_loss_and_derivatives(x64):
    def loss(z, y):
        return -y @ jnp.log(jnp.diff(jax.nn.sigmoid(z), prepend=0.0, append=1.0))

    value, slope = jax.jvp(lambda C: jl.fit(X, y, C=C, multiclass="ordinal", loss=loss, tol=1e-13).coef, (0.1,), (1.0,))
    np.testing.assert_allclose(value, jl.fit(X, y, C=0.1, multiclass="ordinal").coef, atol=1e-6)
    expected = central_difference(lambda C: jl.fit(X, y, C=C, multiclass="ordinal", tol=1e-13).coef, 0.1, step=1e-4)
    np.testing.assert_allclose(slope, expected, atol=1e-4)


def test_text_labels_need_their_order():
    words, model = np.array(["none", "mild", "bad", "worst"]), {"multiclass": "ordinal", "offset": offset}
    np.testing.assert_array_equal(jl.fit(X, words[y], classes=words, **model).coef, jl.fit(X, y, **model).coef)
    with pytest.raises(ValueError, match="bad < mild < none"):
        jl.fit(X, words[y], **model)


def test_separated_classes_are_reported():
    with pytest.warns(jl.ConvergenceWarning, match="separated") as caught:
        jl.fit(X, np.digitize(X[:, 0], [-1, 0, 1]), C=np.inf, multiclass="ordinal", offset=0 * offset)
    assert caught[0].filename == __file__


@pytest.mark.parametrize(
    ("model", "words"),
    [
        ({"fit_intercept": False}, "thresholds"),
        ({"classes": range(5)}, r"Leave \[4\] out"),
        ({"loss": jl.losses.squared_hinge}, "no ordinal form"),
        ({"init": (np.zeros(3), np.zeros(3))}, "ascend"),
    ],
)
def test_what_cannot_be_ordinal_is_refused(model, words):
    with pytest.raises(ValueError, match=words):
        jl.fit(X, y, multiclass="ordinal", **model)
