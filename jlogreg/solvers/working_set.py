"""Wide sparse models: solve on the likeliest columns, check all the others, and repeat until none wants in."""

import math
from dataclasses import replace
from typing import Any, NamedTuple, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jlogreg._kinks import Kinks, group_sums
from jlogreg.problem.dense import Dense
from jlogreg.problem.nonsmooth import Norms
from jlogreg.problem.objective import Problem
from jlogreg.solvers.driver import Method, Solution, run
from jlogreg.solvers.flags import AnyLane, select
from jlogreg.solvers.plan import with_sample
from jlogreg.solvers.preconditioner import unbuilt
from jlogreg.solvers.status import Status

MOST_ROUNDS = 15
_IN_USE = 1e30


class _Round(NamedTuple):
    solution: Solution
    urgency: Array  # For each feature: how strongly its gradient pulls, for its threshold.
    wanting: Array  # Some feature outside the set would leave 0.
    rounds: Array


def set_size(problem: Problem, method: Method) -> int:
    """How many columns to work on, or 0 for all of them."""
    penalty, design = problem.penalty, problem.design
    if penalty.kinks is None or not (penalty.builtin and penalty.separable and method.solver.second_order):
        return 0
    # L1 seldom keeps more weights than half the rows. A ridge, a group or another class brings more along.
    lasso = not jax.tree.leaves(penalty.smooth) and penalty.kinks.groups is None
    share = 2.5 if not lasso else 1.25 if problem.softmax else 0.75
    size = 16 * math.ceil(share * design.shape[0] / 16) - 1
    return size if isinstance(design, Dense) and design.shards == 1 and design.features > 3 * size else 0


def run_on_sets(
    problem: Problem, method: Method, start: Array | None, urgency: Array, any_lane: AnyLane
) -> tuple[Solution, Array]:
    """Like `driver.run`. The lanes share one set. `urgency` comes from a similar problem, or is NaN."""
    size = set_size(problem, method)
    start = problem.nonsmooth.feasible(problem.origin() if start is None else start)
    zero = jnp.zeros((), jnp.int32)

    def advance(old: _Round) -> _Round:
        columns = likeliest(size, old.solution.theta, old.urgency, any_lane)
        small = restricted(problem, columns, on_path=False)
        small = replace(small, valid=small.valid & old.wanting)
        remaining = method._replace(max_iter=method.max_iter - any_lane(old.solution.n_iter))
        found = run(small, remaining, old.solution.theta[:, columns], unbuilt(small), any_lane)[0]
        theta = jnp.zeros_like(start).at[:, columns].set(found.theta)
        urgency, leaves = screen(problem, theta, small.scores(found.theta))
        # A ridge with a mean also charges for the weights that are held at 0.
        value = found.value + problem.penalty_value(theta) - small.penalty_value(found.theta)
        found = Solution(theta, value, found.status, old.solution.n_iter + found.n_iter)
        wanting = (found.status == Status.CONVERGED) & leaves.at[columns].set(False).any()
        solution, urgency = select(old.wanting, (found, urgency), (old.solution, old.urgency))
        return _Round(solution, urgency, old.wanting & wanting, old.rounds + 1)

    def going(state: _Round) -> Array:
        return any_lane(state.wanting) & (state.rounds < MOST_ROUNDS) & ~crowded(size, state.solution.theta, any_lane)

    unknown = any_lane(jnp.isnan(urgency[0]))
    urgency = jax.lax.cond(unknown, lambda: screen(problem, start, problem.scores(start))[0], lambda: urgency)
    first = Solution(start, jnp.zeros((), problem.dtype), zero, zero)
    last = jax.lax.while_loop(going, advance, _Round(first, urgency, jnp.array(True), zero))

    def on_all_columns() -> Solution:
        rest = replace(problem, valid=problem.valid & last.wanting)
        found = run(rest, method, last.solution.theta, unbuilt(problem), any_lane)[0]
        found = found._replace(n_iter=found.n_iter + last.solution.n_iter, gradient=None)
        return select(last.wanting, found, last.solution)

    return jax.lax.cond(any_lane(last.wanting), on_all_columns, lambda: last.solution), last.urgency


def likeliest(size: int, theta: Array, urgency: Array, any_lane: AnyLane) -> Array:
    """The columns of a set: those in use, the most urgent of the rest, and last the intercept's."""
    ranks = any_lane(jnp.where(_in_use(theta), _IN_USE, urgency))
    return jnp.append(jnp.sort(jax.lax.top_k(ranks, size)[1]), len(urgency))


def crowded(size: int, theta: Array, any_lane: AnyLane) -> Array:
    return any_lane(_in_use(theta)).sum() > 0.9 * size


def _in_use(theta: Array) -> Array:
    return (abs(theta[:, :-1]) > 0).any(0)  # Not so the NaN of an invalid lane.


def screen(problem: Problem, theta: Array, scores: Array) -> tuple[Array, Array]:
    """Each feature's urgency, and whether a proximal step would move each column."""
    norms = cast(Norms, problem.nonsmooth)
    gradient = problem.design.pull_back(problem.evaluate_rows(scores)[1]) + jax.grad(problem.penalty_value)(theta)
    steps = norms.allowed(jnp.ones_like(theta))
    leaves = (norms.prox(theta - steps * gradient, steps) != 0).any(0)
    threshold = 0 if norms.l1 is None else norms.l1
    if norms.groups is None:
        ratio = (abs(gradient) / threshold).max(0)
    else:  # A group's features rank together.
        sizes = group_sums(jnp.ones_like(theta[:1]), norms.groups)[norms.groups]
        squares = (gradient / (threshold * sizes**0.5 + norms.group_factors)) ** 2
        ratio = jnp.sqrt(group_sums(squares, norms.groups)[norms.groups])
    urgency = jnp.where(leaves, jnp.clip(ratio, 1, _IN_USE / 2), jnp.minimum(ratio, 1))
    return jnp.nan_to_num(urgency[:-1]).astype(np.float32), leaves


def restricted(problem: Problem, columns: Array, on_path: bool) -> Problem:
    """The problem with every other weight held at 0."""
    design, features, kinks = problem.design, columns[:-1], cast(Kinks, problem.penalty.kinks)

    def chosen(tree: Any) -> Any:  # The parameters of a separable library penalty are scalars, or go by feature.
        return jax.tree.map(lambda leaf: leaf[..., features] if np.ndim(leaf) else leaf, tree)

    penalty = chosen(problem.penalty)
    if kinks.groups is not None:
        old, positions = penalty.kinks.groups, np.arange(len(features), dtype=np.int32)
        firsts = jnp.full(design.features, len(features), np.int32).at[old].min(positions)
        penalty = replace(penalty, kinks=replace(penalty.kinks, groups=firsts[old]))
    small = Dense(design.centre[features], design.scale[features], design.extent[columns], design.columns(columns))
    narrowed = replace(problem, design=small, penalty=penalty, bounds=chosen(problem.bounds))
    return with_sample(replace(narrowed, units=problem.units[features], on_path=on_path))
