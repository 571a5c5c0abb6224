"""Preconditioned conjugate gradients on the exact Hessian, which is never formed."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jlogreg._terms import full_precision
from jlogreg.problem.objective import Operator, Point, Problem
from jlogreg.solvers.flags import AnyLane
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
    direction: Array
    steps: Array
    curved_down: Array  # A direction had no positive curvature.
    done: Array


def conjugate_gradients(
    problem: Problem,
    hessian: Hessian,
    rhs: Array,
    enough: Callable[[Progress, Array], Array],
    most: Any,
    active: Array,
    any_lane: AnyLane,
) -> Progress:
    """Solve `hessian solution = rhs` until `enough(progress, first shortfall)`, in at least one step."""
    remainder = hessian.precondition(rhs)
    first = (rhs * remainder).sum()

    def advance(old: Progress) -> Progress:
        change = problem.design.scores(old.direction)
        bent, penalised = hessian.of_scores(change), hessian.of_penalty(old.direction)
        curvature = jnp.vdot(change, bent, precision=full_precision()) + (old.direction * penalised).sum()
        moving = ~old.done & (old.shortfall > 0)
        curved_down = moving & ~(curvature > 1e-20 * old.shortfall)
        # Without positive curvature the direction still descends, so take it and let a line search judge.
        length = old.shortfall / jnp.where(curved_down, jnp.maximum(-curvature, old.shortfall / 16), curvature)
        length = jnp.where(moving, length, 0)
        new = old._replace(
            solution=old.solution + length * old.direction,
            scores=old.scores + length * change,
            gain=old.gain + length * old.shortfall,
            steps=old.steps + ~old.done,
            curved_down=old.curved_down | curved_down,
        )
        # If the old residual was small enough already, the product that updates it can be spared.
        new = new._replace(done=old.done | curved_down | enough(new, first))

        unturned = new.residual, new.remainder, new.shortfall, new.direction

        def turn() -> tuple[Array, ...]:
            residual = new.residual - length * hessian.restrict(problem.design.pull_back(bent) + penalised)
            remainder = hessian.precondition(residual)
            shortfall = (residual * remainder).sum()
            turned = residual, remainder, shortfall, remainder + shortfall / new.shortfall * new.direction
            return tuple(jnp.where(new.done, a, b) for a, b in zip(unturned, turned, strict=True))

        residual, remainder, shortfall, direction = jax.lax.cond(any_lane(~new.done), turn, lambda: unturned)
        new = new._replace(residual=residual, remainder=remainder, shortfall=shortfall, direction=direction)
        return new._replace(done=new.done | enough(new, first) | (new.steps >= most) | ~(new.shortfall > 0))

    start = Progress(
        solution=jnp.zeros_like(rhs),
        scores=jnp.zeros(problem.score_shape, rhs.dtype),
        gain=jnp.zeros_like(first),
        residual=rhs,
        remainder=remainder,
        shortfall=first,
        direction=remainder,
        steps=jnp.zeros((), jnp.int32),
        curved_down=jnp.array(False),
        done=~active,
    )
    return jax.lax.while_loop(lambda progress: any_lane(~progress.done), advance, start)
