"""The proximal Newton step: the minimum of the smooth part's quadratic model plus the nonsmooth term.

Where the preconditioner is a whole Gram matrix, an active-set method on that matrix finds the face at no pass over
the rows. Elsewhere proximal gradient steps do. Conjugate gradients on the exact Hessian then finish the step.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jlogreg._terms import full_precision
from jlogreg.problem.nonsmooth import Ray
from jlogreg.problem.objective import Point, Problem
from jlogreg.solvers.conjugate import Hessian, Progress
from jlogreg.solvers.flags import AnyLane
from jlogreg.solvers.preconditioner import Preconditioner, on_face
from jlogreg.solvers.quadratic import Iterate, Quadratic, find_face, follow_face

_MOST_FACES = 25


class Solved(NamedTuple):
    """A step, or a part of one."""

    theta: Array
    scores: Array
    gain: Array
    certain: Array
    products: Array
    exhausted: Array


# `(preconditioner, origin, gradient along the face, gain so far, a test that gives up, active)`
FaceSolver = Callable[[Preconditioner, Array, Array, Array, Callable[[Progress], Array], Array], Solved]


class _Walk(NamedTuple):
    at: Iterate
    preconditioner: Preconditioner
    whole: Array  # The last step fitted on its face.
    going: Array
    faces: Array


def proximal_step(
    problem: Problem,
    point: Point,
    gradient: Array,
    hessian: Hessian,
    preconditioner: Preconditioner,
    noise: Array,
    allowed: Array,
    solve: FaceSolver,
    active: Array,
    any_lane: AnyLane,
) -> tuple[Solved, Iterate, Array, Preconditioner]:
    """Returns the step, its end, whether the point is optimal to rounding, and the factor on the end's face."""
    nonsmooth = problem.nonsmooth
    model = Quadratic(
        image=problem.design.scores,
        bend=lambda change, scores: problem.design.pull_back(hessian.of_scores(scores)) + hessian.of_penalty(change),
        energy=lambda change, scores: (
            jnp.vdot(scores, hessian.of_scores(scores), precision=full_precision())
            + (change * hessian.of_penalty(change)).sum()
        ),
        gradient=gradient,
        nonsmooth=nonsmooth,
        steps=nonsmooth.allowed(1 / preconditioner.stiffness),
        rounding=4 * problem.eps * (abs(nonsmooth.value(point.theta)) + abs(gradient * point.theta).sum()),
    )
    zero = jnp.zeros_like(point.value)
    origin = Iterate(point.theta, jnp.zeros_like(gradient), jnp.zeros_like(point.scores), gradient, zero, zero)

    def leaves_face(theta: Array) -> Array:
        return ~model.same_face(theta, point.theta)

    if len(preconditioner.root) == 1:
        guess, found, preconditioner = _on_gram(
            problem, model, origin, preconditioner, noise, allowed, active, any_lane
        )
        # On the point's own face, the first step of conjugate gradients repeats the guess.
        shifted = leaves_face(guess.theta) | (not nonsmooth.flat)
        start, misled = jax.lax.cond(
            any_lane(active & shifted),
            lambda: _adopt(model, origin, guess, shifted),
            lambda: (origin, jnp.array(False)),
        )
    else:
        shifted, found, misled = leaves_face(model.proximal_point(origin)), jnp.array(True), jnp.array(False)
        start = find_face(model, origin, 4, 100, active & shifted, any_lane)

    def advance(state: tuple[_Walk, Solved]) -> tuple[_Walk, Solved]:
        (at, factor, _, going, count), total = state
        face = nonsmooth.face(at.theta, at.normal, model.steps)
        factor = on_face(problem, factor, at.theta, face, going)
        along = face.across(at.gradient + nonsmooth.slope(at.theta))
        gained = jnp.maximum(2 * at.fall, 0)

        def astray(progress: Progress) -> Array:
            """Whether the step runs so far through kinks that this face is wrong. It may have no lowest point."""
            stopped = nonsmooth.slide(Ray(at.theta, at.normal, model.steps, face, progress.solution), zero + 1)[0]
            excess = (factor.stiffness * (at.theta + progress.solution - stopped) ** 2).sum()
            return excess > 0.3 * (gained + progress.gain) + model.rounding

        step = solve(factor._replace(face=face), at.theta, along, gained, astray, going)
        energy = step.gain if problem.convex and nonsmooth.flat else model.energy(step.theta, step.scores)
        new, whole = follow_face(model, at, face, (step.theta, step.scores, energy), going, any_lane)
        # A last step below rounding may be refused, and still prove the point optimal.
        whole |= step.gain <= model.rounding
        # A face is worth another solve if the verdict hangs on it, or if kinks cost much of the step.
        worthwhile = (new.fall <= allowed) | (step.gain / 2 - (new.fall - at.fall) > 0.1 * new.fall)
        again = going & ~whole & worthwhile & (count + 1 < _MOST_FACES)
        bent = jax.lax.cond(
            any_lane(again),
            lambda: model.bend(new.theta - at.theta, new.image - at.image),
            lambda: jnp.zeros_like(gradient),
        )
        total = total._replace(
            certain=jnp.where(going, step.certain & whole, total.certain),
            products=jnp.maximum(total.products, step.products),
            exhausted=total.exhausted | (going & step.exhausted),
        )
        return _Walk(new._replace(gradient=at.gradient + bent), factor, whole, again, count + 1), total

    none = jnp.zeros((), jnp.int32)
    nothing = Solved(origin.normal, origin.image, zero, jnp.array(False), none, misled)
    walk, total = jax.lax.while_loop(
        lambda state: any_lane(state[0].going), advance, (_Walk(start, preconditioner, active, active, none), nothing)
    )
    end, free = walk.at, walk.preconditioner.face.free
    step = total._replace(
        theta=end.theta - point.theta,
        scores=end.image,
        gain=jnp.maximum(2 * end.fall, -end.slope),
        certain=total.certain & found,
    )
    at_rest = (
        (abs(free * (gradient + nonsmooth.slope(point.theta))) <= noise).all() & ~shifted & ~leaves_face(end.theta)
    )
    return step, end, at_rest & found, walk.preconditioner


def _on_gram(
    problem: Problem,
    exact: Quadratic,
    origin: Iterate,
    preconditioner: Preconditioner,
    noise: Array,
    allowed: Array,
    active: Array,
    any_lane: AnyLane,
) -> tuple[Iterate, Array, Preconditioner]:
    """Minimise the model whose Hessian is the preconditioner's Gram matrix. Also says whether that succeeded."""
    gram, nonsmooth, stiffness = preconditioner.gram[0], exact.nonsmooth, preconditioner.stiffness
    model = exact._replace(
        image=lambda change: (gram * change.ravel()).sum(1).reshape(change.shape),
        bend=lambda _, image: image,
        energy=lambda change, image: (change * image).sum(),
    )

    def advance(old: _Walk) -> _Walk:
        # In the end, weights are released only from the lowest point of a face: they could come and go for ever.
        at = find_face(model, old.at, 2, 40, old.going & (old.whole | (old.faces < 3)), any_lane)
        face = nonsmooth.face(at.theta, at.normal, model.steps)
        factor = on_face(problem, old.preconditioner, at.theta, face, old.going)
        direction = -factor.apply(problem, at.gradient + nonsmooth.slope(at.theta))
        image = model.image(direction)
        new, whole = follow_face(model, at, face, (direction, image, (direction * image).sum()), old.going, any_lane)
        new = new._replace(gradient=model.gradient + new.image)
        pull = abs(model.proximal_point(new) - new.theta) - 8 * problem.eps * abs(new.theta)
        unmet = (jnp.maximum(pull / model.steps - noise, 0) ** 2 / stiffness).sum()
        stuck = (new.theta == at.theta).all()
        settled = (whole | stuck) & (unmet <= 1e-4 * new.fall + problem.eps * model.rounding)
        # Far from the optimum the model is itself only a rough guide.
        settled |= (new.fall > 1e5 * allowed) & (unmet <= 0.003 * new.fall)
        return _Walk(new, factor, whole | stuck, old.going & ~settled, old.faces + 1)

    first = _Walk(origin._replace(image=origin.normal), preconditioner, active, active, jnp.zeros((), jnp.int32))
    last = jax.lax.while_loop(lambda walk: any_lane(walk.going) & (walk.faces < 30 + len(gram) // 4), advance, first)
    return last.at, ~last.going | (last.at.fall <= model.rounding), last.preconditioner


def _adopt(model: Quadratic, origin: Iterate, guess: Iterate, wanted: Array) -> tuple[Iterate, Array]:
    """Move a guess to the exact model, pulling it back if it overshoots. Also says whether it did so badly."""
    change = guess.theta - origin.theta
    image = model.image(change)
    bent = model.bend(change, image)
    energy = (change * bent).sum()
    length = jnp.where(energy > model.rounding - 2 * guess.slope, jnp.clip(-guess.slope / energy, 0, 1), 1)
    length *= wanted
    theta = jnp.where(length == 1, guess.theta, origin.theta + length * change)
    adopted = model.moved(origin, theta, guess.normal, length * image, length**2 * energy)[0]
    return adopted._replace(gradient=origin.gradient + length * bent), wanted & (length < 0.25)
