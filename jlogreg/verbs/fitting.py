"""`fit`, `path` and `trace`."""

from functools import partial
from typing import Any

from jlogreg.boundary.assemble import read_C, read_start, read_task
from jlogreg.boundary.keywords import check_count, check_flag, read_keywords, takes_model
from jlogreg.boundary.precision import call_in
from jlogreg.boundary.sharding import on_any_mesh
from jlogreg.verbs import programs
from jlogreg.verbs.grid import grid_of
from jlogreg.verbs.progress import watched
from jlogreg.verbs.result import Fit
from jlogreg.verbs.stages import as_fit, bound_method, check_result_size, read_Cs, reported
from jlogreg.verbs.stretches import solve_stretches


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
        program = partial(programs.fit, task.problem, C=C, init=start)
        estimate = watched(program, task.problem, bound_method(keywords, task, call), 1, call, keywords.progress)
        return reported(as_fit(estimate, C, task, call), task, call)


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
        (Cs, size), task = read_Cs(Cs, call), read_task(X, y, keywords, call)
        check_result_size(size, task, "Use fewer Cs.")
        Cs = grid_of(task, size, call) if Cs is None else Cs
        solve = partial(solve_stretches, call=call) if warm_start else partial(programs.path, warm_start=False)
        program = partial(solve, task.problem, Cs=Cs)
        estimate = watched(program, task.problem, bound_method(keywords, task, call), len(Cs), call, keywords.progress)
        return reported(as_fit(estimate, Cs, task, call), task, call)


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
        check_result_size(steps + 1, task, "Use fewer steps.")
        start = read_start(init, task.schema, task.problem.design.features, call.dtype)
        estimate = programs.trace(task.problem, bound_method(keywords, task, call), C, start, steps)
        return as_fit(estimate, C, task, call)
