"""Losses and links as curves against the score."""

import numbers
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
lazy from matplotlib.axes import Axes

from jlogreg import links as link_library
from jlogreg import losses as loss_library
from jlogreg.boundary.arrays import as_numbers
from jlogreg.boundary.precision import call_in
from jlogreg.plot._canvas import colours, legend, one_axes
from jlogreg.plot._inputs import Several, read_named

_POINTS = 401


def losses(
    losses: Several[Callable[..., Any]] | None = None,
    *,
    y: float = 1.0,
    span: tuple[float, float] = (-3.0, 3.0),
    ax: Axes | None = None,
) -> Axes:
    """Plot the loss of one row against its score.

    Args:
        losses: One of `jl.losses` or a function `(z, y) -> scalar`, a list, or a dict by name.
        y: The target, within [0, 1].
        span: The lowest and highest score.
        ax: Where to draw, instead of a new figure.

    Returns:
        The axes.

    Raises:
        ValueError, TypeError: If a loss cannot be evaluated on one score, or is nowhere finite.

    >>> ax = losses({"mine": lambda z, y: (z - y) ** 2})
    """
    if isinstance(y, str) or not isinstance(y, numbers.Real):
        raise TypeError(f"y must be one number within [0, 1], but it is {y!r}.")
    if not 0 <= float(y) <= 1:
        raise ValueError(f"y must be within [0, 1], but it is {y}.")
    if losses is None:
        losses = {
            "logistic": loss_library.logistic,
            "focal": loss_library.focal(),
            "Brier": loss_library.brier(),
            "squared hinge": loss_library.squared_hinge,
            "exponential": loss_library.exponential,
        }
    ax, values = _curves("losses", read_named("losses", losses, "loss"), span, ax, float(y))
    # One steep loss must not flatten the others.
    low, peaks = values.min(), np.sort(values.max(1).compressed())
    height = 3 * (peaks[(len(peaks) - 1) // 2] - low)
    if peaks[-1] - low > height > 0:
        ax.set_ylim(low - 0.05 * height, low + height)
    ax.set_ylabel(f"loss at y = {float(y):g}")
    return ax


def links(
    links: Several[Callable[..., Any]] | None = None, *, span: tuple[float, float] = (-5.0, 5.0), ax: Axes | None = None
) -> Axes:
    """Plot the probability against the score.

    Args:
        links: One of `jl.links` or a function `z -> p`, a list, or a dict by name.
        span: The lowest and highest score.
        ax: Where to draw, instead of a new figure.

    Returns:
        The axes.

    Raises:
        ValueError, TypeError: If a link cannot be evaluated on one score, or is nowhere finite.

    >>> ax = links(jax.nn.sigmoid)
    """
    if links is None:
        links = [link_library.logit, link_library.probit, link_library.cloglog, link_library.cauchit]
    ax, _ = _curves("links", read_named("links", links, "link"), span, ax)
    ax.set_ylabel("probability")
    return ax


def _curves(argument: str, named: list[tuple[str, Any]], span: Any, ax: Any, *fixed: float) -> tuple[Axes, Any]:
    ends = as_numbers("span", span)
    if ends.shape != (2,) or not np.isfinite(ends).all() or ends[0] >= ends[1]:
        raise ValueError(f"span must be two finite scores (low, high), but it is {span!r}.")
    z = np.linspace(float(ends[0]), float(ends[1]), _POINTS)
    values = np.array([_evaluate(f"{name!r} in {argument}", function, z, fixed) for name, function in named])
    ax = one_axes(ax)
    lines = [ax.plot(z, row, color=colour)[0] for row, colour in zip(values, colours(len(named)), strict=True)]
    ax.set(xlabel="score z", xlim=(z[0], z[-1]))
    ax.grid(color="0.92")
    legend(ax, lines, [name for name, _ in named], loc="best")
    return ax, np.ma.masked_invalid(values)


def _evaluate(where: str, function: Any, z: np.ndarray, fixed: tuple[float, ...]) -> np.ndarray:
    wanted = f"{where} must be a jax.numpy function {'(z, y)' if fixed else 'z'} -> scalar"
    if not callable(function):
        raise TypeError(f"{wanted}, but it is {function!r}.")
    with call_in():
        try:
            # One score at a time, as in a fit: a loss would read a vector as the scores of many classes.
            values = jax.jit(jax.vmap(lambda *row: function(*row)))(z, *(np.full_like(z, item) for item in fixed))
        except TypeError as error:
            raise TypeError(f"{wanted}, but calling it failed: {error}") from error
    if getattr(values, "shape", None) != z.shape:
        raise ValueError(f"{wanted}, but it returns something else.")
    if not np.isfinite(np.asarray(values)).any():
        raise ValueError(f"{where} is not finite anywhere in span.")
    return np.asarray(values, float)
