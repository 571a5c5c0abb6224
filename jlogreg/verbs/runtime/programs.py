"""The programs behind every fit: make a batch of the problem, solve it, and return to the user's units."""

from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jlogreg._compiled.cache import compiled, piece
from jlogreg._jax.tracing import is_plain
from jlogreg.problem.objective import Parameters, Problem
from jlogreg.solvers.batching import resumable
from jlogreg.solvers.batching.batch import Batch
from jlogreg.solvers.batching.blocks import Report, silent
from jlogreg.solvers.batching.schedule import Paths, in_batch_order
from jlogreg.solvers.convergence.diagnosis import confined, status_by_loss
from jlogreg.solvers.derivatives import unrolled
from jlogreg.solvers.derivatives.implicit import differentiable
from jlogreg.solvers.interface import Instance, Method, Solution
from jlogreg.solvers.solve import solve
from jlogreg.solvers.status import UNCHECKED, Status
from jlogreg.solvers.strategy import Strategy, choose, deferring, in_order, padded, traits_of

Start = Parameters | None

_NUDGE = 1e-7  # A user's penalty may have no curvature at exactly 0, as with a norm or a power below 2.


class Estimate(NamedTuple):
    coef: Any
    intercept: Any
    objective: Any
    status: Any
    counts: Any  # See `Solution`.
    gap: Any


class Resamples(NamedTuple):
    """What replaces the problem's own fields in each of some refits."""

    weights: Any
    valid: Any


def strategy_for(
    problem: Problem, method: Method, shape: tuple[int, ...], warm: bool = True, resamples: int = 0, far: bool = False
) -> Strategy:
    """For Cs of that shape. Unless `warm`, they are separate fits and no path.

    A start may be `far` out on separated data, where the loss is flat. Only whole matrices show that.
    """
    if shape and warm and method.solver.second_order:
        traits = traits_of(problem, method, Cs=shape[0], resamples=resamples)
    else:
        traits = traits_of(problem, method, paths=shape[0] if shape else 1, resamples=resamples)
    return choose(traits._replace(rotatable=False) if far else traits)


def estimate(
    problem: Problem,
    method: Method,
    strategy: Strategy,
    C: Any,
    init: Start = None,
    resamples: Resamples | None = None,
    report: Report = silent,
) -> Estimate:
    """Its axes are the resamples, if there are any, and those of `C`. A plain call returns NumPy arrays."""
    if not is_plain():
        return _compiled_estimate(problem, method, strategy, C, init, resamples)
    strategy, index = padded(strategy), cast(Any, ...)
    if strategy.continuation:
        order = np.argsort(C, None, "stable")
        index = (*[slice(None)] * (resamples is not None), order.argsort().reshape(C.shape), ...)
        C = np.append(np.ravel(C)[order], np.full(strategy.traits.Cs - C.size, np.nan, C.dtype))
        strategy = in_order(strategy)
    lean = deferring(strategy) if problem.dtype == np.float64 else strategy
    found = _plain_estimate(problem, method, lean, C, init, resamples, report)
    if (found.status == UNCHECKED).any():
        found = _plain_estimate(problem, method, strategy, C, init, resamples, report)
    return Estimate(*(np.array(part[index], order="C") for part in found))


def _plain_estimate(
    problem: Problem, method: Method, strategy: Strategy, C: Array, init: Start, resamples: Any, report: Report
) -> Estimate:
    if strategy.tabulates and not jax.config.jax_disable_jit:  # type: ignore[attr-defined]
        found = _estimate_by_tables(problem, method, strategy, C, init, resamples, report)
    elif strategy.stepwise or strategy.reduction:
        with jax.disable_jit() if strategy.traits.storage == "streamed" else nullcontext():
            found = _estimate(jax.device_put(problem), method, strategy, C, init, resamples, report)
    else:
        found = _compiled_estimate(problem, method, strategy, C, init, resamples)
    return Estimate(*map(np.asarray, found))


def _estimate(
    problem: Problem, method: Method, strategy: Strategy, C: Array, init: Start, resamples: Any, report: Report = silent
) -> Estimate:
    batch = _batch(problem, method, strategy, C, init, resamples)
    found = _estimates(batch, solve(batch, strategy, report))
    return _joined(found, np.ndim(C)) if problem.one_vs_rest else found


_compiled_estimate = compiled(_estimate)


def _estimate_by_tables(
    problem: Problem, method: Method, strategy: Strategy, C: Array, init: Start, resamples: Any, report: Report
) -> Estimate:
    """The same, by programs that serve any loss."""
    given, extended = (C, init, resamples), problem.extended()
    paths, first = _suspended(jax.device_put(extended.without_loss()), method, strategy, *given)
    theta, found = _resumed(paths, resumable.solve(paths, first, strategy, extended.row_loss, report), strategy)
    status: Any = np.asarray(found.status)
    if problem.ordinal and not np.isin(status, (Status.CONVERGED, Status.INVALID_INPUT, UNCHECKED)).all():
        return _compiled_estimate(problem, method, strategy, *given)  # Only it centres thresholds in wide gaps.
    diverging = (status == Status.DIVERGING).any()
    if diverging or problem.extended_loss is not None:
        status = _checked(status_by_loss if diverging else confined, (problem, method, strategy, *given), theta, status)
    return found._replace(status=status)


@piece
def _suspended(problem: Problem, method: Method, strategy: Strategy, *given: Any) -> tuple[Paths, resumable.Suspended]:
    return resumable.begin(_batch(problem, method, strategy, *given), strategy)


@piece
def _resumed(paths: Paths, known: Solution, strategy: Strategy) -> tuple[Array, Estimate]:
    found = in_batch_order(paths, known, strategy)
    return found.theta, _estimates(paths.batch, found)


@partial(compiled, static=(0,))
def _checked(check: Callable[[Problem, Array, Array], Array], arguments: Any, theta: Array, status: Array) -> Array:
    """One fit at a time, since the scores of all might not fit in memory."""
    batch = _batch(*arguments)

    def of_fit(number: Array) -> Array:
        index = jnp.unravel_index(number, batch.shape)
        return check(batch.take(index).stacked.problem, theta[index], status[index])

    return jax.lax.map(of_fit, np.arange(status.size)).reshape(status.shape)


@partial(compiled, static=(5,))
def trace(problem: Problem, method: Method, strategy: Strategy, C: Array, init: Start, steps: int) -> Estimate:
    def iterates(instance: Instance) -> Estimate:
        found, problem = unrolled.trace(instance, strategy, steps), instance.problem
        return jax.vmap(lambda one: _in_users_units(problem, one._replace(theta=problem.centred(one.theta))))(found)

    found = _batch(problem, method, strategy, C, init, None).apply(iterates)
    return _joined(found, 1) if problem.one_vs_rest else found


def outline(problem: Problem, method: Method) -> Problem:
    """The shapes of the problem that a solver will be handed."""
    one: Any = np.ones((), problem.dtype)
    return jax.eval_shape(lambda problem: _prepared(problem.first_part(), method).at(one), problem)


@piece
def _batch(problem: Problem, method: Method, strategy: Strategy, C: Array, init: Start, resamples: Any) -> Batch:
    """Its axes are the resamples, the classes of one-vs-rest and the Cs, as far as there are such."""
    batch = Batch((problem, init))
    if resamples is not None:
        batch = batch.over(resamples, lambda pair, own: (replace(pair[0], **own._asdict()), None))
    if problem.one_vs_rest:
        by_class = np.arange(problem.n_scores), init
        batch = batch.over(by_class, lambda pair, own: (pair[0].of_class(own[0]), own[1]))
    cold = C.ndim > 0 and strategy.traits.path_axis is None

    def instance(pair: tuple[Problem, Any]) -> Instance:
        problem = _prepared(pair[0], method)
        return Instance(problem, method, _start(problem, method, cold) if init is None else problem.from_user(pair[1]))

    def at(instance: Instance, C: Array) -> Instance:
        return instance._replace(problem=instance.problem.at(C))

    return batch.map(instance).over(C, at) if C.ndim else batch.map(lambda pair: at(instance(pair), C))


def _prepared(problem: Problem, method: Method) -> Problem:
    if not method.solver.second_order:  # Only Newton's iterates keep the weights centred across the classes.
        problem = replace(problem, penalty=replace(problem.penalty, centred=False))
    return problem.prepared().extended()


def _start(problem: Problem, method: Method, cold: bool) -> Array | None:
    if problem.penalty.builtin or not problem.smooth or not method.solver.second_order:
        return problem.origin() if cold else None
    m, width = problem.theta_shape
    nudge = _NUDGE * np.cos(np.arange(m * width)).reshape(m, width) * (np.arange(width) < problem.design.features)
    return problem.origin() + nudge.astype(problem.dtype)


@piece
def _estimates(batch: Batch, found: Solution) -> Estimate:
    return batch.apply(lambda one, own: _in_users_units(one.problem, differentiable(one.problem, own)), found)


def _in_users_units(problem: Problem, found: Solution) -> Estimate:
    return Estimate(*problem.to_user(found.theta), found.value, found.status, found.counts, found.gap)


@partial(compiled, static=(1,))
def _joined(each: Estimate, later_axes: int) -> Estimate:
    """One model from the binary ones of one-vs-rest, whose axis has so many others after it."""
    axis = each.status.ndim - 1 - later_axes
    return Estimate(
        coef=jnp.moveaxis(each.coef, axis, -2),
        intercept=jnp.moveaxis(each.intercept, axis, -1),
        objective=each.objective.sum(axis),
        status=each.status.max(axis),
        counts=jnp.where(np.arange(3) == 0, each.counts.max(axis), each.counts.sum(axis, dtype=np.int32)),
        gap=each.gap.sum(axis),
    )
