"""A user's nonsmooth term, which is known only by its value and its proximal operator."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jlogreg._terms import full_precision
from jlogreg.problem.nonsmooth import Face, Ray, times
from jlogreg.problem.score_hessian import Operator

_NO_SHARE, _WHOLE_SHARE = 100, 64  # In units of eps: how near to 0 or 1 an eigenvalue of the Jacobian counts as that.
_SHORTEST, _BISECTIONS = 1e-15, 56  # Of a step's length, which is found in its logarithm to the last digit.
_WHOLE_STEP = 0.9  # A lowest point beyond this is the Newton step's own, and no kink.


class Proximal(NamedTuple):
    """The Jacobian of its proximal operator reveals its faces and their curvature."""

    of_coef: Operator
    prox_of_coef: Callable[[Array, Array], Array]
    units: Array  # What the features' entries of `theta` are multiplied by before the user sees them.
    strength: Array

    def value(self, theta: Array) -> Array:
        return self.strength * self.of_coef(theta[:, : len(self.units)] * self.units)

    def change(self, theta: Array, moved: Array) -> Array:
        return self.value(moved) - self.value(theta)

    def valid_steps(self, steps: Array) -> Array:
        return steps.at[:, : len(self.units)].set(self._step(steps) / self.units**2)

    def prox(self, theta: Array, steps: Array) -> Array:
        coef = self.prox_of_coef(theta[:, : len(self.units)] * self.units, self.strength * self._step(steps))
        return theta.at[:, : len(self.units)].set(coef / self.units)

    def feasible(self, theta: Array) -> Array:
        return self.prox(theta, jnp.full_like(theta, jnp.finfo(theta.dtype).tiny ** 0.5))

    def unaffected(self, theta: Array) -> Array:
        return jnp.broadcast_to(np.arange(theta.shape[1]) >= len(self.units), theta.shape)

    def signs(self, theta: Array) -> Array:
        return jnp.sign(theta)

    def face(self, theta: Array, subgradient: Array, steps: Array) -> Face:
        root = jnp.sqrt(steps).ravel()
        jacobian = jax.jacfwd(self.prox)(theta + steps * subgradient, steps).reshape(theta.size, -1)
        jacobian = jnp.where(jnp.isfinite(jacobian), jacobian, 0)  # As that of a norm at 0.
        # In these coordinates it is symmetric: 0 across the face, and `1 / (1 + curvature)` along it.
        shares, axes = jnp.linalg.eigh(jacobian * root / root[:, None])
        kept = shares > _NO_SHARE * theta.size**0.5 * jnp.finfo(theta.dtype).eps
        free = (jacobian != 0).any(1)

        def with_spectrum(values: Array) -> Array:
            return jnp.matmul(axes * values, axes.T, precision=full_precision()) * free * free[:, None]

        bends = jnp.where(kept & (abs(shares - 1) > _WHOLE_SHARE * jnp.finfo(theta.dtype).eps), 1 / shares - 1, 0)
        projector, curvature = with_spectrum(kept) * root[:, None] / root, with_spectrum(bends) / root[:, None] / root
        return Face(free.reshape(theta.shape), jnp.full_like(theta, np.nan), projector, curvature)

    def gradient(self, theta: Array) -> Array:
        slope = jax.grad(self.value)(theta)
        return jnp.where(jnp.isfinite(slope), slope, 0)

    def hessian(self, theta: Array, face: Face) -> Operator:
        return lambda change: times(face.hessian, change)

    def hessian_blocks(self, theta: Array, size: int) -> Array:
        return jnp.zeros((), theta.dtype)

    def ratio_test(self, theta: Array, direction: Array) -> Array:
        return jnp.zeros((), theta.dtype)

    def exit_length(self, ray: Ray, slope: Array, curvature: Array) -> Array:
        """Bisect for the lowest point. It lies on a kink wherever a weight should stop there."""

        def halve(_: Array, ends: tuple[Array, Array]) -> tuple[Array, Array]:
            middle = jnp.sqrt(ends[0] * ends[1])
            falling = slope + middle * curvature + (self.projected_step(ray, middle)[1] * ray.direction).sum() < 0
            return jnp.where(falling, middle, ends[0]), jnp.where(falling, ends[1], middle)

        high = jax.lax.fori_loop(0, _BISECTIONS, halve, (jnp.full_like(slope, _SHORTEST), jnp.ones_like(slope)))[1]
        return jnp.where(high > _WHOLE_STEP, np.inf, high)

    def projected_step(self, ray: Ray, length: Array) -> tuple[Array, Array]:
        turned = ray.subgradient + length * times(ray.face.hessian, ray.direction)
        source = ray.theta + length * ray.direction + ray.steps * turned
        moved = self.prox(source, ray.steps)
        return moved, (source - moved) / ray.steps

    def is_straight(self, length: Array, exit_length: Array) -> Array:
        return jnp.array(False)

    def _step(self, steps: Array) -> Array:
        return (steps[:, : len(self.units)] * self.units**2).min()
