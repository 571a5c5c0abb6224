"""Newton's method."""

from dataclasses import dataclass
from typing import ClassVar

import jax

from jlogreg._terms import static
from jlogreg.problem.objective import Problem
from jlogreg.solvers.base import Move, Solver, Turn
from jlogreg.solvers.line_search import Line, search


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Newton(Solver):
    stretch: bool = static(True)

    default_max_iter: ClassVar[int] = 300
    steps_per_test: ClassVar[int] = 1
    second_order: ClassVar[bool] = True

    def move(self, problem: Problem, memory: None, turn: Turn) -> Move:
        line = Line(turn.newton.theta, turn.newton.scores, -turn.newton.decrement)
        point, status, hit_nan = search(problem, turn.point, line, self.stretch, turn.active, turn.any_lane)
        return Move(point, None, status, hit_nan)


def newton(stretch: bool = True) -> Solver:
    """Newton's method with a line search: the default, which needs no tuning and no scaling of the columns.

    Far from the optimum a Newton step falls short, so it is lengthened. `stretch=False` keeps the textbook length.
    """
    return Newton(bool(stretch))
