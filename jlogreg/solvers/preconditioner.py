"""An approximate inverse Hessian, with a running measure of when to rebuild it.

Gradients stay exact, and so do the Hessian products that it speeds up. So it may be built in float32, on a sample of
the rows, and be reused until rebuilding costs less than the iterations it wastes.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.custom_batching import sequential_vmap

from jlogreg._terms import full_precision
from jlogreg.problem.nonsmooth import Face, Norms
from jlogreg.problem.objective import Point, Problem
from jlogreg.solvers import roots
from jlogreg.solvers.curvature import Curvature, curvature_at, loss_blocks, of_score_term, penalty_blocks, rows_are_lazy
from jlogreg.solvers.flags import AnyLane, select, where_due
from jlogreg.solvers.plan import Plan, plan


class Preconditioner(NamedTuple):
    root: Array  # The inverse is `root' root`, block by block.
    softness: Array  # The inverse's diagonal.
    diagonal: Array  # Of the loss's Hessian, per unit of the rows' total curvature.
    built_on: Curvature
    negligible: Array  # A row's curvature below this adds nothing that matters.
    sound: Array  # It resolves every direction: none is lost to rounding or missing from the sample.
    debt: Array  # Hessian products spent since it was built, beyond one for each Newton step.
    exact: Any  # A rough build has failed, so later ones use every row at full precision.
    gram: Any = None  # With a nonsmooth term: the matrix, whose factor follows the face.
    face: Any = None

    def apply(self, problem: Problem, vector: Array) -> Array:
        vector = vector if self.face is None else self.face.across(vector)
        blocked = problem.centred(vector).reshape(self.root.shape[:2])
        half = jnp.einsum("bij,bj->bi", self.root, blocked, precision=full_precision())
        result = jnp.einsum("bij,bi->bj", self.root, half, precision=full_precision())
        result = problem.centred(result.reshape(vector.shape))
        return result if self.face is None else self.face.along(result)

    def times(self, vector: Array) -> Array:
        """The product with a whole `gram`."""
        return jnp.matmul(self.gram[0], vector.ravel(), precision=full_precision()).reshape(vector.shape)

    @property
    def stiffness(self) -> Array:
        """The diagonal of `gram`, shaped like `theta`. It is positive."""
        return roots.diagonal(self.gram).reshape(self.diagonal.shape)

    def worn_out(self, layout: Plan) -> Array:
        return (self.debt >= jnp.where(self.exact, layout.exact_cost, layout.cost) - 1) | ~self.sound

    def patience(self, layout: Plan, fresh: Array) -> Array:
        """How many products to spend on one step: no more than a better build would cost, if there is one."""
        most = 50 + 2 * min(layout.blocks * layout.size, 500)
        if layout.blocks > 1:
            return jnp.asarray(most)
        when_fresh = jnp.where(layout.rough & ~self.exact, layout.exact_cost + 10, most)
        return jnp.where(fresh, when_fresh, jnp.minimum(when_fresh, layout.cost + 8))

    def spent(self, flag: Array) -> "Preconditioner":
        """Have it rebuilt before its next use, if the flag is set."""
        return self._replace(debt=jnp.where(flag, np.inf, self.debt))

    def after(self, products: Array, exhausted: Array, fresh: Array) -> "Preconditioner":
        """Take note of how a solve went."""
        debt = self.spent(exhausted).debt + jnp.maximum(products - 1, 0)
        # Only a ridge holds collinear columns, such as every level of a category. float32 may not resolve it.
        blurred = ~self.sound & (self.built_on.penalty[:, :-1] > 0).all()
        return self._replace(debt=debt, exact=self.exact | (fresh & (exhausted | blurred)))

    def shortfall_of(self, noise: Array) -> Array:
        """The expected `e . apply(e)` for independent errors `e` of the given sizes."""
        noise = noise if self.face is None else noise * self.face.free
        return (self.softness * noise**2).sum()


def unbuilt(problem: Problem) -> Preconditioner:
    layout, shape = plan(problem), problem.theta_shape

    def zeros(*shape: int) -> Array:
        return jnp.zeros(shape, problem.dtype)

    sampled = Curvature(problem.design.thin(zeros(*problem.score_shape)), zeros(*shape), zeros())
    root = zeros(layout.blocks, layout.size, layout.size)
    nothing = Preconditioner(
        root, zeros(*shape), zeros(*shape), sampled, zeros(), jnp.array(False), zeros() + np.inf, jnp.array(False)
    )
    if problem.smooth:
        return nothing
    face = jax.eval_shape(lambda: problem.nonsmooth.face(*[zeros(*shape)] * 3))
    return nothing._replace(gram=root, face=jax.tree.map(jnp.zeros_like, face))


def refreshed(
    problem: Problem, point: Point, now: Curvature, old: Preconditioner, due: Array, any_lane: AnyLane
) -> Preconditioner:
    """Rebuild where it is due. Lanes can share the product behind a diagonal, but not a Gram matrix."""
    arguments = problem, point, None if rows_are_lazy(problem) else now, old
    if old.root.shape[1] > 1:
        return where_due(_build, arguments, old, due)
    return jax.lax.cond(any_lane(due), lambda: select(due, _build(*arguments), old), lambda: old)


@sequential_vmap
def exact(problem: Problem, point: Point) -> Preconditioner:
    """Build on every row, at full precision."""
    return _build(problem, point, None, unbuilt(problem)._replace(exact=True))._replace(exact=jnp.array(True))


def on_face(problem: Problem, old: Preconditioner, theta: Array, face: Face, active: Array) -> Preconditioner:
    """Factor the Gram matrix on a face, unless its last face will do."""
    if old.root.shape[1] == 1:
        return _factored_on(problem, old, theta, face)

    def factor_of(preconditioner: Preconditioner) -> dict[str, Any]:
        return {name: getattr(preconditioner, name) for name in ("root", "softness", "negligible", "sound", "face")}

    arguments, due = (problem, old, theta, face), active & ~face.resembles(old.face)
    return old._replace(**where_due(lambda *lane: factor_of(_moved_to(*lane)), arguments, factor_of(old), due))


def _moved_to(problem: Problem, old: Preconditioner, theta: Array, face: Face) -> Preconditioner:
    """Update the factor where only a few weights have come or gone."""
    if not (problem.convex and problem.polyhedral and len(old.root) == 1):
        return _factored_on(problem, old, theta, face)
    before, after, jitter = old.face.free.ravel(), face.free.ravel(), _jitter(problem, old)
    few = old.sound & ~jnp.isnan(old.face.key[0, 0]) & ((before != after).sum() <= 4 + len(after) // 12)
    root = roots.moved_to(old.root[0], old.gram[0], before, jnp.where(few, after, before), jitter)[None]
    resolved = few & (jitter * after * roots.inverse_diagonal(root)[0] * old.stiffness.ravel() < 0.1).all()
    updated = _with_root(problem, old._replace(face=face), root, resolved)
    return jax.lax.cond(resolved, lambda: updated, lambda: _factored_on(problem, updated, theta, face))


def _factored_on(problem: Problem, old: Preconditioner, theta: Array, face: Face) -> Preconditioner:
    layout, hessian = plan(problem), old.gram
    if face.projector is not None:
        across = jnp.eye(layout.size, dtype=problem.dtype) - face.projector
        parts = (face.projector, hessian[0] + face.curvature), (across, jnp.diag(old.stiffness.ravel()))
        along, away = (jnp.einsum("ia,ij,jb->ab", side, part, side, precision="highest") for side, part in parts)
        hessian = (along + away)[None]
    else:
        if isinstance(norms := problem.nonsmooth, Norms) and not norms.flat:
            hessian += norms.blocks(theta, layout.size)
        free = face.free.reshape(layout.blocks, layout.size)
        hessian = jnp.where(free[:, None] & free[:, :, None], hessian, 0)
    return _factored(problem, old._replace(face=face), hessian)


def _build(problem: Problem, point: Point, now: Curvature | None, old: Preconditioner) -> Preconditioner:
    layout, (m, width) = plan(problem), problem.theta_shape
    now = now or curvature_at(problem, point, problem.row_curvature(point.scores))
    now = Curvature(jnp.maximum(now.rows, 0) + of_score_term(problem, point), jnp.maximum(now.penalty, 0), now.mass)
    hessian, mass = loss_blocks(problem, point, now, old.exact)
    of_loss = abs(roots.diagonal(hessian)).reshape(m, width)
    hessian += penalty_blocks(problem, point.theta, now.penalty)
    if layout.blocks < m:
        # Curvature along the shift that softmax cannot see makes the matrix invertible; `apply` removes it again.
        shift = jnp.diag(problem.centred_columns() * of_loss.mean(0) / m)
        hessian += jnp.kron(jnp.ones((m, m), problem.dtype), shift)
    new = old._replace(
        diagonal=of_loss / jnp.where(mass > 0, mass, 1),
        built_on=Curvature(problem.design.thin(now.rows), now.penalty, mass),
        debt=jnp.zeros_like(mass),
    )
    hessian = jnp.where(jnp.isfinite(hessian), hessian, 0)
    if problem.smooth:
        return _factored(problem, new, hessian)
    diagonal = roots.diagonal(hessian)[:, None]
    gram = jnp.where(np.eye(layout.size, dtype=bool) & (diagonal <= 0), _typical(problem, new), hessian)
    return new._replace(gram=gram, face=old.face._replace(key=jnp.full_like(old.face.key, np.nan)))


def _typical(problem: Problem, preconditioner: Preconditioner) -> Array:
    """A curvature to assume for a column that shows none."""
    return jnp.where(preconditioner.built_on.mass > 0, preconditioner.built_on.mass, problem.weights.sum())


def _jitter(problem: Problem, preconditioner: Preconditioner) -> Array:
    """The damping that outweighs the rounding of a build."""
    fine, coarse = (max(16 * float(np.finfo(dtype).eps), 1e-12) for dtype in (problem.dtype, np.float32))
    return jnp.where(plan(problem).rough & ~jnp.asarray(preconditioner.exact), coarse, fine).astype(problem.dtype)


def _factored(problem: Problem, new: Preconditioner, hessian: Array) -> Preconditioner:
    root, resolved = roots.inverse_root(hessian, _jitter(problem, new), _typical(problem, new))
    return _with_root(problem, new, root, resolved)


def _with_root(problem: Problem, new: Preconditioner, root: Array, resolved: Array) -> Preconditioner:
    design, free = problem.design, True if new.face is None else new.face.free
    # If every row lost this much curvature, the Hessian would lose under 10% in its weakest direction.
    softness = roots.inverse_diagonal(root).reshape(problem.theta_shape)
    leverage = design.shape[0] * (free * design.extent**2 * softness).sum()
    return new._replace(
        root=root,
        softness=softness,
        negligible=jnp.maximum(0.1 / (problem.n_scores * leverage + 1e-30), np.finfo(problem.dtype).tiny),
        sound=resolved & ~(free & (new.diagonal + new.built_on.penalty == 0) & ~design.empty).any(),
    )
