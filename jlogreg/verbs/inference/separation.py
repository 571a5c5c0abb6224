"""`separation`: whether maximum likelihood has no finite answer, and why."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from jlogreg.boundary import limits
from jlogreg.boundary.assemble import Schema, Task, read_data
from jlogreg.boundary.keywords import read_keywords, takes_model
from jlogreg.boundary.precision import call_in
from jlogreg.boundary.types import PerRow, Table
from jlogreg.verbs.inference.cone import Cone, Margins
from jlogreg.verbs.inference.coordinates import Coordinates, principal_axes, sharing_of
from jlogreg.verbs.inference.linear_map import dense_columns
from jlogreg.verbs.results import display

_ROUNDING = 1e-11


@dataclass(frozen=True, eq=False, repr=False)
class Separation(display.Printed):
    """The result of `jl.separation`. It is true if the classes are separated.

    Attributes:
        separated: Whether some direction improves the fit of some rows for ever, and worsens that of none.
        complete: Whether it tells every row's class from every other class. If not, separation is quasi-complete.
        direction: Such a direction, shaped like `Fit.coef`, with a largest entry of size 1; zeros if there is none.
        intercept: Its intercept, shaped like `Fit.intercept`.
        rows: Marks the rows whose fit improves for ever. With two classes, they are predicted perfectly.
    """

    separated: bool
    complete: bool
    direction: np.ndarray
    intercept: np.ndarray
    rows: np.ndarray
    schema: Schema

    @property
    def kind(self) -> str:
        """One of "none", "quasi-complete" and "complete"."""
        return "complete" if self.complete else "quasi-complete" if self.separated else "none"

    @property
    def features(self) -> tuple[Any, ...]:
        """The features that the direction uses: names if X was a frame, else numbers of columns."""
        names = self.schema.feature_names
        return tuple(j if names is None else names[j] for j in self._used.tolist())

    @property
    def message(self) -> str:
        if not self.separated:
            return "The classes are not separated, so maximum likelihood has a finite answer."
        labels = display.feature_labels(self.schema, self.direction.shape[-1])
        cause = listed([labels[j] for j in self._used]) or "the intercept alone"
        return (
            f"The classes are {self.kind}ly separated by {cause}: "
            f"the fit of {self.rows.sum():,} of the {len(self.rows):,} rows improves without end as the weights grow."
        )

    def to_frame(self, backend: str = "pandas") -> Any:
        """The direction, with a row for each feature that it uses."""
        return display.to_frame(self._columns(), backend)

    def __bool__(self) -> bool:
        return self.separated

    def _table(self) -> tuple[str, display.Columns, list[str]]:
        return self.message, self._columns() if self.features else {}, []

    @property
    def _used(self) -> np.ndarray:
        return np.flatnonzero(np.atleast_2d(self.direction).any(0))

    def _columns(self) -> dict[str, Any]:
        labels = np.array(display.feature_labels(self.schema, self.direction.shape[-1]), str)[self._used]
        values = self.direction[..., self._used].ravel()
        if self.direction.ndim == 1:
            return {"feature": labels, "direction": values}
        classes = self.schema.classes.array()
        return {"class": classes.repeat(len(labels)), "feature": np.tile(labels, len(classes)), "direction": values}


@takes_model
def separation(X: Table, y: PerRow, **model: Any) -> Separation:
    """Find out, by linear programming, whether the classes are completely or quasi-completely separated.

    It is a fact about the data and the unpenalised model. Of the model keywords, only `multiclass`, `classes`,
    `fit_intercept` and weights of 0 bear on it.

    Args:
        X, y: As in `fit`.

    Returns:
        A `Separation`, which is true if they are, and names the features.

    Raises:
        ValueError, TypeError: On bad input, and under a transformation.

    >>> found = separation([[0.0, 5.0], [1.0, 2.0], [2.0, 3.0], [3.0, 4.0]], [0, 0, 1, 1])
    >>> found.kind, found.features
    ('complete', (0,))
    """
    keywords = read_keywords(model)
    with call_in() as call:
        if not call.plain:
            raise TypeError("separation needs known data: call it outside jit, grad and vmap.")
        task = read_data(X, y, keywords, call, drop_first=True)
        return separation_of(task, bool(keywords.fit_intercept))


def separation_of(task: Task, intercept: bool) -> Separation:
    schema, sharing = task.schema, sharing_of(task.problem, intercept)
    targets, live = np.asarray(task.problem.targets), np.asarray(task.problem.weights) > 0
    present = (np.r_[targets < 1, targets > 0] if len(targets) == 1 else targets > 0) & live
    width = task.problem.design.features + 1
    size, constraints = sharing.slopes.shape[1] * width, int(present.sum()) * len(sharing.slopes)
    # SciPy and HiGHS hold several copies of the working rows.
    limits.check_size("The linear programme", (16, min(constraints, 8 * size), size), "Use fewer columns or classes.")
    limits.check_size("The margins", (8, constraints), "Use fewer rows or classes.")
    columns = dense_columns(task.problem.design)
    axes = principal_axes(columns, live, intercept)
    coordinates = Coordinates.of(task, columns, sharing, axes.mean, np.diag(axes.inverse_lengths))
    margins = Margins.of(coordinates, present, schema.multiclass)
    cone, strict = Cone(margins), np.ones(len(margins.rows), bool)
    direction = cone.simplest(strict)  # Complete separation has a sparse proof, which is the quickest to find.
    if direction is None:
        orthogonal = Coordinates.of(task, columns, sharing, axes.mean, axes.whitening(_ROUNDING))
        widest, strict = cone.widest(orthogonal)
        direction = cone.simplest(strict) if strict.any() and not strict.all() else None
        if direction is None:  # Any gap is at the limit of precision, where only orthogonal columns can show it.
            coordinates, direction = orthogonal, widest
    coef, levels = coordinates.to_user(direction)
    if schema.multiclass == "softmax":
        coef, levels = coef - coef.mean(0), levels - levels.mean()
    largest = abs(coef).max(initial=0) or abs(levels).max() or 1
    coef, levels = coef / largest + 0.0, levels / largest + 0.0
    rows = np.bincount(margins.rows[strict], minlength=task.n_rows) > 0
    shaped = coef[0] if len(coef) == 1 else coef, levels.reshape(() if len(levels) == 1 else -1)
    return Separation(bool(strict.any()), bool(strict.all()), *shaped, rows, schema)


def listed(names: list[str], most: int = 12) -> str:
    rest = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(map(repr, names[:most])) + rest
