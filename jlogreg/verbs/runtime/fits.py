"""One fit or path on all the rows."""

from contextlib import closing
from typing import Any

import jax
import numpy as np

from jlogreg._jax.tracing import is_plain
from jlogreg.boundary.assemble import Task
from jlogreg.problem.objective import Problem
from jlogreg.solvers.interface import Method
from jlogreg.solvers.strategy import as_path
from jlogreg.verbs.runtime.programs import Estimate, Start, estimate, strategy_for
from jlogreg.verbs.runtime.progress import Progress
from jlogreg.verbs.runtime.threads import side_by_side


def fit_at(task: Task, method: Method, C: Any, init: Start = None, warm: bool = True, show: bool = False) -> Estimate:
    """`C` is one number or a vector."""
    found = _fit_at(task.shared, method, C, init and task.padded(init), warm, show)
    return found._replace(coef=task.trimmed(found.coef))


def _fit_at(problem: Problem, method: Method, C: Any, init: Start, warm: bool, show: bool) -> Estimate:
    """A plain call may cut a sequential path into segments, one for each thread."""
    far = init is not None and (isinstance(C, jax.core.Tracer) or not np.isfinite(C).all())
    strategy = strategy_for(problem, method, C.shape, warm, far=far)
    if not C.ndim and init is None and problem.penalty.builtin and is_plain() and (path := as_path(strategy)):
        return estimate(problem, method, path, C)
    whole = strategy.segments == 1 or strategy.traits.path_axis is None or not is_plain()
    if whole and not strategy.stepwise:
        return estimate(problem, method, strategy, C, init)
    with closing(Progress(strategy.traits.paths * strategy.traits.Cs, method.solver.steps_per_test, show)) as progress:
        if whole:
            return estimate(problem, method, strategy, C, init, report=progress)
        order = np.argsort(C)
        padded = np.append(C[order], np.full(-len(C) % strategy.segments, np.nan, C.dtype))
        segments = padded.reshape(strategy.segments, -1)
        strategy = strategy_for(problem, method, segments[0].shape)
        with side_by_side(strategy, problem.dtype, progress) as (each, report):
            parts = list(each(lambda Cs: estimate(problem, method, strategy, Cs, report=report), segments))
    return jax.tree.map(lambda *leaves: np.concatenate(leaves)[order.argsort()], *parts)
