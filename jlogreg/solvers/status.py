"""How a fit ended, as data that survives `jit` and `vmap`."""

from enum import IntEnum


class Status(IntEnum):
    """The values of `Fit.status`. One-vs-rest reports the largest of its classes'."""

    CONVERGED = 0
    OUT_OF_ITERATIONS = 1
    STALLED = 2
    SADDLE = 3
    UNSTABLE = 4
    DIVERGING = 5
    NOT_FINITE = 6
    INVALID_INPUT = 7
    INTERCEPT_DIVERGING = 8
    LOSS_SATURATED = 9

    @property
    def message(self) -> str:
        """The cause and the cure."""
        return _MESSAGES[self]


RUNNING = -1
UNCHECKED = 100  # It needs a check that its program left out. No user sees this.

_MESSAGES = {
    Status.CONVERGED: "The optimum was reached and verified.",
    Status.OUT_OF_ITERATIONS: (
        "The solver ran out of iterations before the optimum. Raise max_iter. With gradient descent or optax, also "
        "try another learning rate, standardised columns, or the default Newton solver. A loss or penalty of your "
        "own must be bounded below and have no kink."
    ),
    Status.STALLED: (
        "The solver stalled: no step lowers the objective, yet this point could not be verified as the optimum. "
        "Either the loss or penalty has a kink (use a smooth form), or rounding hides the remaining progress, as "
        "between nearly collinear columns (use float64, a larger tol, or a smaller C)."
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
        "The weights diverge: some combination of unpenalised features fits some rows perfectly, to rounding, so the "
        "objective no longer holds it. The classes are separated, or all but: jl.separation tells which, and names the "
        "features. Use a finite C, with a penalty on every feature (MCP and SCAD put none on large weights), or "
        "jl.infer with firth=True."
    ),
    Status.INTERCEPT_DIVERGING: (
        "The intercept runs away: the penalty holds every weight, but the objective keeps falling as one class gets "
        "all the probability. A bounded loss does that to a rare class when C is small, and any loss to a class with "
        "no rows. Use a larger C, class_weight='balanced', or a less forgiving loss."
    ),
    Status.LOSS_SATURATED: (
        "The weights diverge because the loss is bounded: it has given up on some badly fitted rows, and keeps falling "
        "as unpenalised weights grow. The classes need not be separated for that. Use a finite C, with a penalty on "
        "every feature."
    ),
    Status.NOT_FINITE: (
        "The loss, link or penalty, or one of its derivatives, is NaN or infinite where the solver has to go. "
        "If a bare link saturates, so that p rounds to 0 or 1, use one of jl.links, or write the loss with "
        "jax.nn.log_sigmoid or softplus. If p can leave [0, 1], as under the identity or log link, there may be no "
        "optimum inside; without an intercept, pass an init= that is."
    ),
    Status.INVALID_INPUT: (
        "The input was invalid: C is not positive; X, y, an offset or a parameter is not finite or out of range; "
        "a weight is negative; or a class has no weight. A call outside jit, grad and vmap names the cause."
    ),
}
