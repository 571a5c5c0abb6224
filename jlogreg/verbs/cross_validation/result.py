"""The result of `cross_validate`, and the rules that choose a C from it."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from jlogreg.verbs.results import display
from jlogreg.verbs.results.fit import Fit


class GridEdgeWarning(UserWarning):
    """The best C is the smallest or the largest that was tried, so a better one may lie beyond."""


def choose(costs: np.ndarray, errors: np.ndarray, Cs: np.ndarray) -> tuple[int, int]:
    """The position of the smallest C of least cost, and of the smallest within one standard error of that."""

    def smallest_C(allowed: np.ndarray) -> int:
        return int(np.flatnonzero(allowed)[Cs[allowed].argmin()])

    best = smallest_C(costs <= costs.min() + np.nan_to_num(8 * np.spacing(abs(costs.min()))))
    return best, smallest_C(costs <= costs[best] + np.nan_to_num(errors[best]))


@dataclass(frozen=True, eq=False, repr=False)
class CrossValidation(display.Printed):
    """Held-out scores for each C, in the order given, and the path on all rows.

    Attributes:
        scores: `(folds, Cs)`. With "approx_loo" each row is a fold, and is NaN if its weight is 0.
        converged: `(folds, Cs)`: whether the fit behind each score was verified.
        fold_ids: The id of each row of `scores`, ascending.
        mean, standard_error: Of the scores at each C, a fold counting by its weight.
        training: The same metric for `path` on the rows that it was fitted on.
        out_of_fold: On request, `decision_function` of each row from a fit that held it out, after an axis over
            the Cs; NaN for a row that was never held out. An ordinal model has a score for each threshold.
        path: The fits on all rows.
        metric, maximised: The metric's name, and whether higher is better.
        approximate: Whether this is approximate leave-one-out.
        refitted, trusted: If so, which of `scores` are exact; and the Cs whose `mean` is estimated to be within 1.5% of
            the exact one, as those of `best_C` and `best_C_1se` are. Otherwise None.
        flat_edge: The grid was the library's own, and nothing is to be gained beyond its ends.
    """

    scores: np.ndarray
    converged: np.ndarray
    fold_ids: np.ndarray
    mean: np.ndarray
    standard_error: np.ndarray
    training: np.ndarray
    out_of_fold: np.ndarray | None
    path: Fit
    metric: str
    maximised: bool
    approximate: bool
    refitted: np.ndarray | None = None
    trusted: np.ndarray | None = None
    flat_edge: bool = False

    @property
    def Cs(self) -> np.ndarray:
        return self.path.C

    @property
    def verified(self) -> np.ndarray:
        """Marks the Cs at which every fit converged. Only they are chosen from, unless there is none."""
        return self.converged.all(0) & self.path.converged

    @property
    def best_index(self) -> int:
        """The position of `best_C` in `Cs`."""
        return choose(self._costs(), self.standard_error, self.Cs)[0]

    @property
    def best_index_1se(self) -> int:
        """The position of `best_C_1se` in `Cs`."""
        return choose(self._costs(), self.standard_error, self.Cs)[1]

    @property
    def best_C(self) -> float:
        """The C of the best mean score; of several, the smallest."""
        return float(self.Cs[self.best_index])

    @property
    def best_C_1se(self) -> float:
        """The smallest C whose mean score is within one standard error of the best."""
        return float(self.Cs[self.best_index_1se])

    @property
    def best(self) -> Fit:
        """The fit on all rows at `best_C`."""
        return self.path[self.best_index]

    @property
    def best_1se(self) -> Fit:
        """The fit on all rows at `best_C_1se`."""
        return self.path[self.best_index_1se]

    @property
    def title(self) -> str:
        """What was done, in a few words."""
        if self.approximate:
            return "Approximate leave-one-out"
        return f"{len(self.scores):,}-fold cross-validation" if len(self.scores) > 1 else "One held-out part"

    @property
    def edge_note(self) -> str:
        """Why the grid may be too short, or nothing."""
        low, high, best = self.Cs.min(), self.Cs.max(), self.Cs[self.best_index]
        if self.flat_edge or low == high or low < best < high or np.isinf(best):
            return ""
        cure = "Try larger Cs" if best == high else "Try smaller Cs, unless the features are of no use"
        end = "largest" if best == high else "smallest"
        return f"The best C, {best:.3g}, is the {end} tried: a better one may lie beyond the edge of the grid. {cure}."

    @property
    def passed_over(self) -> str:
        """What became of the Cs at which a fit failed, or nothing."""
        if not self.verified.any():
            return "No C has a verified fit in every fold, so the choice of C rests on unconverged fits."
        failed = (~self.verified).sum()
        return (
            f"{failed} of {len(self.Cs)} Cs lack a verified fit in some fold, and cannot be chosen." if failed else ""
        )

    def to_frame(self, backend: str = "pandas") -> Any:
        """A row for each C."""
        marks = {"verified": self.verified} | ({} if self.trusted is None else {"trusted": self.trusted})
        return display.to_frame(self._columns(slice(None)) | marks, backend)

    def _costs(self) -> np.ndarray:
        usable = np.isfinite(self.mean)
        usable = usable & self.verified if (usable & self.verified).any() else usable
        return np.where(usable, -self.mean if self.maximised else self.mean, np.inf)

    def _columns(self, index: Any) -> dict[str, np.ndarray]:
        coef = self.path.coef[index]
        return {
            "C": self.Cs[index],
            "held_out": self.mean[index],
            "standard_error": self.standard_error[index],
            "training": self.training[index],
            "nonzero": np.count_nonzero(coef.reshape(len(coef), -1), axis=1),
        }

    def _table(self) -> tuple[str, dict[str, Any], list[str]]:
        title = f"{self.title} at {len(self.Cs)} Cs: {self.metric}, {'higher' if self.maximised else 'lower'} is better"
        columns = {"": ["best", "best_1se"], **self._columns([self.best_index, self.best_index_1se])}
        rough = 0 if self.trusted is None else (~self.trusted).sum()
        doubt = f"The scores of {rough} other Cs are rough: see trusted." if rough else ""
        return title, columns, [note for note in (self.edge_note, self.passed_over, doubt) if note]
