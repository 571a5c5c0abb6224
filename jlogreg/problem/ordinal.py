"""The design of an ordinal model: one vector of weights, and a score for each threshold."""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jlogreg.problem.design import Design, Storage
from jlogreg.problem.score_hessian import Operator, ScoreHessian


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Thresholds(Design):
    """`theta` is one row: the weights, then the thresholds. Score `k` is `threshold[k] - X coef`."""

    inner: Design

    @staticmethod
    def over(inner: Design, count: int) -> Thresholds:
        columns = np.minimum(np.arange(inner.features + count), inner.features)
        return Thresholds(inner.centre, inner.scale, inner.max_abs[columns], inner, resolution=inner.resolution)

    @property
    def count(self) -> int:
        return self.max_abs.shape[-1] - self.features

    @property
    def shape(self) -> tuple[int, ...]:
        return self.inner.shape[0], self.features + self.count

    @property
    def entries(self) -> int:
        return self.inner.entries

    @property
    def storage(self) -> Storage:
        return self.inner.storage

    def scores(self, theta: Array) -> Array:
        weights = jnp.pad(theta[:, : self.features], ((0, 0), (0, 1)))
        return theta[0, self.features :, None] - self.inner.scores(weights)

    def rmatvec(self, by_row: Array) -> Array:
        return jnp.concatenate([-self.inner.rmatvec(by_row.sum(0)[None])[0, :-1], by_row.sum(1)])[None]

    def gram_diagonal(self, weights: Array) -> Array:
        """Up to a factor: neighbouring scores partly cancel."""
        return jnp.concatenate([self.inner.gram_diagonal(weights.sum(0)[None])[0, :-1], weights.sum(1)])[None]

    def moments(self, share: Array) -> tuple[Array, Array]:
        return self.inner.moments(share)

    def gram(self, weights: Array) -> Array:
        """Of the features and the intercept, like `columns`."""
        return self.inner.gram(weights)

    def coupled_gram(self, hessian: ScoreHessian, gram: Operator) -> Array:
        row_sums = hessian.of_rows(jnp.ones(hessian.shape, self.scale.dtype))  # A weight moves all scores alike.
        weights = gram(jnp.maximum(row_sums.sum(0), 0)[None])[0, :-1, :-1]
        mixed = -self.inner.rmatvec(row_sums)[:, :-1]
        thresholds = jax.lax.map(lambda k: hessian.column(k).sum(1), np.arange(self.count))
        return jnp.block([[weights, mixed.T], [mixed, thresholds]])

    def columns(self, index: Any) -> Array:
        """The features' columns, as they are before the sign of the scores."""
        return self.inner.columns(index)

    def to_user(self, theta: Array) -> tuple[Array, Array]:
        coef = theta[:, : self.features] / self.scale
        return coef, theta[0, self.features :] + (coef * self.centre).sum()

    def from_user(self, coef: Array, intercept: Array) -> Array:
        return jnp.concatenate([coef * self.scale, intercept[None] - (coef * self.centre).sum()], axis=1)
