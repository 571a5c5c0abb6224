"""What the loop asks of a solver, and what it is given and returns."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import jax
from jax import Array

from jlogreg._terms import static
from jlogreg.problem.objective import Point, Problem
from jlogreg.solvers.status import RUNNING


class NewtonStep(NamedTuple):
    """The step `d` that minimises the quadratic model, as far as it was worth finding."""

    direction: Array
    scores: Array  # `X d`
    end: Array  # Where a fit that passes the test ends: exactly on any kinks, and after any unchecked step.
    slope: Array  # The objective's along `d`, taking the nonsmooth term as linear between the two ends.
    decrement: Array  # Twice the fall of the objective that the model predicts.
    gap: Array  # That fall, or the preconditioner's estimate of it where no product was needed.
    accurate: Array  # The exact step is known to differ from this one by nothing that matters.
    at_rounding: Array  # The gradient is no larger than its own rounding error.
    products: Array  # With the Hessian.


class Iteration(NamedTuple):
    """What a solver is told about the current point.

    Attributes:
        point: Its `theta`, of shape `(m, p + 1)`, holds the weights of the centred and scaled columns, and then the
            intercept. `m` is the number of classes for softmax, and otherwise 1. Its `value` is the objective.
        gradient: Of the smooth part of the objective, shaped like `theta`.
        newton: The Newton step, which the convergence test has just computed. Its `direction` is shaped like `theta`.
        scale: The size of the objective that `tol` is relative to.
        steps: How many steps to take: `steps_per_test`, or fewer at `max_iter`.
        active: False once the fit has ended. Its step is then discarded, so work may be skipped.
    """

    point: Point
    gradient: Array
    newton: NewtonStep
    scale: Array
    steps: Array
    active: Array


class StepResult(NamedTuple):
    """What a solver returns.

    Attributes:
        point: `problem.evaluate(theta)` at the new `theta`.
        state: Any pytree, which the next step gets back. It must keep its structure.
        status: A `jl.Status` if the solver cannot go on. Only the loop declares convergence.
        hit_nan: Whether it had to back away from a point where the objective is not finite.
    """

    point: Point
    state: Any = None
    status: Array | int = RUNNING
    hit_nan: Array | bool = False


class Solver:
    """The base of a solver of your own: a pytree with a `step` method. The loop decides when it has converged.

    Attributes:
        steps_per_test: How many steps to take between two convergence tests.
        default_max_iter: The limit on the steps, unless `max_iter` is given.
        second_order: Whether it takes Newton steps, and so gains from the warm starts of a path.

    >>> from dataclasses import dataclass
    >>> import jlogreg as jl
    >>> @jax.tree_util.register_dataclass
    ... @dataclass(frozen=True)
    ... class Damped(Solver):
    ...     share: float
    ...     steps_per_test = 1
    ...     def step(self, problem, state, iteration):
    ...         return StepResult(problem.evaluate(iteration.point.theta + self.share * iteration.newton.direction))
    >>> jl.fit([[0.0], [1.0], [2.0], [3.0]], [0, 0, 1, 1], solver=Damped(0.5)).coef.round(2).tolist()
    [0.96]
    """

    default_max_iter: ClassVar[int] = 10_000
    steps_per_test: ClassVar[int] = 10
    second_order: ClassVar[bool] = False

    def init(self, problem: Problem, point: Point) -> Any:
        """The state before the first step."""
        return None

    def step(self, problem: Problem, state: Any, iteration: Iteration) -> StepResult:
        """Move from `iteration.point`. It is traced once, for one fit."""
        raise NotImplementedError

    @property
    def _exact_steps(self) -> bool:
        """Whether it wants the Newton step at full precision, even far from the optimum."""
        return False

    @property
    def _searches_a_line(self) -> bool:
        """Whether its step is the library's line search along the Newton step, which can be suspended."""
        return False

    @property
    def _needs_smooth(self) -> bool:
        """Whether it would ignore a nonsmooth penalty or a bound."""
        return False

    def _staged(self, outline: Callable[[], Problem]) -> Solver:
        """Freeze whatever the solver closes over, before it is compiled. `outline()` has the problem's shapes."""
        return self


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Method:
    solver: Solver
    tol: Any
    max_iter: Any
    forced: tuple[tuple[str, Any], ...] = static(())  # See `strategy.forced`.


class Instance(NamedTuple):
    """One fit to be made."""

    problem: Problem
    method: Method
    start: Array | None  # None leaves it to the solver.


class Solution(NamedTuple):
    theta: Array
    value: Array
    status: Array
    counts: Array  # (3,): steps, Hessian products and factorisations.
    gap: Array
    loss_gradient: Any = None  # Kept on a path whose starts are predicted from it.
