"""The independent observations behind the rows: what folds and resamples are drawn from."""

import numbers
from typing import Any, NamedTuple

import jax
import numpy as np

from jlogreg.boundary.arrays import Rules, as_array, as_numbers, as_vector, first_row
from jlogreg.boundary.assemble import Task
from jlogreg.boundary.keywords import Model
from jlogreg.boundary.labels import plain_labels
from jlogreg.boundary.precision import Call
from jlogreg.boundary.rows import class_factors


class Units(NamedTuple):
    """The rows without their padding. Whatever is in a row that does not count has weight 0 here."""

    weights: np.ndarray  # Before class weights.
    counts: np.ndarray  # How many independent observations each row stands for.
    targets: np.ndarray  # (K, n)
    classes: np.ndarray
    factors: np.ndarray  # Each row's class weight.
    balanced: bool
    sampling: bool  # The weights have no scale of their own.

    @property
    def live(self) -> np.ndarray:
        return self.weights > 0

    @property
    def whole(self) -> bool:
        """Whether the rows can be split into their observations."""
        return bool((self.counts % 1 == 0).all())

    def class_weights(self, totals: np.ndarray) -> np.ndarray:
        """The balanced weights of classes that have these total weights."""
        return class_factors("balanced", self.classes, totals, None, Rules())

    def factors_for(self, shares: np.ndarray) -> np.ndarray:
        """Each row's class weight in a fit that sees this share of each row."""
        if not self.balanced:
            return self.factors
        return self.class_weights(self.targets @ (self.weights * shares)) @ self.targets

    def weights_for(self, shares: np.ndarray) -> np.ndarray:
        return self.weights * shares * self.factors_for(shares)

    def lost_classes(self, shares: np.ndarray) -> np.ndarray:
        """Marks the classes that the data have and these shares of the rows lack, after any leading axes."""
        return ((self.weights * shares) @ self.targets.T == 0) & (self.targets @ self.weights > 0)


def read_units(task: Task, count: int, model: Model, whole_numbers: str = "frequency") -> Units:
    """Unless the user says, fractions are sampling weights, and `whole_numbers` is what others mean."""
    fitted = np.asarray(task.problem.weights, float)[:count]
    targets, live = np.asarray(task.problem.targets, float)[:, :count], fitted > 0
    if task.schema.multiclass == "binary":
        targets = np.concatenate([1 - targets, targets])
    given = 1.0 if model.sample_weight is None else as_numbers("sample_weight", model.sample_weight).reshape(-1)
    weights = np.where(live, given, 0).astype(float)
    # The weight of a proportion is its number of trials, which may hang together.
    fractional = ((targets > 0) & (targets < 1) & live).any()
    # Counts that were computed, as from shares of a total, may be off by a rounding error.
    nearly_whole = abs(weights - weights.round()) <= 1e-12 * weights
    sampling = (model.weights or (whole_numbers if nearly_whole.all() else "sampling")) == "sampling"
    counts = live.astype(float) if sampling or fractional else np.where(nearly_whole, weights.round(), weights)
    factors = fitted / np.where(live, weights, 1)
    classes, balanced = task.schema.classes.array(), isinstance(model.class_weight, str)
    return Units(weights, counts, targets, classes, factors, balanced, sampling)


def check_resampling(verb: str, model: Model, call: Call) -> None:
    if not call.plain:
        raise TypeError(f"{verb} cannot run under jit, grad or vmap. There, map jl.fit or jl.path over sample_weight.")
    if model.score_term is not None:
        raise ValueError(
            f"{verb} cannot honour a score_term, which sees every row and cannot be told which are left out. "
            "Call jl.fit or jl.path on each subset of the rows, with a term for that subset."
        )


def read_ids(name: str, ids: Any, live: np.ndarray) -> np.ndarray:
    """One number, text, date or period per row. Rows that do not count get the id of one that does."""
    ids = as_vector(name, as_array(name, ids), len(live))
    ids = np.where(live, ids, ids[live.argmax()])
    if ids.dtype == object:
        ids = np.array(list(map(_plain_id, ids.tolist())), object)
    if ids.dtype.kind not in "Mm":
        return plain_labels(name, ids)
    if np.isnat(ids).any():
        raise ValueError(f"{name} is missing (NaT) at row {first_row(np.isnat(ids))}.")
    return ids.astype(str)


def _plain_id(value: Any) -> Any:
    """Dates, periods and the like go by their text. Whatever marks a missing value becomes None."""
    if value is None or isinstance(value, str | numbers.Real | np.bool_):
        return value
    return str(value) if (value == value) is True or (value == value) is np.True_ else None


def numbered(ids: np.ndarray) -> np.ndarray:
    """Ids as 0, 1, ... in the order in which they first occur, so that their spelling changes no random draw."""
    _, first, index = np.unique(ids, return_index=True, return_inverse=True)
    return first.argsort().argsort()[index]


def read_key(key: Any) -> np.random.Generator:
    if isinstance(key, numbers.Integral) and not isinstance(key, bool):
        if int(key) < 0:
            raise ValueError(f"key must not be negative, but it is {key}.")
        return np.random.default_rng([*divmod(int(key), 2**32)])  # The words of `jax.random.key(key)`.
    if isinstance(key, jax.Array) and jax.dtypes.issubdtype(key.dtype, jax.dtypes.prng_key) and key.ndim == 0:
        key = jax.random.key_data(key)
    if not isinstance(key, jax.Array | np.ndarray) or key.dtype != np.uint32 or key.ndim != 1:
        raise TypeError(f"key must be a whole number or one key from jax.random.key, but it is {key!r}.")
    return np.random.default_rng(np.asarray(key).tolist())
