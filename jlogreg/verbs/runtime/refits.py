"""One model fitted again on shares of its rows: the work behind folds and resamples."""

import itertools
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import NamedTuple

import jax
import numpy as np

from jlogreg.boundary.assemble import Task
from jlogreg.boundary.units import Units
from jlogreg.solvers.batching.blocks import Report
from jlogreg.solvers.interface import Method
from jlogreg.solvers.strategy import Strategy
from jlogreg.verbs.runtime.programs import Estimate, Resamples, estimate, strategy_for
from jlogreg.verbs.runtime.threads import Map, side_by_side


class Refits(NamedTuple):
    """A refit differs from the fit on all rows only in its weights, from which its standardisation follows."""

    task: Task
    method: Method
    units: Units
    strategy: Strategy
    each: Map  # Runs several calls side by side.
    report: Report

    def calls(self, shares: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
        """Stack as many vectors of shares as one call takes."""
        remaining = iter(shares)
        while some := list(itertools.islice(remaining, self.strategy.resamples_per_call)):
            yield np.stack(some)

    def solve(self, shares: np.ndarray, C: np.ndarray) -> Estimate:
        """A fit or a path for each row of `shares`. One that lacks a class fails as invalid, and so does padding."""
        problem, size = self.task.shared, self.strategy.resamples_per_call
        weights, valid = np.zeros((size, len(problem.weights)), problem.dtype), np.zeros(size, bool)
        for row, share in zip(weights, shares, strict=False):
            row[: len(share)] = self.units.weights_for(share)
        weights[len(shares) :], valid[: len(shares)] = weights[0], ~self.units.lost_classes(shares).any(-1)
        if self.strategy.traits.resamples:
            found = estimate(problem, self.method, self.strategy, C, None, Resamples(weights, valid), self.report)
        else:
            alone = replace(problem, weights=weights[0], valid=valid[0])
            found = Estimate(
                *(part[None] for part in estimate(alone, self.method, self.strategy, C, report=self.report))
            )
        found = jax.tree.map(lambda leaf: leaf[: len(shares)], found)
        return found._replace(coef=self.task.trimmed(found.coef))

    def paths(self, shares: Iterable[np.ndarray], Cs: np.ndarray) -> Iterator[Estimate]:
        """The path for each vector of shares."""
        for found in self.each(lambda some: self.solve(some, Cs), self.calls(shares)):
            yield from map(Estimate._make, zip(*found, strict=True))


@contextmanager
def refitting(task: Task, method: Method, units: Units, shape: tuple[int, ...], count: int) -> Iterator[Refits]:
    """For `count` refits at Cs of that shape. Leaving the block, as on Ctrl-C, stops those under way."""
    strategy = strategy_for(task.shared, method, shape, resamples=count)
    if strategy.resamples_per_call == 1:  # The program of an ordinary fit or path will do.
        strategy = strategy_for(task.shared, method, shape)
    with side_by_side(strategy, task.problem.dtype) as (each, report):
        yield Refits(task._replace(shared=jax.device_put(task.shared)), method, units, strategy, each, report)
