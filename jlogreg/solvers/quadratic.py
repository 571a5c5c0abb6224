"""The two moves that lower a quadratic model plus the nonsmooth term: proximal steps, and a step along a face."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jlogreg.problem.nonsmooth import Face, Nonsmooth, Operator, Ray
from jlogreg.problem.objective import Problem
from jlogreg.solvers.flags import AnyLane, select

_MOST_TRIALS = 12


class Iterate(NamedTuple):
    theta: Array
    normal: Array  # A subgradient of the nonsmooth term.
    image: Array  # Of the change since the model's origin.
    gradient: Array  # Of the quadratic.
    slope: Array  # The change in the linear and nonsmooth terms. While it is negative, a line search will succeed.
    fall: Array


class Quadratic(NamedTuple):
    """A model of the objective. Its Hessian acts through an image of the change, such as the change in the scores."""

    image: Operator
    bend: Callable[[Array, Array], Array]  # `(change, image) -> Hessian change`
    energy: Callable[[Array, Array], Array]  # `(change, image) -> change . Hessian change`
    gradient: Array
    nonsmooth: Nonsmooth
    steps: Array  # About the inverse of the Hessian's diagonal.
    rounding: Array  # Of the nonsmooth term's value.

    @staticmethod
    def at(problem: Problem, theta: Array, gradient: Array, diagonal: Array, **hessian: Any) -> "Quadratic":
        nonsmooth = problem.nonsmooth
        rounding = 4 * problem.eps * (abs(nonsmooth.value(theta)) + abs(gradient * theta).sum())
        steps = nonsmooth.allowed(1 / diagonal)
        return Quadratic(**hessian, gradient=gradient, nonsmooth=nonsmooth, steps=steps, rounding=rounding)

    def origin(self, theta: Array, like_image: Array) -> Iterate:
        zero = jnp.zeros((), theta.dtype)
        return Iterate(theta, jnp.zeros_like(theta), jnp.zeros_like(like_image), self.gradient, zero, zero)

    def moved(self, old: Iterate, theta: Array, normal: Array, image: Array, energy: Array) -> tuple[Iterate, Array]:
        """The iterate at `theta`, but for its gradient, and whether it is an improvement. `energy` is the move's."""
        change, rise = theta - old.theta, self.nonsmooth.rise(old.theta, theta)
        gained = -(old.gradient * change).sum() - energy / 2 - rise
        slope, fall = old.slope + (self.gradient * change).sum() + rise, old.fall + gained
        # A model that is not convex can fall along a direction in which the objective first climbs.
        better = (gained >= -self.rounding) & (slope <= self.rounding - 0.01 * jnp.maximum(fall, 0))
        return Iterate(theta, normal, image, old.gradient, slope, fall), better

    def same_face(self, first: Array, second: Array) -> Array:
        """A weight may also leap from one kink or bound to another."""
        pattern = self.nonsmooth.pattern(first)
        return jnp.where(pattern == 0, first == second, pattern == self.nonsmooth.pattern(second)).all()

    def proximal_point(self, at: Iterate) -> Array:
        return self.nonsmooth.prox(at.theta - self.steps * at.gradient, self.steps)


class _Descent(NamedTuple):
    now: Iterate
    before: tuple[Array, Array]  # The last point and gradient, for momentum.
    run: Array  # Steps since momentum was last dropped.
    stiffness: Array  # The largest curvature seen of late, in units of the diagonal.
    calm: Array  # Steps since the face last changed.
    taken: Array


def find_face(model: Quadratic, start: Iterate, calm: int, most: int, active: Array, any_lane: AnyLane) -> Iterate:
    """Accelerated proximal gradient steps, until `calm` of them in a row stay on one face."""
    nonsmooth = model.nonsmooth

    def advance(old: _Descent) -> _Descent:
        now, momentum, steps = old.now, old.run / (old.run + 3), model.steps / old.stiffness
        ahead, gradient = (a + momentum * (a - b) for a, b in zip((now.theta, now.gradient), old.before, strict=True))
        source = ahead - steps * gradient
        theta = nonsmooth.prox(source, steps)
        image = model.image(theta - now.theta)
        bent = model.bend(theta - now.theta, image)
        new, better = model.moved(
            now, theta, (source - theta) / steps, now.image + image, ((theta - now.theta) * bent).sum()
        )
        new = new._replace(gradient=now.gradient + bent)
        stride = theta - ahead
        seen = (stride * (new.gradient - gradient)).sum() / (stride**2 / model.steps).sum()
        better &= old.calm < calm
        same = model.same_face(theta, now.theta)
        return _Descent(
            now=select(better, new, now),
            before=(now.theta, now.gradient),
            run=jnp.where(better, old.run + 1, 0),
            stiffness=jnp.where(
                seen > old.stiffness, 1.2 * seen, old.stiffness * jnp.where(better, 0.95, jnp.where(old.run > 0, 1, 2))
            ),
            calm=jnp.where(better, (old.calm + 1) * same, old.calm),
            taken=old.taken + 1,
        )

    zero, none = jnp.zeros_like(start.fall), jnp.zeros((), jnp.int32)
    first = _Descent(start, (start.theta, start.gradient), zero, zero + 2, jnp.where(active, none, calm), none)
    return jax.lax.while_loop(lambda state: any_lane(state.calm < calm) & (state.taken < most), advance, first).now


def follow_face(
    model: Quadratic, start: Iterate, face: Face, step: tuple[Array, Array, Array], active: Array, any_lane: AnyLane
) -> tuple[Iterate, Array]:
    """Take as much of a Newton step, `(direction, image, energy)`, as helps.

    The first trials stop every weight that crosses a kink. Failing those, the step ends at the first kink.
    Returns the iterate, but for its gradient, and whether all of the step fitted on the face.
    """
    (direction, image, energy), nonsmooth = step, model.nonsmooth
    ray = Ray(start.theta, start.normal, model.steps, face, direction)
    reach = nonsmooth.reach(ray, (start.gradient * direction).sum(), energy)

    def attempt(state: tuple[Iterate, Array, Array, Array]) -> tuple[Iterate, Array, Array, Array]:
        _, length, searching, trials = state
        theta, normal = select(length > 0, nonsmooth.slide(ray, length), (start.theta, start.normal))

        def measure() -> tuple[Array, Array]:
            bent = model.image(theta - start.theta)
            return start.image + bent, model.energy(theta - start.theta, bent)

        crooked = any_lane((length > 0) & ~nonsmooth.straight(length, reach))
        measured = jax.lax.cond(crooked, measure, lambda: (start.image + length * image, length**2 * energy))
        new, better = model.moved(start, theta, normal, *measured)
        shorter = jnp.where(trials < 2, jnp.maximum(length / 3, reach), reach)
        shorter = jnp.where(length > reach, shorter, length / 4) * (trials < _MOST_TRIALS)
        searching &= ~better & (length > 0)
        return new, jnp.where(searching, shorter, length), searching, trials + 1

    first = start, active.astype(energy.dtype), active, jnp.zeros((), jnp.int32)
    found, length, _, _ = jax.lax.while_loop(lambda state: any_lane(state[2]), attempt, first)
    return found, (length == 1) & (reach > 1)
