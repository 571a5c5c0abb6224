"""`bootstrap`."""

import itertools
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jlogreg.boundary.assemble import is_unpenalised, read_C, read_task
from jlogreg.boundary.caller import warn
from jlogreg.boundary.frames import check_aligned
from jlogreg.boundary.keywords import check_count, read_keywords, takes_model
from jlogreg.boundary.precision import call_in
from jlogreg.boundary.resamples import read_scheme
from jlogreg.boundary.types import Grid, PerRow, Table
from jlogreg.boundary.units import check_resampling, read_key, read_units
from jlogreg.solvers.status import Status
from jlogreg.verbs.bootstrap.result import Bootstrap
from jlogreg.verbs.fitting.grid import grid_of
from jlogreg.verbs.inference.rank import FreeColumns, free_columns
from jlogreg.verbs.results.failures import ConvergenceWarning
from jlogreg.verbs.runtime.programs import Estimate
from jlogreg.verbs.runtime.progress import chunks
from jlogreg.verbs.runtime.refits import Refits, refitting
from jlogreg.verbs.runtime.stages import as_fit, bound_method, check_result_size, read_Cs, reported


@takes_model
def bootstrap(
    X: Table,
    y: PerRow,
    *,
    key: int | Array,
    n_resamples: int = 1000,
    C: ArrayLike = 1.0,
    Cs: Grid | None = None,
    subsample: float | None = None,
    clusters: PerRow | None = None,
    **model: Any,
) -> Bootstrap:
    """Fit again on resamples of the rows, or of whole `clusters`, drawn with replacement.

    Args:
        X, y, C: As in `fit`.
        key: A whole number or a JAX key.
        n_resamples: How many to draw.
        Cs: As in `path`, to fit a path on each resample instead of one `C`.
        subsample: A fraction to draw without replacement. Its weights are scaled up to the data's total.
        clusters: `(n,)` ids of rows that are drawn together.

    Returns:
        A `Bootstrap`, whose `coef` has a leading axis over the resamples.

    Raises:
        ValueError, TypeError: On bad input, on collinear columns that no penalty holds, and under a transformation.

    >>> from jlogreg.datasets import iris
    >>> found = bootstrap(iris().X[50:], iris().y[50:], key=0, n_resamples=100)
    >>> found.coef.shape, found.interval().shape, found.n_failed
    ((100, 4), (4, 2), 0)
    """
    keywords, random, total = read_keywords(model), read_key(key), check_count("n_resamples", n_resamples, 1)
    check_aligned(X=X, y=y, clusters=clusters)
    with call_in(keywords.dtype) as call:
        check_resampling("bootstrap", keywords, call)
        if np.ndim(C):
            raise ValueError("C must be one number. For a path on each resample, pass Cs=.")
        C, along_path = read_C("C", C, 0, call.dtype), Cs is not None
        if along_path and C != 1:
            raise ValueError("C and Cs are both given: pass C for one fit on each resample, or Cs for a path.")
        C, size = read_Cs(Cs, call) if along_path else (C, 1)
        task = read_task(X, y, keywords, call, is_unpenalised(C))
        count = task.n_rows
        units = read_units(task, count, keywords)
        scheme = read_scheme(subsample, clusters, units, random)
        check_result_size(total * size, task, "Use fewer resamples or Cs.")

        # The data go first among the resamples, which spares compiling a program for them alone.
        shares = itertools.chain([np.ones(count)], (scheme.draw() for _ in range(total)))
        with refitting(task, bound_method(keywords, task, call), units, (size,) * along_path, total + 1) as refits:
            C = grid_of(task, size, call, refits) if C is None else C
            free = free_columns(task, C, bool(keywords.fit_intercept))
            every = _refitted(refits, free, shares, total + 1, C, keywords.progress)
        fit, fits = (as_fit(Estimate(*(part[i, ...] for part in every)), C, task, call) for i in (0, slice(1, None)))
        reported(fit, task, call)
    found = Bootstrap(fits, fit, scheme.unit, scheme.size, scheme.subsample, not task.problem.smooth)
    if found.n_failed:
        warn(found.failures, ConvergenceWarning)
    return found


def _refitted(
    refits: Refits, free: list[FreeColumns], shares: Iterator[np.ndarray], total: int, C: np.ndarray, show: bool
) -> Estimate:
    def refit(drawn: np.ndarray) -> Estimate:
        found = refits.solve(drawn, C)
        lost = np.any([columns.lost_in(drawn) for columns in free], axis=0)
        return found._replace(status=np.where(lost, np.int32(Status.INVALID_INPUT), found.status))

    bar = chunks(total, refits.strategy.resamples_per_call, "Resamples", show)
    parts = [found for _, found in zip(bar, refits.each(refit, refits.calls(shares)), strict=True)]
    return jax.tree.map(lambda *leaves: np.concatenate(leaves), *parts)
