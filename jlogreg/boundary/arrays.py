"""Reading numbers, and checking them whether they are known or traced."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import narwhals as nw
import numpy as np
from narwhals.dependencies import is_into_series


def traced(*trees: Any) -> bool:
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(trees))


def namespace(*arrays: Any) -> Any:
    """NumPy while the values are known, because eager JAX would compile every operation."""
    return jnp if any(isinstance(array, jax.core.Tracer) for array in arrays) else np


class Rules:
    """Raises at once on known values. On traced ones it gathers a flag, which makes that fit fail."""

    def __init__(self) -> None:
        self.valid: Any = np.True_

    def require(self, holds: Any, message: str | Callable[[], str]) -> None:
        if isinstance(holds, jax.core.Tracer):
            self.valid = jnp.all(holds) & self.valid
        elif not np.asarray(holds).all():
            raise ValueError(message if isinstance(message, str) else message())


def as_array(name: str, value: Any) -> Any:
    """A NumPy array of any dtype, or a tracer. It may alias `value`."""
    if type(value) is np.ndarray or isinstance(value, jax.core.Tracer):
        return value
    if type(value) is float:  # Such as C. The questions below would cost a small fit a twentieth of its time.
        return np.asarray(value)
    if isinstance(value, list | tuple) and traced(value):
        return jnp.asarray(value)
    if hasattr(value, "tocsr"):
        raise TypeError(f"{name} is a sparse matrix, but must be dense: pass {name}.toarray().")
    if np.ma.is_masked(value):
        return np.where(np.ma.getmaskarray(value), np.array(None), np.ma.getdata(value))
    if is_into_series(value):
        series = nw.from_native(value, series_only=True)
        return (
            np.where(series.is_null().to_numpy(), None, series.to_numpy()) if series.null_count() else series.to_numpy()
        )
    try:
        array = np.asarray(value)
    except ValueError as error:
        raise ValueError(f"{name} must be a rectangular array, but its rows differ in length.") from error
    # NumPy would turn the numbers and NaNs in a list of strings into strings.
    return np.array(value, object) if array.dtype.kind in "US" and isinstance(value, list | tuple) else array


def as_numbers(name: str, value: Any) -> Any:
    """An array of real numbers, in whichever dtype it has."""
    array = as_array(name, value)
    kind = array.dtype.kind
    if kind in "biuf":
        return array
    if kind == "c":
        raise TypeError(f"{name} must hold real numbers, but it is complex.")
    if jnp.issubdtype(array.dtype, jnp.floating):  # Such as bfloat16.
        return array.astype(np.float32)
    if kind in "US" or (kind == "O" and any(isinstance(item, str | bytes) for item in array.flat)):
        cure = " For categories, pass a pandas or Polars frame." if name == "X" else ""
        raise TypeError(f"{name} must hold numbers, but it holds text.{cure}")
    if kind != "O":
        raise TypeError(f"{name} must hold numbers, but its dtype is {array.dtype}.")
    try:
        return array.astype(np.float64)
    except (TypeError, ValueError) as error:
        raise TypeError(f"{name} must hold real numbers, with none missing: {error}") from error


def as_vector(name: str, array: Any, rows: int) -> Any:
    """One entry per row; a column vector counts."""
    if array.ndim == 2 and array.shape[1] == 1:
        array = array[:, 0]
    if array.shape != (rows,):
        raise ValueError(
            f"{name} must have one entry for each of the {rows} rows of X, but its shape is {array.shape}."
        )
    return array


def first_row(flags: np.ndarray) -> int:
    return int(np.argwhere(flags)[0, 0])
