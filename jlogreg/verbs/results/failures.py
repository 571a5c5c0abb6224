"""Telling users that a fit failed, why, and what to do."""

import jax
import jax.numpy as jnp
import numpy as np

from jlogreg._compiled.cache import compiled
from jlogreg.problem.objective import Parameters, Problem
from jlogreg.solvers.status import Status


class ConvergenceWarning(UserWarning):
    """A plain call ended without a verified optimum."""


class ConvergenceError(RuntimeError):
    """Raised by `Fit.check` if any of its fits has no verified optimum."""


def describe_failures(status: np.ndarray, C: np.ndarray) -> str:
    """A line for each way of failing that occurred, or nothing."""
    lines = []
    for code in np.unique(status[status != Status.CONVERGED]):
        failed = status == code
        Cs = np.unique(C[failed])
        listed = (
            ", ".join(f"{value:.3g}" for value in Cs)
            if len(Cs) <= 6
            else f"{Cs[0]:.3g}, {Cs[1]:.3g}, ..., {Cs[-1]:.3g}"
        )
        count = f" in {failed.sum()} of {status.size} fits," if status.ndim else ""
        line = f"No convergence{count} at C = {listed}. {Status(code).message}"
        if code == Status.OUT_OF_ITERATIONS and np.isinf(Cs).any():
            line += " If the classes are separated, no number of iterations will do: use a finite C."
        lines.append(line)
    return "\n".join(lines)


def locate_non_finite(candidates: list[tuple[Problem, Parameters]]) -> str:
    """Name a score at which the loss fails: the solver stopped at it, or just short of it."""
    for reach in (0, 1e-6, -1e-6, 1e-3, -1e-3, 0.1, -0.1, 1, -1):
        for problem, parameters in candidates:
            scores, failing = map(np.asarray, _probe(problem, parameters, np.asarray(reach, problem.dtype)))
            if failing.any():
                row = failing.argmax()
                z, y = (
                    np.array2string(np.squeeze(part[:, row]), precision=4)
                    for part in (scores, np.asarray(problem.targets))
                )
                return f" The loss fails at score z = {z} with y = {y} (row {row})."
    return " The loss is finite near the current scores, so suspect the penalty or the score term."


@compiled
def _probe(problem: Problem, parameters: Parameters, reach: jax.Array) -> tuple[jax.Array, jax.Array]:
    scores = problem.scores(problem.from_user(parameters))
    scores += reach * (jnp.where(scores < 0, -1, 1) + scores / 10)
    slopes = problem.evaluate_rows(scores)[1] + problem.score_hessian(scores).of_rows(jnp.ones_like(scores))
    return scores, ~jnp.isfinite(problem.losses(scores) + slopes.sum(0)) & (problem.weights > 0)
