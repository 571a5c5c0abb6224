"""The matrix of features, as the few products that solvers need."""

from dataclasses import dataclass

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
    empty: Array  # Marks the columns of `matrix` that hold only zeros.

    @property
    def shape(self) -> tuple[int, ...]:
        return self.matrix.shape

    def scores(self, theta: Array) -> Array:
        return jnp.einsum("mp,np->mn", theta, self.matrix, precision=full_precision())

    def pull_back(self, by_row: Array) -> Array:
        """The transposed product. Written this way round, it does not transpose the matrix."""
        rows, width = self.shape
        if self.matrix.size < 2**22 or rows % _SLABS:
            return jnp.matmul(by_row, self.matrix, precision=full_precision())
        # One long vector would be multiplied on a single core.
        slabs = by_row.reshape(-1, _SLABS, rows // _SLABS), self.matrix.reshape(_SLABS, -1, width)
        return jnp.einsum("msn,snp->smp", *slabs, precision=full_precision()).sum(0)

    def gram(self, weights: Array, stride: int, dtype: DTypeLike, diagonal: bool) -> Array:
        """`X' diag(w) X` on every `stride`-th row, for each `w` in `weights`, of shape `(k, rows)`."""
        (count, rows), width = weights.shape, self.shape[1]

        def of_rows(block: Array, block_weights: Array) -> Array:
            block, block_weights = block.astype(dtype), block_weights.astype(dtype)
            if diagonal:
                return jnp.matmul(block_weights, block * block, precision=full_precision()).astype(weights.dtype)
            weighted = block_weights.T[:, :, None] * block[:, None, :]
            return jnp.einsum("nkp,nq->kpq", weighted, block, precision=full_precision()).astype(weights.dtype)

        chunks = -(-rows // max(_CHUNK_ENTRIES // (width * (1 if diagonal else count)), 256))
        if chunks == 1:
            return of_rows(self.matrix[::stride], weights)
        size = -(-rows // chunks)
        weights = jnp.pad(weights, ((0, 0), (0, chunks * size - rows)))

        def add_chunk(index: Array, total: Array) -> Array:
            block = self.matrix.at[(index * size + jnp.arange(size)) * stride].get(mode="clip")
            return total + of_rows(block, jax.lax.dynamic_slice_in_dim(weights, index * size, size, axis=1))

        shape = (count, width) if diagonal else (count, width, width)
        return jax.lax.fori_loop(0, chunks, add_chunk, jnp.zeros(shape, weights.dtype))

    def squares(self) -> Array:
        """The sum of the squares of each column."""
        return (self.matrix**2).sum(0)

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
