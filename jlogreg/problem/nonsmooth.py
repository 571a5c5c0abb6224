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
from jlogreg._terms import full_precision

Operator = Callable[[Array], Array]


class Face(NamedTuple):
    free: Array  # The entries of `theta` that can move along it.
    key: Array  # Faces with similar keys have similar Hessians.
    projector: Any = None  # Where weights move together, the matrix that makes a change follow the face.
    curvature: Any = None  # In that case, the nonsmooth term's Hessian along it.

    def along(self, change: Array) -> Array:
        return self.free * change if self.projector is None else _times(self.projector, change)

    def across(self, gradient: Array) -> Array:
        """The part of a gradient that acts along the face: the transpose of `along`."""
        return self.free * gradient if self.projector is None else _times(self.projector.T, gradient)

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
        return jnp.where(grouped, shared / squares, steps)

    def prox(self, theta: Array, steps: Array) -> Array:
        if self.l1 is not None:
            theta = jnp.where(abs(theta) > steps * self.l1, theta - jnp.sign(theta) * steps * self.l1, 0)
        if not self.flat:
            cut, norms = steps * self.group_factors**2, self._norms(theta)[self.groups]
            theta = jnp.where(norms > cut, (1 - cut / norms) * theta, jnp.where(cut > 0, 0, theta))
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


class Proximal(NamedTuple):
    """A user's term. The Jacobian of its proximal operator reveals its faces and their curvature."""

    of_coef: Operator
    prox_of_coef: Callable[[Array, Array], Array]
    units: Array  # What the features' entries of `theta` are multiplied by before the user sees them.
    strength: Array

    def value(self, theta: Array) -> Array:
        return self.strength * self.of_coef(theta[:, : len(self.units)] * self.units)

    def rise(self, theta: Array, moved: Array) -> Array:
        return self.value(moved) - self.value(theta)

    def allowed(self, steps: Array) -> Array:
        return steps.at[:, : len(self.units)].set(self._step(steps) / self.units**2)

    def prox(self, theta: Array, steps: Array) -> Array:
        coef = self.prox_of_coef(theta[:, : len(self.units)] * self.units, self.strength * self._step(steps))
        return theta.at[:, : len(self.units)].set(coef / self.units)

    def feasible(self, theta: Array) -> Array:
        return self.prox(theta, jnp.full_like(theta, jnp.finfo(theta.dtype).tiny ** 0.5))

    def untouched(self, theta: Array) -> Array:
        return jnp.broadcast_to(np.arange(theta.shape[1]) >= len(self.units), theta.shape)

    def pattern(self, theta: Array) -> Array:
        return jnp.sign(theta)

    def face(self, theta: Array, normal: Array, steps: Array) -> Face:
        root = jnp.sqrt(steps).ravel()
        jacobian = jax.jacfwd(self.prox)(theta + steps * normal, steps).reshape(theta.size, -1)
        jacobian = jnp.where(jnp.isfinite(jacobian), jacobian, 0)  # As that of a norm at 0.
        # In these coordinates it is symmetric: 0 across the face, and `1 / (1 + curvature)` along it.
        shares, axes = jnp.linalg.eigh(jacobian * root / root[:, None])
        kept = shares > 100 * theta.size**0.5 * jnp.finfo(theta.dtype).eps
        free = (jacobian != 0).any(1)

        def with_spectrum(values: Array) -> Array:
            return jnp.matmul(axes * values, axes.T, precision=full_precision()) * free * free[:, None]

        bends = jnp.where(kept & (abs(shares - 1) > 64 * jnp.finfo(theta.dtype).eps), 1 / shares - 1, 0)
        projector, curvature = with_spectrum(kept) * root[:, None] / root, with_spectrum(bends) / root[:, None] / root
        return Face(free.reshape(theta.shape), jnp.full_like(theta, np.nan), projector, curvature)

    def slope(self, theta: Array) -> Array:
        slope = jax.grad(self.value)(theta)
        return jnp.where(jnp.isfinite(slope), slope, 0)

    def curvature(self, theta: Array, face: Face) -> Operator:
        return lambda change: _times(face.curvature, change)

    def room(self, theta: Array, direction: Array) -> Array:
        return jnp.zeros((), theta.dtype)

    def reach(self, line: Ray, slope: Array, energy: Array) -> Array:
        """Bisect for the lowest point. It lies on a kink wherever a weight should stop there."""

        def halve(_: Array, ends: tuple[Array, Array]) -> tuple[Array, Array]:
            middle = jnp.sqrt(ends[0] * ends[1])
            falling = slope + middle * energy + (self.slide(line, middle)[1] * line.direction).sum() < 0
            return jnp.where(falling, middle, ends[0]), jnp.where(falling, ends[1], middle)

        high = jax.lax.fori_loop(0, 56, halve, (jnp.full_like(slope, 1e-15), jnp.ones_like(slope)))[1]
        return jnp.where(high > 0.9, np.inf, high)

    def slide(self, line: Ray, length: Array) -> tuple[Array, Array]:
        turned = line.normal + length * _times(line.face.curvature, line.direction)
        source = line.theta + length * line.direction + line.steps * turned
        moved = self.prox(source, line.steps)
        return moved, (source - moved) / line.steps

    def straight(self, length: Array, reach: Array) -> Array:
        return jnp.array(False)

    def _step(self, steps: Array) -> Array:
        return (steps[:, : len(self.units)] * self.units**2).min()


def _times(matrix: Array, theta: Array) -> Array:
    return (matrix * theta.ravel()).sum(1).reshape(theta.shape)
