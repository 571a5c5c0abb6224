"""The `Reduction` for sparse models: solve on the likeliest features, and check the KKT conditions of the others."""

from dataclasses import replace
from typing import Any, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jlogreg._nonsmooth import NonsmoothPart, group_sums
from jlogreg.problem.dense import Dense
from jlogreg.problem.nonsmooth import Norms
from jlogreg.problem.objective import Problem
from jlogreg.solvers.status import Status

MOST_ROUNDS = 15  # A set that still changes after so many is too small.
_IN_USE = 1e30  # Outranks any violation.
_FULL = 0.9  # The share of a set beyond which too little room is left for new features.


def restrict(problem: Problem, size: int, theta: Array, violation: Array) -> tuple[Problem, Array, Array]:
    """The set has the features in use, the worst violators among the rest, and last the intercept."""
    theta = problem.nonsmooth.feasible(theta)
    unchecked = jnp.isnan(violation[0])
    violation = jax.lax.cond(unchecked, lambda: _screen(problem, theta, problem.scores(theta))[0], lambda: violation)
    features = jnp.sort(jax.lax.top_k(jnp.where(_in_use(theta), _IN_USE, violation), size)[1])
    columns = jnp.append(features, len(violation))
    return _on_columns(problem, columns), theta[:, columns], columns


def widen(problem: Problem, columns: Array, theta: Array) -> Array:
    return jnp.zeros(problem.theta_shape, problem.dtype).at[:, columns].set(theta) + 0 * theta[:, -1:]  # Keeps NaN.


def check(problem: Problem, columns: Array, theta: Array, scores: Array, status: Array) -> tuple[Array, Array]:
    """A failure stands too, since more features would not mend it."""
    violation, leaves_zero = _screen(problem, theta, scores)
    return (status != Status.CONVERGED) | ~leaves_zero.at[columns].set(False).any(), violation


def is_outgrown(size: int, theta: Array) -> Array:
    return _in_use(theta).sum() > _FULL * size


def _in_use(theta: Array) -> Array:
    return (abs(theta[:, :-1]) > 0).any(0)


def _screen(problem: Problem, theta: Array, scores: Array) -> tuple[Array, Array]:
    """Each feature's gradient over its threshold, and whether a proximal step would leave each column nonzero."""
    norms, gradient = cast(Norms, problem.nonsmooth), problem.gradient(problem.evaluate(theta, scores))
    steps = norms.valid_steps(jnp.ones_like(theta))
    leaves_zero = (norms.prox(theta - steps * gradient, steps) != 0).any(0)
    threshold = 0 if norms.l1 is None else norms.l1
    if norms.groups is None:
        ratio = (abs(gradient) / threshold).max(0)
    else:  # A group's features rank together.
        sizes = group_sums(jnp.ones_like(theta[:1]), norms.groups)[norms.groups]
        squares = (gradient / (threshold * sizes**0.5 + norms.group_factors)) ** 2
        ratio = jnp.sqrt(group_sums(squares, norms.groups)[norms.groups])
    violation = jnp.where(leaves_zero, jnp.clip(ratio, 1, _IN_USE / 2), jnp.minimum(ratio, 1))
    return jnp.nan_to_num(violation[:-1]).astype(np.float32), leaves_zero


def _on_columns(problem: Problem, columns: Array) -> Problem:
    """The problem with every other weight held at 0."""
    design, features = problem.design, columns[:-1]

    def chosen(tree: Any) -> Any:  # The parameters of a separable library penalty are scalars, or go by feature.
        return jax.tree.map(lambda leaf: leaf[..., features] if np.ndim(leaf) else leaf, tree)

    penalty = chosen(problem.penalty)
    if (groups := cast(NonsmoothPart, penalty.nonsmooth).groups) is not None:  # Each is named by its first feature.
        positions = np.arange(len(features), dtype=np.int32)
        firsts = jnp.full(design.features, len(features), np.int32).at[groups].min(positions)
        penalty = replace(penalty, nonsmooth=replace(penalty.nonsmooth, groups=firsts[groups]))
    small = Dense(design.centre[features], design.scale[features], design.max_abs[columns], design.columns(columns))
    return replace(problem, design=small, penalty=penalty, bounds=chosen(problem.bounds), units=problem.units[features])
