"""The objective as a function of the free parameters, with the derivatives of each row."""

from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jlogreg._compiled.cache import compiled
from jlogreg.problem.objective import Problem
from jlogreg.problem.row_loss import RowLoss
from jlogreg.verbs.inference.coordinates import Coordinates


class Rows(NamedTuple):
    """The loss of each row and its derivatives in the scores, all unweighted, and 0 where the weight is."""

    losses: np.ndarray  # (n,)
    slopes: np.ndarray  # (m, n)
    curvatures: Any  # (m, m, n), if they were asked for.


class Outcomes(NamedTuple):
    """`Rows` with a leading axis over the classes: what each row would have if it were of that class."""

    losses: np.ndarray
    slopes: np.ndarray
    curvatures: Any

    @property
    def probabilities(self) -> np.ndarray:
        """If the loss is a likelihood, then it tells them itself."""
        return np.exp(-self.losses)


@dataclass(frozen=True, eq=False)
class Surface:
    problem: Problem
    coordinates: Coordinates
    C: np.ndarray

    @property
    def weights(self) -> np.ndarray:
        return np.asarray(self.problem.weights)

    @property
    def shares(self) -> np.ndarray:
        """Each row's share of each class, `(K, n)`."""
        targets = np.asarray(self.problem.targets)
        return targets if len(targets) > 1 else np.r_[1 - targets, targets]

    @property
    def convex(self) -> bool:
        return self.problem.convex

    @property
    def penalised(self) -> bool:
        return bool(np.isfinite(self.C))

    def scores(self, beta: np.ndarray) -> np.ndarray:
        scores = self.coordinates.scores(beta)
        return scores if self.problem.offset is None else scores + np.asarray(self.problem.offset)

    def rows(self, beta: np.ndarray, curved: bool = False) -> Rows:
        return jax.tree.map(np.asarray, _rows(self.problem.row_loss, self.weights > 0, self.scores(beta), curved))

    def value_and_gradient(self, beta: np.ndarray) -> tuple[float, np.ndarray]:
        losses, slopes, _ = self.rows(beta)
        value, gradient = losses @ self.weights, self.coordinates.rmatvec(slopes * self.weights)
        if not self.penalised:
            return value, gradient
        cost, slope = map(np.asarray, _penalty(self.problem, self.C, self._coef(beta)))
        by_vector = self.coordinates.sharing.coef.T @ np.atleast_2d(slope) @ self.coordinates.basis
        return value + cost, gradient + np.r_[np.zeros(self.coordinates.n_levels), by_vector.ravel()]

    def observed(self, rows: Rows) -> np.ndarray:
        """The Hessian of the losses."""
        return self.coordinates.gram(rows.curvatures * self.weights)

    def hessian(self, beta: np.ndarray) -> np.ndarray:
        return self.observed(self.rows(beta, curved=True)) + self.penalty_hessian(beta)

    def penalty_hessian(self, beta: np.ndarray) -> np.ndarray | float:
        if not self.penalised:
            return 0.0
        coef = self._coef(beta)
        hessian = np.asarray(_penalty_hessian(self.problem, self.C, coef)).reshape(coef.size, coef.size)
        jacobian = self.coordinates.to_user(np.eye(len(beta)))[0].reshape(len(beta), coef.size)
        hessian = jacobian @ hessian @ jacobian.T
        # A shift across the classes that the penalty leaves free changes no contrast, so it may be pinned anyhow.
        unseen = ~self.coordinates.sharing.slopes.any(0)
        shifts = self.coordinates.n_levels + np.flatnonzero(unseen.repeat(self.coordinates.columns.shape[1]))
        hessian[shifts, shifts] += np.where(hessian[shifts, shifts] > 0, 1e-10 * hessian[shifts, shifts], 1)
        return hessian

    def outcomes(self, beta: np.ndarray, curved: bool = False) -> Outcomes:
        return jax.tree.map(np.asarray, _outcomes(self.problem.row_loss, self.weights > 0, self.scores(beta), curved))

    def expected(self, outcomes: Outcomes) -> np.ndarray:
        """Fisher's information."""
        return self.coordinates.gram(self.expected_curvatures(outcomes))

    def expected_curvatures(self, outcomes: Outcomes) -> np.ndarray:
        """Each row's weighted share of it in its scores, `(m, m, n)`."""
        weighted = (self.weights * outcomes.probabilities)[:, None] * outcomes.slopes
        return np.einsum("cjn,ckn->jkn", weighted, outcomes.slopes)

    @np.errstate(over="ignore", invalid="ignore")
    def is_likelihood(self, beta: np.ndarray) -> bool:
        """Whether the loss is a negative log-likelihood, whoever wrote it."""
        if self.problem.loss.is_likelihood:
            return True
        outcomes = self.outcomes(beta)
        total, mean = outcomes.probabilities.sum(0), (self.shares * outcomes.losses).sum(0, where=self.shares > 0)
        agrees = np.isclose(total, 1, rtol=0, atol=1e-9) & np.isclose(mean, self.rows(beta).losses, rtol=1e-9)
        return bool(agrees[self.weights > 0].all())

    def _coef(self, beta: np.ndarray) -> np.ndarray:
        coef = self.coordinates.to_user(beta)[0]
        return coef[0] if len(coef) == 1 else coef


@partial(compiled, static=(3,))
def _rows(row_loss: RowLoss, live: Array, scores: Array, curved: bool) -> Rows:
    found = row_loss.table(scores) if curved else (*row_loss.with_slopes(scores), None)
    return Rows(*jax.tree.map(lambda part: jnp.where(live, part, 0), found))


@partial(compiled, static=(3,))
def _outcomes(row_loss: RowLoss, live: Array, scores: Array, curved: bool) -> Outcomes:
    def of_class(target: Array) -> Outcomes:
        targets = jnp.broadcast_to(target[:, None], row_loss.targets.shape)
        losses, *derivatives = _rows(row_loss._replace(targets=targets), live, scores, curved)
        # A class that cannot occur may have derivatives that overflow.
        return Outcomes(losses, *jax.tree.map(lambda part: jnp.where(losses < 1e25, part, 0), derivatives))

    count = len(row_loss.targets)
    return jax.vmap(of_class)(jnp.eye(count) if count > 1 else jnp.array([[0.0], [1.0]]))


def _penalty_value(coef: Array, problem: Problem, C: Array) -> Array:
    problem = problem.prepared().at(C)
    return problem.penalty_value(problem.from_user((coef, jnp.zeros(problem.n_scores))))


@compiled
def _penalty(problem: Problem, C: Array, coef: Array) -> tuple[Array, Array]:
    return jax.value_and_grad(_penalty_value)(coef, problem, C)


@compiled
def _penalty_hessian(problem: Problem, C: Array, coef: Array) -> Array:
    return jax.hessian(_penalty_value)(coef, problem, C)
