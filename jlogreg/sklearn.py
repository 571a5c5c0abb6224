"""`fit` and `cross_validate` as scikit-learn classifiers. This module needs the `sklearn` extra."""

from dataclasses import replace
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.model_selection import check_cv
from sklearn.utils.metaestimators import available_if
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from jlogreg import penalties
from jlogreg._named import NamedPenalty
from jlogreg.boundary.assemble import features_of
from jlogreg.boundary.encoding import Column, Encoding
from jlogreg.boundary.frames import check_aligned
from jlogreg.boundary.keywords import check_choice, check_flag
from jlogreg.boundary.penalty import ordered_bounds
from jlogreg.verbs.cross_validation.verb import cross_validate
from jlogreg.verbs.fitting.verbs import fit

__all__ = ["LogisticRegression", "LogisticRegressionCV"]


class _Classifier(ClassifierMixin, BaseEstimator):
    multiclass: str
    n_features_in_: int

    def predict(self, X: Any) -> np.ndarray:
        """The likeliest label of each row."""
        X = self._read_rows(X)
        return self.fit_.predict(X)

    def predict_proba(self, X: Any) -> np.ndarray:
        """The probability of each of `classes_`."""
        X = self._read_rows(X)
        return self.fit_.predict_proba(X)

    @np.errstate(divide="ignore")
    def predict_log_proba(self, X: Any) -> np.ndarray:
        """The logarithm of `predict_proba`."""
        return np.log(self.predict_proba(X))

    # scikit-learn would read the one score of an ordinal model as that of a binary one.
    @available_if(lambda self: self.multiclass != "ordinal")
    def decision_function(self, X: Any) -> np.ndarray:
        """The scores: `(n,)` for two classes, and `(n, K)` for more."""
        X = self._read_rows(X)
        return self.fit_.decision_function(X)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "fit_")

    def _read_table(self, X: Any, y: Any, sample_weight: Any, groups: Any = None) -> tuple[Any, np.ndarray]:
        check_aligned(X=X, y=y, sample_weight=sample_weight, groups=groups)
        if sample_weight is not None and not np.asarray(sample_weight).any():
            raise ValueError("sample_weight is zero in every row.")  # In the words that scikit-learn expects.
        X, y = validate_data(self, X, y, accept_sparse="csr")
        check_classification_targets(y)
        return X, y

    def _read_rows(self, X: Any) -> Any:
        check_is_fitted(self)
        return validate_data(self, X, accept_sparse="csr", reset=False)

    def _keywords(self) -> dict[str, Any]:
        keywords = self.get_params(deep=False)
        if isinstance(keywords["penalty"], str):
            check_choice("penalty", keywords["penalty"], ("l2", "l1"), " Others are objects: see jl.penalties.")
            keywords["penalty"] = getattr(penalties, keywords["penalty"])
        # The verbs get an array, so options by name are put in order here.
        features = features_of(self._encoding(), self.n_features_in_)
        if isinstance(keywords["penalty"], NamedPenalty):
            keywords["penalty"] = keywords["penalty"].on(features)
        if keywords["bounds"] is not None:
            keywords["bounds"] = ordered_bounds(keywords["bounds"], features)
        return keywords

    def _encoding(self) -> Encoding | None:
        return Encoding(tuple(map(Column, self.feature_names_in_))) if hasattr(self, "feature_names_in_") else None

    def _fit(self, X: Any, y: Any, **keywords: Any) -> Self:
        if keywords["tol"] is None and keywords["solver"] is None:
            keywords["tol"] = 1e-13  # scikit-learn asks that weights and repeated rows agree to seven digits.
        result = fit(X, y, **keywords)
        result = replace(result, schema=replace(result.schema, encoding=self._encoding()))
        self.fit_, self.classes_, self.n_iter_ = result, result.classes, np.atleast_1d(result.n_iter)
        self.coef_, self.intercept_ = np.atleast_2d(result.coef), np.atleast_1d(result.intercept)
        return self


class LogisticRegression(_Classifier):
    """`jl.fit` as a classifier. The parameters are its keywords; `penalty` may also be "l2", "l1" or None.

    Attributes:
        coef_, intercept_: `(1, p)` and `(1,)` for two classes, and `(K, p)` and `(K,)` for more.
        classes_: The labels, sorted.
        fit_: The `Fit`, which makes the predictions.

    >>> LogisticRegression(C=10.0).fit([[0.0], [1.0], [2.0], [3.0]], [0, 0, 1, 1]).predict([[2.5]]).tolist()
    [1]
    """

    def __init__(
        self,
        *,
        C: float = 1.0,
        loss: Any = None,
        link: Any = None,
        penalty: Any = "l2",
        solver: Any = None,
        multiclass: str = "softmax",
        class_weight: Any = None,
        fit_intercept: bool = True,
        bounds: Any = None,
        standardize: bool = False,
        tol: float | None = None,
        max_iter: int | None = None,
    ) -> None:
        self.C, self.loss, self.link, self.penalty, self.solver = C, loss, link, penalty, solver
        self.multiclass, self.class_weight, self.fit_intercept = multiclass, class_weight, fit_intercept
        self.bounds, self.standardize, self.tol, self.max_iter = bounds, standardize, tol, max_iter

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit the model, and return the estimator."""
        X, y = self._read_table(X, y, sample_weight)
        keywords = self._keywords()
        if self.penalty is None:
            keywords |= {"C": np.inf, "penalty": penalties.l2}
        return self._fit(X, y, sample_weight=sample_weight, **keywords)


class LogisticRegressionCV(_Classifier):
    """`jl.cross_validate` as a classifier, which ends as `LogisticRegression` at the chosen C would.

    `cv` is a count of stratified folds, "approx_loo", or any splitter that holds each row out at most once and trains
    on all the others. `one_standard_error=True` chooses the smallest C within a standard error of the best score.
    The other parameters are the keywords of `jl.cross_validate`; `penalty` may also be "l2" or "l1".

    Attributes:
        C_, Cs_: The chosen C, and all that were tried.
        scores_: The held-out `metric`, folds by Cs.
        cross_validation_: The whole result, for `jl.plot`.
        coef_, intercept_, classes_, fit_: As in `LogisticRegression`.
    """

    def __init__(
        self,
        *,
        Cs: Any = 100,
        cv: Any = 5,
        metric: Any = None,
        one_standard_error: bool = False,
        loss: Any = None,
        link: Any = None,
        penalty: Any = "l2",
        solver: Any = None,
        multiclass: str = "softmax",
        class_weight: Any = None,
        fit_intercept: bool = True,
        bounds: Any = None,
        standardize: bool = False,
        tol: float | None = None,
        max_iter: int | None = None,
    ) -> None:
        self.Cs, self.cv, self.metric, self.one_standard_error = Cs, cv, metric, one_standard_error
        self.loss, self.link, self.penalty, self.solver = loss, link, penalty, solver
        self.multiclass, self.class_weight, self.fit_intercept = multiclass, class_weight, fit_intercept
        self.bounds, self.standardize, self.tol, self.max_iter = bounds, standardize, tol, max_iter

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """Choose C, and return the estimator. Rows that share one of `groups` are held out together."""
        check_flag("one_standard_error", self.one_standard_error)
        X, y = self._read_table(X, y, sample_weight, groups)
        keywords = self._keywords() | {"sample_weight": sample_weight}
        Cs, cv, metric, cautious = map(keywords.pop, ("Cs", "cv", "metric", "one_standard_error"))
        # With a count, scikit-learn's splitter would ignore the groups.
        if not (isinstance(cv, str) or (isinstance(cv, int | np.integer) and groups is not None)):
            cv, groups = _fold_ids(check_cv(cv, y, classifier=True).split(X, y, groups), len(y)), None
        found = cross_validate(X, y, Cs, folds=cv, groups=groups, metric=metric, **keywords)
        self.cross_validation_, self.scores_, self.Cs_ = found, found.scores, found.Cs
        self.C_ = found.best_C_1se if cautious else found.best_C
        return self._fit(X, y, C=self.C_, **keywords)


def _fold_ids(splits: Any, rows: int) -> np.ndarray:
    ids = np.full(rows, -1)
    for fold, (train, test) in enumerate(splits):
        every = np.arange(rows)
        if (ids[test] >= 0).any() or not np.array_equal(np.sort(np.r_[every[train], every[test]]), every):
            raise ValueError(
                "cv must hold each row out at most once, and train on all the others. "
                "For other splits, use GridSearchCV with LogisticRegression."
            )
        ids[test] = fold
    return ids
