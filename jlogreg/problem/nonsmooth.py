"""The nonsmooth part of the objective, bounds included, in the solvers' coordinates.

Such a term is smooth along a face: the set of points with the same zeros, signs and active bounds. Proximal
steps find the face, and Newton steps move along it.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jlogreg._kinks import group_norms, group_sums

Operator = Callable[[Array], Array]


class Face(NamedTuple):
    free: Array  # The entries of `theta` that can move along it.
    key: Array  # Faces with similar keys have similar Hessians.
    projector: Any = None  # Where weights move together, the matrix that makes a change follow the face.
    curvature: Any = None  # In that case, the nonsmooth term's Hessian along it.

    def along(self, change: Array) -> Array:
        return self.free * change if self.projector is None else times(self.projector, change)

    def across(self, gradient: Array) -> Array:
        """The part of a gradient that acts along the face: the transpose of `along`."""
        return self.free * gradient if self.projector is None else times(self.projector.T, gradient)

    def resembles(self, other: "Face") -> Array:
        return (abs(self.key - other.key) <= 0.2 * abs(other.key)).all()


class Nonsmooth(Protocol):
    """`steps` holds a step length for each entry of `theta`; `normal` is a subgradient at `theta`."""

    def value(self, theta: Array) -> Array: ...

    def rise(self, theta: Array, moved: Array) -> Array:
        """The change in value, with as little cancellation as can be."""

    def allowed(self, steps: Array) -> Array:
        """The longest steps, up to the given ones, for which `prox` is exact."""

    def prox(self, theta: Array, steps: Array) -> Array: ...

    def feasible(self, theta: Array) -> Array: ...

    def untouched(self, theta: Array) -> Array:
        """Marks the entries that the term never acts on."""

    def pattern(self, theta: Array) -> Array:
        """0 for entries on a kink or a bound, and elsewhere which side they are on. Much cheaper than `face`."""

    def face(self, theta: Array, normal: Array, steps: Array) -> Face: ...

    def slope(self, theta: Array) -> Array:
        """The gradient, of which only the part along the face has a meaning."""

    def curvature(self, theta: Array, face: Face) -> Operator: ...

    def room(self, theta: Array, direction: Array) -> Array:
        """A length up to which a step is known to meet no kink."""

    def reach(self, line: "Ray", slope: Array, energy: Array) -> Array:
        """The length at which a ray leaves its face, given the smooth part's slope and curvature along it."""

    def slide(self, line: "Ray", length: Array) -> tuple[Array, Array]:
        """Follow a ray, stopping weights at their kinks. Returns the point and its `normal`."""

    def straight(self, length: Array, reach: Array) -> Array:
        """Whether `slide` is a plain step up to this length."""


class Ray(NamedTuple):
    theta: Array
    normal: Array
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
    def flat(self) -> bool:
        return self.groups is None

    def value(self, theta: Array) -> Array:
        return self.rise(jnp.zeros_like(theta), theta)

    def rise(self, theta: Array, moved: Array) -> Array:
        total = jnp.zeros((), theta.dtype) if self.l1 is None else (self.l1 * (abs(moved) - abs(theta))).sum()
        return total if self.flat else total + (self._norms(moved) - self._norms(theta)).sum()

    def allowed(self, steps: Array) -> Array:
        if self.flat:
            return steps
        grouped, squares = self.group_factors > 0, self.group_factors**2
        own = jnp.where(grouped, (steps * squares).min(0), np.inf)
        shared = jax.ops.segment_min(own, self.groups, len(own))[self.groups]
        return jnp.where(grouped, jnp.where(grouped, shared, 0) / jnp.where(grouped, squares, 1), steps)

    def prox(self, theta: Array, steps: Array) -> Array:
        if self.l1 is not None:
            theta = jnp.where(abs(theta) > steps * self.l1, theta - jnp.sign(theta) * steps * self.l1, 0)
        if not self.flat:
            cut, norms = steps * self.group_factors**2, self._norms(theta)[self.groups]
            theta = jnp.where(
                norms > cut, (1 - cut / jnp.where(norms > 0, norms, 1)) * theta, jnp.where(cut > 0, 0, theta)
            )
        return self.feasible(theta)

    def feasible(self, theta: Array) -> Array:
        return theta if self.lower is None else jnp.clip(theta, self.lower, self.upper)

    def untouched(self, theta: Array) -> Array:
        bounded = None if self.lower is None else jnp.isfinite(self.lower) | jnp.isfinite(self.upper)
        parts = [part for part in (self.l1, self.group_factors, bounded) if part is not None]
        return sum(parts, jnp.zeros_like(theta)) == 0

    def pattern(self, theta: Array) -> Array:
        pattern = jnp.ones_like(theta) if self.l1 is None else jnp.where(self.l1 > 0, jnp.sign(theta), 1)
        if not self.flat:
            pattern *= (self.group_factors == 0) | (self._norms(theta)[self.groups] > 0)
        return pattern if self.lower is None else jnp.where((theta > self.lower) & (theta < self.upper), pattern, 0)

    def face(self, theta: Array, normal: Any = None, steps: Any = None) -> Face:
        free = self.pattern(theta) != 0
        sizes = jnp.ones_like(theta) if self.flat else self._norms(theta)[self.groups] + (self.group_factors == 0)
        return Face(free, free * sizes)

    def slope(self, theta: Array) -> Array:
        return jax.grad(self.value)(theta)

    def curvature(self, theta: Array, face: Face) -> Operator:
        return jnp.zeros_like if self.flat else jax.linearize(self.slope, theta)[1]

    def blocks(self, theta: Array, size: int) -> Array:
        """The diagonal blocks of `curvature`, as matrices."""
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

    def room(self, theta: Array, direction: Array) -> Array:
        limits = [jnp.full((), np.inf, theta.dtype)]
        if self.l1 is not None:
            limits.append(jnp.where((self.l1 > 0) & (theta * direction < 0), -theta / direction, np.inf).min())
        if not self.flat:
            size, approach = (self._inner(theta, other) for other in (theta, direction))
            limits.append(jnp.where(approach < 0, -size / approach, np.inf).min())
        if self.lower is not None:
            room = jnp.where(direction > 0, self.upper, self.lower) - theta
            limits.append(jnp.where(direction != 0, room / direction, np.inf).min())
        return jnp.stack(limits).min()

    def reach(self, line: Ray, slope: Array, energy: Array) -> Array:
        return self.room(line.theta, line.direction) * (1 + 16 * jnp.finfo(slope.dtype).eps)

    def slide(self, line: Ray, length: Array) -> tuple[Array, Array]:
        moved = line.theta + length * line.direction
        if self.l1 is not None:
            moved = jnp.where((self.l1 > 0) & (moved * line.theta <= 0) & (line.direction != 0), 0, moved)
        if not self.flat:
            moved = jnp.where((self.group_factors > 0) & (self._inner(line.theta, moved)[self.groups] <= 0), 0, moved)
        return self.feasible(moved), line.normal

    def straight(self, length: Array, reach: Array) -> Array:
        return length < reach

    def duality_gap(self, theta: Array, residual: Array) -> Array:
        """A bound on the gap of a convex problem at `theta`, where `residual` is a subgradient of the objective.

        The loss's gradient is dual feasible once it is shrunk by the largest share that a residual has of its
        threshold. That costs this share of the norms' value, and the residual itself as much again.
        """
        threshold = jnp.zeros_like(theta) if self.l1 is None else self.l1 + jnp.zeros_like(theta)
        if not self.flat:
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
