"""One model fitted again on shares of its rows: the work behind folds and resamples."""

from dataclasses import replace
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array

from jlogreg.boundary.assemble import Task
from jlogreg.boundary.units import Units
from jlogreg.problem.objective import Problem
from jlogreg.solvers.driver import Method
from jlogreg.solvers.status import Status
from jlogreg.verbs import programs
from jlogreg.verbs.programs import Estimate


class Refits(NamedTuple):
    """A refit differs from the fit on all rows only in its weights, from which its standardisation follows."""

    task: Task
    method: Method
    units: Units

    def path(self, shares: np.ndarray, Cs: np.ndarray) -> Estimate:
        """The path on these shares of the rows. It fails as invalid if they lack a class."""
        weights, valid = self._lanes(shares[None])
        lane = replace(self.task.problem, weights=weights[0], valid=valid[0])
        return jax.tree.map(np.asarray, programs.path(lane, self.method, Cs, True))

    def fits(self, shares: np.ndarray, C: np.ndarray) -> Estimate:
        """A fit for each row of `shares`."""
        return jax.tree.map(np.asarray, _fits(self.task.problem, self.method, C, *self._lanes(shares)))

    def checked(self, found: Estimate, shares: np.ndarray, C: np.ndarray) -> Estimate:
        """Fail unpenalised fits in which a feature has become constant, since its weight is then arbitrary."""
        if np.isfinite(C).all():
            return found
        lost = np.asarray(_loses_feature(self.task.problem, self._lanes(np.atleast_2d(shares))[0])) & np.isinf(C)
        status: Any = np.where(lost, Status.INVALID_INPUT, found.status).astype(found.status.dtype)
        return found._replace(status=status)

    def _lanes(self, shares: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        problem = self.task.problem
        weights = np.zeros((len(shares), len(problem.weights)), problem.dtype)
        for lane, share in zip(weights, shares, strict=True):
            lane[: len(share)] = self.units.weights_for(share)
        return weights, ~self.units.lost_classes(shares).any(-1)


@jax.jit
def _fits(problem: Problem, method: Method, C: Array, weights: Array, valid: Array) -> Estimate:
    def lane(weights: Array, valid: Array) -> Estimate:
        return programs.fit(replace(problem, weights=weights, valid=valid), method, C, None)

    return jax.vmap(lane)(weights, valid)


@jax.jit
def _loses_feature(problem: Problem, weights: Array) -> Array:
    spread = problem.design.spread
    return ((spread(problem.weights) > 0) & (jax.vmap(spread)(weights) == 0)).any(1)
