"""The scikit-learn estimators."""

import pickle

import jax
import numpy as np
import pandas as pd
import pytest
from reference import table
from sklearn import linear_model
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV, GroupKFold, KFold, ShuffleSplit, TimeSeriesSplit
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
        LogisticRegression(penalty="elasticnet").fit(X, y)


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


@pytest.mark.parametrize(("cv", "groups"), [(4, None), (KFold(4), None), (GroupKFold(4), np.arange(200) % 8)])
def test_cross_validation_follows_a_splitter(cv, groups):
    ours = LogisticRegressionCV(Cs=CS, cv=cv).fit(X, y, groups=groups)
    theirs = GridSearchCV(linear_model.LogisticRegression(**PEER), {"C": CS}, scoring="neg_log_loss", cv=cv)
    theirs.fit(X, y, groups=groups)
    np.testing.assert_allclose(ours.scores_.mean(0), -theirs.cv_results_["mean_test_score"], rtol=1e-4)
    assert theirs.best_params_["C"] == ours.C_
    np.testing.assert_allclose(ours.predict_proba(X), theirs.predict_proba(X), atol=1e-4)


def test_the_one_standard_error_rule_can_be_chosen():
    model = LogisticRegressionCV(Cs=[0.03, 0.06, 0.1, 0.3, 10.0], one_standard_error=True).fit(X, y)
    assert model.C_ == model.cross_validation_.best_C_1se < model.cross_validation_.best_C
    np.testing.assert_allclose(model.coef_[0], jl.fit(X, y, C=model.C_).coef, atol=1e-4)


@pytest.mark.parametrize("cv", [ShuffleSplit(5, test_size=0.5, random_state=0), TimeSeriesSplit(3)])
def test_splits_that_are_not_folds_are_refused(cv):
    with pytest.raises(ValueError, match="GridSearchCV"):
        LogisticRegressionCV(cv=cv).fit(X, y)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::jlogreg.GridEdgeWarning")
@pytest.mark.parametrize("model", [LogisticRegression(), LogisticRegressionCV()], ids=["one C", "CV"])
def test_scikit_learns_checks(model):
    check_estimator(model, on_skip=None)
