"""Penalties on the weights, `coef -> scalar`. `coef` is `(p,)`, or `(K, p)` for softmax."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import Partial
from jax.typing import ArrayLike

from jlogreg._terms import as_pytree, full_precision, parameter, static

__all__ = ["Penalty", "l2", "quadratic", "ridge"]

Smooth = Callable[[Array], Array]


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Penalty:
    """A penalty, and what solvers may assume of it. Penalties add and scale, with plain functions too.

    >>> float((l2 + 0.5 * l2)(jnp.array([2.0])))
    3.0
    """

    smooth: Smooth
    convex: bool = static(False)
    separable: bool = static(False)  # Its Hessian is diagonal.
    centred: bool = static(False)  # Of all shifts of a feature's weights across classes, mean 0 costs least.
    builtin: bool = static(False)

    __array_ufunc__ = None  # Makes `np.float64(2) * penalty` call `__rmul__`.

    def __post_init__(self) -> None:
        if callable(self.smooth):
            object.__setattr__(self, "smooth", as_pytree(self.smooth))

    def __call__(self, coef: ArrayLike) -> Array:
        return self.smooth(jnp.asarray(coef))

    def __add__(self, other: "Penalty | Smooth") -> "Penalty":
        if isinstance(other, int) and other == 0:  # Where `sum` starts.
            return self
        if not callable(other):
            return NotImplemented
        other = other if isinstance(other, Penalty) else Penalty(other)
        shared = {
            name: getattr(self, name) and getattr(other, name) for name in ("convex", "separable", "centred", "builtin")
        }
        return Penalty(Partial(_sum, self.smooth, other.smooth), **shared)

    __radd__ = __add__

    def __mul__(self, factor: ArrayLike) -> "Penalty":
        return replace(self, smooth=Partial(_scaled, parameter("A penalty's factor", factor, 0), self.smooth))

    __rmul__ = __mul__

    def __truediv__(self, divisor: ArrayLike) -> "Penalty":
        return self * (1 / divisor)


def ridge(factors: ArrayLike = 1.0, mean: ArrayLike = 0.0) -> Penalty:
    """`sum factors * (coef - mean)^2 / 2`: L2 with a factor per feature, towards a prior mean.

    A factor of 0 leaves its feature unpenalised.

    >>> float(ridge(factors=[1.0, 0.0], mean=[1.0, 0.0])(jnp.array([3.0, 9.0])))
    2.0
    """
    factors, mean = parameter("factors", factors, 0), parameter("mean", mean)
    centred = isinstance(mean, np.ndarray) and not mean.any() and jnp.ndim(factors) < 2
    return Penalty(Partial(_ridge, factors, mean), convex=True, separable=True, centred=centred, builtin=True)


def quadratic(matrix: ArrayLike) -> Penalty:
    """`coef' matrix coef / 2` for a positive semidefinite `(p, p)` matrix, summed over the classes.

    >>> float(quadratic([[1.0, -1.0], [-1.0, 1.0]])(jnp.array([3.0, 1.0])))
    2.0
    """
    checked = parameter("matrix", matrix)
    if checked.ndim != 2 or checked.shape[0] != checked.shape[1]:
        raise ValueError(f"matrix must be square, but it has shape {checked.shape}.")
    known = isinstance(checked, np.ndarray)
    if known:
        spectrum = np.linalg.eigvalsh(checked + checked.T)
        if spectrum[0] < -1e-6 * spectrum[-1]:
            raise ValueError(f"matrix must be positive semidefinite, but has the eigenvalue {spectrum[0] / 2:.3g}.")
    return Penalty(Partial(_quadratic, checked), convex=known, centred=True, builtin=True)


def _per_weight(name: str, values: Array, coef: Array) -> Array:
    if jnp.shape(values) not in ((), coef.shape[-1:], coef.shape):
        raise ValueError(f"{name} has shape {jnp.shape(values)}, but there are {coef.shape[-1]} features.")
    return values


def _l2(coef: Array) -> Array:
    return (coef * coef).sum() / 2


def _ridge(factors: Array, mean: Array, coef: Array) -> Array:
    return (_per_weight("factors", factors, coef) * (coef - _per_weight("mean", mean, coef)) ** 2).sum() / 2


def _quadratic(matrix: Array, coef: Array) -> Array:
    if len(matrix) != coef.shape[-1]:
        raise ValueError(f"matrix has shape {matrix.shape}, but there are {coef.shape[-1]} features.")
    return (jnp.matmul(coef, matrix, precision=full_precision()) * coef).sum() / 2


def _sum(first: Smooth, second: Smooth, coef: Array) -> Array:
    return first(coef) + second(coef)


def _scaled(factor: Array, penalty: Smooth, coef: Array) -> Array:
    return factor * penalty(coef)


l2 = Penalty(_l2, convex=True, separable=True, centred=True, builtin=True)
"""Half the squared norm of the weights: the default."""
