"""A penalty and bounds, checked against the shape of the weights and against each other."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jlogreg import penalties
from jlogreg._compiled.cache import compiled
from jlogreg._named import Features, NamedPenalty
from jlogreg._nonsmooth import Custom
from jlogreg._terms import per_weight
from jlogreg.boundary.arrays import Rules, as_numbers, namespace, traced
from jlogreg.boundary.functions import as_function
from jlogreg.boundary.limits import MOST_PROXIMAL_WEIGHTS
from jlogreg.boundary.precision import is_plain
from jlogreg.boundary.tracing import in_dtype, stage_checked
from jlogreg.penalties import Penalty


def ordered_bounds(bounds: Any, features: Features) -> Any:
    """With any that go by name put in the order of the features."""
    if isinstance(bounds, Mapping):
        if not all(isinstance(pair, tuple | list) and len(pair) == 2 for pair in bounds.values()):
            raise TypeError("A dict as bounds must give each name a pair (lower, upper).")
        bounds = [{name: pair[side] for name, pair in bounds.items()} for side in (0, 1)]
    if not isinstance(bounds, tuple | list) or len(bounds) != 2:
        raise TypeError("bounds must be a pair (lower, upper): each a number or one per feature, infinite where free.")
    return features.values("bounds", bounds[0], -np.inf), features.values("bounds", bounds[1], np.inf)


def read_penalty(penalty: Any, features: Features, shape: tuple[int, ...], bounded: bool, dtype: Any) -> Penalty:
    if penalty is penalties.l2:
        return penalties.l2
    if isinstance(penalty, NamedPenalty):
        penalty = penalty.on(features)
    if not isinstance(penalty, Penalty):
        penalty = Penalty(as_function("penalty", penalty, "jl.penalties (for none, pass C=inf)"))
    penalty, coef = in_dtype(penalty, dtype), jax.ShapeDtypeStruct(shape, dtype)
    if (part := penalty.nonsmooth) is not None:
        part.check_shapes(coef)
        if bounded and (part.groups is not None or part.custom is not None):
            name = "group_lasso" if part.custom is None else "a penalty from jl.penalties.proximal"
            raise ValueError(f"bounds cannot be combined with {name}: the two together have no known proximal step.")
        if part.custom is not None:
            penalty = replace(penalty, nonsmooth=replace(part, custom=_read_custom(part.custom, coef)))
    return penalty if penalty.builtin else replace(penalty, smooth=stage_checked("penalty", penalty.smooth, coef))


def read_bounds(
    bounds: Any, features: Features, shape: tuple[int, ...], dtype: Any, rules: Rules
) -> tuple[Any, Any] | None:
    if bounds is None:
        return None
    coef = jax.ShapeDtypeStruct(shape, dtype)
    lower, upper = (
        per_weight("bounds", as_numbers("bounds", free if side is None else side).astype(dtype), coef)
        for side, free in zip(ordered_bounds(bounds, features), (-np.inf, np.inf), strict=True)
    )
    xp = namespace(lower, upper)
    rules.require(~(xp.isnan(lower) | xp.isnan(upper)), "bounds has a missing value. Use inf or -inf where free.")
    crossed = (lower > upper) | (lower == np.inf) | (upper == -np.inf)
    rules.require(
        ~crossed, lambda: f"bounds are crossed: no weight fits feature {np.argwhere(crossed + np.zeros(shape))[0, -1]}."
    )
    return lower, upper


def _read_custom(custom: Custom, coef: jax.ShapeDtypeStruct) -> Custom:
    if math.prod(coef.shape) > MOST_PROXIMAL_WEIGHTS:
        raise ValueError(
            f"A penalty from jl.penalties.proximal can have at most {MOST_PROXIMAL_WEIGHTS:,} weights, since its "
            f"Jacobian is formed, but this model has {math.prod(coef.shape):,}."
        )
    step = jax.ShapeDtypeStruct((), coef.dtype)
    staged = Custom(
        stage_checked("penalty", custom.value, coef), stage_checked("prox", custom.prox, coef, step), custom.factor
    )
    if is_plain() and not traced(staged):
        points = np.random.default_rng(0).normal(size=(2, *coef.shape)).astype(coef.dtype)
        if not _agree(staged, points):
            raise ValueError(
                "The two functions given to jl.penalties.proximal disagree: prox(v, step) must return the coef that "
                "minimises sum((coef - v) ** 2) / 2 + step * value(coef), and value must be finite there."
            )
    return staged


@compiled
def _agree(custom: Custom, points: jax.Array) -> jax.Array:
    """Whether each answer of `prox` beats its answers to other questions, which are all feasible."""
    steps = jnp.tile(2.0 ** jnp.arange(-8, 4, dtype=points.dtype), 2)
    points = points.repeat(len(steps) // 2, 0)
    answers = jax.vmap(custom.prox)(points, steps)
    distances = ((answers - points[:, None]) ** 2).reshape(len(steps), len(steps), -1).sum(2)
    costs = distances / 2 + steps[:, None] * jax.vmap(custom.value)(answers)
    own = jnp.diagonal(costs)
    return (jnp.isfinite(own) & (own <= costs.min(1) + 1e-4 * abs(own))).all()
