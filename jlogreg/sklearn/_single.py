"""`LogisticRegression`."""

from typing import Any, Self

import numpy as np

from jlogreg.sklearn._base import Classifier
from jlogreg.sklearn._translation import inverse


class LogisticRegression(Classifier):
    """`jl.fit` as a classifier. It takes the parameters of scikit-learn's class, and the library's own keywords.

    Args:
        penalty: "auto" follows `l1_ratio`. Otherwise "l2", "l1", "elasticnet", None, or any of the library's.
        C, alpha: The inverse strength of the penalty, or the strength. Give one.
        solver: Each of scikit-learn's names means Newton's method. Otherwise one of `jl.solvers`, or from optax.
        tol: Under Newton's method it can only tighten the library's default, to its square.
        warm_start: Whether to start from `coef_` and `intercept_`.
        multi_class: "ovr" means `multiclass="ovr"`.
        dual, intercept_scaling, random_state, n_jobs, verbose: They steer only scikit-learn's solvers, and do nothing.
        loss, link, multiclass, class_weight, fit_intercept, bounds, standardize, max_iter: As in `jl.fit`.

    Attributes:
        coef_, intercept_: `(1, p)` and `(1,)` for two classes, and `(K, p)` and `(K,)` for more. They predict.
        classes_: The labels, sorted.
        n_iter_: `(1,)`
        fit_: The `Fit` of the classes that have weight.

    >>> LogisticRegression(C=10.0).fit([[0.0], [1.0], [2.0], [3.0]], [0, 0, 1, 1]).predict([[2.5]]).tolist()
    [1]
    """

    def __init__(
        self,
        penalty: Any = "auto",
        *,
        C: float = 1.0,
        alpha: float | None = None,
        l1_ratio: float | None = 0.0,
        loss: Any = None,
        link: Any = None,
        solver: Any = None,
        multiclass: str = "softmax",
        class_weight: Any = None,
        fit_intercept: bool = True,
        bounds: Any = None,
        standardize: bool = False,
        tol: float | None = None,
        max_iter: int | None = None,
        warm_start: bool = False,
        multi_class: str = "auto",
        dual: bool = False,
        intercept_scaling: float = 1.0,
        random_state: Any = None,
        n_jobs: int | None = None,
        verbose: int = 0,
    ) -> None:
        self.penalty, self.C, self.alpha, self.l1_ratio, self.warm_start = penalty, C, alpha, l1_ratio, warm_start
        self.loss, self.link, self.solver, self.multiclass, self.multi_class = (
            loss,
            link,
            solver,
            multiclass,
            multi_class,
        )
        self.class_weight, self.fit_intercept, self.bounds = class_weight, fit_intercept, bounds
        self.standardize, self.tol, self.max_iter, self.dual = standardize, tol, max_iter, dual
        self.intercept_scaling, self.random_state = intercept_scaling, random_state
        self.n_jobs, self.verbose = n_jobs, verbose

    def fit(self, X: Any, y: Any, sample_weight: Any = None, **params: Any) -> Self:
        """Fit the model, and return the estimator."""
        self._refuse_unrouted(params)
        if params:
            raise TypeError(f"fit has no use for {sorted(params)}.")
        if self.alpha is not None and self.C != 1:
            raise ValueError("You must set either 'alpha' or 'C', which is its inverse, but not both.")
        C = np.inf if self.penalty is None else self.C if self.alpha is None else inverse("alpha", self.alpha)
        if np.ndim(C):
            raise ValueError("C or alpha must be one number. For several, use LogisticRegressionCV or jl.path.")
        start = (
            self._parameters()[1:] if self.warm_start and hasattr(self, "classes_") and hasattr(self, "coef_") else None
        )
        rows = self._read(X, y, sample_weight)
        solved = self._solved(rows, C, self.l1_ratio, start)
        self.n_iter_ = np.atleast_1d(solved.n_iter)
        return self._keep(solved, rows)
