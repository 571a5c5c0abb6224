"""Solve a batch block by block: begin, iterate until every fit of the block has ended, and record the results.

Matrix products are batched across the fits of a block, whose size bounds the memory. The arithmetic is all in pieces,
so these loops can be compiled whole, or be run by Python, which can then report progress and be interrupted.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jlogreg._compiled.cache import piece
from jlogreg._jax.tracing import is_plain
from jlogreg.solvers import loop
from jlogreg.solvers.batching import schedule
from jlogreg.solvers.batching.batch import Batch
from jlogreg.solvers.batching.schedule import Paths
from jlogreg.solvers.interface import Instance, Solution
from jlogreg.solvers.path.starts import predict
from jlogreg.solvers.preconditioner.state import Preconditioner, unbuilt
from jlogreg.solvers.status import RUNNING, Status
from jlogreg.solvers.strategy import Strategy

Report = Callable[[int], None]
"""Called before each iteration with 0, and after each block with the number of its fits. It may raise."""


def silent(fits: int) -> None:
    pass


def while_running(body: Callable[[Any], Any], state: Any) -> Any:
    """Repeat `body` while `state.running`: in Python in a plain call, and as one loop under a trace."""
    if not is_plain():
        return jax.lax.while_loop(lambda state: state.running, body, state)
    while state.running:
        state = body(state)
    return state


class _Iterating(NamedTuple):
    """The state of the inner loop, over the iterations of one block."""

    states: loop.State
    iteration: Array
    running: Array


class Sweep(NamedTuple):
    """The state of the outer loop, over the blocks."""

    known: Solution
    preconditioners: Any  # Those of the last block.
    queue: Array  # The blocks that have a fit to make, in order, and then numbers beyond the last.
    position: Array
    retrying: Array  # A predicted start failed, so this block starts from the nearest solutions instead.
    running: Array


def solve_batch(batch: Batch, strategy: Strategy, report: Report = silent) -> Solution:
    """The solution of each `Instance`, with the batch's axes."""
    if not batch.shape:
        block, first = _begin_alone(batch, strategy)
        return _conclude_alone(block, strategy, _iterate_to_end(block, strategy, first, report))
    paths, known = schedule.arrange(batch, strategy)
    return schedule.in_batch_order(paths, solve_pending(paths, known, strategy, report), strategy)


def solve_pending(paths: Paths, known: Solution, strategy: Strategy, report: Report = silent) -> Solution:
    """Fill in the solutions that are still `RUNNING`."""
    paths, first = begin_sweep(paths, known, strategy)

    def next_block(sweep: Sweep) -> Sweep:
        block, state = _begin_block(paths, sweep, strategy)
        sweep = _record_block(block, sweep, strategy, _iterate_to_end(block, strategy, state, report))
        report(strategy.paths_per_block * strategy.Cs_per_block)
        return sweep

    return while_running(next_block, first).known


def _iterate_to_end(block: Batch, strategy: Strategy, first: _Iterating, report: Report) -> loop.State:
    def iterate(old: _Iterating) -> _Iterating:
        report(0)
        return _iterate(block, strategy, old)

    return while_running(iterate, first).states


@piece
def _iterate(block: Batch, strategy: Strategy, old: _Iterating) -> _Iterating:
    states = block.apply(lambda instance, state: loop.iterate(instance, strategy, state, old.iteration), old.states)
    return _iterating(states, old.iteration + 1)


def _iterating(states: loop.State, iteration: Any = 0) -> _Iterating:
    return _Iterating(states, jnp.asarray(iteration, np.int32), (states.status == RUNNING).any())


@piece
def _begin_alone(batch: Batch, strategy: Strategy) -> tuple[Batch, _Iterating]:
    instance = loop.with_sample(batch.stacked, strategy)
    return Batch(instance), _iterating(loop.begin(instance, strategy, unbuilt(instance.problem, strategy)))


@piece
def _conclude_alone(block: Batch, strategy: Strategy, state: loop.State) -> Solution:
    return loop.conclude(block.stacked, strategy, state)


@piece
def begin_sweep(paths: Paths, known: Solution, strategy: Strategy) -> tuple[Paths, Sweep]:
    if strategy.stride or strategy.rotated:
        paths = paths._replace(batch=paths.batch.map(partial(loop.with_sample, strategy=strategy)))
    path, rank = schedule.blocks(strategy, len(known.status))
    needed = _pending(known, path, rank).any(1)
    queue = jnp.sort(jnp.append(jnp.where(needed, np.arange(len(needed)), len(needed)), len(needed)))
    block = _block_at(paths, strategy, *_positions(known, strategy, 0))
    preconditioners = block.apply(lambda instance: unbuilt(instance.problem, strategy))
    return paths, Sweep(known, preconditioners, queue, jnp.int32(0), jnp.array(False), needed.any())


@piece
def _begin_block(paths: Paths, sweep: Sweep, strategy: Strategy) -> tuple[Batch, _Iterating]:
    block, states = start_block(paths, sweep, strategy)
    return block, _iterating(states)


def current_block(paths: Paths, sweep: Sweep, strategy: Strategy) -> Batch:
    return _block_at(paths, strategy, *_positions(sweep.known, strategy, sweep.queue[sweep.position]))


def start_block(paths: Paths, sweep: Sweep, strategy: Strategy, first: bool = False) -> tuple[Batch, loop.State]:
    """If it is known to be the `first`, no code is spent on predicting its starts."""
    known, number = sweep.known, sweep.queue[sweep.position]
    path, rank = _positions(known, strategy, number)
    block, centre = _block_at(paths, strategy, path, rank), _centre_of_refits(paths, known, strategy, number)
    # A preconditioner is of no use on another table, or at the other end of a path.
    previous = _positions(known, strategy, sweep.queue[sweep.position - 1])[0]
    expires = (strategy.traits.own_tables or strategy.continuation) & (path != previous)

    def begin(instance: Instance, path: Array, rank: Array, expires: Array, old: Preconditioner) -> loop.State:
        start, preconditioner = known.theta[path, rank], old.for_next_fit(expires)
        predicted: Any = instance.start is not None
        if strategy.continuation and not first:
            guess, preconditioner = predict(instance, strategy, known, paths, path, sweep.retrying, preconditioner)
            start, predicted = jnp.where(guess.any(), guess, start), guess.any() | predicted
        elif centre is not None and not first:
            start = jnp.where(jnp.isnan(centre), start, centre)
        problem = replace(instance.problem, valid=instance.problem.valid & _pending(known, path, rank))
        return loop.begin(Instance(problem, instance.method, start), strategy, preconditioner, predicted)

    return block, block.apply(begin, path, rank, expires, sweep.preconditioners)


@piece
def _record_block(block: Batch, sweep: Sweep, strategy: Strategy, states: loop.State) -> Sweep:
    found = block.apply(lambda instance, state: loop.conclude(instance, strategy, state), states)
    return record(sweep, strategy, found, states.preconditioner)


def record(sweep: Sweep, strategy: Strategy, found: Solution, preconditioners: Preconditioner) -> Sweep:
    path, rank = _positions(sweep.known, strategy, sweep.queue[sweep.position])
    # A prediction may lie where the loss is undefined, as with ordinal thresholds that cross.
    failed = (found.status == Status.NOT_FINITE) & ~sweep.retrying & strategy.continuation
    theta = jnp.where(failed[..., None, None], sweep.known.theta[path, rank], found.theta)
    found = found._replace(theta=theta, status=jnp.where(failed, RUNNING, found.status))
    if path.ndim:  # Fits that were solved before count as padding.
        path = jnp.where(_pending(sweep.known, path, rank), path, len(sweep.known.status))
    known = add_solutions(sweep.known, path, rank, found)
    position = sweep.position + ~failed.any()
    running = sweep.queue[position] < len(sweep.queue) - 1
    preconditioners = preconditioners.expired(found.status != Status.CONVERGED)
    return Sweep(known, preconditioners, sweep.queue, position, failed.any(), running)


def add_solutions(known: Solution, path: Array, rank: Array, found: Solution) -> Solution:
    """Write them at those positions, with the work that was already spent there. Padding is dropped."""
    found = found._replace(counts=found.counts + known.counts[path, rank])

    def write(every: Array, new: Array) -> Array:
        if jnp.ndim(rank):
            return every.at[path, rank].set(new, mode="drop")
        # One fit alone is never padding, and this compiles to far less than a scatter.
        corner = path, rank, *[jnp.zeros_like(rank)] * new.ndim
        return jax.lax.dynamic_update_slice(every, new[None, None].astype(every.dtype), corner)

    return jax.tree.map(write, known, found)


def _positions(known: Solution, strategy: Strategy, number: Any) -> tuple[Array, Array]:
    """The paths and ranks in a block. One fit alone has scalars, since it runs faster without `vmap`."""
    path, rank = (jnp.asarray(table)[number] for table in schedule.blocks(strategy, len(known.status)))
    return (path, rank) if len(path) > 1 else (path[0], rank[0])


def _block_at(paths: Paths, strategy: Strategy, path: Array, rank: Array) -> Batch:
    return paths.take(strategy, path.ravel()[0] if strategy.paths_per_block == 1 else path, rank)


def _pending(known: Solution, path: Any, rank: Any) -> Array:
    """False for padding."""
    if not jnp.ndim(rank):
        return known.status[path, rank] == RUNNING
    return known.status.at[path, rank].get(mode="fill", fill_value=0) == RUNNING


def _centre_of_refits(paths: Paths, known: Solution, strategy: Strategy, number: Array) -> Array | None:
    """The mean of the last block's solutions, if the fits are one convex problem under other weights or the like."""
    traits, batch = strategy.traits, paths.batch
    if not traits.convex or traits.first_order_steps is not None or batch.stacked.start is not None:
        return None
    if strategy.reduction or batch.varies(lambda one: (one.problem.design, one.problem.targets, one.problem.strength)):
        return None
    path, rank = map(jnp.ravel, _positions(known, strategy, jnp.maximum(number - 1, 0)))
    solved = (known.status[path, rank] == Status.CONVERGED)[:, None, None]
    return jnp.mean(known.theta[path, rank], 0, where=solved)
