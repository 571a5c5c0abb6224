"""Newton's method."""

from dataclasses import dataclass
from typing import ClassVar

import jax
import jax.numpy as jnp

from jlogreg._terms import static
from jlogreg.problem.objective import Problem
from jlogreg.solvers.batching.masks import select
from jlogreg.solvers.interface import Iteration, Solver, StepResult
from jlogreg.solvers.newton_cg.line_search import Line, line_search
from jlogreg.solvers.newton_cg.thresholds import centre_in_gaps
from jlogreg.solvers.status import RUNNING

_FLAT = 1e-5  # Below this relative decrement, extended steps would outrun the test for divergence.


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Newton(Solver):
    textbook: bool = static(False)

    default_max_iter: ClassVar[int] = 300
    steps_per_test: ClassVar[int] = 1
    second_order: ClassVar[bool] = True

    @property
    def _exact_steps(self) -> bool:
        return self.textbook

    @property
    def _searches_a_line(self) -> bool:
        return True

    def line(self, iteration: Iteration) -> Line:
        newton = iteration.newton
        may_extend = (newton.decrement > _FLAT * iteration.scale) & (not self.textbook)
        return Line(newton.direction, newton.scores, newton.slope, newton.end, may_extend)

    def step(self, problem: Problem, state: None, iteration: Iteration) -> StepResult:
        start = iteration.point
        result = line_search(problem, start, self.line(iteration), iteration.active)
        if not problem.ordinal:
            return result
        point = select(result.status == RUNNING, result.point, start)
        point = centre_in_gaps(problem, point, iteration.scale, iteration.active)
        return result._replace(
            point=point, status=jnp.where((point.theta != start.theta).any(), RUNNING, result.status)
        )


def newton(textbook: bool = False) -> Solver:
    """Newton's method with a line search: the default, which needs no tuning and no scaling of the columns.

    Args:
        textbook: Far from the optimum the default solves for each step only roughly, and lengthens it. `True` does
            neither, so that `jl.trace` shows the iterates of iteratively reweighted least squares where those descend.

    Returns:
        A solver for `solver=`.

    >>> import jlogreg as jl
    >>> jl.trace([[0.0], [1.0], [2.0], [3.0]], [0, 0, 1, 1], steps=1, solver=newton(True)).coef.round(3).tolist()
    [[0.0], [0.889]]
    """
    return Newton(bool(textbook))
