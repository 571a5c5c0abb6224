"""Profile-likelihood intervals: the values of one term at which the others can keep the objective near its minimum."""

import numpy as np

from jlogreg.verbs.inference.descent import Stop, descend, inverse_root
from jlogreg.verbs.inference.firth import Firth
from jlogreg.verbs.inference.surface import Surface
from jlogreg.verbs.progress import chunks
from jlogreg.verbs.report import ConvergenceError

# In standard errors. A profile that is still too flat here has no end.
_ENDLESS = 1e6
_RESTARTS = 8


def profile_reach(
    objective: Surface | Firth, beta: np.ndarray, root: np.ndarray, terms: np.ndarray, quantile: float, show: bool
) -> np.ndarray:
    """How far below and above its estimate each term's interval ends, in standard errors: `(terms, 2)`.

    `root` is a factor of the covariance of `beta`, and row `i` of `terms` maps `beta` to term `i` over its error.
    """
    least = descend(objective.value_and_gradient, lambda _: None, beta, root @ root.T, 1e-13, 100).value
    if abs(least) > 1e12:
        raise ValueError("The weights are so large that rounding hides the profile likelihood. Use intervals='wald'.")
    reach = np.empty((len(terms), 2))
    for (i,) in chunks(len(terms), 1, "Profiles", show):
        reach[i] = [side * _Profile(objective, beta, root, side * terms[i], least).end(quantile) for side in (-1, 1)]
    return reach


class _Profile:
    """The least objective as one term rises from its estimate. Distances are in that term's standard errors."""

    def __init__(
        self, objective: Surface | Firth, centre: np.ndarray, root: np.ndarray, term: np.ndarray, least: float
    ) -> None:
        self.objective, self.centre, self.root, self.term, self.least = objective, centre, root, term, least
        cov = root @ root.T
        self.axis, self.inverse = cov @ term, self._holding_term(cov)

    def end(self, quantile: float) -> float:
        end, beta = self._crossing(quantile, 0.0, self.centre, quantile)
        # Jeffreys' penalty is not convex. Where the profile is far from a parabola, a lower valley may run beside it.
        random, untried = np.random.default_rng(0), 0 if self.objective.convex else _RESTARTS
        while untried and 1.25 * quantile < end < np.inf:
            other = self._held(beta + end / 3 * self.root @ random.normal(size=len(beta)), end, 1e-4)
            untried -= 1
            if other.decrement <= 1e-4 and other.value < self.least + quantile**2 / 2 - 1e-3:
                (end, beta), untried = self._crossing(quantile, end, other.beta, end), _RESTARTS
        return end

    def _crossing(self, quantile: float, here: float, beta: np.ndarray, target: float) -> tuple[float, np.ndarray]:
        """Newton's method, within a bracket, on the root of the profile's rise, which is nearly straight."""
        low, high, heading = here, np.inf, (beta - self.centre) / here if here else self.axis
        for _ in range(200):
            stop = self._held(beta + (target - here) * heading, target, 1e-13)
            if not stop.decrement < 1e-7:  # The start was too far out, as where ordinal thresholds cross.
                target = (here + target) / 2
                continue
            if abs(target - here) > 1e-3:
                heading = (stop.beta - beta) / (target - here)
            here, beta = target, stop.beta
            rise = np.sqrt(2 * max(stop.value - self.least, 0))
            slope = self.objective.value_and_gradient(beta)[1] @ self.axis
            low, high = (here, high) if rise < quantile else (low, here)
            target = here + (quantile - rise) * rise / slope if slope > 0 and rise > 0 else np.inf
            if abs(target - here) < 1e-5 * here:
                return target, beta
            if high - low < 1e-8 * low or low > _ENDLESS:
                return high, beta
            if not low < target < min(high, 4 * here):
                target = 4 * here if np.isinf(high) else (low + high) / 2
        raise ConvergenceError("The profile likelihood could not be followed to its end. Use intervals='wald'.")

    def _held(self, start: np.ndarray, distance: float, goal: float) -> Stop:
        """The minimum with the term at `distance`."""

        def placed(beta: np.ndarray) -> np.ndarray:
            return beta + (distance - self.term @ (beta - self.centre)) * self.axis

        def evaluate(beta: np.ndarray) -> tuple[float, np.ndarray]:
            # The objective falls steeply along the term, so a step that rounding had tilted that way would run off.
            value, gradient = self.objective.value_and_gradient(placed(beta))
            return value, gradient - (gradient @ self.axis) * self.term

        stop = descend(evaluate, self._metric, placed(start), self.inverse, goal, 300)
        return stop._replace(beta=placed(stop.beta))

    def _metric(self, beta: np.ndarray) -> np.ndarray | None:
        # Extra curvature along the term changes nothing once the term is held, but keeps the matrix invertible.
        root = inverse_root(self.objective.hessian(beta) + np.outer(self.term, self.term))
        return None if root is None else self._holding_term(root @ root.T)

    def _holding_term(self, inverse: np.ndarray) -> np.ndarray:
        along = inverse @ self.term
        return inverse - np.outer(along, along / (self.term @ along))
