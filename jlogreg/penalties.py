"""Penalties on the weights, `coef -> scalar`. `coef` is `(p,)`, or `(K, p)` for softmax.

An option with an entry for each feature is an array in their order, or a dict or pandas Series by name. A column's name
covers its levels, and a feature that is not named gets the default.
"""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import Partial
from jax.typing import ArrayLike

from jlogreg._named import Features, NamedPenalty, as_mapping
from jlogreg._nonsmooth import Custom, NonsmoothPart
from jlogreg._terms import Term, as_pytree, full_precision, has_names, parameter, per_weight, standard_promotion, static

__all__ = ["Penalty", "elastic_net", "group_lasso", "l1", "l2", "mcp", "proximal", "quadratic", "ridge", "scad"]

Smooth = Callable[[Array], Array]
PerFeature = ArrayLike | Mapping[Any, ArrayLike]


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Penalty(Term):
    """A penalty, and what solvers may assume of it. Penalties add and scale, with plain functions too.

    Attributes:
        smooth: `coef -> scalar`, with a continuous gradient.
        convex: Declare it only if the penalty is convex. That spares the test for saddles.
        separable: Declare it only if it is a sum over single weights, so that its Hessian is diagonal.

    >>> float((l2 + 0.5 * l2)(jnp.array([2.0])))
    3.0
    """

    smooth: Smooth
    convex: bool = static(False)
    separable: bool = static(False)
    centred: bool = static(False)  # Of all shifts of a feature's weights across classes, mean 0 costs least.
    builtin: bool = static(False)
    nonsmooth: NonsmoothPart | None = None  # `separable` and `centred` describe only the smooth part.

    def __post_init__(self) -> None:
        if callable(self.smooth):
            object.__setattr__(self, "smooth", as_pytree(self.smooth))

    @standard_promotion()
    def __call__(self, coef: ArrayLike, level: ArrayLike | None = None) -> Array:
        """The penalty before it is divided by C. MCP and SCAD also need `level = 1 / (C * sum of weights)`."""
        coef = jnp.asarray(coef) * 1.0
        return self.smooth(coef) if self.nonsmooth is None else self.smooth(coef) + self.nonsmooth(coef, level)

    def __eq__(self, other: object) -> bool:
        if isinstance(other, str):  # This is how scikit-learn's `SelectFromModel` asks whether a penalty selects.
            return other == "l1" and self.nonsmooth is not None
        return isinstance(other, Penalty) and vars(self) == vars(other)

    def __add__(self, other: Penalty | Smooth) -> Penalty:
        if not callable(other) or isinstance(other, NamedPenalty):
            return NotImplemented
        other = other if isinstance(other, Penalty) else Penalty(other)
        shared = {
            name: getattr(self, name) and getattr(other, name) for name in ("convex", "separable", "centred", "builtin")
        }
        first, second = self.nonsmooth, other.nonsmooth
        nonsmooth = first.plus(second) if first and second else first or second
        return Penalty(Partial(_sum, self.smooth, other.smooth), **shared, nonsmooth=nonsmooth)

    def __mul__(self, factor: ArrayLike) -> Penalty:
        factor = parameter("A penalty's factor", factor, 0)
        if factor.ndim:
            raise ValueError("A penalty scales by one number. For one per feature, give it factors=.")
        return replace(
            self,
            smooth=Partial(_scaled, factor, self.smooth),
            nonsmooth=self.nonsmooth and self.nonsmooth.scaled(factor),
        )


def ridge(factors: PerFeature = 1.0, mean: PerFeature = 0.0) -> Penalty | NamedPenalty:
    """`sum factors * (coef - mean)^2 / 2`: L2 with a factor per feature, towards a prior mean.

    Args:
        factors: One number, `(p,)`, `(K, p)` or by name; none negative. A factor of 0 leaves its feature unpenalised.
        mean: Shaped likewise.

    Returns:
        A penalty for `penalty=`.

    Raises:
        ValueError: If a number is out of range or not finite.

    >>> float(ridge(factors=[1.0, 0.0], mean=[1.0, 0.0])(jnp.array([3.0, 9.0])))
    2.0
    """
    if has_names(factors) or has_names(mean):
        return NamedPenalty((factors, mean), _named_ridge)
    factors, mean = parameter("factors", factors, 0), parameter("mean", mean)
    centred = isinstance(mean, np.ndarray) and not mean.any() and jnp.ndim(factors) < 2
    return Penalty(Partial(_ridge, factors, mean), convex=True, separable=True, centred=centred, builtin=True)


def quadratic(matrix: ArrayLike) -> Penalty | NamedPenalty:
    """`coef' matrix coef / 2`, summed over the classes.

    Args:
        matrix: `(p, p)`, positive semidefinite. A frame goes by its names.

    Returns:
        A penalty for `penalty=`.

    Raises:
        ValueError: If it is not square, or has a negative eigenvalue.

    >>> float(quadratic([[1.0, -1.0], [-1.0, 1.0]])(jnp.array([3.0, 1.0])))
    2.0
    """
    if has_names(matrix):
        return NamedPenalty((matrix,), _named_quadratic)
    checked = parameter("matrix", matrix)
    if checked.ndim != 2 or checked.shape[0] != checked.shape[1]:
        raise ValueError(f"matrix must be square, but it has shape {checked.shape}.")
    known = isinstance(checked, np.ndarray)
    if known:
        spectrum = np.linalg.eigvalsh(checked + checked.T)
        if spectrum[0] < -1e-6 * spectrum[-1]:
            raise ValueError(f"matrix must be positive semidefinite, but has the eigenvalue {spectrum[0] / 2:.3g}.")
    return Penalty(Partial(_quadratic, checked), convex=known, centred=True, builtin=True)


def elastic_net(l1_ratio: ArrayLike, factors: PerFeature | None = None) -> Penalty | NamedPenalty:
    """`sum factors * (l1_ratio |coef| + (1 - l1_ratio) coef^2 / 2)`. A factor of 0 leaves its feature unpenalised.

    `elastic_net(1, factors)` is L1 with a factor per feature, as in the adaptive lasso.

    Args:
        l1_ratio: One number in [0, 1].
        factors: One number, `(p,)`, `(K, p)` or by name; none negative.

    Returns:
        A penalty for `penalty=`.

    Raises:
        ValueError: If a number is out of range or not finite.

    >>> float(elastic_net(0.5, factors=[1.0, 0.0])(jnp.array([-4.0, 9.0])))
    6.0
    """
    if has_names(factors):
        return NamedPenalty((Partial(elastic_net), l1_ratio, factors), _with_named_factors)
    ratio, factors = _number("l1_ratio", l1_ratio, 0, 1), _factors(factors)
    return replace(cast(Penalty, ridge((1 - ratio) * factors)), nonsmooth=NonsmoothPart(l1=ratio * factors))


def group_lasso(
    groups: ArrayLike | Sequence[Hashable] | Mapping[Any, Hashable], factors: PerFeature | None = None
) -> Penalty | NamedPenalty:
    """The sum over groups of `sqrt(number of features) * norm(factors * coef)`, which zeroes whole groups.

    Args:
        groups: `(p,)` labels; a group spans the classes. If it goes by name, each column that it leaves out is a group
            of its own, so `group_lasso({})` selects whole columns.
        factors: An entry for each feature, or for each group in sorted order or by its label.

    Returns:
        A penalty for `penalty=`. Add `l1` for the sparse group lasso.

    Raises:
        ValueError, TypeError: If a label is missing or traced, or `factors` has another length.

    >>> round(float(group_lasso(["a", "a", "b"])(jnp.array([3.0, 4.0, -1.0]))), 4)
    8.0711
    """
    if isinstance(groups, jax.core.Tracer):
        raise TypeError("groups must be known, not traced: close over it instead of passing it through jit or vmap.")
    if has_names(groups) or has_names(factors):
        given = tuple(
            as_mapping("groups", groups).items() if has_names(groups) else np.asarray(groups, object).tolist()
        )
        return NamedPenalty((factors,), _NamedGroups(given, has_names(groups)))
    labels = np.asarray(groups, object)
    if labels.ndim != 1 or not all(np.isscalar(label) and label == label for label in labels):
        raise ValueError("groups must hold one label for each feature, with none missing, such as [0, 0, 1].")
    _, first, index, sizes = np.unique(labels.tolist(), return_index=True, return_inverse=True, return_counts=True)
    checked = _factors(factors)
    if checked.shape not in ((), index.shape, sizes.shape):
        raise ValueError(f"factors has shape {checked.shape}, but groups has {len(index)} features in {len(sizes)}.")
    checked = checked if checked.shape in ((), index.shape) else checked[index]
    return _nonsmooth(
        NonsmoothPart(groups=first[index].astype(np.int32), group_factors=checked * np.sqrt(sizes[index]))
    )


def mcp(gamma: ArrayLike = 3.0, factors: PerFeature | None = None) -> Penalty | NamedPenalty:
    """The minimax concave penalty: L1 at 0, flattening until weights beyond `gamma * lambda` are not shrunk at all.

    `lambda = factors / (C * sum of weights)`, as if it were added to the mean loss. It is not convex.

    Args:
        gamma: One positive number. The larger it is, the closer to L1.
        factors: One number, `(p,)`, `(K, p)` or by name; none negative.

    Returns:
        A penalty for `penalty=`.

    Raises:
        ValueError: If a number is out of range or not finite.

    References:
        Zhang (2010), Nearly unbiased variable selection under minimax concave penalty, Annals of Statistics 38.

    >>> float(mcp(3.0)(jnp.array([5.0]), level=1.0))
    1.5
    """
    if has_names(factors):
        return NamedPenalty((Partial(mcp), gamma, factors), _with_named_factors)
    gamma, factors = _number("gamma", gamma, 1e-12), _factors(factors)
    return _nonsmooth(NonsmoothPart(l1=factors, correction=Partial(_mcp_correction, gamma, factors)), convex=False)


def scad(gamma: ArrayLike = 3.7, factors: PerFeature | None = None) -> Penalty | NamedPenalty:
    """Smoothly clipped absolute deviation: L1 up to `lambda`, and flat beyond `gamma * lambda`. See `mcp`.

    Args:
        gamma: One number above 1.
        factors: One number, `(p,)`, `(K, p)` or by name; none negative.

    Returns:
        A penalty for `penalty=`.

    Raises:
        ValueError: If a number is out of range or not finite.

    References:
        Fan and Li (2001), Variable selection via nonconcave penalized likelihood and its oracle properties, JASA 96.

    >>> float(scad(4.0)(jnp.array([5.0]), level=1.0))
    2.5
    """
    if has_names(factors):
        return NamedPenalty((Partial(scad), gamma, factors), _with_named_factors)
    gamma, factors = _number("gamma", gamma, 1.000001), _factors(factors)
    return _nonsmooth(NonsmoothPart(l1=factors, correction=Partial(_scad_correction, gamma, factors)), convex=False)


def proximal(value: Smooth, prox: Callable[[Array, Array], Array]) -> Penalty:
    """Your own convex nonsmooth penalty.

    Args:
        value: `coef -> scalar`. For a constraint it returns 0.
        prox: `(v, step) -> coef`, the minimum of `|coef - v|^2 / 2 + step * value(coef)`. For a constraint it projects.

    Returns:
        A penalty for `penalty=`.

    Raises:
        TypeError: If either is not callable.

    >>> positive_l1 = proximal(jnp.sum, lambda v, step: jnp.maximum(v - step, 0))
    """
    if not (callable(value) and callable(prox)):
        raise TypeError("proximal takes two functions: value(coef) and prox(v, step).")
    return replace(
        _nonsmooth(NonsmoothPart(custom=Custom(as_pytree(value), as_pytree(prox), np.ones(())))), centred=False
    )


def _named_ridge(features: Features, factors: Any, mean: Any) -> Any:
    return ridge(features.values("factors", factors, 1.0), features.values("mean", mean, 0.0))


def _named_quadratic(features: Features, matrix: Any) -> Any:
    """The rows of a frame go by its index, or else are in the order of its columns."""
    rows = {name: i for i, name in enumerate(as_mapping("matrix", matrix.T if has_names(matrix.T) else matrix))}
    return quadratic(features.values("matrix", matrix, None)[features.values("matrix", rows, None)])


def _with_named_factors(features: Features, make: Callable[..., Any], number: Any, factors: Any) -> Any:
    return make(number, features.values("factors", factors, 1.0))


@dataclass(frozen=True)
class _NamedGroups:
    labels: tuple[Any, ...]
    by_name: bool  # If so, `labels` holds pairs of a name and a label.

    def __call__(self, features: Features, factors: Any) -> Any:
        labels = features.entries("groups", dict(self.labels)) if self.by_name else list(self.labels)
        if has_names(factors) and not all(map(features.knows, by_label := as_mapping("factors", factors))):
            factors = (
                np.array([by_label.get(label, 1.0) for label in labels]) if by_label.keys() <= {*labels} else factors
            )
        factors = features.values("factors", factors, 1.0)
        if not self.by_name:
            return group_lasso(labels, factors)
        if any(label != label for label in labels):
            raise ValueError("groups has a missing label. Leave out the columns that are groups of their own.")
        given = sorted({*labels} - {None}, key=lambda label: (isinstance(label, str), label))
        number = {label: i for i, label in enumerate(given)}
        own = {column: len(given) + i for i, column in enumerate(features.columns)}
        pairs = zip(labels, features.columns, strict=True)
        return group_lasso([own[column] if label is None else number[label] for label, column in pairs], factors)


def _number(name: str, value: Any, *limits: float) -> Any:
    checked = parameter(name, value, *limits)
    if checked.ndim:
        raise ValueError(f"{name} must be one number, but it has shape {checked.shape}. To sweep it, use jax.vmap.")
    return checked


def _factors(factors: Any) -> Any:
    return parameter("factors", 1.0 if factors is None else factors, 0)


def _none(coef: Array) -> Array:
    return jnp.zeros((), coef.dtype)


def _nonsmooth(nonsmooth: NonsmoothPart, convex: bool = True) -> Penalty:
    return Penalty(_none, convex, separable=True, centred=True, builtin=nonsmooth.custom is None, nonsmooth=nonsmooth)


def _mcp_correction(gamma: Array, factors: Array, coef: Array, level: Array) -> Array:
    knee = gamma * level * factors
    return jnp.where(abs(coef) < knee, coef**2 / (2 * gamma * level), factors * (abs(coef) - knee / 2)).sum()


def _scad_correction(gamma: Array, factors: Array, coef: Array, level: Array) -> Array:
    excess = abs(coef) - level * factors
    return _mcp_correction(gamma - 1, factors, jnp.where(excess > 0, excess, 0), level)


def _l2(coef: Array) -> Array:
    return (coef * coef).sum() / 2


def _ridge(factors: Array, mean: Array, coef: Array) -> Array:
    return (per_weight("factors", factors, coef) * (coef - per_weight("mean", mean, coef)) ** 2).sum() / 2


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

l1 = _nonsmooth(NonsmoothPart(l1=np.ones(())))
"""The sum of the weights' sizes: the lasso, which sets weights to exactly 0."""
