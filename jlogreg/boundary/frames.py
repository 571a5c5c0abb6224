"""Data frames: their names, their order of categories, and their row labels."""

from collections.abc import Hashable
from typing import Any

import narwhals as nw
import numpy as np
from narwhals.dependencies import is_into_dataframe, is_into_series

from jlogreg.boundary.arrays import as_numbers

Names = tuple[Hashable, ...]


def read_features(X: Any, expected: Names | None = None) -> tuple[Any, Names | None]:
    """X as a matrix, with its column names if it has any. Named columns are put in the `expected` order."""
    if isinstance(X, np.ndarray) or not is_into_dataframe(X):
        matrix = as_numbers("X", X)
        if matrix.ndim != 2:
            hint = " Use X[:, None] for one feature, or X[None] for one row." if matrix.ndim == 1 else ""
            raise ValueError(f"X must be 2-D, rows by features, but its shape is {matrix.shape}.{hint}")
        return matrix, None
    try:
        frame = nw.from_native(X, eager_only=True)
    except nw.exceptions.DuplicateError as error:
        raise ValueError(f"X has duplicate column names. {error}") from error
    if expected is not None:
        absent = [name for name in expected if name not in frame.columns]
        if absent:
            raise ValueError(f"X lacks columns that the model was fitted on: {absent}.")
    names = tuple(frame.columns) if expected is None else expected
    matrix = np.empty((len(frame), len(names)), order="F")
    for index, name in enumerate(names):
        column = frame.get_column(name)  # type: ignore[arg-type]
        if not (column.dtype.is_numeric() or column.dtype in (nw.Boolean, nw.Object)):
            raise TypeError(
                f"Column {name!r} of X has dtype {column.dtype}. Convert it to numbers, or to one column per level."
            )
        matrix[:, index] = as_numbers(f"Column {name!r} of X", column.to_native())
    return matrix, names


def category_order(y: Any) -> list[Any] | None:
    """The levels of a categorical y, in its own order."""
    if isinstance(y, np.ndarray):
        return None
    if is_into_series(y) and nw.from_native(y, series_only=True).dtype == nw.Enum:
        return list(nw.from_native(y, series_only=True).dtype.categories)  # type: ignore[attr-defined]
    levels = getattr(getattr(y, "dtype", None), "categories", None)
    return list(levels) if hasattr(levels, "dtype") else None  # type: ignore[arg-type]


def check_aligned(**by_row: Any) -> None:
    """Rows are matched by position, so pandas objects whose indexes disagree are ambiguous."""
    indexes = [(name, value.index) for name, value in by_row.items() if hasattr(value, "iloc")]
    for name, index in indexes[1:]:
        first, reference = indexes[0]
        if len(index) == len(reference) and not index.equals(reference):
            raise ValueError(
                f"The pandas indexes of {first} and {name} differ, so their rows may not correspond. "
                f"Align them, or pass {name}.to_numpy() to match rows by position."
            )
