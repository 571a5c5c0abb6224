"""Losses of one row, `(z, y) -> scalar`.

With two classes `z` is a score and `y` lies in [0, 1]. With K classes both have length K, but for
an ordinal model, where `z` has a score for each of the K - 1 thresholds. Below, `p` holds
the probabilities of the classes, and sums run over the classes. No derivative is written by hand.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import Partial
from jax.typing import ArrayLike

from jlogreg import links
from jlogreg._terms import Term, as_pytree, parameter, standard_promotion, static
from jlogreg.links import Link

__all__ = [
    "Loss",
    "asymmetric",
    "brier",
    "exponential",
    "focal",
    "from_margin",
    "generalized_cross_entropy",
    "label_noise",
    "label_smoothing",
    "least_squares",
    "likelihood",
    "logistic",
    "softmax_cross_entropy",
    "squared_hinge",
]

RowLoss = Callable[..., Array]
AnyLink = Link | Callable[[Array], Array]


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Loss(Term):
    """A row loss with the link that reads its scores. Losses add and scale, with plain functions too.

    Attributes:
        formula: `(z, y) -> scalar`, or `(z, y, row)` with `row_data`.
        link: What turns its scores into probabilities. Without one, that is the verb's `link=`.
        convex: Declare it only if the loss is convex in `z`. That spares the test for saddles.

    >>> mixed = 0.7 * logistic + 0.3 * brier()
    >>> round(float(mixed(0.0, 1.0)), 4)
    0.5602
    """

    formula: RowLoss
    link: Link | None = None
    convex: bool = static(False)
    builtin: bool = static(False)
    name: str | None = static(None)
    is_likelihood: bool = static(False)  # Exactly the negative log-likelihood, so its Hessian is the information.

    def __post_init__(self) -> None:
        if callable(self.formula):
            object.__setattr__(self, "formula", as_pytree(self.formula))

    @standard_promotion()
    def __call__(self, z: ArrayLike, y: ArrayLike, *row: Any) -> Array:
        # A library loss has no use for `row_data`, but may be added to a function that has.
        return self.formula(jnp.asarray(z) * 1.0, jnp.asarray(y) * 1.0, *(() if self.builtin else row))

    def __add__(self, other: Loss | RowLoss) -> Loss:
        if not callable(other):
            return NotImplemented
        other = other if isinstance(other, Loss) else Loss(other)
        link = self.link or other.link
        if self.link and other.link and self.link.name != other.link.name:
            link = None
        return Loss(Partial(_sum, self, other), link, self.convex and other.convex, self.builtin and other.builtin)

    def __mul__(self, factor: ArrayLike) -> Loss:
        scaled = Partial(_scaled, parameter("A loss's factor", factor, 0), self)
        return replace(self, formula=scaled, is_likelihood=False)


def likelihood(link: AnyLink = links.logit) -> Loss:
    """The negative log-likelihood `-sum y log p` under any link; cross-entropy of the softmax for K classes.

    Args:
        link: One of `jl.links`, or a function `z -> p`. Softmax needs the logit link.

    Returns:
        A `Loss` for `loss=`, which carries its link.

    Raises:
        TypeError: If `link` is not callable.

    >>> round(float(likelihood(links.probit)(1.0, 1.0)), 4)
    0.1728
    """
    return replace(_under(link, _likelihood, convex=True), is_likelihood=True)


def focal(gamma: ArrayLike = 2.0, link: AnyLink = links.logit) -> Loss:
    """`-sum y (1 - p)^gamma log p`, which discounts the rows that are already fitted well.

    Args:
        gamma: One number, at least 0. With 0 it is the likelihood.
        link: One of `jl.links`, or a function `z -> p`. Softmax needs the logit link.

    Returns:
        A `Loss` for `loss=`, which carries its link.

    Raises:
        ValueError: If `gamma` is negative or not finite.

    References:
        Lin et al. (2017), Focal loss for dense object detection, arXiv:1708.02002.

    >>> round(float(focal(2.0)(0.0, 1.0)), 4)
    0.1733
    """
    return _under(link, _focal, parameter("gamma", gamma, 0))


def label_smoothing(amount: ArrayLike = 0.1, link: AnyLink = links.logit) -> Loss:
    """The likelihood of the targets `(1 - amount) y + amount / K`.

    Args:
        amount: One number in [0, 1].
        link: One of `jl.links`, or a function `z -> p`. Softmax needs the logit link.

    Returns:
        A `Loss` for `loss=`, which carries its link.

    Raises:
        ValueError: If `amount` is out of range.

    >>> round(float(label_smoothing(0.2)(2.0, 1.0)), 4)
    0.3269
    """
    return _under(link, _label_smoothing, parameter("amount", amount, 0, 1), convex=True)


def label_noise(rates: ArrayLike, link: AnyLink = links.logit) -> Loss:
    """The likelihood of labels that were flipped at known rates, `-sum y log(p T)`; `p` models the true labels.

    Args:
        rates: One probability that a label was replaced by any other; `(K,)`, one such probability for each true class,
            negative first; or the `(K, K)` matrix `T[true, recorded]`.
        link: One of `jl.links`, or a function `z -> p`. Softmax needs the logit link.

    Returns:
        A `Loss` for `loss=`, which carries its link.

    Raises:
        ValueError: If a rate is not in [0, 1], or a row of `T` does not sum to 1.

    >>> round(float(label_noise([0.1, 0.2])(50.0, 1.0)), 4)
    0.2231
    """
    checked = parameter("rates", rates, 0, 1)
    if isinstance(checked, np.ndarray) and checked.ndim == 2 and not np.allclose(checked.sum(1), 1):
        raise ValueError("Each row of the matrix of rates, T[true, recorded], must sum to 1.")
    return _under(link, _label_noise, checked)


def asymmetric(costs: ArrayLike, link: AnyLink = links.logit) -> Loss:
    """`-sum cost y log p`: the likelihood, with errors on some classes made dearer.

    Args:
        costs: `(K,)`, one for each true class, negative first.
        link: One of `jl.links`, or a function `z -> p`. Softmax needs the logit link.

    Returns:
        A `Loss` for `loss=`, which carries its link.

    Raises:
        ValueError: If a cost is negative or not finite.

    >>> round(float(asymmetric([1.0, 5.0])(0.0, 1.0)), 4)
    3.4657
    """
    return _under(link, _asymmetric, parameter("costs", costs, 0), convex=True)


def brier(link: AnyLink = links.logit) -> Loss:
    """`sum (p - y)^2 / 2`, which is `(p - y)^2` for two classes.

    Args:
        link: One of `jl.links`, or a function `z -> p`. Softmax needs the logit link.

    Returns:
        A `Loss` for `loss=`, which carries its link.

    >>> float(brier()(0.0, 1.0))
    0.25
    """
    return _under(link, _brier)


def generalized_cross_entropy(q: ArrayLike = 0.7, link: AnyLink = links.logit) -> Loss:
    """`sum y (1 - p^q) / q` for `q` in (0, 1]: non-convex, and no wrong label costs more than `1 / q`.

    Args:
        q: One number. Near 0 it is the likelihood, and at 1 the absolute error of `p`.
        link: One of `jl.links`, or a function `z -> p`. Softmax needs the logit link.

    Returns:
        A `Loss` for `loss=`, which carries its link.

    Raises:
        ValueError: If `q` is out of range.

    References:
        Zhang and Sabuncu (2018), Generalized cross entropy loss for training deep neural networks with noisy labels,
        arXiv:1805.07836.

    >>> float(generalized_cross_entropy(0.5)(-1000.0, 1.0))
    2.0
    """
    return _under(link, _generalized_cross_entropy, parameter("q", q, 1e-12, 1))


def from_margin(function: Callable[[Array], Array]) -> Loss:
    """Adapt a loss of the margin `t z`, written for labels `t` of -1 and +1. K classes each face the rest.

    Args:
        function: `margin -> loss`, entry by entry, written with `jax.numpy`.

    Returns:
        A `Loss` for `loss=`. Its scores are read by `link=`.

    >>> float(from_margin(lambda margin: jnp.exp(-margin))(0.0, 1.0))
    1.0
    """
    return Loss(Partial(_margin, as_pytree(function)))


def _name_of(formula: Callable[..., Array]) -> str:
    return formula.__name__.strip("_").replace("_", " ")


def _under(link: AnyLink, formula: RowLoss, *parameters: Any, convex: bool = False) -> Loss:
    link = links.from_probability(link)
    return Loss(
        Partial(_of_classes, link, Partial(formula, *parameters)),
        link,
        convex and link.log_concave,
        link.builtin,
        _name_of(formula),
    )


# A formula sees `log p` and `y` as lists with an entry per class: two scalars for a binary model, or one
# vector that holds every class. Stacking the two scalars would cost a reduction in the solver's hot loop.
Classes = list[Array]


def _of_classes(link: Link, formula: RowLoss, z: Array, y: Array, *_: Any) -> Array:
    if z.ndim == 0:
        logs, targets = list(link.log_pair(z))[::-1], [1 - y, y]
        if link.saturates:  # A class that did not occur may have probability 0, but 0 * inf is NaN.
            logs = [jnp.where((t == 0) & jnp.isinf(log), -1e30, log) for log, t in zip(logs, targets, strict=True)]
        return formula(logs, targets)
    if z.shape != y.shape:
        steps = links.log_probabilities(link, z, "ordinal")
        return formula([jnp.where((y == 0) & jnp.isinf(steps), -1e30, steps)], [y])
    if link.name != "logit":
        raise ValueError(f"The {link.name} link has no softmax form. Pass multiclass='ovr', or use the logit link.")
    return formula([links.log_softmax(z)], [y])


def extended_likelihood(link: Link, z: Array, y: Array) -> Array:
    """The binary likelihood, which does not ask that a class that did not occur has a probability."""
    log_p, log_q = link.log_pair(z)
    return -y * jnp.where(y == 0, 0, log_p) - (1 - y) * jnp.where(y == 1, 0, log_q)


def _per_class(name: str, values: Array, like: Classes) -> Classes:
    count = sum(part.size for part in like)
    if jnp.shape(values) != (count,):
        raise ValueError(f"{name} needs one entry for each of {count} classes, but has shape {jnp.shape(values)}.")
    return [values] if len(like) == 1 else [values[0], values[1]]


def _total(terms: Classes) -> Array:
    return terms[0].sum() if len(terms) == 1 else terms[0] + terms[1]


def _expectation(values: Classes, y: Classes) -> Array:
    return _total([t * v for v, t in zip(values, y, strict=True)])


def _likelihood(log_p: Classes, y: Classes) -> Array:
    return -_expectation(log_p, y)


def _focal(gamma: Array, log_p: Classes, y: Classes) -> Array:
    if len(log_p) == 2:
        log_rest = log_p[::-1]
    else:
        certain = log_p[0] > -(jnp.finfo(log_p[0].dtype).tiny ** 0.3)
        log_rest = [jnp.log(-jnp.expm1(jnp.where(certain, -1, log_p[0])))]
        log_p = [jnp.where(certain, 0, log_p[0])]
    return -_expectation([jnp.exp(gamma * rest) * own for own, rest in zip(log_p, log_rest, strict=True)], y)


def _label_smoothing(amount: Array, log_p: Classes, y: Classes) -> Array:
    count = sum(part.size for part in y)
    return _likelihood(log_p, [(1 - amount) * t + amount / count for t in y])


def _label_noise(rates: Array, log_p: Classes, y: Classes) -> Array:
    true, recorded = jnp.hstack(log_p), jnp.hstack(y)
    count = len(true)
    if jnp.shape(rates) not in ((), (count,), (count, count)):
        raise ValueError(f"rates has shape {jnp.shape(rates)}, which does not fit {count} classes.")
    if jnp.ndim(rates) < 2:
        flip = jnp.broadcast_to(rates, (count,))[:, None]
        rates = jnp.where(np.eye(count, dtype=bool), 1 - flip, flip / (count - 1))
    # Shifting by the largest term that can occur keeps a rate of 0 exact at any score.
    shift = jax.lax.stop_gradient(jnp.where(rates > 0, true[:, None], -1e30).max(0))
    mixed = (rates * jnp.exp(jnp.minimum(true[:, None] - shift, 50))).sum(0)
    return -_expectation([shift + jnp.log(mixed)], [recorded])


def _asymmetric(costs: Array, log_p: Classes, y: Classes) -> Array:
    return _likelihood(log_p, [cost * t for cost, t in zip(_per_class("costs", costs, y), y, strict=True)])


def _brier(log_p: Classes, y: Classes) -> Array:
    return _total([(jnp.exp(own) - t) ** 2 for own, t in zip(log_p, y, strict=True)]) / 2


def _generalized_cross_entropy(q: Array, log_p: Classes, y: Classes) -> Array:
    return -_expectation([jnp.expm1(q * own) / q for own in log_p], y)


def _margin(function: Callable[[Array], Array], z: Array, y: Array, *_: Any) -> Array:
    # A row of a hard label evaluates its own side alone, since the other side may overflow.
    positive, negative = (
        function(jnp.where(y == 0, jnp.maximum(z, -80), z)),
        function(jnp.where(y == 1, jnp.maximum(-z, -80), -z)),
    )
    return (y * positive + (1 - y) * negative).sum()


def _least_squares(z: Array, y: Array) -> Array:
    return ((z - y) ** 2).sum() / 2


def _squared_hinge(margin: Array) -> Array:
    return jnp.where(margin < 1, 1 - margin, 0) ** 2


def _exponential(margin: Array) -> Array:
    return jnp.exp(-margin)


def _sum(first: Loss, second: Loss, *arguments: Any) -> Array:
    return first(*arguments) + second(*arguments)


def _scaled(factor: Array, loss: Loss, *arguments: Any) -> Array:
    return factor * loss(*arguments)


def _hinge_pair(z: Array) -> links.LogPair:
    return links.linear.log_pair((1 + z) / 2)


def _half_logit_pair(z: Array) -> links.LogPair:
    return links.logit.log_pair(2 * z)


def _of_margin(function: Callable[[Array], Array], log_pair: Callable[[Array], links.LogPair], name: str) -> Loss:
    return Loss(
        Partial(_margin, Partial(function)),
        Link(log_pair, name=name, builtin=True),
        convex=True,
        builtin=True,
        name=_name_of(function),
    )


logistic = likelihood()
"""The default loss: the negative log-likelihood under the logit link."""

softmax_cross_entropy = logistic
"""`-sum y log softmax(z)`: the same loss, given a score per class."""

least_squares = Loss(_least_squares, links.linear, convex=True, builtin=True, name="least squares")
"""`(z - y)^2 / 2`: linear regression as a classifier. The classes meet at `z = 1/2`."""

squared_hinge = _of_margin(_squared_hinge, _hinge_pair, "squared hinge")
"""`max(0, 1 - t z)^2` for `t = 2y - 1`. Its probability is `(1 + z) / 2`, held within [0, 1]."""

exponential = _of_margin(_exponential, _half_logit_pair, "half logit")
"""`exp(-t z)` for `t = 2y - 1`, the loss of AdaBoost. Its score is half the log-odds."""
