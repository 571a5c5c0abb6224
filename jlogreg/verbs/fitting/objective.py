"""The objective as a plain function, for users' own derivatives and loops."""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jlogreg._compiled.cache import compiled
from jlogreg.boundary.assemble import is_unpenalised, read_C, read_data, read_parameters, with_functions
from jlogreg.boundary.keywords import read_keywords, takes_model
from jlogreg.boundary.precision import Call, call_in, run_in
from jlogreg.boundary.tracing import in_dtype
from jlogreg.boundary.types import PerRow, Table
from jlogreg.problem.objective import Problem


@takes_model
def objective(X: Table, y: PerRow, *, C: ArrayLike = 1.0, **model: Any) -> Callable[[Any, Any], Any]:
    """The function `(coef, intercept) -> scalar` that `fit` minimises.

    Args:
        X, y, C: As in `fit`.

    Returns:
        A differentiable function of arguments shaped like those of a `Fit`. It is infinite outside any bounds. Without
        an intercept, it ignores that argument.

    Raises:
        ValueError, TypeError: On bad or ambiguous input, naming the argument and the cause.

    >>> cost = objective([[0.0], [1.0]], [0, 1])
    >>> round(float(cost([0.0], 0.0)), 4)
    1.3863
    """
    keywords = read_keywords(model)
    with call_in(keywords.dtype) as call:
        C = read_C("C", C, 0, call.dtype)
        data = read_data(X, y, keywords, call, is_unpenalised(C))
        with_functions(data, keywords, call)  # A faulty function is refused now, not at the first call.

    def evaluate(coef: Any, intercept: Any) -> Any:
        def work(call: Call) -> Any:
            task = with_functions(data._replace(problem=in_dtype(data.problem, call.dtype)), keywords, call)
            features = task.problem.design.features
            parameters = read_parameters(
                "(coef, intercept)", coef, intercept, schema=task.schema, features=features, dtype=call.dtype
            )
            return call.returned(_value(task.problem, C.astype(call.dtype), parameters))[()]

        return run_in(keywords.dtype, work)

    return evaluate


@compiled
def _value(problem: Problem, C: Array, parameters: tuple[Array, Array]) -> Array:
    def of(one: Problem, parameters: tuple[Array, Array]) -> Array:
        one = one.prepared().at(C)
        value = one.value(one.from_user(parameters))
        if one.bounds is not None:
            value += jnp.where((parameters[0] < one.bounds[0]) | (parameters[0] > one.bounds[1]), jnp.inf, 0).max()
        return jnp.where(one.valid, value, jnp.nan)

    return problem.by_class(of, parameters).sum() if problem.one_vs_rest else of(problem, parameters)
