"""Solvers: pure, jitted, and blind to which loss they serve. Any optax optimiser works as it is."""

from jlogreg.solvers.first_order import gradient_descent
from jlogreg.solvers.second_order import newton

__all__ = ["gradient_descent", "newton"]
