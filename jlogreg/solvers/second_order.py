"""Newton's method."""

from dataclasses import dataclass
from typing import ClassVar

import jax
import jax.numpy as jnp

from jlogreg._terms import static
from jlogreg.problem.objective import Problem
from jlogreg.solvers.base import Move, Solver, Turn
from jlogreg.solvers.flags import select
from jlogreg.solvers.line_search import Line, search
from jlogreg.solvers.status import RUNNING
from jlogreg.solvers.thresholds import centre_in_gaps


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Newton(Solver):
    textbook: bool = static(False)

    default_max_iter: ClassVar[int] = 300
    steps_per_test: ClassVar[int] = 1
    second_order: ClassVar[bool] = True

    @property
    def exact_steps(self) -> bool:
        return self.textbook

    def move(self, problem: Problem, memory: None, turn: Turn) -> Move:
        line = Line(turn.newton.theta, turn.newton.scores, turn.newton.slope, turn.newton.end)
        # Once the objective is flat, long steps would outrun the test for divergence.
        stretch = (turn.newton.decrement > 1e-5 * turn.newton.scale) & (not self.textbook)
        point, status, hit_nan = search(problem, turn.point, line, stretch, turn.active, turn.any_lane)
        if problem.ordinal:
            # A search that fails leaves the scores of its last trial behind.
            point = select(status == RUNNING, point, turn.point)
            point = centre_in_gaps(problem, point, turn.newton.scale, turn.active, turn.any_lane)
            status = jnp.where((point.theta != turn.point.theta).any(), RUNNING, status)
        return Move(point, None, status, hit_nan)


def newton(textbook: bool = False) -> Solver:
    """Newton's method with a line search: the default, which needs no tuning and no scaling of the columns.

    Far from the optimum it solves for each step only roughly, and lengthens it. `textbook=True` does neither,
    so that `jl.trace` shows the iterates of iteratively reweighted least squares wherever those descend.
    """
    return Newton(bool(textbook))
