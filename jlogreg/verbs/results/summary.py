"""What the tables of a `Fit` hold."""

import itertools
import math
from typing import Any

import jax
import numpy as np

from jlogreg.boundary import limits
from jlogreg.boundary.arrays import traced
from jlogreg.solvers.status import Status
from jlogreg.verbs.results.display import Columns, feature_labels

_MOST_CLASSES = 6  # Side by side.


def is_finished(fit: Any) -> bool:
    """False if the leaves are tracers, shapes, derivatives or anything else that `jax.tree.map` may put there."""
    arrays = isinstance(fit.status, np.ndarray | np.generic | jax.Array) and not traced(fit)
    return arrays and fit.status.dtype.kind == "i" and np.ndim(fit.coef) > np.ndim(fit.status)


def overview(fit: Any) -> tuple[str, Columns, list[str]]:
    """A title, a table and notes: the weights of one fit, or a line for each of many."""
    if not is_finished(fit):
        return f"Fit({fit.schema.multiclass}, traced)", {}, []
    model = f"{fit.schema.multiclass}, {len(fit.classes)} classes, {fit.coef.shape[-1]} features"
    notes = [] if np.all(fit.converged) else [fit.message]
    if np.ndim(fit.C):
        title = f"Fit({model}, shape {fit.C.shape}, {int(fit.converged.sum())} of {fit.C.size} converged)"
        per_lane = {
            "C": fit.C,
            "objective": fit.objective,
            "nonzero": np.count_nonzero(np.asarray(fit.coef), axis=tuple(range(fit.C.ndim, fit.coef.ndim))),
            "status": np.array([status.name.lower() for status in Status], object)[np.asarray(fit.status)],
        }
        return title, _lane_numbers(fit) | {name: np.ravel(column) for name, column in per_lane.items()}, notes
    title = f"Fit({model}, C={fit.C:g}, objective={fit.objective:.6g}, {Status(int(fit.status)).name.lower()})"
    terms, estimates = estimates_by_term(fit)
    labels = fit.classes.tolist()
    if not fit.schema.class_axis:
        meaning = f"Positive weights favour {labels[-1]!r} over {labels[0]!r}."
        return title, {"term": terms, "estimate": estimates[0, 0]}, [meaning, *notes]
    if len(labels) > _MOST_CLASSES:
        notes.insert(0, f"The first {_MOST_CLASSES} classes are shown; to_frame() has them all.")
    by_class = {f"class {label}": row for label, row in zip(labels[:_MOST_CLASSES], estimates[0], strict=False)}
    return title, {"term": terms} | by_class, notes


def tidy(fit: Any) -> Columns:
    """A row for each fit, class and term."""
    if not is_finished(fit):
        raise TypeError("to_frame() needs a finished result: return the fit from jit or vmap, and convert it outside.")
    terms, estimates = estimates_by_term(fit)
    limits.check_size("The frame", (*estimates.shape, 8), "Convert a part of the result, as in path[::10].")
    fits, classes, width = estimates.shape
    per_lane = _lane_numbers(fit) | {"C": np.ravel(fit.C)}
    columns = {name: column.repeat(classes * width) for name, column in per_lane.items()}
    if fit.schema.class_axis:
        columns["class"] = np.tile(fit.classes.repeat(width), fits)
    return columns | {
        "term": np.tile(np.array(terms, object), fits * classes),
        "estimate": estimates.ravel(),
        "converged": np.ravel(fit.converged).repeat(classes * width),
    }


def estimates_by_term(fit: Any) -> tuple[list[str], np.ndarray]:
    """The names of the terms, intercepts first, and their values by fit, class and term."""
    leading = math.prod(np.shape(fit.C)), math.prod(fit.schema.class_axis)
    ordinal, features = fit.schema.multiclass == "ordinal", fit.coef.shape[-1]
    first = [f"{low}|{high}" for low, high in itertools.pairwise(fit.classes.tolist())] if ordinal else ["intercept"]
    parts = np.asarray(fit.intercept).reshape(*leading, len(first)), np.asarray(fit.coef).reshape(*leading, features)
    return [*first, *feature_labels(fit.schema, features)], np.concatenate(parts, axis=-1)


def _lane_numbers(fit: Any) -> dict[str, np.ndarray]:
    shape = np.shape(fit.C)
    names = ["fit"] if len(shape) == 1 else [f"axis {axis}" for axis in range(len(shape))]
    return {name: numbers.ravel() for name, numbers in zip(names, np.indices(shape), strict=True)}
