"""The objective and its derivatives: autodiff on the rows, matrix products for the rest."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jlogreg._nonsmooth import NonsmoothPart
from jlogreg._terms import full_precision, static
from jlogreg.losses import Loss
from jlogreg.penalties import Penalty
from jlogreg.problem.design import Design
from jlogreg.problem.nonsmooth import Norms
from jlogreg.problem.ordinal import Thresholds
from jlogreg.problem.proximal import Proximal
from jlogreg.problem.row_loss import OFF_THE_KINK, RowLoss, Table
from jlogreg.problem.score_hessian import Operator, ScoreHessian

Parameters = tuple[Array, Array]  # `(coef, intercept)`, as users see them.

_TRIAL_INTERCEPTS = 2.0 ** np.arange(-20, 7)  # For a loss that is not finite at 0: distances from that score.
_CANCELLED = 1e-4  # The share of the nonsmooth term's gradient that is left where the concave correction cancels it.


class Point(NamedTuple):
    """Parameters, with everything about them that costs a pass over the rows."""

    theta: Array
    scores: Array
    value: Array
    residuals: Array  # The objective's gradient in the scores.


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Problem:
    """`sum weights * loss(scores, targets) + score_term(scores) + strength * penalty(coef)`."""

    design: Design
    targets: Array  # (1, n), or a row per class.
    weights: Array
    offset: Any  # Shaped like the scores, or None.
    row_data: Any
    loss: Loss
    score_term: Callable[[Array], Array] | None
    penalty: Penalty
    valid: Any  # False where traced input broke a rule that a plain call would have refused.
    bounds: Any = None  # `(lower, upper)` on the weights as users see them.
    strength: Any = None  # 1 / C
    units: Any = None  # What `theta` is multiplied by before it is penalised.
    shift_free: Any = None  # Adding one number to all the scores of a row changes nothing.
    cold_intercept: Any = None  # Where a cold start puts it, if the loss may not be finite at 0.
    extended_loss: Loss | None = None  # The likelihood, continued beyond the scores at which the link is a probability.
    confined_loss: Loss | None = None  # The loss itself, while a solver works on that extension.
    table: Table | None = None  # It stands in for the loss, at the one set of scores that will be asked for.
    standardize: Any = None  # A flag, or None for a program that never does it.
    finite_at_zero: bool = static(True)  # Known of the loss.
    one_vs_rest: bool = static(False)  # It stands for a binary problem per class. Solvers see those one by one.

    def prepared(self) -> Problem:
        """Fill in the fields that follow from the others."""
        units = 1 / self.design.scale
        if self.standardize is not None:
            deviation = jax.lax.cond(
                self.standardize, lambda: self.design.standard_deviation(self.weights), lambda: jnp.zeros_like(units)
            )
            units = jnp.where(deviation > 0, deviation, units)
        filled = replace(self, units=units)
        if not (self.finite_at_zero or self.ordinal):
            filled = replace(filled, cold_intercept=jax.lax.stop_gradient(self)._feasible_intercept())
        if self.softmax and self.shift_free is None:
            filled = replace(filled, shift_free=jax.lax.stop_gradient(self).ignores_shift())
        return filled

    @property
    def shift_probe(self) -> np.ndarray:
        """The scores at which `ignores_shift` looks."""
        return np.broadcast_to(np.cos(np.arange(self.n_scores, dtype=self.dtype))[:, None], self.targets.shape)

    def ignores_shift(self) -> Array:
        """Whether adding one number to all the scores of a row changes nothing: whether its slopes sum to 0."""
        residuals = self.evaluate_rows(jnp.broadcast_to(self.shift_probe[:, :1], self.targets.shape))[1]
        return abs(residuals.sum(0)).sum() <= 100 * self.eps * abs(residuals).sum()

    def extended(self) -> Problem:
        """The problem on the extension of its loss, if it has one.

        Under the log or identity link nothing keeps a positive row from p = 1, where the loss ends. Steps would jam
        against that edge on their way to an optimum inside it.
        """
        if self.extended_loss is None:
            return self
        return replace(self, loss=self.extended_loss, extended_loss=None, confined_loss=self.loss)

    def without_loss(self) -> Problem:
        """The problem for code that gets the loss's derivatives as arrays, and so is the same for every loss."""
        blank = Loss(cast(Any, None), convex=self.loss.convex)
        return replace(self, loss=blank, row_data=None, extended_loss=None, confined_loss=None)

    def at(self, C: Array) -> Problem:
        return replace(self, strength=jnp.where(C > 0, 1 / C, jnp.nan))

    def of_class(self, index: Any) -> Problem:
        """The binary problem of one class against the rest."""
        offset = None if self.offset is None else self.offset[index][None]
        return replace(self, targets=self.targets[index][None], offset=offset, one_vs_rest=False)

    def first_part(self) -> Problem:
        """A problem of the kind that a solver will see."""
        return self.of_class(0) if self.one_vs_rest else self

    def by_class(self, function: Callable[..., Any], *per_class: Any) -> Any:
        """Map `function(problem, *per_class)` over the binary problems of one-vs-rest."""
        return jax.vmap(lambda index, *rest: function(self.of_class(index), *rest))(
            jnp.arange(self.n_scores), *per_class
        )

    @property
    def ordinal(self) -> bool:
        return isinstance(self.design, Thresholds)

    @property
    def softmax(self) -> bool:
        """Whether each class has its own weights."""
        return len(self.targets) > 1 and not self.ordinal

    @property
    def n_scores(self) -> int:
        return len(self.targets) - self.ordinal

    @property
    def score_shape(self) -> tuple[int, int]:
        return self.n_scores, self.design.shape[0]

    @property
    def theta_shape(self) -> tuple[int, int]:
        return self.n_scores if self.softmax else 1, self.design.shape[1]

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.weights.dtype

    @property
    def eps(self) -> float:
        return float(np.finfo(self.dtype).eps)

    @property
    def convex(self) -> bool:
        """Whether the objective is known to be convex."""
        return self.loss.convex and self.penalty.convex and self.score_term is None

    @property
    def smooth(self) -> bool:
        return self.penalty.nonsmooth is None and self.bounds is None

    @property
    def polyhedral(self) -> bool:
        """Whether the nonsmooth term is linear along each face, as L1 and bounds are."""
        part = self.penalty.nonsmooth
        return part is None or (part.groups is None and part.custom is None)

    @property
    def nonsmooth(self) -> Norms | Proximal:
        """The penalty's nonsmooth part and the bounds, as a function of `theta`."""
        part = self.penalty.nonsmooth or NonsmoothPart()
        if (custom := part.custom) is not None:
            return Proximal(
                lambda coef: custom.value(self.user_shape(coef)).astype(self.dtype),
                lambda coef, step: custom.prox(self.user_shape(coef), step).reshape(coef.shape).astype(self.dtype),
                self.units,
                self.strength * custom.factor,
            )
        lower, upper = self.bounds or (None, None)
        features, width = self.design.features, self.design.shape[1]

        def per_column(values: Any, factor: Array, fill: float = 0) -> Any:
            if values is None:
                return None
            scaled = values * factor
            return jnp.pad(scaled, [(0, 0)] * (scaled.ndim - 1) + [(0, width - features)], constant_values=fill)

        return Norms(
            per_column(part.l1, self.strength * self.units),
            None if part.groups is None else jnp.append(part.groups, np.arange(features, width, dtype=np.int32)),
            per_column(part.group_factors, self.strength * self.units),
            per_column(lower, self.design.scale, -np.inf),
            per_column(upper, self.design.scale, np.inf),
        )

    def user_shape(self, by_score: Array) -> Array:
        """Drop a leading axis of length 1."""
        return by_score[0] if len(by_score) == 1 else by_score

    def to_user(self, theta: Array) -> Parameters:
        coef, intercept = self.design.to_user(theta)
        if self.bounds is not None:  # Dividing by the scale may have rounded a weight off its bound.
            scaled, (lower, upper) = theta[:, : self.design.features], self.bounds
            coef = jnp.where(scaled <= lower * self.design.scale, lower, jnp.where(coef < lower, lower, coef))
            coef = jnp.where(scaled >= upper * self.design.scale, upper, jnp.where(coef > upper, upper, coef))
        return self.user_shape(coef), self.user_shape(intercept)

    def origin(self) -> Array:
        """Where a cold start begins: 0, but for ordinal thresholds, and where the loss is not finite there."""
        theta = jnp.zeros(self.theta_shape, self.dtype)
        if not self.ordinal:
            return theta if self.cold_intercept is None else theta.at[:, -1].set(self.cold_intercept)
        totals = (self.targets * self.weights).sum(1)
        below, above = totals.cumsum()[:-1], totals[::-1].cumsum()[-2::-1]
        # Half the log-odds lie between the quantiles of the usual links, and clear of where one saturates.
        return theta.at[0, self.design.features :].set(jnp.log(below / above) / 2)

    def from_user(self, parameters: Parameters) -> Array:
        return self.design.from_user(jnp.atleast_2d(parameters[0]), jnp.atleast_1d(parameters[1]))

    @property
    def row_loss(self) -> RowLoss:
        return RowLoss(self.loss.formula, self.targets, self.row_data)

    def losses(self, scores: Array) -> Array:
        return (self.table or self.row_loss).losses(scores)

    def scores(self, theta: Array) -> Array:
        scores = self.design.scores(theta)
        return scores if self.offset is None else scores + self.offset

    def value(self, theta: Array) -> Array:
        """The objective, differentiable in everything that the problem holds."""
        return self.smooth_value(theta) + self._nonsmooth_value(theta)

    def smooth_value(self, theta: Array) -> Array:
        scores = self.scores(theta)
        # A row of weight 0 still has a derivative in its weight, unless its loss is not finite.
        junk = (self.weights == 0) & ~jnp.isfinite(jax.lax.stop_gradient(self.losses(scores)))
        losses = jnp.where(junk, 0, self.losses(jnp.where(junk, 0, scores)))
        total = jnp.dot(losses, self.weights, precision=full_precision())
        return total + self._score_term(scores) + self.penalty_value(theta)

    def evaluate(self, theta: Array, scores: Array | None = None) -> Point:
        """The `Point` at `theta`. Its `scores`, if they are known, spare a product with X."""
        scores = self.scores(theta) if scores is None else scores
        value, residuals = self.evaluate_rows(scores)
        return Point(theta, scores, value + self.penalty_value(theta) + self._nonsmooth_value(theta), residuals)

    def evaluate_rows(self, scores: Array) -> tuple[Array, Array]:
        """The unpenalised objective and its gradient in the scores."""
        losses, slopes = (self.table or self.row_loss).with_slopes(scores)
        value = jnp.dot(jnp.where(self.weights > 0, losses, 0), self.weights, precision=full_precision())
        if self.score_term is None:
            return value, self._weighted(slopes)
        term, term_slopes = jax.value_and_grad(self._score_term)(scores)
        return value + term, self._weighted(slopes) + term_slopes

    def score_hessian(self, scores: Array) -> ScoreHessian:
        of_rows = (self.table or self.row_loss).hessian(scores, self._weighted)
        of_term = None if self.score_term is None else jax.linearize(jax.grad(self._score_term), scores)[1]
        return ScoreHessian(of_rows, of_term, scores.shape, scores.dtype)

    def gradient(self, point: Point) -> Array:
        """Of the smooth part of the objective."""
        return self.design.rmatvec(point.residuals) + jax.grad(self.penalty_value)(point.theta)

    def penalty_value(self, theta: Array) -> Array:
        """The smooth part of the penalty."""
        coef = self.user_shape(theta[:, : self.design.features] * self.units)
        value, part = self.penalty.smooth(coef), self.penalty.nonsmooth
        if part is not None and part.correction is not None:
            value -= part.correction(coef, jnp.where(self.strength > 0, self.strength, 1) / self.weights.sum())
        return self.strength * value.astype(self.dtype)

    def penalty_hessian(self, theta: Array) -> Operator:
        return lambda change: jax.jvp(jax.grad(self.penalty_value), (theta,), (change,))[1]

    def penalty_diagonal(self, theta: Array | None = None) -> Array:
        """The Hessian of a separable penalty. By default it is taken at weights of 1, away from any kink."""
        ones = jnp.ones(self.theta_shape, self.dtype)
        return self.penalty_hessian(ones if theta is None else theta)(ones)

    def held(self, theta: Array) -> Array:
        """Marks the entries that the nonsmooth term pins or pulls. MCP and SCAD let large weights go."""
        pull = self.nonsmooth.gradient(theta)
        return (self.nonsmooth.signs(theta) == 0) | (
            abs(pull + jax.grad(self.penalty_value)(theta)) > _CANCELLED * abs(pull)
        )

    def centred_columns(self) -> Array:
        """The columns of `theta` that sum to 0 over the classes at the optimum."""
        intercept = np.arange(self.design.shape[1]) >= self.design.features
        centred = (self.strength == 0) | self.penalty.centred
        if self.penalty.builtin and self.penalty.separable and not self.penalty.centred:
            centred |= (self.penalty_diagonal() == 0).all(0)  # A ridge with factors of 0.
        if not self.smooth:
            centred &= self.nonsmooth.unaffected(jnp.zeros(self.theta_shape, self.dtype)).all(0)
        return self.shift_free & (intercept | centred)

    def centred(self, theta: Array) -> Array:
        """Remove the shift across classes that softmax cannot see."""
        return theta - self.centred_columns() * theta.mean(0) if self.softmax else theta

    def visible(self, change: Array) -> Array:
        """A change in the scores, less its shift across classes if the loss cannot see that."""
        return change - self.shift_free * change.mean(0) if self.softmax else change

    def _feasible_intercept(self) -> Array:
        """0 if the objective is finite there, and otherwise the best constant model on a coarse grid."""
        offset = jnp.zeros(self.score_shape, self.dtype) if self.offset is None else self.offset
        low, high = (jnp.where(self.weights > 0, sign * offset, np.inf).min() for sign in (1, -1))
        steps = _TRIAL_INTERCEPTS.astype(self.dtype)
        trials = jnp.concatenate([np.zeros(1, self.dtype), steps - low, high - steps])

        def attempt(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
            index, best, least = state
            value, residuals = self.evaluate_rows(offset + (trials[index] - OFF_THE_KINK))
            better = jnp.isfinite(value + residuals.sum()) & (value < least)
            done = (index == 0) & (better | self.design.empty[-1])
            following = jnp.where(done, len(trials), index + 1)
            return following, jnp.where(better, trials[index], best), jnp.where(better, value, least)

        first = jnp.int32(0), trials[0], jnp.full((), np.inf, self.dtype)
        return jax.lax.while_loop(lambda state: state[0] < len(trials), attempt, first)[1]

    def _nonsmooth_value(self, theta: Array) -> Array | float:
        return 0.0 if self.penalty.nonsmooth is None else self.nonsmooth.value(theta)

    def _weighted(self, by_row: Array) -> Array:
        return jnp.where(self.weights > 0, self.weights * by_row, 0)

    def _score_term(self, scores: Array) -> Array | float:
        if self.score_term is None:
            return 0.0
        return self.score_term(scores[0] if self.n_scores == 1 else scores.T).astype(self.dtype)
