"""Tests of several terms at once, and the evidence that one model lies within another."""

import hashlib
from dataclasses import dataclass
from typing import Any

import numpy as np
lazy from scipy import special

from jlogreg.verbs.inference.surface import Surface
from jlogreg.verbs.results import display


@dataclass(frozen=True, eq=False, repr=False)
class ChiSquared(display.Printed):
    """A test's `statistic`, its degrees of freedom `df`, and its `p`.

    If the covariance behind it has only `dof` degrees of freedom, `p` comes from Hotelling's T-squared instead.
    """

    name: str
    statistic: float
    df: int
    dof: float = np.inf

    @property
    def p(self) -> float:
        if np.isinf(self.dof):
            return float(special.chdtrc(self.df, self.statistic))
        left = self.dof - self.df + 1
        return float(special.fdtrc(self.df, left, self.statistic * left / (self.dof * self.df)))

    def to_frame(self, backend: str = "pandas") -> Any:
        """One row."""
        return display.to_frame(self._columns(), backend)

    def _table(self) -> tuple[str, display.Columns, list[str]]:
        return self.name, self._columns(), []

    def _columns(self) -> dict[str, Any]:
        dof = {} if np.isinf(self.dof) else {"dof": [self.dof]}
        return {"statistic": [self.statistic], "df": [self.df], **dof, "p": [self.p]}


@dataclass(frozen=True, eq=False)
class Span:
    """Enough of a model's data to tell whether it is nested in another, however either has named or coded its columns.

    One arbitrary vector is projected on the columns. A larger model's remainder is orthogonal to all that it spans,
    and so to the projection of any model within it; to that of any other model it almost surely is not.
    """

    digest: str  # Of the labels and the weights.
    projection: np.ndarray
    offset: np.ndarray | None

    @staticmethod
    def of(surface: Surface) -> Span:
        problem, live = surface.problem, surface.weights > 0
        columns = surface.coordinates.columns[live]
        columns = np.c_[columns, np.ones(len(columns))] if surface.coordinates.n_levels else columns
        projection = columns @ np.linalg.solve(columns.T @ columns, _arbitrary(len(columns)) @ columns)
        data = np.r_[np.asarray(problem.targets), surface.weights[None]][:, live]
        offset = None if problem.offset is None else np.asarray(problem.offset)[:, live]
        return Span(hashlib.sha256(data.tobytes()).hexdigest(), projection, offset)

    def contains(self, other: Span) -> bool:
        remainder = _arbitrary(len(self.projection)) - self.projection
        moved = np.atleast_2d(
            (0 if self.offset is None else self.offset) - (0 if other.offset is None else other.offset)
        )
        # What is left of a vector outside the span is about as large as that part of it, whatever the number of rows.
        return bool(abs(remainder @ other.projection) < 1e-4) and bool(
            (abs((moved * remainder).sum(1)) <= 1e-6 * np.linalg.norm(moved, axis=1)).all()
        )


def _arbitrary(rows: int) -> np.ndarray:
    # The legacy stream never changes, so saved results stay comparable. The seed is one that no user's X comes from.
    return np.random.RandomState(0x6A6C6F67).standard_normal(rows)
