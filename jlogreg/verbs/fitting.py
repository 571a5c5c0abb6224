"""`fit`, `path` and `trace`."""

import numbers
from functools import partial
from typing import Any

import jax
import numpy as np

from jlogreg.boundary import limits
from jlogreg.boundary.arrays import namespace
from jlogreg.boundary.assemble import Task, read_C, read_method, read_start, read_task
from jlogreg.boundary.keywords import Model, check_count, check_flag, read_keywords, takes_model
from jlogreg.boundary.precision import Call, call_in
from jlogreg.boundary.sharding import on_any_mesh
from jlogreg.solvers.driver import Method
from jlogreg.solvers.status import Status
from jlogreg.verbs import programs
from jlogreg.verbs.grid import grid_of
from jlogreg.verbs.progress import watched
from jlogreg.verbs.report import ConvergenceWarning, locate_non_finite, warn
from jlogreg.verbs.result import Fit


@takes_model
@on_any_mesh
def fit(X: Any, y: Any, *, C: Any = 1.0, init: Any = None, **model: Any) -> Fit:
    """Minimise `sum(sample_weight * loss(X coef + intercept + offset, y)) + penalty(coef) / C`.

    `C=inf` means no penalty. `init`, a `Fit` or `(coef, intercept)`, is where to start instead of 0.

    >>> fit([[0.0], [1.0], [2.0], [3.0]], ["no", "no", "yes", "yes"]).predict([[0.5], [2.5]]).tolist()
    ['no', 'yes']
    """
    keywords = read_keywords(model)
    with call_in(keywords.dtype) as call:
        C, task = read_C("C", C, 0, call.dtype), read_task(X, y, keywords, call)
        start = read_start(init, task.schema, task.problem.design.features, call.dtype)
        program = partial(programs.fit, task.problem, C=C, init=start, ovr=task.schema.multiclass == "ovr")
        estimate = watched(program, task.problem, _method(keywords, task, call), 1, call, keywords.progress)
        return _reported(_result(estimate, C, task, call), task, call)


@takes_model
@on_any_mesh
def path(X: Any, y: Any, Cs: Any = 100, *, warm_start: bool = True, **model: Any) -> Fit:
    """Fit at every C. The result has a leading axis over `Cs`, in the order given, and `path[i]` is a `Fit`.

    An integer `Cs` asks `grid` for that many. `warm_start=False` starts each fit from 0, like `vmap` of `fit`.

    >>> path([[0.0], [1.0], [2.0], [3.0]], [0, 0, 1, 1], [0.01, 1.0, 100.0]).coef.round(2).ravel().tolist()
    [0.02, 0.96, 5.65]
    """
    keywords = read_keywords(model)
    check_flag("warm_start", warm_start)
    with call_in(keywords.dtype) as call:
        counted = isinstance(Cs, numbers.Integral)
        Cs = check_count("Cs", Cs, 1) if counted else read_C("Cs", Cs, 1, call.dtype)
        task = read_task(X, y, keywords, call)
        _check_size(Cs if counted else len(Cs), task, "Use fewer Cs.")
        Cs = grid_of(task, Cs, call) if counted else Cs
        ovr = task.schema.multiclass == "ovr"
        program = partial(programs.path, task.problem, Cs=Cs, ovr=ovr, warm_start=bool(warm_start))
        estimate = watched(program, task.problem, _method(keywords, task, call), len(Cs), call, keywords.progress)
        return _reported(_result(estimate, Cs, task, call), task, call)


@takes_model
@on_any_mesh
def trace(X: Any, y: Any, *, steps: int, C: Any = 1.0, init: Any = None, **model: Any) -> Fit:
    """Record a solver: the result has a leading axis over the start and each of `steps` steps.

    Stopping early is the point here, so there is no warning; `converged` tells which iterates are optimal.

    >>> trace([[0.0], [1.0], [2.0], [3.0]], [0, 0, 1, 1], steps=2).objective.round(3).tolist()
    [2.773, 1.854, 1.849]
    """
    keywords, steps = read_keywords(model), check_count("steps", steps, 0)
    with call_in(keywords.dtype) as call:
        C, task = read_C("C", C, 0, call.dtype), read_task(X, y, keywords, call)
        _check_size(steps + 1, task, "Use fewer steps.")
        start = read_start(init, task.schema, task.problem.design.features, call.dtype)
        ovr = task.schema.multiclass == "ovr"
        return _result(programs.trace(task.problem, _method(keywords, task, call), C, start, ovr, steps), C, task, call)


def _check_size(lanes: int, task: Task, cure: str) -> None:
    limits.check_size("The result", (lanes, *task.schema.class_axis, task.problem.design.shape[1]), cure)


def _method(keywords: Model, task: Task, call: Call) -> Method:
    method = read_method(keywords, call.dtype)
    solver = method.solver
    return method._replace(
        solver=solver.bind(
            lambda: programs.one_lane(task.problem, task.schema.multiclass == "ovr", solver.second_order)
        )
    )


def _result(estimate: programs.Estimate, C: Any, task: Task, call: Call) -> Fit:
    coef, intercept, objective, status, n_iter = estimate

    def per_lane(shared: Any, shape: tuple[int, ...]) -> Any:
        return namespace(shared, status).broadcast_to(shared, status.shape + shape) if status.ndim else shared

    link = jax.tree.map(lambda leaf: per_lane(leaf, np.shape(leaf)), task.link)
    return call.returned(Fit(coef, intercept, per_lane(C, ()), objective, status, n_iter, link, task.schema))


def _reported(result: Fit, task: Task, call: Call, advice: str = "") -> Fit:
    """Warn, in a plain call, unless every lane converged."""
    if not call.plain or not result.status.any():
        return result
    message = result.message + advice
    if task.absent:
        message += f" No row of positive weight has the classes {task.absent}: leave them out of classes=."
    broken = result.status == Status.NOT_FINITE
    if broken.any() and isinstance(task.problem.weights, np.ndarray):
        lane = result[int(broken.argmax())] if broken.ndim else result
        if task.schema.multiclass == "ovr":
            candidates = [
                (task.problem.of_class(k), pair) for k, pair in enumerate(zip(lane.coef, lane.intercept, strict=True))
            ]
        else:
            candidates = [(task.problem, (lane.coef, lane.intercept))]
        message += locate_non_finite(candidates)
    warn(message, ConvergenceWarning)
    return result
