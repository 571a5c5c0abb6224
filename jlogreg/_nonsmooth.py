"""The part of a penalty that has no derivative where it matters most: at weights of exactly 0."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import Partial

from jlogreg._terms import per_weight

ConcaveCorrection = Callable[[Array, Array], Array]


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Custom:
    """A user's penalty, `factor * value(coef)`, with the proximal operator of `value`."""

    value: Callable[[Array], Array]
    prox: Callable[[Array, Array], Array]
    factor: Any


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class NonsmoothPart:
    """`sum l1 |coef| + sum of the groups' norms of (group_factors coef) - correction(coef, level)`, or a user's own."""

    l1: Any = None
    groups: Any = None  # For each feature, the position of the first one in its group.
    group_factors: Any = None
    correction: ConcaveCorrection | None = (
        None  # What MCP and SCAD take off L1. It is smooth, so solvers differentiate it.
    )
    custom: Custom | None = None

    def __call__(self, coef: Array, level: Any) -> Array:
        if self.custom is not None:
            return self.custom.factor * self.custom.value(coef)
        self.check_shapes(coef)
        total = jnp.zeros((), coef.dtype) if self.l1 is None else (self.l1 * abs(coef)).sum()
        if self.groups is not None:
            total += group_norms(jnp.atleast_2d(self.group_factors * coef), self.groups).sum()
        if self.correction is None:
            return total
        if level is None:
            raise TypeError("MCP and SCAD depend on lambda = 1 / (C * sum of weights): call penalty(coef, level).")
        return total - self.correction(coef, level)

    def check_shapes(self, coef: Any) -> None:
        if self.l1 is not None:
            per_weight("factors", self.l1, coef)
        if self.groups is not None and len(self.groups) != coef.shape[-1]:
            raise ValueError(f"groups has {len(self.groups)} labels, but there are {coef.shape[-1]} features.")

    def scaled(self, factor: Any) -> NonsmoothPart:
        return NonsmoothPart(
            None if self.l1 is None else factor * self.l1,
            self.groups,
            None if self.groups is None else factor * self.group_factors,
            self.correction and Partial(_scaled, factor, self.correction),
            self.custom and replace(self.custom, factor=factor * self.custom.factor),
        )

    def plus(self, other: NonsmoothPart) -> NonsmoothPart:
        """The sum, where its proximal step is one term's after the other's."""
        if self.custom or other.custom:
            raise ValueError(
                "A penalty from jl.penalties.proximal can only be added to smooth ones: the sum with another "
                "nonsmooth penalty has no known proximal step. Write the proximal operator of the whole sum."
            )
        if self.groups is not None and other.groups is not None:
            raise ValueError("The sum of two group_lasso penalties has no proximal step. Use one, with factors.")
        grouped = other if self.groups is None else self
        return NonsmoothPart(
            _either(self.l1, other.l1, _add_factors),
            grouped.groups,
            grouped.group_factors,
            _either(self.correction, other.correction, lambda first, second: Partial(_sum, first, second)),
        )


def group_sums(by_weight: Array, groups: Array) -> Array:
    """Sums over each group of columns and over the classes, at the positions that `groups` holds."""
    return jax.ops.segment_sum(by_weight.sum(0), groups, len(groups), mode="promise_in_bounds")


def group_norms(by_weight: Array, groups: Array) -> Array:
    squares = group_sums(by_weight**2, groups)
    return jnp.where(squares > 0, jnp.sqrt(jnp.where(squares > 0, squares, 1)), 0)


def _either(first: Any, second: Any, combine: Callable[[Any, Any], Any]) -> Any:
    return second if first is None else first if second is None else combine(first, second)


def _add_factors(first: Any, second: Any) -> Any:
    if np.ndim(first) and np.ndim(second) and first.shape[-1] != second.shape[-1]:
        raise ValueError(f"The factors of the two penalties differ in shape: {first.shape} and {second.shape}.")
    return first + second


def _sum(first: ConcaveCorrection, second: ConcaveCorrection, coef: Array, level: Array) -> Array:
    return first(coef, level) + second(coef, level)


def _scaled(factor: Array, correction: ConcaveCorrection, coef: Array, level: Array) -> Array:
    return factor * correction(coef, level)
