"""The form in which a plain call solves a problem, where what users often change is data and not a new program.

Columns of zeros pad the features, and `standardize`, the offset and the lasso's ridge are always there.
"""

from dataclasses import replace
from typing import Any, cast

import jax
import numpy as np

from jlogreg import penalties
from jlogreg._compiled.cache import compiled
from jlogreg.boundary.keywords import Model
from jlogreg.penalties import Penalty
from jlogreg.problem.design import Design
from jlogreg.problem.objective import Problem
from jlogreg.problem.row_loss import OFF_THE_KINK, tabulate
from jlogreg.solvers.newton_cg.solver import Newton
from jlogreg.solvers.strategy import can_tabulate

_MOST_ZERO_OFFSETS = 2**20
_SMALL = 2**17  # Entries of X. Up to here, knowing that a loss is convex saves less than sharing a program does.


def is_ours(model: Model) -> bool:
    """Whether no function of the user's sees the problem's shapes, other than a row at a time."""
    return model.score_term is None and (model.solver is None or isinstance(model.solver, Newton))


def can_pad_columns(model: Model) -> bool:
    """Whether the weight of a column of zeros would stay at 0, at no cost."""
    penalty = model.penalty
    harmless = isinstance(penalty, Penalty) and penalty.builtin and penalty.separable and penalty.centred
    return harmless and model.bounds is None and is_ours(model)


def shared_form(problem: Problem, padded: Design) -> Problem:
    """`padded` is the problem's design, after any columns of zeros."""
    penalty, offset, spare = problem.penalty, problem.offset, padded.features - problem.design.features
    if offset is None and problem.targets.size <= _MOST_ZERO_OFFSETS:
        offset = np.zeros(problem.score_shape, problem.dtype)
    if (
        jax.tree.structure(penalty) == _LASSO and padded.features <= padded.shape[0]
    ):  # Wide, they differ in their route.
        penalty = _as_elastic_net(penalty, problem)
    problem = replace(
        problem,
        design=padded,
        penalty=_padded(penalty, spare) if spare else penalty,
        offset=offset,
        standardize=np.bool_(problem.standardize is not None),
        valid=np.bool_(problem.valid),
    )
    return _probed(problem) if can_tabulate(problem) else problem


def tabulated(problem: Problem, scores: Any) -> Problem:
    """The problem for a program that serves any loss, and evaluates it only at these scores."""
    return replace(problem.without_loss(), table=tabulate(problem.row_loss, scores))


def _as_elastic_net(lasso: Penalty, problem: Problem) -> Penalty:
    zeros = np.zeros_like(cast(Any, lasso.nonsmooth).l1)
    return replace(lasso, smooth=jax.tree.unflatten(_RIDGE, [zeros, np.zeros((), problem.dtype)]))


def _padded(penalty: Penalty, spare: int) -> Penalty:
    """The columns of zeros take the first feature's factors, and join its group."""
    part = penalty.nonsmooth
    if part is not None and part.groups is not None:
        penalty = replace(penalty, nonsmooth=replace(part, groups=part.groups + np.int32(spare)))

    def pad(leaf: Any) -> Any:
        return leaf.take(np.arange(-spare, leaf.shape[-1]), -1, mode="clip") if np.ndim(leaf) else leaf

    return jax.tree.map(pad, penalty)


def _probed(problem: Problem) -> Problem:
    """Settle what a solver would ask of the loss before it starts, so that it needs only tables."""
    if problem.n_scores == 1 and problem.design.entries <= _SMALL:
        problem = replace(problem, loss=replace(problem.loss, convex=False))
        if problem.extended_loss is not None:
            problem = replace(problem, extended_loss=replace(problem.extended_loss, convex=False))
    if not (problem.finite_at_zero or problem.ordinal):
        zeros = np.zeros(problem.score_shape, problem.dtype) if problem.offset is None else problem.offset
        table = jax.tree.map(np.asarray, tabulate(problem.row_loss, zeros - problem.dtype.type(OFF_THE_KINK)))
        finite = (np.isfinite(table.values) & np.isfinite(table.slopes).all(0)) | (problem.weights == 0)
        problem = replace(problem, finite_at_zero=bool(finite.all()))
    if problem.softmax:
        problem = replace(problem, shift_free=np.asarray(_ignores_shift(tabulated(problem, problem.shift_probe))))
    return problem


_LASSO: Any = jax.tree.structure(penalties.l1)
_RIDGE = jax.tree.structure(cast(Penalty, penalties.ridge()).smooth)
_ignores_shift = compiled(Problem.ignores_shift)
