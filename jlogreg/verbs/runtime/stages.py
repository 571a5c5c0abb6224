"""What every verb does before and after its compiled program."""

import numbers
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import jax
import numpy as np

from jlogreg.boundary import limits
from jlogreg.boundary.arrays import namespace
from jlogreg.boundary.assemble import Task, check_solver, read_C, read_method
from jlogreg.boundary.caller import warn
from jlogreg.boundary.keywords import Model, check_count
from jlogreg.boundary.precision import Call, run_in
from jlogreg.solvers.interface import Method
from jlogreg.solvers.status import Status
from jlogreg.verbs.results.failures import ConvergenceWarning, locate_non_finite
from jlogreg.verbs.results.fit import Fit, with_unrounded
from jlogreg.verbs.runtime import programs


def read_Cs(Cs: Any, call: Call) -> tuple[Any, int]:
    """The Cs, or None if only their number was given, and that number."""
    if isinstance(Cs, numbers.Integral):
        return None, check_count("Cs", Cs, 1)
    Cs = read_C("Cs", Cs, 1, call.dtype)
    return Cs, len(Cs)


def check_result_size(fits: int, task: Task, cure: str) -> None:
    limits.check_size("The result", (fits, *task.schema.class_axis, task.problem.design.shape[1]), cure)


def bound_method(keywords: Model, task: Task, call: Call) -> Method:
    method = read_method(keywords, call.dtype)
    check_solver(method.solver, task.problem)
    return replace(method, solver=method.solver._staged(lambda: programs.outline(task.shared, method)))


def as_fit(estimate: programs.Estimate, C: Any, task: Task, call: Call) -> Fit:
    coef, intercept, objective, status, counts, gap = estimate

    def per_fit(shared: Any, shape: tuple[int, ...]) -> Any:
        return namespace(shared, status).broadcast_to(shared, status.shape + shape) if status.ndim else shared

    link = jax.tree.map(lambda leaf: per_fit(leaf, np.shape(leaf)), task.link)
    C, link = call.returned((per_fit(C, ()), link)) if call.plain else (per_fit(C, ()), link)
    n_iter, products, factorisations = (counts[..., i] for i in range(3))
    return Fit(coef, intercept, C, objective, status, n_iter, link, task.schema, products, factorisations, gap)


def run_fit(keywords: Model, work: Callable[[Call], Fit]) -> Fit:
    """`work(call)`, with its result in the caller's precision."""

    def rounded(call: Call) -> tuple[Fit, Any]:
        fit = work(call)
        if call.dtype == call.result_dtype:
            return fit, None
        return call.returned(fit), (fit.coef, fit.intercept)

    return with_unrounded(*run_in(keywords.dtype, rounded))


def reported(result: Fit, task: Task, call: Call, advice: str = "") -> Fit:
    """Warn, in a plain call, unless every fit converged."""
    if not call.plain or not result.status.any():
        return result
    message = result.message + advice
    if task.absent:
        message += f" No row of positive weight has the classes {task.absent}: leave them out of classes=."
    broken = result.status == Status.NOT_FINITE
    if broken.any() and isinstance(task.problem.weights, np.ndarray):
        failed = result[int(broken.argmax())] if broken.ndim else result
        if task.problem.one_vs_rest:
            candidates = [
                (task.problem.of_class(k), pair)
                for k, pair in enumerate(zip(failed.coef, failed.intercept, strict=True))
            ]
        else:
            candidates = [(task.problem, (failed.coef, failed.intercept))]
        message += locate_non_finite(candidates)
    warn(message, ConvergenceWarning)
    return result
