"""The design of an ordinal model: one vector of weights, and a score for each threshold."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jlogreg.problem.design import Design


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Thresholds(Design):
    """`theta` is one row: the weights, then the thresholds. Score `k` is `threshold[k] - X coef`."""

    inner: Design

    @staticmethod
    def over(inner: Design, count: int) -> "Thresholds":
        columns = np.minimum(np.arange(inner.features + count), inner.features)
        return Thresholds(inner.centre, inner.scale, inner.extent[columns], inner, resolution=inner.resolution)

    @property
    def count(self) -> int:
        return self.extent.shape[-1] - self.features

    @property
    def shape(self) -> tuple[int, ...]:
        return self.inner.shape[0], self.features + self.count

    @property
    def entries(self) -> int:
        return self.inner.entries

    @property
    def in_blocks(self) -> bool:
        return self.inner.in_blocks

    def scores(self, theta: Array) -> Array:
        weights = jnp.pad(theta[:, : self.features], ((0, 0), (0, 1)))
        return theta[0, self.features :, None] - self.inner.scores(weights)

    def pull_back(self, by_row: Array) -> Array:
        return jnp.concatenate([-self.inner.pull_back(by_row.sum(0)[None])[0, :-1], by_row.sum(1)])[None]

    def squares(self, weights: Array) -> Array:
        """Up to a factor: neighbouring scores partly cancel."""
        return jnp.concatenate([self.inner.squares(weights.sum(0)[None])[0, :-1], weights.sum(1)])[None]

    def moments(self, share: Array) -> tuple[Array, Array]:
        return self.inner.moments(share)

    def hessian(self, of_rows: Callable[[Array], Array]) -> Array:
        """The Hessian in `theta`, given the one in each row's scores, which couples them."""
        shape = self.count, self.shape[0]
        together = of_rows(jnp.ones(shape, self.scale.dtype))
        weights = self.inner.gram(jnp.maximum(together.sum(0), 0)[None])[0, :-1, :-1]
        mixed = -self.inner.pull_back(together)[:, :-1]
        units = jnp.eye(self.count, dtype=together.dtype)
        thresholds = jax.lax.map(lambda unit: of_rows(jnp.broadcast_to(unit[:, None], shape)).sum(1), units)
        return jnp.block([[weights, mixed.T], [mixed, thresholds]])

    def columns(self, index: Any) -> Array:
        """The features' columns, as they are before the sign of the scores."""
        return self.inner.columns(index)

    def to_user(self, theta: Array) -> tuple[Array, Array]:
        coef = theta[:, : self.features] / self.scale
        return coef, theta[0, self.features :] + (coef * self.centre).sum()

    def from_user(self, coef: Array, intercept: Array) -> Array:
        return jnp.concatenate([coef * self.scale, intercept[None] - (coef * self.centre).sum()], axis=1)
