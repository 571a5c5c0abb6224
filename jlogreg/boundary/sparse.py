"""From a SciPy matrix to a sparse design, touching only the entries that are stored."""

from typing import Any

import numpy as np

from jlogreg.boundary.arrays import Rules
from jlogreg.boundary.features import check_magnitudes, non_finite_message
from jlogreg.boundary.padding import padded_length
from jlogreg.boundary.rows import Rows
from jlogreg.problem.sparse import PIECE, Pieces, Sparse


@np.errstate(invalid="ignore", over="ignore", divide="ignore")
def build_sparse(X: Any, names: Any, rows: Rows, length: int, intercept: bool, dtype: Any, rules: Rules) -> Sparse:
    """`X` is canonical CSR, and is only read."""
    X, kept = _without_unusable_rows(X, names, rows, rules)
    by_column = X.tocsc().astype(np.float64, copy=False)
    counts = np.diff(by_column.indptr)
    starts, stored = by_column.indptr[:-1][counts > 0], counts > 0

    def per_column(reduction: np.ufunc, values: np.ndarray) -> np.ndarray:
        result = np.zeros(len(counts))
        result[stored] = reduction.reduceat(values, starts)
        return result

    # Only a column with no zeros can lie far from 0 for its spread, and centring that one fills nothing in.
    centre, full = np.zeros(len(counts)), np.flatnonzero(counts == kept)
    sample = by_column.data[by_column.indptr[full, None] + np.linspace(0, kept - 1, 15).astype(int)]
    centre[full] = np.sort(sample, axis=1)[:, 7].astype(dtype)
    values = by_column.data - centre.repeat(counts) if len(full) else by_column.data
    sizes = abs(values)
    largest, scale = per_column(np.maximum, sizes), per_column(np.add, sizes) / counts
    scale = np.where(scale > 0, scale, np.where(centre == 0, 1, abs(centre))).astype(dtype)
    values = values / scale.repeat(counts)
    shift = per_column(np.add, values) / kept * (counts < kept) if intercept else -centre / scale
    extent = np.r_[largest / scale + abs(shift), intercept].astype(dtype)
    check_magnitudes(extent, scale)
    row_values = (X.data - centre[X.indices] if len(full) else X.data) / scale[X.indices].astype(np.float64)
    return Sparse(
        centre=((centre + shift * scale) * intercept).astype(dtype),
        scale=scale,
        max_abs=extent,
        by_row=_pieces(row_values, X, length, dtype),
        by_column=_pieces(values, by_column, len(counts), dtype),
        shift=shift.astype(dtype),
    )


def _without_unusable_rows(X: Any, names: Any, rows: Rows, rules: Rules) -> tuple[Any, int]:
    """Empty the rows that are out for good, or not finite. Also counts the others."""
    count, bad = X.shape[0], np.flatnonzero(~np.isfinite(X.data))
    bad_rows = np.searchsorted(X.indptr, bad, side="right") - 1
    kept = np.ones(count, bool)
    kept[bad_rows] = False
    if len(bad):
        counted = np.ones(len(bad), bool) if rows.live is None else rows.live[bad_rows]

        def message() -> str:
            first = int(counted.argmax())
            return non_finite_message(X.data[bad[first]], bad_rows[first], X.indices[bad[first]], names, counted.sum())

        rules.require(~counted, message)
    if rows.settled and rows.live is not None:
        kept &= np.asarray(rows.live)
    if kept.all():
        return X, count
    lengths = np.diff(X.indptr)
    entries = kept.repeat(lengths)
    return type(X)((X.data[entries], X.indices[entries], np.r_[0, (lengths * kept).cumsum()]), X.shape), int(kept.sum())


def _pieces(values: np.ndarray, compressed: Any, length: int, dtype: Any) -> Pieces:
    lengths = np.diff(compressed.indptr)
    counts = -(-lengths // PIECE)
    used = int(counts.sum())
    total = padded_length(max(used, 1))
    slots = np.arange(len(values)) + ((counts.cumsum() - counts) * PIECE - compressed.indptr[:-1]).repeat(lengths)
    padded, positions = np.zeros(total * PIECE, dtype), np.zeros(total * PIECE, np.uint32)
    padded[slots], positions[slots] = values, compressed.indices
    owners = np.full(total, length - 1, np.uint32)
    owners[:used] = np.arange(len(counts), dtype=np.int32).repeat(counts)
    return Pieces(padded.reshape(-1, PIECE), positions.reshape(-1, PIECE), owners, length)  # type: ignore[arg-type]
