"""Tables as people hold them: arrays, sparse matrices and frames, with their order of categories and row labels."""

from typing import Any

import narwhals as nw
import numpy as np
from narwhals.dependencies import is_into_dataframe
lazy from scipy import sparse

from jlogreg._terms import plain_name
from jlogreg.boundary.arrays import as_numbers
from jlogreg.boundary.encoding import Categories, Encoding, Names, categories_of, encode, learn_encoding

__all__ = [
    "Encoding",
    "Names",
    "by_class",
    "check_aligned",
    "is_sparse",
    "label_categories",
    "read_features",
    "read_table",
    "resolution",
]

_NARROW_EPS = float(np.finfo(np.float32).eps)


def is_sparse(X: Any) -> bool:
    """Whether X is one of SciPy's sparse formats. Asking SciPy would import it."""
    return hasattr(type(X), "tocsr")


def read_table(X: Any, canonical: bool = True) -> Any:
    """X as something with a 2-D `shape`: an array, a CSR array, or a frame that is yet to be encoded.

    In a `canonical` CSR array, each row's columns are sorted and occur once. A mere product does not need that.
    """
    if type(X) is not np.ndarray and is_into_dataframe(X):
        if hasattr(X, "set_axis") and X.columns.inferred_type not in ("string", "integer"):
            X = X.set_axis(np.fromiter(map(plain_name, X.columns), object), axis=1)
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
    dense: bool = False,
) -> tuple[Any, Encoding | None]:
    """X as a matrix, which may alias it, and the encoding of a frame: the `expected` one, or else its own.

    Rows that are not `live` add no level and may hold anything. Unless that is `settled`, any row may be such a row.
    """
    table = read_table(X, canonical)
    if not isinstance(table, nw.DataFrame):
        return table, None
    schema = table.schema  # Slow to ask of pandas.
    encoding = expected or learn_encoding(table, schema, live if settled else None, drop_first, intercept)
    return encode(table, schema, encoding, live if settled else False, dense), encoding


def resolution(table: Any, encoding: Encoding | None) -> np.ndarray:
    """The eps of each feature, as far as it was given in less than float64."""
    if isinstance(table, nw.DataFrame) and encoding is not None:
        narrow = {name for name, dtype in table.schema.items() if dtype == nw.Float32}
        return _NARROW_EPS * np.array([column in narrow for column in encoding.features.columns])
    dtype = getattr(table, "dtype", np.dtype(float))
    return np.full(table.shape[1], _NARROW_EPS * (dtype.kind == "f" and dtype.itemsize < 8))


def _as_csr(X: Any, canonical: bool) -> Any:
    """It may share the user's buffers, which are never written to."""
    as_numbers("X", np.zeros(0, X.dtype))
    if not X.shape[1]:
        return np.zeros(X.shape)
    canonical = canonical or X.dtype.kind != "f"  # Duplicate booleans add up to True, not to 2.
    matrix = X if type(X) is sparse.csr_array and not canonical else sparse.csr_array(X)
    if canonical and not matrix.has_canonical_format:
        matrix = matrix.copy()  # SciPy sorts and sums in place.
        matrix.sum_duplicates()
    return matrix


def label_categories(y: Any) -> Categories | None:
    """The levels of a categorical y, in its own order."""
    if isinstance(y, np.ndarray):
        return None
    if is_into_dataframe(y) and y.shape[1] == 1:
        y = nw.from_native(y, eager_only=True)[:, 0].to_native()
    return categories_of(y)


def by_class(table: Any, classes: Any) -> Any:
    """A frame whose columns are named after the classes, as an array in their order. Anything else as it is."""
    if isinstance(table, np.ndarray) or not is_into_dataframe(table):
        return table
    frame = read_table(table)
    names, wanted = [str(name) for name in frame.columns], [str(label) for label in classes]
    return frame.to_numpy()[:, [names.index(name) for name in wanted]] if sorted(names) == sorted(wanted) else table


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
