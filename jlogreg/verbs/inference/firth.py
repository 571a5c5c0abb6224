"""Firth's adjustment of the score equations, which removes the first-order bias of maximum likelihood."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from jlogreg.verbs.inference.linear_algebra import inverse, inverse_root
from jlogreg.verbs.inference.optimise import Result, descend
from jlogreg.verbs.inference.surface import Surface

_GOAL = 1e-18  # The squared distance to the solution, in standard errors.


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
        factor = inverse(surface.expected(outcomes))
        total = (shares * outcomes.losses).sum(0, where=shares > 0) @ surface.weights
        if factor is None or not np.isfinite(total):
            return np.nan, np.full_like(beta, np.nan)
        variance = self.unit * coordinates.score_covariance(factor.root @ factor.root.T)
        # The bias of each class's probability, relative to that probability. Canonical curvatures cancel in the sum.
        bias = np.einsum("cjn,jkn,ckn->cn", outcomes.slopes, variance, outcomes.slopes) / 2
        if not self.canonical:
            bias -= np.einsum("jkn,cjkn->cn", variance, outcomes.curvatures) / 2
        slopes = np.einsum("cn,cjn->jn", shares + outcomes.probabilities * bias, outcomes.slopes)
        value = total - self.unit * factor.log_determinant / 2 if self.canonical else 0.0
        return value, coordinates.rmatvec(slopes * surface.weights)

    def hessian(self, beta: np.ndarray) -> np.ndarray:
        """Fisher's information, which is close enough to steer by."""
        return self.surface.expected(self.surface.outcomes(beta))

    def solve(self, start: np.ndarray, limit: int) -> Result:
        """The decrement of the result is measured afresh, so that a stale matrix cannot fake it."""

        def whitening(beta: np.ndarray) -> np.ndarray | None:
            return inverse_root(self.hessian(beta))

        found, steps = Result(start, np.nan, np.inf, 1), 0
        while found.steps and (root := whitening(found.beta)) is not None:
            found = descend(self.value_and_gradient, whitening, found.beta, root, _GOAL * self.unit, limit - steps)
            steps += found.steps
        return found._replace(decrement=np.inf if found.steps else found.decrement / self.unit, steps=steps)
