"""`cross_validate`."""

import itertools
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import numpy as np

from jlogreg.boundary.assemble import read_task
from jlogreg.boundary.caller import warn
from jlogreg.boundary.folds import Fold, read_folds
from jlogreg.boundary.frames import check_aligned
from jlogreg.boundary.keywords import check_flag, read_keywords, takes_model
from jlogreg.boundary.limits import check_size
from jlogreg.boundary.precision import call_in
from jlogreg.boundary.units import Units, check_resampling, read_key, read_units
from jlogreg.solvers.status import Status
from jlogreg.verbs import leave_one_out
from jlogreg.verbs.grid import grid_of
from jlogreg.verbs.programs import Estimate
from jlogreg.verbs.progress import chunks
from jlogreg.verbs.refits import Refits
from jlogreg.verbs.report import ConvergenceWarning, describe_failures
from jlogreg.verbs.result import Fit
from jlogreg.verbs.scoring import Metric, Scorer, read_metric
from jlogreg.verbs.stages import as_fit, bound_method, check_result_size, read_Cs, reported
from jlogreg.verbs.threads import side_by_side
from jlogreg.verbs.validation import CrossValidation, GridEdgeWarning


class _HeldOut(NamedTuple):
    scores: np.ndarray  # (folds, Cs)
    converged: np.ndarray
    weights: np.ndarray  # Of each fold.
    counts: np.ndarray  # How many independent scores each row of `scores` stands for.
    ids: np.ndarray
    z: np.ndarray | None
    failures: str


@takes_model
def cross_validate(
    X: Any,
    y: Any,
    Cs: Any = 100,
    *,
    folds: Any = 5,
    groups: Any = None,
    metric: Any = None,
    key: Any = 0,
    out_of_fold: bool = False,
    **model: Any,
) -> CrossValidation:
    """Score each C on rows that its fit has not seen, and fit the path on all rows.

    `folds` is a count (stratified by class, shuffled by `key`, and keeping each of `groups` together), one fold id
    per row (-1 is always trained on), or "approx_loo": leave-one-out, approximated from the one path.
    `metric` is "loss" (the default: the model's own), "log_loss", "error", "brier", "auc", or a function
    `(z, y, weights) -> scalar`. All but "auc" are minimised. `out_of_fold=True` keeps each row's held-out scores.

    >>> from jlogreg.datasets import iris
    >>> found = cross_validate(iris().X, iris().y, [0.01, 0.1, 10.0, 1e4, 1e5])
    >>> found.scores.shape, found.best_C
    ((5, 5), 10.0)
    """
    keywords, metric, random = read_keywords(model), read_metric(metric), read_key(key)
    check_flag("out_of_fold", out_of_fold)
    check_aligned(X=X, y=y, folds=folds, groups=groups)
    approximate = isinstance(folds, str) and folds == "approx_loo"
    with call_in(keywords.dtype) as call:
        check_resampling("cross_validate", keywords, call)
        (Cs, size), task = read_Cs(Cs, call), read_task(X, y, keywords, call)
        units = read_units(task, len(y), keywords)
        if approximate:
            leave_one_out.check(task, units, groups, metric)
        parts = [] if approximate else read_folds(folds, groups, units, random)
        _check_classes_held(parts, units, metric)
        check_result_size(size, task, "Use fewer Cs.")
        check_size("The scores", (len(parts) or len(y), size), "Use fewer Cs or folds.")
        if out_of_fold:
            check_size("The out-of-fold scores", (size, len(y), *task.schema.intercept_shape), "Use fewer Cs.")

        Cs = grid_of(task, size, call) if Cs is None else Cs
        method = bound_method(keywords, task, call)
        task = task._replace(problem=jax.device_put(task.problem))
        refits, scorer = Refits(task, method, units), Scorer(task, units, metric)
        shares = itertools.chain([np.ones(len(y))], (fold.kept(len(y)) for fold in parts))
        paths = side_by_side(lambda kept: refits.path(kept, Cs), shares, task.problem)
        path = reported(as_fit(next(paths), Cs, task, call), task, call)
        rows = np.flatnonzero(units.live)
        training = _scored(scorer, path, rows, (units.weights * units.factors)[rows], len(rows), None)
        z = np.full((size, len(y), *path.intercept.shape[1:]), np.nan, call.dtype) if out_of_fold else None
        if approximate:
            held = _each_row(scorer, path, z, keywords.progress)
        else:
            held = _each_fold(scorer, paths, parts, Cs, z, keywords.progress)

    found = CrossValidation(
        held.scores, held.converged, held.ids, *_summary(held), training, held.z, path, metric.name, metric.maximised,
        approximate,
    )  # fmt: skip
    if held.failures:
        warn(held.failures + "\n" + found.passed_over, ConvergenceWarning)
    if not np.isfinite(found.mean).any():
        raise ValueError(f"The held-out {metric.name} is NaN or infinite at every C, so none can be chosen.")
    if found.edge_note:
        warn(found.edge_note, GridEdgeWarning)
    return found


def _check_classes_held(folds: list[Fold], units: Units, metric: Metric) -> None:
    for fold in folds if metric.maximised else []:
        absent = units.classes[~units.targets[:, fold.rows].any(1)].tolist()
        if absent:
            raise ValueError(
                f"metric='auc' needs every class in every fold, but fold {fold.id!r} holds out no row of {absent}. "
                "Use fewer folds or another metric."
            )


def _each_fold(
    scorer: Scorer, paths: Iterator[Estimate], folds: list[Fold], Cs: np.ndarray, z: np.ndarray | None, show: bool
) -> _HeldOut:
    units, room = scorer.units, max(len(fold.rows) for fold in folds)
    scores, status = np.empty((len(folds), len(Cs))), np.empty((len(folds), len(Cs)), int)
    totals = np.empty(len(folds))
    for (i,), path in zip(chunks(len(folds), 1, "Folds", show), paths, strict=True):
        fold, kept = folds[i], folds[i].kept(len(units.weights))
        weights = (units.weights * units.factors_for(kept))[fold.rows] * fold.shares
        scores[i], status[i], totals[i] = _scored(scorer, path, fold.rows, weights, room, z), path.status, weights.sum()
    failures = describe_failures(status, np.broadcast_to(Cs, status.shape))
    ids, converged = np.array([fold.id for fold in folds]), status == Status.CONVERGED
    return _HeldOut(scores, converged, totals, np.ones(len(folds)), ids, z, failures and f"In the folds: {failures}")


def _scored(scorer: Scorer, path: Any, rows: np.ndarray, weights: np.ndarray, room: int, z: Any) -> np.ndarray:
    """The metric of a path on some rows. Their scores are written into `z`, if there is one."""
    values = np.empty(len(path.coef))
    for block in scorer.blocks(len(values)):
        scores, losses = scorer.scores((path.coef[block], path.intercept[block]), rows, room)
        values[block] = scorer.value(scores, losses, rows, weights)
        if z is not None:
            z[block[:, None], rows] = scores
    return values


def _each_row(scorer: Scorer, path: Fit, z: np.ndarray | None, show: bool) -> _HeldOut:
    units, rows = scorer.units, np.flatnonzero(scorer.units.live)
    scores = np.full((len(units.weights), len(path)), np.nan)
    left_out = leave_one_out.LeaveOneOut.of(scorer.task, units)
    for (i,) in chunks(len(path), 1, "Leaving rows out", show):
        if path.converged[i]:
            moved = left_out.scores(path.coef[i], path.intercept[i], path.C[i])[None, rows]
            scores[rows, i] = np.where(
                np.isnan(moved).reshape(len(rows), -1).any(1), np.nan, scorer.by_row(moved, rows)
            )
            if z is not None:
                z[i, rows] = moved[0]
    defined = ~np.isnan(scores) | ~units.live[:, None]
    broken, failures = path.converged & ~defined.all(0), ""
    if broken.any():
        failures = (
            f"Leave-one-out cannot be approximated at {broken.sum()} of {len(path)} Cs, from C = "
            f"{path.C[broken].min():.3g}: without row {(~defined[:, broken]).any(1).argmax()}, the fit has no nearby "
            "optimum, as when that row alone decides a weight. Use folds=10, or smaller Cs."
        )
    weights = units.weights * left_out.own_factors
    return _HeldOut(scores, defined, weights, np.maximum(units.counts, 1), np.arange(len(scores)), z, failures)


@np.errstate(invalid="ignore", divide="ignore", over="ignore")
def _summary(held: _HeldOut) -> tuple[np.ndarray, np.ndarray]:
    """The weighted mean over the folds, and its standard error. One fold has none."""
    counted = held.weights > 0
    scores, shares, counts = held.scores[counted], held.weights[counted] / held.weights.sum(), held.counts[counted]
    mean = (shares[:, None] * scores).sum(0)  # Equal columns must stay equal, which a matrix product does not promise.
    variance = (shares**2 / counts) @ (scores - mean) ** 2 * counts.sum() / (counts.sum() - 1)
    return mean, np.sqrt(variance)
