"""Gradient descent, and any optax optimiser."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import Partial
from jax.typing import ArrayLike
lazy import optax

from jlogreg._jax.staging import stage
from jlogreg._terms import parameter, static
from jlogreg.problem.objective import Parameters, Point, Problem
from jlogreg.solvers.batching.masks import select
from jlogreg.solvers.interface import Iteration, Solver, StepResult
from jlogreg.solvers.newton_cg.line_search import Line, line_search
from jlogreg.solvers.status import RUNNING, Status


def gradient_descent(learning_rate: ArrayLike | None = None, normalize: bool = False) -> Solver:
    """Gradient descent. Steps are proximal where there is a nonsmooth penalty or a bound.

    Args:
        learning_rate: It steps on exactly `jl.objective`, by this multiple of the gradient. Without one, it searches
            for each step's length, on centred and scaled columns.
        normalize: Whether `learning_rate` is instead the distance to move along the gradient.

    Returns:
        A solver for `solver=`.

    Raises:
        ValueError: If `learning_rate` is not one positive number, or is missing with `normalize`.

    >>> import jlogreg as jl
    >>> jl.trace([[0.0], [1.0]], [0, 1], steps=1, solver=gradient_descent(0.1)).coef.round(3).tolist()
    [[0.0], [0.05]]
    """
    if learning_rate is None:
        if normalize:
            raise ValueError("normalize=True needs a learning_rate: the length of each step.")
        return SearchingDescent()
    rate = parameter("learning_rate", learning_rate, np.finfo(np.float64).tiny)
    if rate.ndim:
        raise ValueError(f"learning_rate must be one number, but it has shape {rate.shape}. To sweep it, use jax.vmap.")
    update = Partial(_normalized_step if normalize else _gradient_step, rate)
    return UpdateRule(Partial(_no_state), update, proximal=not normalize)


def from_optax(optimiser: Any) -> Solver:
    return UpdateRule(
        Partial(optimiser.init), Partial(lambda *arguments: _optax_step(optimiser, *arguments)), builtin=False
    )


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class UpdateRule(Solver):
    """Applies a rule to the user's own `(coef, intercept)`, so that a hand-written loop gives the same iterates."""

    initial_state: Callable[[Parameters], Any]
    update: Callable[[Problem, Parameters, Any], tuple[Parameters, Any]]
    builtin: bool = static(True)
    proximal: bool = static(False)  # Whether `update` honours a nonsmooth term.

    @property
    def _needs_smooth(self) -> bool:
        return not self.proximal

    def _staged(self, outline: Callable[[], Problem]) -> Solver:
        if self.builtin:
            return self
        problem = outline()
        parameters = jax.eval_shape(lambda one: one.to_user(jnp.zeros(one.theta_shape, one.dtype)), problem)
        try:
            init, state = stage(Partial(lambda start: _strongly_typed(self.initial_state(start))), parameters)
            return replace(self, initial_state=init, update=stage(self.update, problem, parameters, state)[0])
        except (TypeError, ValueError, AttributeError, LookupError, AssertionError) as error:
            raise TypeError(
                "solver cannot be driven. It gets the pair (coef, intercept) as its parameters, the objective's one "
                "gradient, and the keywords value, grad and value_fn; its state must keep its structure. One that "
                "needs more, such as lookahead's two sets of parameters, per-example gradients or a mask by name, "
                f"needs a loop of your own on jl.objective. It said: {type(error).__name__}: {error}"
            ) from error

    def init(self, problem: Problem, point: Point) -> Any:
        parameters = problem.to_user(point.theta)
        return parameters, self.initial_state(parameters)

    def step(self, problem: Problem, state: Any, iteration: Iteration) -> StepResult:
        state = jax.lax.fori_loop(0, iteration.steps, lambda _, old: self.update(problem, *old), state)
        start, point = iteration.point, problem.evaluate(problem.from_user(state[0]))
        finite = jnp.isfinite(point.value)
        theta, value = select(finite, (point.theta, point.value), (start.theta, start.value))
        return StepResult(point._replace(theta=theta, value=value), state, jnp.where(finite, RUNNING, Status.UNSTABLE))

    def iterates(self, problem: Problem, theta: Array, steps: int) -> Array:
        """The start and each step, in a loop that autodiff can follow."""

        def step(state: Any, _: None) -> tuple[Any, Array]:
            state = self.update(problem, *state)
            return state, problem.from_user(state[0])

        parameters = problem.to_user(theta)
        return jnp.concatenate(
            [theta[None], jax.lax.scan(step, (parameters, self.initial_state(parameters)), length=steps)[1]]
        )


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class SearchingDescent(Solver):
    """Steepest descent with a line search that starts from the Barzilai-Borwein length."""

    def init(self, problem: Problem, point: Point) -> Any:
        return 1 / (problem.weights.sum() + problem.strength)

    def step(self, problem: Problem, state: Array, iteration: Iteration) -> StepResult:
        def descend(_: Array, old: tuple[StepResult, Array]) -> tuple[StepResult, Array]:
            start, rate, gradient = old[0].point, old[0].state, old[1]
            direction, end, change = -rate * gradient, start.theta - rate * gradient, jnp.zeros_like(rate)
            if not problem.smooth:
                end = _proximal_step(problem, start.theta, gradient, jnp.full_like(gradient, rate))
                direction, change = end - start.theta, problem.nonsmooth.change(start.theta, end)
            line = Line(direction, problem.design.scores(direction), (gradient * direction).sum() + change, end)
            result = line_search(problem, start, line, iteration.active)
            point = select(result.status == RUNNING, result.point, start)
            following = problem.gradient(point)
            s, y = point.theta - start.theta, following - gradient
            secant = (s * y).sum() / (y * y).sum()
            return result._replace(point=point, state=jnp.where(secant > 0, secant, 2 * rate)), following

        first = StepResult(iteration.point, state, jnp.array(RUNNING), jnp.array(False))
        last = jax.lax.fori_loop(0, iteration.steps, descend, (first, iteration.gradient))[0]
        return last._replace(status=jnp.where((last.point.theta == first.point.theta).all(), last.status, RUNNING))


def _objective(problem: Problem) -> Callable[[Parameters], Array]:
    return lambda parameters: problem.smooth_value(problem.from_user(parameters))


def _proximal_step(problem: Problem, theta: Array, gradient: Array, steps: Array) -> Array:
    steps = problem.nonsmooth.valid_steps(steps)
    return problem.nonsmooth.prox(theta - steps * gradient, steps)


def _no_state(parameters: Parameters) -> None:
    return None


def _gradient_step(rate: Array, problem: Problem, parameters: Parameters, state: None) -> tuple[Parameters, None]:
    gradient = jax.grad(_objective(problem))(parameters)
    coef, intercept = jax.tree.map(lambda old, slope: old - rate * slope, parameters, gradient)
    if problem.smooth:
        return (coef, intercept), None
    # The user's coordinates are `theta / scale`, so a step of `rate` there is one of `rate * scale^2` here.
    scale = jnp.pad(problem.design.scale, (0, problem.design.shape[1] - problem.design.features), constant_values=1)
    slopes = problem.from_user(gradient) / scale**2
    moved = _proximal_step(problem, problem.from_user(parameters), slopes, rate * scale**2 * jnp.ones_like(slopes))
    return (problem.to_user(moved)[0], intercept), None


def _normalized_step(length: Array, problem: Problem, parameters: Parameters, state: None) -> tuple[Parameters, None]:
    gradient = jax.grad(_objective(problem))(parameters)
    square = sum((part**2).sum() for part in gradient)
    rate = jnp.where(square > 0, length / jnp.sqrt(jnp.where(square > 0, square, 1)), 0)
    return jax.tree.map(lambda old, slope: old - rate * slope, parameters, gradient), None


def _optax_step(optimiser: Any, problem: Problem, parameters: Parameters, state: Any) -> tuple[Parameters, Any]:
    objective = _objective(problem)
    stored = [optax.tree.get_all_with_path(state, name) for name in ("value", "grad")]
    if all(len(found) == 1 and found[0][1] is not None for found in stored):
        value, gradient = optax.value_and_grad_from_state(objective)(parameters, state=state)
    else:
        value, gradient = jax.value_and_grad(objective)(parameters)
    updates, following = optax.with_extra_args_support(optimiser).update(
        gradient, state, parameters, value=value, grad=gradient, value_fn=objective
    )
    following = jax.tree.map(lambda new, old: jnp.asarray(new, old.dtype), following, state)
    return optax.apply_updates(parameters, updates), following


def _strongly_typed(tree: Any) -> Any:
    return jax.tree.map(lambda leaf: jnp.asarray(leaf, jnp.result_type(leaf)), tree)
