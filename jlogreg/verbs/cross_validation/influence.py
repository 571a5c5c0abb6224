"""The inverse Hessian of a fit as its rows see it, on the parameters that are free to move.

Weights that the penalty holds at 0 or at a bound are left out. Their number changes with C, so this is NumPy.
"""

from collections.abc import Callable, Iterator
from functools import lru_cache
from itertools import combinations_with_replacement
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jlogreg.boundary.limits import check_size
from jlogreg.problem.design import Design
from jlogreg.problem.objective import Parameters, Problem

CURE = "Use a count as folds, such as folds=10."
_BLOCK = 64  # Columns or directions that one compiled call handles.

Columns = Callable[[np.ndarray, np.ndarray | None], np.ndarray]


class FreePart(NamedTuple):
    """The scores as a linear function of the free parameters: score `k` moves by `columns @ change[slots[k]]`."""

    columns: np.ndarray  # (n, a)
    slots: np.ndarray  # (m, a). The last parameter is a spare, which stands for every weight that is held.
    penalty: np.ndarray  # Its Hessian.

    def inverse_hessian(self, curvature: np.ndarray) -> np.ndarray:
        """Given each row's Hessian in its scores, `(m, m, n)`."""
        total = np.pad(self.penalty, (0, 1))
        for k, j in combinations_with_replacement(range(len(self.slots)), 2):
            if curvature[k, j].any():
                gram = _product(self.columns.T * curvature[k, j], self.columns.T, trans_b=True)
                for first, second in {(k, j), (j, k)}:
                    total[np.ix_(self.slots[first], self.slots[second])] += gram
        total[-1], total[:, -1] = 0, 0
        return _inverse(total)

    def influence(self, inverse: np.ndarray) -> np.ndarray:
        """`x H^-1 x'` for each row, `(n, m, m)`."""
        m = len(self.slots)
        found = np.empty((len(self.columns), m, m))
        for k, j in combinations_with_replacement(range(m), 2):
            half = _product(inverse[np.ix_(self.slots[k], self.slots[j])].T, self.columns.T).T
            found[:, k, j] = found[:, j, k] = np.einsum("na,na->n", half, self.columns)
        return found

    def response(self, inverse: np.ndarray, slopes: np.ndarray) -> np.ndarray:
        """`X H^-1 X' slopes`, `(n, m)`."""
        gradient = np.bincount(self.slots.ravel(), (slopes @ self.columns).ravel(), len(inverse))
        return self.columns @ (inverse @ gradient)[self.slots].T


def column_reader(design: Design, count: int) -> Columns:
    """`(features, ridge) -> dense columns`, which remembers its last answer, since the next C often asks the same.

    Given the curvature of a `ridge` on those features, it returns `count` combinations of them with curvature 1.
    They are all that a ridge uses of more columns than rows.
    """

    def blocks(features: np.ndarray) -> Iterator[np.ndarray]:
        for start in range(0, len(features), _BLOCK):
            block = _columns(design, features.take(np.arange(start, start + _BLOCK), mode="clip"))
            yield np.asarray(block, float)[:count, : len(features) - start]

    @lru_cache(maxsize=1)
    def plain(features: bytes) -> np.ndarray:
        return np.concatenate([np.empty((count, 0)), *blocks(np.frombuffer(features, np.int64))], axis=1)

    @lru_cache(maxsize=1)
    def combined(features: bytes, ridge: bytes) -> np.ndarray:
        kernel, curvatures = np.zeros((count, count)), np.frombuffer(ridge, np.float32)
        for i, block in enumerate(blocks(np.frombuffer(features, np.int64))):
            kernel += (block / curvatures[i * _BLOCK : (i + 1) * _BLOCK]) @ block.T
        sizes, axes = np.linalg.eigh(kernel)
        return axes * np.sqrt(np.maximum(sizes, 0))

    def read(features: np.ndarray, ridge: np.ndarray | None) -> np.ndarray:
        key = features.astype(np.int64).tobytes()
        if ridge is None:
            return plain(key)
        unit = np.sqrt(ridge.min() * ridge.max())
        return combined(key, (ridge / unit).astype(np.float32).tobytes()) / np.sqrt(unit)

    return read


def free_part(problem: Problem, parameters: Parameters, C: Any, read_columns: Columns, count: int) -> FreePart:
    free, diagonal = (np.asarray(part) for part in _face(problem, parameters, C))
    features, m = np.flatnonzero(free.any(0)), problem.n_scores
    kinks = problem.penalty.kinks
    separable = problem.penalty.separable and (kinks is None or kinks.groups is None)
    ridged = features[(free[:, features] & (diagonal[:, features] == diagonal[0, features])).all(0)]
    ridged = ridged[diagonal[0, ridged] > 0]
    wide = separable and len(ridged) > count
    features = np.setdiff1d(features, ridged) if wide else features
    weights = int(free[:, features].sum()) + wide * count * len(free)
    levels = 0 if problem.design.empty[-1] else m
    check_size("The Hessian behind folds='approx_loo'", (8, weights + levels, weights + levels), CURE)
    check_size("The columns behind folds='approx_loo'", (4, count, len(features) + wide * count), CURE)

    columns = [read_columns(features, None)]
    penalty = None if separable else _coupled_penalty(problem, parameters, C, free)
    if wide:
        columns.append(read_columns(ridged, diagonal[0, ridged].astype(float)))
    free, diagonal = (
        np.pad(part[:, features], ((0, 0), (0, wide * count)), constant_values=1) for part in (free, diagonal)
    )
    slots = np.where(free, free.cumsum().reshape(free.shape) - 1, weights + levels)
    # An ordinal model's scores share their weights, whose sign makes no difference here.
    slots = np.broadcast_to(slots, (m, slots.shape[1]))
    if levels:
        columns, slots = [*columns, np.ones((count, 1))], np.column_stack([slots, weights + np.arange(m)])
    penalty = np.diag(diagonal[free].astype(float)) if penalty is None else penalty
    return FreePart(np.concatenate(columns, axis=1), slots, np.pad(penalty, (0, levels)))


def _coupled_penalty(problem: Problem, parameters: Parameters, C: Any, free: np.ndarray) -> np.ndarray:
    entries = np.flatnonzero(free)
    hessian = np.empty((len(entries), len(entries)))
    for start in range(0, len(entries), _BLOCK):
        some = entries.take(np.arange(start, start + _BLOCK), mode="clip")
        products = np.asarray(_penalty_columns(problem, parameters, C, some))
        hessian[start : start + _BLOCK] = products[: len(entries) - start, free]
    return hessian


def _product(first: np.ndarray, second: np.ndarray, trans_b: bool = False) -> np.ndarray:
    """By SciPy's BLAS, like `_inverse`. Taking turns with NumPy's, their idle threads make both ten times slower."""
    from scipy.linalg import blas

    return blas.dgemm(1.0, first, second, trans_b=trans_b)


def _inverse(hessian: np.ndarray) -> np.ndarray:
    """The inverse over as many parameters as are needed. The rest, such as a duplicate column's, are held."""
    from scipy.linalg import lapack

    diagonal = np.diag(hessian)
    scale = np.where(diagonal > 0, diagonal, np.inf) ** -0.5
    factor, order, rank, _ = lapack.dpstrf(hessian * scale * scale[:, None], tol=1e-12)
    inverse = np.zeros_like(hessian)
    if rank:
        upper = np.triu(lapack.dpotri(factor[:rank, :rank])[0])
        inverse[np.ix_(order[:rank] - 1, order[:rank] - 1)] = upper + np.triu(upper, 1).T
    return inverse * scale * scale[:, None]


@jax.jit
def _columns(design: Design, features: Array) -> Array:
    return design.columns(features)


@jax.jit
def _face(problem: Problem, parameters: Parameters, C: Array) -> tuple[Array, Array]:
    """Which weights are free, and the diagonal of the penalty's Hessian if that is all there is of it."""
    lane, theta = problem.prepared().at(C), problem.from_user(parameters)
    free = jnp.ones(theta.shape, bool) if lane.smooth else lane.nonsmooth.pattern(theta) != 0
    diagonal = lane.penalty_curvature(theta)(jnp.ones_like(theta))
    return free[:, : lane.design.features], diagonal[:, : lane.design.features]


@jax.jit
def _penalty_columns(problem: Problem, parameters: Parameters, C: Array, entries: Array) -> Array:
    lane, theta, features = problem.prepared().at(C), problem.from_user(parameters), problem.design.features

    def column(entry: Array) -> Array:
        unit = jnp.zeros_like(theta).at[entry // features, entry % features].set(1)
        product = lane.penalty_curvature(theta)(unit)
        if not lane.smooth:  # The norm of a group that is not 0 curves.
            product += jax.jvp(lane.nonsmooth.slope, (theta,), (unit,))[1]
        return product[:, :features]

    return jax.vmap(column)(entries)
