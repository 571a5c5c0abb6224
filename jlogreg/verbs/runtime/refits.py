"""One model fitted again on shares of its rows: the work behind folds and resamples."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import NamedTuple

import jax
import numpy as np
from jax import Array

from jlogreg.boundary.assemble import Task
from jlogreg.boundary.units import Units
from jlogreg.problem.objective import Problem
from jlogreg.solvers.driver import Method
from jlogreg.verbs.runtime import programs
from jlogreg.verbs.runtime.programs import Estimate
from jlogreg.verbs.runtime.progress import workers
from jlogreg.verbs.runtime.threads import Map


class Refits(NamedTuple):
    """A refit differs from the fit on all rows only in its weights, from which its standardisation follows."""

    task: Task
    method: Method
    units: Units
    each: Map  # Runs several side by side.

    def path(self, shares: np.ndarray, Cs: np.ndarray) -> Estimate:
        """The path on these shares of the rows. It fails as invalid if they lack a class."""
        weights, valid = self._lanes(shares[None])
        lane = replace(self.task.problem, weights=weights[0], valid=valid[0])
        return jax.tree.map(np.asarray, programs.path(lane, self.method, Cs, True))

    def fits(self, shares: np.ndarray, C: np.ndarray) -> Estimate:
        """A fit for each row of `shares`."""
        return jax.tree.map(np.asarray, _fits(self.task.problem, self.method, C, *self._lanes(shares)))

    def _lanes(self, shares: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        problem = self.task.problem
        weights = np.zeros((len(shares), len(problem.weights)), problem.dtype)
        for lane, share in zip(weights, shares, strict=True):
            lane[: len(share)] = self.units.weights_for(share)
        return weights, ~self.units.lost_classes(shares).any(-1)


@contextmanager
def refitting(task: Task, method: Method, units: Units, fits: int) -> Iterator[Refits]:
    """For calls of so many `fits` each. Leaving the block, as on Ctrl-C, stops those under way."""
    with workers(task.problem, method, fits) as (stoppable, each):
        yield Refits(task._replace(problem=jax.device_put(task.problem)), stoppable, units, each)


@jax.jit
def _fits(problem: Problem, method: Method, C: Array, weights: Array, valid: Array) -> Estimate:
    def lane(weights: Array, valid: Array) -> Estimate:
        return programs.fit(replace(problem, weights=weights, valid=valid), method, C, None)

    return jax.vmap(lane)(weights, valid)
