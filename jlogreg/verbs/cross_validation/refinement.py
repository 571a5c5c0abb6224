"""Which rows of an approximate leave-one-out to refit, so that the choice of C can be relied on.

A step's error is taken to be some share of what the step does to the row's score. That share starts at 1, and is then
measured on the rows that were refitted. Rows are refitted, the most doubtful first, while the chosen C is in doubt or
another could yet beat it.
"""

from collections.abc import Iterator

import numpy as np

_TOLERANCE = 0.015  # Of a mean score. The errors of two Cs together then stay within 3%.
_LEAST_ROWS = 8  # In a round of refits.


class Ledger:
    """Each row's score at each C, `(rows, Cs)`, and what is known of its error. Refits are written into it.

    The errors are measured in the model's own loss, since a metric such as the error rate hardly ever shows one.
    """

    def __init__(self, weights: np.ndarray, count: int) -> None:
        self.shares, shape = weights / weights.sum(), (len(weights), count)
        self.scores, self.fitted, self.doubt = np.full((3, *shape), np.nan)
        self.losses, self.loss_doubt = np.full((2, *shape), np.nan)
        self.round = np.zeros(shape, np.int32)  # In which the row was refitted, or 0.

    def approximate(self, index: int, scores: np.ndarray, losses: np.ndarray) -> None:
        """Each holds the rows' values after no step, one step and two steps."""
        self.fitted[:, index], self.scores[:, index], self.losses[:, index] = *scores[:2], losses[1]
        for doubt, values in (self.doubt, scores), (self.loss_doubt, losses):
            doubt[:, index] = np.fmax(abs(values[1] - values[0]), abs(values[2] - values[0]) / 2)
        # A row may cross a step of the metric, such as the boundary between classes, that its own step falls short of.
        rate = np.nansum(self.shares * abs(scores[1])) / max(np.nansum(self.shares * abs(losses[1])), 1e-300)
        self.doubt[:, index] = np.fmax(self.doubt[:, index], rate * self.loss_doubt[:, index])

    def refitted(self, row: int, solved: np.ndarray, scores: np.ndarray, losses: np.ndarray, number: int) -> None:
        self.scores[row, solved], self.round[row, solved] = scores[solved], number
        self.losses[row, solved] -= losses[solved]  # From here on it holds the approximation's error.

    def trusted(self) -> np.ndarray:
        """Marks the Cs whose mean score is estimated to be within the tolerance."""
        mean = self.shares @ self.scores
        return np.isfinite(mean) & (self._errors() <= _TOLERANCE * abs(mean))

    def open_Cs(self, usable: np.ndarray, chosen: list[int]) -> np.ndarray:
        """Marks the Cs that need more refits."""
        mean, pending = self.shares @ self.scores, self.round == 0
        best = mean[usable & np.isfinite(mean)].min(initial=np.inf)
        # A row is not fitted better without itself.
        floor = self.shares @ np.where(pending, np.fmin(self.fitted, self.scores), self.scores)
        rivals = np.fmax(mean - self._errors(), floor) < best
        return usable & pending.any(0) & ~self.trusted() & (rivals | np.isin(np.arange(len(mean)), chosen))

    def most_doubtful(self, Cs: np.ndarray) -> np.ndarray:
        """The rows to refit next, for the Cs that are marked."""
        pending = self.round[:, Cs] == 0
        need = np.zeros(len(pending))
        for doubt in self.doubt, self.loss_doubt:
            weighted = np.where(pending, self.shares[:, None] * doubt[:, Cs], 0)
            need += (weighted / (np.nansum(weighted, 0) + np.finfo(float).tiny)).sum(1)
        rows = np.flatnonzero(pending.any(1))
        rows = rows[np.argsort(-np.nan_to_num(need[rows], nan=np.inf), kind="stable")]
        return rows[: max(_LEAST_ROWS, (len(pending) - len(rows)) // 2)]

    def _errors(self) -> np.ndarray:
        """A cautious estimate of the error of each C's mean: its bias, and twice the noise."""
        doubt = np.where(self.round == 0, self.shares[:, None] * self.doubt, 0)
        bias, noise = np.array(list(self._shares_of_doubt())).T
        return bias * doubt.sum(0) + 2 * noise * np.sqrt((doubt**2).sum(0))

    def _shares_of_doubt(self) -> Iterator[tuple[float, float]]:
        for rounds, errors, doubt in zip(self.round.T, self.losses.T, self.loss_doubt.T, strict=True):
            # The first rows are the wildest, and say least about those that remain.
            recent = (rounds >= max(int(rounds.max()) - 1, 1)) & np.isfinite(errors + doubt) & (doubt > 0)
            if recent.sum() < _LEAST_ROWS / 2:
                yield 1.0, 0.0
                continue
            errors, doubt = self.shares[recent] * errors[recent], self.shares[recent] * doubt[recent]
            spread = np.linalg.norm(errors)
            yield (abs(errors.sum()) + 2 * spread) / doubt.sum(), spread / np.linalg.norm(doubt)
