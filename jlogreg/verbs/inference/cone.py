"""The linear programmes behind `separation`.

A margin is the amount by which a direction favours a row's own class over another. The data are separated if some
direction has no negative margin and a positive one. Few margins ever bind, so each programme starts with a handful
and takes in those that its answer violates.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
lazy from scipy.optimize import linprog

from jlogreg.verbs.inference.coordinates import Coordinates, row_lengths

Programme = Callable[[np.ndarray, np.ndarray], np.ndarray | None]

# With rows of length 1 and a direction within the unit cube, margins between these two count as 0.
_NEGATIVE, _POSITIVE = -1e-10, 1e-8
_ONE_BY_ONE = 30
_HIGHS = {"primal_feasibility_tolerance": 1e-10, "dual_feasibility_tolerance": 1e-10, "presolve": False}


@dataclass(frozen=True, eq=False)
class Margins:
    """Margin `i` is score `plus[i]` less score `minus[i]` of row `rows[i]`. The score -1 is always 0."""

    coordinates: Coordinates
    rows: np.ndarray
    plus: np.ndarray
    minus: np.ndarray
    lengths: np.ndarray

    @staticmethod
    def of(coordinates: Coordinates, present: np.ndarray, multiclass: str) -> Margins:
        """`present` is `(K, n)`, and marks the classes that each row has."""
        count = len(present)
        own, rows = np.nonzero(present)
        if multiclass in ("binary", "ordinal"):  # The thresholds above and below the class.
            above, below, none = own < count - 1, own > 0, np.full_like(own, -1)
            plus, minus = np.r_[own[above], none[below]], np.r_[none[above], own[below] - 1]
            rows = np.r_[rows[above], rows[below]]
            if multiclass == "binary":  # Its score favours the last class, where a threshold favours the first.
                plus, minus = minus, plus
        else:
            own, rows, other = own.repeat(count), rows.repeat(count), np.tile(np.arange(count), len(own))
            same = own == other
            if multiclass == "ovr":
                plus, minus = np.where(same, own, -1), np.where(same, -1, other)
            else:
                plus, minus, rows = own[~same], other[~same], rows[~same]
        return Margins(coordinates, rows, plus, minus, row_lengths(coordinates.columns)[rows])

    def on(self, coordinates: Coordinates) -> Margins:
        return replace(self, coordinates=coordinates, lengths=row_lengths(coordinates.columns)[self.rows])

    def __call__(self, beta: np.ndarray) -> np.ndarray:
        scores = np.pad(self.coordinates.scores(beta), ((0, 1), (0, 0)))
        return (scores[self.plus, self.rows] - scores[self.minus, self.rows]) / self.lengths

    def total(self, chosen: np.ndarray) -> np.ndarray:
        """The gradient of the sum of the `chosen` margins."""
        by_score = np.zeros((len(self.coordinates.sharing.slopes) + 1, len(self.coordinates.columns)))
        np.add.at(by_score, (self.plus, self.rows), chosen / self.lengths)
        np.add.at(by_score, (self.minus, self.rows), chosen / -self.lengths)
        return self.coordinates.rmatvec(by_score[:-1])

    def matrix(self, index: np.ndarray) -> np.ndarray:
        """The gradients of some margins."""
        units = np.eye(len(self.coordinates.sharing.slopes) + 1)[:-1]
        by_score = (units[:, self.plus[index]] - units[:, self.minus[index]]) / self.lengths[index]
        return self.coordinates.rmatvec_by_group(by_score, self.rows[index], np.arange(len(index)))


class Cone:
    """The directions that have no negative margin. It remembers which margins have mattered so far."""

    def __init__(self, margins: Margins) -> None:
        self.margins, self.batch = margins, 2 * margins.coordinates.size + 50
        count = len(margins.rows)
        self.working = np.sort(np.random.default_rng(0).choice(count, min(count, 2 * self.batch), replace=False))

    def widest(self, orthogonal: Coordinates) -> tuple[np.ndarray, np.ndarray]:
        """A direction, in these coordinates, that makes positive every margin that any can; and which those are."""
        margins = self.margins.on(orthogonal)
        direction, strict = np.zeros(orthogonal.size), np.zeros(len(margins.rows), bool)
        while len(direction) and not strict.all():
            gain = margins.total(~strict)
            found = self._solve(
                margins, np.zeros(len(strict)), partial(_in_unit_cube, gain / max(abs(gain).max(), 1e-3))
            )
            if found is None:
                raise RuntimeError("SciPy could not solve the linear programme. Look for extreme outliers in X.")
            new = (margins(found) > _POSITIVE) & ~strict
            if not new.any():
                break
            direction, strict = direction + found, strict | new
        return direction, strict

    def simplest(self, strict: np.ndarray) -> np.ndarray | None:
        """A direction that makes the `strict` margins positive, on as few features as can be found."""
        margins, plain = self.margins, self.margins.coordinates
        cost = np.r_[np.zeros(plain.n_levels), np.ones(plain.size - plain.n_levels)]

        def on(features: np.ndarray) -> np.ndarray | None:
            allowed = cost == 0
            plain.split(allowed)[1][:, features] = True
            beta = self._solve(margins, strict * 1.0, partial(_least_norm, cost, allowed))
            return beta if beta is not None and margins(beta)[strict].min() > -_NEGATIVE * abs(beta).max() else None

        def ranked(beta: np.ndarray) -> np.ndarray:
            sizes = abs(plain.split(beta)[1]).max(0)
            return np.argsort(-sizes, kind="stable")[: np.count_nonzero(sizes)]

        def on_leading(features: np.ndarray) -> np.ndarray | None:
            """The least L1 norm also takes in features that merely widen the gap. Try the largest 1, 2, 4, ..."""
            attempts = (on(features[: 2**power]) for power in range(max(len(features) - 1, 0).bit_length()))
            return next((found for found in attempts if found is not None), None)

        rough = _least_norm(cost, cost >= 0, margins.matrix(self.working), strict[self.working] * 1.0)
        if rough is None:
            return None
        best = on_leading(ranked(rough))
        if best is None and (best := on(np.arange(plain.columns.shape[1]))) is None:
            return None
        features = ranked(best)
        if len(features) > _ONE_BY_ONE and (found := on_leading(features)) is not None:
            best, features = found, ranked(found)
        for feature in features[::-1] if 1 < len(features) <= _ONE_BY_ONE else []:
            if feature in features and (found := on(features[features != feature])) is not None:
                best, features = found, ranked(found)
        return best

    def _solve(self, margins: Margins, floor: np.ndarray, programme: Programme) -> np.ndarray | None:
        """Run the programme on more and more margins, until none is below its `floor`."""
        while True:
            beta = programme(margins.matrix(self.working), floor[self.working])
            if beta is None:
                return None
            slack = margins(beta) - floor
            slack[self.working] = 0
            # Any gap will do where a floor is 1: it only fixes the scale.
            violated = np.flatnonzero(slack < np.where(floor > 0, -0.999, _NEGATIVE * max(1, abs(beta).max())))
            if not len(violated):
                return beta
            self.working = np.r_[self.working, self._worst(violated, slack[violated])]

    def _worst(self, violated: np.ndarray, slack: np.ndarray) -> np.ndarray:
        """Equal margins are nearly always copies of one row, and one copy is enough."""
        return violated[np.unique(slack, return_index=True)[1][: self.batch]]


def _in_unit_cube(gain: np.ndarray, matrix: np.ndarray, floor: np.ndarray) -> np.ndarray | None:
    """Maximise `gain @ beta` subject to `matrix @ beta >= floor`."""
    found = linprog(-gain, -matrix, -floor, bounds=(-1, 1), options=_HIGHS)
    return found.x if found.success else None


def _least_norm(cost: np.ndarray, allowed: np.ndarray, matrix: np.ndarray, floor: np.ndarray) -> np.ndarray | None:
    """Minimise `cost @ abs(beta)` likewise, with only the `allowed` entries other than 0."""
    if not allowed.any():
        return None
    matrix, beta = matrix[:, allowed], np.zeros(len(allowed))
    found = linprog(np.tile(cost[allowed], 2), np.c_[-matrix, matrix], -floor, options=_HIGHS)
    if not found.success:
        return None
    beta[allowed] = np.subtract(*found.x.reshape(2, -1))
    return beta
