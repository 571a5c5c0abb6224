"""The small-sample sandwich, against R's clubSandwich and against its definition."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from matplotlib import pyplot
from numpy.testing import assert_allclose
from reference import table
from scipy import special, stats

import jlogreg as jl

ROWS, TABLES = (pd.read_csv(Path(__file__).parent / "data" / f"{name}.csv") for name in ("clustered", "club_sandwich"))
X, y, CLUSTERS = ROWS[["x", "level", "few"]], ROWS["y"], ROWS["cluster"]
MARKED = ROWS[["x", "small", "large"]]


def columns(found):
    return np.c_[found.se, found.dof, found.p, found.ci]


def club_sandwich(model):
    return TABLES[TABLES["model"] == model].drop(columns="model").to_numpy()


@pytest.mark.parametrize(
    ("model", "options"),
    [
        ("logit", {"y": y}),
        ("trials", {"y": ROWS["hits"] / ROWS["trials"], "sample_weight": ROWS["trials"]}),
        pytest.param("probit", {"y": y, "link": jl.links.probit}, marks=pytest.mark.slow),
        pytest.param("squares", {"y": y, "loss": jl.losses.least_squares}, marks=pytest.mark.slow),
    ],
)
def test_the_default_is_club_sandwichs_cr2(model, options):
    found = jl.infer(X, clusters=CLUSTERS, **options)
    assert found.cov_type == "cr2" and "dof" in found.to_frame()
    assert_allclose(columns(found), club_sandwich(model), rtol=2e-5)


@pytest.mark.parametrize("cov", [None, "sandwich"])
def test_a_term_that_one_cluster_decides_has_no_error(cov):
    found = jl.infer(MARKED, y, clusters=CLUSTERS, cov=cov)
    assert np.isnan(np.c_[found.se, found.p, found.ci]).all(1).tolist() == [False, False, True, True]
    assert "errors of 'small', 'large'" in repr(found) and np.isfinite(found.estimate).all()
    lower = found.predict_interval(MARKED).lower[:, 1]
    np.testing.assert_array_equal(np.isnan(lower), MARKED["small"] + MARKED["large"] > 0)
    axes = jl.plot.coefficients(found)
    assert [text.get_text() for text in axes.texts] == ["no interval"] * 2
    pyplot.close(axes.figure)
    with pytest.raises(ValueError, match="too few clusters"):
        found.wald_test(["x", "small"])
    if cov is None:
        assert_allclose(columns(found)[:2], club_sandwich("marked")[:2], rtol=2e-5)


def test_a_count_is_that_many_rows_of_its_cluster():
    copies = np.arange(len(y)) % 3
    found = jl.infer(X, y, clusters=CLUSTERS, sample_weight=copies)
    repeated = (part.to_numpy().repeat(copies, 0) for part in (X, y))
    assert_allclose(
        columns(found), columns(jl.infer(*repeated, clusters=CLUSTERS.to_numpy().repeat(copies))), rtol=2e-5
    )


def test_joint_tests_and_predictions_allow_for_few_clusters():
    found = jl.infer(X, y, clusters=CLUSTERS)
    assert found.wald_test("few").p == pytest.approx(found.p[3])
    joint = found.wald_test(["x", "level"])
    dof = found.dof[1:3].min()
    assert joint.p == pytest.approx(stats.f.sf(joint.statistic * (dof - 1) / (2 * dof), 2, dof - 1))
    # With the columns measured from a row, the intercept is that row's score, and has its exact interval.
    for row in 0, 45, 299:
        exact = jl.infer(X - X.iloc[row], y, clusters=CLUSTERS).ci[0]
        ends = found.predict_interval(X.iloc[[row]])
        width = special.logit(ends.upper[0, 1]) - special.logit(ends.lower[0, 1])
        assert 0.9 < width / (exact[1] - exact[0]) < 2.5


@pytest.mark.slow
def test_softmax_scales_each_clusters_gradient_by_its_leverage():
    rows, labels = table(300, 3, 3)
    found, peer = jl.infer(rows, labels, clusters=CLUSTERS), sm.MNLogit(labels, sm.add_constant(rows))
    at, effects = found.estimate.ravel(), []
    root = np.linalg.cholesky(np.linalg.inv(-peer.hessian(at)))
    for cluster in range(1, 17):
        own = (cluster == CLUSTERS).to_numpy()
        A, p = peer.exog[own], found.fit.predict_proba(rows[own])[:, 1:]
        information = sum(np.kron(np.diag(q) - np.outer(q, q), np.outer(a, a)) for a, q in zip(A, p, strict=True))
        sizes, axes = np.linalg.eigh(np.eye(8) - root.T @ information @ root)
        effects.append(root @ (axes / sizes**0.5) @ axes.T @ root.T @ peer.score_obs(at)[own].sum(0))
    assert_allclose(found.cov, np.transpose(effects) @ effects, rtol=1e-6, atol=1e-10)
    assert found.dof.shape == (2, 4) and (found.dof > 3).all() and (found.dof < 15).all()


def test_a_true_null_in_three_clusters_is_seldom_rejected():
    rng, clusters, rejected = np.random.default_rng(5), np.arange(300) // 10, np.zeros(2)
    for _ in range(150):
        rows = np.c_[rng.normal(size=(300, 2)), clusters < 3]
        labels = rows[:, 0] + rng.logistic(size=300) > 0
        rejected += [jl.infer(rows, labels, clusters=clusters, cov=cov).p[-1] < 0.05 for cov in (None, "sandwich")]
    assert rejected[0] <= 12 < 20 <= rejected[1]


def test_dates_and_periods_name_clusters_and_folds():
    days = pd.Series(pd.Timestamp("2020-01-01") + pd.to_timedelta(CLUSTERS, unit="D"))
    expected = jl.infer(X, y, clusters=CLUSTERS).se
    for ids in days, days.dt.date, days.dt.to_period("D"), days.dt.tz_localize("UTC"), pd.cut(CLUSTERS, range(17)):
        assert_allclose(jl.infer(X, y, clusters=ids).se, expected)
        with pytest.raises(ValueError, match=r"clusters .*missing.*row 7"):
            jl.infer(X, y, clusters=ids.mask(ids.index == 7))
    Cs = [1e-3, 1.0, 1e3]
    folds = jl.cross_validate(X, y, Cs, folds=days.dt.to_period("W"))
    assert_allclose(folds.scores, jl.cross_validate(X, y, Cs, folds=(CLUSTERS + 2) // 7).scores)


def test_the_bootstrap_widens_its_intervals_for_few_clusters():
    found = jl.bootstrap(X[["x"]], y, key=0, n_resamples=2000, C=np.inf, clusters=np.arange(300) % 10)
    reach = np.diff(found.interval()[0]) / 2 / found.standard_error()
    assert reach == pytest.approx(stats.t.ppf(0.975, 9) * (10 / 9) ** 0.5, rel=0.08)
