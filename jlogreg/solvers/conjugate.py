"""Preconditioned conjugate gradients on the exact Hessian, which is never formed."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jlogreg._terms import full_precision
from jlogreg.problem.objective import Operator, Point, Problem
from jlogreg.solvers.flags import AnyLane, alone
from jlogreg.solvers.preconditioner import Preconditioner


class Hessian(NamedTuple):
    """`X' of_scores X + of_penalty` with its approximate inverse, restricted to a face if there is one."""

    of_scores: Operator
    of_penalty: Operator
    precondition: Operator = lambda vector: vector
    restrict: Operator = lambda vector: vector

    @staticmethod
    def at(problem: Problem, point: Point, of_rows: Operator) -> "Hessian":
        """That of the smooth part, given `problem.row_curvature`."""
        return Hessian(problem.score_curvature(point.scores, of_rows), problem.penalty_curvature(point.theta))

    def preconditioned(self, problem: Problem, preconditioner: Preconditioner, theta: Array) -> "Hessian":
        """Add the preconditioner, and what the nonsmooth term contributes on its face at `theta`."""
        hessian, face = self._replace(precondition=partial(preconditioner.apply, problem)), preconditioner.face
        if face is None:
            return hessian
        of_face = problem.nonsmooth.curvature(theta, face)
        return hessian._replace(
            of_penalty=lambda change: self.of_penalty(change) + of_face(change), restrict=face.across
        )


class Progress(NamedTuple):
    solution: Array
    scores: Array  # `X solution`, which the products yield for free.
    gain: Array  # `rhs . solution`: for a Newton step, twice the predicted fall of the objective.
    residual: Array
    remainder: Array  # The preconditioned residual: an estimate of the solution's error.
    shortfall: Array  # `residual . remainder`: an estimate of the gain that is missing.
    first: Array  # The shortfall at the start.
    direction: Array
    steps: Array
    curved_down: Array  # A direction had no positive curvature.
    sure: Array
    done: Array


class Need(NamedTuple):
    """What a solve still needs, judged by its latest residual. Each of the first two costs a product."""

    step: Array
    residual: Any = True  # The one after that step. Without it the solve ends.
    sure: Any = False  # Kept for the caller.


def conjugate_gradients(
    problem: Problem,
    hessian: Hessian,
    rhs: Array,
    judge: Callable[[Progress], Need],
    most: Any,
    active: Array,
    any_lane: AnyLane | None,
) -> Progress:
    """Solve `hessian solution = rhs`, in at most `most` steps.

    `any_lane` is None where a `vmap` that we do not control may enclose it. No product is then skipped, since a mapped
    `cond` would copy X for every lane.
    """
    needed, going = any_lane or (lambda _: jnp.array(True)), any_lane or alone

    def advance(old: Progress) -> Progress:
        remainder = hessian.precondition(old.residual)
        shortfall = (old.residual * remainder).sum()
        now = old._replace(
            remainder=remainder,
            shortfall=shortfall,
            first=jnp.where(old.steps == 0, shortfall, old.first),
            direction=remainder + jnp.where(old.done, 0, shortfall / old.shortfall) * old.direction,
        )
        need = judge(now)
        moving = ~old.done & need.step & (old.steps < most) & (shortfall > 0)
        moved = jax.lax.cond(
            needed(moving),
            lambda: step(now, moving, need.residual),
            lambda: (old.solution, old.scores, old.gain, old.residual, jnp.array(False)),
        )
        return now._replace(
            **dict(zip(("solution", "scores", "gain", "residual"), moved, strict=False)),
            steps=old.steps + moving,
            curved_down=old.curved_down | moved[-1],
            sure=jnp.where(old.done, old.sure, need.sure),
            done=~(moving & need.residual) | moved[-1],
        )

    def step(old: Progress, moving: Array, going_on: Any) -> tuple[Array, ...]:
        change = problem.design.scores(old.direction)
        bent, penalised = hessian.of_scores(change), hessian.of_penalty(old.direction)
        curvature = jnp.vdot(change, bent, precision=full_precision()) + (old.direction * penalised).sum()
        curved_down = moving & ~(curvature > 1e-20 * old.shortfall)
        # Without positive curvature the direction still descends, so take it and let a line search judge.
        length = old.shortfall / jnp.where(curved_down, jnp.maximum(-curvature, old.shortfall / 16), curvature)
        length = jnp.where(moving, length, 0)
        residual = jax.lax.cond(
            needed(moving & going_on),
            lambda: old.residual - length * hessian.restrict(problem.design.pull_back(bent) + penalised),
            lambda: old.residual,
        )
        solution, scores = old.solution + length * old.direction, old.scores + length * change
        return solution, scores, old.gain + length * old.shortfall, residual, curved_down

    nothing, zero, no = jnp.zeros_like(rhs), jnp.zeros((), rhs.dtype), jnp.array(False)
    start = Progress(
        solution=nothing,
        scores=jnp.zeros(problem.score_shape, rhs.dtype),
        gain=zero,
        residual=rhs,
        remainder=nothing,
        shortfall=zero + np.inf,
        first=zero,
        direction=nothing,
        steps=jnp.zeros((), jnp.int32),
        curved_down=no,
        sure=no,
        done=~active,
    )
    return jax.lax.while_loop(lambda progress: going(~progress.done), advance, start)
