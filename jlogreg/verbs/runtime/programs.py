"""The compiled programs behind `fit`, `path` and `trace`."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jlogreg.problem.objective import Parameters, Problem
from jlogreg.solvers import unrolled
from jlogreg.solvers.continuation import solve_path
from jlogreg.solvers.driver import Method, Solution
from jlogreg.solvers.implicit import differentiable
from jlogreg.solvers.mapping import solve
from jlogreg.solvers.plan import with_sample

Start = Parameters | None


class Estimate(NamedTuple):
    coef: Any
    intercept: Any
    objective: Any
    status: Any
    n_iter: Any


@jax.jit
def fit(problem: Problem, method: Method, C: Array, init: Start) -> Estimate:
    return _each_class(lambda lane, start: _fit(lane.at(C), method, start), problem, method, init)


@partial(jax.jit, static_argnames="warm_start")
def path(problem: Problem, method: Method, Cs: Array, warm_start: bool) -> Estimate:
    continued = warm_start and method.solver.second_order

    def along(lane: Problem, start: Array | None) -> Estimate:
        if not continued:
            return jax.vmap(lambda C: _fit(lane.at(C), method, lane.origin() if start is None else start))(Cs)
        found = solve_path(*jax.lax.stop_gradient((lane, method, lane.at(Cs).strength, start)))
        return jax.vmap(lambda C, solution: _estimate(lane.at(C), solution))(Cs, found)

    return _each_class(along, replace(problem, on_path=continued), method, None)


@partial(jax.jit, static_argnames="steps")
def trace(problem: Problem, method: Method, C: Array, init: Start, steps: int) -> Estimate:
    def steps_of(lane: Problem, start: Array | None) -> Estimate:
        lane = lane.at(C)
        found = unrolled.trace(lane, method, start, steps)
        return jax.vmap(lambda one: _in_users_units(lane, one._replace(theta=lane.centred(one.theta))))(found)

    return _each_class(steps_of, problem, method, init)


def one_lane(problem: Problem, second_order: bool) -> Problem:
    """The shapes of the problem that a solver will be handed."""

    def lane(problem: Problem) -> Problem:
        return _prepared(problem.first_part(), second_order).at(jnp.ones((), problem.dtype))

    return jax.eval_shape(lane, problem)


def _each_class(run: Callable[..., Estimate], problem: Problem, method: Method, init: Start) -> Estimate:
    def from_init(lane: Problem, init: Start) -> Estimate:
        lane = _prepared(lane, method.solver.second_order)
        if init is not None:
            return run(lane, lane.from_user(init))
        if lane.penalty.builtin or not lane.smooth or not method.solver.second_order:
            return run(lane, None)
        # A user's penalty may have no curvature at exactly 0, as with a norm or a power below 2.
        m, width = lane.theta_shape
        nudge = 1e-7 * np.cos(np.arange(m * width)).reshape(m, width) * (np.arange(width) < lane.design.features)
        return run(lane, lane.origin() + nudge.astype(lane.dtype))

    if not problem.one_vs_rest:
        return from_init(problem, init)
    each = problem.by_class(from_init, init)
    return Estimate(
        jnp.moveaxis(each.coef, 0, -2),
        jnp.moveaxis(each.intercept, 0, -1),
        each.objective.sum(0),
        each.status.max(0),
        each.n_iter.max(0),
    )


def _prepared(problem: Problem, second_order: bool) -> Problem:
    if not second_order:  # Only Newton's iterates keep the weights centred across the classes.
        problem = replace(problem, penalty=replace(problem.penalty, centred=False))
    return with_sample(problem.prepared().extended())


def _fit(problem: Problem, method: Method, start: Array | None) -> Estimate:
    return _estimate(problem, solve(*jax.lax.stop_gradient((problem, method, start))))


def _estimate(problem: Problem, solution: Solution) -> Estimate:
    return _in_users_units(problem, differentiable(problem, solution))


def _in_users_units(problem: Problem, solution: Solution) -> Estimate:
    return Estimate(*problem.to_user(solution.theta), solution.value, solution.status, solution.n_iter)
