"""Building `M` at a point, and factoring it: whole, or on a face of the nonsmooth term."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.custom_batching import sequential_vmap

from jlogreg.problem.axes import Axes
from jlogreg.problem.nonsmooth import Face
from jlogreg.problem.objective import Problem
from jlogreg.problem.score_hessian import ScoreHessian
from jlogreg.solvers.batching.masks import any_in_batch, update_where
from jlogreg.solvers.preconditioner import cholesky
from jlogreg.solvers.preconditioner.blocks import loss_blocks, penalty_blocks
from jlogreg.solvers.preconditioner.diagonals import Diagonals, diagonals_at, row_diagonal, score_term_diagonal
from jlogreg.solvers.preconditioner.state import Preconditioner, unbuilt
from jlogreg.solvers.strategy import Strategy

_ROUNDINGS, _LEAST_JITTER = 16, 1e-12  # The damping that outweighs the rounding of a build: in units of eps, and least.
_FEW_CHANGES, _WEIGHTS_PER_CHANGE = 4, 12  # Up to 4 + weights / 12 changes of a face, updating beats factoring.
_NEGLIGIBLE_LOSS = 0.1  # The share of its least curvature that `M` may lose to rows whose curvature is negligible.
_FOLLOWS_FACE = "inverse_factor", "inverse_diagonal", "negligible", "full_rank", "factorisations", "face"


def rebuilt_where(
    due: Array,
    problem: Problem,
    strategy: Strategy,
    theta: Array,
    of_scores: ScoreHessian,
    diagonals: Diagonals,
    old: Preconditioner,
) -> Preconditioner:
    if strategy.factorise_together and strategy.stride:  # A batch cannot be built on two sets of rows at once.
        old = old._replace(exact=any_in_batch(old.exact))
    arguments = problem, strategy, theta, of_scores, diagonals, old
    return update_where(due, _build, arguments, old, strategy.factorise_together)


@sequential_vmap
def exact_preconditioner(problem: Problem, strategy: Strategy, theta: Array, scores: Array) -> Preconditioner:
    """Built on every row, at full precision."""
    of_scores, old = problem.score_hessian(scores), unbuilt(problem, strategy)._replace(exact=True)
    built = _build(problem, strategy, theta, of_scores, diagonals_at(problem, strategy, theta, of_scores), old)
    return built._replace(exact=jnp.array(True))


def factored_on_face(
    active: Array, problem: Problem, strategy: Strategy, theta: Array, face: Face, old: Preconditioner
) -> Preconditioner:
    """Factor `M` on a face, unless the factor for its last face will do."""
    if strategy.diagonal:
        return _factored_on(problem, strategy, theta, face, old)

    def changing(preconditioner: Preconditioner) -> dict[str, Any]:
        return {name: getattr(preconditioner, name) for name in _FOLLOWS_FACE}

    def move(*arguments: Any) -> dict[str, Any]:
        updates = problem.convex and problem.polyhedral and strategy.blocks == 1 and not strategy.factorise_together
        return changing((_updated_to if updates else _factored_on)(*arguments))

    due, arguments = active & ~face.is_close_to(old.face), (problem, strategy, theta, face, old)
    return old._replace(**update_where(due, move, arguments, changing(old), strategy.factorise_together))


def _build(
    problem: Problem, strategy: Strategy, theta: Array, of_scores: ScoreHessian, now: Diagonals, old: Preconditioner
) -> Preconditioner:
    m, width = problem.theta_shape
    # Negative curvature is left out, so that `M` is positive definite.
    rows = jnp.maximum(row_diagonal(of_scores) if now.rows is None else now.rows, 0) + score_term_diagonal(of_scores)
    now = Diagonals(rows, jnp.maximum(now.penalty, 0), now.total)
    if (axes := problem.design.principal) is not None:
        return _along_axes(problem, strategy, axes, now._replace(total=rows.sum()), old)
    matrix, total = loss_blocks(problem, strategy, of_scores, now, old.exact)
    of_loss = abs(cholesky.diagonal(matrix)).reshape(m, width)
    matrix += penalty_blocks(problem, strategy, theta, now.penalty)
    if strategy.blocks < m:
        # Curvature along the shift that softmax cannot see makes the matrix invertible; `solve` removes it again.
        shift = jnp.diag(problem.centred_columns() * of_loss.mean(0) / m)
        matrix += jnp.kron(jnp.ones((m, m), problem.dtype), shift)
    matrix = jnp.where(jnp.isfinite(matrix), matrix, 0)
    new = old._replace(
        mean_squares=of_loss / jnp.where(total > 0, total, 1),
        built_at=Diagonals(problem.design.on_sample(rows), now.penalty, total),
        extra_iterations=jnp.zeros_like(total),
    )
    if problem.smooth:
        return _factored(problem, strategy, matrix, new)
    missing = np.eye(strategy.block_size, dtype=bool) & (cholesky.diagonal(matrix)[:, None] <= 0)
    no_face = old.face._replace(key=jnp.full_like(old.face.key, np.nan))  # It is factored once the face is known.
    return new._replace(matrix=jnp.where(missing, _typical_curvature(problem, new), matrix), face=no_face)


def _along_axes(
    problem: Problem, strategy: Strategy, axes: Axes, now: Diagonals, old: Preconditioner
) -> Preconditioner:
    """Each class's Hessian along the principal axes: a matrix for the leading ones, and a diagonal for the rest."""
    of_loss, blocks = (jnp.where(jnp.isfinite(part), part, 0) for part in axes.gram_parts(now.rows))
    by_column, size = axes.by_column(of_loss), strategy.block_size
    new = old._replace(
        mean_squares=by_column / jnp.where(now.total > 0, now.total, 1),
        built_at=now,
        extra_iterations=jnp.zeros_like(now.total),
        factorisations=old.factorisations + 1,
    )
    # Along collinear columns `X V` is only rounding error, which must not pass for curvature.
    damping, typical = _jitter(problem, strategy, new) * axes.along(by_column), _typical_curvature(problem, new)
    added = axes.along(now.penalty) + damping
    inverse = 1 / jnp.where(of_loss + added > 0, of_loss + added, typical)
    blocks += added[:, -size:, None] * np.eye(size)
    factor, full_rank = cholesky.inverse_factor(blocks, jnp.asarray(_least_jitter(np.float32)), typical)
    new = new._replace(along_axes=inverse.at[:, -size:].set(cholesky.inverse_diagonal(factor)))
    return _with_factor(problem, factor, full_rank & cholesky.is_immaterial(damping, new.along_axes), new)


def _updated_to(problem: Problem, strategy: Strategy, theta: Array, face: Face, old: Preconditioner) -> Preconditioner:
    """Update the factor where only a few weights have come or gone, and otherwise factor again."""
    before, after, jitter = old.face.free.ravel(), face.free.ravel(), _jitter(problem, strategy, old)
    few = (before != after).sum() <= _FEW_CHANGES + len(after) // _WEIGHTS_PER_CHANGE
    few &= old.full_rank & ~jnp.isnan(old.face.key[0, 0])
    factor = cholesky.updated(old.inverse_factor[0], old.matrix[0], before, jnp.where(few, after, before), jitter)[None]
    usable = few & cholesky.is_immaterial(jitter, after * cholesky.inverse_diagonal(factor)[0] * old.diagonal.ravel())
    updated = _with_factor(problem, factor, usable, old._replace(face=face))
    return jax.lax.cond(usable, lambda: updated, lambda: _factored_on(problem, strategy, theta, face, updated))


def _factored_on(problem: Problem, strategy: Strategy, theta: Array, face: Face, old: Preconditioner) -> Preconditioner:
    if face.projector is None:
        free = face.free.reshape(strategy.blocks, strategy.block_size)
        matrix = old.matrix + problem.nonsmooth.hessian_blocks(theta, strategy.block_size)
        matrix = jnp.where(free[:, None] & free[:, :, None], matrix, 0)
    else:  # Across the face any positive matrix will do, since `solve` projects.
        across = jnp.eye(strategy.block_size, dtype=problem.dtype) - face.projector
        parts = (face.projector, old.matrix[0] + face.hessian), (across, jnp.diag(old.diagonal.ravel()))
        matrix = sum(jnp.einsum("ia,ij,jb->ab", side, part, side, precision="highest")[None] for side, part in parts)
    return _factored(problem, strategy, matrix, old._replace(face=face))


def _factored(problem: Problem, strategy: Strategy, matrix: Array, new: Preconditioner) -> Preconditioner:
    jitter, typical = _jitter(problem, strategy, new), _typical_curvature(problem, new)
    new = new._replace(factorisations=new.factorisations + (not strategy.diagonal))
    return _with_factor(problem, *cholesky.inverse_factor(matrix, jitter, typical), new)


def _with_factor(problem: Problem, factor: Array, full_rank: Array, new: Preconditioner) -> Preconditioner:
    design, free = problem.design, True if new.face is None else new.face.free
    if design.principal is None:
        inverse_diagonal = cholesky.inverse_diagonal(factor).reshape(problem.theta_shape)
    else:
        inverse_diagonal = design.principal.inverse_by_column(new.along_axes)
    leverage = problem.n_scores * design.shape[0] * (free * design.max_abs**2 * inverse_diagonal).sum()
    unseen = free & (new.mean_squares + new.built_at.penalty == 0) & ~design.empty
    tiny = np.finfo(problem.dtype).tiny
    return new._replace(
        inverse_factor=factor,
        inverse_diagonal=inverse_diagonal,
        negligible=jnp.maximum(_NEGLIGIBLE_LOSS / (leverage + 1e-30), tiny),
        full_rank=full_rank & ~unseen.any(),
    )


def _typical_curvature(problem: Problem, preconditioner: Preconditioner) -> Array:
    """What to assume for a column that shows none."""
    return jnp.where(preconditioner.built_at.total > 0, preconditioner.built_at.total, problem.weights.sum())


def _least_jitter(dtype: Any) -> float:
    return max(_ROUNDINGS * float(np.finfo(dtype).eps), _LEAST_JITTER)


def _jitter(problem: Problem, strategy: Strategy, preconditioner: Preconditioner) -> Array:
    fine, coarse = _least_jitter(problem.dtype), _least_jitter(np.float32)
    return jnp.where((strategy.stride > 0) & ~jnp.asarray(preconditioner.exact), coarse, fine).astype(problem.dtype)
