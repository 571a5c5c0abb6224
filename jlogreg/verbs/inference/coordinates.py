"""A model's free parameters as one well-conditioned vector, and the linear maps from it to scores and to weights."""

from dataclasses import dataclass
from itertools import combinations_with_replacement
from typing import NamedTuple

import jax
import numpy as np

from jlogreg.boundary import limits
from jlogreg.boundary.assemble import Task
from jlogreg.problem.design import Design

_BLOCK = 64


class Sharing(NamedTuple):
    """How a row's `m` scores are made of free intercepts and of free vectors of weights."""

    levels: np.ndarray  # (m, free intercepts)
    slopes: np.ndarray  # (m, free vectors)
    coef: np.ndarray  # (rows of `coef`, free vectors)


def sharing_of(task: Task, intercept: bool, shift_free: bool = False, shift_penalised: bool = False) -> Sharing:
    """A loss that is `shift_free` sees only differences between scores. A penalty may still see their common shift."""
    scores = task.problem.n_scores
    levels = slopes = coef = np.eye(scores)
    if task.schema.multiclass == "ordinal":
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


def dense_columns(task: Task, features: np.ndarray | None = None) -> np.ndarray:
    """The design's centred and scaled features, or some of them, as `(n, p)`."""
    design = task.problem.design
    features = np.arange(design.features) if features is None else features
    limits.check_size("A dense copy of X", (design.shape[0], len(features)), "Use fewer columns.")
    columns, step = np.empty((design.shape[0], len(features))), min(len(features), _BLOCK) or 1
    for start in range(0, len(features), step):  # A sparse design needs working memory for each column.
        start = min(start, len(features) - step)
        columns[:, start : start + step] = _columns(design, features[start : start + step])
    return columns


@jax.jit
def _columns(design: Design, index: jax.Array) -> jax.Array:
    return design.columns(index)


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
class Coordinates:
    """A point `beta` holds the free intercepts, then each free vector of weights on `columns`."""

    columns: np.ndarray  # (X - centre) @ basis
    centre: np.ndarray
    basis: np.ndarray
    sharing: Sharing

    @staticmethod
    def of(task: Task, columns: np.ndarray, sharing: Sharing, mean: np.ndarray, basis: np.ndarray) -> "Coordinates":
        """`mean` and `basis` act on the design's columns."""
        centre, scale = np.asarray(task.problem.design.centre), np.asarray(task.problem.design.scale)
        return Coordinates((columns - mean) @ basis, centre + mean * scale, basis / scale[:, None], sharing)

    @property
    def n_levels(self) -> int:
        return self.sharing.levels.shape[1]

    @property
    def size(self) -> int:
        return self.n_levels + self.sharing.slopes.shape[1] * self.columns.shape[1]

    def split(self, beta: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Like the other maps from `beta`, it accepts leading axes."""
        shape = (*beta.shape[:-1], self.sharing.slopes.shape[1], self.columns.shape[1])
        return beta[..., : self.n_levels], beta[..., self.n_levels :].reshape(shape)

    def scores(self, beta: np.ndarray) -> np.ndarray:
        """`(m, n)`, without the offset."""
        levels, vectors = self.split(beta)
        return (self.sharing.levels @ levels)[:, None] + self.sharing.slopes @ (vectors @ self.columns.T)

    def pull_back(self, by_score: np.ndarray) -> np.ndarray:
        """The transpose of `scores`."""
        vectors = self.sharing.slopes.T @ by_score @ self.columns
        return np.r_[by_score.sum(1) @ self.sharing.levels, vectors.ravel()]

    def pull_back_by_group(self, by_score: np.ndarray, rows: np.ndarray, groups: np.ndarray) -> np.ndarray:
        """`(groups, size)`. Column `i` of `by_score` belongs to the row `rows[i]` and is added to `groups[i]`."""
        from scipy import sparse

        def summing(values: np.ndarray) -> sparse.csr_array:
            return sparse.csr_array((values, (groups, rows)), shape=(groups.max() + 1, len(self.columns)))

        levels = [np.bincount(groups, values) for values in self.sharing.levels.T @ by_score]
        return np.column_stack([*levels, *(summing(row) @ self.columns for row in self.sharing.slopes.T @ by_score)])

    def gram(self, by_pair: np.ndarray) -> np.ndarray:
        """The matrix in `beta` that a symmetric `(m, m, n)` matrix in each row's scores amounts to."""
        (levels, slopes, _), width = self.sharing, self.columns.shape[1]
        count, first = slopes.shape[1], self.n_levels
        half, inner = slopes.T @ by_pair, _between(slopes.T, by_pair, slopes.T)
        matrix = np.empty((self.size, self.size))
        matrix[:first, :first] = levels.T @ by_pair.sum(-1) @ levels
        matrix[:first, first:] = levels.T @ (half @ self.columns).reshape(len(levels), count * width)
        matrix[first:, :first] = matrix[:first, first:].T
        parts = [slice(first + c * width, first + (c + 1) * width) for c in range(count)]
        for b, c in combinations_with_replacement(range(count), 2):
            block = (self.columns * inner[b, c, :, None]).T @ self.columns
            matrix[parts[b], parts[c]] = matrix[parts[c], parts[b]] = block
        return matrix

    def score_covariance(self, cov: np.ndarray) -> np.ndarray:
        """The transpose of `gram`: `(m, m, n)`, from a covariance of `beta`."""
        (levels, slopes, _), first = self.sharing, self.n_levels
        count, width = slopes.shape[1], self.columns.shape[1]
        mixed = cov[:first, first:].reshape(first, count, width) @ self.columns.T
        mixed = _between(levels, mixed, slopes)
        blocks = cov[first:, first:].reshape(count, width, count, width).transpose(0, 2, 1, 3)
        inner = np.array([[np.einsum("np,np->n", self.columns @ one, self.columns) for one in row] for row in blocks])
        of_slopes = _between(slopes, inner, slopes)
        return (levels @ cov[:first, :first] @ levels.T)[..., None] + mixed + mixed.swapaxes(0, 1) + of_slopes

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


def _between(left: np.ndarray, by_row: np.ndarray, right: np.ndarray) -> np.ndarray:
    """`left @ matrix @ right.T` for each matrix along the last axis."""
    return (left @ (right @ by_row).swapaxes(0, 1)).swapaxes(0, 1)
