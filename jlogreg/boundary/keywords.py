"""The model keywords that every verb takes, declared once."""

import difflib
import inspect
import numbers
import reprlib
from collections.abc import Callable
from dataclasses import dataclass, fields
from typing import Any

import numpy as np

from jlogreg import penalties

MULTICLASS = ("softmax", "ovr", "ordinal")


@dataclass(frozen=True)
class Model:
    """Model keywords:
    link: From score to probability: one of `jl.links`, or any function `z -> p`. Default: logit.
    loss: A function `(z, y) -> scalar` of one row, or one of `jl.losses`. Default: the likelihood under `link`.
    row_data: A pytree of arrays with one entry per row. The loss is then `(z, y, row)`.
    score_term: A smooth function of all the scores, `z -> scalar`, added to the objective.
    penalty: One of `jl.penalties`, or any smooth function `coef -> scalar`. It is divided by C.
    bounds: `(lower, upper)` on `coef`: each a number or one per feature, in order or by name; infinite where free.
    solver: One of `jl.solvers`, or any optax optimiser. Default: Newton's method.
    multiclass: "softmax", "ovr" (a model per class against the rest) or "ordinal". Two classes need none of them.
    classes: The labels in order; the last of two is the positive one. Default: sorted, or a categorical's order.
    sample_weight: One weight per row. A weight of 3 equals three copies of the row, and 0 equals no row.
    class_weight: "balanced", or a dict from label to weight.
    weights: What a weight means to resampling and errors: "frequency" (that many rows) or "sampling" (one unit).
        Default: whole numbers count rows, except that a fold keeps each row whole; fractions are sampling weights.
    offset: Added to the scores: `(n,)`, or `(n, K)` for K classes. Predictions then need one too.
    fit_intercept: Whether there is an intercept. It is never penalised.
    standardize: Penalise as if each column had weighted standard deviation 1; report on the original scale.
    tol: Bounds the estimated relative gap of the objective. Default: 1e-8 in float64, 1e-5 in float32.
    max_iter: The most steps to take. Default: 300 for Newton's method, 10,000 for the others.
    progress: Whether long work in a plain call shows a bar.
    dtype: float64 or float32. Default: float64. Under `jit`, `grad` or `vmap`, results have the caller's dtype.
    """

    link: Any = None
    loss: Any = None
    row_data: Any = None
    score_term: Any = None
    penalty: Any = penalties.l2
    bounds: Any = None
    solver: Any = None
    multiclass: str = "softmax"
    classes: Any = None
    sample_weight: Any = None
    class_weight: Any = None
    weights: str | None = None
    offset: Any = None
    fit_intercept: bool = True
    standardize: bool = False
    tol: Any = None
    max_iter: Any = None
    progress: bool = True
    dtype: Any = None


_NAMES = [field.name for field in fields(Model)]


def read_keywords(given: dict[str, Any]) -> Model:
    for name in given:
        if name not in _NAMES:
            close = difflib.get_close_matches(name, _NAMES, 1)
            hint = f"Did you mean {close[0]!r}?" if close else f"The model keywords are {', '.join(_NAMES)}."
            raise TypeError(f"Unknown keyword {name!r}. {hint}")
    model = Model(**given)
    check_choice("multiclass", model.multiclass, MULTICLASS)
    if model.weights is not None:
        check_choice("weights", model.weights, ("frequency", "sampling"), " Weights themselves go in sample_weight=.")
    check_flag("fit_intercept", model.fit_intercept)
    check_flag("standardize", model.standardize)
    check_flag("progress", model.progress)
    return model


def check_choice(name: str, value: Any, choices: tuple[str, ...], hint: str = "") -> None:
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"{name} must be one of {choices}, but it is {reprlib.repr(value)}.{hint}")


def check_flag(name: str, value: Any) -> None:
    if not isinstance(value, bool | np.bool_):
        raise TypeError(f"{name} must be True or False, but it is {value!r}.")


def check_count(name: str, value: Any, least: int) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Real) or value % 1 != 0:
        raise TypeError(f"{name} must be a whole number, but it is {value!r}.")
    if value < least:
        raise ValueError(f"{name} must be at least {least}, but it is {value}.")
    return int(value)  # type: ignore[call-overload]


def takes_model[Verb: Callable[..., Any]](verb: Verb) -> Verb:
    """Show the keywords behind a verb's `**model` in `help` and in tab completion."""
    signature = inspect.signature(verb)
    own = [parameter for parameter in signature.parameters.values() if parameter.kind is not parameter.VAR_KEYWORD]
    shared = [
        inspect.Parameter(field.name, inspect.Parameter.KEYWORD_ONLY, default=field.default) for field in fields(Model)
    ]
    verb.__signature__ = signature.replace(parameters=own + shared)  # type: ignore[attr-defined]
    verb.__doc__ = f"{inspect.cleandoc(verb.__doc__ or '')}\n\n{Model.__doc__}"
    return verb
