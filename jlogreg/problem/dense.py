"""A dense design, on one device or with its rows sharded over several."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jlogreg._terms import full_precision, static
from jlogreg.problem.axes import Axes, principal_axes
from jlogreg.problem.design import Design, Storage

GRAM_CHUNK_ENTRIES = 2**19  # Of the weighted copy of the rows behind a Gram matrix. This many stay in the cache.
_SLABS = 8  # Parts of a long product, for the cores to share.
_SLAB_ENTRIES = 2**22  # A smaller product is not worth sharing.
_RUN = 16  # Consecutive rows in the sample.


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Dense(Design):
    matrix: Any
    sample: Any = None  # Some of the rows, transposed: see `sampled`.
    axes: Axes | None = None
    sample_stride: int = static(0)
    shards: int = static(1)  # Samples and chunks take the same rows of each shard, so that no row changes device.

    @property
    def shape(self) -> tuple[int, ...]:
        return self.matrix.shape

    @property
    def entries(self) -> int:
        return self.matrix.size

    @property
    def storage(self) -> Storage:
        return "dense" if self.shards == 1 else "sharded"

    @property
    def principal(self) -> Axes | None:
        return self.axes

    def last(self, features: int) -> Dense:
        """The design of only so many features. In NumPy it is a view."""
        start = self.features - features
        return Dense(self.centre[start:], self.scale[start:], self.max_abs[start:], self.matrix[:, start:])

    def scores(self, theta: Array) -> Array:
        # With the matrix on the left, a CPU multiplies twice as fast. The barrier stops XLA from swapping them.
        return jax.lax.optimization_barrier(jnp.einsum("np,mp->nm", self.matrix, theta, precision=full_precision())).T

    def rmatvec(self, by_row: Array) -> Array:
        """Written this way round, it does not transpose the matrix."""
        rows, width = self.shape
        if self.matrix.size < _SLAB_ENTRIES or rows % _SLABS or self.shards > 1 or rows < width or len(by_row) > _SLABS:
            return jnp.matmul(by_row, self.matrix, precision=full_precision())
        # One long vector would be multiplied on a single core.
        slabs = by_row.reshape(-1, _SLABS, rows // _SLABS), self.matrix.reshape(_SLABS, -1, width)
        return jnp.einsum("msn,snp->smp", *slabs, precision=full_precision()).sum(0)

    def gram_diagonal(self, weights: Array) -> Array:
        return self._by_chunk(lambda block, w: jnp.matmul(w, block * block, precision=full_precision()), weights, 1)

    def moments(self, share: Array) -> tuple[Array, Array]:
        # Without an intercept the columns are not centred, and their squares would swamp the variance.
        origin = jax.lax.stop_gradient(jnp.where(self.empty[-1], self.matrix[0], 0))

        def of_rows(block: Array, weights: Array) -> Array:
            powers = block - origin, (block - origin) ** 2
            return jnp.concatenate([jnp.matmul(weights, power, precision=full_precision()) for power in powers])

        mean, square = self._by_chunk(of_rows, share[None], 1)
        return mean[:-1], square[:-1]

    def gram(self, weights: Array) -> Array:
        return self._by_chunk(lambda block, w: _gram(block.T, w), weights, len(weights))

    def columns(self, index: Any) -> Array:
        return self.matrix[:, index]

    def sampled(self, stride: int) -> Dense:
        rows = self._runs(jax.lax.stop_gradient(self.matrix), stride, 0).astype(jnp.float32)
        # Without the barrier XLA transposes every row first.
        return replace(self, sample=jax.lax.optimization_barrier(rows).T, sample_stride=stride)

    def with_axes(self, standardize: Any, leading: int) -> Dense:
        """The design with its principal axes. They ignore the rows' weights, so all refits share them."""
        fixed = jax.lax.stop_gradient(self)
        gram = jnp.einsum("np,nq->pq", fixed.matrix, fixed.matrix, precision=full_precision())
        axes = principal_axes(fixed.matrix, gram, fixed.scale, standardize, leading)
        return replace(self, axes=axes._replace(leading=Dense(None, None, None, axes.leading)))

    def on_sample(self, by_row: Array) -> Array:
        return self._runs(by_row, self.sample_stride, by_row.ndim - 1)

    def _runs(self, array: Array, stride: int, axis: int) -> Array:
        """Every `stride`-th run of rows. Single rows could all lie in one fold of `arange(n) % 5`."""
        if stride <= 1:
            return array
        lead, rows, trail = array.shape[:axis], array.shape[axis] // self.shards, array.shape[axis + 1 :]
        run = min(_RUN, rows // stride)
        period = stride * run
        whole = jax.lax.slice_in_dim(
            array.reshape(*lead, self.shards, rows, *trail), 0, rows - rows % period, axis=axis + 1
        )
        runs = jax.lax.slice_in_dim(whole.reshape(*lead, -1, period, *trail), 0, run, axis=axis + 1)
        return runs.reshape(*lead, -1, *trail)

    def sample_gram(self, weights: Array) -> Array:
        if len(weights) > 1 and len(weights) * self.sample.size > GRAM_CHUNK_ENTRIES:
            return jax.lax.map(lambda one: _gram(self.sample, one[None])[0], weights)
        return _gram(self.sample, weights)

    def _by_chunk(self, of_rows: Callable[[Array, Array], Array], weights: Array, copies: int) -> Array:
        """Sum a function that makes weighted copies of rows, over so few at a time that the copies stay small."""
        rows, width = self.shape[0] // self.shards, self.shape[1]
        size = min(rows, max(GRAM_CHUNK_ENTRIES // (width * copies), 256 if copies < 16 else 32))
        if size == rows:
            return of_rows(self.matrix, weights)
        matrix, weights = self.matrix.reshape(self.shards, rows, width), weights.reshape(-1, self.shards, rows)

        def of_chunk(index: Any) -> Array:
            first = jnp.minimum(index * size, rows - size)  # The last chunk overlaps the one before.
            new = first + jnp.arange(size) >= index * size
            block = jax.lax.dynamic_slice_in_dim(matrix, first, size, axis=1).reshape(-1, width)
            return of_rows(
                block, (new * jax.lax.dynamic_slice_in_dim(weights, first, size, 2)).reshape(len(weights), -1)
            )

        nothing = jnp.zeros_like(jax.eval_shape(of_chunk, 0))
        return jax.lax.fori_loop(0, -(-rows // size), lambda index, total: total + of_chunk(index), nothing)


def _gram(columns: Array, weights: Array) -> Array:
    weighted = weights.astype(columns.dtype)[:, None, :] * columns
    return jnp.einsum("kpn,qn->kpq", weighted, columns, precision=full_precision()).astype(weights.dtype)
