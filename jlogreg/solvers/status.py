"""How a fit ended, as data that survives `jit` and `vmap`."""

from enum import IntEnum


class Status(IntEnum):
    """The values of `Fit.status`. Where several lanes make one fit, the largest is reported."""

    CONVERGED = 0
    OUT_OF_ITERATIONS = 1
    STALLED = 2
    SADDLE = 3
    UNSTABLE = 4
    DIVERGING = 5
    NOT_FINITE = 6
    INVALID_INPUT = 7

    @property
    def message(self) -> str:
        """The cause and the cure."""
        return _MESSAGES[self]


RUNNING = -1

_MESSAGES = {
    Status.CONVERGED: "The optimum was reached and verified.",
    Status.OUT_OF_ITERATIONS: (
        "The solver ran out of iterations before the optimum. Raise max_iter. With gradient descent or optax, also "
        "try another learning rate, standardised columns, or the default Newton solver. A loss or penalty of your "
        "own must be bounded below and have no kink."
    ),
    Status.STALLED: (
        "The solver stalled: no step lowers the objective, yet this point could not be verified as the optimum. "
        "Either the loss or penalty has a kink (use a smooth form), or rounding hides the remaining progress "
        "(use float64, a larger tol, or a smaller C)."
    ),
    Status.SADDLE: (
        "The solver stopped at a saddle point or a maximum of a non-convex objective, not at a minimum. "
        "Start elsewhere with init=, or use a smaller C."
    ),
    Status.UNSTABLE: (
        "The objective blew up instead of falling, so the learning rate is too large for these columns. "
        "Lower the learning rate, standardise the columns of X, or use the default Newton solver."
    ),
    Status.DIVERGING: (
        "The weights diverge: the classes are separated (some combination of unpenalised features predicts some "
        "rows perfectly), so no single finite optimum exists. Use a finite C, with a penalty on every feature "
        "(MCP and SCAD put none on large weights). jl.separation names the features, and jl.infer has firth=True."
    ),
    Status.NOT_FINITE: (
        "The loss, link or penalty, or one of its derivatives, is NaN or infinite where the solver has to go. "
        "A bare link saturates when p rounds to 0 or 1: use one of jl.links, or write the loss with "
        "jax.nn.log_sigmoid or softplus."
    ),
    Status.INVALID_INPUT: (
        "The input was invalid: C is not positive; X, y, an offset or a parameter is not finite or out of range; "
        "a weight is negative; or a class has no weight. A call outside jit, grad and vmap names the cause."
    ),
}
