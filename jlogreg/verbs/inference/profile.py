"""Profile-likelihood intervals: the values of one term at which the others can keep the objective near its minimum."""

from typing import Any

import numpy as np
lazy from scipy import optimize

from jlogreg.verbs.inference.firth import Firth
from jlogreg.verbs.inference.linear_algebra import inverse_root
from jlogreg.verbs.inference.optimise import Result, descend
from jlogreg.verbs.inference.surface import Surface
from jlogreg.verbs.results.failures import ConvergenceError
from jlogreg.verbs.runtime.progress import chunks

# In standard errors. A profile that is still too flat here has no end.
_ENDLESS = 1e6
_PRECISE, _SOLVED, _ROUGH = (
    1e-13,
    1e-7,
    1e-4,
)  # Decrements: the aim, the most that is accepted, and the aim in a search.
_STEPS, _HALVINGS = 100, 60
_GROWTH = 1.02, 4  # The range of the factor by which a trial end moves out. The least is also its overshoot.
_LONG = 1.1  # An end this many times as far out as Wald's shows a profile that is far from a parabola.
_LOST = "The profile likelihood could not be followed to its end. Use intervals='wald'."
_STARTS, _RESTARTS = 60, 16  # Of the search for other minima, and of that beside each end.
_SEARCH_WORK = 2e7  # Classes times rows times terms cubed, up to which those searches are made in full.


def profile_reach(
    objective: Surface | Firth, beta: np.ndarray, root: np.ndarray, terms: np.ndarray, quantile: float, show: bool
) -> np.ndarray:
    """How far below and above its estimate each term's interval ends, in standard errors: `(terms, 2)`.

    `root` is a factor of the covariance of `beta`, and row `i` of `terms` maps `beta` to term `i` over its error.
    """
    least = descend(objective.value_and_gradient, lambda _: None, beta, root, _PRECISE, _STEPS).value
    if abs(least) > 1e12:
        raise ValueError("The weights are so large that rounding hides the profile likelihood. Use intervals='wald'.")
    profiles = [_Profile(objective, beta, root, side * term, least) for term in terms for side in (-1, 1)]
    ends = [profiles[i].crossing(quantile, 0.0, beta) for (i,) in chunks(len(profiles), 1, "Profiles", show)]
    # Jeffreys' penalty is not convex. Near separation, other valleys run beside the estimate's, or lie beyond it.
    if not objective.convex and any(_LONG * quantile < end < np.inf for end, _ in ends):
        random = np.random.default_rng(0)
        effort = float(np.clip(_SEARCH_WORK / (objective.shares.size * len(beta) ** 3), 0, 1))
        valleys = _other_minima(objective, beta, root, least + quantile**2 / 2, round(effort * _STARTS), random)
        for (i,) in chunks(len(profiles), 1, "Other valleys", show):
            if effort == 1 or ends[i][0] > _LONG * quantile:
                known = [*valleys, *(point for _, point in ends)] if effort == 1 else valleys
                ends[i] = profiles[i].furthest(quantile, *ends[i], known, random)
    return np.array([end for end, _ in ends]).reshape(-1, 2) * [-1, 1]


def _other_minima(
    objective: Surface | Firth, centre: np.ndarray, root: np.ndarray, level: float, starts: int, random: Any
) -> list[np.ndarray]:
    """Local minima below `level`, from starts up to many times as far out as the estimate."""

    def whitening(beta: np.ndarray) -> np.ndarray | None:
        return inverse_root(objective.hessian(beta))

    found = [centre]
    for _ in range(starts):
        start = centre * 12 ** random.uniform() + random.uniform(0.5, 4) * root @ random.normal(size=len(centre))
        stop = descend(objective.value_and_gradient, whitening, start, root, _ROUGH / 10, _STEPS)
        if stop.value < level and (np.linalg.norm(np.linalg.solve(root, (stop.beta - found).T), axis=0) > 0.1).all():
            found.append(stop.beta)
    return found[1:]


class _Profile:
    """The least objective as one term rises from its estimate. Distances are in that term's standard errors."""

    def __init__(
        self, objective: Surface | Firth, centre: np.ndarray, root: np.ndarray, term: np.ndarray, least: float
    ) -> None:
        self.objective, self.centre, self.root, self.term, self.least = objective, centre, root, term, least
        self.axis, self.held_root = root @ (term @ root), self._holding_term(root)

    def furthest(
        self, quantile: float, end: float, beta: np.ndarray, known: list[np.ndarray], random: Any
    ) -> tuple[float, np.ndarray]:
        """Push an end further out, from `known` points of the confidence set and from random ones around it."""
        known, untried = list(known), _RESTARTS
        while (known or untried) and end < np.inf:
            if known:
                start = known.pop(0)
                distance = max(end, self.term @ (start - self.centre))
            else:
                noise = random.uniform(0.1, 0.7) * end * self.root @ random.normal(size=len(beta))
                start, distance, untried = beta * 3 ** random.uniform() + noise, end, untried - 1
            other = self._held(start, distance, _ROUGH)
            if other.decrement <= _ROUGH and other.value < self.least + quantile**2 / 2 - 1e-3:
                (end, beta), untried = self.crossing(quantile, distance, other.beta), _RESTARTS
        return end, beta

    def crossing(self, quantile: float, inside: float, beta: np.ndarray) -> tuple[float, np.ndarray]:
        """Where the profile reaches the cutoff, beyond a point `beta` at the distance `inside`, and the point there."""
        solved = {inside: self._held(beta, inside, _PRECISE)}

        def towards(target: float) -> float:
            """Follow the profile from its nearest known points, as far as it can be solved."""
            near, *others = sorted(solved, key=lambda known: abs(known - target))
            far = next((known for known in others if abs(known - near) > 1e-3), 0.0)
            start = solved[near].beta
            heading = (start - (solved[far].beta if far else self.centre)) / (near - far) if near != far else self.axis
            for _ in range(_HALVINGS):
                if (found := self._held(start + (target - near) * heading, target, _PRECISE)).decrement < _SOLVED:
                    solved[target] = found
                    return target
                target = (near + target) / 2  # The start was too far out, as where ordinal thresholds cross.
            raise ConvergenceError(_LOST)

        def rise(distance: float) -> float:
            """The root of twice the profile's rise, which is nearly the distance itself."""
            for _ in range(_HALVINGS):
                if distance in solved:
                    return np.sqrt(2 * max(solved[distance].value - self.least, 0))
                towards(distance)
            raise ConvergenceError(_LOST)

        low = high = inside
        while rise(high) < quantile:
            if high > _ENDLESS:
                return np.inf, solved[high].beta
            if len(solved) > 3 * _HALVINGS:
                raise ConvergenceError(_LOST)
            growth = np.clip(_GROWTH[0] * quantile / max(rise(high), 1e-9), *_GROWTH)
            low, high = high, towards(growth * high if high else quantile)
        end = optimize.brentq(lambda distance: rise(distance) - quantile, low, high, rtol=1e-7) if high > low else high
        return end, solved[end].beta

    def _held(self, start: np.ndarray, distance: float, goal: float) -> Result:
        """The minimum with the term at `distance`."""

        def placed(beta: np.ndarray) -> np.ndarray:
            return beta + (distance - self.term @ (beta - self.centre)) * self.axis

        def evaluate(beta: np.ndarray) -> tuple[float, np.ndarray]:
            # The objective falls steeply along the term, so a step that rounding had tilted that way would run off.
            value, gradient = self.objective.value_and_gradient(placed(beta))
            return value, gradient - (gradient @ self.axis) * self.term

        stop = descend(evaluate, self._whitening, placed(start), self.held_root, goal, 3 * _STEPS)
        return stop._replace(beta=placed(stop.beta))

    def _whitening(self, beta: np.ndarray) -> np.ndarray | None:
        # Extra curvature along the term changes nothing once the term is held, but keeps the matrix invertible.
        root = inverse_root(self.objective.hessian(beta) + np.outer(self.term, self.term))
        return None if root is None else self._holding_term(root)

    def _holding_term(self, root: np.ndarray) -> np.ndarray:
        along = self.term @ root
        return root - np.outer(root @ along, along / (along @ along))
