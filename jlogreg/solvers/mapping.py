"""One problem, or as many as a `vmap` makes of it: the user's or ours."""

from dataclasses import replace
from functools import partial
from typing import Any

import jax
from jax import Array
from jax.custom_batching import custom_vmap, sequential_vmap

from jlogreg.problem.objective import Problem
from jlogreg.solvers.continuation import solve_path
from jlogreg.solvers.driver import Method, Solution
from jlogreg.solvers.flags import alone
from jlogreg.solvers.lanes import fresh_memory, run_lane, solve_lanes
from jlogreg.solvers.plan import with_sample

_SHORTEST_PATH = 16


@custom_vmap
def solve(problem: Problem, method: Method, start: Array | None) -> Solution:
    return run_lane(problem, method, start, fresh_memory(problem, method), alone)[0]


@solve.def_vmap
def _solve_mapped(lanes: int, mapped: Any, problem: Problem, method: Method, start: Any) -> tuple[Solution, Solution]:
    only_C = mapped[0].strength and sum(jax.tree.leaves(mapped)) == 1
    # Where a convex problem starts cannot change where it ends, so its Cs may as well make a path.
    if only_C and lanes >= _SHORTEST_PATH and start is None and problem.convex and method.solver.second_order:
        found = solve_path(with_sample(replace(problem, on_path=True)), method, problem.strength, None)
    else:  # A further `vmap` around this one takes turns: the innermost axis fills the blocks.
        found = sequential_vmap(partial(solve_lanes, lanes, tuple(mapped)))(problem, method, start)
    return found, jax.tree.map(lambda _: True, found)
