"""The matrix of features, as the few products that solvers need. How it is stored is a subclass's affair."""

from dataclasses import dataclass, field
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jlogreg.problem.axes import Axes
from jlogreg.problem.score_hessian import Operator, ScoreHessian

Storage = Literal["dense", "sharded", "sparse", "streamed"]

_ROUNDINGS = 16  # In units of eps: the error of a sum of some thousand terms.


@dataclass(frozen=True)
class Design:
    """The columns `(X - centre) / scale`, then the intercept's: ones, or zeros without an intercept.

    Solvers work on `theta`, of shape `(m, p + 1)`, and on scores of shape `(m, n)`, where `m` is 1 or the
    number of classes. Rows come last because that is the axis worth vectorising.
    """

    centre: Any  # The boundary fills a design with NumPy arrays.
    scale: Any
    max_abs: Any  # Of each column.
    resolution: Any = field(default=None, kw_only=True)  # The eps of each feature, in the dtype that it was given in.

    @property
    def shape(self) -> tuple[int, ...]:
        raise NotImplementedError

    @property
    def entries(self) -> int:
        """The numbers that one product reads."""
        raise NotImplementedError

    @property
    def storage(self) -> Storage:
        """It tells the strategy what products cost. Only it reads this."""
        raise NotImplementedError

    @property
    def features(self) -> int:
        return self.scale.shape[-1]

    @property
    def empty(self) -> Array:
        return self.max_abs == 0

    @property
    def centre_ratio(self) -> Array:
        """How far each feature lies from 0, in units of its own scale."""
        return jnp.where(self.empty[: self.features], 0, abs(self.centre / self.scale))

    def scores(self, theta: Array) -> Array:
        raise NotImplementedError

    def rmatvec(self, by_row: Array) -> Array:
        """The transposed product, `by_row @ X`."""
        raise NotImplementedError

    def gram_diagonal(self, weights: Array) -> Array:
        """The diagonal of `X' diag(w) X` for each `w` in `weights`, of shape `(k, n)`."""
        raise NotImplementedError

    def moments(self, share: Array) -> tuple[Array, Array]:
        """The mean and the mean square of each feature's column, measured from somewhere among its values."""
        raise NotImplementedError

    def gram(self, weights: Array) -> Array:
        """`X' diag(w) X` for each `w` in `weights`, of shape `(k, n)`."""
        units = jnp.eye(self.shape[1], dtype=weights.dtype)
        return jax.lax.map(lambda unit: self.rmatvec(weights * self.scores(unit[None])), units).swapaxes(0, 1)

    def columns(self, index: Any) -> Array:
        """Some of the columns, as a dense `(n, len(index))` matrix."""
        return self.scores(jax.nn.one_hot(index, self.shape[1], dtype=self.scale.dtype)).T

    def coupled_gram(self, hessian: ScoreHessian, gram: Operator) -> Array:
        """`X' W X` as one matrix, where `W` couples the scores of a row. `gram` is `self.gram`, or approximates it."""
        m, width = hessian.shape[0], self.shape[1]
        upper = np.triu_indices(m)
        position = np.zeros((m, m), int)  # Of each pair of scores among those of the upper triangle.
        position[upper] = position.T[upper] = np.arange(len(upper[0]))
        return gram(hessian.matrices()[upper])[position].transpose(0, 2, 1, 3).reshape(m * width, m * width)

    def sampled(self, stride: int) -> Design:
        """The design with one row in `stride` set aside, for `on_sample` and `sample_gram`."""
        raise NotImplementedError

    @property
    def principal(self) -> Axes | None:
        """Its principal axes, if they have been found."""
        return None

    def on_sample(self, by_row: Array) -> Array:
        """The entries, along the last axis, of the rows that are set aside; all of them if none are."""
        return by_row

    def sample_gram(self, weights: Array) -> Array:
        """`gram` on those rows in float32, for weights of shape `(k, sampled rows)`."""
        raise NotImplementedError

    def standard_deviation(self, weights: Array) -> Array:
        """The weighted standard deviation of each feature's column, or 0 where it is constant but for rounding."""
        mean, square = self.moments(weights / weights.sum())
        variance = square - mean**2
        varies = (variance > 64 * jnp.finfo(variance.dtype).eps * square) & (variance > self._rounding() ** 2)
        return jnp.where(varies, jnp.sqrt(jnp.where(varies, variance, 1)), 0)

    def _rounding(self) -> Array:
        """The deviation that rounding alone gives a constant column, such as the total of some shares."""
        size = self.centre_ratio + jnp.where(self.empty[-1], self.max_abs[: self.features], 0)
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
