"""The nonsmooth part of the objective, bounds included, in the solvers' coordinates.

Such a term is smooth along a face: the set of points with the same zeros, signs and active bounds. Proximal
steps find the face, and Newton steps move along it.
"""

from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jlogreg._nonsmooth import group_norms, group_sums
from jlogreg.problem.score_hessian import Operator

_SIMILAR_KEYS = 0.2  # A group's curvature is one over its norm, and a preconditioner may be this far off.


class Face(NamedTuple):
    free: Array  # The entries of `theta` that can move along it.
    key: Array  # Faces with similar keys have similar Hessians.
    projector: Any = None  # Where weights move together, the matrix that makes a change follow the face.
    hessian: Any = None  # In that case, the nonsmooth term's Hessian along it.

    def project(self, change: Array) -> Array:
        return self.free * change if self.projector is None else times(self.projector, change)

    def project_gradient(self, gradient: Array) -> Array:
        """The part of a gradient that acts along the face: the transpose of `project`."""
        return self.free * gradient if self.projector is None else times(self.projector.T, gradient)

    def is_close_to(self, other: Face) -> Array:
        return (abs(self.key - other.key) <= _SIMILAR_KEYS * abs(other.key)).all()


class Nonsmooth(Protocol):
    """`steps` holds a step length for each entry of `theta`; `subgradient` is a subgradient at `theta`."""

    def value(self, theta: Array) -> Array: ...

    def change(self, theta: Array, moved: Array) -> Array:
        """The change in value, with as little cancellation as can be."""

    def valid_steps(self, steps: Array) -> Array:
        """The longest steps, up to the given ones, for which `prox` is exact."""

    def prox(self, theta: Array, steps: Array) -> Array: ...

    def feasible(self, theta: Array) -> Array: ...

    def unaffected(self, theta: Array) -> Array:
        """Marks the entries that the term never acts on."""

    def signs(self, theta: Array) -> Array:
        """0 for entries on a kink or a bound, and elsewhere which side they are on. Much cheaper than `face`."""

    def face(self, theta: Array, subgradient: Array, steps: Array) -> Face: ...

    def gradient(self, theta: Array) -> Array:
        """The gradient, of which only the part along the face has a meaning."""

    def hessian(self, theta: Array, face: Face) -> Operator: ...

    def hessian_blocks(self, theta: Array, size: int) -> Array:
        """Its diagonal blocks as matrices, on a face that has no `hessian` of its own."""

    def ratio_test(self, theta: Array, direction: Array) -> Array:
        """A length up to which a step is known to meet no kink."""

    def exit_length(self, ray: Ray, slope: Array, curvature: Array) -> Array:
        """The length at which a ray leaves its face, given the smooth part's slope and curvature along it."""

    def projected_step(self, ray: Ray, length: Array) -> tuple[Array, Array]:
        """Follow a ray, stopping weights at their kinks. Returns the point and its `subgradient`."""

    def is_straight(self, length: Array, exit_length: Array) -> Array:
        """Whether `projected_step` is a plain step up to this length."""


class Ray(NamedTuple):
    """A direction along a face, from the point `theta` on it."""

    theta: Array
    subgradient: Array
    steps: Array
    face: Face
    direction: Array


class Norms(NamedTuple):
    """Weighted L1, group norms and bounds, each None if absent. The factors include `1 / C`."""

    l1: Any
    groups: Any
    group_factors: Any
    lower: Any
    upper: Any

    @property
    def polyhedral(self) -> bool:
        return self.groups is None

    def value(self, theta: Array) -> Array:
        return self.change(jnp.zeros_like(theta), theta)

    def change(self, theta: Array, moved: Array) -> Array:
        total = jnp.zeros((), theta.dtype) if self.l1 is None else (self.l1 * (abs(moved) - abs(theta))).sum()
        return total if self.polyhedral else total + (self._norms(moved) - self._norms(theta)).sum()

    def valid_steps(self, steps: Array) -> Array:
        if self.polyhedral:
            return steps
        grouped, squares = self.group_factors > 0, self.group_factors**2
        own = jnp.where(grouped, (steps * squares).min(0), np.inf)
        shared = jax.ops.segment_min(own, self.groups, len(own))[self.groups]
        return jnp.where(grouped, jnp.where(grouped, shared, 0) / jnp.where(grouped, squares, 1), steps)

    def prox(self, theta: Array, steps: Array) -> Array:
        if self.l1 is not None:
            theta = jnp.where(abs(theta) > steps * self.l1, theta - jnp.sign(theta) * steps * self.l1, 0)
        if not self.polyhedral:
            cut, norms = steps * self.group_factors**2, self._norms(theta)[self.groups]
            theta = jnp.where(
                norms > cut, (1 - cut / jnp.where(norms > 0, norms, 1)) * theta, jnp.where(cut > 0, 0, theta)
            )
        return self.feasible(theta)

    def feasible(self, theta: Array) -> Array:
        return theta if self.lower is None else jnp.clip(theta, self.lower, self.upper)

    def unaffected(self, theta: Array) -> Array:
        bounded = None if self.lower is None else jnp.isfinite(self.lower) | jnp.isfinite(self.upper)
        parts = [part for part in (self.l1, self.group_factors, bounded) if part is not None]
        return sum(parts, jnp.zeros_like(theta)) == 0

    def signs(self, theta: Array) -> Array:
        signs = jnp.ones_like(theta) if self.l1 is None else jnp.where(self.l1 > 0, jnp.sign(theta), 1)
        if not self.polyhedral:
            signs *= (self.group_factors == 0) | (self._norms(theta)[self.groups] > 0)
        return signs if self.lower is None else jnp.where((theta > self.lower) & (theta < self.upper), signs, 0)

    def face(self, theta: Array, subgradient: Any = None, steps: Any = None) -> Face:
        free = self.signs(theta) != 0
        sizes = jnp.ones_like(theta) if self.polyhedral else self._norms(theta)[self.groups] + (self.group_factors == 0)
        return Face(free, free * sizes)

    def gradient(self, theta: Array) -> Array:
        return jax.grad(self.value)(theta)

    def hessian(self, theta: Array, face: Face) -> Operator:
        return jnp.zeros_like if self.polyhedral else jax.linearize(self.gradient, theta)[1]

    def hessian_blocks(self, theta: Array, size: int) -> Array:
        if self.polyhedral:
            return jnp.zeros((), theta.dtype)
        norms = self._norms(theta)[self.groups]
        inverse = jnp.where(norms > 0, 1 / norms, 0) * jnp.ones_like(theta)
        radial, own, groups = (
            part.reshape(-1, size)
            for part in (
                self.group_factors**2 * theta * inverse**1.5,
                self.group_factors**2 * inverse,
                jnp.broadcast_to(self.groups, theta.shape),
            )
        )
        together = groups[:, None] == groups[:, :, None]
        return own[:, None] * np.eye(size, dtype=bool) - together * radial[:, None] * radial[:, :, None]

    def ratio_test(self, theta: Array, direction: Array) -> Array:
        limits = [jnp.full((), np.inf, theta.dtype)]
        if self.l1 is not None:
            limits.append(jnp.where((self.l1 > 0) & (theta * direction < 0), -theta / direction, np.inf).min())
        if not self.polyhedral:
            size, approach = (self._inner(theta, other) for other in (theta, direction))
            limits.append(jnp.where(approach < 0, -size / approach, np.inf).min())
        if self.lower is not None:
            room = jnp.where(direction > 0, self.upper, self.lower) - theta
            limits.append(jnp.where(direction != 0, room / direction, np.inf).min())
        return jnp.stack(limits).min()

    def exit_length(self, ray: Ray, slope: Array, curvature: Array) -> Array:
        return self.ratio_test(ray.theta, ray.direction) * (1 + 16 * jnp.finfo(slope.dtype).eps)

    def projected_step(self, ray: Ray, length: Array) -> tuple[Array, Array]:
        moved = ray.theta + length * ray.direction
        if self.l1 is not None:
            moved = jnp.where((self.l1 > 0) & (moved * ray.theta <= 0) & (ray.direction != 0), 0, moved)
        if not self.polyhedral:
            moved = jnp.where((self.group_factors > 0) & (self._inner(ray.theta, moved)[self.groups] <= 0), 0, moved)
        return self.feasible(moved), ray.subgradient

    def is_straight(self, length: Array, exit_length: Array) -> Array:
        return length < exit_length

    def duality_gap(self, theta: Array, residual: Array) -> Array:
        """A bound on the gap of a convex problem at `theta`, where `residual` is a subgradient of the objective.

        The loss's gradient is dual feasible once it is shrunk by the largest share that a residual has of its
        threshold. That costs this share of the norms' value, and the residual itself as much again.
        """
        threshold = jnp.zeros_like(theta) if self.l1 is None else self.l1 + jnp.zeros_like(theta)
        if not self.polyhedral:
            threshold += self.group_factors / jnp.sqrt(group_sums(jnp.ones_like(theta), self.groups)[self.groups])
        return 2 * jnp.where(threshold > 0, abs(residual) / threshold, 0).max() * self.value(theta)

    def pinned(self, theta: Array, at: Array) -> Array:
        """`theta` on the face of the point `at`: the other entries are zeros or bounds, with their derivatives."""
        fixed = (
            0
            if self.lower is None
            else jnp.where(at <= self.lower, self.lower, (jnp.where(at < self.upper, 0, self.upper)))
        )
        return jnp.where(jax.lax.stop_gradient(self).face(at).free, theta, fixed)

    def _norms(self, theta: Array) -> Array:
        return group_norms(self.group_factors * theta, self.groups)

    def _inner(self, first: Array, second: Array) -> Array:
        return group_sums((self.group_factors * first) * (self.group_factors * second), self.groups)


def times(matrix: Array, theta: Array) -> Array:
    return (matrix * theta.ravel()).sum(1).reshape(theta.shape)
