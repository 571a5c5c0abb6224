"""A fitted model, or many of them along leading axes."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, ClassVar

import jax
import numpy as np
from jax.typing import ArrayLike

from jlogreg._jax.tracing import is_plain
from jlogreg._terms import static
from jlogreg.boundary.arrays import namespace
from jlogreg.boundary.assemble import Schema
from jlogreg.boundary.frames import Names
from jlogreg.boundary.precision import call_in, run_in
from jlogreg.boundary.types import PerRow, Result, Table
from jlogreg.links import Link
from jlogreg.solvers.status import Status
from jlogreg.verbs.results import display, summary
from jlogreg.verbs.results.failures import ConvergenceError, describe_failures
from jlogreg.verbs.results.prediction import Predictor, traced_labels


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False, repr=False)
class Fit(display.Printed):
    """An immutable pytree. A path, a trace or the result of `vmap` is a `Fit` with leading axes.

    Attributes:
        coef: `(p,)` for two classes or ordered ones, and `(K, p)` otherwise.
        intercept: A scalar for two classes, the K - 1 thresholds of ordered ones, and `(K,)` otherwise.
        C: The inverse strength of the penalty.
        objective: The value that was minimised; for one-vs-rest, its sum over the classes.
        status: How the fit ended: one of `jl.Status`.
        n_iter: The steps taken.
        link: What turns scores into probabilities.
        n_hessian_products: The iterations spent within Newton steps, each about one product with the Hessian.
        n_factorizations: The Cholesky factorisations of the preconditioner. Fits of a path often need none.
        gap: An estimate of how far `objective` lay above the optimum at the last convergence test.
            These three are None in a file from before they were recorded.
    """

    coef: Any
    intercept: Any
    C: Any
    objective: Any
    status: Any
    n_iter: Any
    link: Link
    schema: Schema = static(None)
    n_hessian_products: Any = None
    n_factorizations: Any = None
    gap: Any = None
    _unrounded: ClassVar[Any] = None  # See `with_unrounded`.

    @property
    def converged(self) -> Result:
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

    def check(self) -> Fit:
        """Raise `ConvergenceError`, naming the cause, unless every fit converged. Returns the fit."""
        if namespace(self.status) is not np:
            raise TypeError("check() needs a finished result: return the fit from jit or vmap, and check it outside.")
        if not np.all(self.converged):
            raise ConvergenceError(self.message)
        return self

    def decision_function(self, X: Table, offset: PerRow | None = None) -> Result:
        """The scores.

        Args:
            X: `(n, p)`. A frame is matched by its names.
            offset: As in `jl.fit`. It is required if the fit had one.

        Returns:
            After any leading axes, `(n,)` for two classes or ordered ones, and `(n, K)` otherwise.

        Raises:
            ValueError, TypeError: If `X` has other columns or unknown levels, or is not finite.
        """

        def scores(predictor: Predictor) -> Any:
            found = predictor.scores(X, offset)
            return found.swapaxes(-1, -2) if self.schema.class_axis else found

        return self._predicted(scores)

    def predict_proba(self, X: Table, offset: PerRow | None = None) -> Result:
        """The probabilities of `classes`.

        Args:
            X, offset: As in `decision_function`.

        Returns:
            `(n, K)`, after any leading axes.
        """
        return self._predicted(lambda predictor: predictor.probabilities(predictor.scores(X, offset)).swapaxes(-1, -2))

    def predict(self, X: Table, offset: PerRow | None = None, *, threshold: ArrayLike | None = None) -> Result:
        """The likeliest label of each row. Under a transformation, labels must be numbers.

        Args:
            X, offset: As in `decision_function`.
            threshold: With two classes, the probability above which the positive one is chosen.

        Returns:
            `(n,)`, after any leading axes.

        Raises:
            ValueError: If the fit is NaN.
        """
        positions, undefined = self._predicted(
            lambda predictor: predictor.choices(predictor.scores(X, offset), threshold)
        )
        if not is_plain():
            return traced_labels(self.classes, positions, undefined)
        if undefined.any():
            raise ValueError(f"There is no label to predict where the fit is NaN. {self.message}")
        return self.classes.take(positions)

    def _predicted(self, work: Callable[[Predictor], Any]) -> Any:
        if self._unrounded is None:
            with call_in() as call:
                return work(Predictor.of(self, call))
        coef, intercept = self._unrounded
        return run_in(None, lambda call: call.returned(work(Predictor(coef, intercept, self.link, self.schema, call))))

    def to_frame(self, backend: str = "pandas") -> Any:
        """A tidy "pandas", "polars" or "pyarrow" frame, with a row for each fit, class and term."""
        return display.to_frame(summary.tidy(self), backend)

    def __len__(self) -> int:
        if not np.ndim(self.C):
            raise TypeError("A single fit has no length.")
        return len(self.C)

    def __bool__(self) -> bool:
        return True

    def __getitem__(self, index: Any) -> Fit:
        """Index the leading axes."""
        if not np.ndim(self.C):
            raise TypeError("A single fit cannot be indexed.")
        shape = np.shape(self.C)
        # Going through the fits' numbers keeps an index from reaching the axes of classes and features.
        chosen = namespace(index).arange(np.prod(shape)).reshape(shape)[index]

        def part(tree: Any) -> Any:
            return jax.tree.map(
                lambda leaf: namespace(chosen, leaf).reshape(leaf, (np.prod(shape), *leaf.shape[len(shape) :]))[chosen],
                tree,
            )

        return with_unrounded(part(self), self._unrounded and run_in(None, lambda _: part(self._unrounded)))

    def __iter__(self) -> Iterator[Fit]:
        return (self[i] for i in range(len(self)))

    def _table(self) -> tuple[str, display.Columns, list[str]]:
        return summary.overview(self)


def with_unrounded(fit: Fit, parameters: tuple[Any, Any] | None) -> Fit:
    """Let a new float32 fit predict from its float64 `(coef, intercept)`, for as long as it stays in its trace.

    On nearly collinear columns the terms of a score cancel, and so do those of its derivative: rounding them can
    change a hypergradient's sign. They are no leaves, so `replace` and the end of a transformation drop them.
    """
    if parameters is not None:
        object.__setattr__(fit, "_unrounded", parameters)
    return fit
