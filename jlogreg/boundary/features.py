"""From X to a design: one copy that centres, scales, pads and checks."""

import os
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jlogreg._compiled.cache import compiled
from jlogreg.boundary.arrays import Rules, namespace
from jlogreg.boundary.frames import Names
from jlogreg.boundary.rows import Rows
from jlogreg.boundary.sharding import gathered, shard_count
from jlogreg.problem.dense import Dense

_SAMPLE = 15
_CACHE_ENTRIES = 2**14
_THREADED_ENTRIES = 2**20


def build_design(
    X: Any, names: Names | None, rows: Rows, shape: tuple[int, int], intercept: bool, dtype: Any, rules: Rules
) -> Dense:
    """Rows of weight 0 may hold anything. Known ones are blanked, and known X is padded to `shape`."""
    if isinstance(X, np.ndarray) and rows.settled:
        return _from_known(X, names, rows.live, shape, intercept, dtype)
    # Nothing here depends on traced weights, so fits that differ in their weights share one design.
    usable = finite_rows(X)
    rules.require(usable if rows.live is None else usable | ~rows.live, "X must be finite, but it has NaN or inf.")
    if isinstance(X, np.ndarray):
        return _from_known(X, names, usable if usable.any() else None, shape, intercept, dtype)
    return _from_traced(
        X, usable & rows.live if rows.settled and rows.live is not None else usable, intercept, dtype, shard_count(X)
    )


def build_sharded(X: jax.Array, rows: Rows, intercept: bool, dtype: Any) -> Dense:
    """Each device centres and scales its own rows."""
    if not (X.ndim == 2 and (jnp.issubdtype(X.dtype, jnp.floating) or X.dtype.kind in "biu")):
        raise ValueError(f"X must be a 2-D array of real numbers, but it is {X.dtype} of shape {X.shape}.")
    live = np.ones(len(X), bool) if rows.live is None else rows.live
    unusable = live & ~np.asarray(gathered(_finite_rows_on_devices(X)))
    if unusable.any():
        raise ValueError(f"X must be finite, but it has NaN or inf in row {unusable.argmax()}.")
    design = _from_traced(X, live, intercept, dtype, shard_count(X))
    centre, scale, max_abs = map(np.asarray, (design.centre, design.scale, design.max_abs))
    return replace(design, centre=centre, scale=scale, max_abs=max_abs)


@compiled
def _finite_rows_on_devices(X: jax.Array) -> jax.Array:
    return jnp.isfinite(X).all(1)


@np.errstate(invalid="ignore")
def finite_rows(X: Any) -> Any:
    """NaN and inf survive a product, which is the fastest way to visit every entry."""
    if X.dtype.kind != "f":
        return np.ones(len(X), bool)
    sums = X @ np.full(X.shape[1], 2.0**-20, np.promote_types(X.dtype, np.float32))
    return namespace(sums).isfinite(sums)


def _standards(sample: Any, intercept: bool) -> tuple[Any, Any]:
    """A centre and a scale for each column that an outlier cannot sway. The scale is 0 if the sample is constant."""
    xp, middle = namespace(sample), len(sample) // 2
    # A median is one of the values, so a constant column becomes exactly 0.
    centre = xp.sort(sample, axis=0)[middle] * intercept
    distances = xp.sort(abs(sample - centre), axis=0)
    typical = distances[2 * len(sample) // 3]
    return centre, xp.where(typical > 0, typical, distances[-1])


def _spaced(rows: int) -> np.ndarray:
    count = min(rows, _SAMPLE)
    return np.arange(count) * rows // count


@partial(compiled, static=(2, 3, 4))
def _from_traced(X: jax.Array, usable: jax.Array, intercept: bool, dtype: Any, shards: int) -> Dense:
    X = X.astype(jnp.promote_types(X.dtype, dtype))
    fixed, spaced = jax.lax.stop_gradient(X), _spaced(len(X))
    centre, scale = _standards(fixed[jnp.where(usable[spaced], spaced, usable.argmax())], intercept)
    centre = centre.astype(dtype)

    def from_all_rows() -> jax.Array:
        return jnp.where(scale > 0, scale, jnp.where(usable[:, None], abs(fixed - centre), 0).max(0))

    scale = jax.lax.cond((scale > 0).all(), lambda: scale, from_all_rows).astype(dtype)
    scale = jnp.where(scale > 0, scale, 1)
    columns = jnp.where(usable[:, None], (X - centre) / scale, 0).astype(dtype)
    matrix = jnp.pad(columns, ((0, 0), (0, 1)), constant_values=intercept)
    fixed = jax.lax.stop_gradient(matrix)
    extent = jnp.maximum(fixed.max(0), -fixed.min(0))  # `abs` would copy the matrix.
    return Dense(centre, scale, extent, matrix, shards=shards)


@np.errstate(invalid="ignore", over="ignore")
def _from_known(
    X: np.ndarray, names: Names | None, live: Any, shape: tuple[int, int], intercept: bool, dtype: Any
) -> Dense:
    count, features = X.shape
    kept = None if live is None or live.all() else np.flatnonzero(live)
    sample = X[_spaced(count) if kept is None else kept[_spaced(len(kept))]].astype(np.float64)
    centre, scale = _standards(sample, intercept)
    centre = centre.astype(dtype).astype(np.float64)  # The one that is subtracted must be the one that is stored.
    if not scale.all():
        unseen = np.flatnonzero(scale == 0)
        columns = X.take(unseen, axis=1) if kept is None else X[np.ix_(kept, unseen)]
        scale[unseen] = np.maximum(columns.max(0) - centre[unseen], centre[unseen] - columns.min(0))
        scale[scale == 0] = 1
    # The padding comes first, so that the true design is a view of this one.
    matrix, spare = _aligned(shape, dtype), np.zeros(shape[1] - 1 - features)
    centre, scale = np.concatenate([spare, centre]), np.concatenate([spare + 1, scale])
    matrix[count:] = 0
    fill = partial(_fill, matrix, X, None if kept is None else live, centre, scale, intercept)
    if X.size < _THREADED_ENTRIES:
        extent = fill(0, count)
    else:
        edges = np.linspace(0, count, min(os.cpu_count() or 1, 8, count) + 1).astype(int)
        with ThreadPoolExecutor(len(edges) - 1) as pool:
            extent = np.max(list(pool.map(fill, edges[:-1], edges[1:])), axis=0)
    centre, scale, extent = centre.astype(dtype), scale.astype(dtype), extent.astype(dtype)
    if not np.isfinite(extent + scale.sum()).all():
        refuse_non_finite(X, names, live)
        check_magnitudes(extent, scale)
    return Dense(centre, scale, extent, matrix)


def check_magnitudes(extent: np.ndarray, scale: np.ndarray) -> None:
    if not (np.isfinite(extent).all() and np.isfinite(scale).all()):
        raise ValueError(f"X holds values too large or too small for {scale.dtype}. Rescale its columns.")


@np.errstate(invalid="ignore", over="ignore")
def _fill(
    matrix: np.ndarray, X: np.ndarray, live: Any, centre: Any, scale: Any, intercept: bool, first: int, last: int
) -> np.ndarray:
    """Write some rows of the design. Returns the largest size in each column, which a NaN or inf survives."""
    width = matrix.shape[1]
    step = max(1, min(_CACHE_ENTRIES // width, (last - first + 3) // 4))
    # Chunks stay in the cache. Whole blocks as operands give NumPy one long loop, not a short one per row.
    shifts, factors, extents, scratch = np.zeros((4, step, width))
    shifts[:, :-1], factors[:, :-1] = centre, 1 / scale
    shifts[:, -1], factors[:, -1] = -1, intercept
    for start in range(first, last, step):
        size = min(step, last - start)
        part, chunk = slice(start, start + size), scratch[:size]
        chunk[:, width - 1 - X.shape[1] : -1] = X[part]
        chunk[:, -1] = 0
        chunk -= shifts[:size]
        if live is not None:
            chunk[~live[part]] = 0
        np.multiply(chunk, factors[:size], out=matrix[part])
        np.maximum(extents[:size], np.abs(chunk, out=chunk), out=extents[:size])
    return extents.max(0) * factors[0]


def refuse_non_finite(X: np.ndarray, names: Names | None, live: Any = None) -> None:
    bad = ~np.isfinite(X) if live is None else ~np.isfinite(X) & live[:, None]
    if bad.any():
        row, column = divmod(int(bad.argmax()), X.shape[1])
        raise ValueError(non_finite_message(X[row, column], row, column, names, bad.sum()))


def non_finite_message(value: float, row: Any, column: Any, names: Names | None = None, count: Any = None) -> str:
    what = "a missing value (NaN)" if np.isnan(value) else "an infinite value"
    column = column if names is None else repr(names[column])
    total = "" if count is None else f" ({count:,} such in all)"
    return f"X must be finite, but it has {what} at row {row}, column {column}{total}."


def _aligned(shape: tuple[int, int], dtype: Any) -> np.ndarray:
    """JAX adopts a buffer that is aligned to 64 bytes, where it would slowly copy any other."""
    size = shape[0] * shape[1] * np.dtype(dtype).itemsize
    raw = np.empty(size + 64, np.uint8)
    skip = -raw.__array_interface__["data"][0] % 64
    return raw[skip : skip + size].view(dtype).reshape(shape)
