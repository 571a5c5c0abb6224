"""A range of C that suits the data."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jlogreg._compiled.cache import compiled
from jlogreg.boundary.assemble import Task, read_method, read_task
from jlogreg.boundary.keywords import Model, check_count, read_keywords, takes_model
from jlogreg.boundary.limits import check_size
from jlogreg.boundary.precision import Call, run_in
from jlogreg.boundary.sharing import tabulated
from jlogreg.boundary.types import PerRow, Table
from jlogreg.problem.objective import Parameters, Problem
from jlogreg.solvers.derivatives.implicit import without_derivative
from jlogreg.solvers.preconditioner.diagonals import penalty_diagonal, row_diagonal
from jlogreg.solvers.strategy import can_tabulate
from jlogreg.verbs.runtime.fits import fit_at
from jlogreg.verbs.runtime.refits import Refits

_MOST_ROUNDS = 20
_NO_DERIVATIVE = "A grid of Cs has no derivative here. Pass the Cs themselves: from jl.grid, called outside grad."


@takes_model
def grid(X: Table, y: PerRow, size: int = 100, **model: Any) -> np.ndarray | Array:
    """Ascending Cs, evenly spaced in log C, from weights shrunk almost to 0 to weights left almost free.

    Under L1 and its relatives, the first C is where the first penalised weight is about to leave 0.

    Args:
        X, y: As in `fit`.
        size: How many Cs.

    Returns:
        An array of shape `(size,)`.

    Raises:
        ValueError, TypeError: On bad or ambiguous input, naming the argument and the cause.

    >>> len(grid([[0.0], [1.0], [2.0], [3.0]], [0, 1, 0, 1], 5))
    5
    """
    keywords, size = read_keywords(model), check_count("size", size, 1)
    check_size("The grid", (size,), "Use a smaller size.")
    return run_in(keywords.dtype, lambda call: call.returned(grid_of(read_task(X, y, keywords, call), size, call)))


def grid_of(task: Task, size: int, call: Call, refits: Refits | None = None) -> Any:
    """A verb that resamples passes its `refits`, so that the grid needs no program of its own."""
    task = task if call.plain else task._replace(shared=without_derivative(task.shared, _NO_DERIVATIVE))
    problem = task.shared
    xp, share = np if call.plain else jnp, np.linspace(0, 1, size) if size > 1 else np.array([0.5])
    first, span = (np.nan, 0) if problem.penalty.nonsmooth is None else _first_entry(task, size, call, refits)
    low, high = first, first + span
    if not (call.plain and np.isfinite(first)):
        smooth = jax.tree.map(xp.asarray, _log_range(_for_any_loss(problem.first_part(), None, call)))
        low, high = (xp.where(xp.isfinite(first), *ends) for ends in zip((low, high), smooth, strict=True))
    return xp.exp(low + (high - low) * share).astype(call.dtype)


def _for_any_loss(problem: Problem, parameters: Parameters | None, call: Call) -> Problem:
    """With a table of its loss at those parameters, or where scores start, if that spares compiling a program."""
    if not (call.plain and can_tabulate(problem) and (problem.finite_at_zero or problem.ordinal)):
        return problem
    return tabulated(problem, _scores(problem.without_loss(), parameters))


@compiled
def _scores(problem: Problem, parameters: Parameters | None) -> Array:
    if parameters is None:
        return problem.design.scores(problem.origin())
    return problem.scores(problem.from_user(parameters))


def _first_entry(task: Task, size: int, call: Call, refits: Refits | None) -> tuple[Any, Any]:
    """The log C below which the penalty holds its weights at 0, if any, and the length of a useful range above."""
    method = read_method(Model(tol=1e-13 if call.dtype == np.float64 else None), call.dtype)
    xp, margin = np if call.plain else jnp, 1e-7 if call.dtype == np.float64 else 1e-3
    tiny = np.log(np.finfo(call.dtype).tiny) / (8 if call.dtype == np.float64 else 2)
    first = xp.asarray(tiny)
    for _ in range(_MOST_ROUNDS if call.plain else 1):
        # The path's own program fits the null model, which spares compiling another. It skips a C of NaN.
        Cs = xp.where(np.arange(size) == 0, xp.exp(first), np.nan).astype(call.dtype)
        if refits is None:
            null = fit_at(task, method, Cs)
        else:
            null = next(refits._replace(method=method).paths([np.ones(refits.task.n_rows)], Cs))
        parameters = task.padded((xp.asarray(null.coef)[0], xp.asarray(null.intercept)[0]))
        problem = _for_any_loss(task.shared, parameters, call)
        entry, span, moving = map(xp.asarray, _entry(problem, parameters, xp.asarray(first, call.dtype)))
        # Weights that only the smooth part penalises move with C, and move the entry with them.
        if not call.plain or not (moving and np.isfinite(entry) and abs(entry - margin - first) > margin / 2):
            break
        first = entry - margin
    return entry - margin, span


@compiled
def _entry(problem: Problem, null: Parameters, log_C: Array) -> tuple[Array, Array, Array]:
    if problem.one_vs_rest:
        entries, spans, moving = problem.by_class(lambda one, part: _entry(one, part, log_C), null)
        return jnp.nanmin(entries), spans[0], moving.any()
    problem = problem.prepared()
    design, theta, at = problem.design, problem.from_user(null), problem.at(jnp.exp(log_C))
    gradient = design.rmatvec(problem.evaluate_rows(problem.scores(theta))[1])
    selected = ~at.nonsmooth.unaffected(theta)
    held = selected & (problem.at(jnp.exp(log_C)).nonsmooth.signs(theta) == 0)

    def moves(log_C: Array) -> Array:
        one = problem.at(jnp.exp(log_C))
        steps = one.nonsmooth.valid_steps(jnp.full_like(theta, 1 / problem.weights.sum()))
        return (held & (one.nonsmooth.prox(theta - steps * gradient, steps) != theta)).any()

    def halve(_: Array, ends: Array) -> Array:
        return jnp.where(moves(ends.mean()), ends.at[1].set(ends.mean()), ends.at[0].set(ends.mean()))

    limit = np.log(np.finfo(problem.dtype).max) / 2
    low, high = jax.lax.fori_loop(0, 50, halve, jnp.array([-limit, limit], problem.dtype))
    # Columns in smaller units enter later by as much.
    deviations = design.standard_deviation(problem.weights) / problem.units
    counted = held.any(0)[: design.features] & (deviations > 0)
    lag = jnp.where(counted, deviations, 0).max(initial=0) / jnp.where(counted, deviations, np.inf).min(initial=np.inf)
    span = jnp.log(
        jnp.where((~design.empty[: design.features]).sum() > (problem.weights > 0).sum(), 1e2, 1e3)
        * jnp.clip(lag, 1, 1e6)
    )
    moving = (~selected & (at.penalty_diagonal(theta) != 0)).any()
    return jnp.where((low > -limit) & (high < limit), low, np.nan), span, moving


@compiled
def _log_range(problem: Problem) -> tuple[Array, Array]:
    """A weight is half shrunk where the penalty's curvature equals the loss's. Go well beyond that both ways."""
    problem = problem.prepared().at(jnp.ones((), problem.dtype))
    design, weights = problem.design, problem.weights
    # The penalty is probed away from 0, where it may be flat or have a kink.
    point = problem.evaluate(jnp.ones(problem.theta_shape, problem.dtype), _scores(problem, None))
    of_loss = (
        jnp.maximum(abs(row_diagonal(problem.score_hessian(point.scores))).sum(), abs(point.residuals).sum() / 4)
        / problem.n_scores
    )
    square = design.gram_diagonal(weights[None] / weights.sum())[0, : design.features]
    square = jnp.where(design.empty[-1], square, design.standard_deviation(weights) ** 2)
    balance = abs(penalty_diagonal(problem, point.theta)[:, : design.features]).mean(0) / (of_loss * square)
    usable = jnp.isfinite(balance) & (balance > 0)
    # Correlated columns act together, so the low end adds their curvatures up.
    low = 0.02 / jnp.where(usable, 1 / balance, 0).sum()
    # A rare class leaves less curvature at the optimum than there is at the start.
    share = problem.targets @ weights / weights.sum()
    rarity = jnp.clip(2 * problem.n_scores * jnp.minimum(share, 1 - share).min(), 1e-4, 1)
    high = 1e4 / rarity * jnp.where(usable, balance, 0).max(initial=0)
    return jnp.log(jnp.where(usable.any(), low, 1e-4)), jnp.log(jnp.where(usable.any(), high, 1e4))
