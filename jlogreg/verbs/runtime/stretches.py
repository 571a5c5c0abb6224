"""A path that is solved one C at a time keeps one core busy. A plain call gives each core a stretch of it."""

from typing import Any

import jax
import numpy as np

from jlogreg.boundary.precision import Call
from jlogreg.problem.objective import Problem
from jlogreg.solvers.continuation import is_divisible
from jlogreg.solvers.driver import Method
from jlogreg.verbs.runtime import programs
from jlogreg.verbs.runtime.programs import Estimate
from jlogreg.verbs.runtime.threads import side_by_side, thread_count

_SHORTEST = 15  # A stretch's cold start costs about as much as ten warm ones.
_LEAST_ENTRIES = 2**12


def solve_stretches(problem: Problem, method: Method, Cs: Any, call: Call) -> Estimate:
    """`programs.path` with warm starts."""
    count = min(thread_count(problem), len(Cs) // _SHORTEST) if call.plain and method.watch is None else 1
    if count < 2 or problem.design.entries < _LEAST_ENTRIES or not is_divisible(problem.first_part(), method, len(Cs)):
        return programs.path(problem, method, Cs, True)
    order = np.argsort(Cs)
    stretches = np.append(Cs[order], np.full(-len(Cs) % count, np.nan, Cs.dtype)).reshape(count, -1)
    with side_by_side(problem) as each:
        parts = list(each(lambda stretch: programs.path(problem, method, stretch, True), stretches))
    return jax.tree.map(lambda *leaves: np.concatenate(leaves)[order.argsort()], *parts)
