"""What the driver asks of a solver."""

from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple

from jax import Array

from jlogreg.problem.objective import Point, Problem
from jlogreg.solvers.flags import AnyLane
from jlogreg.solvers.newton_step import Step


class Turn(NamedTuple):
    """What a solver is given for one turn of the driver's loop."""

    point: Point
    newton: Step
    steps: Array  # How many steps to take: at most `steps_per_test`.
    active: Array
    any_lane: AnyLane


class Move(NamedTuple):
    point: Point
    memory: Any
    status: Any  # `RUNNING`, or why the solver cannot go on.
    hit_nan: Any  # It had to back away from a point where the objective is not finite.


class Solver:
    """A solver is a pytree that moves a point. The driver owns the loop and decides when it has converged."""

    default_max_iter: ClassVar[int] = 10_000
    steps_per_test: ClassVar[int] = 10
    second_order: ClassVar[bool] = False  # It takes Newton steps, so it gains from warm starts.

    @property
    def exact_steps(self) -> bool:
        """Whether it wants the Newton step at full precision, even far from the optimum."""
        return False

    @property
    def needs_smooth(self) -> bool:
        """Whether it would ignore a nonsmooth penalty or a bound."""
        return False

    def bind(self, shapes: Callable[[], Problem]) -> "Solver":
        """Freeze whatever the solver closes over, before it is compiled. `shapes()` outlines the problem."""
        return self

    def begin(self, problem: Problem, point: Point) -> Any:
        """The solver's memory at the start."""
        return None

    def move(self, problem: Problem, memory: Any, turn: Turn) -> Move:
        raise NotImplementedError
