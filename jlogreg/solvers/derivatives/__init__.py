"""Derivatives of results. Solvers run with gradients stopped, and these rules are attached to what they return."""
