"""The proximal Newton step: the minimum of the smooth part's quadratic model plus the nonsmooth term.

Where `M` is one matrix, the subproblem on `M` finds the face. Elsewhere proximal gradient steps do. Conjugate gradients
on the exact Hessian then finish the step along that face, unless the step on `M` is already good enough.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jlogreg.problem.nonsmooth import Face, Ray
from jlogreg.solvers.batching.masks import any_in_batch
from jlogreg.solvers.interface import NewtonStep
from jlogreg.solvers.newton_cg.cg import CGState
from jlogreg.solvers.newton_cg.model import Model
from jlogreg.solvers.newton_cg.step import solve_inexactly
from jlogreg.solvers.preconditioner.bounds import needs_duality
from jlogreg.solvers.preconditioner.state import Preconditioner
from jlogreg.solvers.proximal.active_set import State, active_set
from jlogreg.solvers.proximal.on_preconditioner import Tolerance, minimise
from jlogreg.solvers.proximal.subproblem import FaceStep, Iterate, Subproblem, find_face

_MOST_FACES = 25  # Any step so far descends, so the next Newton step can go on from there.
_SETTLED_STEPS, _MOST_STEPS = 4, 100  # Of `find_face`.
_UNDERSTATED = 4  # If the Hessian has this many times the curvature of `M` along the step, `M` is rebuilt.
_CLOSE_RATIO = 0.4  # If the two are within this share, a warm start goes on without conjugate gradients.
_WRONG_FACE = 0.3  # The share of the decrement that a step may spend beyond kinks before its face is given up.
_WORTH_ANOTHER_FACE = 0.1  # The share of the decrease that kinks must have cost.


class _Solves(NamedTuple):
    """How the solves on all faces went."""

    accurate: Array
    longest: Array  # The most iterations on one face.
    exhausted: Array
    products: Array


def proximal_step(model: Model, preconditioner: Preconditioner, active: Array) -> tuple[NewtonStep, Preconditioner]:
    """The preconditioner comes back factored on the face of the step's end."""
    problem, theta, gradient, hessian = model.problem, model.point.theta, model.gradient, model.hessian
    matrix = {"image": problem.design.scores, "product": hessian.product, "curvature": hessian.curvature}
    subproblem = Subproblem.at(problem, theta, gradient, preconditioner.diagonal, **matrix)
    origin, none, no = subproblem.origin(theta, model.point.scores), jnp.zeros((), np.int32), jnp.array(False)
    state = State(origin, preconditioner, active, active, none, _Solves(no, none, no, none))
    if model.strategy.blocks == 1:
        tolerance = Tolerance(model.noise, model.allowed_gap)
        guess, found, factored = minimise(problem, model.strategy, preconditioner, theta, gradient, tolerance, active)
        leaves_face, rz, mu = (
            ~subproblem.same_face(guess.theta, theta),
            2 * guess.decrease,
            model.unchecked_bound(factored),
        )
        unchecked = no if mu is None else found & model.is_negligible(mu, theta, guess.theta - theta, rz)
        # Where the optimum is not unique, rounding alone moves weights along it, and on and off their kinks.
        drifts = found & ~factored.full_rank & (rz < jnp.minimum(model.noise_rz(factored), model.allowed_gap))
        state = state._replace(preconditioner=factored, running=active & ~unchecked)
        state = _start_from_guess(model, subproblem, guess, leaves_face, state)
    else:
        guess, found, unchecked, drifts = origin, ~no, no, no
        leaves_face = ~subproblem.same_face(subproblem.proximal_point(origin), theta)
        at, products = find_face(subproblem, origin, _SETTLED_STEPS, _MOST_STEPS, active & leaves_face)
        state = state._replace(at=at, extra=state.extra._replace(products=products))
    state = active_set(problem, model.strategy, _OnHessian(subproblem, model), state, _MOST_FACES)

    end, solves, free = state.at, state.extra, state.preconditioner.face.free
    stationary = (abs(free * (gradient + problem.nonsmooth.gradient(theta))) <= model.noise).all()
    decrement = jnp.maximum(2 * end.decrease, -end.slope)
    step = NewtonStep(
        direction=end.theta - theta,
        scores=end.image,
        end=jnp.where(unchecked, guess.theta, end.theta),
        slope=end.slope,
        decrement=decrement,
        gap=jnp.maximum(jnp.where(unchecked, guess.decrease, decrement / 2), 0),
        accurate=unchecked | (solves.accurate & found),
        at_rounding=drifts | (stationary & found & ~leaves_face & subproblem.same_face(end.theta, theta)),
        products=solves.products,
    )
    return step, state.preconditioner.after_solve(solves.longest, solves.exhausted, model.fresh)


def _start_from_guess(model: Model, subproblem: Subproblem, guess: Iterate, leaves_face: Array, state: State) -> State:
    """Measure the step that `M` suggests on the exact Hessian, and shorten it if it overshoots."""
    origin, running, warm, direction = state.at, state.running, model.accuracy.warm, guess.theta - state.at.theta
    # On the point's own face, the first step of conjugate gradients would repeat the guess.
    useful = running & (leaves_face | (not model.problem.polyhedral) | (False if warm is None else warm))

    def measured() -> tuple[Iterate, Array]:
        image = subproblem.image(direction)
        curvature = subproblem.curvature(direction, image)
        overshoots = curvature > subproblem.rounding - 2 * guess.slope
        length = jnp.where(overshoots, jnp.clip(-guess.slope / curvature, 0, 1), 1) * useful
        theta = jnp.where(length == 1, guess.theta, origin.theta + length * direction)
        at = subproblem.moved(origin, theta, guess.subgradient, length * image, length**2 * curvature)[0]
        return at, curvature / (direction * guess.image).sum()

    at, ratio = jax.lax.cond(any_in_batch(useful), measured, lambda: (origin, jnp.ones_like(guess.decrease)))
    understated = useful & (ratio > _UNDERSTATED) & (guess.decrease > subproblem.rounding)
    solves = state.extra._replace(exhausted=understated, products=useful.astype(np.int32))
    if warm is not None:
        accurate = model.is_negligible(
            model.lower_bound(state.preconditioner), guess.theta, direction, 2 * guess.decrease
        )
        # Needing another iteration wears `M` as one extra iteration of CG would.
        solves = solves._replace(accurate=accurate, longest=2 * (running & ~accurate).astype(np.int32))
        # That iteration does about as much as exact products would, unless the test hangs on this step.
        running &= ~(warm & (abs(ratio - 1) < _CLOSE_RATIO) & (accurate | (2 * guess.decrease > model.allowed_gap)))
    return state._replace(at=subproblem.with_gradient(origin, at, running & useful), running=running, extra=solves)


class _OnHessian(NamedTuple):
    subproblem: Subproblem
    model: Model

    def choose_face(self, state: State) -> Iterate:
        """Weights only stop at kinks here. The next Newton step releases any that should move again."""
        return state.at

    def newton_step(self, state: State, face: Face, gradient: Array) -> tuple[FaceStep, tuple[NewtonStep, Array]]:
        subproblem, problem, at = self.subproblem, self.model.problem, state.at
        preconditioner, earlier = state.preconditioner._replace(face=face), jnp.maximum(2 * at.decrease, 0)

        def on_wrong_face(cg: CGState) -> Array:
            """Whether the step runs far through kinks. Such a face may have no minimum."""
            ray = Ray(at.theta, at.subgradient, subproblem.steps, face, cg.solution)
            stopped = subproblem.nonsmooth.projected_step(ray, jnp.ones_like(earlier))[0]
            beyond = (preconditioner.diagonal * (at.theta + cg.solution - stopped) ** 2).sum()
            return (cg.iterations > 0) & (beyond > _WRONG_FACE * (earlier + cg.decrement) + subproblem.rounding)

        step, exhausted = solve_inexactly(
            self.model, preconditioner, at.theta, face.project_gradient(gradient), state.running, earlier, on_wrong_face
        )
        # CG's decrement is the step's curvature, unless the term itself curves or CG met negative curvature.
        known = problem.convex and problem.polyhedral
        curvature = step.decrement if known else subproblem.curvature(step.direction, step.scores)
        return FaceStep(step.direction, step.scores, curvature), (step, exhausted)

    def advance(self, state: State, face: Face, end: Iterate, on_face: Array, info: tuple[NewtonStep, Array]) -> State:
        (subproblem, model), (step, exhausted), running, old = self, info, state.running, state.extra
        on_face |= step.decrement <= subproblem.rounding  # Such a step may be refused, and still prove optimality.
        decides_test, lost = end.decrease <= model.allowed_gap, step.decrement / 2 - (end.decrease - state.at.decrease)
        again = running & ~on_face & (decides_test | (lost > _WORTH_ANOTHER_FACE * end.decrease))
        accurate = step.accurate & on_face
        if needs_duality(model.problem, model.strategy):
            # The step may bring a weight off the face to its threshold. Without a matrix, only a product shows that.
            checked = running & accurate & decides_test
            end = subproblem.with_gradient(state.at, end, again | checked)
            residual = jnp.where(face.free, 0, (end.theta - subproblem.proximal_point(end)) / subproblem.steps)
            accurate = checked & model.closes_duality_gap(end.theta, residual)
        else:
            end = subproblem.with_gradient(state.at, end, again)
        solves = _Solves(
            accurate=jnp.where(running, accurate, old.accurate),
            longest=jnp.maximum(old.longest, step.products),
            exhausted=old.exhausted | (running & exhausted),
            products=old.products + step.products,
        )
        return state._replace(at=end, on_face=on_face, running=again, extra=solves)
