"""The `Reduction` for a wide ridge. Its optimum is a combination of the rows, so a square problem has the same scores.

That problem squares the ratios between the columns' units and ignores a ridge's mean, so its answers serve only as
starts: none passes the check, and each is verified on all the features.
"""

from dataclasses import replace
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jlogreg import penalties
from jlogreg._terms import full_precision
from jlogreg.problem.dense import Dense
from jlogreg.problem.objective import Problem

MOST_ROUNDS = 1
_UNPENALISED = 1e-6  # Such a feature gets this share of the mean penalty.
_ROUNDINGS = 100  # An eigenvalue below this many eps of the largest is 0.


class Basis(NamedTuple):
    to_rows: Array  # (n, n): from the square problem's weights to the combination of the rows.
    inverse_penalty: Array  # (p + 1,), and 0 for the intercept.


def restrict(problem: Problem, size: int, theta: Array, violation: Array) -> tuple[Problem, None, Basis]:
    """The new columns are the eigenvectors of the kernel `X P^-1 X'`."""
    matrix = problem.design.columns(slice(None))
    penalty = problem.at(jnp.ones((), problem.dtype)).penalty_diagonal().mean(0)
    penalty = jnp.where(penalty > 0, penalty, _UNPENALISED * penalty.mean())
    inverse_penalty = jnp.where(penalty > 0, 1 / penalty, 1).at[-1].set(0)
    kernel = jnp.einsum("np,mp->nm", matrix * inverse_penalty, matrix, precision=full_precision())
    eigenvalues, vectors = jnp.linalg.eigh(kernel)
    kept = eigenvalues > _ROUNDINGS * problem.eps * eigenvalues[-1]
    scale = jnp.sqrt(jnp.where(kept, eigenvalues, 1) / size)
    columns = jnp.concatenate([kept * vectors * size**0.5, matrix[:, -1:]], axis=1)
    design = Dense(jnp.zeros_like(scale), scale, abs(columns).max(0), columns)
    square = replace(problem, design=design, penalty=replace(penalties.l2, centred=problem.penalty.centred))
    return replace(square, units=1 / scale), None, Basis(vectors * (kept / scale**2 / size**0.5), inverse_penalty)


def widen(problem: Problem, basis: Basis, theta: Array) -> Array:
    by_row = jnp.einsum("mk,nk->mn", theta[:, :-1], basis.to_rows, precision=full_precision())
    return (problem.design.rmatvec(by_row) * basis.inverse_penalty).at[:, -1].set(theta[:, -1])


def check(problem: Problem, basis: Basis, theta: Array, scores: Array, status: Array) -> tuple[Array, Array]:
    return jnp.array(False), jnp.zeros(problem.design.features, jnp.float32)


def is_outgrown(size: int, theta: Array) -> bool:
    return False
