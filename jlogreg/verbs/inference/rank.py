"""Whether the data determine the unpenalised weights: those of all rows, and those of a resample."""

from dataclasses import replace
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jlogreg._compiled.cache import compiled
from jlogreg.boundary.assemble import Task
from jlogreg.problem.objective import Problem
from jlogreg.verbs.inference.coordinates import Axes, principal_axes, row_lengths
from jlogreg.verbs.inference.linear_map import dense_columns
from jlogreg.verbs.inference.separation import listed
from jlogreg.verbs.results import display

COLLINEAR = 1e-7  # A share of a column's length: float32's rounding.
_NOTHING_LEFT = 1e-10  # A share of a direction's sum of squares.


def independent_columns(task: Task, features: np.ndarray, intercept: bool) -> tuple[np.ndarray, Axes]:
    """The dense columns of some features and their principal axes. It refuses them if they are collinear."""
    live = np.asarray(task.problem.weights) > 0
    if len(features) + intercept > live.sum():
        raise ValueError(
            f"X has {len(features):,} columns but only {live.sum():,} rows of positive weight, so the columns are "
            "collinear and their weights cannot be told apart. Use fewer columns, or a finite C."
        )
    columns = dense_columns(task.problem.design, features)
    axes = principal_axes(columns, live, intercept)
    refuse_collinear(task, axes, COLLINEAR, features)
    return columns, axes


def refuse_collinear(task: Task, axes: Axes, least: float, features: np.ndarray | None = None) -> None:
    labels = display.feature_labels(task.schema, task.problem.design.features)
    labels = labels if features is None else [labels[j] for j in features]
    constant = [labels[j] for j in np.flatnonzero(axes.lengths <= 1e-14 * abs(axes.mean))]
    if constant:
        raise ValueError(
            f"X has constant columns, which are collinear with the intercept or are all 0: {listed(constant)}. "
            "Drop them; to keep a column of ones of your own, pass fit_intercept=False."
        )
    dependent = [labels[j] for j in axes.dependent(least)]
    if dependent:
        raise ValueError(
            f"X has collinear columns: {listed(dependent)}. To within {least:g} of its spread, one is a linear "
            "function of the others, so their weights cannot be told apart and have no standard errors. "
            "Drop one (of dummy columns, the reference level's), or replace it by its difference from the others."
        )


class FreeColumns(NamedTuple):
    """An orthonormal basis of the columns that no penalty holds, at some of the Cs."""

    basis: np.ndarray  # (n, columns)
    applies: np.ndarray  # Marks those Cs.

    def lost_in(self, shares: np.ndarray) -> np.ndarray:
        """Whether the rows that each resample drew leave some weight undetermined, as when they lack a rare level."""
        return np.logical_and.outer([self._lacks_a_direction(drawn) for drawn in shares], self.applies)

    def _lacks_a_direction(self, drawn: np.ndarray) -> bool:
        absent = self.basis[np.flatnonzero(drawn == 0)]
        try:
            np.linalg.cholesky((1 - _NOTHING_LEFT) * np.eye(absent.shape[1]) - absent.T @ absent)
        except np.linalg.LinAlgError:
            return True
        return False


def free_columns(task: Task, Cs: np.ndarray, intercept: bool) -> list[FreeColumns]:
    """At `C = inf` all are free, and elsewhere those with a factor of 0. It refuses them if they are collinear."""
    problem, found = task.problem, []
    by_feature = (
        problem.penalty.builtin and problem.penalty.separable and any(map(np.ndim, jax.tree.leaves(problem.penalty)))
    )
    exempt = np.flatnonzero(_exempt(problem.first_part())) if by_feature and np.isfinite(Cs).any() else np.arange(0)
    for features, applies in (np.arange(problem.design.features), np.isinf(Cs)), (exempt, np.isfinite(Cs)):
        if len(features) and applies.any():
            columns, axes = independent_columns(task, features, intercept)
            whole = np.c_[(columns - axes.mean) @ axes.whitening(0), np.ones((len(columns), int(intercept)))]
            shares = (np.asarray(problem.weights) > 0) / row_lengths(columns)
            found.append(FreeColumns(np.linalg.qr(whole * shares[:, None])[0], applies))
    return found


@compiled
def _exempt(problem: Problem) -> Array:
    problem = replace(problem, bounds=None).prepared().at(jnp.ones((), problem.dtype))
    ones = jnp.ones(problem.theta_shape, problem.dtype)
    free = problem.penalty_diagonal() == 0
    return (free if problem.smooth else free & problem.nonsmooth.unaffected(ones)).all(0)[: problem.design.features]
