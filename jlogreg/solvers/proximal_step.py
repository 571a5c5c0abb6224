"""The proximal Newton step: the minimum of the smooth part's quadratic model plus the nonsmooth term.

Where the preconditioner is a whole Gram matrix, an active-set method on that matrix finds the face. Elsewhere
proximal gradient steps do. Conjugate gradients on the exact Hessian then finish the step, unless the Gram matrix's
own step will do.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jlogreg._terms import full_precision
from jlogreg.problem.nonsmooth import Ray
from jlogreg.solvers import gram_model
from jlogreg.solvers.conjugate import Progress
from jlogreg.solvers.expansion import Expansion, Solved
from jlogreg.solvers.gram_model import Near, Walk
from jlogreg.solvers.preconditioner import Preconditioner, on_face
from jlogreg.solvers.quadratic import Iterate, Quadratic, find_face, follow_face
from jlogreg.solvers.staleness import uses_duality

_MOST_FACES = 25


class _Tally(NamedTuple):
    """How the solves on all faces went. See `Solved`."""

    certain: Array
    products: Array
    exhausted: Array


def proximal_step(
    here: Expansion, preconditioner: Preconditioner, active: Array
) -> tuple[Solved, Array, Preconditioner]:
    """Returns the step, whether the point is optimal to rounding, and the factor on the face of the step's end."""
    problem, theta, gradient, hessian = here.problem, here.point.theta, here.gradient, here.hessian
    model = Quadratic.at(
        problem,
        theta,
        gradient,
        preconditioner.stiffness,
        image=problem.design.scores,
        bend=lambda change, scores: problem.design.pull_back(hessian.of_scores(scores)) + hessian.of_penalty(change),
        energy=lambda change, scores: (
            jnp.vdot(scores, hessian.of_scores(scores), precision=full_precision())
            + (change * hessian.of_penalty(change)).sum()
        ),
    )
    origin, none, no = model.origin(theta, here.point.scores), jnp.zeros((), jnp.int32), jnp.array(False)
    walk, tally = Walk(origin, preconditioner, active, active, none), _Tally(no, none, no)
    if len(preconditioner.root) == 1:
        near = Near(here.noise, here.allowed)
        guess, found, factor = gram_model.minimise(
            problem, preconditioner, theta, gradient, near, active, here.any_lane
        )
        shifted, trust = ~model.same_face(guess.theta, theta), here.blind_trust(factor)
        blind = no if trust is None else found & here.bounded(trust, theta, guess.theta - theta, 2 * guess.fall)
        # Where the optimum is not unique, rounding alone moves weights along it, and on and off their kinks.
        drifting = found & ~factor.sound & (2 * guess.fall < jnp.minimum(here.noise_shortfall(factor), here.allowed))
        walk, tally = _adopt(here, model, guess, shifted, walk._replace(preconditioner=factor, going=active & ~blind))
    else:
        guess, found, blind, drifting = origin, ~no, no, no
        shifted = ~model.same_face(model.proximal_point(origin), theta)
        walk = walk._replace(at=find_face(model, origin, 4, 100, active & shifted, here.any_lane))
    walk, tally = jax.lax.while_loop(
        lambda state: here.any_lane(state[0].going), lambda state: _next_face(here, model, *state), (walk, tally)
    )
    end, free = walk.at, walk.preconditioner.face.free
    step = Solved(
        theta=end.theta - theta,
        scores=end.image,
        end=jnp.where(blind, guess.theta, end.theta),
        slope=end.slope,
        gain=jnp.maximum(2 * end.fall, -end.slope),
        certain=blind | (tally.certain & found),
        products=tally.products,
        exhausted=tally.exhausted,
    )
    at_rest = (abs(free * (gradient + problem.nonsmooth.slope(theta))) <= here.noise).all()
    at_rest &= found & ~shifted & model.same_face(end.theta, theta)
    return step, at_rest | drifting, walk.preconditioner


def _adopt(here: Expansion, model: Quadratic, guess: Iterate, shifted: Array, walk: Walk) -> tuple[Walk, _Tally]:
    """Move the Gram matrix's step to the exact model, pulled back if it overshoots. The walk goes on if need be."""
    origin, going, hasty = walk.at, walk.going, here.goal.hasty
    change = guess.theta - origin.theta
    # On the point's own face, the first step of conjugate gradients would repeat the guess.
    wanted = going & (shifted | (not here.problem.polyhedral) | (False if hasty is None else hasty))

    def measured() -> tuple[Iterate, Array]:
        image = model.image(change)
        energy = model.energy(change, image)
        length = jnp.where(energy > model.rounding - 2 * guess.slope, jnp.clip(-guess.slope / energy, 0, 1), 1) * wanted
        theta = jnp.where(length == 1, guess.theta, origin.theta + length * change)
        adopted = model.moved(origin, theta, guess.normal, length * image, length**2 * energy)[0]
        return adopted, energy / (change * guess.image).sum()

    at, ratio = jax.lax.cond(here.any_lane(wanted), measured, lambda: (origin, jnp.ones_like(guess.fall)))
    tally = _Tally(jnp.array(False), jnp.zeros((), jnp.int32), wanted & (ratio > 4) & (guess.fall > model.rounding))
    if hasty is not None:
        sure = here.bounded(here.trust(walk.preconditioner), guess.theta, change, 2 * guess.fall)
        tally = tally._replace(certain=sure, products=2 * (going & ~sure).astype(jnp.int32))
        # Another turn does about as much as exact products would, unless the verdict hangs on this one.
        going &= ~(hasty & (abs(ratio - 1) < 0.4) & (sure | (2 * guess.fall > here.allowed)))
    return walk._replace(at=_with_gradient(model, origin, at, here.any_lane(going & wanted)), going=going), tally


def _next_face(here: Expansion, model: Quadratic, walk: Walk, tally: _Tally) -> tuple[Walk, _Tally]:
    problem, nonsmooth, at, going = here.problem, model.nonsmooth, walk.at, walk.going
    face = nonsmooth.face(at.theta, at.normal, model.steps)
    factor = on_face(problem, walk.preconditioner, at.theta, face, going)
    along, gained = face.across(at.gradient + nonsmooth.slope(at.theta)), jnp.maximum(2 * at.fall, 0)

    def astray(progress: Progress) -> Array:
        """Whether the step runs so far through kinks that this face is wrong. It may have no lowest point."""
        ray = Ray(at.theta, at.normal, model.steps, face, progress.solution)
        stopped = nonsmooth.slide(ray, jnp.ones_like(gained))[0]
        excess = (factor.stiffness * (at.theta + progress.solution - stopped) ** 2).sum()
        return (progress.steps > 0) & (excess > 0.3 * (gained + progress.gain) + model.rounding)

    step = here.solve(factor._replace(face=face), at.theta, along, going, gained, astray)
    energy = step.gain if problem.convex and problem.polyhedral else model.energy(step.theta, step.scores)
    new, whole = follow_face(model, at, face, (step.theta, step.scores, energy), going, here.any_lane)
    # A last step below rounding may be refused, and still prove the point optimal.
    whole |= step.gain <= model.rounding
    # A face is worth another solve if the verdict hangs on it, or if kinks cost much of the step.
    worthwhile = (new.fall <= here.allowed) | (step.gain / 2 - (new.fall - at.fall) > 0.1 * new.fall)
    again = going & ~whole & worthwhile & (walk.faces + 1 < _MOST_FACES)
    certain = step.certain & whole
    # The step may bring a weight off the face to its threshold. Without a Gram matrix, only a product shows that.
    checked = uses_duality(problem) and going & certain & (new.fall <= here.allowed)
    new = _with_gradient(model, at, new, here.any_lane(again | checked))
    if uses_duality(problem):
        residual = jnp.where(face.free, 0, (new.theta - model.proximal_point(new)) / model.steps)
        certain &= checked & here.closes_gap(new.theta, residual)
    tally = _Tally(
        certain=jnp.where(going, certain, tally.certain),
        products=jnp.maximum(tally.products, step.products),
        exhausted=tally.exhausted | (going & step.exhausted),
    )
    return Walk(new, factor, whole, again, walk.faces + 1), tally


def _with_gradient(model: Quadratic, old: Iterate, new: Iterate, needed: Array) -> Iterate:
    """Bring the gradient from `old` to `new`, which costs a product."""
    return new._replace(
        gradient=jax.lax.cond(
            needed,
            lambda: old.gradient + model.bend(new.theta - old.theta, new.image - old.image),
            lambda: old.gradient,
        )
    )
