"""Users' losses, score terms and solvers: checked, and frozen as they are now."""

from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import replace
from typing import Any

import jax
import numpy as np
from jax.tree_util import Partial

from jlogreg import links, losses
from jlogreg._compiled.cache import compiled
from jlogreg._jax.staging import Staged
from jlogreg._jax.tracing import eagerly
from jlogreg._terms import as_pytree
from jlogreg.boundary.arrays import Rules, traced
from jlogreg.boundary.keywords import Model
from jlogreg.boundary.link import read_link
from jlogreg.boundary.precision import Call
from jlogreg.boundary.tracing import in_dtype, stage_checked
from jlogreg.links import Link
from jlogreg.losses import Loss
from jlogreg.problem.objective import Problem
from jlogreg.problem.row_loss import RowLoss, tabulate
from jlogreg.solvers.first_order import from_optax
from jlogreg.solvers.interface import Solver
from jlogreg.solvers.newton_cg.solver import Newton
from jlogreg.solvers.strategy import can_tabulate

_PROBED_ROWS, _MOST_PROBED_ROWS = 64, 2**13


def read_loss(model: Model, scores: int, classes: int, row_data: Any, call: Call) -> tuple[Loss, Link]:
    """The loss, and the link that turns the result's scores into probabilities."""
    loss, given, dtype = model.loss, links.logit if model.link is None else model.link, call.dtype
    link = read_link(given, call.result_dtype)
    if loss is None:
        loss = losses.logistic if link is links.logit else losses.likelihood(given)
    elif not isinstance(loss, Loss):
        loss = Loss(as_function("loss", loss, "jl.losses"))
    elif loss.link is not None:
        if model.link is not None and not (link.builtin and link.name == loss.link.name):
            raise ValueError(
                f"This loss carries its own link ({loss.link.name}). Give the link to the loss, not to link=."
            )
        link = read_link(loss.link, call.result_dtype)
    if row_data is not None and loss.builtin:
        raise ValueError("row_data is given, but the loss does not read it. Pass a loss (z, y, row).")
    if scores != classes and loss.name in ("least squares", "squared hinge", "exponential"):
        raise ValueError(f"The {loss.name} loss has no ordinal form. Use a loss of probabilities, such as the default.")
    loss = replace(loss, link=None)
    if loss.builtin:
        return in_dtype(loss, dtype), link
    z, y = (jax.ShapeDtypeStruct(() if size == 1 else (size,), dtype) for size in (scores, classes))
    rows = (
        ()
        if row_data is None
        else (
            jax.tree.map(
                lambda leaf: jax.ShapeDtypeStruct(leaf.shape[1:], jax.dtypes.canonicalize_dtype(leaf.dtype)), row_data
            ),
        )
    )
    context = (
        ""
        if scores == 1
        else f" With {classes} classes, z has length {scores} and y {classes}; for one score, pass multiclass='ovr'."
    )
    return replace(
        loss, formula=stage_checked("loss", in_dtype(loss.formula, dtype), z, y, *rows, context=context)
    ), link


def read_extension(model: Model, dtype: Any) -> Loss | None:
    """For the binary likelihood under a link of the user's own: see `Problem.extended`."""
    link: Link | None
    if model.loss is None:
        link = links.from_probability(model.link or links.logit)
    else:
        link = model.loss.link if isinstance(model.loss, Loss) and model.loss.is_likelihood else None
    if link is None or link.builtin:
        return None
    score = jax.ShapeDtypeStruct((), dtype)
    formula = in_dtype(Partial(losses.extended_likelihood, link), dtype)
    return Loss(stage_checked("loss", formula, score, score), convex=link.log_concave)


def check_label_coding(problem: Problem, call: Call) -> Any:
    """Refuse a loss that has a slope where y is 1 and none where it is 0. Returns a flag if that is not yet known."""
    if problem.loss.builtin or problem.loss.is_likelihood or problem.ordinal or problem.score_term is not None:
        return True
    # On as many rows as the table has, the probe shares the solver's program for this loss.
    length, scores = len(problem.weights), problem.first_part().n_scores
    shares = call.plain and length <= _MOST_PROBED_ROWS and can_tabulate(problem)
    rows = np.arange(length) if shares else np.linspace(0, length - 1, _PROBED_ROWS).astype(int)
    z = 3 * np.cos(np.arange(scores * len(rows), dtype=problem.dtype)).reshape(scores, len(rows))
    y = (np.arange(len(rows)) % max(scores, 2) == np.arange(scores)[:, None]).astype(z.dtype)
    probe = RowLoss(problem.loss.formula, y, jax.tree.map(lambda leaf: leaf[rows], problem.row_data))
    with nullcontext() if traced(probe) else eagerly():
        slopes = (tabulate if shares else _with_slopes)(probe, z)[1]
    pulls = (slopes if traced(slopes) else np.asarray(slopes)) != 0
    flat = pulls.any() & ~(pulls & (y == 0)).any()
    rules = Rules()
    rules.require(
        ~flat if traced(flat) else not flat,
        "The loss has no slope where y is 0, so those labels would have no say in the fit. A loss always gets y in "
        "[0, 1], however the labels are spelled. If it is written for -1 and +1, pass "
        "loss=jl.losses.from_margin(lambda margin: ...), where the margin is y * z.",
    )
    return rules.valid


_with_slopes = compiled(RowLoss.with_slopes)


def read_score_term(term: Any, rows: int, scores: int, dtype: Any) -> Staged | None:
    if term is None:
        return None
    z = jax.ShapeDtypeStruct((rows,) if scores == 1 else (rows, scores), dtype)
    return stage_checked("score_term", as_function("score_term", term, "None"), z)


def read_solver(solver: Any, dtype: Any) -> Solver:
    if solver is None:
        return Newton()
    if isinstance(solver, Solver):
        return in_dtype(solver, dtype)
    if hasattr(solver, "init") and hasattr(solver, "update"):
        return from_optax(solver)
    hint = " Call it first, as in jl.solvers.newton() or optax.adam(1e-2)." if callable(solver) else ""
    raise TypeError(f"solver must be one of jl.solvers or an optax optimiser, but it is {solver!r}.{hint}")


def as_function(name: str, given: Any, otherwise: str) -> Callable[..., Any]:
    if not callable(given):
        raise TypeError(f"{name} must be a function or one of {otherwise}, but it is {given!r}.")
    if getattr(given, "__module__", "").startswith("jlogreg.") and hasattr(given, "__name__"):
        raise TypeError(f"{name}={given.__name__} builds a {name}: call it, as in {given.__name__}(...).")
    return as_pytree(given)
