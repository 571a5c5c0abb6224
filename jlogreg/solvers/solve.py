"""The entry to the solvers. A user's `vmap` around it just adds an axis to the batch."""

from typing import Any

import jax
from jax.custom_batching import custom_vmap

from jlogreg._jax.tracing import is_plain
from jlogreg.solvers.batching.batch import Batch
from jlogreg.solvers.batching.blocks import Report, silent, solve_batch
from jlogreg.solvers.interface import Solution
from jlogreg.solvers.path.reduction import solve_reduced
from jlogreg.solvers.strategy import SHORTEST_PATH, Strategy, choose


def solve(batch: Batch, strategy: Strategy, report: Report = silent) -> Solution:
    """The solution of each `Instance`, with the batch's axes and without derivatives."""
    return _solve(batch, strategy, report) if is_plain() else _traced(jax.lax.stop_gradient(batch), strategy)


def _solve(batch: Batch, strategy: Strategy, report: Report = silent) -> Solution:
    return (solve_batch if strategy.reduction is None else solve_reduced)(batch, strategy, report)


@custom_vmap
def _traced(batch: Batch, strategy: Strategy) -> Solution:
    return _solve(batch, strategy)


@_traced.def_vmap
def _with_another_axis(size: int, mapped: list[Any], batch: Batch, strategy: Strategy) -> tuple[Solution, Solution]:
    flags, traits, batch = mapped[0].stacked, strategy.traits, batch.within(size, mapped[0])
    only_C = flags.problem.strength and sum(jax.tree.leaves(flags)) == 1
    # Where a convex problem starts cannot change where it ends, so its Cs may as well make a path.
    any_start = batch.stacked.start is None and traits.convex and traits.first_order_steps is None
    if only_C and any_start and traits.path_axis is None and size >= SHORTEST_PATH:
        traits = traits._replace(path_axis=-len(batch.shape), Cs=size)
    else:
        own_tables = traits.own_tables or any(jax.tree.leaves(flags.problem.design))
        traits = traits._replace(paths=traits.paths * size, own_tables=own_tables)
    found = _traced(batch, choose(traits))
    return found, jax.tree.map(lambda _: True, found)
