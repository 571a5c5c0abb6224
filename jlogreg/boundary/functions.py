"""Users' losses, score terms and solvers: checked, and frozen as they are now."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import jax

from jlogreg import links, losses
from jlogreg._terms import as_pytree
from jlogreg.boundary.keywords import Model
from jlogreg.boundary.link import read_link
from jlogreg.boundary.precision import Call
from jlogreg.boundary.tracing import in_dtype, stage_checked
from jlogreg.links import Link
from jlogreg.losses import Loss
from jlogreg.problem.staging import Staged
from jlogreg.solvers.base import Solver
from jlogreg.solvers.first_order import from_optax
from jlogreg.solvers.second_order import Newton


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
