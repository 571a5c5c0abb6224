"""Inverse Cholesky factors `R`, with `R' R = M^-1`, so that applying the inverse takes two products and no solve."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jlogreg._terms import full_precision

_DAMPING_GROWTH, _MOST_DAMPING = 30, 1e12  # After each failed factorisation; and where to give up.
_IMMATERIAL = 0.1  # Damping below this share of the least curvature leaves the matrix of full rank.


def inverse_factor(blocks: Array, jitter: Array, typical: Array) -> tuple[Array, Array]:
    """Factor the inverse of each block, damped just enough to exist. Also says whether the damping was immaterial.

    `typical` stands in for a diagonal entry of 0.
    """
    sizes = abs(diagonal(blocks))
    scale = jax.lax.rsqrt(jnp.where(sizes > 0, sizes, typical))
    if blocks.shape[-1] == 1:
        return scale[:, :, None], jnp.array(True)
    eye = jnp.eye(blocks.shape[-1], dtype=blocks.dtype)
    scaled = jnp.where(eye == 1, 1, blocks * scale[:, :, None] * scale[:, None, :])

    def attempt(state: tuple[Array, Array]) -> tuple[Array, Array]:
        damping = state[0] * _DAMPING_GROWTH
        return damping, jax.lax.linalg.cholesky(scaled + damping * eye, symmetrize_input=False)

    def failed(state: tuple[Array, Array]) -> Array:
        return jnp.isnan(state[1][:, -1, -1]).any() & (state[0] < _MOST_DAMPING)

    first = jitter / _DAMPING_GROWTH, jnp.full_like(scaled, np.nan)
    damping, lower = jax.lax.while_loop(failed, attempt, first)
    factor = jax.lax.linalg.triangular_solve(lower, jnp.broadcast_to(eye, lower.shape), left_side=True, lower=True)
    return factor * scale[:, None, :], is_immaterial(damping, inverse_diagonal(factor))


def is_immaterial(damping: Array, scaled_inverse_diagonal: Array) -> Array:
    """For a matrix that was scaled to a diagonal of 1."""
    return (damping * scaled_inverse_diagonal).max() < _IMMATERIAL


def diagonal(blocks: Array) -> Array:
    """As a slice, which compiles faster than the gather in `jnp.diagonal`."""
    return blocks.reshape(len(blocks), -1)[:, :: blocks.shape[-1] + 1]


def inverse_diagonal(factor: Array) -> Array:
    return (factor**2).sum(-2)


def updated(factor: Array, matrix: Array, old: Array, new: Array, jitter: Array) -> Array:
    """From a factor for the entries `old` of one matrix to a factor for `new`, at a few products for each change.

    It is no longer triangular. A dependent entry makes it huge or NaN.
    """
    positions = jnp.arange(len(factor))

    def drop(state: tuple[Array, Array]) -> tuple[Array, Array]:
        # A Householder reflection gathers the entry's column into its own row, which can then go.
        factor, kept = state
        own = positions == (kept & ~new).argmax()
        column = factor[:, own.argmax()]
        householder = column + own * jnp.copysign(jnp.linalg.norm(column), (own * column).sum())
        factor -= jnp.outer(
            2 * householder / (householder**2).sum(), jnp.matmul(householder, factor, precision=full_precision())
        )
        return jnp.where(own | own[:, None], 0, factor), kept & ~own

    def add(state: tuple[Array, Array]) -> tuple[Array, Array]:
        # One step of Gram-Schmidt, in the matrix's inner product.
        factor, kept = state
        entry = (new & ~kept).argmax()
        shared = jnp.matmul(factor, kept * matrix[entry], precision=full_precision())
        row = (positions == entry) - jnp.matmul(shared, factor, precision=full_precision())
        row *= jax.lax.rsqrt((1 + jitter) * matrix[entry, entry] - (shared**2).sum())
        return factor.at[entry].set(row), kept | (positions == entry)

    state = jax.lax.while_loop(lambda state: (state[1] & ~new).any(), drop, (factor, old))
    return jax.lax.while_loop(lambda state: (new & ~state[1]).any(), add, state)[0]
