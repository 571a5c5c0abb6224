"""The one iteration, written for one fit: find the Newton step, test the point by it, and let the solver move.

docs/algorithm.md has the equations.
"""

from dataclasses import replace
from typing import Any, NamedTuple, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jlogreg.problem.dense import Dense
from jlogreg.problem.objective import Point, Problem
from jlogreg.solvers.batching.masks import any_in_batch, select
from jlogreg.solvers.convergence.criteria import History, convergence_test
from jlogreg.solvers.convergence.diagnosis import final_status
from jlogreg.solvers.interface import Instance, Iteration, Method, Solution, StepResult
from jlogreg.solvers.newton_cg.model import Accuracy, model_at
from jlogreg.solvers.newton_cg.step import smooth_step
from jlogreg.solvers.preconditioner.state import Preconditioner, unbuilt
from jlogreg.solvers.proximal.step import proximal_step
from jlogreg.solvers.status import RUNNING, Status
from jlogreg.solvers.strategy import Strategy

_RISE = 1e-6  # An objective that ends this much above its start, relatively, has been driven up.


class State(NamedTuple):
    point: Point
    preconditioner: Preconditioner
    solver_state: Any
    history: History
    status: Array
    steps: Array
    products: Array
    gap: Array
    hit_nan: Array
    first_value: Array
    loss_gradient: Any  # See `Solution`.
    predicted: Any  # The start came from other Cs. None where it never does.


def with_sample(instance: Instance, strategy: Strategy) -> Instance:
    """Set aside what every build of the preconditioner will use: a sample of the rows, or the principal axes."""
    problem, design = instance.problem, instance.problem.design
    if strategy.rotated:
        standardize = problem.standardize is not None and problem.standardize
        design = cast(Dense, design).with_axes(standardize, strategy.block_size)
    elif strategy.stride:
        design = design.sampled(strategy.stride)
    return instance._replace(problem=replace(problem, design=design))


def begin(instance: Instance, strategy: Strategy, preconditioner: Preconditioner, predicted: Any = False) -> State:
    """The preconditioner may come from a similar problem on the same design."""
    problem, method, start = instance
    if start is None and problem.smooth and not problem.ordinal and problem.cold_intercept is None:
        scores = jnp.zeros_like(problem.targets) if problem.offset is None else problem.offset
        point = problem.evaluate(problem.origin(), scores)
    else:
        start = problem.origin() if start is None else start
        start = problem.centred(start) if method.solver.second_order else start
        point = problem.evaluate(start if problem.smooth else problem.nonsmooth.feasible(start))
    valid = problem.valid & (problem.strength >= 0) & jnp.isfinite(problem.strength + point.theta.sum())
    if not problem.smooth:  # A traced parameter that was out of range is NaN.
        valid &= ~jnp.isnan(problem.nonsmooth.value(point.theta))
    none, zero = jnp.zeros((), np.int32), jnp.zeros_like(point.value)
    return State(
        point=point,
        preconditioner=preconditioner,
        solver_state=method.solver.init(problem, point),
        history=History(zero, none, zero),
        status=jnp.where(valid, RUNNING, Status.INVALID_INPUT).astype(np.int32),
        steps=none,
        products=none,
        gap=zero + np.nan,
        hit_nan=jnp.array(False),
        first_value=point.value,
        loss_gradient=jnp.zeros_like(point.theta) if strategy.predicts_faces else None,
        predicted=jnp.asarray(predicted) if strategy.warm_iterations else None,
    )


def iterate(instance: Instance, strategy: Strategy, old: State, count: Array) -> State:
    """One iteration, after `count` others. A fit that has ended stays as it is."""
    problem, method, _ = instance
    state, iteration, fresh = examine(problem, method, strategy, old, count)
    result = method.solver.step(problem, old.solver_state, iteration)
    state = with_last_step(problem, method, old, state, iteration)
    return take_step(state, result, iteration.active, iteration.steps, fresh)


def examine(
    problem: Problem, method: Method, strategy: Strategy, old: State, count: Array
) -> tuple[State, Iteration, Array]:
    """Find the Newton step and test the point. Also says whether `M` was built here."""
    running, solver, hessian = old.status == RUNNING, method.solver, problem.score_hessian(old.point.scores)
    warm = old.predicted & (count < strategy.warm_iterations) if strategy.warm_iterations else None
    accuracy = Accuracy(method.tol, solver._exact_steps, old.predicted, warm)
    model, preconditioner = model_at(problem, strategy, old.point, hessian, old.preconditioner, accuracy, running)
    newton, preconditioner = (smooth_step if problem.smooth else proximal_step)(model, preconditioner, running)
    status, history = convergence_test(model, newton, old.history)

    remaining = method.max_iter - count * solver.steps_per_test
    status = jnp.where((status == RUNNING) & (remaining <= 0), Status.OUT_OF_ITERATIONS, status)
    status = jnp.where(running, status, old.status).astype(np.int32)
    active = status == RUNNING
    steps = jnp.where(any_in_batch(active), jnp.clip(remaining, 0, solver.steps_per_test), 0)
    state = old._replace(
        preconditioner=preconditioner,
        history=history,
        status=status,
        products=old.products + newton.products,
        gap=jnp.where(running, newton.gap, old.gap),
    )
    return state, Iteration(old.point, model.gradient, newton, model.scale, steps, active), model.fresh


def with_last_step(problem: Problem, method: Method, old: State, examined: State, iteration: Iteration) -> State:
    """The step that proved convergence is already paid for. It gains several digits, and settles the zeros."""
    newton, running, theta, value = iteration.newton, old.status == RUNNING, old.point.theta, old.point.value
    if method.solver.second_order or not problem.smooth:
        ends = running & (examined.status == Status.CONVERGED) & ~newton.at_rounding
        theta, value = select(ends, (newton.end, value - newton.decrement / 2), (theta, value))
    if old.loss_gradient is not None:
        gradient = iteration.gradient + examined.preconditioner.times(theta - old.point.theta)
        gradient -= jax.grad(problem.penalty_value)(theta)
        examined = examined._replace(loss_gradient=jnp.where(running, gradient, old.loss_gradient))
    return examined._replace(point=old.point._replace(theta=theta, value=value))


def take_step(state: State, result: StepResult, active: Array, steps: Any, fresh: Array) -> State:
    theta, value = select(active, (result.point.theta, result.point.value), (state.point.theta, state.point.value))
    # A stale preconditioner may be all that keeps a point from being verified.
    retry = active & (result.status == Status.STALLED) & ~fresh
    return state._replace(
        point=result.point._replace(theta=theta, value=value),
        preconditioner=state.preconditioner.expired(retry),
        solver_state=result.state,
        status=jnp.where(active & ~retry, result.status, state.status).astype(np.int32),
        steps=state.steps + active * steps,
        hit_nan=jnp.where(active, result.hit_nan, state.hit_nan),
    )


def conclude(instance: Instance, strategy: Strategy, state: State) -> Solution:
    """Name the likeliest cause of a failure, and refuse a stationary point that is no minimum."""
    (problem, method, _), status, point = instance, state.status, state.point
    unfinished = (status == Status.OUT_OF_ITERATIONS) | (status == Status.STALLED)
    if not method.solver.second_order:  # Newton's method has no learning rate to blame.
        rose = point.value > state.first_value + _RISE * abs(state.first_value)
        status = jnp.where(unfinished & rose, Status.UNSTABLE, status)
    status = jnp.where(unfinished & state.hit_nan, Status.NOT_FINITE, status)
    status = final_status(problem, strategy, point, state.preconditioner, method.tol, status)
    theta, value = (jnp.where(status == Status.INVALID_INPUT, np.nan, part) for part in (point.theta, point.value))
    counts = jnp.stack([state.steps, state.products, state.preconditioner.factorisations])
    return Solution(theta, value, status, counts, state.gap, state.loss_gradient)


def record(instance: Instance, strategy: Strategy, steps: int) -> Solution:
    """The start and exactly `steps` iterates, each with its own status."""
    instance = with_sample(instance, strategy)
    problem, method = instance.problem, replace(instance.method, max_iter=np.int32(0))
    first = begin(instance, strategy, unbuilt(problem, strategy))
    valid, one = first.status == RUNNING, jnp.ones((), np.int32)

    def step(old: State, _: None) -> tuple[State, Solution]:
        state, iteration = examine(problem, method, strategy, old, 0 * one)[:2]
        result = method.solver.step(problem, old.solver_state, iteration._replace(steps=one, active=valid))
        following = state._replace(
            point=select(valid & (result.status == RUNNING), result.point, old.point),
            solver_state=result.state,
            status=jnp.where(valid & (result.status == Status.UNSTABLE), Status.UNSTABLE, old.status).astype(np.int32),
            steps=old.steps + 1,
            hit_nan=jnp.asarray(result.hit_nan),
        )
        return following, conclude(instance, strategy, state)

    return jax.lax.scan(step, first, length=steps + 1)[1]
