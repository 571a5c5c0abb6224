"""Saved files must open for ever, so never write those in the version_* folders again.

They describe one trial: 10 of 40 got well in the control arm, and 20 of 40 with the drug.
"""

from pathlib import Path

import numpy as np
import pandas as pd

import jlogreg as jl

ARMS = pd.DataFrame({"arm": ["drug", "control"]})
SHARES = [[0.5, 0.5], [0.75, 0.25]]


def sample(name, version=1):
    result = jl.load(Path(__file__).with_name(f"version_{version}") / f"{name}.npz")
    assert repr(result) and result._repr_html_() and len(result.to_frame())
    return result


def test_fit():
    fit = sample("fit")
    assert fit.link.name == "probit" and fit.classes.tolist() == ["ill", "well"] and fit.feature_names == ("arm[drug]",)
    np.testing.assert_allclose(fit.check().predict_proba(ARMS), SHARES, atol=1e-8)


def test_inference():
    table = sample("inference")
    np.testing.assert_allclose(table.odds_ratios().estimate, [1 / 3, 3])
    np.testing.assert_allclose(table.se[1] ** 2, 1 / 30 + 1 / 10 + 1 / 20 + 1 / 20)
    np.testing.assert_allclose(table.predict_interval(ARMS).estimate, SHARES)


def test_cross_validation():
    found = sample("cross_validation")
    assert found.best_C == 1000 and found.scores.shape == (2, 3)
    np.testing.assert_allclose(found.mean[-1], -np.mean(np.sum(SHARES * np.log(SHARES), axis=1)), atol=1e-6)


def test_bootstrap():
    found = sample("bootstrap")
    low, high = found.interval(lambda fit: fit.predict_proba(ARMS)[1, 1])
    assert len(found) == 20 and 0.1 < low < 0.25 < high < 0.45


def test_separation_without_those_whom_the_drug_cured():
    found = sample("separation")
    assert found.kind == "quasi-complete" and found.features == ("arm[drug]",) and found.rows.sum() == 20


def test_version_2_has_intervals_as_labels():
    fit = sample("fit", 2)
    assert fit.classes.tolist() == [pd.Interval(-1, 0), pd.Interval(0, 1)]
    np.testing.assert_allclose(fit.predict_proba(ARMS), SHARES, atol=1e-8)
    assert len(sample("bootstrap", 2)) == 20 and sample("separation", 2).rows.sum() == 20


def test_version_2_with_eight_control_clusters_and_one_for_the_drug():
    table = sample("inference", 2)
    np.testing.assert_allclose(table.dof, [7, np.nan])
    assert np.isnan(table.predict_interval(ARMS).lower[:, 1]).tolist() == [True, False]


def test_version_2_marks_leave_one_out():
    found = sample("cross_validation", 2)
    assert found.refitted.shape == (80, 10) and found.trusted[found.best_index]


def test_version_1_keeps_both_features_of_a_column_of_two_levels():
    path = sample("cross_validation").path
    assert path.feature_names == ("arm[control]", "arm[drug]")
    np.testing.assert_allclose(path.predict_proba(ARMS)[-1], SHARES, atol=1e-3)


def test_version_3_records_the_work_of_the_solver():
    path = sample("path", 3)
    np.testing.assert_allclose(path.predict_proba(ARMS)[-1], SHARES, atol=1e-6)
    assert (path.n_factorizations > 0).all() and (path.n_hessian_products > 0).all() and (path.gap < 1e-6).all()
    assert sample("fit", 2).gap is None and sample("cross_validation").path[0].n_hessian_products is None
