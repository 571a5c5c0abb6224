"""Roots of inverse matrices: `root' root` is the inverse, so applying it takes two products and no solve."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jlogreg._terms import full_precision


def inverse_root(blocks: Array, jitter: Array, typical: Array) -> tuple[Array, Array]:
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
        damping = state[0] * 30
        return damping, jax.lax.linalg.cholesky(scaled + damping * eye, symmetrize_input=False)

    def failed(state: tuple[Array, Array]) -> Array:
        return jnp.isnan(state[1][:, -1, -1]).any() & (state[0] < 1e12)

    damping, lower = jax.lax.while_loop(failed, attempt, (jitter / 30, jnp.full_like(scaled, np.nan)))
    root = jax.lax.linalg.triangular_solve(lower, jnp.broadcast_to(eye, lower.shape), left_side=True, lower=True)
    return root * scale[:, None, :], damping * inverse_diagonal(root).max() < 0.1


def diagonal(blocks: Array) -> Array:
    """As a slice, which compiles faster than the gather in `jnp.diagonal`."""
    return blocks.reshape(len(blocks), -1)[:, :: blocks.shape[-1] + 1]


def inverse_diagonal(root: Array) -> Array:
    return (root**2).sum(-2)


def moved_to(root: Array, matrix: Array, old: Array, new: Array, jitter: Array) -> Array:
    """From a root for the entries `old` of one matrix to a root for `new`, at a few products for each change.

    It is no longer triangular. A dependent entry makes it huge or NaN.
    """
    positions = jnp.arange(len(root))

    def drop(state: tuple[Array, Array]) -> tuple[Array, Array]:
        # A reflection gathers the entry's column into its own row, which can then go.
        root, kept = state
        own = positions == (kept & ~new).argmax()
        column = root[:, own.argmax()]
        mirror = column + own * jnp.copysign(jnp.linalg.norm(column), (own * column).sum())
        root -= jnp.outer(2 * mirror / (mirror**2).sum(), jnp.matmul(mirror, root, precision=full_precision()))
        return jnp.where(own | own[:, None], 0, root), kept & ~own

    def add(state: tuple[Array, Array]) -> tuple[Array, Array]:
        # One step of Gram-Schmidt, in the matrix's inner product.
        root, kept = state
        entry = (new & ~kept).argmax()
        shared = jnp.matmul(root, kept * matrix[entry], precision=full_precision())
        row = (positions == entry) - jnp.matmul(shared, root, precision=full_precision())
        row *= jax.lax.rsqrt((1 + jitter) * matrix[entry, entry] - (shared**2).sum())
        return root.at[entry].set(row), kept | (positions == entry)

    state = jax.lax.while_loop(lambda state: (state[1] & ~new).any(), drop, (root, old))
    return jax.lax.while_loop(lambda state: (new & ~state[1]).any(), add, state)[0]
