"""The scikit-learn estimators."""

import pickle
import warnings
from functools import partial

import jax
import numpy as np
import pandas as pd
import pytest
from reference import assert_optimal, logistic_optimum, table
from scipy import special
from sklearn import config_context, exceptions, linear_model
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.ensemble import BaggingClassifier
from sklearn.feature_selection import RFE, SelectFromModel
from sklearn.model_selection import GridSearchCV, GroupKFold, KFold, ShuffleSplit, TimeSeriesSplit
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

import jlogreg as jl
from jlogreg.sklearn import LogisticRegression, LogisticRegressionCV

X, y = table()
CS = [0.01, 0.1, 1.0, 10.0, 100.0]
PEER = {"solver": "newton-cholesky", "tol": 1e-12}


@pytest.mark.parametrize("classes", [2, 3])
def test_it_stands_in_for_scikit_learns(classes):
    numbers, codes = table(classes=classes)
    frame, labels, weights = pd.DataFrame(numbers, columns=list("abcd")), np.array(list("xyz"))[codes], 1 + codes % 2
    ours = LogisticRegression(C=0.3, tol=1e-13).fit(frame, labels, weights)
    theirs = linear_model.LogisticRegression(C=0.3, **PEER).fit(frame, labels, weights)
    for name in "coef_", "intercept_":
        np.testing.assert_allclose(getattr(ours, name), getattr(theirs, name), atol=1e-6, strict=True)
    for name in "predict_proba", "predict_log_proba", "decision_function":
        np.testing.assert_allclose(getattr(ours, name)(frame), getattr(theirs, name)(frame), atol=1e-6, strict=True)
    assert ours.score(frame, labels) == theirs.score(frame, labels) and ours.fit_.feature_names == tuple("abcd")


def test_no_penalty_is_spelled_as_in_scikit_learn():
    np.testing.assert_array_equal(LogisticRegression(penalty=None).fit(X, y).coef_[0], jl.fit(X, y, C=np.inf).coef)
    with pytest.raises(ValueError, match=r"jl\.penalties"):
        LogisticRegression(penalty="mcp").fit(X, y)


@pytest.mark.parametrize(
    ("spelling", "terms"),
    [
        ({"alpha": 10, "l1_ratio": 1, "solver": "saga", "tol": 0, "random_state": 0, "n_jobs": 2}, {"l1": 1}),
        ({"C": 0.1, "penalty": "l1", "solver": "liblinear", "verbose": 1}, {"l1": 1}),
        ({"C": 0.1, "penalty": "elasticnet", "l1_ratio": 0.3}, {"l1": 0.3, "l2": 0.7}),
    ],
)
def test_scikit_learns_keywords_keep_their_meanings(spelling, terms):
    fit = LogisticRegression(**spelling).fit(X, y).fit_
    assert fit.C == 0.1
    assert_optimal(fit, X, y, **terms)


@pytest.mark.parametrize(
    ("model", "words"),
    [
        (LogisticRegression(C=2, alpha=2), "'alpha' or 'C'"),
        (LogisticRegression(alpha=-1), "alpha must be"),
        (LogisticRegression(solver="adam"), "solver must be"),
        (LogisticRegression(penalty=jl.penalties.l2, l1_ratio=0.5), "L1 ratio"),
        (LogisticRegressionCV(scoring="accuracy", metric="auc"), "metric and scoring"),
        (LogisticRegressionCV(cv="approx_loo", refit=False), "refit=True"),
    ],
)
def test_what_cannot_be_honoured_is_refused_by_name(model, words):
    with pytest.raises(ValueError, match=words):
        model.fit(X, y)


def test_predictions_use_the_weights_as_they_stand():
    fitted, assembled = LogisticRegression().fit(X, y), LogisticRegression(link=jl.links.probit)
    assembled.classes_ = fitted.classes_
    for model, cdf in (fitted, special.expit), (assembled, special.ndtr):
        model.coef_, model.intercept_ = np.array([[1.0, 0, -2, 0]]), np.array([0.5])
        again = pickle.loads(pickle.dumps(model.sparsify()))
        np.testing.assert_allclose(again.predict_proba(X)[:, 1], cdf(X[:, 0] - 2 * X[:, 2] + 0.5))


def test_float32_stays_float32():
    rows = X.astype(np.float32)
    model = LogisticRegression().fit(rows, y)
    assert {model.coef_.dtype, model.intercept_.dtype, model.predict_proba(rows).dtype} == {rows.dtype}


def test_a_warm_start_goes_on_from_the_last_fit():
    model = LogisticRegression(warm_start=True)
    assert model.fit(X, y).n_iter_ > 2 and model.fit(X, y).n_iter_ == 0


@pytest.mark.parametrize("category", [exceptions.ConvergenceWarning, jl.ConvergenceWarning])
def test_a_filter_on_either_warning_catches_ours(category):
    with warnings.catch_warnings(action="ignore"):
        warnings.simplefilter("error", category)
        with pytest.raises(category, match="ran out of iterations"):
            LogisticRegression(max_iter=1).fit(X, y)


def test_rows_match_by_position():
    model = LogisticRegression().fit(pd.DataFrame(X), pd.Series(y, index=np.arange(200)[::-1]))
    np.testing.assert_array_equal(model.coef_, LogisticRegression().fit(X, y).coef_)


def test_a_class_of_weight_zero_keeps_its_column():
    rows, labels = table(classes=3)
    found = LogisticRegression().fit(rows, labels, labels != 1).predict_proba(rows)
    expected = linear_model.LogisticRegression(**PEER).fit(rows[labels != 1], labels[labels != 1]).predict_proba(rows)
    np.testing.assert_allclose(found, np.insert(expected, 1, 0, axis=1), atol=1e-7)


def test_bagging_works_on_a_rare_class():
    labels = np.arange(200) == 0
    bagged = BaggingClassifier(LogisticRegression(), n_estimators=8, random_state=0).fit(X, labels)
    lacking = [one for one, drawn in zip(bagged.estimators_, bagged.estimators_samples_, strict=True) if 0 not in drawn]
    assert lacking and all((one.predict_proba(X) == [1, 0]).all() for one in lacking)
    assert 0 < bagged.predict_proba(X)[:, 1].mean() < 0.02


@pytest.mark.parametrize("penalty", ["l1", jl.penalties.l1])
def test_select_from_model_keeps_every_nonzero_weight(penalty):
    selector = SelectFromModel(LogisticRegression(penalty)).fit(X, y)
    sizes = abs(selector.estimator_.coef_[0])
    assert (selector.get_support() == (sizes > 0)).all() and sizes[sizes > 0].min() < sizes.mean()


@pytest.mark.parametrize("wrap", [CalibratedClassifierCV, OneVsRestClassifier, partial(RFE, n_features_to_select=2)])
def test_meta_estimators_agree_with_scikit_learns(wrap):
    rows, labels = table(classes=3)
    models = LogisticRegression(), linear_model.LogisticRegression(**PEER)
    np.testing.assert_allclose(*(wrap(model).fit(rows, labels).predict_proba(rows) for model in models), atol=1e-5)


def test_an_ordered_categorical_keeps_its_order():
    codes, levels = np.digitize(X[:, 0] + X[:, 1] * X[:, 2], [-0.5, 0.5]), ["low", "mid", "high"]
    grades = pd.Series(pd.Categorical.from_codes(codes, levels, ordered=True))
    model, fit = LogisticRegression(multiclass="ordinal").fit(X, grades), jl.fit(X, codes, multiclass="ordinal")
    assert model.classes_.tolist() == sorted(levels) and (model.predict(X) == np.take(levels, fit.predict(X))).all()
    np.testing.assert_allclose(model.predict_proba(X), fit.predict_proba(X)[:, [2, 0, 1]], atol=1e-5)
    with pytest.raises(ValueError, match="order of its classes"):
        model.fit(X, grades.astype(str))


def steep(z):
    return jax.nn.sigmoid(2 * z)


def test_own_functions_survive_cloning_and_pickling():
    model = pickle.loads(pickle.dumps(clone(LogisticRegression(link=steep, C=0.25)).fit(X, y)))
    np.testing.assert_allclose(model.predict_proba(X), jl.fit(X, y).predict_proba(X), atol=1e-5)
    terms = LogisticRegression(loss=jl.losses.focal(1.5), penalty=2 * jl.penalties.l2)
    again = pickle.loads(pickle.dumps(clone(terms)))
    assert again.loss(0.3, 1.0) == terms.loss(0.3, 1.0) and again.penalty(np.ones(2)) == 2


def test_a_grid_search_over_a_pipeline_agrees_with_scikit_learns():
    found = [
        GridSearchCV(make_pipeline(StandardScaler(), model), {"logisticregression__C": CS}, scoring="neg_log_loss")
        .fit(X, y)
        .cv_results_["mean_test_score"]
        for model in (LogisticRegression(), linear_model.LogisticRegression(**PEER))
    ]
    np.testing.assert_allclose(*found, rtol=1e-4)


@pytest.mark.parametrize("scoring", ["loss", "neg_log_loss"])
@pytest.mark.parametrize(
    ("cv", "groups"),
    [
        (4, None),
        (KFold(4), None),
        (GroupKFold(4), np.arange(200) % 8),
        (ShuffleSplit(5, test_size=0.5, random_state=0), None),
        (TimeSeriesSplit(3), None),
    ],
)
def test_cross_validation_follows_a_splitter(cv, groups, scoring):
    ours = LogisticRegressionCV(Cs=CS, cv=cv, scoring=scoring).fit(X, y, groups=groups)
    theirs = GridSearchCV(linear_model.LogisticRegression(**PEER), {"C": CS}, scoring="neg_log_loss", cv=cv)
    theirs.fit(X, y, groups=groups)
    np.testing.assert_allclose(ours.scores_.mean(0)[0], theirs.cv_results_["mean_test_score"], rtol=1e-4)
    assert theirs.best_params_["C"] == ours.C_
    np.testing.assert_allclose(ours.predict_proba(X), theirs.predict_proba(X), atol=1e-4)


def test_the_one_standard_error_rule_can_be_chosen():
    model = LogisticRegressionCV(Cs=[0.03, 0.06, 0.1, 0.3, 10.0], one_standard_error=True).fit(X, y)
    assert model.C_ == model.cross_validation_.best_C_1se < model.cross_validation_.best_C
    np.testing.assert_allclose(model.coef_[0], jl.fit(X, y, C=model.C_).coef, atol=1e-4)


@pytest.mark.parametrize("scoring", ["loss", "neg_log_loss"])
def test_the_search_covers_l1_ratios_and_keeps_each_folds_path(scoring):
    grid = {"alpha": [30.0, 3.0, 0.3], "l1_ratio": [0.0, 1.0]}
    ours = LogisticRegressionCV(alphas=grid["alpha"], l1_ratios=grid["l1_ratio"], cv=KFold(2), scoring=scoring).fit(
        X, y
    )
    search = GridSearchCV(LogisticRegression(), grid, cv=KFold(2), scoring="neg_log_loss").fit(X, y)
    assert search.best_params_ == {"alpha": ours.alpha_, "l1_ratio": ours.l1_ratio_}
    np.testing.assert_allclose(ours.scores_.mean(0).T.ravel(), search.cv_results_["mean_test_score"], rtol=1e-5)
    np.testing.assert_allclose(
        ours.coefs_paths_[1, 0, 1, 0], np.r_[logistic_optimum(X[:100], y[:100], 1 / 3)], atol=1e-5
    )


def test_metadata_reach_the_splitter_and_the_scorer():
    weights, groups = 1 + np.arange(200) % 3, np.arange(200) % 8
    unrouted = LogisticRegressionCV(Cs=CS, cv=GroupKFold(4), scoring="accuracy").fit(X, y, weights, groups=groups)
    with config_context(enable_metadata_routing=True):
        model = LogisticRegressionCV(Cs=CS, cv=GroupKFold(4), scoring="accuracy").set_fit_request(sample_weight=True)
        routed = make_pipeline(model).fit(X, y, sample_weight=weights, groups=groups)[0]
    np.testing.assert_array_equal(routed.scores_, unrouted.scores_)
    train, test = next(GroupKFold(4).split(X, y, groups))
    alone = LogisticRegression(C=CS[0]).fit(X[train], y[train], weights[train])
    assert routed.scores_[0, 0, 0] == alone.score(X[test], y[test], weights[test])


@pytest.mark.slow
@pytest.mark.parametrize("model", [LogisticRegression(), LogisticRegressionCV()], ids=["one C", "CV"])
def test_scikit_learns_checks(model):
    check_estimator(model, on_skip=None)
