"""The problem that solvers see: a design, a loss and a penalty, in one immutable pytree."""
