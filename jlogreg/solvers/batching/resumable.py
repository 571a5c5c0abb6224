"""Newton's method on a batch, as a program that stops wherever it needs the loss.

It returns the scores of its next trial, and resumes when it is given the `Table` there. So it is compiled once for all
losses, at the price of two calls from Python for each trial. The steps are those of `blocks.solve_pending`, whose three
nested loops (blocks, iterations, trials) become the branches of `_resume`.
"""

from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jlogreg._compiled.cache import repeated
from jlogreg.problem.row_loss import RowLoss, Table, table_at
from jlogreg.solvers import loop
from jlogreg.solvers.batching import blocks, schedule
from jlogreg.solvers.batching.batch import Batch
from jlogreg.solvers.batching.blocks import Report, Sweep
from jlogreg.solvers.batching.schedule import Paths
from jlogreg.solvers.interface import Instance, Solution
from jlogreg.solvers.newton_cg import line_search
from jlogreg.solvers.newton_cg.line_search import Line, Search
from jlogreg.solvers.newton_cg.solver import Newton
from jlogreg.solvers.strategy import Strategy


class _Fit(NamedTuple):
    """One fit in the middle of a line search. Its start counts as a search with no direction."""

    state: loop.State
    line: Line
    search: Search
    active: Array
    fresh: Array  # The preconditioner was built for this step.


class Suspended(NamedTuple):
    sweep: Sweep  # Without its preconditioners, which the fits hold.
    fits: _Fit
    iteration: Array  # -1 while the starts await their table.
    scores: Array  # Where the next table is wanted.
    progress: Array  # The blocks that are done, or -1 once all are.


def begin(batch: Batch, strategy: Strategy) -> tuple[Paths, Suspended]:
    """The batch's problems have no loss."""
    paths, sweep = blocks.begin_sweep(*schedule.arrange(batch, strategy), strategy)
    return paths, _at_next_block(paths, sweep, strategy, first=True)


def solve(paths: Paths, state: Suspended, strategy: Strategy, row_loss: RowLoss, report: Report) -> Solution:
    """In the order of the paths."""
    row_loss, done = jax.device_put(row_loss), 0
    evaluate, resume = repeated(table_at, row_loss), repeated(_resume, paths, strategy, in_place=True)
    while done >= 0:
        report(0)
        state = resume(state, evaluate(state.scores))
        if (progress := int(np.asarray(state.progress))) != done:
            report(strategy.paths_per_block * strategy.Cs_per_block)
        done = progress
    return state.sweep.known


def _resume(paths: Paths, strategy: Strategy, old: Suspended, table: Table) -> Suspended:
    block = blocks.current_block(paths, old.sweep, strategy)

    def each(function: Any, *arrays: Any) -> Any:
        return block.apply(lambda instance, table, *own: function(_with(table, instance), *own), table, *arrays)

    def next_iteration() -> Suspended:
        count = old.iteration + 1
        fits = each(partial(_step_and_examine, strategy=strategy, count=count), judged.fits)
        examined = judged._replace(fits=fits, iteration=count)
        return jax.lax.cond(fits.active.any(), lambda: examined, lambda: next_block(fits.state))

    def next_block(states: loop.State) -> Suspended:
        found = each(lambda instance, state: loop.conclude(instance, strategy, state), states)
        return _at_next_block(paths, blocks.record(old.sweep, strategy, found, states.preconditioner), strategy)

    judged = old._replace(fits=each(_judge, old.fits))
    searching = block.apply(lambda _, fit: line_search.is_searching(fit.search), judged.fits).any()
    new = jax.lax.cond(searching, lambda: judged, next_iteration)
    return new._replace(scores=block.apply(lambda _, fit: _trial_scores(fit), new.fits))


def _judge(instance: Instance, fit: _Fit) -> _Fit:
    return fit._replace(search=line_search.judge(instance.problem, fit.state.point, fit.line, fit.search))


def _trial_scores(fit: _Fit) -> Array:
    return line_search.trial_scores(fit.state.point, fit.line, fit.search)


def _step_and_examine(instance: Instance, fit: _Fit, strategy: Strategy, count: Array) -> _Fit:
    (problem, method, _), state = instance, fit.state
    start = state.point._replace(value=jnp.where(count == 0, fit.search.point.value, state.point.value))
    result = line_search.outcome(start, fit.search, fit.active)
    state = loop.take_step(state._replace(point=start), result, fit.active, 1, fit.fresh)
    examined, iteration, fresh = loop.examine(problem, method, strategy, state, count)
    state = loop.with_last_step(problem, method, state, examined, iteration)
    line, active = cast(Newton, method.solver).line(iteration), iteration.active
    return _Fit(state, line, line_search.first_trial(problem, state.point, line, active), active, fresh)


def _at_next_block(paths: Paths, sweep: Sweep, strategy: Strategy, first: bool = False) -> Suspended:
    def at_start(instance: Instance, state: loop.State) -> _Fit:
        point, no = state.point, jnp.array(False)
        zero = jnp.zeros_like(point.value)
        line = Line(jnp.zeros_like(point.theta), jnp.zeros_like(point.scores), zero, point.theta, no)
        return _Fit(state, line, Search(point, zero, zero, jnp.int32(0), ~no, no), no, no)

    def blank(instance: Instance) -> Instance:
        """The starts are evaluated again once their table has come."""
        m, n = instance.problem.score_shape
        return _with(Table(*(jnp.zeros((*[m] * k, n), instance.problem.dtype) for k in range(3))), instance)

    block, states = blocks.start_block(paths._replace(batch=paths.batch.map(blank)), sweep, strategy, first)
    progress = jnp.where(sweep.running, sweep.position, -1)
    fits, sweep = block.apply(at_start, states), sweep._replace(preconditioners=None)
    return Suspended(sweep, fits, jnp.int32(-1), states.point.scores, progress)


def _with(table: Table, instance: Instance) -> Instance:
    return instance._replace(problem=replace(instance.problem, table=table))
