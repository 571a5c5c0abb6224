"""A sparse design. It is stored by row and by column, so that both products only gather."""

from dataclasses import dataclass, replace

import jax
import jax.numpy as jnp
from jax import Array

from jlogreg._terms import static
from jlogreg.problem.design import Design, Storage

PIECE = 8


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Pieces:
    """A matrix whose rows are cut into pieces of `PIECE` entries, padded with zeros."""

    values: Array  # (pieces, PIECE)
    positions: Array  # The column of each value. Unsigned, so that no gather looks for negative ones.
    owners: Array  # The row of each piece, ascending.
    rows: int = static(0)

    def times(self, vectors: Array) -> Array:
        """The product with each row of `vectors`."""
        table = vectors[0] if len(vectors) == 1 else vectors.T
        values = self.values if len(vectors) == 1 else self.values[..., None]
        # Written out, this is one fused loop. A sum over an axis would first store everything gathered.
        sums = sum(values[:, k] * table.at[self.positions[:, k]].get(mode="promise_in_bounds") for k in range(PIECE))
        total = jax.ops.segment_sum(sums, self.owners, self.rows, indices_are_sorted=True, mode="promise_in_bounds")
        return total[None] if len(vectors) == 1 else total.T

    def squared(self) -> Pieces:
        return replace(self, values=self.values**2)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Sparse(Design):
    """The features' columns are the stored ones less `shift`, which is never subtracted entry by entry."""

    by_row: Pieces
    by_column: Pieces
    shift: Array

    @property
    def shape(self) -> tuple[int, ...]:
        return self.by_row.rows, self.by_column.rows + 1

    @property
    def entries(self) -> int:
        return self.by_row.values.size

    @property
    def storage(self) -> Storage:
        return "sparse"

    def scores(self, theta: Array) -> Array:
        level = theta[:, -1] * self.max_abs[-1] - (theta[:, :-1] * self.shift).sum(1)
        return self.by_row.times(theta) + level[:, None]

    def rmatvec(self, by_row: Array) -> Array:
        total = by_row.sum(1, keepdims=True)
        return jnp.concatenate([self.by_column.times(by_row) - total * self.shift, total * self.max_abs[-1]], axis=1)

    def gram_diagonal(self, weights: Array) -> Array:
        total = weights.sum(1, keepdims=True)
        shifted = self.shift * (total * self.shift - 2 * self.by_column.times(weights))
        features = jnp.maximum(self.by_column.squared().times(weights) + shifted, 0)
        return jnp.concatenate([features, total * self.max_abs[-1]], axis=1)

    def moments(self, share: Array) -> tuple[Array, Array]:
        return self.by_column.times(share[None])[0], self.by_column.squared().times(share[None])[0]
