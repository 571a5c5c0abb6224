"""How the columns of a frame become numbers: as they are, or as one column of 0 and 1 for each level."""

import re
from collections import Counter
from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import narwhals as nw
import numpy as np
lazy from scipy import sparse

from jlogreg._named import Features
from jlogreg.boundary import limits
from jlogreg.boundary.arrays import as_numbers, first_row

Names = tuple[Hashable, ...]

_MISSING, _UNSEEN = -1, -2
# Numbers as spreadsheets write them: " 1,234.5", "1 234,5", "$12", "(3)", "40%", "1e-3".
_NUMBER = re.compile(r"[\s'(+\-\u2212$\u20ac\u00a3]*[.,]?\d[\d.,'\u2019\s]*([eE][+-]?\d+)?[\s%)$\u20ac\u00a3-]*")
_NO_VALUE = re.compile(
    r"\W*(na|n/a|n\.a|nan|null|nil|missing|unknown|undefined|nd|inf|error|value|div/0|)\W*", re.IGNORECASE
)
_FEW_LEVELS = 20
_SPARSE_FEATURES = 1000  # Beyond this many, a dense matrix of levels costs far more than the fit.


class Categories(NamedTuple):
    levels: list[Any]
    ordered: bool  # The dtype says that their order has a meaning.


def categories_of(values: Any) -> Categories | None:
    """The levels of a pandas categorical, a Polars `Enum` or an ordered Arrow dictionary, in their own order.

    An Arrow dictionary that is not ordered, like a Polars `Categorical`, holds its levels as they first occurred.
    """
    dtype = getattr(values, "dtype", None)
    if hasattr(dtype, "pyarrow_dtype"):
        values = values.array.__arrow_array__()
    if getattr(getattr(values, "type", None), "ordered", None) is True:
        whole = values.combine_chunks() if hasattr(values, "chunks") else values
        return Categories(whole.dictionary.to_pylist(), True)
    levels = getattr(dtype, "categories", None)
    return Categories(list(levels), getattr(dtype, "ordered", True)) if hasattr(levels, "dtype") else None  # type: ignore[arg-type]


class Column(NamedTuple):
    name: Hashable
    levels: tuple[Any, ...] | None = None  # None for numbers and booleans.
    dropped: int = 0  # 1 if the first level is the reference, which has no column.

    @property
    def width(self) -> int:
        return 1 if self.levels is None else max(len(self.levels) - self.dropped, 0)

    @property
    def names(self) -> Names:
        if self.levels is None:
            return (self.name,)
        return tuple(f"{self.name}[{level}]" for level in self.levels[self.dropped :])


@dataclass(frozen=True)
class Encoding:
    """The columns of the frame that a model was fitted on, in a form that can be part of a pytree's structure."""

    columns: tuple[Column, ...]

    @cached_property
    def names(self) -> Names:
        """One for each feature."""
        return tuple(name for column in self.columns for name in column.names)

    @cached_property
    def numeric(self) -> bool:
        return all(column.levels is None for column in self.columns)

    @cached_property
    def features(self) -> Features:
        return Features(self.names, [column.name for column in self.columns for _ in range(column.width)])

    @property
    def sparse(self) -> bool:
        return len(self.names) > max(_SPARSE_FEATURES, 8 * len(self.columns))


def learn_encoding(
    frame: nw.DataFrame[Any], schema: nw.Schema, live: np.ndarray | None, drop_first: bool, intercept: bool
) -> Encoding:
    """Only the levels of `live` rows count. Two of them make one feature, as a boolean does.

    `drop_first` makes the first of more levels a reference too. With no intercept, one column keeps it in its place.
    """
    columns, spanned = [], intercept
    for name, dtype in schema.items():
        levels = None if _is_plain_number(dtype) else _learn_levels(frame.get_column(name), live)
        dropped = levels is not None and (len(levels) == 2 or (drop_first and spanned))
        columns.append(Column(name, levels, int(dropped)))
        spanned = spanned or (levels is not None and not dropped)
    encoding = Encoding(tuple(columns))
    twice = [name for name, count in Counter(encoding.names).items() if count > 1]
    if twice:
        raise ValueError(f"X has duplicate column names once each level has its column: {twice[:10]}.")
    return encoding


def encode(frame: nw.DataFrame[Any], schema: nw.Schema, encoding: Encoding, live: Any, dense: bool) -> Any:
    """The matrix, which may alias the frame. A row that is not `live` may hold anything, and then gets NaN.

    It is a CSR array if there are very many levels, unless it must be `dense`.
    """
    if encoding.numeric and tuple(schema) == encoding.names:
        dtypes = set(schema.values())
        if len(dtypes) == 1 and _is_plain_number(dtypes.pop()):
            whole = frame.to_numpy()  # Often a view, where going by columns would copy.
            if whole.dtype.kind in "biuf":
                return whole
    absent = [column.name for column in encoding.columns if column.name not in schema]
    if absent:
        raise ValueError(f"X lacks columns that the model was fitted on: {absent[:20]}.")
    shape = len(frame), len(encoding.names)
    entries = _entries(frame, encoding, live)
    if encoding.sparse and not dense:
        features, values = (
            np.stack(np.broadcast_arrays(*part, np.arange(len(frame)))[:-1], 1) for part in zip(*entries, strict=True)
        )
        kept = values != 0
        return sparse.csr_array((values[kept].astype(float), features[kept], np.r_[0, kept.sum(1).cumsum()]), shape)
    if not encoding.numeric:
        limits.check_size("X, with a column for each level,", shape, "Merge rare levels, or pass a sparse matrix.")
    matrix = np.zeros(shape, order="F")
    for features, values in entries:
        matrix[np.arange(len(frame)) if np.ndim(features) else slice(None), features] = values
    return matrix


def _entries(frame: nw.DataFrame[Any], encoding: Encoding, live: Any) -> Iterator[tuple[Any, np.ndarray]]:
    """A column gives each row one entry: the feature that it goes to, and its value."""
    start = 0
    for column in encoding.columns:
        series = frame.get_column(column.name)  # type: ignore[arg-type]
        if column.levels is None:
            values = series.to_numpy()
            yield start, values if values.dtype.kind in "biuf" else as_numbers(f"Column {column.name!r} of X", series)
        else:
            codes = _level_codes(series, column.levels, live)
            if column.width:
                yield (
                    start + np.maximum(codes - column.dropped, 0),
                    np.where(codes < 0, np.nan, codes >= column.dropped),
                )
        start += column.width


def check_spellings(subject: str, values: list[Any], otherwise: str) -> None:
    """Texts that differ only in their spaces are nearly always one value, typed twice."""
    spellings: dict[str, Any] = {}
    for value in values:
        twin = spellings.setdefault(" ".join(str(value).split()), value)
        if twin != value:
            raise ValueError(f"{subject} has both {twin!r} and {value!r}. Spell each one way. {otherwise}")


def _factorise(series: nw.Series[Any]) -> tuple[list[Any], np.ndarray]:
    """The distinct values, in a categorical's own order, and each row's place among them: -1 if it is missing."""
    native = series.to_native()
    if hasattr(getattr(native, "cat", None), "codes"):
        return [_plain_level(level) for level in native.cat.categories], np.asarray(native.cat.codes)
    known = ~series.is_null().to_numpy()
    values = (series if known.all() else series.drop_nulls()).to_numpy().tolist()
    try:
        distinct = categories.levels if (categories := categories_of(native)) else list(dict.fromkeys(values))
    except TypeError as error:
        raise TypeError(f"Column {series.name!r} must hold one value in each row: {error}.") from error
    place = {value: code for code, value in enumerate(distinct)}
    codes = np.full(len(series), _MISSING)
    codes[known] = np.fromiter(map(place.__getitem__, values), int, len(values))
    return [_plain_level(value) for value in distinct], codes


def _plain_level(level: Any) -> Any:
    """A Python number or string. Others, such as the intervals of `pandas.cut`, go by their text."""
    level = level.item() if isinstance(level, np.number | np.bool_) else level
    return level if type(level) in (bool, int, float) else str(level)


def _is_plain_number(dtype: Any) -> bool:
    return bool(dtype.is_numeric() or isinstance(dtype, nw.Boolean))


def _learn_levels(series: nw.Series[Any], live: np.ndarray | None) -> tuple[Any, ...] | None:
    """None for a column that is to be read as numbers."""
    name, dtype = series.name, series.dtype
    if dtype not in (nw.String, nw.Categorical, nw.Enum, nw.Object, nw.Unknown):
        cure = "a number, such as days since a date" if dtype.is_temporal() else "numbers, text or a categorical"
        raise TypeError(f"Column {name!r} of X has dtype {dtype}. Drop it, or convert it to {cure}.")
    if dtype in (nw.Object, nw.Unknown) and not any(isinstance(value, str) for value in series.to_numpy().tolist()):
        return None
    values, codes = _factorise(series)
    counted = codes if live is None else codes[live]
    counts = np.bincount(counted[counted >= 0], minlength=len(values))
    levels = [value for value, count in zip(values, counts, strict=True) if count and not _is_blank(value)]
    if dtype not in (nw.Categorical, nw.Enum):
        _check_text(name, levels, len(counted))
    return tuple(levels if categories_of(series.to_native()) else sorted(levels, key=str))


def _check_text(name: Hashable, levels: list[Any], rows: int) -> None:
    """Text that is probably not meant as categories. A categorical dtype says that it is."""
    otherwise = "If each value is a level, make the column a categorical."
    numbers = [level for level in levels if not isinstance(level, str) or _NUMBER.fullmatch(level)]
    words = [level for level in levels if isinstance(level, str) and not _NUMBER.fullmatch(level)]
    # A few counts and a word that is no mark of a missing value, as in "0", "1", "2" and "3+", are levels.
    counts = len(levels) <= _FEW_LEVELS and all(str(level).strip().isdigit() for level in numbers)
    if 2 * len(numbers) > len(levels) and not (counts and any(not _NO_VALUE.fullmatch(word) for word in words)):
        among = f", among them {words[:3]}" if words else ""
        raise TypeError(
            f"Column {name!r} of X holds numbers stored as text, such as {numbers[0]!r}{among}. "
            f"Convert it to numbers. {otherwise}"
        )
    if len(levels) > max(_FEW_LEVELS, rows / 2):
        raise ValueError(
            f"Column {name!r} of X has {len(levels):,} different texts in {rows:,} rows, such as {levels[0]!r}. "
            f"Is it an id, a date or a number stored as text? Drop or convert it. {otherwise}"
        )
    check_spellings(f"Column {name!r} of X", levels, otherwise)


def _is_blank(value: Any) -> bool:
    return isinstance(value, str) and not value.strip()


def _level_codes(series: nw.Series[Any], levels: tuple[Any, ...], live: Any) -> np.ndarray:
    values, codes = _factorise(series)
    place = {level: code for code, level in enumerate(levels)}
    places = [place.get(value, _MISSING if _is_blank(value) or value != value else _UNSEEN) for value in values]
    found = np.array([*places, _MISSING])[codes]
    bad = found < 0 if live is None else (found < 0) & live
    if bad.any():
        row = first_row(bad)
        if found[row] == _MISSING:
            raise ValueError(
                f"X has a missing value at row {row}, column {series.name!r}. "
                "Drop such rows, or give them a level of their own."
            )
        raise ValueError(
            f"Column {series.name!r} of X has the level {values[codes[row]]!r} at row {row}, which was unseen in "
            f"fitting. The model knows {list(levels[:20])}{' and more' * (len(levels) > 20)}."
        )
    return found
