"""Tables as people hold them: arrays, sparse matrices and frames, with their order of categories and row labels."""

from typing import Any

import narwhals as nw
import numpy as np
from narwhals.dependencies import is_into_dataframe, is_into_series

from jlogreg.boundary.arrays import as_numbers
from jlogreg.boundary.encoding import Encoding, Names, encode, learn_encoding

__all__ = ["Encoding", "Names", "category_order", "check_aligned", "is_sparse", "read_features", "read_table"]


def is_sparse(X: Any) -> bool:
    """Whether X is one of SciPy's sparse formats. Asking SciPy would import it."""
    return hasattr(type(X), "tocsr")


def read_table(X: Any, canonical: bool = True) -> Any:
    """X as something with a 2-D `shape`: an array, a CSR array, or a frame that is yet to be encoded.

    In a `canonical` CSR array, each row's columns are sorted and occur once. A mere product does not need that.
    """
    if type(X) is not np.ndarray and is_into_dataframe(X):
        try:
            return nw.from_native(X, eager_only=True)
        except nw.exceptions.DuplicateError as error:
            raise ValueError(f"X has duplicate column names. {error}") from error
    if hasattr(type(X), "collect"):
        raise TypeError("X is a lazy frame: pass X.collect().")
    if hasattr(type(X), "to_frame"):
        raise ValueError("X must be 2-D, but it is a series. Keep it a frame, as in X[['age']] or X.iloc[[0]].")
    matrix = X if is_sparse(X) else as_numbers("X", X)
    if matrix.ndim != 2:
        hint = " Use X[:, None] for one feature, or X[None] for one row." if matrix.ndim == 1 else ""
        raise ValueError(f"X must be 2-D, rows by features, but its shape is {matrix.shape}.{hint}")
    return _as_csr(matrix, canonical) if is_sparse(matrix) else matrix


def read_features(
    X: Any,
    expected: Encoding | None = None,
    *,
    live: Any = None,
    settled: bool = True,
    drop_first: bool = False,
    intercept: bool = True,
    canonical: bool = True,
) -> tuple[Any, Encoding | None]:
    """X as a matrix, which may alias it, and the encoding of a frame: the `expected` one, or else its own.

    Rows that are not `live` add no level and may hold anything. Unless that is `settled`, any row may be such a row.
    """
    table = read_table(X, canonical)
    if not isinstance(table, nw.DataFrame):
        return table, None
    schema = table.schema  # Slow to ask of pandas.
    encoding = expected or learn_encoding(table, schema, live if settled else None, drop_first, intercept)
    return encode(table, schema, encoding, live if settled else False), encoding


def _as_csr(X: Any, canonical: bool) -> Any:
    """It may share the user's buffers, which are never written to."""
    from scipy import sparse

    as_numbers("X", np.zeros(0, X.dtype))
    matrix = X if type(X) is sparse.csr_array and not canonical else sparse.csr_array(X)
    if canonical and not matrix.has_canonical_format:
        matrix = matrix.copy()  # SciPy sorts and sums in place.
        matrix.sum_duplicates()
    return matrix


def category_order(y: Any) -> list[Any] | None:
    """The levels of a categorical y, in its own order."""
    if isinstance(y, np.ndarray):
        return None
    if is_into_dataframe(y) and y.shape[1] == 1:
        y = nw.from_native(y, eager_only=True)[:, 0].to_native()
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
