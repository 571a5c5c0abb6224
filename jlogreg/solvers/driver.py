"""The one loop: test the point, then let the solver move it. Written for one lane; `lanes` maps it."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jlogreg.problem.host import ask
from jlogreg.problem.objective import Point, Problem
from jlogreg.solvers.base import Solver, Turn
from jlogreg.solvers.diagnosis import cause_of_divergence, within_domain
from jlogreg.solvers.expansion import Goal
from jlogreg.solvers.flags import AnyLane, alone, select
from jlogreg.solvers.newton_step import Step, newton_step
from jlogreg.solvers.plan import predicts
from jlogreg.solvers.preconditioner import Preconditioner, unbuilt
from jlogreg.solvers.second_look import along_flattest, beyond_float32, curves_down
from jlogreg.solvers.status import RUNNING, Status
from jlogreg.solvers.verdict import Evidence, verdict


class Watch(NamedTuple):
    token: Any  # Stands for whoever draws the progress bar, and may ask the loop to stop.
    done: Any  # How many fits came before this one.


class Method(NamedTuple):
    solver: Solver
    tol: Any
    max_iter: Any
    watch: Watch | None = None
    haste: Any = None  # On a path: for how many turns a start is taken to be close to its optimum.

    def after(self, fits: Array) -> "Method":
        return self if self.watch is None else self._replace(watch=self.watch._replace(done=self.watch.done + fits))


class Solution(NamedTuple):
    theta: Array
    value: Array
    status: Array
    n_iter: Array
    gradient: Any = None  # The loss's, on a path that predicts its starts from it.

    @staticmethod
    def unsolved(problem: Problem, count: int) -> "Solution":
        thetas = jnp.full((count, *problem.theta_shape), jnp.nan, problem.dtype)
        return Solution(
            thetas, thetas[:, 0, 0], jnp.full(count, Status.INVALID_INPUT, jnp.int32), jnp.zeros(count, jnp.int32)
        )


class _State(NamedTuple):
    point: Point
    preconditioner: Preconditioner
    memory: Any
    evidence: Evidence
    status: Array
    n_iter: Array
    hit_nan: Array
    gradient: Any
    clock: Array  # The steps of the lanes that are still running. Unlike `n_iter`, all lanes share it.


def run(
    problem: Problem, method: Method, start: Array | None, preconditioner: Preconditioner, any_lane: AnyLane
) -> tuple[Solution, Preconditioner]:
    """Iterate to a verdict. The preconditioner may come from a similar problem on the same design."""
    solver = method.solver

    def turn(old: _State) -> _State:
        running = old.status == RUNNING
        step, status, state = _examine(problem, method, old, running, any_lane)
        status = jnp.where((status == RUNNING) & (old.clock >= method.max_iter), Status.OUT_OF_ITERATIONS, status)
        active = status == RUNNING
        steps = jnp.where(any_lane(active), jnp.clip(method.max_iter - old.clock, 0, solver.steps_per_test), 0)
        move = solver.move(problem, old.memory, Turn(old.point, step, steps, active, any_lane))
        point = move.point
        if solver.second_order or not problem.smooth:
            # The step that proved convergence is already paid for. It gains several digits, and settles the zeros.
            finish = running & (status == Status.CONVERGED) & ~step.at_rounding
            point = point._replace(
                theta=jnp.where(finish, step.end, point.theta),
                value=jnp.where(finish, point.value - step.decrement / 2, point.value),
            )
        if old.gradient is not None:
            gradient = step.gradient + state.preconditioner.times(point.theta - old.point.theta)
            gradient -= jax.grad(problem.penalty_value)(point.theta)
            state = state._replace(gradient=jnp.where(running, gradient, old.gradient))
        # A stale preconditioner may be all that keeps a point from being verified.
        again = active & (move.status == Status.STALLED) & ~step.fresh
        return state._replace(
            point=point,
            preconditioner=state.preconditioner.spent(again),
            memory=move.memory,
            status=jnp.where(active & ~again, move.status, status).astype(jnp.int32),
            n_iter=old.n_iter + active * steps,
            hit_nan=jnp.where(active, move.hit_nan, old.hit_nan),
            clock=old.clock + steps,
        )

    def going(state: _State) -> Array:
        running = any_lane(state.status == RUNNING)
        if method.watch is None:
            return running
        counts = jnp.stack([method.watch.done, state.clock]).astype(jnp.float32)
        return running & (ask(method.watch.token, "visit", (), counts) == 0)

    first = _begin(problem, method, start, preconditioner)
    last = jax.lax.while_loop(going, turn, first)
    return _conclude(problem, method, first, last, any_lane), last.preconditioner


def record(problem: Problem, method: Method, start: Array | None, steps: int) -> Solution:
    """The start and exactly `steps` iterates, each with its own verdict."""
    first = _begin(problem, method, start, unbuilt(problem))
    valid = first.status == RUNNING

    def turn(old: _State, _: None) -> tuple[_State, Solution]:
        step, status, state = _examine(problem, method, old, valid, alone)
        status = jnp.where(status == RUNNING, Status.OUT_OF_ITERATIONS, status)
        seen = _conclude(problem, method, first, state._replace(status=status), alone)
        move = method.solver.move(problem, old.memory, Turn(old.point, step, jnp.ones((), jnp.int32), valid, alone))
        following = state._replace(
            point=select(move.status == RUNNING, move.point, old.point),
            memory=move.memory,
            status=jnp.where(valid & (move.status == Status.UNSTABLE), Status.UNSTABLE, old.status).astype(jnp.int32),
            n_iter=old.n_iter + 1,
            hit_nan=jnp.asarray(move.hit_nan),
        )
        return following, seen

    return jax.lax.scan(turn, first, length=steps + 1)[1]


def _examine(
    problem: Problem, method: Method, state: _State, active: Array, any_lane: AnyLane
) -> tuple[Step, Array, _State]:
    """The Newton step at the state's point, and its status. A lane that has ended keeps the status that it has."""
    goal = Goal(method.tol, method.solver.exact_steps, None if method.haste is None else state.clock < method.haste)
    step, preconditioner = newton_step(problem, state.point, state.preconditioner, goal, active, any_lane)
    status, evidence = verdict(problem, state.point, step, state.evidence, method.tol, any_lane)
    status = jnp.where(state.status == RUNNING, status, state.status)
    return step, status, state._replace(preconditioner=preconditioner, evidence=evidence)


def _begin(problem: Problem, method: Method, start: Array | None, preconditioner: Preconditioner) -> _State:
    if start is None and problem.smooth and not problem.ordinal and problem.cold_intercept is None:
        start = problem.origin()
        scores = jnp.zeros_like(problem.targets) if problem.offset is None else problem.offset
    else:
        start = problem.origin() if start is None else start
        start = problem.centred(start) if method.solver.second_order else start
        start = start if problem.smooth else problem.nonsmooth.feasible(start)
        scores = problem.scores(start)
    point = problem.evaluate(start, scores)
    valid = problem.valid & (problem.strength >= 0) & jnp.isfinite(problem.strength + start.sum())
    if not problem.smooth:  # A traced parameter that was out of range is NaN.
        valid &= ~jnp.isnan(problem.nonsmooth.value(start))
    zero = jnp.zeros((), jnp.int32)
    return _State(
        point=point,
        preconditioner=preconditioner,
        memory=method.solver.begin(problem, point),
        evidence=Evidence(jnp.zeros_like(point.value), zero, jnp.zeros_like(point.value)),
        status=jnp.where(valid, RUNNING, Status.INVALID_INPUT).astype(jnp.int32),
        n_iter=zero,
        hit_nan=jnp.array(False),
        gradient=jnp.zeros_like(start) if method.haste is not None and predicts(problem) else None,
        clock=zero,
    )


def _conclude(problem: Problem, method: Method, first: _State, last: _State, any_lane: AnyLane) -> Solution:
    """Name the likeliest cause of a failure, and refuse a stationary point that is no minimum."""
    status, point = last.status, last.point
    unfinished = (status == Status.OUT_OF_ITERATIONS) | (status == Status.STALLED)
    if not method.solver.second_order:  # Newton's method has no rate to blame.
        rose = point.value > first.point.value + 1e-6 * abs(first.point.value)
        status = jnp.where(unfinished & rose, Status.UNSTABLE, status)
    status = jnp.where(unfinished & last.hit_nan, Status.NOT_FINITE, status)
    passed = status == Status.CONVERGED
    status = jnp.where(
        passed, along_flattest(problem, point, last.preconditioner, method.tol, passed, any_lane), status
    )
    if problem.dtype == jnp.float32:
        blurred = beyond_float32(problem, point, last.preconditioner, status == Status.CONVERGED, any_lane)
        status = jnp.where(blurred, Status.STALLED, status)
    if not problem.convex:
        saddle = curves_down(problem, point, last.preconditioner, status == Status.CONVERGED, any_lane)
        status = jnp.where(saddle, Status.SADDLE, status)
    status = cause_of_divergence(problem, point, last.preconditioner, status, any_lane)
    status = within_domain(problem, point.theta, status)
    invalid = status == Status.INVALID_INPUT
    theta, value = (jnp.where(invalid, jnp.nan, part) for part in (point.theta, point.value))
    return Solution(theta, value, status.astype(jnp.int32), last.n_iter, last.gradient)
