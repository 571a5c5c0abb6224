"""Approximate leave-one-out: one Newton step from the fit on all rows, towards the fit without a row.

Let a row's share of the objective have the slopes `g` and the curvature `D` in its scores, and let `Q = x H^-1 x'`
for the whole Hessian `H`. By Woodbury's identity the step moves that row's scores by `(I - Q D)^-1 Q g`.
Weights that the penalty holds at 0 or at a bound stay there.
"""

from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array

from jlogreg._compiled.cache import compiled
from jlogreg.boundary.assemble import Task
from jlogreg.boundary.limits import check_size
from jlogreg.boundary.units import Units
from jlogreg.problem.objective import Parameters, Problem
from jlogreg.verbs.cross_validation.influence import CURE, Columns, column_reader, free_part
from jlogreg.verbs.cross_validation.metric import Metric

_LEAST_SLACK = 1e-7  # Of 1 - leverage. Below it, rounding cannot be told from a row that alone decides a weight.


def check(task: Task, units: Units, groups: Any, metric: Metric) -> None:
    if groups is not None:
        raise ValueError(f"folds='approx_loo' leaves out single rows, so it cannot keep groups together. {CURE}")
    if metric.maximised:
        raise ValueError(f"folds='approx_loo' scores single rows, for which metric='auc' is not defined. {CURE}")
    part = task.problem.penalty.nonsmooth
    if part is not None and (part.custom is not None or part.correction is not None):
        raise ValueError(
            "folds='approx_loo' cannot be trusted with MCP, SCAD or a proximal penalty of your own, under which "
            f"leaving a row out need not move the fit smoothly. {CURE}"
        )
    observations = (units.targets > 0) @ (np.ceil(units.counts))
    if (observations == 1).any():
        raise ValueError(
            f"folds='approx_loo' would leave no row of class {units.classes[observations == 1].tolist()[0]!r} to "
            "train on, since it has only one. Give fold ids, with -1 for that row."
        )
    scores = task.problem.first_part().n_scores
    check_size("The curvatures behind folds='approx_loo'", (4, len(units.weights), scores, scores), CURE)


class LeaveOneOut(NamedTuple):
    problems: list[Problem]  # One, or one for each class against the rest.
    units: Units
    columns: Columns
    removed: np.ndarray  # The share of each row's term that leaves with one of its observations.
    growth: np.ndarray | None  # (K, n): how much balanced class weights then grow.
    own_factors: np.ndarray  # Each row's class weight in the fit that lacks it.

    @staticmethod
    def of(task: Task, units: Units) -> LeaveOneOut:
        problem = jax.device_put(task.problem)
        problems = [problem.of_class(k) for k in range(problem.n_scores)] if problem.one_vs_rest else [problem]
        columns = column_reader(problem.design, len(units.weights))
        removed = units.live / np.maximum(units.counts, 1)
        if not units.balanced:
            return LeaveOneOut(problems, units, columns, removed, None, units.factors)
        totals = units.targets @ units.weights
        before = units.class_weights(totals)
        after = np.stack([units.class_weights(totals - lost) for lost in (units.targets * units.weights * removed).T])
        own = (after.T * units.targets).sum(0)
        removed = removed * own / np.where(units.live, units.factors, 1)
        return LeaveOneOut(problems, units, columns, removed, (after - before).T, own)

    def scores(self, coef: Any, intercept: Any, C: np.ndarray) -> np.ndarray:
        """Each row's scores after no step, one step and two: `(3, n)` or `(3, n, m)`. NaN where there is no step."""
        if len(self.problems) > 1:
            each = zip(self.problems, coef, intercept, strict=True)
            return np.concatenate([self._scores(problem, (own, level), C) for problem, own, level in each], axis=2)
        moved = self._scores(self.problems[0], (coef, intercept), C)
        return moved if np.ndim(intercept) else moved[..., 0]

    def _scores(self, problem: Problem, parameters: Parameters, C: np.ndarray) -> np.ndarray:
        count = len(self.removed)
        terms, shift_free = _row_terms(problem, parameters)
        z, slopes, curvature = (np.asarray(part, float)[..., :count] for part in terms)
        model = free_part(problem, parameters, C, self.columns, count)
        inverse = model.inverse_hessian(curvature)
        influence = np.moveaxis(model.scores.score_covariance(inverse), -1, 0)
        push = np.einsum("nkl,ln->nk", influence, slopes * self.removed)
        if self.growth is not None:
            per_factor = slopes / np.where(self.units.live, self.units.factors, 1)
            for of_class, growth in zip(self.units.targets, self.growth, strict=True):
                push -= growth[:, None] * model.scores.scores(inverse @ model.scores.rmatvec(per_factor * of_class)).T
        slack = np.eye(len(z)) - influence @ (curvature * self.removed).transpose(2, 0, 1)
        exists = (np.linalg.det(slack) if len(z) > 1 else slack[:, 0, 0]) > _LEAST_SLACK
        doubtful = ~exists & np.isfinite(slack).all((1, 2))  # Many modest eigenvalues also make a small product.
        exists[doubtful] = np.linalg.eigvals(slack[doubtful]).real.min(1) > _LEAST_SLACK
        slack[~exists] = np.eye(len(z))
        step = np.linalg.solve(slack, push[:, :, None])[:, :, 0] if len(z) > 1 else push / slack[:, 0]
        if shift_free:
            step -= step.mean(1, keepdims=True)  # A shift that the loss cannot see.
        step = np.where(exists[:, None], step, np.nan)
        return np.stack([z.T, z.T + step, z.T + 2 * step])


@compiled
def _row_terms(problem: Problem, parameters: Parameters) -> tuple[tuple[Array, Array, Array], Array | bool]:
    z = problem.scores(problem.from_user(parameters))
    terms = z, problem.evaluate_rows(z)[1], problem.score_hessian(z).matrices()
    return terms, problem.softmax and problem.ignores_shift()
