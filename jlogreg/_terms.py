"""What links, losses and penalties have in common: they are callable pytrees."""

from collections.abc import Callable, Hashable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import field
from typing import Any, Self

import jax
import numpy as np
from jax.tree_util import Partial


def static(default: Any) -> Any:
    """Declare a dataclass field that is part of a pytree's structure, not a leaf."""
    return field(default=default, metadata={"static": True})


def full_precision() -> str | None:
    """The `precision` of a product. Accelerators round float32 unless told not to; a CPU would only slow down."""
    return None if jax.default_backend() == "cpu" else "highest"


@contextmanager
def standard_promotion() -> Iterator[None]:
    """The library broadcasts and mixes dtypes, whatever the caller's own code is held to. It is local to a thread."""
    with jax.numpy_rank_promotion("allow"), jax.numpy_dtype_promotion("standard"):
        yield


class Term:
    """The rest of the arithmetic of a class that defines `+` and `*`."""

    __array_ufunc__ = None  # Makes `np.float64(2) * term` call `__rmul__`.

    def __radd__(self, other: Any) -> Self:
        return self if isinstance(other, int) and other == 0 else self + other  # `sum` starts from 0.

    def __rmul__(self, factor: Any) -> Self:
        return self * factor

    def __truediv__(self, divisor: Any) -> Self:
        return self * (1 / divisor)

    def __add__(self, other: Any) -> Any:
        raise NotImplementedError

    def __mul__(self, factor: Any) -> Any:
        raise NotImplementedError


def as_pytree(function: Callable[..., Any]) -> Callable[..., Any]:
    """Let a plain function sit inside a pytree that is passed to `jit`."""
    return Partial(function) if jax.tree_util.all_leaves([function]) else function


def per_weight(name: str, values: Any, coef: Any) -> Any:
    """Check that `values` is one number, one per feature, or one per weight."""
    if np.shape(values) not in ((), coef.shape[-1:], coef.shape):
        raise ValueError(f"{name} has shape {np.shape(values)}, but there are {coef.shape[-1]} features.")
    return values


def has_names(value: Any) -> bool:
    """Whether it is a dict or a pandas object with names. The default index of 0, 1, 2 and so on names nothing."""
    if hasattr(value, "iloc"):
        return list(value.keys()) != list(range(len(value.keys())))
    return isinstance(value, Mapping)


def plain_name(name: Any) -> Hashable:
    """A name that a file can hold. Others, such as intervals and dates, go by their text."""
    if isinstance(name, tuple):
        return tuple(map(plain_name, name))
    return name if name is None or isinstance(name, str | int | float | np.number | np.bool_) else str(name)


def parameter(name: str, value: Any, low: float = -np.inf, high: float = np.inf) -> Any:
    """Check a parameter that is known now. A traced one outside its range becomes NaN."""
    if isinstance(value, jax.core.Tracer):
        return jax.numpy.where((value >= low) & (value <= high), value, np.nan)
    if has_names(value):
        raise TypeError(
            f"{name} goes by position, so its names would be ignored. Pass a list, in the order of the classes."
        )
    try:
        # NumPy keeps float64 while JAX's x64 flag is off.
        number = np.array(value, np.float64)
    except (TypeError, ValueError) as error:
        raise TypeError(f"{name} must be numeric, but it is {value!r}.") from error
    if not (np.isfinite(number) & (number >= low) & (number <= high)).all():
        raise ValueError(f"{name} must be finite and lie in [{low:g}, {high:g}], but it is {value!r}.")
    return number
