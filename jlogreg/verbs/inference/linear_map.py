"""The design as a dense NumPy map from a vector of free parameters to the scores."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import combinations_with_replacement
from typing import NamedTuple

import jax
import numpy as np
lazy from scipy import sparse

from jlogreg._compiled.cache import compiled
from jlogreg.boundary import limits
from jlogreg.problem.design import Design
from jlogreg.verbs.inference.linear_algebra import matmul

_BLOCK = 64  # Columns in one compiled call. A sparse design needs working memory for each.


def column_blocks(design: Design, features: np.ndarray) -> Iterator[np.ndarray]:
    """The centred and scaled columns of some features, a few at a time."""
    size, in_numpy = min(design.features, _BLOCK) or 1, isinstance(design.scale, np.ndarray)
    for start in range(0, len(features), size):
        index = features.take(np.arange(start, start + size), mode="clip")
        block = design.columns(index) if design.storage == "dense" and in_numpy else _columns(design, index)
        yield np.asarray(block, float)[:, : len(features) - start]


def dense_columns(design: Design, features: np.ndarray | None = None) -> np.ndarray:
    """Those columns, or all, as `(n, p)`."""
    features = np.arange(design.features) if features is None else features
    limits.check_size("A dense copy of X", (design.shape[0], len(features)), "Use fewer columns.")
    columns, start = np.empty((design.shape[0], len(features))), 0
    for block in column_blocks(design, features):
        columns[:, start : (start := start + block.shape[1])] = block
    return columns


@compiled
def _columns(design: Design, index: jax.Array) -> jax.Array:
    return design.columns(index)


class Sharing(NamedTuple):
    """How a row's `m` scores are made of free intercepts and of free vectors of weights."""

    levels: np.ndarray  # (m, free intercepts)
    slopes: np.ndarray  # (m, free vectors)
    coef: np.ndarray  # (rows of `coef`, free vectors)


@dataclass(frozen=True, eq=False)
class LinearMap:
    """A point `beta` holds the free intercepts, then each free vector of weights on `columns`."""

    columns: np.ndarray
    sharing: Sharing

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

    def rmatvec(self, by_score: np.ndarray) -> np.ndarray:
        """The transpose of `scores`."""
        vectors = self.sharing.slopes.T @ by_score @ self.columns
        return np.r_[by_score.sum(1) @ self.sharing.levels, vectors.ravel()]

    def rmatvec_by_group(self, by_score: np.ndarray, rows: np.ndarray, groups: np.ndarray) -> np.ndarray:
        """`(groups, size)`. Column `i` of `by_score` belongs to the row `rows[i]` and is added to `groups[i]`."""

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
        matrix[:first, first:] = levels.T @ matmul(half.reshape(-1, len(self.columns)), self.columns).reshape(
            len(levels), count * width
        )
        matrix[first:, :first] = matrix[:first, first:].T
        parts = [slice(first + c * width, first + (c + 1) * width) for c in range(count)]
        for b, c in combinations_with_replacement(range(count), 2):
            block = matmul((self.columns * inner[b, c, :, None]).T, self.columns) if inner[b, c].any() else 0
            matrix[parts[b], parts[c]] = matrix[parts[c], parts[b]] = block
        return matrix

    def score_covariance(self, cov: np.ndarray) -> np.ndarray:
        """The transpose of `gram`: `(m, m, n)`, from a covariance of `beta`."""
        (levels, slopes, _), first = self.sharing, self.n_levels
        count, width = slopes.shape[1], self.columns.shape[1]
        mixed = matmul(cov[:first, first:].reshape(first * count, width), self.columns.T)
        mixed = _between(levels, mixed.reshape(first, count, len(self.columns)), slopes)
        blocks = cov[first:, first:].reshape(count, width, count, width).transpose(0, 2, 1, 3)
        inner = np.empty((count, count, len(self.columns)))
        for b, c in combinations_with_replacement(range(count), 2):
            inner[b, c] = inner[c, b] = np.einsum("np,np->n", matmul(self.columns, blocks[b, c]), self.columns)
        of_slopes = _between(slopes, inner, slopes)
        return (levels @ cov[:first, :first] @ levels.T)[..., None] + mixed + mixed.swapaxes(0, 1) + of_slopes


def _between(left: np.ndarray, by_row: np.ndarray, right: np.ndarray) -> np.ndarray:
    """`left @ matrix @ right.T` for each matrix along the last axis."""
    return (left @ (right @ by_row).swapaxes(0, 1)).swapaxes(0, 1)
