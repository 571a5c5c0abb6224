"""One model fitted again on shares of its rows: the work behind folds and resamples."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array

from jlogreg.boundary.assemble import Task
from jlogreg.boundary.precision import call_in
from jlogreg.boundary.units import Units
from jlogreg.problem.objective import Problem
from jlogreg.solvers.driver import Method
from jlogreg.solvers.status import Status
from jlogreg.verbs import programs
from jlogreg.verbs.programs import Estimate

_MOST_THREADS = 8
_SHARED_ENTRIES = 2**24  # Of the design and the scores, in all threads together. A larger fit keeps the cores busy.


class Refits(NamedTuple):
    """A refit differs from the fit on all rows only in its weights, from which its standardisation follows."""

    task: Task
    method: Method
    units: Units

    @property
    def ovr(self) -> bool:
        return self.task.schema.multiclass == "ovr"

    def each(self, refit: Callable[[np.ndarray], Estimate], shares: Iterable[np.ndarray]) -> Iterator[Estimate]:
        """`map(refit, shares)`, a few at a time: the products of one small fit leave a CPU's other cores idle."""
        problem = self.task.problem
        room = _SHARED_ENTRIES // (problem.design.entries + 16 * problem.targets.size)
        threads = min(os.cpu_count() or 1, _MOST_THREADS, room)
        # Several devices must all be sent their programs in one order.
        if threads < 2 or jax.default_backend() != "cpu" or jax.device_count() > 1:
            yield from map(refit, shares)
            return

        def in_thread(share: np.ndarray) -> Estimate:
            with call_in(problem.dtype):
                return refit(share)

        pool = ThreadPoolExecutor(threads)
        pending: deque[Future[Estimate]] = deque()
        try:
            for share in shares:
                pending.append(pool.submit(in_thread, share))
                if len(pending) > threads:
                    yield pending.popleft().result()
            while pending:
                yield pending.popleft().result()
        finally:
            pool.shutdown(wait=False, cancel_futures=True)

    def path(self, shares: np.ndarray, Cs: np.ndarray) -> Estimate:
        """The path on these shares of the rows. It fails as invalid if they lack a class."""
        weights, valid = self._lanes(shares[None])
        lane = replace(self.task.problem, weights=weights[0], valid=valid[0])
        return jax.tree.map(np.asarray, programs.path(lane, self.method, Cs, self.ovr, True))

    def fits(self, shares: np.ndarray, C: np.ndarray) -> Estimate:
        """A fit for each row of `shares`."""
        return jax.tree.map(np.asarray, _fits(self.task.problem, self.method, C, *self._lanes(shares), self.ovr))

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


@jax.jit(static_argnums=5)
def _fits(problem: Problem, method: Method, C: Array, weights: Array, valid: Array, ovr: bool) -> Estimate:
    def lane(weights: Array, valid: Array) -> Estimate:
        return programs.fit(replace(problem, weights=weights, valid=valid), method, C, None, ovr)

    return jax.vmap(lane)(weights, valid)


@jax.jit
def _loses_feature(problem: Problem, weights: Array) -> Array:
    spread = problem.design.spread
    return ((spread(problem.weights) > 0) & (jax.vmap(spread)(weights) == 0)).any(1)
