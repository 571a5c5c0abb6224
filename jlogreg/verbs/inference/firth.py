"""Firth's adjustment of the score equations, which removes the first-order bias of maximum likelihood."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from jlogreg.verbs.inference.descent import Stop, descend, inverse_root
from jlogreg.verbs.inference.surface import Surface


@dataclass(frozen=True, eq=False)
class Firth:
    """Under the binary and softmax logit, the adjustment is the gradient of Jeffreys' penalty, `-log det F / 2`.

    In other models it is the gradient of nothing, so there are equations to solve but no objective.
    """

    surface: Surface
    canonical: bool
    unit: float  # The weight of one observation.
    convex: ClassVar[bool] = False

    @property
    def shares(self) -> np.ndarray:
        return self.surface.shares

    def value_and_gradient(self, beta: np.ndarray) -> tuple[float, np.ndarray]:
        surface, coordinates = self.surface, self.surface.coordinates
        outcomes, shares = surface.outcomes(beta, curved=not self.canonical), surface.shares
        root = inverse_root(surface.expected(outcomes))
        total = (shares * outcomes.losses).sum(0, where=shares > 0) @ surface.weights
        if root is None or not np.isfinite(total):
            return np.nan, np.full_like(beta, np.nan)
        variance = self.unit * coordinates.score_covariance(root @ root.T)
        # The bias of each class's probability, relative to that probability. Canonical curvatures cancel in the sum.
        bias = np.einsum("cjn,jkn,ckn->cn", outcomes.slopes, variance, outcomes.slopes) / 2
        if not self.canonical:
            bias -= np.einsum("jkn,cjkn->cn", variance, outcomes.curvatures) / 2
        slopes = np.einsum("cn,cjn->jn", shares + outcomes.probabilities * bias, outcomes.slopes)
        value = total + self.unit * np.log(root.diagonal()).sum() if self.canonical else 0.0
        return value, coordinates.pull_back(slopes * surface.weights)

    def hessian(self, beta: np.ndarray) -> np.ndarray:
        """Fisher's information, which is close enough to steer by."""
        return self.surface.expected(self.surface.outcomes(beta))

    def solve(self, start: np.ndarray, most: int) -> Stop:
        """The decrement of the result is measured afresh, so the descent's own matrix cannot fake it."""

        def metric(beta: np.ndarray) -> np.ndarray | None:
            root = inverse_root(self.hessian(beta))
            return None if root is None else root @ root.T

        stop, inverse = Stop(start, np.nan, start, np.inf, 0), metric(start)
        while inverse is not None:
            found = descend(self.value_and_gradient, metric, stop.beta, inverse, 1e-20 * self.unit, most - stop.steps)
            inverse = metric(found.beta)
            decrement = np.inf if inverse is None else found.gradient @ inverse @ found.gradient / self.unit
            stop = found._replace(decrement=decrement, steps=stop.steps + found.steps)
            if not found.steps or decrement <= 1e-16:
                break
        return stop
