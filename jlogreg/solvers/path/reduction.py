"""Wide problems, by way of narrow ones: restrict, solve, widen, check, and repeat.

Each round solves the next few Cs of a path on a restricted problem, like any other batch. They are final up to the
first that fails the check on all the features. Whatever the rounds leave is finished on the whole problem.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, Protocol, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jlogreg._compiled.cache import piece
from jlogreg._jax.tracing import is_plain
from jlogreg.problem.objective import Problem
from jlogreg.solvers.batching import schedule
from jlogreg.solvers.batching.batch import Batch
from jlogreg.solvers.batching.blocks import Report, add_solutions, solve_batch, solve_pending, while_running
from jlogreg.solvers.batching.masks import select
from jlogreg.solvers.batching.schedule import Paths
from jlogreg.solvers.interface import Instance, Solution
from jlogreg.solvers.path import row_space, working_set
from jlogreg.solvers.status import RUNNING, Status
from jlogreg.solvers.strategy import Strategy


class Reduction(Protocol):
    """`violation` ranks the features by how far they are from their KKT conditions. It is NaN until a check."""

    MOST_ROUNDS: int  # Without progress, after which the rest of the path is left to the whole problem.

    def restrict(self, problem: Problem, size: int, theta: Array, violation: Array) -> tuple[Problem, Any, Any]:
        """The problem on `size` features, its start, and a basis for the other two functions."""

    def widen(self, problem: Problem, basis: Any, theta: Array) -> Array: ...

    def check(self, problem: Problem, basis: Any, theta: Array, scores: Array, status: Array) -> tuple[Array, Array]:
        """Whether the restricted problem's result stands for the whole, and the violations."""

    def is_outgrown(self, size: int, theta: Array) -> Any: ...


_REDUCTIONS: dict[Any, Any] = {"working_set": working_set, "row_space": row_space}


class _State(NamedTuple):
    known: Solution
    path: Array
    rank: Array  # Of the first C that is not final.
    rounds: Array  # Spent on it so far.
    theta: Array  # Its start.
    violation: Array
    running: Array
    unfinished: Array  # Some fit is still `RUNNING`.


def solve_reduced(batch: Batch, strategy: Strategy, report: Report) -> Solution:
    """Like `solve_batch`."""
    paths, known = schedule.arrange(batch, strategy)
    reduced = cast(Strategy, strategy.reduced)

    def next_round(state: _State) -> _State:
        small, basis = _restrict(paths, state, strategy)
        found = _run(solve_batch, strategy, report, small, reduced)
        return _widen_and_check(state, paths, strategy, small, basis, found)

    state = while_running(next_round, _begin(known))
    known = state.known
    if not is_plain() or state.unfinished:  # A plain call compiles this only when it is needed.
        known = _run(solve_pending, strategy, report, paths, known, strategy)
    return schedule.in_batch_order(paths, known, strategy)


def _run(loops: Callable[..., Solution], strategy: Strategy, report: Report, *arguments: Any) -> Solution:
    """As one program, unless the work is long."""
    return loops(*arguments, report) if strategy.stepwise else piece(loops)(*arguments)


@piece
def _begin(known: Solution) -> _State:
    zero, yes = jnp.int32(0), jnp.array(True)
    violation = jnp.full(known.theta.shape[-1] - 1, np.nan, np.float32)
    return _State(known, zero, zero, zero, known.theta[0, 0], violation, yes, yes)


def _window(paths: Paths, state: _State, strategy: Strategy) -> tuple[Instance, Array, Array]:
    """The first fit that is not final, and the ranks and strengths of this round. Beyond the path those are NaN."""
    ranks = state.rank + np.arange(cast(Strategy, strategy.reduced).traits.Cs, dtype=np.int32)
    strengths = paths.strengths.at[state.path, ranks].get(mode="fill", fill_value=np.nan)
    return paths.take(strategy, state.path, state.rank).stacked, ranks, strengths


@piece
def _restrict(paths: Paths, state: _State, strategy: Strategy) -> tuple[Batch, Any]:
    reduction: Reduction = _REDUCTIONS[strategy.reduction]
    (problem, method, _), _, strengths = _window(paths, state, strategy)
    traits = cast(Strategy, strategy.reduced).traits
    small, start, basis = reduction.restrict(problem, traits.width - 1, state.theta, state.violation)
    method = replace(method, max_iter=method.max_iter - state.known.counts[state.path, state.rank, 0])
    batch = Batch(Instance(small, method, start))
    if traits.path_axis is None:
        return batch, basis
    return batch.over(strengths, lambda one, strength: one._replace(problem=replace(small, strength=strength))), basis


@partial(piece, in_place=True)  # The solutions of a wide path are too large to copy in each round.
def _widen_and_check(
    old: _State, paths: Paths, strategy: Strategy, small: Batch, basis: Any, found: Solution
) -> _State:
    reduction: Reduction = _REDUCTIONS[strategy.reduction]
    (whole, _, _), ranks, _ = _window(paths, old, strategy)

    def widened(instance: Instance, found: Solution) -> tuple[Solution, Array, Array]:
        narrow, problem = instance.problem, replace(whole, strength=instance.problem.strength)
        theta = reduction.widen(problem, basis, found.theta)
        final, violation = reduction.check(problem, basis, theta, narrow.scores(found.theta), found.status)
        # A ridge with a mean also charges for the weights that are held at 0.
        value = found.value + problem.penalty_value(theta) - narrow.penalty_value(found.theta)
        return found._replace(theta=theta, value=value), final, violation

    found, final, violations = jax.tree.map(lambda x: x if small.shape else x[None], small.apply(widened, found))
    count = jnp.append(~final, True).argmax().astype(np.int32)  # Up to the first that is not final.
    final = (np.arange(len(ranks)) < count) | (found.status == Status.INVALID_INPUT)
    last = jnp.minimum(count, len(ranks) - 1)
    solved = found.status[last] == Status.CONVERGED
    theta, violation = select(solved, (found.theta[last], violations[last]), (old.theta, old.violation))

    usable = final[:, None, None] | jnp.isfinite(found.theta)  # The others keep theirs as a start.
    found = found._replace(theta=jnp.where(usable, found.theta, 0), status=jnp.where(final, found.status, RUNNING))
    known = add_solutions(old.known, old.path, ranks, found)
    rank, rounds = old.rank + count, jnp.where(count > 0, 0, old.rounds + 1)

    # Go on to the next path once this one is done, or once the restricted problem no longer helps.
    ended = known.status.at[old.path, rank].get(mode="fill", fill_value=0) != RUNNING
    ended |= (rounds >= reduction.MOST_ROUNDS) | reduction.is_outgrown(small.stacked.problem.design.features, theta)
    path, zero = old.path + ended, jnp.int32(0)
    afresh = zero, zero, known.theta[path, 0], jnp.full_like(violation, np.nan)
    rank, rounds, theta, violation = select(ended, afresh, (rank, rounds, theta, violation))
    running, unfinished = path < len(known.status), (known.status == RUNNING).any()
    return _State(known, path, rank, rounds, theta, violation, running, unfinished)
