from dataclasses import replace

import numpy as np
import pytest
from matplotlib import pyplot as plt
from matplotlib.collections import PolyCollection
from reference import table
from scipy import special, stats
from sklearn import metrics as peer
from sklearn.calibration import calibration_curve

import jlogreg as jl

X, Y = table()
CS = np.array([1.0, 0.01, 100.0, 0.1])
W = np.random.default_rng(2).uniform(0.2, 3, 200)


@pytest.fixture(autouse=True)
def draw_and_close_figures():
    yield
    for number in plt.get_fignums():
        plt.figure(number).canvas.draw()
    plt.close("all")


@pytest.fixture(scope="module")
def cv():
    return jl.cross_validate(X, Y, CS, out_of_fold=True)


def entries(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


def test_cross_validation_shows_both_scores_and_both_choices(cv):
    ax, order = jl.plot.cross_validation(replace(cv, metric="$cost_{")), CS.argsort()
    points, _, (bars,) = ax.containers[0]
    np.testing.assert_allclose(points.get_xydata().astype(float), np.c_[CS, cv.mean][order])
    np.testing.assert_allclose(np.ptp(bars.get_segments(), axis=1)[:, 1], 2 * cv.standard_error[order])
    np.testing.assert_array_equal(ax.lines[1].get_ydata(), cv.training[order])
    assert [line.get_xdata()[0] for line in ax.lines[-2:]] == [cv.best_C, cv.best_C_1se]
    assert ax.get_ylabel() == "$cost_{" and ax.get_xscale() == "log"


def test_failed_and_infinite_Cs_are_set_apart(cv):
    Cs = np.array([1.0, 0.01, np.inf, 0.1])
    odd = replace(cv, path=replace(cv.path, C=Cs), converged=cv.converged & (Cs != 1), mean=cv.mean + 50 * (Cs == 1))
    ax = jl.plot.cross_validation(odd)
    assert ax.get_ylim()[1] < 1 and "not converged (1 of 4 Cs)" in entries(ax)
    assert ax.get_xticklabels()[-1].get_text() == "\N{INFINITY}"


def test_roc_matches_scikit_learn_with_ties_and_weights(cv):
    coarse = X.round()
    ax = jl.plot.roc({"_$a$": cv.best, "folds": cv}, coarse, Y, sample_weight=W)
    scores = cv.best.decision_function(coarse), cv.out_of_fold[cv.best_index]
    for line, z in zip(ax.lines[1:], scores, strict=True):
        np.testing.assert_allclose(line.get_data(), peer.roc_curve(Y, z, sample_weight=W, drop_intermediate=False)[:2])
    assert entries(ax)[0] == f"_$a$ (AUC {peer.roc_auc_score(Y, scores[0], sample_weight=W):.3f})"
    assert entries(jl.plot.roc(cv.best, X, Y, label=0)) == entries(jl.plot.roc(cv.best, X, Y))


def test_calibration_matches_scikit_learn(cv):
    ax = jl.plot.calibration(cv, X, Y, bins=5)
    p = special.expit(cv.out_of_fold[cv.best_index])
    observed, predicted = calibration_curve(Y, p, n_bins=5, strategy="quantile")
    np.testing.assert_allclose(ax.lines[1].get_data(), [predicted, observed])
    wilson = [stats.binomtest(round(40 * share), 40).proportion_ci(method="wilson") for share in observed]
    np.testing.assert_allclose(np.array(ax.collections[0].get_segments())[:, :, 1], wilson, atol=1e-6)
    assert len(jl.plot.calibration(cv.best, 0 * X, Y).lines[1].get_xdata()) == 1


def test_bands_on_the_path():
    found = jl.bootstrap(X, Y, key=0, n_resamples=20, Cs=CS)
    ax = jl.plot.path(found, level=0.8)
    bands = [item.get_paths()[0].vertices for item in ax.collections if isinstance(item, PolyCollection)]
    for j, corners in enumerate(bands):
        expected = np.percentile(found.coef[:, 3, j], [10, 90])
        np.testing.assert_allclose(np.unique(corners[corners[:, 0] == 0.1, 1]), expected)
    assert len(bands) == 4 and entries(ax) == ["80% bands from 20 resamples"]
    assert "not coverage" in entries(jl.plot.path(replace(found, selects=True)))[0]


@pytest.mark.slow
def test_an_ordinal_lasso_path():
    grades = np.array(["low", "mid", "top"])[np.digitize(2 * X[:, 2] - X[:, 0] + W, [1, 2.5])]
    path = jl.path(X, grades, 20, multiclass="ordinal", penalty=jl.penalties.l1, classes=["low", "mid", "top"])
    ax = jl.plot.path(path, max_labels=2)
    assert ax.get_title() == "from low towards top"
    assert [line.get_label() for line in ax.lines[:2]] == ["x2", "x0"]
    assert ax.child_axes[0].get_xticklabels()[0].get_text() == "0"
    p = path[-1].predict_proba(X)
    expected = [
        f"{name} (AUC {peer.roc_auc_score(grades == name, p[:, k]):.3f})" for k, name in enumerate(path.classes)
    ]
    assert entries(jl.plot.roc(path[-1], X, grades)) == expected


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda cv: jl.plot.cross_validation(cv.path), "jl.cross_validate"),
        (lambda cv: jl.plot.roc(cv.path, X, Y), "Choose one"),
        (lambda cv: jl.plot.roc(cv.best, X[Y == 1], Y[Y == 1]), "both in and out"),
        (lambda cv: jl.plot.roc(cv.best, X, Y + 1), "not in classes"),
        (lambda cv: jl.plot.roc(cv.best, X, Y, label=2), "label must be"),
        (lambda cv: jl.plot.roc(cv, X[:9], Y[:9]), "9 rows"),
        (lambda cv: jl.plot.roc(replace(cv, out_of_fold=None), X, Y), "out_of_fold=True"),
        (lambda cv: jl.plot.calibration(cv, X, Y, bins=0), "bins"),
    ],
)
def test_bad_input_is_refused_before_a_figure_opens(cv, call, words):
    with pytest.raises((ValueError, TypeError), match=words):
        call(cv)
    assert not plt.get_fignums()
