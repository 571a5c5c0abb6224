"""The inverse Hessian of a fit as its rows see it, on the parameters that are free to move.

Weights that the penalty holds at 0 or at a bound are left out. Their number changes with C, so this is NumPy.
"""

from collections.abc import Callable
from functools import lru_cache
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jlogreg._compiled.cache import compiled
from jlogreg.boundary.limits import check_size
from jlogreg.problem.design import Design
from jlogreg.problem.objective import Parameters, Problem
from jlogreg.verbs.inference.coordinates import sharing_of
from jlogreg.verbs.inference.linear_algebra import matmul, partial_inverse
from jlogreg.verbs.inference.linear_map import LinearMap, column_blocks, dense_columns

CURE = "Use a count as folds, such as folds=10."
_BLOCK = 64  # Directions that one compiled call handles.

Columns = Callable[[np.ndarray, np.ndarray | None], np.ndarray]


class FreePart(NamedTuple):
    """The scores as a function of the weights of some features, of which only the `free` ones move."""

    scores: LinearMap
    free: np.ndarray  # Marks entries of the map's parameters.
    penalty: np.ndarray  # Its Hessian in the free ones.

    def inverse_hessian(self, curvature: np.ndarray) -> np.ndarray:
        """Given each row's Hessian in its scores, `(m, m, n)`. It is 0 for the weights that are held."""
        both, inverse = np.ix_(self.free, self.free), np.zeros((len(self.free), len(self.free)))
        root = partial_inverse(self.scores.gram(curvature)[both] + self.penalty).root
        inverse[both] = matmul(root, root.T)
        return inverse


def column_reader(design: Design, count: int) -> Columns:
    """`(features, ridge) -> dense columns`, which remembers its last answer, since the next C often asks the same.

    Given the curvature of a `ridge` on those features, it returns `count` combinations of them with curvature 1.
    They are all that a ridge uses of more columns than rows.
    """

    @lru_cache(maxsize=1)
    def plain(features: bytes) -> np.ndarray:
        return dense_columns(design, np.frombuffer(features, np.int64))[:count]

    @lru_cache(maxsize=1)
    def combined(features: bytes, ridge: bytes) -> np.ndarray:
        kernel, curvatures = np.zeros((count, count)), np.frombuffer(ridge, np.float32)
        for block in column_blocks(design, np.frombuffer(features, np.int64)):
            own, curvatures = np.split(curvatures, [block.shape[1]])
            kernel += (block[:count] / own) @ block[:count].T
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
    part = problem.penalty.nonsmooth
    separable = problem.penalty.separable and (part is None or part.groups is None)
    ridged = features[(free[:, features] & (diagonal[:, features] == diagonal[0, features])).all(0)]
    ridged = ridged[diagonal[0, ridged] > 0]
    wide = separable and len(ridged) > count
    features = np.setdiff1d(features, ridged) if wide else features
    weights = (len(features) + wide * count) * len(free)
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
    penalty = np.diag(diagonal[free].astype(float)) if penalty is None else penalty
    scores = LinearMap(np.concatenate(columns, axis=1), sharing_of(problem, levels > 0))
    return FreePart(scores, np.r_[np.ones(levels, bool), free.ravel()], np.pad(penalty, (levels, 0)))


def _coupled_penalty(problem: Problem, parameters: Parameters, C: Any, free: np.ndarray) -> np.ndarray:
    entries = np.flatnonzero(free)
    hessian = np.empty((len(entries), len(entries)))
    for start in range(0, len(entries), _BLOCK):
        some = entries.take(np.arange(start, start + _BLOCK), mode="clip")
        products = np.asarray(_penalty_columns(problem, parameters, C, some))
        hessian[start : start + _BLOCK] = products[: len(entries) - start, free]
    return hessian


@compiled
def _face(problem: Problem, parameters: Parameters, C: Array) -> tuple[Array, Array]:
    """Which weights are free, and the diagonal of the penalty's Hessian if that is all there is of it."""
    at_C, theta = problem.prepared().at(C), problem.from_user(parameters)
    free = jnp.ones(theta.shape, bool) if at_C.smooth else at_C.nonsmooth.signs(theta) != 0
    diagonal = at_C.penalty_diagonal(theta)
    return free[:, : at_C.design.features], diagonal[:, : at_C.design.features]


@compiled
def _penalty_columns(problem: Problem, parameters: Parameters, C: Array, entries: Array) -> Array:
    at_C, theta, features = problem.prepared().at(C), problem.from_user(parameters), problem.design.features

    def column(entry: Array) -> Array:
        unit = jnp.zeros_like(theta).at[entry // features, entry % features].set(1)
        product = at_C.penalty_hessian(theta)(unit)
        if not at_C.smooth:  # The norm of a group that is not 0 curves.
            product += jax.jvp(at_C.nonsmooth.gradient, (theta,), (unit,))[1]
        return product[:, :features]

    return jax.vmap(column)(entries)
