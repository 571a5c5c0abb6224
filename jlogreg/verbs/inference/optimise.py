"""SciPy's L-BFGS, for what is not a plain fit: a profile's constraint, and Firth's equations.

Both have a good matrix in hand, so compiling a solver would take longer than solving. Each round works in coordinates
in which that matrix is the identity, and then renews it.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
lazy from scipy import optimize

Evaluate = Callable[[np.ndarray], tuple[float, np.ndarray]]
Whitening = Callable[[np.ndarray], np.ndarray | None]  # A root of the inverse Hessian at a point, if there is one.

_STEPS_PER_ROUND = 20
_ROUNDING = 1e-12  # A smaller relative change in the value means nothing.
_INFEASIBLE = 10.0  # What stands for NaN, in units of the round's first decrement.


class Result(NamedTuple):
    beta: np.ndarray
    value: float
    decrement: float  # The squared distance to the answer, in standard errors.
    steps: int


class _Point(NamedTuple):
    beta: np.ndarray
    value: float
    gradient: np.ndarray


@np.errstate(over="ignore", invalid="ignore")
def descend(
    evaluate: Evaluate, whitening: Whitening, beta: np.ndarray, root: np.ndarray, goal: float, limit: int
) -> Result:
    """Bring the decrement down to `goal`, moving in the range of the roots. Mere equations give a constant value."""
    point, steps = _Point(beta, *evaluate(beta)), 0
    while True:
        decrement = np.sum((point.gradient @ root) ** 2) if np.isfinite(point.value) else np.nan
        if not decrement > goal or steps >= limit:
            return Result(point.beta, point.value, decrement, steps)
        point, taken = _round(evaluate, point, root, decrement, goal, min(_STEPS_PER_ROUND, limit - steps))
        if not taken:
            return Result(point.beta, point.value, decrement, steps)
        steps += taken
        if np.sum((point.gradient @ root) ** 2) > goal and (fresh := whitening(point.beta)) is not None:
            root = fresh


def _round(
    evaluate: Evaluate, start: _Point, root: np.ndarray, decrement: float, goal: float, limit: int
) -> tuple[_Point, int]:
    basis = root * np.sqrt(decrement)  # The Newton step has length 1, which is what SciPy tries first.
    accepted = trial = start, 0.0  # A point, and its height above the start.

    def scaled(u: np.ndarray) -> tuple[float, np.ndarray]:
        nonlocal trial
        (last, height), beta = accepted, start.beta + basis @ u
        point = _Point(beta, *evaluate(beta)) if u.any() else start
        if not np.isfinite(point.value + point.gradient.sum()):
            return _INFEASIBLE, np.zeros_like(u)
        rise = point.value - last.value
        if abs(rise) <= _ROUNDING * (1 + abs(last.value)):  # The slopes still tell it, by the trapezoid rule.
            rise = (last.gradient + point.gradient) @ (beta - last.beta) / 2
        trial = point, height + rise
        return trial[1] / decrement, point.gradient @ basis / decrement

    def accept(_: np.ndarray) -> None:
        nonlocal accepted
        accepted = trial

    size = root.shape[1]
    options = {"maxiter": limit, "maxcor": limit, "ftol": 0, "gtol": np.sqrt(goal / decrement / size)}
    found = optimize.minimize(scaled, np.zeros(size), jac=True, method="L-BFGS-B", callback=accept, options=options)
    return accepted[0], found.nit
