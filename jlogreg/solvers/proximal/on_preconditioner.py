"""The subproblem with `M` in place of the Hessian. Solving it finds the face, and never reads X."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array

from jlogreg.problem.nonsmooth import Face
from jlogreg.problem.objective import Problem
from jlogreg.solvers.preconditioner.state import Preconditioner
from jlogreg.solvers.proximal.active_set import State, active_set
from jlogreg.solvers.proximal.subproblem import FaceStep, Iterate, Subproblem, find_face
from jlogreg.solvers.strategy import Strategy

_LEAST_FACES, _WEIGHTS_PER_FACE = 30, 4  # The limit on the faces is 30 + weights / 4.
_FREE_FACES = 3  # After these, weights are released only from a face's minimum. They could come and go for ever.
_SETTLED_STEPS, _MOST_STEPS = 2, 40  # Of `find_face`.
_ROUNDINGS = 8  # A proximal step below this many eps of a weight is no step.
_ACCURACY = 1e-4  # The share of the decrease that may remain.
_FAR, _ACCURACY_WHEN_FAR = 1e5, 0.003  # So many allowed gaps from the optimum, the model is itself only a rough guide.


class Tolerance(NamedTuple):
    noise: Any  # Of the gradient.
    gap: Array


def minimise(
    problem: Problem,
    strategy: Strategy,
    preconditioner: Preconditioner,
    theta: Array,
    gradient: Array,
    tolerance: Tolerance,
    active: Array,
) -> tuple[Iterate, Array, Preconditioner]:
    """Returns the minimum, whether it was found, and the preconditioner, factored on its face."""
    subproblem = Subproblem.at(
        problem,
        theta,
        gradient,
        preconditioner.diagonal,
        image=preconditioner.times,
        product=lambda _, image: image,
        curvature=lambda change, image: (change * image).sum(),
    )
    variant = _OnPreconditioner(subproblem, problem, preconditioner.diagonal, tolerance)
    first = State(subproblem.origin(theta, gradient), preconditioner, active, active, jnp.int32(0))
    last = active_set(problem, strategy, variant, first, _LEAST_FACES + theta.size // _WEIGHTS_PER_FACE)
    return last.at, ~last.running | (last.at.decrease <= subproblem.rounding), last.preconditioner


class _OnPreconditioner(NamedTuple):
    subproblem: Subproblem
    problem: Problem
    diagonal: Array
    tolerance: Tolerance

    def choose_face(self, state: State) -> Iterate:
        may_release = state.running & (state.on_face | (state.faces < _FREE_FACES))
        return find_face(self.subproblem, state.at, _SETTLED_STEPS, _MOST_STEPS, may_release)[0]

    def newton_step(self, state: State, face: Face, gradient: Array) -> tuple[FaceStep, None]:
        direction = -state.preconditioner.solve(self.problem, gradient)
        image = self.subproblem.image(direction)
        return FaceStep(direction, image, (direction * image).sum()), None

    def advance(self, state: State, face: Face, end: Iterate, on_face: Array, info: None) -> State:
        subproblem, eps = self.subproblem, self.problem.eps
        end = end._replace(gradient=subproblem.gradient + end.image)
        step = abs(subproblem.proximal_point(end) - end.theta) - _ROUNDINGS * eps * abs(end.theta)
        violation = jnp.maximum(step / subproblem.steps - self.tolerance.noise, 0)  # Of the KKT conditions.
        remaining = (violation**2 / self.diagonal).sum()
        on_face |= (end.theta == state.at.theta).all()
        done = on_face & (remaining <= _ACCURACY * end.decrease + eps * subproblem.rounding)
        done |= (end.decrease > _FAR * self.tolerance.gap) & (remaining <= _ACCURACY_WHEN_FAR * end.decrease)
        return state._replace(at=end, on_face=on_face, running=state.running & ~done)
