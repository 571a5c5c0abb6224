"""The diagonal blocks of `X' W X` and of `P`, which add up to `M`."""

from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jlogreg.problem.objective import Problem
from jlogreg.problem.score_hessian import ScoreHessian
from jlogreg.solvers.preconditioner.diagonals import Diagonals, score_term_diagonal
from jlogreg.solvers.strategy import Strategy

_NEARLY_PROPORTIONAL = 1.5  # In the logarithm of a ratio.


def loss_blocks(
    problem: Problem, strategy: Strategy, of_scores: ScoreHessian, diagonals: Diagonals, exact: Any
) -> tuple[Array, Array]:
    """The blocks of `X' W X`, and the total curvature of the rows behind them. Unless `exact`, they use the sample."""
    design, rows = problem.design, diagonals.rows
    if strategy.diagonal:
        diagonal = design.gram_diagonal(rows)
        if problem.smooth and strategy.traits.storage != "sparse" and design.shape[1] > design.shape[0]:
            diagonal = _proportional_to(diagonals.penalty, diagonal)
        return diagonal.reshape(-1, 1, 1), rows.sum()

    def on_sample(weights: Array) -> Array:
        sample = design.on_sample(weights)
        unit = jnp.maximum(abs(sample).max(), np.finfo(problem.dtype).tiny ** 0.5)  # Keeps float32 in range.
        return design.sample_gram(sample / unit) * (unit * strategy.stride)

    rough = strategy.stride and exact is not True

    def gram(weights: Array) -> Array:
        return jax.lax.cond(exact, design.gram, on_sample, weights) if rough else design.gram(weights)

    total = jnp.where(exact, rows.sum(), strategy.stride * design.on_sample(rows).sum()) if rough else rows.sum()
    if strategy.blocks == problem.n_scores:
        return gram(rows), total
    of_term = score_term_diagonal(of_scores)
    coupled = replace(of_scores, of_rows=lambda change: of_scores.of_rows(change) + of_term * change)
    return design.coupled_gram(coupled, gram)[None], total


def penalty_blocks(problem: Problem, strategy: Strategy, theta: Array, diagonal: Array) -> Array:
    shape, eye = (strategy.blocks, strategy.block_size), jnp.eye(strategy.block_size, dtype=problem.dtype)
    if problem.penalty.separable or strategy.diagonal:
        return diagonal.reshape(*shape, 1) * eye
    of_penalty = problem.penalty_hessian(theta)

    def block(index: Array) -> Array:
        def column(unit: Array) -> Array:
            change = jnp.zeros(shape, problem.dtype).at[index].set(unit)
            return of_penalty(change.reshape(theta.shape)).reshape(shape)[index]

        return jax.vmap(column)(eye)

    return jax.lax.map(block, jnp.arange(strategy.blocks))


def _proportional_to(penalty: Array, diagonal: Array) -> Array:
    """Make a wide table's diagonal a multiple of the penalty's, wherever it nearly is one.

    Steps then stay in the span of the rows. Outside it there is only the penalty, whose curvature is far smaller.
    """
    logs = jnp.log(diagonal / penalty)
    usual = jnp.where(jnp.isfinite(logs), logs, 0).sum() / jnp.isfinite(logs).sum()
    return jnp.where(abs(logs - usual) < _NEARLY_PROPORTIONAL, jnp.exp(usual) * penalty, diagonal)
