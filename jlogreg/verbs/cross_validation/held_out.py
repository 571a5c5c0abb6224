"""The held-out scores of a cross-validation: of each fold, or of each row."""

from collections.abc import Iterator
from itertools import count
from typing import NamedTuple

import numpy as np

from jlogreg.boundary.folds import Fold
from jlogreg.solvers.status import Status
from jlogreg.verbs.cross_validation.leave_one_out import LeaveOneOut
from jlogreg.verbs.cross_validation.metric import Scorer
from jlogreg.verbs.cross_validation.refinement import Ledger
from jlogreg.verbs.cross_validation.result import choose
from jlogreg.verbs.results.failures import describe_failures
from jlogreg.verbs.results.fit import Fit
from jlogreg.verbs.runtime.programs import Estimate
from jlogreg.verbs.runtime.progress import chunks
from jlogreg.verbs.runtime.refits import Refits


class HeldOut(NamedTuple):
    scores: np.ndarray  # (folds, Cs)
    converged: np.ndarray
    weights: np.ndarray  # Of each fold.
    counts: np.ndarray  # How many independent scores each row of `scores` stands for.
    ids: np.ndarray
    failures: str
    refitted: np.ndarray | None = None
    trusted: np.ndarray | None = None

    def summary(self) -> tuple[np.ndarray, np.ndarray]:
        counted = self.weights > 0
        return _mean_and_error(self.scores[counted], self.weights[counted], self.counts[counted])


def each_fold(
    scorer: Scorer, paths: Iterator[Estimate], folds: list[Fold], Cs: np.ndarray, z: np.ndarray | None, show: bool
) -> HeldOut:
    """The held-out rows' scores are written into `z`, if there is one."""
    units, room = scorer.units, max(len(fold.rows) for fold in folds)
    scores, status = np.empty((len(folds), len(Cs))), np.empty((len(folds), len(Cs)), int)
    totals = np.empty(len(folds))
    for (i,), path in zip(chunks(len(folds), 1, "Folds", show), paths, strict=True):
        fold, kept = folds[i], folds[i].kept(len(units.weights))
        weights = (units.weights * units.factors_for(kept))[fold.rows] * fold.shares
        scores[i], status[i], totals[i] = scorer.along(path, fold.rows, weights, room, z), path.status, weights.sum()
    ids = np.array([fold.id for fold in folds])
    return HeldOut(scores, status == Status.CONVERGED, totals, np.ones(len(folds)), ids, _failures(status, Cs))


@np.errstate(invalid="ignore", over="ignore")
def each_row(refits: Refits, scorer: Scorer, path: Fit, z: np.ndarray | None, show: bool) -> HeldOut:
    """Likewise for leave-one-out: one Newton step for every row, and then refits where the choice of C needs them."""
    units, rows = scorer.units, np.flatnonzero(scorer.units.live)
    left_out = LeaveOneOut.of(scorer.task, units)
    weights, counts = units.weights * left_out.own_factors, np.maximum(units.counts, 1)
    ledger, status = Ledger(weights[rows], len(path)), np.zeros((len(weights), len(path)), np.int32)
    for (i,) in chunks(len(path), 1, "Leaving rows out", show):
        if path.converged[i]:
            moved = left_out.scores(path.coef[i], path.intercept[i], path.C[i])[:, rows]
            missing = np.isnan(moved).reshape(3, len(rows), -1).any(2)
            ledger.approximate(
                i, *(np.where(missing, np.nan, of(moved, rows)) for of in (scorer.by_row, scorer.losses))
            )
            if z is not None:
                z[i, rows] = moved[1]

    for number in count(1):
        usable = path.converged & ~status.any(0)
        mean, error = _mean_and_error(ledger.scores, weights[rows], counts[rows])
        needed = ledger.open_Cs(usable, list(choose(np.where(usable & np.isfinite(mean), mean, np.inf), error, path.C)))
        if not needed.any():
            break
        # A path goes up from the smallest C, so those come at little cost.
        wanted, places = usable & (path.C[needed].max() >= path.C), ledger.most_doubtful(needed)
        exact = _without_each(refits, scorer, rows[places], counts, np.where(wanted, path.C, np.nan))
        for (i,), (scores, ended) in zip(chunks(len(places), 1, "Refitting rows", show), exact, strict=True):
            row = rows[places[i], None]
            solved = wanted & (ledger.round[places[i]] == 0)
            ledger.refitted(
                places[i], solved, scorer.by_row(scores, row)[:, 0], scorer.losses(scores, row)[:, 0], number
            )
            status[row, solved] = ended[solved]
            if z is not None:
                z[solved, row] = scores[solved, 0]

    scores, refitted = np.full(status.shape, np.nan), np.zeros(status.shape, bool)
    scores[rows], refitted[rows] = ledger.scores, ledger.round > 0
    converged = (status == Status.CONVERGED) & (~np.isnan(scores) | ~units.live[:, None])
    ids = np.arange(len(scores))
    return HeldOut(scores, converged, weights, counts, ids, _failures(status, path.C), refitted, ledger.trusted())


def _without_each(
    refits: Refits, scorer: Scorer, rows: np.ndarray, counts: np.ndarray, Cs: np.ndarray
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Each row's scores along the path that lacks one of its observations, and that path's status. NaN skips a C."""
    shares = (1 - (np.arange(len(counts)) == row) / counts for row in rows)
    for row, found in zip(rows, refits.paths(shares, Cs), strict=True):
        scores = np.empty((len(Cs), 1, *found.intercept.shape[1:]))
        for block in scorer.blocks(len(Cs)):
            scores[block] = scorer.scores((found.coef[block], found.intercept[block]), np.array([row]), 1)[0]
        yield scores, found.status


def _failures(status: np.ndarray, Cs: np.ndarray) -> str:
    found = describe_failures(status, np.broadcast_to(Cs, status.shape))
    return found and f"In the folds: {found}"


@np.errstate(invalid="ignore", divide="ignore", over="ignore")
def _mean_and_error(scores: np.ndarray, weights: np.ndarray, counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The weighted mean over the folds, and its standard error. One fold has none."""
    shares = weights / weights.sum()
    mean = (shares[:, None] * scores).sum(0)  # Equal columns must stay equal, which a matrix product does not promise.
    variance = (shares**2 / counts) @ (scores - mean) ** 2 * counts.sum() / (counts.sum() - 1)
    return mean, np.sqrt(variance)
