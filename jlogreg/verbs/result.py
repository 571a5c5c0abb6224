"""A fitted model, or many of them along leading axes."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jlogreg._terms import full_precision, static
from jlogreg.boundary import limits
from jlogreg.boundary.arrays import Rules, namespace
from jlogreg.boundary.assemble import Schema
from jlogreg.boundary.features import finite_rows, refuse_non_finite
from jlogreg.boundary.frames import Names, check_aligned, read_features
from jlogreg.boundary.precision import Call, call_in
from jlogreg.boundary.rows import read_offset
from jlogreg.links import Link
from jlogreg.solvers.status import Status
from jlogreg.verbs.report import ConvergenceError, describe_failures


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Fit:
    """An immutable pytree. A path, a trace or the result of `vmap` is a `Fit` with leading axes.

    Attributes:
        coef: `(p,)` for two classes, `(K, p)` for more.
        intercept: A scalar for two classes, `(K,)` for more.
        C: The inverse strength of the penalty.
        objective: The value that was minimised; for one-vs-rest, its sum over the classes.
        status: How the fit ended: one of `jl.Status`.
        n_iter: The steps taken.
        link: What turns scores into probabilities.
    """

    coef: Any
    intercept: Any
    C: Any
    objective: Any
    status: Any
    n_iter: Any
    link: Link
    schema: Schema = static(None)

    @property
    def converged(self) -> Any:
        """True only where optimality was verified."""
        return self.status == Status.CONVERGED.value

    @property
    def classes(self) -> np.ndarray:
        """The labels, in the order of the columns of `predict_proba`."""
        return self.schema.classes.array()

    @property
    def feature_names(self) -> Names | None:
        """The names of the columns, if X was a frame."""
        return self.schema.feature_names

    @property
    def message(self) -> str:
        """How the fit ended, with the cause and the cure of any failure."""
        return describe_failures(np.asarray(self.status), np.asarray(self.C)) or Status.CONVERGED.message

    def check(self) -> "Fit":
        """Raise `ConvergenceError`, naming the cause, unless every lane converged. Returns the fit."""
        if namespace(self.status) is not np:
            raise TypeError("check() needs a finished result: return the fit from jit or vmap, and check it outside.")
        if not np.all(self.converged):
            raise ConvergenceError(self.message)
        return self

    def decision_function(self, X: Any, offset: Any = None) -> Any:
        """The scores: `(n,)` for two classes, `(n, K)` for more, after any leading axes."""
        with call_in() as call:
            return self._scores(X, offset, call)

    def predict_proba(self, X: Any, offset: Any = None) -> Any:
        """The probabilities of `classes`: `(n, K)`, after any leading axes."""
        with call_in() as call:
            return self._probabilities(self._scores(X, offset, call), call)

    def predict(self, X: Any, offset: Any = None) -> Any:
        """The likeliest label of each row. Under a transformation, labels must be numbers."""
        with call_in() as call:
            scores = self._scores(X, offset, call)
            if self.schema.multiclass == "binary" or not self.link.builtin:
                ranks = self._probabilities(scores, call)
            else:
                ranks = scores  # They order the classes even where probabilities round to a tie.
        classes, undefined = self.classes, namespace(ranks).isnan(ranks).any(-1)
        if call.plain:
            if undefined.any():
                raise ValueError(f"There is no label to predict where the fit is NaN. {self.message}")
            return classes[ranks.argmax(-1)]
        if classes.dtype.kind in "US":
            raise TypeError("predict cannot return text under a transformation: use predict_proba(X).argmax(-1).")
        labels = jnp.asarray(classes)[ranks.argmax(-1)]
        if classes.dtype.kind == "b":
            return labels
        return jnp.where(undefined, jnp.nan if classes.dtype.kind == "f" else _no_label(labels.dtype), labels)

    def __len__(self) -> int:
        if not np.ndim(self.C):
            raise TypeError("A single fit has no length.")
        return len(self.C)

    def __bool__(self) -> bool:
        return True

    def __getitem__(self, index: Any) -> "Fit":
        """Index the leading axes."""
        if not np.ndim(self.C):
            raise TypeError("A single fit cannot be indexed.")
        lanes = np.shape(self.C)
        # Going through the lanes' numbers keeps an index from reaching the axes of classes and features.
        chosen = namespace(index).arange(np.prod(lanes)).reshape(lanes)[index]
        return jax.tree.map(
            lambda leaf: namespace(chosen, leaf).reshape(leaf, (np.prod(lanes), *leaf.shape[len(lanes) :]))[chosen],
            self,
        )

    def __iter__(self) -> Iterator["Fit"]:
        return (self[i] for i in range(len(self)))

    def __repr__(self) -> str:
        if not hasattr(self.status, "shape") or namespace(self.status) is not np:
            return f"Fit({self.schema.multiclass}, traced)"
        model = f"{self.schema.multiclass}, {len(self.classes)} classes, {self.coef.shape[-1]} features"
        if np.ndim(self.C):
            return f"Fit({model}, shape {self.C.shape}, {int(self.converged.sum())} of {self.C.size} converged)"
        return f"Fit({model}, C={self.C:g}, objective={self.objective:.6g}, {Status(int(self.status)).name.lower()})"

    def _scores(self, X: Any, offset: Any, call: Call) -> Any:
        check_aligned(X=X, offset=offset)
        X, encoding = read_features(X, self.schema.encoding)
        if X.shape[1] != self.coef.shape[-1]:
            raise ValueError(f"X has {X.shape[1]} columns, but the model was fitted on {self.coef.shape[-1]}.")
        if offset is None and self.schema.has_offset:
            raise ValueError("The model was fitted with an offset, so predictions need offset= too (zeros for none).")
        shape = (*np.shape(self.C), len(X), *self.schema.class_axis)
        limits.check_size("The predictions", shape, "Predict for fewer rows or fewer fits at a time.")
        if namespace(X) is np and not finite_rows(X).all():
            refuse_non_finite(X, None if encoding is None else encoding.names)
        xp = np if call.plain else jnp
        X, coef, intercept = (xp.asarray(part, call.dtype) for part in (X, self.coef, self.intercept))
        flat = coef.reshape(intercept.size, X.shape[1])
        scores = (
            flat @ X.T if call.plain else jnp.einsum("mp,np->mn", flat, X, precision=full_precision())
        ) + intercept.reshape(-1, 1)
        scores = scores.reshape(*intercept.shape, len(X))
        if offset is not None:
            per_class = read_offset(offset, len(X), int(np.prod(self.schema.class_axis)), None, Rules())
            scores += per_class.reshape(*self.schema.class_axis, len(X))
        return xp.swapaxes(scores, -1, -2) if self.schema.class_axis else scores

    def _probabilities(self, scores: Any, call: Call) -> Any:
        lanes = np.ndim(self.C)
        if not call.plain:
            return _probabilities(self.link, scores, self.schema.multiclass, lanes)
        rows = scores.shape[lanes]
        # Padding lets calls of any length share a few compiled programs.
        step = max(64, 2 ** (rows.bit_length() - 2))
        padded = np.zeros((*scores.shape[:lanes], -(-rows // step) * step, *scores.shape[lanes + 1 :]))
        real = (slice(None),) * lanes + (slice(rows),)
        padded[real] = scores
        return np.asarray(_probabilities(self.link, padded, self.schema.multiclass, lanes))[real].copy()


def _no_label(dtype: Any) -> int:
    limits = np.iinfo(dtype)
    return limits.min or limits.max


@jax.jit(static_argnums=(2, 3))
def _probabilities(link: Link, scores: jax.Array, multiclass: str, lanes: int) -> jax.Array:
    if lanes:
        return jax.vmap(lambda *lane: _probabilities(*lane, multiclass, lanes - 1))(link, scores)
    if multiclass == "softmax" and link.name == "logit":
        return jax.nn.softmax(scores)
    log_p, log_q = jnp.vectorize(lambda z: link.log_pair(z))(scores)
    if multiclass == "binary":
        return jnp.exp(jnp.stack([log_q, log_p], axis=-1))
    return jax.nn.softmax(jnp.maximum(log_p, jnp.finfo(log_p.dtype).min))
