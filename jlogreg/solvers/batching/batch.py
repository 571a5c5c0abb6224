"""An array of fits that share most of their data."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jlogreg._jax.tracing import vmap_where_needed
from jlogreg._terms import static


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Batch:
    """A pytree for each index of `shape`. A leaf has only the axes along which it varies, so X is stored once.

    Cs, folds, the classes of one-vs-rest and a user's `vmap`s are all just axes.
    """

    stacked: Any
    shape: tuple[int, ...] = static(())
    mapped: tuple[tuple[bool, ...], ...] = static(())  # For each axis, which leaves have it.

    def over(self, values: Any, function: Callable[[Any, Any], Any]) -> Batch:
        """Add a last axis, the first of `values`. The members become `function(member, value)`."""
        old, new = (len(jax.tree.leaves(tree)) for tree in (self.stacked, values))
        mapped = *(flags + (False,) * new for flags in self.mapped), (False,) * old + (True,) * new
        pairs = Batch((self.stacked, values), (*self.shape, len(jax.tree.leaves(values)[0])), mapped)
        return pairs.map(lambda pair: function(*pair))

    def within(self, size: int, mapped: Any) -> Batch:
        """Declare a first axis, which the leaves that the pytree `mapped` marks already have."""
        return Batch(self.stacked, (size, *self.shape), (tuple(jax.tree.leaves(mapped)), *self.mapped))

    def map(self, function: Callable[[Any], Any]) -> Batch:
        """The batch of `function(member)`."""
        if not self.shape:
            return Batch(function(self.stacked))
        batch, mapped = vmap_where_needed(
            lambda leaves: self._inner(leaves).map(function), (self._first_axis,), self.shape[0], self._leaves
        )
        return batch.within(self.shape[0], mapped)

    def apply(self, function: Callable[..., Any], *arrays: Any) -> Any:
        """`function(member, *arrays)` under `vmap`. Each leaf of `arrays` and of the result has all the axes."""
        if not self.shape:
            return function(self.stacked, *arrays)
        axes = self._first_axis, *(0 for _ in arrays)
        each = jax.vmap(lambda leaves, *own: self._inner(leaves).apply(function, *own), axes, axis_size=self.shape[0])
        return each(self._leaves, *arrays)

    def take(self, indices: Sequence[Any]) -> Batch:
        """Index each axis with a scalar, or with a vector that becomes the one axis of the result."""
        shape = jnp.broadcast_shapes((), *map(np.shape, indices))
        own = [[i for i, flags in zip(indices, self.mapped, strict=True) if flags[k]] for k in range(len(self._leaves))]
        leaves = [jnp.asarray(leaf)[tuple(at)] if at else leaf for leaf, at in zip(self._leaves, own, strict=True)]
        mapped = (tuple(any(map(np.ndim, at)) for at in own),) if shape else ()
        return Batch(self._unflatten(leaves), shape, mapped)

    def varies(self, part: Callable[[Any], Any]) -> bool:
        """Whether that part of a member differs within the batch."""
        return any(any(jax.tree.leaves(part(self._unflatten(flags)))) for flags in self.mapped)

    @property
    def _leaves(self) -> list[Any]:
        return jax.tree.leaves(self.stacked)

    @property
    def _first_axis(self) -> list[int | None]:
        return [0 if flag else None for flag in self.mapped[0]]

    @property
    def _unflatten(self) -> Callable[[Any], Any]:
        return partial(jax.tree.unflatten, jax.tree.structure(self.stacked))

    def _inner(self, leaves: list[Any]) -> Batch:
        return Batch(self._unflatten(leaves), self.shape[1:], self.mapped[1:])
