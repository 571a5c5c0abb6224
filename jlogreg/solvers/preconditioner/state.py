"""A factored preconditioner `M`, with a running measure of when to rebuild it.

Gradients and Hessian products stay exact, so `M` affects only the speed. It may be built in float32, on a sample of the
rows, and be reused until it has wasted as many products as a build costs.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jlogreg._terms import full_precision
from jlogreg.problem.objective import Problem
from jlogreg.solvers.preconditioner import cholesky
from jlogreg.solvers.preconditioner.diagonals import Diagonals
from jlogreg.solvers.strategy import Strategy

_LEAST_LIMIT, _COUNTED_WEIGHTS = 50, 500  # CG gets this many iterations, and two more for each weight that counts.
_GRACE_WHEN_ROUGH, _GRACE_WHEN_STALE = 10, 8  # Iterations beyond the cost of a better build, before giving up on `M`.


class Preconditioner(NamedTuple):
    inverse_factor: Array  # (blocks, size, size): `R`, with `M^-1 = R' R`.
    inverse_diagonal: Array  # Of `M^-1`, shaped like `theta`.
    mean_squares: Array  # Of the columns, weighted by the rows' curvature.
    built_at: Diagonals  # Its `rows` are those of the sample.
    negligible: Array  # A row's curvature below this adds nothing that matters.
    full_rank: Array  # No direction is lost to rounding or missing from the sample.
    extra_iterations: Array  # Of CG since the build, beyond one for each Newton step. Infinite once it has expired.
    exact: Any  # A rough build has failed, so later ones use every row at full precision.
    factorisations: Array  # For the current fit.
    matrix: Any = None  # With a nonsmooth term, `M` itself. It is factored again on each face.
    face: Any = None
    along_axes: Any = None  # With principal axes, the diagonal of `M^-1` along them. `R` is for the leading ones.

    def solve(self, problem: Problem, vector: Array) -> Array:
        """`M^-1 vector`, on the face."""
        vector = vector if self.face is None else self.face.project_gradient(vector)
        if (axes := problem.design.principal) is not None:
            return problem.centred(axes.solve(self.along_axes, self.inverse_factor, problem.centred(vector)))
        blocked = problem.centred(vector).reshape(self.inverse_factor.shape[:2])
        half = jnp.einsum("bij,bj->bi", self.inverse_factor, blocked, precision=full_precision())
        result = jnp.einsum("bij,bi->bj", self.inverse_factor, half, precision=full_precision())
        result = problem.centred(result.reshape(vector.shape))
        return result if self.face is None else self.face.project(result)

    def times(self, vector: Array) -> Array:
        """`M vector`, where `matrix` is one block."""
        return jnp.matmul(self.matrix[0], vector.ravel(), precision=full_precision()).reshape(vector.shape)

    @property
    def diagonal(self) -> Array:
        """Of `matrix`, shaped like `theta`. It is positive."""
        return cholesky.diagonal(self.matrix).reshape(self.mean_squares.shape)

    def expected_rz(self, noise: Array) -> Array:
        """The mean of `e' M^-1 e`, for independent errors `e` of the given sizes."""
        noise = noise if self.face is None else noise * self.face.free
        return (self.inverse_diagonal * noise**2).sum()

    def is_worn_out(self, strategy: Strategy) -> Array:
        cost = jnp.where(self.exact, strategy.exact_build_cost, strategy.build_cost)
        return (self.extra_iterations >= cost - 1) | ~self.full_rank

    def iteration_limit(self, strategy: Strategy, fresh: Array) -> Array:
        """For one solve: not much more than a better build would cost, if there is one."""
        limit = _LEAST_LIMIT + 2 * min(strategy.blocks * strategy.block_size, _COUNTED_WEIGHTS)
        if strategy.blocks > 1:
            return jnp.asarray(limit)
        rough = (strategy.stride > 0) & ~self.exact
        when_fresh = jnp.where(rough, strategy.exact_build_cost + _GRACE_WHEN_ROUGH, limit)
        return jnp.where(fresh, when_fresh, jnp.minimum(when_fresh, strategy.build_cost + _GRACE_WHEN_STALE))

    def expired(self, flag: Array) -> Preconditioner:
        """Have it rebuilt before its next use, where the flag is set."""
        return self._replace(extra_iterations=jnp.where(flag, np.inf, self.extra_iterations))

    def for_next_fit(self, expires: Array) -> Preconditioner:
        return self.expired(expires)._replace(factorisations=jnp.zeros_like(self.factorisations))

    def after_solve(self, iterations: Array, exhausted: Array, fresh: Array) -> Preconditioner:
        extra = self.expired(exhausted).extra_iterations + jnp.maximum(iterations - 1, 0)
        # Only a ridge holds collinear columns, such as every level of a category. float32 may not resolve it.
        unresolved = ~self.full_rank & (self.built_at.penalty[:, :-1] > 0).all()
        return self._replace(extra_iterations=extra, exact=self.exact | (fresh & (exhausted | unresolved)))


def unbuilt(problem: Problem, strategy: Strategy) -> Preconditioner:
    """One of the right shapes that has expired."""
    zero, no = jnp.zeros((), problem.dtype), jnp.array(False)
    by_weight, by_row = jnp.zeros(problem.theta_shape, problem.dtype), jnp.zeros(problem.score_shape, problem.dtype)
    blocks = jnp.zeros((strategy.blocks, strategy.block_size, strategy.block_size), problem.dtype)
    diagonals = Diagonals(problem.design.on_sample(by_row), by_weight, zero)
    empty = Preconditioner(blocks, by_weight, by_weight, diagonals, zero, no, zero + np.inf, no, jnp.int32(0))
    if problem.smooth:
        return empty._replace(along_axes=by_weight if strategy.rotated else None)
    face = jax.eval_shape(lambda: problem.nonsmooth.face(by_weight, by_weight, by_weight))
    return empty._replace(matrix=blocks, face=jax.tree.map(jnp.zeros_like, face))
