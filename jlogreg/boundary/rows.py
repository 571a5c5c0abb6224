"""What comes with each row: its target, its weight, its offset and the user's own data."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import numpy as np

from jlogreg.boundary.arrays import Rules, as_array, as_numbers, as_vector, first_row, namespace, traced
from jlogreg.boundary.keywords import Model
from jlogreg.boundary.labels import read_labels


class Rows(NamedTuple):
    classes: np.ndarray
    targets: Any  # (K, n)
    weights: Any
    live: Any  # Marks the rows of positive weight; None if no weights were given.
    absent: list[Any]  # Classes that the user named, although no row has them.

    @property
    def settled(self) -> bool:
        """Whether rows of weight 0 are out for good. Traced ones have derivatives, and differ within a `vmap`."""
        return self.live is None or not traced(self.weights)


def read_rows(y: Any, count: int, model: Model, dtype: Any, rules: Rules) -> Rows:
    weights, live = np.ones(count, dtype), None
    if model.sample_weight is not None:
        given = as_numbers("sample_weight", model.sample_weight)
        xp = namespace(given)
        weights = as_vector(
            "sample_weight", xp.broadcast_to(given, (count,)) if given.ndim == 0 else given, count
        ).astype(dtype)
        usable = xp.isfinite(weights) & (weights >= 0)
        rules.require(
            usable,
            lambda: (
                f"sample_weight must be finite and at least 0, but row {first_row(~usable)} has {weights[~usable][0]}."
            ),
        )
        live = weights > 0
        rules.require(live.any(), "sample_weight is 0 in every row, so there is nothing to fit.")

    known, ordinal = None if traced(weights) else live, model.multiclass == "ordinal"
    classes, targets = read_labels(y, model.classes, count, known, dtype, ordinal)
    xp = namespace(targets, weights)
    if namespace(targets) is not np or np.ndim(y) == 2:
        proper = (targets >= 0).all(0) & (abs(targets.sum(0) - 1) < 1e-4)
        rules.require(
            proper if live is None else proper | ~live,
            lambda: (
                f"Each row of a 2-D y must hold probabilities that sum to 1, but row {first_row(~proper)} does not. "
                "For counts of successes and failures, pass y=successes / trials and sample_weight=trials; for counts "
                "of more classes, y=counts / totals[:, None] and sample_weight=totals."
            ),
        )
        targets = namespace(targets).where(proper, targets, 1 / len(classes))

    if model.class_weight is not None:
        weights = weights * (
            class_factors(model.class_weight, classes, targets @ weights, y, rules).astype(dtype) @ targets
        )
        xp, live = namespace(weights, targets), weights > 0
        rules.require(live.any(), "class_weight leaves every row with weight 0, so there is nothing to fit.")

    present = targets @ weights > 0
    if model.classes is not None:
        rules.require(present.sum() > 1, "y has only one class among the rows of positive weight, but needs two.")
        return Rows(classes, targets, weights, live, [] if xp is not np else classes[~present].tolist())
    if xp is np and not present.all():
        classes, targets = classes[present], targets[present]
    else:
        rules.require(present, "Every class needs a row of positive weight.")
    if len(classes) < 2:
        raise ValueError(
            f"y has only one class, {classes.tolist()[0]!r}, among the rows of positive weight, but needs two."
        )
    return Rows(classes, targets, weights, live, [])


def class_factors(given: Any, classes: np.ndarray, totals: Any, y: Any, rules: Rules) -> Any:
    if isinstance(given, str) and given == "balanced":
        xp = namespace(totals)
        return totals.sum() / ((totals > 0).sum() * xp.where(totals > 0, totals, 1))
    if not isinstance(given, Mapping):
        error = ValueError if isinstance(given, str) else TypeError
        raise error(f"class_weight must be 'balanced' or a dict from label to weight, but it is {given!r}.")
    labels = classes.tolist()
    unknown = [key for key in given if key not in labels]
    # A label that occurs only in rows of weight 0 is no slip, and neither is a spare entry in a complete dict.
    if unknown and not all(label in given for label in labels):
        occurring = set() if traced(y) else set(as_array("y", y).ravel().tolist())
        if not occurring.issuperset(unknown):
            raise ValueError(f"class_weight names {unknown}, but the classes are {labels[:20]}.")
    weights = as_numbers("class_weight", [given.get(label, 1.0) for label in labels])
    rules.require(
        namespace(weights).isfinite(weights) & (weights >= 0), "class_weight must be finite and not negative."
    )
    return weights


def read_offset(offset: Any, count: int, scores: int, live: Any, rules: Rules) -> Any:
    """An offset as `(scores, count)`."""
    offset = as_numbers("offset", offset)
    xp = namespace(offset)
    if scores == 1:
        offset = as_vector("offset", xp.broadcast_to(offset, (count,)) if offset.ndim == 0 else offset, count)[:, None]
    elif offset.shape != (count, scores):
        raise ValueError(
            f"offset must have shape {(count, scores)}, a column per class, but its shape is {offset.shape}."
        )
    finite = xp.isfinite(offset).all(1)
    counted = finite if live is None else finite | ~live
    rules.require(counted, lambda: f"offset must be finite, but it is NaN or infinite at row {first_row(~counted)}.")
    return xp.where(finite, offset.T, 0)


def read_row_data(row_data: Any, count: int, live: Any, dtype: Any, rules: Rules) -> Any:
    def is_column(node: Any) -> bool:
        return isinstance(node, list) and len(node) == count and np.isscalar(node[0])

    def read(leaf: Any) -> Any:
        array = as_numbers("row_data", leaf)
        if array.shape[:1] != (count,):
            raise ValueError(
                f"Each array in row_data needs one entry for each of the {count} rows, but one has shape {array.shape}."
            )
        if array.dtype.kind != "f":
            return array
        xp = namespace(array)
        known = ~xp.isnan(array).reshape(count, -1).any(1)
        counted = known if live is None else known | ~live
        rules.require(counted, lambda: f"row_data has a missing value (NaN) at row {first_row(~counted)}.")
        return xp.where(xp.isnan(array), 0, array).astype(dtype)

    return jax.tree.map(read, row_data, is_leaf=is_column)
