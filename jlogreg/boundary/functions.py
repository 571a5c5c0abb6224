"""Users' losses, links, penalties and solvers: checked, and frozen as they are now."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial

from jlogreg import links, losses, penalties
from jlogreg._terms import as_pytree
from jlogreg.boundary.arrays import traced
from jlogreg.boundary.keywords import Model
from jlogreg.links import Link
from jlogreg.losses import Loss
from jlogreg.penalties import Penalty
from jlogreg.problem.staging import Staged, stage
from jlogreg.solvers.base import Solver
from jlogreg.solvers.first_order import from_optax
from jlogreg.solvers.second_order import Newton

_FORMS = {
    "loss": "def loss(z, y):  # one row; (z, y, row) with row_data\n        return jnp.logaddexp(0, z) - y * z",
    "link": "def link(z):  # one score\n        return 0.5 + 0.5 * jnp.tanh(z)",
    "penalty": "def penalty(coef):\n        return jnp.sum(coef**2) / 2",
    "score_term": "def score_term(z):  # the scores of all rows\n        return jnp.mean(z[group]) ** 2",
}


def read_loss(model: Model, scores: int, row_data: Any, dtype: Any) -> tuple[Loss, Link]:
    """The loss, and the link that turns its scores into probabilities."""
    link = links.logit if model.link is None else _read_link(model.link, dtype)
    loss = model.loss
    if loss is None:
        loss = losses.logistic if link is links.logit else losses.likelihood(link)
    elif not isinstance(loss, Loss):
        loss = Loss(_function("loss", loss, "jl.losses"))
    elif loss.link is not None:
        if model.link is not None and not (link.builtin and link.name == loss.link.name):
            raise ValueError(
                f"This loss carries its own link ({loss.link.name}). Give the link to the loss, not to link=."
            )
        link = _read_link(loss.link, dtype)
    if row_data is not None and loss.builtin:
        raise ValueError("row_data is given, but the loss does not read it. Pass a loss (z, y, row).")
    loss = replace(loss, link=None)
    if loss.builtin:
        return in_dtype(loss, dtype), link
    z = jax.ShapeDtypeStruct(() if scores == 1 else (scores,), dtype)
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
        else f" With {scores} classes, z and y have length {scores}; for a loss of one score, pass multiclass='ovr'."
    )
    return replace(loss, formula=_staged("loss", in_dtype(loss.formula, dtype), z, z, *rows, context=context)), link


def read_penalty(penalty: Any, shape: tuple[int, ...], dtype: Any) -> Penalty:
    if penalty is penalties.l2:
        return penalties.l2
    if not isinstance(penalty, Penalty):
        penalty = Penalty(_function("penalty", penalty, "jl.penalties (for none, pass C=inf)"))
    penalty = in_dtype(penalty, dtype)
    if penalty.builtin:
        return penalty
    return replace(penalty, smooth=_staged("penalty", penalty.smooth, jax.ShapeDtypeStruct(shape, dtype)))


def read_score_term(term: Any, rows: int, scores: int, dtype: Any) -> Staged | None:
    if term is None:
        return None
    z = jax.ShapeDtypeStruct((rows,) if scores == 1 else (rows, scores), dtype)
    return _staged("score_term", _function("score_term", term, "None"), z)


def read_solver(solver: Any, dtype: Any) -> Solver:
    if solver is None:
        return Newton()
    if isinstance(solver, Solver):
        return in_dtype(solver, dtype)
    if hasattr(solver, "init") and hasattr(solver, "update"):
        return from_optax(solver)
    hint = " Call it first, as in jl.solvers.newton() or optax.adam(1e-2)." if callable(solver) else ""
    raise TypeError(f"solver must be one of jl.solvers or an optax optimiser, but it is {solver!r}.{hint}")


def _read_link(given: Any, dtype: Any) -> Link:
    link = links.from_probability(given)
    if link.builtin:
        return link

    def staged_in(dtype: Any) -> Staged:
        return _staged("link", in_dtype(link.log_pair, dtype), jax.ShapeDtypeStruct((), dtype))

    versions = {np.dtype(dtype).name: staged_in(dtype)}
    if dtype == np.float64 and not traced(versions):
        with jax.enable_x64(False):  # The fit may later predict under the user's `jit`, in float32.
            versions["float32"] = staged_in(np.float32)
    return replace(link, log_pair=Partial(_in_either_precision, versions))


def _in_either_precision(versions: dict[str, Staged], z: jax.Array) -> tuple[jax.Array, jax.Array]:
    dtype = z.dtype.name if z.dtype.name in versions else min(versions)
    log_p, log_q = versions[dtype](z.astype(dtype))
    return log_p.astype(z.dtype), log_q.astype(z.dtype)


def _function(name: str, given: Any, otherwise: str) -> Callable[..., Any]:
    if not callable(given):
        raise TypeError(f"{name} must be a function or one of {otherwise}, but it is {given!r}.")
    if getattr(given, "__module__", "").startswith("jlogreg.") and hasattr(given, "__name__"):
        raise TypeError(f"{name}={given.__name__} builds a {name}: call it, as in {given.__name__}(...).")
    return as_pytree(given)


def in_dtype(tree: Any, dtype: Any) -> Any:
    """Give parameters one dtype, so that neither their value nor their spelling compiles a new program."""

    def cast(leaf: Any) -> Any:
        floating = isinstance(leaf, float) or (hasattr(leaf, "dtype") and jnp.issubdtype(leaf.dtype, jnp.floating))
        return (jnp if isinstance(leaf, jax.core.Tracer) else np).asarray(leaf, dtype) if floating else leaf

    return jax.tree.map(cast, tree)


def _staged(name: str, function: Callable[..., Any], *examples: Any, context: str = "") -> Staged:
    form = f"{context} Write it with jax.numpy, in this form:\n\n    {_FORMS[name]}"
    try:
        staged, result = stage(function, *examples)
    except jax.errors.TracerBoolConversionError as error:
        raise TypeError(
            f"{name} uses a Python `if`, `max` or `min` on its argument: use jnp.where or jnp.maximum.{form}"
        ) from error
    except (jax.errors.TracerArrayConversionError, jax.errors.ConcretizationTypeError) as error:
        raise TypeError(
            f"{name} passes its argument to NumPy, SciPy or `math`, which JAX cannot differentiate.{form}"
        ) from error
    except (TypeError, ValueError, IndexError, AssertionError) as error:
        shapes = ", ".join(str(jax.tree.map(lambda leaf: leaf.shape, example)) for example in examples)
        raise TypeError(f"{name} failed on arguments of shape {shapes}: {error}.{form}") from error
    for part in result if name == "link" else [result]:
        if getattr(part, "shape", None) != () or not jnp.issubdtype(part.dtype, jnp.floating):
            found = f"{part.dtype} of shape {part.shape}" if hasattr(part, "shape") else type(part).__name__
            raise ValueError(f"{name} must return one real scalar, but it returns {found}.{form}")
    return staged
