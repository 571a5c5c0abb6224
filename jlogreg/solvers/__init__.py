"""Solvers: pure functions that are blind to which loss they serve. Any optax optimiser works as it is."""

from jlogreg.solvers.first_order import gradient_descent
from jlogreg.solvers.interface import Iteration, Solver, StepResult
from jlogreg.solvers.newton_cg.solver import newton

__all__ = ["Iteration", "Solver", "StepResult", "gradient_descent", "newton"]
