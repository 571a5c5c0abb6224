"""What the two estimators share: reading data as scikit-learn does, and predicting from `coef_` and `intercept_`."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple, Self

import numpy as np
from scipy import sparse
from sklearn import get_config
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.metaestimators import available_if
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from jlogreg import links
from jlogreg.boundary.assemble import Schema, features_of
from jlogreg.boundary.caller import warning_as
from jlogreg.boundary.encoding import Column, Encoding
from jlogreg.boundary.frames import label_categories
from jlogreg.boundary.labels import Classes
from jlogreg.boundary.link import read_link
from jlogreg.boundary.precision import call_in
from jlogreg.sklearn._translation import ConvergenceWarning, model_keywords, multiclass_of
from jlogreg.verbs.fitting.verbs import fit, path
from jlogreg.verbs.results import failures
from jlogreg.verbs.results.fit import Fit
from jlogreg.verbs.results.prediction import Predictor

_NEVER = 750.0  # A score this far below another has a probability of 0 in float64.


class Rows(NamedTuple):
    X: Any
    y: np.ndarray
    weights: Any

    def take(self, index: Any) -> Rows:
        return Rows(self.X[index], self.y[index], None if self.weights is None else self.weights[index])


class Solved(NamedTuple):
    """After any axis over the Cs, in the shapes of scikit-learn's attributes."""

    coef: np.ndarray
    intercept: np.ndarray
    n_iter: Any
    fit: Fit | None


class Classifier(ClassifierMixin, BaseEstimator):
    loss: Any
    link: Any
    multiclass: str
    class_weight: Any
    fit_intercept: bool
    n_features_in_: int
    classes_: np.ndarray
    coef_: Any
    intercept_: Any

    def predict(self, X: Any) -> np.ndarray:
        """The likeliest label of each row."""
        positions, undefined = self._predicted(X, lambda predictor, scores: predictor.choices(scores, None))
        if undefined.any():
            raise ValueError("There is no label to predict, since coef_ or intercept_ is NaN.")
        return np.asarray(self.classes_).take(self._order()[positions])

    def predict_proba(self, X: Any) -> np.ndarray:
        """The probability of each of `classes_`."""
        found, dtype = self._predicted(X, lambda predictor, scores: predictor.probabilities(scores)), self._dtype(X)
        return (found[self._order().argsort()] if self.multiclass == "ordinal" else found).T.astype(dtype, copy=False)

    @np.errstate(divide="ignore")
    def predict_log_proba(self, X: Any) -> np.ndarray:
        """The logarithm of `predict_proba`."""
        return np.log(self.predict_proba(X))

    # scikit-learn would read the one score of an ordinal model as that of a binary one.
    @available_if(lambda self: self.multiclass != "ordinal")
    def decision_function(self, X: Any) -> np.ndarray:
        """The scores: `(n,)` for two classes, and `(n, K)` for more."""
        return self._predicted(X, lambda _, scores: scores.T).astype(self._dtype(X), copy=False)

    def sparsify(self) -> Self:
        """Hold `coef_` as a sparse matrix."""
        check_is_fitted(self)
        self.coef_ = sparse.csr_matrix(self.coef_)
        return self

    def densify(self) -> Self:
        """Hold `coef_` as an array again."""
        check_is_fitted(self)
        self.coef_ = self._dense_coef()
        return self

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "coef_")

    def _read(self, X: Any, y: Any, sample_weight: Any) -> Rows:
        """Also sets `classes_`. Rows match by position."""
        categories = label_categories(y)
        X, y = self._validated(X, y=y)
        if y.dtype.kind not in "biu":
            check_classification_targets(y)
        weights = None if sample_weight is None else np.asarray(sample_weight)
        if weights is not None and weights.shape not in ((), y.shape):
            raise ValueError(f"sample_weight has shape {weights.shape}, but y has {y.shape}.")
        if weights is not None and not weights.any():
            raise ValueError("sample_weight is zero in every row.")  # In the words that scikit-learn expects.
        self.classes_ = np.unique(y)
        ordered = self.multiclass == "ordinal" and categories is not None and categories.ordered
        self._levels = (
            [level for level in categories.levels if level in self.classes_] if categories and ordered else None
        )
        return Rows(X, y, weights if weights is None else np.broadcast_to(weights, y.shape))

    def _validated(self, X: Any, **options: Any) -> Any:
        return validate_data(self, X, accept_sparse="csr", **options)

    def _keywords(self, rows: Rows, l1_ratio: Any) -> dict[str, Any]:
        keywords = model_keywords(self, l1_ratio, rows.X, features_of(self._encoding(), self.n_features_in_))
        return keywords | {"sample_weight": rows.weights, "classes": self._levels}

    def _solved(self, rows: Rows, C: Any, l1_ratio: Any, start: tuple[Any, Any] | None = None) -> Solved:
        """A fit, or for several Cs a path. A class with no weight keeps its place, and gets a probability of 0."""
        keywords, present = self._keywords(rows, l1_ratio), self._present(rows)
        if not (present.all() or (self.fit_intercept and self.multiclass != "ordinal")):
            keywords["classes"], present = self.classes_[self._order()], np.ones_like(present)
        if present.sum() == 1 and len(present) > 1:
            nothing = np.zeros((*np.shape(C), 1, self.n_features_in_ + 1))
            return Solved(*_for_all_classes(nothing, present), np.zeros(np.shape(C), np.int32), None)
        with warning_as({failures.ConvergenceWarning: ConvergenceWarning}):
            if np.ndim(C):
                found = path(rows.X, rows.y, C, **keywords)
            else:
                found = fit(rows.X, rows.y, C=C, init=start if present.all() else None, **keywords)
        found = replace(found, schema=replace(found.schema, encoding=self._encoding()))
        coef, intercept = with_class_axis(found.coef, found.intercept, np.ndim(C))
        if not present.all():
            coef, intercept = _for_all_classes(np.concatenate([coef, intercept[..., None]], -1), present)
        return Solved(coef, intercept, found.n_iter, found)

    def _present(self, rows: Rows) -> np.ndarray:
        """Marks the classes that have a row of positive weight."""
        labels = rows.y if rows.weights is None else rows.y[rows.weights != 0]
        factors = self.class_weight if isinstance(self.class_weight, dict) else {}
        weighted = np.array([factors.get(label, 1) != 0 for label in self.classes_.tolist()])
        return weighted & np.isin(self.classes_, labels)

    def _keep(self, solved: Solved, rows: Rows) -> Self:
        dtype = np.float32 if rows.X.dtype == np.float32 else np.float64
        self.coef_, self.intercept_, self.fit_ = solved.coef.astype(dtype), solved.intercept.astype(dtype), solved.fit
        return self

    def _parameters(self) -> tuple[Schema, np.ndarray, np.ndarray]:
        """`coef_` and `intercept_` as they stand, in the library's shapes."""
        count = len(self.classes_)
        schema = Schema(Classes.of(np.arange(count)), None, "binary" if count == 2 else multiclass_of(self), False)
        coef, intercept = np.atleast_2d(self._dense_coef()), np.ravel(self.intercept_)
        if len(coef) != (schema.class_axis or (1,))[0] or len(intercept) not in (1, *schema.intercept_shape):
            raise ValueError(f"coef_ {coef.shape} and intercept_ {intercept.shape} do not fit {count} classes.")
        intercept = np.broadcast_to(intercept, schema.intercept_shape or (1,)).reshape(schema.intercept_shape)
        return schema, coef if schema.class_axis else coef[0], intercept

    def _predicted(self, X: Any, work: Callable[[Predictor, np.ndarray], Any]) -> Any:
        check_is_fitted(self)
        X, (schema, coef, intercept) = self._validated(X, reset=False), self._parameters()
        with call_in() as call:
            if (found := getattr(self, "fit_", None)) is not None:
                link = found.link
            else:
                link = read_link(getattr(self.loss, "link", None) or self.link or links.logit, call.dtype)
            predictor = Predictor(coef, intercept, link, schema, call)
            return work(predictor, predictor.scores(X, None))

    def _order(self) -> np.ndarray:
        """The positions in `classes_`, which is sorted, of the model's classes."""
        levels = getattr(self, "_levels", None)
        return np.arange(len(self.classes_)) if levels is None else np.searchsorted(self.classes_, levels)

    def _dense_coef(self) -> np.ndarray:
        return self.coef_.toarray() if sparse.issparse(self.coef_) else np.asarray(self.coef_)

    def _dtype(self, X: Any) -> Any:
        narrow = getattr(self.coef_, "dtype", None) == np.float32
        return np.float32 if narrow and np.all(getattr(X, "dtypes", getattr(X, "dtype", None)) == np.float32) else float

    def _encoding(self) -> Encoding | None:
        return Encoding(tuple(map(Column, self.feature_names_in_))) if hasattr(self, "feature_names_in_") else None

    def _refuse_unrouted(self, params: dict[str, Any]) -> None:
        if params and not get_config()["enable_metadata_routing"]:
            raise ValueError(f"Passing {sorted(params)} is only supported if enable_metadata_routing=True.")


def with_class_axis(coef: np.ndarray, intercept: np.ndarray, leading: int) -> tuple[np.ndarray, np.ndarray]:
    """From the library's shapes to scikit-learn's, after so many `leading` axes."""
    return coef.reshape(*coef.shape[:leading], -1, coef.shape[-1]), intercept.reshape(*coef.shape[:leading], -1)


def _for_all_classes(theta: np.ndarray, present: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """From the weights and then the intercept of each class that is present, or of the second against the first."""
    if present.sum() == 2:
        theta = np.concatenate([-theta, theta], -2) / 2
    every = theta.mean(-2, keepdims=True).repeat(len(present), -2)  # The best class never scores below the mean.
    every[..., -1] -= _NEVER
    every[..., present, :] = theta
    every = every if len(present) > 2 else np.diff(every, axis=-2)
    return every[..., :-1], every[..., -1]
