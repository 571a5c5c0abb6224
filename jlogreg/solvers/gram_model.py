"""The nonsmooth term plus the quadratic whose Hessian is the preconditioner's Gram matrix. It never reads X."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jlogreg.problem.objective import Problem
from jlogreg.solvers.flags import AnyLane
from jlogreg.solvers.preconditioner import Preconditioner, on_face
from jlogreg.solvers.quadratic import Iterate, Quadratic, find_face, follow_face


class Walk(NamedTuple):
    """The state of an active-set method."""

    at: Iterate
    preconditioner: Preconditioner
    whole: Array  # The last step fitted on its face.
    going: Array
    faces: Array


class Near(NamedTuple):
    """How close to the minimum is close enough."""

    noise: Any  # Of the gradient.
    allowed: Array  # The gap.


def minimise(
    problem: Problem,
    preconditioner: Preconditioner,
    theta: Array,
    gradient: Array,
    near: Near,
    active: Array,
    any_lane: AnyLane,
) -> tuple[Iterate, Array, Preconditioner]:
    """Returns the minimum, whether it was found, and the factor on its face."""
    nonsmooth, stiffness = problem.nonsmooth, preconditioner.stiffness
    model = Quadratic.at(
        problem,
        theta,
        gradient,
        stiffness,
        image=preconditioner.times,
        bend=lambda _, image: image,
        energy=lambda change, image: (change * image).sum(),
    )

    def advance(old: Walk) -> Walk:
        # In the end, weights are released only from the lowest point of a face: they could come and go for ever.
        at = find_face(model, old.at, 2, 40, old.going & (old.whole | (old.faces < 3)), any_lane)
        face = nonsmooth.face(at.theta, at.normal, model.steps)
        factor = on_face(problem, old.preconditioner, at.theta, face, old.going)
        direction = -factor.apply(problem, at.gradient + nonsmooth.slope(at.theta))
        image = model.image(direction)
        new, whole = follow_face(model, at, face, (direction, image, (direction * image).sum()), old.going, any_lane)
        new = new._replace(gradient=gradient + new.image)
        pull = abs(model.proximal_point(new) - new.theta) - 8 * problem.eps * abs(new.theta)
        unmet = (jnp.maximum(pull / model.steps - near.noise, 0) ** 2 / stiffness).sum()
        stuck = (new.theta == at.theta).all()
        settled = (whole | stuck) & (unmet <= 1e-4 * new.fall + problem.eps * model.rounding)
        # Far from the optimum the model is itself only a rough guide.
        settled |= (new.fall > 1e5 * near.allowed) & (unmet <= 0.003 * new.fall)
        return Walk(new, factor, whole | stuck, old.going & ~settled, old.faces + 1)

    first = Walk(model.origin(theta, gradient), preconditioner, active, active, jnp.zeros((), jnp.int32))
    last = jax.lax.while_loop(lambda walk: any_lane(walk.going) & (walk.faces < 30 + theta.size // 4), advance, first)
    return last.at, ~last.going | (last.at.fall <= model.rounding), last.preconditioner
