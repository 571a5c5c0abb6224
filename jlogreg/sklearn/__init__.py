"""`fit` and `cross_validate` as scikit-learn classifiers, with its keywords. This module needs the `sklearn` extra."""

from jlogreg.sklearn._cross_validated import LogisticRegressionCV
from jlogreg.sklearn._single import LogisticRegression
from jlogreg.sklearn._translation import ConvergenceWarning

__all__ = ["ConvergenceWarning", "LogisticRegression", "LogisticRegressionCV"]
