"""Preconditioned conjugate gradients on the exact Hessian `H = X' W X + P`, which is never formed."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jlogreg.problem.objective import Problem
from jlogreg.problem.score_hessian import Operator, inner
from jlogreg.solvers.batching.masks import any_in_batch
from jlogreg.solvers.preconditioner.state import Preconditioner

_POSITIVE = 1e-20  # Curvature below this share of the preconditioner's counts as none.
_LONGEST_STEP = 16  # Along a direction without it, in units of the preconditioner's own step.


class Hessian(NamedTuple):
    """`H`, with an approximate inverse, and restricted to a face if there is one."""

    problem: Problem
    of_scores: Operator  # W
    of_penalty: Operator  # P
    precondition: Operator = lambda vector: vector
    restrict: Operator = lambda vector: vector

    def product(self, change: Array, scores: Array) -> Array:
        """`H change`, given `scores = X change`."""
        return self.problem.design.rmatvec(self.of_scores(scores)) + self.of_penalty(change)

    def curvature(self, change: Array, scores: Array) -> Array:
        """`change' H change`, which needs no further product with X."""
        of_loss = inner(scores, self.of_scores(scores))
        return of_loss + (change * self.of_penalty(change)).sum()

    def preconditioned(self, preconditioner: Preconditioner, theta: Array) -> Hessian:
        """Add the preconditioner, and what the nonsmooth term contributes on its face at `theta`."""
        hessian, face = self._replace(precondition=partial(preconditioner.solve, self.problem)), preconditioner.face
        if face is None:
            return hessian
        of_face = self.problem.nonsmooth.hessian(theta, face)
        return hessian._replace(
            of_penalty=lambda change: self.of_penalty(change) + of_face(change), restrict=face.project_gradient
        )


class CGState(NamedTuple):
    solution: Array
    scores: Array  # `X solution`, which the products yield for free.
    decrement: Array  # `rhs' solution`
    residual: Array
    preconditioned: Array  # `M^-1 residual`: an estimate of the solution's error.
    rz: Array  # `residual' preconditioned`: an estimate of the decrement that is missing.
    first_rz: Array
    direction: Array
    iterations: Array
    indefinite: Array  # A direction had no positive curvature.
    accurate: Array  # What the stopping rule last said.
    done: Array


class Decision(NamedTuple):
    """What a stopping rule asks for. Each of the first two costs a product with X."""

    step: Array
    residual: Any = True  # The one after that step. Without it the solve ends.
    accurate: Any = False


def conjugate_gradients(
    hessian: Hessian, rhs: Array, stopping_rule: Callable[[CGState], Decision], limit: Any, active: Array
) -> CGState:
    """Solve `H solution = rhs` from 0, in at most `limit` iterations. It ends at a direction of negative curvature."""
    design = hessian.problem.design

    def iterate(old: CGState) -> CGState:
        preconditioned = hessian.precondition(old.residual)
        rz = (old.residual * preconditioned).sum()
        state = old._replace(
            preconditioned=preconditioned,
            rz=rz,
            first_rz=jnp.where(old.iterations == 0, rz, old.first_rz),
            direction=preconditioned + jnp.where(old.done, 0, rz / old.rz) * old.direction,
        )
        decision = stopping_rule(state)
        moving = ~old.done & decision.step & (old.iterations < limit) & (rz > 0)
        solution, scores, decrement, residual, indefinite = jax.lax.cond(
            any_in_batch(moving),
            lambda: step(state, moving, decision.residual),
            lambda: (old.solution, old.scores, old.decrement, old.residual, jnp.array(False)),
        )
        return state._replace(
            solution=solution,
            scores=scores,
            decrement=decrement,
            residual=residual,
            iterations=old.iterations + moving,
            indefinite=old.indefinite | indefinite,
            accurate=jnp.where(old.done, old.accurate, decision.accurate),
            done=~(moving & decision.residual) | indefinite,
        )

    def step(old: CGState, moving: Array, wants_residual: Any) -> tuple[Array, ...]:
        scores = design.scores(old.direction)
        weighted, penalised = hessian.of_scores(scores), hessian.of_penalty(old.direction)
        curvature = inner(scores, weighted) + (old.direction * penalised).sum()
        indefinite = moving & ~(curvature > _POSITIVE * old.rz)
        # Such a direction still descends, so take it and let a line search judge.
        length = old.rz / jnp.where(indefinite, jnp.maximum(-curvature, old.rz / _LONGEST_STEP), curvature)
        length = jnp.where(moving, length, 0)
        residual = jax.lax.cond(
            any_in_batch(moving & wants_residual),
            lambda: old.residual - length * hessian.restrict(design.rmatvec(weighted) + penalised),
            lambda: old.residual,
        )
        solution = old.solution + length * old.direction
        return solution, old.scores + length * scores, old.decrement + length * old.rz, residual, indefinite

    zeros, zero, no = jnp.zeros_like(rhs), jnp.zeros((), rhs.dtype), jnp.array(False)
    first = CGState(
        solution=zeros,
        scores=jnp.zeros(hessian.problem.score_shape, rhs.dtype),
        decrement=zero,
        residual=rhs,
        preconditioned=zeros,
        rz=zero + np.inf,
        first_rz=zero,
        direction=zeros,
        iterations=jnp.zeros((), np.int32),
        indefinite=no,
        accurate=no,
        done=~active,
    )
    return jax.lax.while_loop(lambda state: any_in_batch(~state.done), iterate, first)
