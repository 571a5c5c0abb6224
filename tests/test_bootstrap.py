import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from reference import assert_same_model, logistic_optimum, table
from scipy import sparse
from sklearn.linear_model import LogisticRegression

import jlogreg as jl
from jlogreg.verbs.bootstrap import verb as resampling
from jlogreg.verbs.runtime.refits import Refits

X, Y = table()
CS = np.array([1.0, 0.01, 100.0, 0.1])
GROUPS = np.arange(200) // 4


@pytest.fixture
def drawn(monkeypatch):
    """The share of each row in each resample that is drawn."""
    seen, read_scheme = [], resampling.read_scheme

    def watched(*arguments):
        scheme = read_scheme(*arguments)
        return scheme._replace(draw=lambda: seen.append(scheme.draw()) or seen[-1])

    monkeypatch.setattr(resampling, "read_scheme", watched)
    return seen


@pytest.fixture(scope="module")
def found():
    return jl.bootstrap(pd.DataFrame(X, columns=["a", "<b>", "c", "d"]), Y, key=0, n_resamples=300)


def test_each_fit_is_the_optimum_on_its_resample(drawn):
    found = jl.bootstrap(X, Y, key=0, n_resamples=130, C=0.5)
    assert found.coef.shape == (130, 4) and len(found) == 130 and found.n_failed == 0
    assert {shares.sum() for shares in drawn} == {200} and len(np.unique(drawn, axis=0)) == 130
    assert_same_model(found.fit, logistic_optimum(X, Y, 0.5), 1e-5)
    for i in 0, 126, 127, 129:
        rows = np.repeat(np.arange(200), drawn[i].astype(int))
        assert_same_model(found[i], logistic_optimum(X[rows], Y[rows], 0.5), 1e-5)


def test_paths_standardise_and_balance_on_each_resample(drawn):
    raw = X * [1, 10, 100, 0.1]
    found = jl.bootstrap(raw, Y, key=0, n_resamples=5, Cs=CS, standardize=True, class_weight="balanced", tol=1e-13)
    assert found.coef.shape == (5, 4, 4) and found.interval().shape == (4, 4, 2) and len(found.to_frame()) == 16
    np.testing.assert_array_equal(found.interval(lambda fit: fit.coef[2]), found.interval()[:, 2])
    rows = np.repeat(np.arange(200), drawn[-1].astype(int))
    spread = np.sqrt(np.cov(raw[rows].T, aweights=1 / np.bincount(Y[rows])[Y[rows]], ddof=0).diagonal())
    for fit, C in zip(found[4], CS, strict=True):
        model = LogisticRegression(C=C, class_weight="balanced", solver="newton-cholesky", tol=1e-12)
        coef = model.fit(raw[rows] / spread, Y[rows]).coef_[0]
        np.testing.assert_allclose(fit.coef * spread, coef, atol=1e-7)


@pytest.mark.parametrize(
    ("keywords", "inflation"),
    [
        ({}, 1),
        ({"subsample": 0.8}, 1),
        ({"sample_weight": np.full(200, 4)}, 0.5),
        ({"sample_weight": np.full(200, 4), "subsample": 0.3}, 0.5),
        ({"sample_weight": np.full(200, 6.25), "weights": "frequency"}, 0.4),
        ({"sample_weight": np.full(200, 6.25)}, 1),
        ({"sample_weight": np.full(200, 4), "weights": "sampling"}, 1),
        ({"sample_weight": np.full(200, 4), "y": np.clip(Y, 1e-6, 1)}, 1),
        ({"class_weight": {0: 4, 1: 4}}, 1),
    ],
)
def test_the_spread_matches_the_sandwich(keywords, inflation):
    expected = sm.Logit(Y, sm.add_constant(X)).fit(disp=0, cov_type="HC0").bse[1:] * inflation
    found = jl.bootstrap(X, **{"y": Y} | keywords, key=1, C=np.inf)
    np.testing.assert_allclose(found.standard_error(), expected, rtol=0.15)
    np.testing.assert_allclose(np.diff(found.interval())[:, 0], 3.92 * expected, rtol=0.15)


def test_clusters_are_drawn_whole(drawn):
    days = GROUPS.astype("datetime64[D]")
    jl.bootstrap(X, Y, key=0, n_resamples=20, clusters=days)
    shares = np.reshape(drawn, (-1, 50, 4))
    assert (shares == shares[..., :1]).all() and (shares[..., 0].sum(1) == 50).all() and shares.max() > 2
    drawn.clear()
    halves = jl.bootstrap(X, Y, key=0, n_resamples=20, clusters=GROUPS, subsample=0.5)
    assert (np.sort(np.reshape(drawn, (-1, 50, 4)), axis=1) == np.repeat([0, 2], 25)[:, None]).all()
    assert "of 50 clusters" in repr(halves)


def test_keys_and_rows_of_weight_zero(found):
    for key in 0, jax.random.key(0), jax.random.PRNGKey(0):
        np.testing.assert_allclose(jl.bootstrap(X, Y, key=key, n_resamples=9).coef, found.coef[:9], atol=1e-5)
    assert not np.allclose(jl.bootstrap(X, Y, key=1, n_resamples=9).coef, found.coef[:9], atol=0.01)
    padded = np.r_[np.full((9, 4), np.nan), X], np.r_[np.full(9, 7), Y]
    same = jl.bootstrap(*padded, key=0, n_resamples=9, sample_weight=np.arange(209) >= 9)
    np.testing.assert_allclose(same.coef, found.coef[:9], atol=1e-5)


def test_intervals_of_any_statistic(found):
    ratios = found.coef[:, 0] / found.coef[:, 1]
    ends = found.interval(lambda fit: jnp.divide(fit.coef[0], fit.coef[1]), level=0.8)
    np.testing.assert_allclose(ends, np.percentile(ratios, [10, 90]), rtol=1e-12)
    np.testing.assert_allclose(found.standard_error(lambda fit: fit.intercept), found.intercept.std(ddof=1))
    assert found.interval(lambda fit: fit.predict_proba(X[:3])).shape == (3, 2, 2)
    frame = found.to_frame(level=0.5)
    np.testing.assert_array_equal(frame[["lower", "upper"]], found.interval(level=0.5))
    assert "<b>" in repr(found) and "&lt;b&gt;" in found._repr_html_() and "shrunk" in repr(found)


def test_failed_resamples_are_counted_and_left_out(drawn):
    y = np.arange(200) < 2
    with pytest.warns(jl.ConvergenceWarning, match="(?s)of 100 resamples failed.*no row of some class"):
        found = jl.bootstrap(X, y, key=0, n_resamples=100)
    kept = np.array(drawn)[:, :2].any(1)
    assert found.n_failed == (~kept).sum() > 0 and f"{found.n_failed} failed" in repr(found)
    np.testing.assert_allclose(found.interval(), np.percentile(found.coef[kept], [2.5, 97.5], axis=0).T)
    assert (found.selection_frequency == 1).all()

    with pytest.warns(jl.ConvergenceWarning, match="separated"):
        hopeless = jl.bootstrap(X, X[:, 0] > 0, key=0, n_resamples=10, C=np.inf)
    assert "10 failed" in repr(hopeless)
    with pytest.raises(jl.ConvergenceError):
        hopeless.interval()


def test_a_resample_that_lacks_a_level_says_nothing_of_its_weight(drawn):
    with pytest.warns(jl.ConvergenceWarning, match="weight undetermined"):
        found = jl.bootstrap(
            np.c_[X[:, :3], GROUPS < 2], 0.1 + 0.8 * Y, key=0, n_resamples=50, C=np.inf, clusters=GROUPS
        )
    np.testing.assert_array_equal(found.converged, np.array(drawn)[:, :8].any(1))


@pytest.mark.slow
@pytest.mark.parametrize("multiclass", ["softmax", "ovr", "ordinal"])
def test_three_classes(multiclass, drawn):
    y = table(classes=3)[1]
    found = jl.bootstrap(X, y, key=0, n_resamples=3, multiclass=multiclass)
    assert_same_model(found[2], jl.fit(X, y, sample_weight=drawn[2], multiclass=multiclass), 1e-4)
    np.testing.assert_array_equal(found.to_frame()["estimate"], found.fit.coef.ravel())
    assert multiclass == "ordinal" or found.to_frame()["class"].tolist() == [0] * 4 + [1] * 4 + [2] * 4


@pytest.mark.slow
def test_selection_frequencies_under_l1_on_sparse_rows(drawn):
    found = jl.bootstrap(sparse.csr_array(X), Y, key=0, n_resamples=40, C=0.1, subsample=0.5, penalty=jl.penalties.l1)
    model = LogisticRegression(C=0.1, l1_ratio=1, solver="saga", tol=1e-10, max_iter=10_000)
    selected = [model.fit(X[shares > 0], Y[shares > 0], shares[shares > 0]).coef_[0] != 0 for shares in drawn]
    np.testing.assert_array_equal(found.selection_frequency, np.mean(selected, axis=0))
    assert 0 < found.selection_frequency.min() < 0.5 and "not coverage" in repr(found)
    with pytest.warns(UserWarning, match="variability, not coverage"):
        found.interval()


def test_it_can_be_saved(found, tmp_path):
    jl.save(found, tmp_path / "resamples.npz")
    assert repr(jl.load(tmp_path / "resamples.npz")) == repr(found)


@pytest.mark.parametrize(
    ("keywords", "words"),
    [
        ({"clusters": np.zeros(200)}, "single cluster"),
        ({"clusters": Y, "sample_weight": Y, "y": np.arange(200) % 2}, "single cluster"),
        ({"clusters": GROUPS[1:]}, "clusters must have one entry"),
        ({"clusters": np.r_[np.nan, GROUPS[1:]]}, "clusters must be finite"),
        ({"subsample": 1.0}, "subsample must be a fraction"),
        ({"subsample": "half"}, "subsample must be a fraction"),
        ({"subsample": 1e-3}, "keeps 0 of 200"),
        ({"subsample": 0.5, "sample_weight": np.full(200, 1.5), "weights": "frequency"}, "whole numbers"),
        ({"sample_weight": np.full(200, 1 / 200), "weights": "frequency"}, "weights='sampling'"),
        ({"n_resamples": 0}, "n_resamples"),
        ({"n_resamples": 10**9}, "GiB"),
        ({"C": 2.0, "Cs": CS}, "both given"),
        ({"C": CS}, "pass Cs="),
        ({"key": None}, "key must be"),
        ({"key": -1}, "key must not be negative"),
        ({"score_term": lambda z: z.mean() ** 2}, "score_term"),
    ],
)
def test_bad_input_is_refused(keywords, words):
    with pytest.raises((ValueError, TypeError), match=words):
        jl.bootstrap(X, **{"y": Y, "key": 0} | keywords)


def test_bad_summaries_are_refused(found):
    with pytest.raises(ValueError, match="level must be"):
        found.interval(level=95)
    with pytest.raises(TypeError, match="level="):
        found.interval(0.9)
    with pytest.raises(TypeError, match="statistic must hold numbers"):
        found.interval(lambda fit: fit.message)


def test_an_interrupt_ends_the_work(monkeypatch):
    calls, fits = [], Refits.solve

    def interrupted(*arguments):
        calls.append(None)
        if len(calls) == 2:
            raise KeyboardInterrupt
        return fits(*arguments)

    monkeypatch.setattr(Refits, "solve", interrupted)
    with pytest.raises(KeyboardInterrupt):
        jl.bootstrap(X, Y, key=0, n_resamples=10**6)
    assert len(calls) < 20
