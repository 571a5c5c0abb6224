"""Quasi-Newton descent in NumPy, for what is not a plain fit: a profile's constraint, and Firth's equations.

Both start near their answer with a good matrix in hand, so compiling a solver would take longer than solving.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

Evaluate = Callable[[np.ndarray], tuple[float, np.ndarray]]
Metric = Callable[[np.ndarray], np.ndarray | None]

_STEPS_PER_METRIC = 12


class Stop(NamedTuple):
    beta: np.ndarray
    value: float
    gradient: np.ndarray
    decrement: float  # The squared distance to the answer, in standard errors.
    steps: int


@np.errstate(over="ignore", invalid="ignore")
def inverse_root(matrix: np.ndarray) -> np.ndarray | None:
    """`root` such that `root @ root.T` inverts the matrix, or None unless that is safely positive definite."""
    from scipy.linalg import lapack

    if not (np.isfinite(matrix).all() and (matrix.diagonal() > 0).all()):
        return None
    units = matrix.diagonal() ** -0.5
    factor, failed = lapack.dpotrf(matrix * units * units[:, None])
    if failed or factor.diagonal().min() < 1e-6:
        return None
    return units[:, None] * lapack.dtrtri(factor)[0]


@np.errstate(over="ignore", invalid="ignore")
def descend(evaluate: Evaluate, metric: Metric, beta: np.ndarray, inverse: np.ndarray, goal: float, most: int) -> Stop:
    """Take BFGS steps from the matrix `inverse`, which `metric` renews now and then, until the decrement is `goal`.

    Steps stay in the range of those matrices. Equations with no objective may give a constant as their value.
    """
    value, gradient = evaluate(beta)
    steps = 0
    while True:
        direction = -inverse @ gradient
        decrement = abs(gradient @ direction) if np.isfinite(value) else np.nan
        found = _search(evaluate, beta, value, direction, -decrement) if decrement > goal and steps < most else None
        if found is None:
            return Stop(beta, value, gradient, decrement, steps)
        step, change = found[0] - beta, found[2] - gradient
        (beta, value, gradient), steps = found, steps + 1
        fresh = None if steps % _STEPS_PER_METRIC else metric(beta)
        if fresh is not None:
            inverse = fresh
        if (curvature := step @ change) > 0:
            bent = inverse @ change
            mixed = np.outer(step, (1 + change @ bent / curvature) / 2 * step - bent) / curvature
            inverse = inverse + mixed + mixed.T


def _search(
    evaluate: Evaluate, beta: np.ndarray, value: float, direction: np.ndarray, slope: float
) -> tuple[np.ndarray, float, np.ndarray] | None:
    """A point where the slope has flattened. Near the answer, values are lost to rounding but slopes are not."""
    low, high, length, best = 0.0, np.inf, 1.0, None
    for _ in range(40):
        trial = beta + length * direction
        new, gradient = evaluate(trial)
        share = gradient @ direction / slope
        if not (new <= value + 1e-12 * (1 + abs(value)) and share >= -0.8):
            high = length
        elif share <= 0.9:
            return trial, new, gradient
        else:
            low, best = length, (trial, new, gradient)
        length = 3 * length if np.isinf(high) else (low + high) / 2 if low else high / 3
    return best
