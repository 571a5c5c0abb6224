"""The `metric` of a cross-validation, and its value for a path on some of the rows."""

import reprlib
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jlogreg import metrics
from jlogreg._compiled.cache import compiled
from jlogreg.boundary.assemble import Task
from jlogreg.boundary.limits import CHUNK_ENTRIES
from jlogreg.boundary.padding import padded_length
from jlogreg.boundary.units import Units
from jlogreg.metrics.formulas import BY_ROW, Reading, measure
from jlogreg.problem.dense import Dense
from jlogreg.problem.design import Design
from jlogreg.problem.objective import Parameters
from jlogreg.problem.row_loss import RowLoss
from jlogreg.solvers.strategy import PADDED_CS

_NAMES = ("loss", *metrics.Metrics._fields)
_PADDED_ENTRIES = 2**18  # Up to this many scores, padding the Cs costs about a millisecond.


class Metric(NamedTuple):
    name: str
    function: Callable[..., Any] | None = None  # The user's own.

    @property
    def maximised(self) -> bool:
        return self == Metric("auc")


def read_metric(metric: Any) -> Metric:
    if metric is None:
        return Metric("loss")
    for name in _NAMES:
        if metric is getattr(metrics, name, None) or (isinstance(metric, str) and metric == name):
            return Metric(name)
    if not callable(metric):
        error = ValueError if isinstance(metric, str) else TypeError
        raise error(f"metric must be one of {_NAMES} or a function (z, y, weights), but it is {reprlib.repr(metric)}.")
    if getattr(metric, "func", None) is metrics.auc:
        raise ValueError("metric wraps jl.metrics.auc, but a function is minimised. Pass metric='auc'.")
    name = getattr(metric, "__name__", "<lambda>")
    return Metric("metric" if name == "<lambda>" else name, metric)


class Scorer(NamedTuple):
    """Scores are `(Cs, rows)` or `(Cs, rows, m)` here, as `decision_function` gives them."""

    task: Task
    units: Units
    metric: Metric

    def blocks(self, count: int) -> Iterator[np.ndarray]:
        """Positions among `count` Cs, in equal blocks whose scores fit in memory. The last may repeat its end."""
        blocks = -(-count // max(1, CHUNK_ENTRIES // self.task.problem.targets.size))
        return iter(np.minimum(np.arange(blocks * -(-count // blocks)), count - 1).reshape(blocks, -1))

    def scores(self, parameters: Parameters, rows: np.ndarray, room: int) -> tuple[np.ndarray, np.ndarray]:
        """The scores and losses of some rows. Calls with the same `room` for them share a compiled program."""
        problem, parameters = self.task.shared, self.task.padded(parameters)
        index = rows.take(np.arange(min(padded_length(room, problem.n_scores == 1), len(problem.weights))), mode="clip")
        count, small = len(parameters[0]), PADDED_CS * len(index) * problem.n_scores <= _PADDED_ENTRIES
        Cs = np.arange(max(count, PADDED_CS * small))
        along = tuple(np.take(part, Cs, 0, mode="clip") for part in parameters)
        scores = _scores(problem.design, problem.offset, along, index)
        found = scores, _losses_of(problem.row_loss, problem.one_vs_rest, scores, index)
        z, losses = (np.asarray(part)[:count, : len(rows)] for part in found)
        return z, losses

    def along(self, path: Any, rows: np.ndarray, weights: np.ndarray, room: int, z: Any) -> np.ndarray:
        """The metric of a path on some rows. Their scores are written into `z`, if there is one."""
        values = np.empty(len(path.coef))
        for block in self.blocks(len(values)):
            scores, losses = self.scores((path.coef[block], path.intercept[block]), rows, room)
            values[block] = self.value(scores, losses, rows, weights)
            if z is not None:
                z[block[:, None], rows] = scores
        return values

    def value(self, z: np.ndarray, losses: np.ndarray, rows: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """The metric at each C."""
        if self.metric.function is not None:
            y = self._user_targets(rows)
            return np.array([self._called(self.metric.function, np.array(one), y.copy(), weights.copy()) for one in z])
        if self.metric.name == "loss":
            return (losses * weights).sum(-1) / weights.sum()
        return measure(self.metric.name, self._reading, z, self.units.targets[:, rows].T, weights)

    def by_row(self, z: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """The metric of each row alone, `(Cs, rows)`."""
        if self.metric.function is not None:
            each = jax.vmap(jax.vmap(self.metric.function, (0, 0, None)), (0, None, None))
            return self._called(each, z[:, :, None], self._user_targets(rows)[:, None], np.ones(1), shape=z.shape[:2])
        if self.metric.name == "loss":
            return self.losses(z, rows)
        return BY_ROW[self.metric.name](self._reading.log_probabilities(z), self.units.targets[:, rows].T)

    def losses(self, z: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """The model's own loss of each row, `(Cs, rows)`."""
        problem = self.task.shared
        return np.asarray(_losses_of(problem.row_loss, problem.one_vs_rest, z, rows))

    @property
    def _reading(self) -> Reading:
        return Reading(self.task.link, self.task.schema.multiclass)

    def _user_targets(self, rows: np.ndarray) -> np.ndarray:
        targets = self.units.targets[:, rows]
        return targets[1] if len(targets) == 2 else targets.T

    def _called(self, function: Callable[..., Any], *arguments: Any, shape: tuple[int, ...] = ()) -> np.ndarray:
        try:
            value = np.asarray(function(*arguments))
        except TypeError as error:
            form = " in jax.numpy, to be mapped over single rows" if shape else ""
            raise TypeError(f"metric failed. It must be a function (z, y, weights) -> scalar{form}: {error}") from error
        if value.shape != shape or value.dtype.kind not in "biuf":
            found = f"{value.dtype} of shape {value.shape[len(shape) :]}"
            raise ValueError(f"metric must return one real number, but it returns {found}.")
        return value.astype(float)


@compiled
def _scores(design: Design, offset: Array | None, parameters: Parameters, rows: Array) -> Array:
    thetas = jax.vmap(lambda coef, intercept: design.from_user(jnp.atleast_2d(coef), jnp.atleast_1d(intercept)))(
        *parameters
    )
    few = 2 * len(rows) < design.shape[0] and design.entries < CHUNK_ENTRIES
    if few and isinstance(design, Dense) and design.shards == 1:
        # Copying a small fold's rows is quicker than scoring every row.
        scores = jax.vmap(replace(design, matrix=design.matrix[rows]).scores)(thetas)
    else:
        scores = jax.vmap(design.scores)(thetas)[..., rows]
    scores = scores if offset is None else scores + offset[:, rows]
    return scores[:, 0] if scores.shape[1] == 1 else scores.swapaxes(1, 2)


@partial(compiled, static=(1,))
def _losses_of(row_loss: RowLoss, one_vs_rest: bool, z: Array, rows: Array) -> Array:
    targets, row_data = row_loss.targets[:, rows], jax.tree.map(lambda leaf: leaf[rows], row_loss.row_data)

    def of(scores: Array, targets: Array) -> Array:
        return RowLoss(row_loss.formula, jnp.atleast_2d(targets), row_data).losses(jnp.atleast_2d(scores))

    return jax.vmap(lambda z: jax.vmap(of)(z.T, targets).sum(0) if one_vs_rest else of(z.T, targets))(
        z.astype(targets.dtype)
    )
