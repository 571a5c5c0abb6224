"""A model's free parameters as one well-conditioned vector, and the linear maps from it to scores and to weights."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from jlogreg.boundary.assemble import Task
from jlogreg.problem.objective import Problem
from jlogreg.verbs.inference.linear_map import LinearMap, Sharing


def sharing_of(problem: Problem, intercept: bool, shift_free: bool = False, shift_penalised: bool = False) -> Sharing:
    """A loss that is `shift_free` sees only differences between scores. A penalty may still see their common shift."""
    scores = problem.n_scores
    levels = slopes = coef = np.eye(scores)
    if problem.ordinal:
        slopes, coef = -np.ones((scores, 1)), np.ones((1, 1))
    elif shift_free:
        levels = slopes = coef = (levels - 1 / scores)[:, 1:]
        if shift_penalised:
            slopes, coef = np.c_[slopes, np.zeros(scores)], np.c_[coef, np.ones(scores)]
    return Sharing(levels if intercept else levels[:, :0], slopes, coef)


class Axes(NamedTuple):
    """The principal axes of the columns, once each is centred and has length 1."""

    mean: np.ndarray
    lengths: np.ndarray  # 0 for a constant column.
    sizes: np.ndarray  # Descending.
    directions: np.ndarray  # (axes, p)

    @property
    def inverse_lengths(self) -> np.ndarray:
        return np.divide(1, self.lengths, out=np.zeros_like(self.lengths), where=self.lengths > 0)

    def whitening(self, least: float) -> np.ndarray:
        """`(p, rank)`: it makes the columns orthogonal, and drops the axes that are smaller than `least`."""
        kept = self.sizes > least
        return self.inverse_lengths[:, None] * self.directions[kept].T / self.sizes[kept]

    def dependent(self, least: float) -> np.ndarray:
        """The columns that take part in a linear dependence, to within `least` of their length."""
        if len(self.sizes) < len(self.lengths):
            return np.flatnonzero((self.directions[self.sizes > least] ** 2).sum(0) < 1 - 1e-10)
        return np.flatnonzero((self.directions[self.sizes <= least] ** 2).sum(0) > max(1e-10, 100 * least**2))


def row_lengths(columns: np.ndarray) -> np.ndarray:
    return np.sqrt(1 + np.einsum("np,np->n", columns, columns))


def principal_axes(columns: np.ndarray, live: np.ndarray, intercept: bool) -> Axes:
    # Scaling rows changes no rank, and keeps one outlier from making all its columns look parallel.
    share = live / row_lengths(columns)
    share /= np.linalg.norm(share)
    mean = share**2 @ columns * intercept
    balanced = (columns - mean) * share[:, None]
    gram = balanced.T @ balanced
    lengths = np.sqrt(gram.diagonal())
    divisors = np.where(lengths > 0, lengths, 1)
    if len(gram) <= len(columns):
        squares, vectors = np.linalg.eigh(gram / divisors / divisors[:, None])
        if squares.min(initial=1) > 1e-8:
            return Axes(mean, lengths, np.sqrt(squares[::-1]), vectors.T[::-1])
    # The Gram matrix is much quicker, but has lost the small axes to rounding.
    _, sizes, directions = np.linalg.svd(np.linalg.qr(balanced / divisors, mode="r"), full_matrices=False)
    return Axes(mean, lengths, sizes, directions)


@dataclass(frozen=True, eq=False)
class Coordinates(LinearMap):
    """Its `columns` are `(X - centre) @ basis`."""

    centre: np.ndarray
    basis: np.ndarray

    @staticmethod
    def of(task: Task, columns: np.ndarray, sharing: Sharing, mean: np.ndarray, basis: np.ndarray) -> Coordinates:
        """`mean` and `basis` act on the design's columns."""
        centre, scale = np.asarray(task.problem.design.centre), np.asarray(task.problem.design.scale)
        return Coordinates((columns - mean) @ basis, sharing, centre + mean * scale, basis / scale[:, None])

    def to_user(self, beta: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """`coef` and `intercept` on the original columns, each with an axis over its scores."""
        levels, vectors = self.split(beta)
        vectors = vectors @ self.basis.T
        intercept = levels @ self.sharing.levels.T - vectors @ self.centre @ self.sharing.slopes.T
        return self.sharing.coef @ vectors, intercept

    def from_user(self, coef: np.ndarray, intercept: np.ndarray) -> np.ndarray:
        vectors = np.linalg.pinv(self.sharing.coef) @ np.atleast_2d(coef)
        levels = np.linalg.pinv(self.sharing.levels) @ (intercept + self.sharing.slopes @ vectors @ self.centre)
        units = abs(self.basis).max(1, initial=0)
        return np.r_[levels, np.linalg.solve(self.basis / units[:, None], (vectors / units).T).T.ravel()]
