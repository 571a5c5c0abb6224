"""The matrix of features, as the few products that solvers need."""

from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import DTypeLike

from jlogreg._terms import full_precision

# Entries of a weighted copy of the rows that a Gram matrix may hold at once.
_CHUNK_ENTRIES = 2**19
_SLABS = 8


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Design:
    """The columns `(X - centre) / scale`, then the intercept's: ones, or zeros without an intercept.

    Solvers work on `theta`, of shape `(m, p + 1)`, and on scores of shape `(m, n)`, where `m` is 1 or the
    number of classes. Rows come last because that is the axis worth vectorising.
    """

    matrix: Array
    centre: Array
    scale: Array
    extent: Array  # The largest size in each column of `matrix`.
    sample: Any = None  # Some of the rows, transposed: see `sampled`.

    @property
    def shape(self) -> tuple[int, ...]:
        return self.matrix.shape

    @property
    def empty(self) -> Array:
        return self.extent == 0

    @property
    def remoteness(self) -> Array:
        """How far each feature lies from 0, in units of its own scale."""
        return jnp.where(self.empty[:-1], 0, abs(self.centre / self.scale))

    def scores(self, theta: Array) -> Array:
        # With the matrix on the left, a CPU multiplies twice as fast. The barrier stops XLA from swapping them.
        return jax.lax.optimization_barrier(jnp.einsum("np,mp->nm", self.matrix, theta, precision=full_precision())).T

    def pull_back(self, by_row: Array) -> Array:
        """The transposed product. Written this way round, it does not transpose the matrix."""
        rows, width = self.shape
        if self.matrix.size < 2**22 or rows % _SLABS:
            return jnp.matmul(by_row, self.matrix, precision=full_precision())
        # One long vector would be multiplied on a single core.
        slabs = by_row.reshape(-1, _SLABS, rows // _SLABS), self.matrix.reshape(_SLABS, -1, width)
        return jnp.einsum("msn,snp->smp", *slabs, precision=full_precision()).sum(0)

    def sampled(self, stride: int, dtype: DTypeLike) -> "Design":
        """Keep every `stride`-th row in the form that `sample_gram` multiplies fastest."""
        return replace(self, sample=jax.lax.stop_gradient(self.matrix)[::stride].astype(dtype).T)

    def sample_gram(self, weights: Array) -> Array:
        """`X' diag(w) X` on the sample, for each `w` in `weights`, of shape `(k, sampled rows)`."""
        if len(weights) > 1 and len(weights) * self.sample.size > _CHUNK_ENTRIES:
            return jax.lax.map(lambda one: _gram(self.sample, one[None])[0], weights)
        return _gram(self.sample, weights)

    def gram(self, weights: Array, diagonal: bool = False) -> Array:
        """`X' diag(w) X`, or only its diagonal, on all rows for each `w` in `weights`, of shape `(k, n)`."""
        (count, rows), width = weights.shape, self.shape[1]

        def of_rows(block: Array, block_weights: Array) -> Array:
            if diagonal:
                return jnp.matmul(block_weights, block * block, precision=full_precision())
            return _gram(block.T, block_weights)

        size = min(rows, max(_CHUNK_ENTRIES // (width * (1 if diagonal else count)), 256))
        if size == rows:
            return of_rows(self.matrix, weights)

        def add_chunk(index: Array, total: Array) -> Array:
            first = jnp.minimum(index * size, rows - size)  # The last chunk overlaps the one before.
            new = first + jnp.arange(size) >= index * size
            block = jax.lax.dynamic_slice_in_dim(self.matrix, first, size)
            return total + of_rows(block, new * jax.lax.dynamic_slice_in_dim(weights, first, size, axis=1))

        shape = (count, width) if diagonal else (count, width, width)
        return jax.lax.fori_loop(0, -(-rows // size), add_chunk, jnp.zeros(shape, weights.dtype))

    def spread(self, weights: Array) -> Array:
        """The weighted standard deviation of each feature's column, or 0 where it is constant."""
        # Without an intercept the columns are not centred, and their squares would swamp the variance.
        columns = self.matrix[:, :-1]
        columns = columns - jax.lax.stop_gradient(jnp.where(self.empty[-1], columns[0], 0))
        share = weights / weights.sum()
        square = jnp.matmul(share, columns**2, precision=full_precision())
        variance = square - jnp.matmul(share, columns, precision=full_precision()) ** 2
        varies = variance > 64 * jnp.finfo(variance.dtype).eps * square
        return jnp.where(varies, jnp.sqrt(jnp.where(varies, variance, 1)), 0)

    def to_user(self, theta: Array) -> tuple[Array, Array]:
        """The weights and intercepts of the original columns."""
        coef = theta[:, :-1] / self.scale
        return coef, theta[:, -1] - (coef * self.centre).sum(-1)

    def from_user(self, coef: Array, intercept: Array) -> Array:
        level = jnp.where(self.empty[-1], 0, intercept + (coef * self.centre).sum(-1))
        return jnp.concatenate([coef * self.scale, level[:, None]], axis=1)


def _gram(columns: Array, weights: Array) -> Array:
    weighted = weights.astype(columns.dtype)[:, None, :] * columns
    return jnp.einsum("kpn,qn->kpq", weighted, columns, precision=full_precision()).astype(weights.dtype)
