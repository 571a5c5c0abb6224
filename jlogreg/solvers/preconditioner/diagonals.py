"""The diagonals of `W` and `P`, which are cheap enough to compute at every point."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jlogreg.problem.objective import Problem
from jlogreg.problem.score_hessian import Operator, ScoreHessian
from jlogreg.solvers.strategy import Strategy

_MOST_PROBES = 16  # Beyond this, entries share a probe and a diagonal is approximate.
_SMALL = 2**12  # Up to this many entries, all probes are applied at once.


class Diagonals(NamedTuple):
    rows: Any  # (m, n). None where only a build needs it, since it takes a product for each class.
    penalty: Array  # (m, p + 1)
    total: Array  # An estimate of the summed size of `rows`.


def diagonals_at(problem: Problem, strategy: Strategy, theta: Array, of_scores: ScoreHessian) -> Diagonals:
    if problem.softmax and problem.convex and strategy.blocks > 1:
        alternating = (-1) ** np.arange(problem.n_scores, dtype=problem.dtype)[:, None]
        rows, sizes = None, of_scores.of_rows(jnp.broadcast_to(alternating, of_scores.shape))
    else:
        rows = sizes = row_diagonal(of_scores)
    total = max(strategy.stride, 1) * abs(problem.design.on_sample(sizes)).sum()
    return Diagonals(rows, penalty_diagonal(problem, theta), total)


def row_diagonal(of_scores: ScoreHessian) -> Array:
    like = jax.ShapeDtypeStruct(of_scores.shape, of_scores.dtype)
    return _diagonal(of_scores.of_rows, np.arange(of_scores.shape[0])[:, None], like)


def penalty_diagonal(problem: Problem, theta: Array) -> Array:
    if problem.penalty.separable:
        return problem.penalty_diagonal(theta)
    return _diagonal(problem.penalty_hessian(theta), np.arange(theta.size).reshape(theta.shape), theta)


def score_term_diagonal(of_scores: ScoreHessian) -> Array | float:
    """The mean of the diagonal of the score term's Hessian, by Hutchinson's estimate."""
    if of_scores.of_term is None:
        return 0.0
    signs: Any = np.random.default_rng(0).choice([-1, 1], of_scores.shape).astype(of_scores.dtype)
    return abs((signs * of_scores.of_term(signs)).mean())


def _diagonal(operator: Operator, numbers: np.ndarray, like: Any) -> Array:
    """By probing. It is exact if entries whose `numbers` share a probe do not interact."""
    count = min(numbers.size, _MOST_PROBES)
    if count == 1:
        return operator(jnp.ones_like(like))
    probes = (numbers % count == np.arange(count)[:, None, None]).astype(like.dtype)

    def part(probe: Array) -> Array:
        return probe * operator(jnp.broadcast_to(probe, like.shape))

    if like.size < _SMALL:
        return jax.vmap(part)(probes).sum(0)
    return jax.lax.scan(lambda total, probe: (total + part(probe), None), jnp.zeros_like(like), probes)[0]
