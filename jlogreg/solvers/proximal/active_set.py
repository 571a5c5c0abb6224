"""The active-set method: choose a face, take a Newton step along it as far as helps, and repeat."""

from typing import Any, NamedTuple, Protocol

import jax
from jax import Array

from jlogreg.problem.nonsmooth import Face
from jlogreg.problem.objective import Problem
from jlogreg.solvers.batching.masks import any_in_batch
from jlogreg.solvers.preconditioner.build import factored_on_face
from jlogreg.solvers.preconditioner.state import Preconditioner
from jlogreg.solvers.proximal.subproblem import FaceStep, Iterate, Subproblem, projected_search
from jlogreg.solvers.strategy import Strategy


class State(NamedTuple):
    at: Iterate
    preconditioner: Preconditioner
    on_face: Array  # All of the last step fitted on its face.
    running: Array
    faces: Array
    extra: Any = None  # The variant's own.


class Variant(Protocol):
    """What differs between running it on the preconditioner and on the exact Hessian."""

    @property
    def subproblem(self) -> Subproblem: ...

    def choose_face(self, state: State) -> Iterate: ...

    def newton_step(self, state: State, face: Face, gradient: Array) -> tuple[FaceStep, Any]:
        """The step for that gradient along the face, and anything that `advance` should know of it."""

    def advance(self, state: State, face: Face, end: Iterate, on_face: Array, info: Any) -> State:
        """Move to `end`, whose gradient is not yet known, and decide whether to go on."""


def active_set(problem: Problem, strategy: Strategy, variant: Variant, first: State, most_faces: int) -> State:
    subproblem, nonsmooth = variant.subproblem, variant.subproblem.nonsmooth

    def next_face(old: State) -> State:
        at = variant.choose_face(old)
        face = nonsmooth.face(at.theta, at.subgradient, subproblem.steps)
        preconditioner = factored_on_face(old.running, problem, strategy, at.theta, face, old.preconditioner)
        state = old._replace(at=at, preconditioner=preconditioner, faces=old.faces + 1)
        step, info = variant.newton_step(state, face, at.gradient + nonsmooth.gradient(at.theta))
        return variant.advance(state, face, *projected_search(subproblem, at, face, step, old.running), info)

    return jax.lax.while_loop(lambda state: any_in_batch(state.running) & (state.faces < most_faces), next_face, first)
