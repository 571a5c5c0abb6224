"""An approximate inverse Hessian, with a running measure of how far it can be trusted.

It only ever speeds conjugate gradients up: gradients and Hessian products stay exact. So it may be built
in float32, on a sample of the rows, and be reused until rebuilding costs less than the iterations it wastes.
"""

from dataclasses import replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jlogreg.problem.objective import Operator, Point, Problem

_MOST_PROBES = 16


class Plan(NamedTuple):
    """How to approximate the Hessian of a problem of a given shape."""

    blocks: int  # It is block diagonal: one block, one per class, or one per parameter.
    size: int
    stride: int  # A rough build takes every `stride`-th row.
    rough: bool  # Whether a rough build is worth having.
    cost: float  # Of the usual build, in Hessian products.
    exact_cost: float


def plan(problem: Problem, in_lanes: bool = False) -> Plan:
    layout = _plan_alone(problem)
    # Lanes share their products but not their builds, so a build costs them more by comparison.
    return layout._replace(cost=2.5 * layout.cost, exact_cost=2.5 * layout.exact_cost) if in_lanes else layout


def _plan_alone(problem: Problem) -> Plan:
    (rows, width), m = problem.design.shape, problem.n_scores
    tall = width <= 2048 and (width <= 2 * rows or width <= 400)
    if not tall or m * width**2 > 2**23:
        return Plan(m * width, 1, 1, False, 2, 2)
    blocks, size = (1, m * width) if m * width <= 200 or m == 1 else (m, width)
    if m > _MOST_PROBES:
        blocks, size = m, width
    # A table that fits in the cache has quick products, next to which a build is dearer.
    dearness = 2.5 if rows * width < 2**20 else 1.5
    factoring = size**2 / (20 * rows)
    exact_cost = dearness * (size / 16 + factoring)
    if rows * size**2 * blocks < 2e5:
        return Plan(blocks, size, 1, False, exact_cost / 2, exact_cost / 2)
    stride = int(np.clip(rows // max(14 * size, 500), 1, 15))
    stride -= stride % 2 == 0  # Rows often alternate in pairs or blocks of even length.
    return Plan(blocks, size, stride, True, dearness * (size / (32 * stride) + factoring) + 1, exact_cost)


def with_sample(problem: Problem) -> Problem:
    """Set aside the rows that every build for this problem, in every lane, will use."""
    layout = plan(problem)
    if layout.size == 1:
        return problem
    return replace(problem, design=problem.design.sampled(layout.stride, np.float32 if layout.rough else problem.dtype))


class Curvature(NamedTuple):
    """Diagonals of the Hessian's two parts at one point."""

    rows: Array  # (m, n)
    penalty: Array  # (m, p + 1)
    mass: Array  # The total size of `rows`, estimated from the sample.


class Preconditioner(NamedTuple):
    root: Array  # The inverse is `root' root`, block by block.
    diagonal: Array  # Of the loss's Hessian, per unit of the rows' total curvature.
    built_on: Curvature
    negligible: Array  # A row's curvature below this adds nothing that matters.
    sound: Array  # It resolves every direction: none is lost to rounding or missing from the sample.
    debt: Array  # Hessian products spent since it was built, beyond one for each Newton step.
    exact: Array  # A rough build has failed, so later ones use every row at full precision.

    def apply(self, problem: Problem, vector: Array) -> Array:
        blocked = problem.centred(vector).reshape(self.root.shape[:2])
        half = (self.root * blocked[:, None, :]).sum(2)
        return problem.centred((self.root * half[:, :, None]).sum(1).reshape(vector.shape))

    def worn_out(self, layout: Plan) -> Array:
        return (self.debt >= jnp.where(self.exact, layout.exact_cost, layout.cost) - 1) | ~self.sound

    def patience(self, layout: Plan, fresh: Array) -> Array:
        """How many products to spend on one step: no more than a better build would cost, if there is one."""
        most = 50 + 2 * min(layout.blocks * layout.size, 500)
        if layout.blocks > 1:
            return jnp.asarray(most)
        when_fresh = jnp.where(layout.rough & ~self.exact, layout.exact_cost + 10, most)
        return jnp.where(fresh, when_fresh, jnp.minimum(when_fresh, layout.cost + 8))

    def after(self, products: Array, exhausted: Array, fresh: Array) -> "Preconditioner":
        """Take note of how a solve went."""
        debt = jnp.where(exhausted, np.inf, self.debt + jnp.maximum(products - 1, 0))
        return self._replace(debt=debt, exact=self.exact | (fresh & exhausted))

    def shortfall_of(self, noise: Array) -> Array:
        """The expected `e . apply(e)` for independent errors `e` of the given sizes."""
        return ((self.root * noise.reshape(len(self.root), 1, -1)) ** 2).sum()


def unbuilt(problem: Problem) -> Preconditioner:
    layout, shape = plan(problem), problem.theta_shape

    def zeros(*shape: int) -> Array:
        return jnp.zeros(shape, problem.dtype)

    sampled = Curvature(zeros(problem.n_scores, -(-problem.design.shape[0] // layout.stride)), zeros(*shape), zeros())
    root = zeros(layout.blocks, layout.size, layout.size)
    return Preconditioner(root, zeros(*shape), sampled, zeros(), jnp.array(False), zeros() + np.inf, jnp.array(False))


def curvature_at(problem: Problem, point: Point, of_rows: Operator) -> Curvature:
    m, width = problem.theta_shape
    by_class = _diagonal(of_rows, np.arange(m)[:, None], point.scores)
    pattern = np.zeros((1, 1), int) if problem.penalty.separable else np.arange(m * width).reshape(m, width)
    stride = plan(problem).stride
    of_penalty = _diagonal(penalty_curvature(problem, point.theta), pattern, point.theta)
    return Curvature(by_class, of_penalty, stride * abs(by_class[:, ::stride]).sum())


def penalty_curvature(problem: Problem, theta: Array) -> Operator:
    return lambda change: jax.jvp(jax.grad(problem.penalty_value), (theta,), (change,))[1]


def _diagonal(operator: Operator, pattern: np.ndarray, like: Array) -> Array:
    """An operator's diagonal, exact if entries that share a probe do not interact."""
    count = min(pattern.size, _MOST_PROBES)
    if count == 1:
        return operator(jnp.ones_like(like))
    probes = (pattern % count == np.arange(count)[:, None, None]).astype(like.dtype)

    def part(probe: Array) -> Array:
        return probe * operator(jnp.broadcast_to(probe, like.shape))

    if like.size < 2**12:
        return jax.vmap(part)(probes).sum(0)
    return jax.lax.scan(lambda total, probe: (total + part(probe), None), jnp.zeros_like(like), probes)[0]


def trust(problem: Problem, preconditioner: Preconditioner, now: Curvature, fresh: Array) -> Array:
    """A number `t` in [0, 1] such that the Hessian is at least about `t` times the preconditioner.

    The Newton step is then at most `1 / t` times what the preconditioner makes of the gradient. Without
    this, a stale preconditioner would hide a direction that has since gone flat.
    """
    layout, then = plan(problem), preconditioner.built_on
    penalised = then.penalty > 0
    penalty = jnp.where(penalised, jnp.maximum(now.penalty, 0) / then.penalty, 1).min()
    # The penalty alone bounds the Hessian from below, whatever the rows do.
    total = preconditioner.diagonal * then.mass + then.penalty
    share = jnp.where(problem.design.empty, 1, now.penalty / total)[:, :-1].min(initial=1)
    floor = jnp.where(share > 0, share, 0) if problem.penalty.separable else 0
    # The preconditioner leaves negative curvature out, so it overstates a non-convex Hessian.
    net = 1 if problem.convex else layout.stride * now.rows[:, :: layout.stride].sum() / (now.mass + 1e-30)
    discount = jnp.clip(net, 0, 1) ** 4
    if layout.blocks > 1:
        return discount * jnp.minimum(floor, 1)
    small = preconditioner.negligible
    rows = ((jnp.maximum(now.rows[:, :: layout.stride], 0) + small) / (then.rows + small)).min()
    # An exact build also holds rows outside the sample, which are not being watched.
    watched = fresh | ~preconditioner.exact | (layout.stride == 1)
    return discount * jnp.clip(jnp.where(preconditioner.sound & watched, jnp.minimum(rows, penalty), 0), floor, 1)


@jax.custom_batching.sequential_vmap
def refreshed(problem: Problem, point: Point, now: Curvature, old: Preconditioner, due: Array) -> Preconditioner:
    """Rebuild where it is due. Lanes take turns, so that each pays only for its own rebuild."""
    return jax.lax.cond(due, lambda: _build(problem, point, now, old.exact), lambda: old)


@jax.custom_batching.sequential_vmap
def exact(problem: Problem, point: Point, now: Curvature) -> Preconditioner:
    """Build on every row, at full precision."""
    return _build(problem, point, now, True)


def _build(problem: Problem, point: Point, now: Curvature, exact: Any) -> Preconditioner:
    layout, (m, width) = plan(problem), problem.theta_shape
    now = Curvature(jnp.maximum(now.rows, 0), jnp.maximum(now.penalty, 0), now.mass)
    coupled = layout.blocks < m
    weights = now.rows
    if coupled:
        of_rows = problem.row_curvature(point.scores)
        columns = jax.vmap(lambda unit: of_rows(jnp.broadcast_to(unit[:, None], weights.shape)))(
            jnp.eye(m, dtype=problem.dtype)
        )
        weights = columns[np.triu_indices(m)]

    def on_sample() -> tuple[Array, Array, Array]:
        sample = weights[:, :: layout.stride]
        unit = jnp.maximum(abs(sample).max(), np.finfo(problem.dtype).tiny ** 0.5)  # Keeps float32 in range.
        grams = problem.design.sample_gram(sample / unit) * (unit * layout.stride)
        return grams, layout.stride * now.rows[:, :: layout.stride].sum(), jitter_of(problem.design.sample.dtype)

    def on_all_rows() -> tuple[Array, Array, Array]:
        return problem.design.gram(weights, diagonal=layout.size == 1), now.rows.sum(), jitter_of(problem.dtype)

    def jitter_of(dtype: Any) -> Array:
        return jnp.asarray(max(16 * np.finfo(dtype).eps, 1e-12), problem.dtype)

    if layout.size == 1 or exact is True:
        grams, mass, jitter = on_all_rows()
    else:
        grams, mass, jitter = jax.lax.cond(exact, on_all_rows, on_sample) if layout.rough else on_sample()
    if coupled:
        pair = np.zeros((m, m), int)
        pair[np.triu_indices(m)] = np.arange(len(weights))
        grams = grams[np.maximum(pair, pair.T)].transpose(0, 2, 1, 3)
    hessian = grams.reshape(layout.blocks, layout.size, layout.size)
    of_loss = abs(jnp.diagonal(hessian, axis1=1, axis2=2)).reshape(m, width)
    hessian += _penalty_blocks(problem, point.theta, now.penalty, layout)
    if coupled:
        # Curvature along the shift that softmax cannot see makes the matrix invertible; `apply` removes it again.
        shift = jnp.diag(problem.centred_columns() * of_loss.mean(0) / m)
        hessian += jnp.kron(jnp.ones((m, m), problem.dtype), shift)
    root, resolved = _inverse_root(hessian, jitter, jnp.where(mass > 0, mass, problem.weights.sum()))
    diagonal = of_loss / jnp.where(mass > 0, mass, 1)
    # If every row lost this much curvature, the Hessian would lose under 10% in its weakest direction.
    leverage = problem.design.shape[0] * (problem.design.extent**2 * (root**2).sum(1).reshape(m, width)).sum()
    return Preconditioner(
        root=root,
        diagonal=diagonal,
        built_on=Curvature(now.rows[:, :: layout.stride], now.penalty, mass),
        negligible=jnp.maximum(0.1 / (m * leverage + 1e-30), np.finfo(problem.dtype).tiny),
        sound=resolved & ((of_loss + now.penalty > 0) | problem.design.empty).all(),
        debt=jnp.zeros_like(mass),
        exact=jnp.asarray(exact),
    )


def _penalty_blocks(problem: Problem, theta: Array, diagonal: Array, layout: Plan) -> Array:
    if problem.penalty.separable or layout.size == 1:
        return diagonal.reshape(layout.blocks, layout.size, 1) * jnp.eye(layout.size, dtype=problem.dtype)
    of_penalty = penalty_curvature(problem, theta)

    def block(index: Array) -> Array:
        def column(unit: Array) -> Array:
            change = jnp.zeros((layout.blocks, layout.size), problem.dtype).at[index].set(unit)
            return of_penalty(change.reshape(theta.shape)).reshape(change.shape)[index]

        return jax.vmap(column)(jnp.eye(layout.size, dtype=problem.dtype))

    return jax.lax.map(block, jnp.arange(layout.blocks))


def _inverse_root(hessian: Array, jitter: Array, typical: Array) -> tuple[Array, Array]:
    """Factor the inverse, damped just enough to exist. Also says whether the damping was immaterial."""
    hessian = jnp.where(jnp.isfinite(hessian), hessian, 0)
    diagonal = abs(jnp.diagonal(hessian, axis1=1, axis2=2))
    scale = jax.lax.rsqrt(jnp.where(diagonal > 0, diagonal, typical))
    if hessian.shape[-1] == 1:
        return scale[:, :, None], jnp.array(True)
    eye = jnp.eye(hessian.shape[-1], dtype=hessian.dtype)
    scaled = jnp.where(eye == 1, 1, hessian * scale[:, :, None] * scale[:, None, :])

    def attempt(state: tuple[Array, Array]) -> tuple[Array, Array]:
        damping = state[0] * 30
        return damping, jax.lax.linalg.cholesky(scaled + damping * eye, symmetrize_input=False)

    def failed(state: tuple[Array, Array]) -> Array:
        return jnp.isnan(state[1][:, -1, -1]).any() & (state[0] < 1e12)

    damping, lower = jax.lax.while_loop(failed, attempt, (jitter / 30, jnp.full_like(scaled, np.nan)))
    root = jax.lax.linalg.triangular_solve(lower, jnp.broadcast_to(eye, lower.shape), left_side=True, lower=True)
    return root * scale[:, None, :], damping * (root**2).sum(1).max() < 0.1
