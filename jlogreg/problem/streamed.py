"""A design that is not in memory: each product is one pass over its batches, in NumPy.

That cannot be traced, so a solver runs on it with `jax.disable_jit`, which turns its loops into Python's.
"""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jlogreg._terms import static
from jlogreg.problem.design import Design, Storage


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Streamed(Design):
    mean: Any  # Of each feature's column.
    read: Any = static(None)  # Returns an iterator of `(row numbers, those rows of the design)`.
    rows: int = static(0)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.rows, self.features + 1

    @property
    def entries(self) -> int:
        return self.rows * self.shape[1]

    @property
    def storage(self) -> Storage:
        return "streamed"

    def scores(self, theta: Array) -> Array:
        known = np.asarray(theta)
        return jnp.asarray(np.concatenate([known @ block.T for _, block in self.read()], axis=1))

    def rmatvec(self, by_row: Array) -> Array:
        return self._summed(lambda block, weights: weights @ block, by_row)

    def gram_diagonal(self, weights: Array) -> Array:
        return self._summed(lambda block, weights: weights @ block**2, weights)

    def gram(self, weights: Array) -> Array:
        return self._summed(lambda block, weights: np.stack([(block.T * w) @ block for w in weights]), weights)

    def moments(self, share: Array) -> tuple[Array, Array]:
        def of_rows(block: np.ndarray, share: np.ndarray) -> np.ndarray:
            centred = block[:, :-1] - np.asarray(self.mean)
            return np.stack([share @ centred, share @ centred**2])

        mean, square = self._summed(of_rows, share)
        return mean, square

    @np.errstate(invalid="ignore", over="ignore")
    def _summed(self, of_rows: Any, by_row: Array) -> Array:
        known = np.asarray(by_row)
        return jnp.asarray(sum(of_rows(block, known[..., rows]) for rows, block in self.read()), known.dtype)
