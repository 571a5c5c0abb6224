"""Scores, labels and weights as users hold them, checked against each other."""

from typing import Any, NamedTuple

import jax
import numpy as np

from jlogreg import links
from jlogreg.boundary.arrays import Rules, as_array, as_numbers, as_vector, namespace
from jlogreg.boundary.frames import check_aligned
from jlogreg.boundary.keywords import MULTICLASS, check_choice
from jlogreg.boundary.labels import check_ordered, read_labels
from jlogreg.boundary.link import read_link
from jlogreg.boundary.precision import Call
from jlogreg.metrics.formulas import Reading


class Scored(NamedTuple):
    reading: Reading
    z: Any  # 0 in rows of weight 0.
    targets: Any  # (n, K)
    weights: Any
    classes: np.ndarray
    valid: Any  # False where traced input broke a rule that a plain call would have refused.

    def absent(self) -> list[Any]:
        """The classes without a row, as far as that is known."""
        totals = self.weights @ self.targets
        return self.classes[totals == 0].tolist() if namespace(totals) is np else []


def read_scores(z: Any, y: Any, weights: Any, link: Any, classes: Any, multiclass: str, call: Call) -> Scored:
    check_choice("multiclass", multiclass, MULTICLASS)
    if hasattr(z, "decision_function"):
        raise TypeError("z must hold scores, as from fit.decision_function(X). For a fit, use jl.metrics.evaluate.")
    check_aligned(z=z, y=y, weights=weights)
    reading = Reading(links.logit if link is None else read_link(link, call.dtype), multiclass)
    scored = _read(reading, as_numbers("z", z), y, weights, "weights", classes, call)
    if call.plain and scored.reading.multiclass == "softmax" and link is None:
        counted = scored.z[..., scored.weights > 0, :]
        if (counted >= 0).all() and np.allclose(counted.sum(-1), 1):
            raise ValueError("z holds probabilities, but must hold scores: pass fit.decision_function(X), or log(z).")
    return scored


def scores_of(fit: Any, X: Any, offset: Any) -> Any:
    """The scores that the fit's loss sees. An ordinal model has one for each threshold."""
    z = fit.decision_function(X, offset)
    return fit.intercept[..., None, :] - z[..., None] if fit.schema.multiclass == "ordinal" else z


def read_predictions(fit: Any, z: Any, y: Any, sample_weight: Any, call: Call) -> Scored:
    """The scores `z` of a fit, which knows its classes and its link."""
    reading = Reading(fit.link, fit.schema.multiclass, np.ndim(fit.C))
    return _read(reading, z, y, sample_weight, "sample_weight", fit.classes, call)


def _read(reading: Reading, z: Any, y: Any, weights: Any, weights_name: str, classes: Any, call: Call) -> Scored:
    shape, rules = as_array("y", y).shape, Rules()
    if not shape or not shape[0]:
        raise ValueError(f"y must have a label for each row, but its shape is {shape}.")
    count = shape[0]
    weights = np.ones(count) if weights is None else as_numbers(weights_name, weights)
    weights = as_vector(weights_name, weights + np.zeros(count, bool) if weights.ndim == 0 else weights, count)
    weights = weights.astype(call.dtype)
    xp, live = namespace(weights), weights > 0
    rules.require(xp.isfinite(weights) & (weights >= 0), f"{weights_name} must be finite and at least 0.")
    rules.require(live.any(), f"{weights_name} is 0 in every row, so there is nothing to measure.")

    known, listed = live if xp is np else None, classes is not None
    classes, targets = read_labels(y, classes, count, known, call.dtype, reading.multiclass == "ordinal")
    if len(classes) == 1:
        if classes.dtype.kind in "USO" or classes[0] not in (-1, 0, 1):
            raise ValueError(f"y has only the label {classes.tolist()[0]!r}. List all the labels in classes=.")
        classes, targets = read_labels(y, [min(int(classes[0]), 0), 1], count, known, call.dtype)
    proper = (targets >= 0).all(0) & (abs(targets.sum(0) - 1) < 1e-4)
    rules.require(proper | ~live, "Each row of a 2-D y must hold probabilities that sum to 1.")

    if len(classes) > 2 and reading.multiclass == "ordinal" and not listed:
        check_ordered(y, classes)
    if len(classes) == 2:
        reading, tail = reading._replace(multiclass="binary"), (count,)
    else:
        tail = (count, len(classes) - (reading.multiclass == "ordinal"))  # type: ignore[assignment]
    if z.shape[-len(tail) :] != tail:
        raise ValueError(
            f"y has {count:,} rows and {len(classes)} classes, so the shape of the scores must end in {tail}, but it "
            f"is {z.shape}. Scores come from decision_function; if y lacks a class, list them all in classes=."
        )
    z = (np if call.plain else jax.numpy).where(live.reshape(count, *[1] * (len(tail) - 1)), z.astype(call.dtype), 0)
    targets = namespace(targets, live).where(live, targets, 0)
    return Scored(reading, z, targets.T, weights, classes, rules.valid)
