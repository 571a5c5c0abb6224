"""`cross_validate`."""

import itertools
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, cast

import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jlogreg.boundary.assemble import is_unpenalised, read_task
from jlogreg.boundary.caller import warn
from jlogreg.boundary.folds import Fold, read_folds
from jlogreg.boundary.frames import check_aligned
from jlogreg.boundary.keywords import check_flag, read_keywords, takes_model
from jlogreg.boundary.limits import check_size
from jlogreg.boundary.precision import Call, call_in
from jlogreg.boundary.types import Grid, PerRow, Splits, Table
from jlogreg.boundary.units import Units, check_resampling, read_key, read_units
from jlogreg.verbs.cross_validation import leave_one_out
from jlogreg.verbs.cross_validation.held_out import each_fold, each_row
from jlogreg.verbs.cross_validation.metric import Metric, Scorer, read_metric
from jlogreg.verbs.cross_validation.result import CrossValidation, GridEdgeWarning
from jlogreg.verbs.fitting.grid import grid_of
from jlogreg.verbs.results.failures import ConvergenceWarning
from jlogreg.verbs.runtime.programs import Estimate
from jlogreg.verbs.runtime.refits import Refits, refitting
from jlogreg.verbs.runtime.stages import as_fit, bound_method, check_result_size, read_Cs, reported

_EXTENSION, _MOST_EXTENSIONS = 1e3, 4
_FLAT = 1e-3  # The gain in a decade of C, as a share of the largest score, that is not worth a wider grid.


@takes_model
def cross_validate(
    X: Table,
    y: PerRow,
    Cs: Grid = 100,
    *,
    folds: int | str | PerRow | Splits = 5,
    groups: PerRow | None = None,
    metric: str | Callable[..., ArrayLike] | None = None,
    key: int | Array = 0,
    out_of_fold: bool = False,
    **model: Any,
) -> CrossValidation:
    """Score each C on rows that its fit has not seen, and fit the path on all rows.

    Args:
        X, y: As in `fit`.
        Cs: The values of C, or how many to ask `grid` for. That range widens while the score still improves at an end.
        folds: A count, stratified by class; `(n,)` fold ids, of which -1 is always trained on; `(train, test)` pairs of
            row numbers, or a scikit-learn splitter; or "approx_loo", which is leave-one-out by one Newton step, with
            refits of the rows for which that is too rough to choose C.
        groups: `(n,)` ids of rows that must stay in one fold.
        metric: "loss" (the default: the model's own), "log_loss", "error", "brier", "auc", or a function
            `(z, y, weights) -> scalar`. All but "auc" are minimised.
        key: A whole number or a JAX key, which shuffles a count of folds.
        out_of_fold: Whether to keep each row's held-out scores.

    Returns:
        A `CrossValidation`, whose `scores` are `(folds, Cs)` and whose `best` is the fit at the chosen C.

    Raises:
        ValueError, TypeError: On bad input, on folds that leave a class out of training, and under a transformation.

    References:
        Rahnama Rad and Maleki (2020), A scalable estimate of the out-of-sample prediction error via approximate
        leave-one-out cross-validation, Journal of the Royal Statistical Society B 82.

    >>> from jlogreg.datasets import iris
    >>> found = cross_validate(iris().X, iris().y, [0.01, 0.1, 10.0, 1e4, 1e5])
    >>> found.scores.shape, found.best_C
    ((5, 5), 10.0)
    """
    if hasattr(folds, "get_n_splits"):
        folds, groups = cast(Any, folds).split(np.zeros((len(cast(Any, y)), 1)), y, groups), None
    folds = list(folds) if isinstance(folds, Iterator) else folds
    return cross_validated(X, y, Cs, folds, groups, metric, model, key, out_of_fold)


def cross_validated(
    X: Any,
    y: Any,
    Cs: Any,
    folds: Any,
    groups: Any,
    metric: Any,
    model: dict[str, Any],
    key: Any = 0,
    out_of_fold: bool = False,
    fold_paths: list[Estimate] | None = None,
) -> CrossValidation:
    """`cross_validate`, which leaves each fold's path in `fold_paths` if there is such a list."""
    keywords, measure, random = read_keywords(model), read_metric(metric), read_key(key)
    check_flag("out_of_fold", out_of_fold)
    check_aligned(X=X, y=y, folds=folds, groups=groups)
    approximate = isinstance(folds, str) and folds == "approx_loo"
    with call_in(keywords.dtype) as call:
        check_resampling("cross_validate", keywords, call)
        given, size = read_Cs(Cs, call)
        task = read_task(X, y, keywords, call, is_unpenalised(given))
        count = task.n_rows
        # Copies of a row on both sides of a split would flatter a large C, unless they are known to be independent.
        units = read_units(task, count, keywords, whole_numbers="sampling")
        if approximate:
            leave_one_out.check(task, units, groups, measure)
        parts = [] if approximate else read_folds(folds, groups, units, random)
        _check_classes_held(parts, units, measure)
        check_result_size(size, task, "Use fewer Cs.")
        check_size("The scores", (len(parts) or count, size), "Use fewer Cs or folds.")
        if out_of_fold:
            _check_held_once(parts)
            check_size("The out-of-fold scores", (size, count, *task.schema.intercept_shape), "Use fewer Cs.")

        with refitting(task, bound_method(keywords, task, call), units, (size,), len(parts) + 1) as refits:
            own_grid, grid = given is None, grid_of(task, size, call, refits) if given is None else given
            scorer = Scorer(refits.task, units, measure)
            for _ in range(_MOST_EXTENSIONS + 1):
                found, failures = _validated(
                    refits, scorer, parts, grid, out_of_fold, call, keywords.progress, fold_paths
                )
                if not own_grid or (grid := _extended(found, task.problem.penalty.nonsmooth is not None)) is None:
                    found = replace(found, flat_edge=own_grid)
                    break
        reported(found.path, task, call)
    if failures:
        warn(failures + "\n" + found.passed_over, ConvergenceWarning)
    if not np.isfinite(found.mean).any():
        raise ValueError(f"The held-out {measure.name} is NaN or infinite at every C, so none can be chosen.")
    if found.edge_note:
        warn(found.edge_note, GridEdgeWarning)
    return found


def _validated(
    refits: Refits,
    scorer: Scorer,
    folds: list[Fold],
    Cs: np.ndarray,
    out_of_fold: bool,
    call: Call,
    show: bool,
    kept: list[Estimate] | None,
) -> tuple[CrossValidation, str]:
    """The result on one grid, and what failed in it. Without `folds` it is leave-one-out."""
    units, metric, count = scorer.units, scorer.metric, len(scorer.units.weights)
    shares = itertools.chain([np.ones(count)], (fold.kept(count) for fold in folds))
    paths = refits.paths(shares, Cs)
    path, rows = as_fit(next(paths), Cs, scorer.task, call), np.flatnonzero(units.live)
    if kept is not None:
        kept[:] = paths
        paths = iter(kept)
    training = scorer.along(path, rows, (units.weights * units.factors)[rows], len(rows), None)
    z = np.full((len(Cs), count, *path.intercept.shape[1:]), np.nan, call.dtype) if out_of_fold else None
    held = each_fold(scorer, paths, folds, Cs, z, show) if folds else each_row(refits, scorer, path, z, show)
    found = CrossValidation(
        held.scores, held.converged, held.ids, *held.summary(), training, z, path, metric.name, metric.maximised,
        not folds, held.refitted, held.trusted,
    )  # fmt: skip
    return found, held.failures


def _extended(found: CrossValidation, selects: bool) -> np.ndarray | None:
    """As many Cs over a wider range, if the best is at an end of the grid and the score still improves there.

    Under a penalty that `selects`, the grid starts with every weight at 0, so no smaller C gives another model.
    """
    Cs, mean = found.Cs, found.mean
    if not found.edge_note or not np.isfinite(mean).any() or (selects and found.best_index == 0):
        return None
    best, inner, side = (0, 1, -1) if found.best_index == 0 else (-1, -2, 1)
    per_decade = abs(mean[best] - mean[inner]) / abs(np.log10(Cs[best] / Cs[inner]))
    if not per_decade > _FLAT * abs(mean[np.isfinite(mean)]).max():
        return None
    return np.sort(np.geomspace(Cs[-1 - best], Cs[best] * _EXTENSION**side, len(Cs))).astype(Cs.dtype)


def _check_held_once(folds: list[Fold]) -> None:
    tested = [fold.rows for fold in folds if fold.train is not None]
    if tested and (times := np.bincount(np.concatenate(tested))).max() > 1:
        raise ValueError(
            f"out_of_fold needs each row held out at most once, but row {times.argmax()} is in more folds."
        )


def _check_classes_held(folds: list[Fold], units: Units, metric: Metric) -> None:
    for fold in folds if metric.maximised else []:
        absent = units.classes[~units.targets[:, fold.rows].any(1)].tolist()
        if absent:
            raise ValueError(
                f"metric='auc' needs every class in every fold, but fold {fold.id!r} holds out no row of {absent}. "
                "Use fewer folds or another metric."
            )
