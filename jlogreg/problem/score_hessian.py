"""`W`, the Hessian of the unpenalised objective in the scores."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jlogreg._terms import full_precision, static

Operator = Callable[[Array], Array]

_WINDOW = 32  # On a CPU, a sum over two axes that are both longer than this is 30 times slower than one at a time.


def inner(first: Array, second: Array) -> Array:
    """Of two arrays that are shaped like the scores."""
    if len(first) <= _WINDOW:
        return jnp.vdot(first, second, precision=full_precision())
    return jax.lax.optimization_barrier((first * second).sum(1)).sum()


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class ScoreHessian:
    """A product with changes in the scores, of shape `(m, n)`. With one score a row it holds one array, and no loss."""

    of_rows: Operator  # The weighted losses' part: an `m` by `m` matrix for each row.
    of_term: Operator | None  # The score term's part, which may couple the rows.
    shape: tuple[int, ...] = static(())
    dtype: Any = static(None)

    def __call__(self, change: Array) -> Array:
        return self.of_rows(change) if self.of_term is None else self.of_rows(change) + self.of_term(change)

    def column(self, k: Any) -> Array:
        """Column `k` of each row's matrix, `(m, n)`."""
        return self.of_rows(jnp.broadcast_to((np.arange(self.shape[0]) == k)[:, None], self.shape).astype(self.dtype))

    def matrices(self) -> Array:
        """Each row's matrix, `(m, m, n)`."""
        return jax.vmap(self.column)(np.arange(self.shape[0]))
