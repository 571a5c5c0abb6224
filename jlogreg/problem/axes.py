"""The principal axes of a dense design: a basis in which the Hessian of every class is close to diagonal."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jlogreg._terms import full_precision


class Axes(NamedTuple):
    vectors: Array  # `V`, (p + 1, p + 1). Its columns are directions of `theta`, by ascending variance.
    transposed: Array  # A product that transposes it on the way takes ten times as long.
    inverse_squares: Array  # The squared entries of `V^-1`.
    squares: Array  # Those of `X V`, in float32.
    leading: Any  # The last columns of `X V`, as a design.

    def gram_parts(self, weights: Array) -> tuple[Array, Array]:
        """Of `V' X' diag(w) X V` for each `w` in `weights`: the diagonal, and the block of the leading axes."""
        unit = jnp.maximum(weights.max(1, keepdims=True), np.finfo(weights.dtype).tiny ** 0.5)  # For float32's range.
        scaled = (weights / unit).astype(np.float32)
        return unit * _times(scaled, self.squares), unit[:, None] * self.leading.gram(scaled)

    def along(self, diagonal: Array) -> Array:
        """The diagonal of `V' D V`, for a diagonal matrix `D` in each row."""
        return _times(diagonal, self.vectors**2)

    def by_column(self, diagonal: Array) -> Array:
        """The diagonal in the columns of a matrix that is diagonal along the axes."""
        return _times(diagonal, self.inverse_squares)

    def inverse_by_column(self, inverse_diagonal: Array) -> Array:
        """Likewise for its inverse."""
        return _times(inverse_diagonal, self.transposed**2)

    def solve(self, inverse_diagonal: Array, inverse_factor: Array, vector: Array) -> Array:
        """By the inverse that is `R' R` on the leading axes, and diagonal on the others."""
        rotated, size = _times(vector, self.vectors), self.leading.shape[1]
        half = jnp.einsum("mij,mj->mi", inverse_factor, rotated[:, -size:], precision=full_precision())
        leading = jnp.einsum("mij,mi->mj", inverse_factor, half, precision=full_precision())
        solved = jnp.concatenate([(inverse_diagonal * rotated)[:, :-size], leading], 1)
        return _times(solved, self.transposed)


def principal_axes(matrix: Array, gram: Array, scale: Array, standardize: Array | bool, leading: int) -> Axes:
    """In the units in which a ridge treats all features alike, so that it is diagonal too. The intercept comes last."""
    mean = gram[-1, :-1] / jnp.maximum(gram[-1, -1], 1)
    scatter = gram[:-1, :-1] - jnp.outer(mean, gram[-1, :-1])
    sizes, count = jnp.diagonal(scatter), len(scale)
    constant = sizes <= 0
    units = jnp.where(constant, 1, jnp.where(standardize, jax.lax.rsqrt(abs(sizes)), scale / scale.max(initial=0)))
    scatter = jnp.where(constant | constant[:, None], 0, scatter * units * units[:, None])

    # A column of zeros gets a negative eigenvalue to itself, so that its weight stays exactly 0.
    marks = constant * (jnp.trace(scatter) + ~(jnp.trace(scatter) > 0)) * (1 + np.arange(count) / count)
    vectors = jnp.linalg.eigh(scatter - jnp.diag(marks), symmetrize_input=False)[1]
    vectors = jnp.where(constant[:, None] | (np.arange(count) < constant.sum()), vectors.round(), vectors)

    lengths = jnp.linalg.norm(vectors * units[:, None], axis=0)
    forward, backward = vectors * units[:, None] / lengths, (vectors / units[:, None] * lengths).T
    forward = _with_intercept(forward, -_times(mean, forward))
    backward = _with_intercept(backward, mean)
    rotated = _times(matrix.astype(np.float32), forward.astype(np.float32))
    return Axes(forward, jax.lax.optimization_barrier(forward.T), backward**2, rotated**2, rotated[:, -leading:])


def _with_intercept(matrix: Array, last_row: Array) -> Array:
    return jnp.pad(jnp.vstack([matrix, last_row]), ((0, 0), (0, 1))).at[-1, -1].set(1)


def _times(left: Array, right: Array) -> Array:
    return jnp.matmul(left, right, precision=full_precision())
