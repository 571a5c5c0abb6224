"""scikit-learn's keywords, and its warning, in the library's terms."""

import numbers
from typing import Any

import numpy as np
from sklearn import exceptions

from jlogreg import penalties
from jlogreg._named import Features, NamedPenalty
from jlogreg.boundary.caller import warn
from jlogreg.boundary.keywords import check_choice
from jlogreg.boundary.penalty import ordered_bounds
from jlogreg.verbs.results import failures

_SOLVERS = "auto", "lbfgs", "liblinear", "newton-cd", "newton-cd-gram", "newton-cg", "newton-cholesky", "sag", "saga"
_TIGHTEST, _LOOSEST = 1e-13, 1e-8  # As the library's `tol`.
_SMALL = 2**16  # Entries of X, up to which the tightest costs nothing that one would notice.


class ConvergenceWarning(failures.ConvergenceWarning, exceptions.ConvergenceWarning):
    """What the estimators warn with. A filter on either library's `ConvergenceWarning` catches it."""


def model_keywords(estimator: Any, l1_ratio: Any, X: Any, features: Features) -> dict[str, Any]:
    """The verbs get an array, so options by name are put in order here."""
    penalty, bounds, solver, tol = (
        _penalty(estimator.penalty, l1_ratio),
        estimator.bounds,
        estimator.solver,
        estimator.tol,
    )
    if isinstance(solver, str):
        check_choice("solver", solver, _SOLVERS, " Others are objects: see jl.solvers.")
    if solver is None or isinstance(solver, str):
        solver, tol = None, _gap(tol, X.size <= _SMALL)
    check_choice("multi_class", estimator.multi_class, ("auto", "multinomial", "ovr"))
    same = {name: getattr(estimator, name) for name in ("loss", "link", "class_weight", "fit_intercept", "standardize")}
    return same | {
        "penalty": penalty.on(features) if isinstance(penalty, NamedPenalty) else penalty,
        "bounds": None if bounds is None else ordered_bounds(bounds, features),
        "multiclass": multiclass_of(estimator),
        "solver": solver,
        "tol": tol,
        "max_iter": estimator.max_iter,
    }


def multiclass_of(estimator: Any) -> str:
    if estimator.multi_class == "ovr" and estimator.multiclass == "ordinal":
        raise ValueError("multi_class='ovr' and multiclass='ordinal' disagree. Give only one.")
    return "ovr" if estimator.multi_class == "ovr" else estimator.multiclass


@np.errstate(divide="ignore")
def inverse(name: str, values: Any) -> Any:
    """Between C and alpha."""
    try:
        array = np.asarray(values, float)
    except (TypeError, ValueError) as error:
        raise TypeError(f"{name} must be numeric, but it is {values!r}.") from error
    if not (array >= 0).all() or (name.startswith("alpha") and np.isinf(array).any()):
        raise ValueError(f"{name} must be finite and at least 0, but it is {values!r}.")
    return 1 / array


def _penalty(penalty: Any, l1_ratio: Any) -> Any:
    if not (penalty is None or isinstance(penalty, str)):
        if l1_ratio:
            raise ValueError("An L1 ratio goes only with a penalty by name. Use jl.penalties.elastic_net in your sum.")
        return penalty
    if penalty is not None:
        check_choice("penalty", penalty, ("auto", "l2", "l1", "elasticnet"), " Others are objects: see jl.penalties.")
    if penalty == "elasticnet" and l1_ratio is None:
        raise ValueError("penalty='elasticnet' needs an L1 ratio between 0 and 1.")
    ratio = ratio_of(penalty, l1_ratio)
    if l1_ratio and l1_ratio != ratio:
        warn(f"The L1 ratio {l1_ratio} is ignored, since penalty={penalty!r}. Leave penalty out.")
    return penalties.l2 if ratio == 0 else penalties.l1 if ratio == 1 else penalties.elastic_net(ratio)


def ratio_of(penalty: Any, l1_ratio: Any) -> Any:
    """The L1 ratio that is in effect."""
    return (l1_ratio or 0.0) if penalty in ("auto", "elasticnet") else float(penalty == "l1")


def _gap(tol: Any, small: bool) -> float:
    """scikit-learn's `tol` bounds the gradient, and the gap goes as its square. Our default is the loosest."""
    if tol is not None and not (isinstance(tol, numbers.Real) and float(tol) >= 0):
        raise ValueError(f"tol must be a number of at least 0, but it is {tol!r}.")
    # scikit-learn asks that weights and repeated rows agree to seven digits.
    return _TIGHTEST if small else _LOOSEST if tol is None else float(np.clip(float(tol) ** 2, _TIGHTEST, _LOOSEST))
