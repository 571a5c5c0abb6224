"""The parts of the Hessian that are formed: its diagonals at every point, and its blocks for a preconditioner."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jlogreg.problem.dense import Dense
from jlogreg.problem.objective import Operator, Point, Problem
from jlogreg.problem.ordinal import Thresholds
from jlogreg.solvers.plan import MOST_PROBES, plan


class Curvature(NamedTuple):
    """Diagonals of the Hessian's two parts at one point."""

    rows: Array  # (m, n)
    penalty: Array  # (m, p + 1)
    mass: Array  # An estimate of the total size of `rows`.


def curvature_at(problem: Problem, point: Point, of_rows: Operator) -> Curvature:
    (m, width), layout = problem.theta_shape, plan(problem)
    rows = _diagonal(of_rows, np.arange(problem.n_scores)[:, None], point.scores)
    pattern = np.zeros((1, 1), int) if problem.penalty.separable else np.arange(m * width).reshape(m, width)
    of_penalty = _diagonal(problem.penalty_curvature(point.theta), pattern, point.theta)
    sizes = rows
    if rows_are_lazy(problem):
        sizes = of_rows(jnp.broadcast_to((-1) ** np.arange(m, dtype=problem.dtype)[:, None], rows.shape))
    return Curvature(rows, of_penalty, layout.stride * abs(problem.design.thin(sizes)).sum())


def of_score_term(problem: Problem, point: Point) -> Array | float:
    """The mean of the diagonal of the score term's Hessian, by Hutchinson's estimate. The loss may have none."""
    if problem.score_term is None:
        return 0.0
    signs: Any = np.random.default_rng(0).choice([-1, 1], point.scores.shape).astype(problem.dtype)
    return abs((signs * problem.score_curvature(point.scores, jnp.zeros_like)(signs)).mean())


def rows_are_lazy(problem: Problem) -> bool:
    """Whether only a build needs the rows' diagonal, which takes a product for each class."""
    return problem.softmax and problem.convex and plan(problem).blocks > 1


def _diagonal(operator: Operator, pattern: np.ndarray, like: Array) -> Array:
    """An operator's diagonal, exact if entries that share a probe do not interact."""
    count = min(pattern.size, MOST_PROBES)
    if count == 1:
        return operator(jnp.ones_like(like))
    probes = (pattern % count == np.arange(count)[:, None, None]).astype(like.dtype)

    def part(probe: Array) -> Array:
        return probe * operator(jnp.broadcast_to(probe, like.shape))

    if like.size < 2**12:
        return jax.vmap(part)(probes).sum(0)
    return jax.lax.scan(lambda total, probe: (total + part(probe), None), jnp.zeros_like(like), probes)[0]


def loss_blocks(problem: Problem, point: Point, now: Curvature, exact: Any) -> tuple[Array, Array]:
    """The blocks of the loss's Hessian, and the total curvature of the rows behind them."""
    layout, design, (m, width), rows = plan(problem), problem.design, problem.theta_shape, now.rows
    if layout.size == 1:
        squares = design.squares(rows)
        if problem.smooth and design.in_blocks and width > design.shape[0]:
            squares = _in_step_with(now.penalty, squares)
        return squares.reshape(-1, 1, 1), rows.sum()
    if isinstance(design, Thresholds):
        return design.hessian(problem.row_curvature(point.scores))[None], rows.sum()
    weights = rows
    if layout.blocks < m:
        of_rows, units = problem.row_curvature(point.scores), jnp.eye(m, dtype=problem.dtype)
        weights = jax.vmap(lambda unit: of_rows(jnp.broadcast_to(unit[:, None], rows.shape)))(units)
        weights = (weights if problem.score_term is None else weights.at[np.diag_indices(m)].set(rows))[
            np.triu_indices(m)
        ]

    def on_sample() -> tuple[Array, Array]:
        assert isinstance(design, Dense)
        sample = design.thin(weights)
        unit = jnp.maximum(abs(sample).max(), np.finfo(problem.dtype).tiny ** 0.5)  # Keeps float32 in range.
        grams = design.sample_gram(sample / unit) * (unit * layout.stride)
        return grams, layout.stride * design.thin(rows).sum()

    def on_all_rows() -> tuple[Array, Array]:
        return design.gram(weights), rows.sum()

    grams, mass = jax.lax.cond(exact, on_all_rows, on_sample) if layout.rough and exact is not True else on_all_rows()
    if layout.blocks < m:
        pair = np.zeros((m, m), int)
        pair[np.triu_indices(m)] = np.arange(len(weights))
        grams = grams[np.maximum(pair, pair.T)].transpose(0, 2, 1, 3)
    return grams.reshape(layout.blocks, layout.size, layout.size), mass


def _in_step_with(penalty: Array, diagonal: Array) -> Array:
    """Make a wide table's diagonal a multiple of the penalty's, wherever it nearly is one.

    Steps then stay in the span of the rows. Outside it there is only the penalty, whose curvature is far smaller.
    """
    logs = jnp.log(diagonal / penalty)
    usual = jnp.where(jnp.isfinite(logs), logs, 0).sum() / jnp.isfinite(logs).sum()
    return jnp.where(abs(logs - usual) < 1.5, jnp.exp(usual) * penalty, diagonal)


def penalty_blocks(problem: Problem, theta: Array, diagonal: Array) -> Array:
    layout = plan(problem)
    if problem.penalty.separable or layout.size == 1:
        return diagonal.reshape(layout.blocks, layout.size, 1) * jnp.eye(layout.size, dtype=problem.dtype)
    of_penalty = problem.penalty_curvature(theta)

    def block(index: Array) -> Array:
        def column(unit: Array) -> Array:
            change = jnp.zeros((layout.blocks, layout.size), problem.dtype).at[index].set(unit)
            return of_penalty(change.reshape(theta.shape)).reshape(change.shape)[index]

        return jax.vmap(column)(jnp.eye(layout.size, dtype=problem.dtype))

    return jax.lax.map(block, jnp.arange(layout.blocks))
