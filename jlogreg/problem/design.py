"""The matrix of features, as the few products that solvers need. How it is stored is a subclass's affair."""

from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

_ROUNDINGS = 16  # In units of eps: the error of a sum of some thousand terms.


@dataclass(frozen=True)
class Design:
    """The columns `(X - centre) / scale`, then the intercept's: ones, or zeros without an intercept.

    Solvers work on `theta`, of shape `(m, p + 1)`, and on scores of shape `(m, n)`, where `m` is 1 or the
    number of classes. Rows come last because that is the axis worth vectorising.
    """

    centre: Any  # The boundary fills a design with NumPy arrays.
    scale: Any
    extent: Any  # The largest size in each column.
    resolution: Any = field(default=None, kw_only=True)  # The eps of each feature, in the dtype that it was given in.

    @property
    def shape(self) -> tuple[int, ...]:
        raise NotImplementedError

    @property
    def entries(self) -> int:
        """The numbers that one product reads."""
        raise NotImplementedError

    @property
    def in_blocks(self) -> bool:
        """Whether it is a dense matrix, whose products with many vectors, and Gram matrices, cost little each."""
        return False

    @property
    def features(self) -> int:
        return self.scale.shape[-1]

    @property
    def empty(self) -> Array:
        return self.extent == 0

    @property
    def remoteness(self) -> Array:
        """How far each feature lies from 0, in units of its own scale."""
        return jnp.where(self.empty[: self.features], 0, abs(self.centre / self.scale))

    def scores(self, theta: Array) -> Array:
        raise NotImplementedError

    def pull_back(self, by_row: Array) -> Array:
        """The transposed product."""
        raise NotImplementedError

    def squares(self, weights: Array) -> Array:
        """The diagonal of `X' diag(w) X` for each `w` in `weights`, of shape `(k, n)`."""
        raise NotImplementedError

    def moments(self, share: Array) -> tuple[Array, Array]:
        """The mean and the mean square of each feature's column, measured from somewhere among its values."""
        raise NotImplementedError

    def gram(self, weights: Array) -> Array:
        """`X' diag(w) X` for each `w` in `weights`, of shape `(k, n)`."""
        units = jnp.eye(self.shape[1], dtype=weights.dtype)
        return jax.lax.map(lambda unit: self.pull_back(weights * self.scores(unit[None])), units).swapaxes(0, 1)

    def columns(self, index: Any) -> Array:
        """Some of the columns, as a dense `(n, len(index))` matrix."""
        return self.scores(jax.nn.one_hot(index, self.shape[1], dtype=self.scale.dtype)).T

    @property
    def stride(self) -> int:
        """One row in this many is set aside for rough Gram matrices. It is 0 if there are none."""
        return 0

    def thin(self, by_row: Array) -> Array:
        """The entries, along the last axis, that belong to the rows set aside; all of them if there are none."""
        return by_row

    def spread(self, weights: Array) -> Array:
        """The weighted standard deviation of each feature's column, or 0 where it is constant but for rounding."""
        mean, square = self.moments(weights / weights.sum())
        variance = square - mean**2
        varies = (variance > 64 * jnp.finfo(variance.dtype).eps * square) & (variance > self._rounding() ** 2)
        return jnp.where(varies, jnp.sqrt(jnp.where(varies, variance, 1)), 0)

    def _rounding(self) -> Array:
        """The spread that rounding alone gives a constant column, such as the total of some shares."""
        size = self.remoteness + jnp.where(self.empty[-1], self.extent[: self.features], 0)
        fine = _ROUNDINGS * np.finfo(np.float64).eps * size
        if self.resolution is None:
            return fine
        # Whole numbers are exact, and may well differ only in float32's last digits.
        return jnp.maximum(fine, jnp.minimum(_ROUNDINGS / 4 * self.resolution * size, 0.01 / self.scale))

    def to_user(self, theta: Array) -> tuple[Array, Array]:
        """The weights and intercepts of the original columns."""
        coef = theta[:, :-1] / self.scale
        return coef, jnp.where(self.empty[-1], 0, theta[:, -1] - (coef * self.centre).sum(-1))

    def from_user(self, coef: Array, intercept: Array) -> Array:
        level = jnp.where(self.empty[-1], 0, intercept + (coef * self.centre).sum(-1))
        return jnp.concatenate([coef * self.scale, level[:, None]], axis=1)
