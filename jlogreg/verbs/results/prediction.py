"""From a model's numbers to scores, probabilities and labels.

A plain call with the logit link stays in NumPy, so it compiles nothing and costs microseconds.
"""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jlogreg._compiled.cache import compiled
from jlogreg._terms import full_precision
from jlogreg.boundary import limits
from jlogreg.boundary.arrays import Rules, as_numbers, namespace
from jlogreg.boundary.assemble import Schema
from jlogreg.boundary.features import finite_rows, non_finite_message, refuse_non_finite
from jlogreg.boundary.frames import Names, by_class, check_aligned, is_sparse, read_features
from jlogreg.boundary.precision import Call
from jlogreg.boundary.rows import read_offset
from jlogreg.links import Link, log_probabilities

_CACHE_ENTRIES = 2**15


class Predictor(NamedTuple):
    """The parts of a fit that predict, during one call. In all that it returns, rows are the last axis."""

    coef: Any
    intercept: Any
    link: Link
    schema: Schema
    call: Call

    @staticmethod
    def of(fit: Any, call: Call) -> Predictor:
        return Predictor(fit.coef, fit.intercept, fit.link, fit.schema, call)

    @property
    def batch_shape(self) -> tuple[int, ...]:
        return self.coef.shape[: -1 - len(self.schema.class_axis)]

    @property
    def is_logit(self) -> bool:
        return self.link.builtin and self.link.name == "logit"

    def scores(self, X: Any, offset: Any) -> Any:
        """`(n,)` or `(K, n)` for each fit. An ordinal model's intercepts are thresholds, and are left out."""
        check_aligned(X=X, offset=offset)
        X, encoding = read_features(X, self.schema.encoding, canonical=False)
        rows, features = X.shape
        if features != self.coef.shape[-1]:
            encoded = self.schema.encoding is not None and not self.schema.encoding.numeric
            hint = " They include a column for each level: pass a frame like the one it was fitted on." * encoded
            raise ValueError(f"X has {features} columns, but the model was fitted on {self.coef.shape[-1]}.{hint}")
        if offset is None and self.schema.has_offset:
            raise ValueError("The model was fitted with an offset, so predictions need offset= too (zeros for none).")
        self._check_size(rows, self.schema.class_axis)
        xp, leading = np if self.call.plain else jnp, self.coef.shape[:-1]
        coef = xp.asarray(self.coef, self.call.dtype).reshape(math.prod(leading), features)
        names = None if encoding is None else encoding.names
        scores = (_known_product if self.call.plain else _traced_product)(coef, X, names).reshape(*leading, rows)
        if self.schema.multiclass != "ordinal":
            scores += xp.asarray(self.intercept, self.call.dtype)[..., None]
        if offset is not None:
            offset = by_class(offset, self.schema.classes.values)
            per_class = read_offset(offset, rows, math.prod(self.schema.class_axis), None, Rules())
            scores += per_class.reshape(*self.schema.class_axis, rows)
        return scores

    def probabilities(self, scores: Any) -> Any:
        """`(K, n)` for each fit. It may overwrite `scores`."""
        multiclass, rows = self.schema.multiclass, scores.shape[-1]
        self._check_size(rows, (len(self.schema.classes.values),))
        thresholds = namespace(self.intercept).asarray(self.intercept, self.call.dtype)
        if not self.call.plain:
            return _compiled(self.link, scores, thresholds, multiclass, len(self.batch_shape))
        if self.is_logit:
            with np.errstate(all="ignore"):
                if multiclass in ("binary", "softmax"):
                    return _sigmoid_pair(scores) if multiclass == "binary" else _softmax(scores)
                return _probabilities(self.link, scores, thresholds, multiclass, 0)
        # Padding lets calls of any length share a few compiled programs.
        step = max(64, 2 ** (rows.bit_length() - 2))
        padded = np.zeros((*scores.shape[:-1], -(-rows // step) * step))
        padded[..., :rows] = scores
        return np.asarray(_compiled(self.link, padded, thresholds, multiclass, len(self.batch_shape)))[
            ..., :rows
        ].copy()

    def choices(self, scores: Any, threshold: Any) -> tuple[Any, Any]:
        """Each row's position in the classes, and where there is none because something is NaN."""
        multiclass, xp = self.schema.multiclass, np if self.call.plain else jnp
        if threshold is not None:
            margin = self.probabilities(scores)[..., 1, :] - _read_threshold(threshold, self.schema)
        elif multiclass == "binary" and self.is_logit:
            margin = scores
        else:
            # Scores order the classes even where probabilities round to a tie.
            ranks = scores if self.schema.class_axis and self.link.builtin else self.probabilities(scores)
            top = ranks.max(-2, keepdims=True)
            return (ranks == top).argmax(-2).astype(np.int32), xp.isnan(top[..., 0, :])
        return (margin > 0).astype(np.int8), xp.isnan(margin)

    def _check_size(self, rows: int, classes: tuple[int, ...]) -> None:
        shape = (*self.batch_shape, rows, *classes)
        limits.check_size("The predictions", shape, "Predict for fewer rows or fewer fits at a time.")


def traced_labels(classes: np.ndarray, positions: Any, undefined: Any) -> Any:
    """Where nothing can be raised, an undefined label is NaN or the most extreme integer."""
    if classes.dtype.kind in "USO":
        raise TypeError("predict cannot return text under a transformation: use predict_proba(X).argmax(-1).")
    labels = jnp.asarray(classes)[positions]
    if classes.dtype.kind == "b":
        return labels
    if classes.dtype.kind == "f":
        return jnp.where(undefined, jnp.nan, labels)
    integers = np.iinfo(labels.dtype)
    return jnp.where(undefined, integers.min or integers.max, labels)


def _read_threshold(threshold: Any, schema: Schema) -> Any:
    if schema.multiclass != "binary":
        raise ValueError(f"threshold needs two classes, but the model has {len(schema.classes.values)}.")
    value = as_numbers("threshold", threshold)
    usable = (value >= 0) & (value <= 1)
    if value.ndim or (namespace(value) is np and not usable):
        raise ValueError(f"threshold must be one probability within [0, 1], but it is {threshold!r}.")
    return namespace(value).where(usable, value, np.nan)


@np.errstate(invalid="ignore", over="ignore")
def _known_product(coef: np.ndarray, X: Any, names: Names | None) -> np.ndarray:
    if is_sparse(X):
        scores = np.ascontiguousarray((X @ coef.T).T)
    elif X.dtype == coef.dtype:
        scores = coef @ X.T
    else:  # Converting a part at a time keeps it in the cache.
        scores, step = np.empty((len(coef), len(X))), max(64, _CACHE_ENTRIES // max(X.shape[1], 1))
        for start in range(0, len(X), step):
            scores[:, start : start + step] = coef @ X[start : start + step].astype(coef.dtype).T
    # NaN and inf reach a score through any weight but 0, which BLAS may skip. That usually spares a pass over X.
    if not (len(coef) and (is_sparse(X) or coef[0].all()) and np.isfinite(scores[0].sum())):
        _check_finite(X, names)
    return scores


def _traced_product(coef: jax.Array, X: Any, names: Names | None) -> jax.Array:
    if namespace(X) is np:
        _check_finite(X, names)
    if not is_sparse(X):
        return jnp.einsum("mp,np->mn", coef, jnp.asarray(X, coef.dtype), precision=full_precision())
    entries = X.tocoo()
    values = jnp.asarray(entries.data, coef.dtype)
    return jax.lax.map(
        lambda one: jax.ops.segment_sum(one[entries.col] * values, entries.row, X.shape[0], indices_are_sorted=True),
        coef,
    )


def _check_finite(X: Any, names: Names | None) -> None:
    if not is_sparse(X):
        if not finite_rows(X).all():
            refuse_non_finite(X, names)
    elif (bad := ~np.isfinite(X.data)).any():
        entries, first = X.tocoo(), bad.argmax()
        raise ValueError(non_finite_message(X.data[first], entries.row[first], entries.col[first], names, bad.sum()))


def _probabilities(link: Link, scores: Any, thresholds: Any, multiclass: str, batch_ndim: int) -> Any:
    z = thresholds[..., None] - scores[..., None, :] if multiclass == "ordinal" else scores
    z = z if multiclass == "binary" else z.swapaxes(-1, -2)
    return namespace(z).exp(log_probabilities(link, z, multiclass, batch_ndim)).swapaxes(-1, -2)


_compiled = compiled(_probabilities, static=(3, 4))


# The two usual models skip the logarithms and work in place, which is several times as fast.


def _sigmoid_pair(scores: np.ndarray) -> np.ndarray:
    odds = np.empty((*scores.shape[:-1], 2, scores.shape[-1]))
    np.reciprocal(np.exp(scores, out=odds[..., 0, :]), out=odds[..., 1, :])
    odds += 1
    return np.reciprocal(odds, out=odds)


def _softmax(scores: np.ndarray) -> np.ndarray:
    shares = np.exp(np.subtract(scores, scores.max(-2, keepdims=True), out=scores), out=scores)
    shares /= shares.sum(-2, keepdims=True)
    return shares
