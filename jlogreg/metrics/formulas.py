"""The arithmetic of the metrics, on checked input. It runs on NumPy arrays and on tracers alike.

Scores are `(..., n)` for two classes and `(..., n, m)` for more; targets are always `(n, K)`. A row with
fractional targets counts as that share of a row of each class.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np

from jlogreg.boundary.arrays import namespace, traced
from jlogreg.boundary.padding import padded_length
from jlogreg.links import Link, compiled_log_probabilities

_CHEAP_SCORES = 2**13


class Reading(NamedTuple):
    """How scores become probabilities."""

    link: Link
    multiclass: str
    batch_ndim: int = 0  # How many of the scores' leading axes the link's parameters have too.

    def log_probabilities(self, z: Any) -> Any:
        """`(..., n, K)`."""
        if traced(z, self.link):
            return compiled_log_probabilities(self.link, z, self.multiclass, self.batch_ndim)
        # Padding lets calls of any length share a few compiled programs.
        axis = z.ndim - (1 if self.multiclass == "binary" else 2)
        rows = z.shape[axis]
        padded = z.take(np.arange(padded_length(rows, coarse=z.size <= _CHEAP_SCORES)), axis, mode="clip")
        return np.asarray(compiled_log_probabilities(self.link, padded, self.multiclass, self.batch_ndim))[
            ..., :rows, :
        ]

    def ranks(self, z: Any) -> Any:
        """What orders the rows for each class, `(..., K, n)`; of two classes, for the positive one alone."""
        if self.multiclass == "binary" and self.link.builtin:
            return z[..., None, :]  # Scores still differ where probabilities round to a tie.
        log_p = self.log_probabilities(z).swapaxes(-1, -2)
        return log_p[..., 1:, :] - log_p[..., :1, :] if self.multiclass == "binary" else log_p


def _log_loss(log_p: Any, targets: Any) -> Any:
    xp = namespace(log_p, targets)
    return -(xp.where((targets == 0) & xp.isinf(log_p), 0, log_p) * targets).sum(-1)


def _error(log_p: Any, targets: Any) -> Any:
    xp = namespace(log_p, targets)
    missed = log_p.argmax(-1)[..., None] != np.arange(targets.shape[1])
    return xp.where(xp.isnan(log_p), np.nan, missed * targets).sum(-1)


def _brier(log_p: Any, targets: Any) -> Any:
    p = namespace(log_p).exp(log_p)
    return ((p - targets) ** 2 + targets * (1 - targets)).sum(-1) / (2 if targets.shape[1] == 2 else 1)


BY_ROW: dict[str, Callable[[Any, Any], Any]] = {"log_loss": _log_loss, "error": _error, "brier": _brier}
"""The metrics that are means over the rows: `(log_p, targets) -> (..., n)`."""


def measure(name: str, reading: Reading, z: Any, targets: Any, weights: Any) -> Any:
    """The metric of this name, for each of the leading axes of `z`."""
    if name == "auc":
        positive = (targets[:, 1:] if targets.shape[1] == 2 else targets).T
        return area(reading.ranks(z), weights * positive, weights * (1 - positive)).mean(-1)
    return (BY_ROW[name](reading.log_probabilities(z), targets) * weights).sum(-1) / weights.sum()


def area(ranks: Any, positive: Any, negative: Any) -> Any:
    """The chance that a positive row outranks a negative one, a tie counting half, along the last axis."""
    xp = namespace(ranks, positive, negative)
    order = ranks.argsort(-1)
    ranks, positive, negative = (
        xp.take_along_axis(xp.broadcast_to(part, ranks.shape), order, -1) for part in (ranks, positive, negative)
    )

    def passed(ranks: Any, negative: Any) -> Any:
        """The negative weight before each row's run of ties."""
        before = xp.where(ranks != xp.roll(ranks, 1, -1), negative.cumsum(-1) - negative, 0)
        return np.maximum.accumulate(before, -1) if xp is np else jax.lax.cummax(before, before.ndim - 1)

    lead = passed(ranks, negative) - passed(ranks[..., ::-1], negative[..., ::-1])[..., ::-1]
    share = (positive * lead).sum(-1) / (positive.sum(-1) * negative.sum(-1))
    return xp.where(xp.isnan(ranks).any(-1), np.nan, (1 + share) / 2)
