"""A fitted model, or many of them along leading axes."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

from jlogreg._terms import static
from jlogreg.boundary.arrays import namespace
from jlogreg.boundary.assemble import Schema
from jlogreg.boundary.frames import Names
from jlogreg.boundary.precision import call_in
from jlogreg.links import Link
from jlogreg.solvers.status import Status
from jlogreg.verbs import display, summary
from jlogreg.verbs.prediction import Predictor, traced_labels
from jlogreg.verbs.report import ConvergenceError, describe_failures


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Fit:
    """An immutable pytree. A path, a trace or the result of `vmap` is a `Fit` with leading axes.

    Attributes:
        coef: `(p,)` for two classes or ordered ones, and `(K, p)` otherwise.
        intercept: A scalar for two classes, the K - 1 thresholds of ordered ones, and `(K,)` otherwise.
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
        """The names of the features, if X was a frame. A level's is `column[level]`."""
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
        """The scores, after any leading axes: `(n,)` for two classes or ordered ones, and `(n, K)` otherwise."""
        with call_in() as call:
            scores = Predictor.of(self, call).scores(X, offset)
            return scores.swapaxes(-1, -2) if self.schema.class_axis else scores

    def predict_proba(self, X: Any, offset: Any = None) -> Any:
        """The probabilities of `classes`: `(n, K)`, after any leading axes."""
        with call_in() as call:
            predictor = Predictor.of(self, call)
            return predictor.probabilities(predictor.scores(X, offset)).swapaxes(-1, -2)

    def predict(self, X: Any, offset: Any = None, *, threshold: Any = None) -> Any:
        """The likeliest label of each row. Under a transformation, labels must be numbers.

        With two classes and a `threshold`, the positive class is chosen where its probability is above that.
        """
        with call_in() as call:
            predictor = Predictor.of(self, call)
            positions, undefined = predictor.choices(predictor.scores(X, offset), threshold)
        if not call.plain:
            return traced_labels(self.classes, positions, undefined)
        if undefined.any():
            raise ValueError(f"There is no label to predict where the fit is NaN. {self.message}")
        return self.classes.take(positions)

    def to_frame(self, backend: str = "pandas") -> Any:
        """A tidy "pandas", "polars" or "pyarrow" frame, with a row for each fit, class and term."""
        return display.to_frame(summary.tidy(self), backend)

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
        return display.text_table(*summary.overview(self))

    def _repr_html_(self) -> str:
        return display.html_table(*summary.overview(self))
