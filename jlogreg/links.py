"""Links turn a score into the probability of the positive class.

Each library link computes `log p` and `log(1 - p)` directly, so both tails keep their precision.
"""

from collections.abc import Callable
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy import special
from jax.tree_util import Partial
from jax.typing import ArrayLike

from jlogreg._terms import as_pytree, standard_promotion, static

__all__ = ["Link", "cauchit", "cloglog", "from_probability", "linear", "log_softmax", "logit", "probit"]

LogPair = tuple[Array, Array]


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Link:
    """A map from score to probability, given as `z -> (log p, log(1 - p))`, and its inverse.

    >>> float(logit(0.0)), float(logit.inverse(0.5))
    (0.5, 0.0)
    """

    log_pair: Callable[[Array], LogPair]
    quantile: Callable[[Array], Array] | None = static(None)
    name: str = static("custom")
    log_concave: bool = static(False)
    saturates: bool = static(True)  # A logarithm can be -inf at a finite score.
    builtin: bool = static(False)

    def __post_init__(self) -> None:
        if callable(self.log_pair):  # JAX also rebuilds pytrees around placeholders.
            object.__setattr__(self, "log_pair", as_pytree(self.log_pair))

    def __call__(self, z: ArrayLike) -> Array:
        """The probability of the positive class at score `z`."""
        return jnp.exp(self.log_p(z))

    @standard_promotion()
    def log_p(self, z: ArrayLike) -> Array:
        """The logarithm of the probability of the positive class."""
        return self.log_pair(_floating(z))[0]

    @standard_promotion()
    def log_q(self, z: ArrayLike) -> Array:
        """The logarithm of the probability of the negative class."""
        return self.log_pair(_floating(z))[1]

    @standard_promotion()
    def inverse(self, p: ArrayLike) -> Array:
        """The score at which the probability is `p`."""
        if self.quantile is None:
            raise ValueError(f"The {self.name} link has no inverse: build it with Link(log_pair, quantile).")
        return self.quantile(_floating(p))

    def __repr__(self) -> str:
        return f"Link({self.name})"


def from_probability(function: Callable[[Array], Array]) -> Link:
    """Make a link of any function `z -> p`. Where `p` rounds to 0 or 1, a logarithm is `-inf`."""
    if isinstance(function, Link):
        return function
    if not callable(function):
        raise TypeError(f"link must be one of jl.links or a function z -> p, but it is {function!r}.")
    return Link(Partial(_logs_of, as_pytree(function)))


def log_softmax(z: Array) -> Array:
    """Log-probabilities of the classes along the last axis, accurate where one class is nearly certain."""
    shifted = z - jax.lax.stop_gradient(z.max(-1, keepdims=True))
    top = (shifted == 0).astype(z.dtype)
    others = (jnp.exp(shifted) - top).sum(-1, keepdims=True) + (top.sum(-1, keepdims=True) - 1)
    return shifted - jnp.log1p(others)


def log_steps(link: Link, z: Array) -> Array:
    """Log-probabilities of ordered classes, from `P(y <= k) = link(z[k])`. Scores that do not ascend give NaN."""
    below, above = jax.vmap(link.log_pair)(z)
    # Subtract in the tail that holds the precision.
    low = below[:-1] < above[1:]
    larger, smaller = jnp.where(low, below[1:], above[:-1]), jnp.where(low, below[:-1], above[1:])
    lost = jnp.isinf(smaller)
    share = _log1mexp(jnp.where(lost, -1, smaller) - jnp.where(lost, 0, larger))
    return jnp.concatenate([below[:1], larger + jnp.where(lost, 0, share), above[-1:]])


@jax.jit(static_argnums=(2, 3))
def log_probabilities(link: Link, z: Array, multiclass: str, lanes: int = 0) -> Array:
    """Of every class, along the last axis. The link's parameters share the first `lanes` axes of `z`."""
    if lanes:
        return jax.vmap(lambda *lane: log_probabilities(*lane, multiclass, lanes - 1))(link, z)
    if multiclass == "softmax" and link.name == "logit":
        return log_softmax(z)
    if multiclass == "ordinal":
        return jnp.vectorize(lambda row: log_steps(link, row), signature="(m)->(k)")(z)
    log_p, log_q = jnp.vectorize(lambda score: link.log_pair(score))(z)
    if multiclass == "binary":
        return jnp.stack([log_q, log_p], axis=-1)
    return log_softmax(jnp.maximum(log_p, jnp.finfo(log_p.dtype).min))


def _log1mexp(x: Array) -> Array:
    """`log(1 - exp(x))`. Autodiff takes the slope of `expm1` as `expm1 + 1`, which is 0 in the far tail."""
    return jnp.log(jnp.where(x < -1, 1 - jnp.exp(x), -jnp.expm1(x)))


def _floating(x: ArrayLike) -> Array:
    return jnp.asarray(x) * 1.0


def _logs_of(function: Callable[[Array], Array], z: Array) -> LogPair:
    p = _floating(function(z))
    # Below this, the second derivative of the logarithm overflows.
    floor = jnp.finfo(p.dtype).tiny ** 0.45
    zero, one = (p >= 0) & (p < floor), p == 1
    log_p = jnp.where(zero, -jnp.inf, jnp.log(jnp.where(zero, 1, p)))
    return log_p, jnp.where(one, -jnp.inf, jnp.log1p(-jnp.where(one, 0, p)))


# The symmetric links fold z with `where` on one predicate. Mixing `abs` and `maximum` instead would
# give the wrong derivative at exactly 0.


def _logit(z: Array) -> LogPair:
    up = z >= 0
    likelier = -jnp.log1p(jnp.exp(jnp.where(up, -z, z)))
    return jnp.where(up, 0, z) + likelier, jnp.where(up, -z, 0) + likelier


def _symmetric(log_lower_tail: Callable[[Array], Array], z: Array) -> LogPair:
    up = z >= 0
    rarer = log_lower_tail(jnp.where(up, -z, z))
    likelier = jnp.log1p(-jnp.exp(rarer))
    return jnp.where(up, likelier, rarer), jnp.where(up, rarer, likelier)


def _probit(z: Array) -> LogPair:
    return _symmetric(lambda low: special.log_ndtr(low, 8), z)


def _cauchit(z: Array) -> LogPair:
    return _symmetric(lambda low: jnp.log(jnp.arctan2(1, -low) / np.pi), z)


def _cloglog(z: Array) -> LogPair:
    overflows = z > np.log(jnp.finfo(z.dtype).max)
    hazard = jnp.exp(jnp.where(overflows, 0, z))
    low, high = z < -10, z > 0
    # Each form sees only arguments that it can differentiate, since 0 * inf would be NaN.
    small = jnp.where(low, hazard, 0)
    series = z - small / 2 + small**2 / 24
    middle = jnp.log(-jnp.expm1(-jnp.where(low | high, 1, hazard)))
    upper = jnp.log1p(-jnp.exp(-jnp.where(high & (z < 7), hazard, 1)))
    log_p = jnp.where(low, series, jnp.where(high, jnp.where(z < 7, upper, 0), middle))
    return log_p, jnp.where(overflows, -jnp.inf, -hazard)


def _logit_quantile(p: Array) -> Array:
    return jnp.log(p) - jnp.log1p(-p)


def _normal_quantile(p: Array) -> Array:
    return special.ndtri(p)  # Unlike JAX's own function, this one can be pickled with a fit.


def _cauchy_quantile(p: Array) -> Array:
    tail = 1 / jnp.tan(np.pi * jnp.minimum(p, 1 - p))
    return jnp.where(abs(p - 0.5) < 0.25, jnp.tan(np.pi * (p - 0.5)), jnp.sign(p - 0.5) * tail)


def _cloglog_quantile(p: Array) -> Array:
    return jnp.log(-jnp.log1p(-p))


def _linear(z: Array) -> LogPair:
    return _logs_of(lambda score: jnp.clip(score, 0, 1), z)


def _identity(p: Array) -> Array:
    return p


logit = Link(_logit, _logit_quantile, "logit", log_concave=True, saturates=False, builtin=True)
"""`p = 1 / (1 + exp(-z))`."""

probit = Link(_probit, _normal_quantile, "probit", log_concave=True, saturates=False, builtin=True)
"""The distribution function of the standard normal."""

cloglog = Link(_cloglog, _cloglog_quantile, "cloglog", log_concave=True, builtin=True)
"""`p = 1 - exp(-exp(z))`."""

cauchit = Link(_cauchit, _cauchy_quantile, "cauchit", saturates=False, builtin=True)
"""`p = 1/2 + arctan(z) / pi`."""

linear = Link(_linear, _identity, "linear", builtin=True)
"""`p = z`, held within [0, 1]: how least squares on the score is read as a probability."""
