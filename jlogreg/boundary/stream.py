"""Rows that are read a batch at a time: from an array, a memory-mapped file, or an iterable."""

import zlib
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import Any

import jax
import numpy as np

from jlogreg.boundary import frames
from jlogreg.boundary.arrays import as_array
from jlogreg.boundary.features import finite_rows, non_finite_message
from jlogreg.boundary.keywords import Model
from jlogreg.problem.streamed import Streamed

_BY_ROW = ("sample_weight", "offset", "row_data")
_PASS_ENTRIES = 2**20


class Stream:
    """Holds no features, only a way to read them. After `survey` it gives the rows of a design."""

    def __init__(self, read: Callable[[], Iterable[np.ndarray]], shape: tuple[int, int], encoding: Any, array: Any):
        self._read, self.shape, self.encoding, self._array = read, shape, encoding, array

    def survey(self, weights: np.ndarray, intercept: bool, dtype: Any) -> Streamed:
        """One pass that checks the rows of positive weight, and finds each column's mean and deviation."""
        self._live, self._intercept, self._dtype = weights > 0, intercept, dtype
        sums, low, high, origin = np.zeros((2, self.shape[1])), np.inf, -np.inf, None
        for rows, X in self._pieces():
            rows, X = rows[self._live[rows]], X[self._live[rows]].astype(np.float64)
            if not finite_rows(X).all():
                row, column = np.argwhere(~np.isfinite(X))[0]
                raise ValueError(non_finite_message(X[row, column], rows[row], column))
            if len(X):
                origin = X[0].copy() if origin is None else origin
                low, high = np.minimum(low, X.min(0)), np.maximum(high, X.max(0))
                sums += [weights[rows] @ (X - origin), weights[rows] @ (X - origin) ** 2]
        shift, square = sums / weights.sum()
        self._mean, variance = origin + shift, np.maximum(square - shift**2, 0)
        self._centre = (self._mean * intercept).astype(dtype)
        size = np.sqrt(variance + (not intercept) * self._mean**2)
        self._scale = np.where(size > 0, size, 1).astype(dtype)
        max_abs = np.r_[np.maximum(high - self._centre, self._centre - low) / self._scale, intercept].astype(dtype)
        mean = ((self._mean - self._centre) / self._scale).astype(dtype)
        return Streamed(self._centre, self._scale, max_abs, mean, self._blocks, self.shape[0])

    def minibatches(self, size: int, rng: np.random.Generator) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """One epoch of `(row numbers, rows of the design)`: shuffled from an array, in order from an iterable."""
        if self._array is not None:
            order = rng.permutation(self.shape[0])
            for start in range(0, len(order), size):
                rows = np.sort(order[start : start + size])  # A file is read fastest in order.
                yield rows, self._scaled(rows, self._array[rows])
            return
        waiting, first = np.empty((0, self.shape[1] + 1), self._dtype), 0
        for _, block in self._blocks():
            waiting = np.concatenate([waiting, block])
            while len(waiting) >= size:
                yield np.arange(first, first + size), waiting[:size]
                waiting, first = waiting[size:], first + size
        if len(waiting):
            yield np.arange(first, self.shape[0]), waiting

    def _pieces(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        start = 0
        for X in self._read():
            yield np.arange(start, start + len(X)), X
            start += len(X)

    def _blocks(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        return ((rows, self._scaled(rows, X)) for rows, X in self._pieces())

    @np.errstate(invalid="ignore", over="ignore")
    def _scaled(self, rows: np.ndarray, X: np.ndarray) -> np.ndarray:
        block = np.full((len(X), self.shape[1] + 1), self._intercept, self._dtype)
        block[:, :-1] = (X.astype(np.float64, copy=False) - self._centre) / self._scale
        block[~self._live[rows]] = 0
        return block


def open_stream(X: Any, y: Any, model: Model, drop_first: bool) -> tuple[Stream, Any, Model]:
    """The stream of features, with the labels and the other keywords by row, which are held whole."""
    if y is None:
        return _from_batches(X, model, drop_first)
    frames.check_aligned(X=X, y=y, sample_weight=model.sample_weight, offset=model.offset)
    array, encoding = _dense(X, None, model, drop_first)
    step = max(1, _PASS_ENTRIES // max(array.shape[1], 1))
    return (
        Stream(lambda: (array[i : i + step] for i in range(0, len(array), step)), array.shape, encoding, array),
        y,
        model,
    )


def _dense(X: Any, encoding: Any, model: Model, drop_first: bool) -> tuple[np.ndarray, Any]:
    if frames.is_sparse(X):
        raise TypeError("Minibatches must be dense. jl.fit takes a sparse X whole, and never makes it dense.")
    return frames.read_features(X, encoding, drop_first=drop_first, intercept=model.fit_intercept, dense=True)


def _from_batches(source: Any, model: Model, drop_first: bool) -> tuple[Stream, Any, Model]:
    if (
        isinstance(source, Iterator)
        or hasattr(source, "shape")
        or not (callable(source) or isinstance(source, Iterable))
    ):
        raise TypeError(
            "Without y, X must give batches (X, y) afresh on each pass: a list, a loader, or a function that "
            "returns an iterator. A generator itself can be read only once."
        )
    encoding, marks, labels, extras = None, [], [], list[dict[str, Any]]()

    def batches() -> Iterator[tuple[np.ndarray, Any, dict[str, Any]]]:
        nonlocal encoding
        for batch in source() if callable(source) else source:
            if not isinstance(batch, tuple | list) or len(batch) not in (2, 3):
                raise TypeError(f"Each batch must be (X, y), or (X, y, a dict with any of {_BY_ROW}).")
            X, encoding = _dense(batch[0], encoding, model, drop_first)
            yield X, batch[1], batch[2] if len(batch) == 3 else {}

    def mark(X: np.ndarray) -> tuple[Any, ...]:
        return *X.shape, zlib.crc32(np.ascontiguousarray(X).data)

    for X, y, extra in batches():
        marks.append(mark(X))
        labels.append(np.array(as_array("y", y)))
        if not isinstance(extra, dict) or not set(extra) <= set(_BY_ROW) or set(extra) != set((extras or [extra])[0]):
            raise TypeError(f"The third part of a batch must be a dict with any of {_BY_ROW}, the same in each batch.")
        extras.append(
            {
                name: jax.tree.map(np.array, value, is_leaf=lambda node: isinstance(node, list))
                for name, value in extra.items()
            }
        )
        if X.shape[1] != marks[0][1] or any(len(part) != len(X) for part in jax.tree.leaves((labels[-1], extras[-1]))):
            raise ValueError(f"Batch {len(marks) - 1} must have {marks[0][1]} columns, and parts of equal length.")
    if not marks:
        raise ValueError("X is empty: it gave no batches.")
    if twice := [name for name in extras[0] if getattr(model, name) is not None]:
        raise ValueError(f"{twice[0]} is given both as a keyword and in the batches.")

    def read() -> Iterator[np.ndarray]:
        expected = iter(marks)
        for X, _, _ in batches():
            if mark(X) != next(expected, None):
                break
            yield X
        else:
            if next(expected, None) is None:
                return
        raise ValueError(
            "The batches changed between passes. Shuffle the rows once, then always give them in that order."
        )

    mixed = len({part.dtype.kind in "US" for part in labels}) > 1  # NumPy would turn the numbers into text.
    y = np.concatenate(labels, dtype=object if mixed else None)
    stream = Stream(read, (len(y), marks[0][1]), encoding, None)
    return stream, y, replace(model, **jax.tree.map(lambda *parts: np.concatenate(parts), *extras))
