"""A range of C that suits the data."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jlogreg.boundary.assemble import Task, read_task
from jlogreg.boundary.keywords import check_count, read_keywords, takes_model
from jlogreg.boundary.limits import check_size
from jlogreg.boundary.precision import Call, call_in
from jlogreg.problem.objective import Problem
from jlogreg.solvers.preconditioner import curvature_at


@takes_model
def grid(X: Any, y: Any, size: int = 100, **model: Any) -> Any:
    """Ascending Cs, evenly spaced in log C, from weights shrunk almost to 0 to weights left almost free.

    >>> len(grid([[0.0], [1.0], [2.0], [3.0]], [0, 1, 0, 1], 5))
    5
    """
    keywords, size = read_keywords(model), check_count("size", size, 1)
    check_size("The grid", (size,), "Use a smaller size.")
    with call_in(keywords.dtype) as call:
        return grid_of(read_task(X, y, keywords, call), size, call)


def grid_of(task: Task, size: int, call: Call) -> Any:
    problem = task.problem.of_class(0) if task.schema.multiclass == "ovr" else task.problem
    low, high = call.returned(_log_range(jax.lax.stop_gradient(problem) if not call.plain else problem))
    share = np.linspace(0, 1, size) if size > 1 else np.array([0.5])
    return (np if call.plain else jnp).exp(low + (high - low) * share).astype(call.dtype)


@jax.jit
def _log_range(problem: Problem) -> tuple[Array, Array]:
    """A weight is half shrunk where the penalty's curvature equals the loss's. Go well beyond that both ways."""
    problem = problem.prepared().at(jnp.ones((), problem.dtype))
    # The penalty is probed away from 0, where it may be flat or have a kink.
    point = problem.evaluate(jnp.ones(problem.theta_shape, problem.dtype), jnp.zeros_like(problem.targets))
    curvature = curvature_at(problem, point, problem.row_curvature(point.scores))
    of_loss = jnp.maximum(abs(curvature.rows).sum(), abs(point.residuals).sum() / 4) / problem.n_scores
    spread = problem.design.spread(problem.weights) ** 2
    square = problem.weights @ problem.design.matrix[:, :-1] ** 2 / problem.weights.sum()
    balance = abs(curvature.penalty[:, :-1]).mean(0) / (of_loss * jnp.where(problem.design.empty[-1], square, spread))
    usable = jnp.isfinite(balance) & (balance > 0)
    # Correlated columns act together, so the low end adds their curvatures up.
    low = 0.02 / jnp.where(usable, 1 / balance, 0).sum()
    # A rare class leaves less curvature at the optimum than there is at the start.
    share = problem.targets @ problem.weights / problem.weights.sum()
    rarity = jnp.clip(2 * problem.n_scores * jnp.minimum(share, 1 - share).min(), 1e-4, 1)
    high = 1e4 / rarity * jnp.where(usable, balance, 0).max(initial=0)
    return jnp.log(jnp.where(usable.any(), low, 1e-4)), jnp.log(jnp.where(usable.any(), high, 1e4))
