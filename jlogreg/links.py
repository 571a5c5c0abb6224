"""Links turn a score into the probability of the positive class.

Each library link computes `log p` and `log(1 - p)` directly, so both tails keep their precision.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy import special
from jax.tree_util import Partial
from jax.typing import ArrayLike

from jlogreg._compiled.cache import compiled
from jlogreg._terms import as_pytree, standard_promotion, static

__all__ = ["Link", "cauchit", "cloglog", "from_probability", "linear", "log_softmax", "logit", "probit"]

LogPair = tuple[Array, Array]


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Link:
    """A map from score to probability, given as `z -> (log p, log(1 - p))`, and its inverse.

    Attributes:
        log_pair: That function, of one score.
        quantile: `p -> z`, if `inverse` is to work.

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
    """Make a link of any function `z -> p`. Where `p` rounds to 0 or 1, a logarithm is `-inf`.

    Args:
        function: `z -> p` for one score, written with `jax.numpy`.

    Returns:
        A `Link`, which has no inverse.

    Raises:
        TypeError: If `function` is not callable.

    >>> float(from_probability(lambda z: 0.5 + 0.5 * jnp.tanh(z))(0.0))
    0.5
    """
    if isinstance(function, Link):
        return function
    if not callable(function):
        raise TypeError(f"link must be one of jl.links or a function z -> p, but it is {function!r}.")
    return Link(Partial(_logs_of, as_pytree(function)))


def log_softmax(z: ArrayLike) -> Array:
    """Log-probabilities of the classes, accurate where one class is nearly certain.

    Args:
        z: Scores, with the classes along the last axis.

    Returns:
        An array of the same shape.

    >>> f"{log_softmax(jnp.array([0.0, -50.0]))[0]:.3g}"
    '-1.93e-22'
    """
    return _log_softmax(jnp.asarray(z))


# The next four functions, and `_logit`, also run on NumPy arrays, so that plain predictions compile nothing.


def log_probabilities(link: Link, z: Any, multiclass: str, batch_ndim: int = 0) -> Any:
    """Of every class, along the last axis. The link's parameters share the first `batch_ndim` axes of `z`."""
    if batch_ndim:
        return jax.vmap(lambda own, z: log_probabilities(own, z, multiclass, batch_ndim - 1))(link, z)
    if multiclass == "softmax" and link.name == "logit":
        return _log_softmax(z)
    xp = _module_of(z)
    log_p, log_q = link.log_pair(z) if xp is np else jnp.vectorize(lambda score: link.log_pair(score))(z)
    if multiclass == "ordinal":
        return _log_steps(log_p, log_q)
    if multiclass == "binary":
        return xp.stack([log_q, log_p], axis=-1)
    return _log_softmax(xp.maximum(log_p, xp.finfo(log_p.dtype).min))


compiled_log_probabilities = compiled(log_probabilities, static=(2, 3))


def _module_of(array: Any) -> Any:
    return np if type(array) is np.ndarray else jnp


def _log_softmax(z: Any) -> Any:
    xp, largest = _module_of(z), z.max(-1, keepdims=True)
    shifted = z - (largest if xp is np else jax.lax.stop_gradient(largest))
    top = (shifted == 0).astype(z.dtype)
    others = (xp.exp(shifted) - top).sum(-1, keepdims=True) + (top.sum(-1, keepdims=True) - 1)
    return shifted - xp.log1p(others)


def _log_steps(below: Any, above: Any) -> Any:
    """Of ordered classes, from `log P(y <= k)` and `log P(y > k)`. Scores that do not ascend give NaN."""
    xp, low = _module_of(below), below[..., :-1] < above[..., 1:]  # Subtract in the tail that holds the precision.
    larger, smaller = xp.where(low, below[..., 1:], above[..., :-1]), xp.where(low, below[..., :-1], above[..., 1:])
    lost = xp.isinf(smaller)
    x = xp.where(lost, -1, smaller) - xp.where(lost, 0, larger)
    # Autodiff takes the slope of `expm1` as `expm1 + 1`, which is 0 in the far tail.
    share = xp.log(xp.where(x < -1, 1 - xp.exp(x), -xp.expm1(x)))
    return xp.concatenate([below[..., :1], larger + xp.where(lost, 0, share), above[..., -1:]], axis=-1)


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
    xp, up = _module_of(z), z >= 0
    likelier = -xp.log1p(xp.exp(xp.where(up, -z, z)))
    return xp.where(up, 0, z) + likelier, xp.where(up, -z, 0) + likelier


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
