"""The loss of each row and its derivatives in the scores: by autodiff, or from a table that was made beforehand."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import Partial

from jlogreg._compiled.cache import compiled
from jlogreg.problem.score_hessian import Operator

# Losses written with `abs` and `maximum` have the wrong derivative at exactly 0, where a cold start sits.
OFF_THE_KINK = 1e-30
_MANY_SCORES = 16  # So many fill a vector. With the rows first, `vmap` then has nothing to transpose within the loss.


class RowLoss(NamedTuple):
    """Scores are `(m, n)`. Nothing is weighted but by `weighted`, which scales each row."""

    formula: Callable[..., Array]
    targets: Any
    row_data: Any

    def losses(self, scores: Array) -> Array:
        return self._by_row(self._of_row, scores)

    def with_slopes(self, scores: Array) -> tuple[Array, Array]:
        return self._by_row(jax.value_and_grad(self._of_row), scores)

    def hessian(self, scores: Array, weighted: Operator) -> Operator:
        if len(scores) > 1:
            return jax.linearize(lambda z: weighted(self._by_row(jax.grad(self._of_row), z)), scores)[1]
        second = jax.grad(lambda z, *row: jax.grad(self._of_row)(z, *row)[0])
        return Partial(jnp.multiply, weighted(self._by_row(second, scores)))

    def table(self, scores: Array) -> Table:
        def of_row(z: Array, *row: Any) -> Table:
            (loss, slopes), linear = jax.linearize(lambda z: jax.value_and_grad(self._of_row)(z, *row), z)
            return Table(loss, slopes, jax.vmap(linear)(np.eye(len(z), dtype=z.dtype))[1])

        return self._by_row(of_row, scores)

    def _of_row(self, z: Array, y: Array, row: Any) -> Array:
        z, y = (part[0] if len(part) == 1 else part for part in (z + OFF_THE_KINK, y))
        return self.formula(z, y, *(() if self.row_data is None else (row,))).astype(z.dtype)

    def _by_row(self, function: Callable[..., Any], scores: Array) -> Any:
        # XLA would otherwise lift every function of the targets out of the loops, and store each for every row.
        scores, targets = jax.lax.optimization_barrier((scores, self.targets))
        if len(scores) < _MANY_SCORES:
            return jax.vmap(function, in_axes=(1, 1, 0), out_axes=-1)(scores, targets, self.row_data)
        return jax.vmap(function, out_axes=-1)(scores.T, targets.T, self.row_data)


class Table(NamedTuple):
    """Stands for a `RowLoss` at one set of scores, so that a program that reads it serves any loss."""

    values: Array  # (n,)
    slopes: Array  # (m, n)
    curvatures: Array  # (m, m, n)

    def losses(self, scores: Array) -> Array:
        return self.values

    def with_slopes(self, scores: Array) -> tuple[Array, Array]:
        return self.values, self.slopes

    def hessian(self, scores: Array, weighted: Operator) -> Operator:
        return Partial(_times, weighted(self.curvatures))


def _times(matrices: Array, change: Array) -> Array:
    return (matrices * change).sum(1)


def table_at(row_loss: RowLoss, scores: Array) -> Table:
    """The scores may have a leading axis over some fits."""
    return row_loss.table(scores) if scores.ndim == 2 else jax.vmap(row_loss.table)(scores)


tabulate = compiled(table_at)  # The one program that a new loss compiles.
