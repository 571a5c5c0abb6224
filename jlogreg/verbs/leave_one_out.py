"""Approximate leave-one-out: one Newton step from the fit on all rows, towards the fit without a row.

Let a row's share of the objective have the slopes `g` and the curvature `D` in its scores, and let `Q = x H^-1 x'`
for the whole Hessian `H`. By Woodbury's identity the step moves that row's scores by `(I - Q D)^-1 Q g`.
Weights that the penalty holds at 0 or at a bound stay there. Their number changes with C, so this is NumPy.
"""

from itertools import combinations_with_replacement
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jlogreg.boundary.assemble import Task
from jlogreg.boundary.limits import check_size
from jlogreg.boundary.units import Units
from jlogreg.problem.objective import Parameters, Problem
from jlogreg.verbs.scoring import Metric

_CURE = "Use a count as folds, such as folds=10."
_LEAST_SLACK = 1e-7  # Of 1 - leverage. Below it, rounding cannot be told from a row that alone decides a weight.


def check(task: Task, units: Units, groups: Any, metric: Metric) -> None:
    if groups is not None:
        raise ValueError(f"folds='approx_loo' leaves out single rows, so it cannot keep groups together. {_CURE}")
    if metric.maximised:
        raise ValueError(f"folds='approx_loo' scores single rows, for which metric='auc' is not defined. {_CURE}")
    observations = (units.targets > 0) @ (np.ceil(units.counts))
    if (observations == 1).any():
        raise ValueError(
            f"folds='approx_loo' would leave no row of class {units.classes[observations == 1].tolist()[0]!r} to "
            "train on, since it has only one. Give fold ids, with -1 for that row."
        )
    scores = 1 if task.schema.multiclass == "ovr" else task.problem.n_scores
    check_size("The curvatures behind folds='approx_loo'", (4, len(units.weights), scores, scores), _CURE)


class LeaveOneOut(NamedTuple):
    problems: list[Problem]  # One, or one for each class against the rest.
    units: Units
    removed: np.ndarray  # The share of each row's term that leaves with one of its observations.
    growth: np.ndarray | None  # (K, n): how much balanced class weights then grow.
    own_factors: np.ndarray  # Each row's class weight in the fit that lacks it.

    @staticmethod
    def of(task: Task, units: Units) -> "LeaveOneOut":
        problem, ovr = task.problem, task.schema.multiclass == "ovr"
        problems = [problem.of_class(k) for k in range(problem.n_scores)] if ovr else [problem]
        removed = units.live / np.maximum(units.counts, 1)
        if not units.balanced:
            return LeaveOneOut(problems, units, removed, None, units.factors)
        totals = units.targets @ units.weights
        before = units.class_weights(totals)
        after = np.stack([units.class_weights(totals - lost) for lost in (units.targets * units.weights * removed).T])
        own = (after.T * units.targets).sum(0)
        removed = removed * own / np.where(units.live, units.factors, 1)
        return LeaveOneOut(problems, units, removed, (after - before).T, own)

    def scores(self, coef: Any, intercept: Any, C: np.ndarray) -> np.ndarray:
        """Each row's scores from the fit without it: `(n,)` or `(n, m)`, and NaN where the step does not exist."""
        if len(self.problems) > 1:
            each = zip(self.problems, coef, intercept, strict=True)
            return np.concatenate([self._scores(problem, (own, level), C) for problem, own, level in each], axis=1)
        moved = self._scores(self.problems[0], (coef, intercept), C)
        return moved if np.ndim(intercept) else moved[:, 0]

    def _scores(self, problem: Problem, parameters: Parameters, C: np.ndarray) -> np.ndarray:
        count = len(self.removed)
        z, slopes, curvature = (np.asarray(part, float)[..., :count] for part in _row_terms(problem, parameters))
        model = _free_part(problem, parameters, C, count)
        inverse = _inverse(model.hessian(curvature))
        influence = model.influence(inverse)
        push = np.einsum("nkl,ln->nk", influence, slopes * self.removed)
        if self.growth is not None:
            per_factor = slopes / np.where(self.units.live, self.units.factors, 1)
            for of_class, growth in zip(self.units.targets, self.growth, strict=True):
                push -= growth[:, None] * model.response(inverse, per_factor * of_class)
        slack = np.eye(len(z)) - influence @ (curvature * self.removed).transpose(2, 0, 1)
        exists = np.linalg.det(slack) > _LEAST_SLACK ** min(len(z), 2) if len(z) > 1 else slack[:, 0, 0] > _LEAST_SLACK
        slack[~exists] = np.eye(len(z))
        step = np.linalg.solve(slack, push[:, :, None])[:, :, 0] if len(z) > 1 else push / slack[:, 0]
        if len(z) > 1 and abs(slopes.sum(0)).sum() <= 100 * problem.eps * abs(slopes).sum():
            step -= step.mean(1, keepdims=True)  # A shift that the loss cannot see.
        return np.where(exists[:, None], z.T + step, np.nan)


class _FreePart(NamedTuple):
    """The scores as a linear function of the free parameters: score `k` is `columns @ parameters[slots[k]]`."""

    columns: np.ndarray  # (n, a)
    slots: np.ndarray  # (m, a). The last parameter is a spare, which stands for every weight that is held.
    penalty: np.ndarray  # Its Hessian.

    def hessian(self, curvature: np.ndarray) -> np.ndarray:
        total = np.pad(self.penalty, (0, 1))
        for k, j in combinations_with_replacement(range(len(self.slots)), 2):
            if curvature[k, j].any():
                gram = (self.columns.T * curvature[k, j]) @ self.columns
                for first, second in {(k, j), (j, k)}:
                    total[np.ix_(self.slots[first], self.slots[second])] += gram
        total[-1], total[:, -1] = 0, 0
        return total

    def influence(self, inverse: np.ndarray) -> np.ndarray:
        """Each row's `Q`."""
        m = len(self.slots)
        found = np.empty((len(self.columns), m, m))
        for k, j in combinations_with_replacement(range(m), 2):
            half = self.columns @ inverse[np.ix_(self.slots[k], self.slots[j])]
            found[:, k, j] = found[:, j, k] = np.einsum("na,na->n", half, self.columns)
        return found

    def response(self, inverse: np.ndarray, slopes: np.ndarray) -> np.ndarray:
        """`X H^-1 X' slopes`."""
        gradient = np.bincount(self.slots.ravel(), (slopes @ self.columns).ravel(), len(inverse))
        return self.columns @ (inverse @ gradient)[self.slots].T


def _free_part(problem: Problem, parameters: Parameters, C: np.ndarray, count: int) -> _FreePart:
    coef, m = np.atleast_2d(parameters[0]), np.size(parameters[1])
    free = np.ones(coef.shape, bool)
    features = np.flatnonzero(free.any(0))
    check_size("The columns behind folds='approx_loo'", (3, count, len(features)), _CURE)
    columns = np.asarray(problem.design.matrix, float)[:count, features]

    def curvature(directions: np.ndarray) -> np.ndarray:
        return np.asarray(_penalty_curvature(problem, parameters, C, directions.astype(problem.dtype)), float)

    diagonal = curvature(np.ones((1, *coef.shape)))[0] if problem.penalty.separable else np.zeros(coef.shape)
    if len(features) > count and free[:, features].all() and (diagonal == diagonal[0]).all():
        # Of more columns than rows, a ridge uses only as many combinations as there are rows.
        held = diagonal[0, features] > 0
        whitened = columns[:, held] / np.sqrt(diagonal[0, features][held])
        if held.sum() > count:
            sizes, axes = np.linalg.eigh(whitened @ whitened.T)
            columns = np.column_stack([axes * np.sqrt(np.maximum(sizes, 0)), columns[:, ~held]])
            diagonal = np.tile(np.arange(columns.shape[1]) < count, (len(coef), 1)).astype(float)
            free, features = np.ones(diagonal.shape, bool), np.arange(columns.shape[1])

    weights, levels = int(free.sum()), 0 if problem.design.empty[-1] else m
    check_size("The Hessian behind folds='approx_loo'", (8, weights + levels, weights + levels), _CURE)
    if problem.penalty.separable:
        penalty = np.diag(diagonal[free])
    else:
        penalty, entries = np.empty((weights, weights)), np.flatnonzero(free)
        for start in range(0, weights, 64):
            some = entries.take(np.arange(start, start + 64), mode="clip")
            unit = (some[:, None] == np.arange(free.size)).reshape(64, *free.shape)
            penalty[start : start + 64] = curvature(unit)[: weights - start, free]
    slots = np.where(free, free.cumsum().reshape(free.shape) - 1, weights + levels)[:, features]
    slots = np.broadcast_to(slots, (m, len(features)))
    if levels:
        columns, slots = np.column_stack([columns, np.ones(count)]), np.column_stack([slots, weights + np.arange(m)])
    return _FreePart(columns, slots, np.pad(penalty, (0, levels)))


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
def _row_terms(problem: Problem, parameters: Parameters) -> tuple[Array, Array, Array]:
    z = problem.scores(problem.from_user(parameters))
    bend = problem.row_curvature(z)
    curvature = jax.vmap(lambda unit: bend(jnp.broadcast_to(unit[:, None], z.shape)))(jnp.eye(len(z), dtype=z.dtype))
    return z, problem.evaluate_rows(z)[1], curvature


@jax.jit
def _penalty_curvature(problem: Problem, parameters: Parameters, C: Array, directions: Array) -> Array:
    """Products with the penalty's Hessian, in the weights of the design's own columns."""
    lane, (coef, intercept), scale = problem.prepared().at(C), parameters, problem.design.scale

    def penalty(scaled: Array) -> Array:
        return lane.penalty_value(lane.from_user(((scaled / scale).reshape(coef.shape), intercept)))

    return jax.vmap(jax.linearize(jax.grad(penalty), jnp.atleast_2d(coef * scale))[1])(directions)
