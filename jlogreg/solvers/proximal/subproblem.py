"""A quadratic plus the nonsmooth term `h`, and the two moves that lower it: proximal steps, and a step along a face."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jlogreg.problem.nonsmooth import Face, Nonsmooth, Ray
from jlogreg.problem.objective import Problem
from jlogreg.problem.score_hessian import Operator
from jlogreg.solvers.batching.masks import any_in_batch, select

_ROUNDINGS = 4  # The error of a change in `h`, in units of eps.
_LEAST_DESCENT = 0.01  # The slope towards an iterate must be at least this share of its decrease.
_FIRST_LIPSCHITZ = 2.0  # In units of the diagonal.
_LIPSCHITZ_MARGIN, _LIPSCHITZ_DECAY = 1.2, 0.95  # Above a curvature that was seen; after a step that went well.
_SHRINK_TO_KINK, _SHRINK_ON_FACE = 3, 4  # Divisors of a failed length, beyond the first kink and before it.
_PROJECTED_TRIALS, _MOST_TRIALS = 2, 12  # Shorter steps through kinks, before stopping at the first; and in all.


class Iterate(NamedTuple):
    theta: Array
    subgradient: Array  # Of `h`.
    image: Array  # Of the change since the origin.
    gradient: Array  # Of the quadratic.
    slope: Array  # The change in the linear term and in `h`. While it is negative, a line search will succeed.
    decrease: Array  # Since the origin.


class Subproblem(NamedTuple):
    """Its matrix acts through an image of a change: `X d` for the Hessian, and `M d` for the preconditioner."""

    image: Operator
    product: Callable[[Array, Array], Array]  # `(d, image) -> H d`
    curvature: Callable[[Array, Array], Array]  # `(d, image) -> d' H d`
    gradient: Array  # At the origin.
    nonsmooth: Nonsmooth
    steps: Array  # About the inverse of the matrix's diagonal.
    rounding: Array

    @staticmethod
    def at(problem: Problem, theta: Array, gradient: Array, diagonal: Array, **matrix: Any) -> Subproblem:
        nonsmooth = problem.nonsmooth
        rounding = _ROUNDINGS * problem.eps * (abs(nonsmooth.value(theta)) + abs(gradient * theta).sum())
        steps = nonsmooth.valid_steps(1 / diagonal)
        return Subproblem(**matrix, gradient=gradient, nonsmooth=nonsmooth, steps=steps, rounding=rounding)

    def origin(self, theta: Array, like_image: Array) -> Iterate:
        zero = jnp.zeros((), theta.dtype)
        return Iterate(theta, jnp.zeros_like(theta), jnp.zeros_like(like_image), self.gradient, zero, zero)

    def moved(
        self, old: Iterate, theta: Array, subgradient: Array, image: Array, curvature: Array
    ) -> tuple[Iterate, Array]:
        """The iterate at `theta`, but for its gradient, and whether it is better. `curvature` is the move's."""
        step, change = theta - old.theta, self.nonsmooth.change(old.theta, theta)
        gained = -(old.gradient * step).sum() - curvature / 2 - change
        slope, decrease = old.slope + (self.gradient * step).sum() + change, old.decrease + gained
        # A quadratic that is not convex can fall along a direction in which the objective first climbs.
        better = (gained >= -self.rounding) & (slope <= self.rounding - _LEAST_DESCENT * jnp.maximum(decrease, 0))
        return Iterate(theta, subgradient, image, old.gradient, slope, decrease), better

    def with_gradient(self, old: Iterate, new: Iterate, needed: Array) -> Iterate:
        """Bring the gradient from `old` to `new`, which costs a product."""

        def updated() -> Array:
            return old.gradient + self.product(new.theta - old.theta, new.image - old.image)

        return new._replace(gradient=jax.lax.cond(any_in_batch(needed), updated, lambda: old.gradient))

    def same_face(self, first: Array, second: Array) -> Array:
        """A weight may also leap from one kink or bound to another."""
        signs = self.nonsmooth.signs(first)
        return jnp.where(signs == 0, first == second, signs == self.nonsmooth.signs(second)).all()

    def proximal_point(self, at: Iterate) -> Array:
        return self.nonsmooth.prox(at.theta - self.steps * at.gradient, self.steps)


class _Fista(NamedTuple):
    now: Iterate
    before: tuple[Array, Array]  # The last point and gradient, for momentum.
    since_restart: Array
    lipschitz: Array
    on_this_face: Array  # Steps since the face last changed.
    own_steps: Array
    iteration: Array


def find_face(subproblem: Subproblem, start: Iterate, settled: int, limit: int, active: Array) -> tuple[Iterate, Array]:
    """Accelerated proximal gradient steps with restarts, until `settled` in a row stay on one face. Counts them too."""

    def step(old: _Fista) -> _Fista:
        now, momentum, steps = old.now, old.since_restart / (old.since_restart + 3), subproblem.steps / old.lipschitz
        ahead, gradient = (a + momentum * (a - b) for a, b in zip((now.theta, now.gradient), old.before, strict=True))
        source = ahead - steps * gradient
        theta = subproblem.nonsmooth.prox(source, steps)
        image = subproblem.image(theta - now.theta)
        product = subproblem.product(theta - now.theta, image)
        curvature = ((theta - now.theta) * product).sum()
        new, better = subproblem.moved(now, theta, (source - theta) / steps, now.image + image, curvature)
        new, running = new._replace(gradient=now.gradient + product), old.on_this_face < settled
        better &= running

        seen = ((theta - ahead) * (new.gradient - gradient)).sum() / ((theta - ahead) ** 2 / subproblem.steps).sum()
        # A failed step is first blamed on the momentum, and then on its length.
        factor = jnp.where(better, _LIPSCHITZ_DECAY, jnp.where(old.since_restart > 0, 1, 2))
        same = subproblem.same_face(theta, now.theta)
        return _Fista(
            now=select(better, new, now),
            before=(now.theta, now.gradient),
            since_restart=jnp.where(better, old.since_restart + 1, 0),
            lipschitz=jnp.where(seen > old.lipschitz, _LIPSCHITZ_MARGIN * seen, factor * old.lipschitz),
            on_this_face=jnp.where(better, (old.on_this_face + 1) * same, old.on_this_face),
            own_steps=old.own_steps + running,
            iteration=old.iteration + 1,
        )

    zero, none = jnp.zeros_like(start.decrease), jnp.zeros((), np.int32)
    before, on_this_face = (start.theta, start.gradient), jnp.where(active, none, settled)
    last = jax.lax.while_loop(
        lambda state: any_in_batch(state.on_this_face < settled) & (state.iteration < limit),
        step,
        _Fista(start, before, zero, zero + _FIRST_LIPSCHITZ, on_this_face, none, none),
    )
    return last.now, last.own_steps


class FaceStep(NamedTuple):
    direction: Array
    image: Array
    curvature: Array


def projected_search(
    subproblem: Subproblem, start: Iterate, face: Face, step: FaceStep, active: Array
) -> tuple[Iterate, Array]:
    """Take as much of a Newton step along a face as helps.

    The first trials stop every weight that crosses a kink. Failing those, the step ends at the first kink.
    Returns the iterate, but for its gradient, and whether all of the step fitted on the face.
    """
    nonsmooth, ray = subproblem.nonsmooth, Ray(start.theta, start.subgradient, subproblem.steps, face, step.direction)
    to_kink = nonsmooth.exit_length(ray, (start.gradient * step.direction).sum(), step.curvature)

    def trial(state: tuple[Iterate, Array, Array, Array]) -> tuple[Iterate, Array, Array, Array]:
        _, length, searching, trials = state
        theta, subgradient = select(length > 0, nonsmooth.projected_step(ray, length), (start.theta, start.subgradient))

        def measure() -> tuple[Array, Array]:
            image = subproblem.image(theta - start.theta)
            return start.image + image, subproblem.curvature(theta - start.theta, image)

        bends = any_in_batch((length > 0) & ~nonsmooth.is_straight(length, to_kink))
        measured = jax.lax.cond(bends, measure, lambda: (start.image + length * step.image, length**2 * step.curvature))
        new, better = subproblem.moved(start, theta, subgradient, *measured)
        shorter = jnp.where(trials < _PROJECTED_TRIALS, jnp.maximum(length / _SHRINK_TO_KINK, to_kink), to_kink)
        shorter = jnp.where(length > to_kink, shorter, length / _SHRINK_ON_FACE) * (trials < _MOST_TRIALS)
        searching &= ~better & (length > 0)
        return new, jnp.where(searching, shorter, length), searching, trials + 1

    first = start, active.astype(start.theta.dtype), active, jnp.zeros((), np.int32)
    found, length, _, _ = jax.lax.while_loop(lambda state: any_in_batch(state[2]), trial, first)
    return found, (length == 1) & (to_kink > 1)
