"""`fit`, `path` and `trace`."""

from functools import partial
from typing import Any

from jlogreg.boundary.assemble import is_unpenalised, read_C, read_start, read_task
from jlogreg.boundary.keywords import check_count, check_flag, read_keywords, takes_model
from jlogreg.boundary.precision import Call
from jlogreg.boundary.sharding import on_any_mesh
from jlogreg.verbs import programs
from jlogreg.verbs.grid import grid_of
from jlogreg.verbs.progress import watched
from jlogreg.verbs.result import Fit
from jlogreg.verbs.stages import as_fit, bound_method, check_result_size, read_Cs, reported, run_fit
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

    def work(call: Call) -> Fit:
        strength = read_C("C", C, 0, call.dtype)
        task = read_task(X, y, keywords, call, is_unpenalised(strength))
        start = read_start(init, task.schema, task.problem.design.features, call.dtype)
        program = partial(programs.fit, task.problem, C=strength, init=start)
        estimate = watched(program, task.problem, bound_method(keywords, task, call), 1, call, keywords.progress)
        return reported(as_fit(estimate, strength, task, call), task, call)

    return run_fit(keywords, work)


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

    def work(call: Call) -> Fit:
        grid, size = read_Cs(Cs, call)
        task = read_task(X, y, keywords, call, is_unpenalised(grid))
        check_result_size(size, task, "Use fewer Cs.")
        grid = grid_of(task, size, call) if grid is None else grid
        solve = partial(solve_stretches, call=call) if warm_start else partial(programs.path, warm_start=False)
        program = partial(solve, task.problem, Cs=grid)
        estimate = watched(program, task.problem, bound_method(keywords, task, call), size, call, keywords.progress)
        return reported(as_fit(estimate, grid, task, call), task, call)

    return run_fit(keywords, work)


@takes_model
@on_any_mesh
def trace(X: Any, y: Any, *, steps: int, C: Any = 1.0, init: Any = None, **model: Any) -> Fit:
    """Record a solver: the result has a leading axis over the start and each of `steps` steps.

    Stopping early is the point here, so there is no warning; `converged` tells which iterates are optimal.
    Derivatives go through the steps themselves, which needs a fixed learning rate or an optax optimiser.

    >>> trace([[0.0], [1.0], [2.0], [3.0]], [0, 0, 1, 1], steps=2).objective.round(3).tolist()
    [2.773, 1.854, 1.849]
    """
    keywords, steps = read_keywords(model), check_count("steps", steps, 0)

    def work(call: Call) -> Fit:
        strength = read_C("C", C, 0, call.dtype)
        task = read_task(X, y, keywords, call, is_unpenalised(strength))
        check_result_size(steps + 1, task, "Use fewer steps.")
        start = read_start(init, task.schema, task.problem.design.features, call.dtype)
        estimate = programs.trace(task.problem, bound_method(keywords, task, call), strength, start, steps)
        return as_fit(estimate, strength, task, call)

    return run_fit(keywords, work)
