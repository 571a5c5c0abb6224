"""`fit`, `path` and `trace`."""

from typing import Any

from jax.typing import ArrayLike

from jlogreg.boundary.assemble import is_unpenalised, read_C, read_start, read_task
from jlogreg.boundary.keywords import check_count, check_flag, read_keywords, takes_model
from jlogreg.boundary.precision import Call
from jlogreg.boundary.sharding import on_any_mesh
from jlogreg.boundary.types import Grid, PerRow, Table
from jlogreg.verbs.fitting.grid import grid_of
from jlogreg.verbs.results.fit import Fit
from jlogreg.verbs.runtime import programs
from jlogreg.verbs.runtime.fits import fit_at
from jlogreg.verbs.runtime.stages import as_fit, bound_method, check_result_size, read_Cs, reported, run_fit


@takes_model
@on_any_mesh
def fit(
    X: Table, y: PerRow, *, C: ArrayLike = 1.0, init: Fit | tuple[ArrayLike, ArrayLike] | None = None, **model: Any
) -> Fit:
    """Minimise `sum(sample_weight * loss(X coef + intercept + offset, y)) + penalty(coef) / C`.

    Args:
        X: `(n, p)`: an array, a pandas or Polars frame, or a SciPy sparse matrix, in any units.
        y: `(n,)` labels, or probabilities: `(n,)` of the positive class, or `(n, K)`.
        C: The inverse strength of the penalty; `inf` for none.
        init: Where to start instead of 0: a `Fit`, or `(coef, intercept)`.

    Returns:
        A `Fit`, whose `coef` is `(p,)`, or `(K, p)` for softmax and one-vs-rest. If its optimum was not verified, a
        plain call gives a `ConvergenceWarning`; under a transformation, read `status`.

    Raises:
        ValueError, TypeError: On bad or ambiguous input, naming the argument and the cause.

    >>> fit([[0.0], [1.0], [2.0], [3.0]], ["no", "no", "yes", "yes"]).predict([[0.5], [2.5]]).tolist()
    ['no', 'yes']
    """
    keywords = read_keywords(model)

    def work(call: Call) -> Fit:
        strength = read_C("C", C, 0, call.dtype)
        task = read_task(X, y, keywords, call, is_unpenalised(strength))
        start = read_start(init, task.schema, task.problem.design.features, call.dtype)
        estimate = fit_at(task, bound_method(keywords, task, call), strength, start, show=keywords.progress)
        return reported(as_fit(estimate, strength, task, call), task, call)

    return run_fit(keywords, work)


@takes_model
@on_any_mesh
def path(X: Table, y: PerRow, Cs: Grid = 100, *, warm_start: bool = True, **model: Any) -> Fit:
    """Fit at every C.

    Args:
        X, y: As in `fit`.
        Cs: The values of C, in any order, or how many to ask `grid` for.
        warm_start: Whether each fit starts from its neighbours. If not, it starts from 0, like `vmap` of `fit`.

    Returns:
        A `Fit` with a leading axis over `Cs`, in the order given. `path[i]` is one fit.

    Raises:
        ValueError, TypeError: On bad or ambiguous input, naming the argument and the cause.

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
        method = bound_method(keywords, task, call)
        estimate = fit_at(task, method, grid, warm=bool(warm_start), show=keywords.progress)
        return reported(as_fit(estimate, grid, task, call), task, call)

    return run_fit(keywords, work)


@takes_model
@on_any_mesh
def trace(
    X: Table,
    y: PerRow,
    *,
    steps: int,
    C: ArrayLike = 1.0,
    init: Fit | tuple[ArrayLike, ArrayLike] | None = None,
    **model: Any,
) -> Fit:
    """Record a solver's iterates.

    Derivatives go through the steps themselves, which needs a fixed learning rate or an optax optimiser.

    Args:
        X, y, C, init: As in `fit`.
        steps: How many steps to take, whether or not the optimum is reached before.

    Returns:
        A `Fit` with a leading axis of `steps + 1`: the start and each step. Stopping early is the point here, so there
        is no warning; `converged` tells which iterates are optimal.

    Raises:
        ValueError, TypeError: On bad or ambiguous input, naming the argument and the cause.

    >>> trace([[0.0], [1.0], [2.0], [3.0]], [0, 0, 1, 1], steps=2).objective.round(3).tolist()
    [2.773, 1.854, 1.849]
    """
    keywords, steps = read_keywords(model), check_count("steps", steps, 0)

    def work(call: Call) -> Fit:
        strength = read_C("C", C, 0, call.dtype)
        task = read_task(X, y, keywords, call, is_unpenalised(strength))
        check_result_size(steps + 1, task, "Use fewer steps.")
        start = read_start(init, task.schema, task.problem.design.features, call.dtype)
        method = bound_method(keywords, task, call)
        strategy = programs.strategy_for(task.problem, method, (), far=start is not None)
        estimate = programs.trace(task.problem, method, strategy, strength, start, steps)
        return as_fit(call.returned(estimate) if call.plain else estimate, strength, task, call)

    return run_fit(keywords, work)
