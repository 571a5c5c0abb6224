"""The predicted class over the plane of two features."""

from collections.abc import Callable, Sequence
from typing import Any

import narwhals as nw
import numpy as np
lazy from matplotlib.axes import Axes

from jlogreg.boundary.arrays import as_array
from jlogreg.boundary.features import refuse_non_finite
from jlogreg.boundary.frames import Encoding, check_aligned, read_features
from jlogreg.boundary.labels import read_labels
from jlogreg.boundary.types import PerRow, Table
from jlogreg.plot._canvas import LITERAL, colours, legend, one_axes
from jlogreg.plot._inputs import read_names, read_result
from jlogreg.verbs.results.fit import Fit

_PIXELS = 400
_STRIPS = 10  # A wide feature map of all pixels at once would fill the memory.
_MARKERS = "os^vDP<>Xp"


def decision_regions(
    fit: Fit,
    X: Table,
    y: PerRow,
    *,
    held_out: PerRow | tuple[Table, PerRow] | None = None,
    feature_map: Callable[[Any], Any] | None = None,
    feature_names: Sequence[str] | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Colour the plane of two features by `fit.predict`, and draw the rows of `X` in the colours of `y`.

    Args:
        fit: One fit, without an offset.
        X, y: `(n, 2)` numbers, and their labels.
        held_out: Points to ring: a mask or row numbers of `X`, or further points as `(X_test, y_test)`.
        feature_map: Turns the two columns into those that the model was fitted on. It is given a frame if `X` is one.
        feature_names: Instead of the frame's, or of positions.
        ax: Where to draw, instead of a new figure.

    Returns:
        The axes.

    Raises:
        ValueError, TypeError: If two columns of numbers do not decide the predictions.

    >>> import jlogreg as jl
    >>> X, y = jl.datasets.iris().X[50:, 2:], jl.datasets.iris().y[50:]
    >>> ax = decision_regions(jl.fit(X, y), X, y)
    """
    fit = read_result("fit", fit, 0, "a single fit")
    if fit.schema.has_offset:
        raise ValueError("fit has an offset, so two features alone do not decide its predictions.")
    if feature_map is not None and not callable(feature_map):
        raise TypeError(f"feature_map must be a function of X, but it is {type(feature_map).__name__}.")
    if feature_map is None and fit.coef.shape[-1] != 2:
        raise ValueError(f"fit has {fit.coef.shape[-1]} features, not 2. Fit on two, or pass feature_map=.")
    points, classes, encoding = _read_points(fit, X, y, None if feature_map else fit.schema.encoding)
    columns = None if encoding is None else encoding.names
    names = read_names(feature_names, columns or (None if feature_map else fit.feature_names), 2)
    if isinstance(held_out, tuple | list) and len(held_out) == 2 and np.ndim(held_out[0]):
        try:
            more, more_classes, _ = _read_points(fit, held_out[0], held_out[1], encoding)
        except (TypeError, ValueError) as error:
            raise type(error)(f"In held_out: {error}") from error
        points, classes, ringed = np.vstack([points, more]), np.append(classes, more_classes), more
    else:
        ringed = points[_read_rows(held_out, len(points))]

    def predict(pixels: Any) -> np.ndarray:
        if feature_map is None:
            return fit.predict(pixels)
        if columns is not None:
            backend = nw.get_native_namespace(X)  # type: ignore[arg-type]
            pixels = nw.from_dict(dict(zip(columns, pixels.T, strict=True)), backend=backend).to_native()  # type: ignore[arg-type]
        mapped = feature_map(pixels)
        if np.shape(mapped)[:1] != (len(pixels),):
            raise ValueError(f"feature_map turned {len(pixels)} rows into the shape {np.shape(mapped)}.")
        try:
            return fit.predict(mapped)
        except (TypeError, ValueError) as error:
            raise type(error)(f"The fit cannot predict from what feature_map returns: {error}") from error

    span = np.ptp(points, axis=0)
    pad = np.where(span > 0, 0.08 * span, 1)
    low, high = points.min(0) - pad, points.max(0) + pad
    centres = low + (high - low) * (np.arange(_PIXELS)[:, None] + 0.5) / _PIXELS
    pixels = np.stack(np.meshgrid(*centres.T), axis=-1).reshape(_STRIPS, -1, 2)
    predicted = np.concatenate([predict(strip) for strip in pixels]).reshape(_PIXELS, _PIXELS)

    ax = one_axes(ax)
    _draw(ax, fit, predicted, (low[0], high[0], low[1], high[1]), points, classes, ringed)
    ax.set_xlabel(names[0], **LITERAL)
    ax.set_ylabel(names[1], **LITERAL)
    return ax


def _read_points(fit: Fit, X: Any, y: Any, expected: Encoding | None) -> tuple[np.ndarray, np.ndarray, Encoding | None]:
    """The points, the position of each one's class in `fit.classes`, and the columns of a frame."""
    check_aligned(X=X, y=y)
    points, encoding = read_features(X, expected, dense=True)
    if encoding is not None and not encoding.numeric:
        raise TypeError("X has a categorical column, but the plane needs two columns of numbers.")
    if points.shape[1] != 2 or not len(points):
        raise ValueError(f"X must have 2 columns and at least one row, but its shape is {points.shape}.")
    points = np.asarray(as_array("X", points), float)
    refuse_non_finite(points, None if encoding is None else encoding.names)
    return points, read_labels(y, fit.classes, len(points), None, float).targets.argmax(0), encoding


def _read_rows(held_out: Any, count: int) -> np.ndarray:
    rows = as_array("held_out", [] if held_out is None else held_out)
    if not rows.size:
        return np.zeros(0, int)
    if rows.ndim != 1 or rows.dtype.kind not in "biu":
        raise TypeError("held_out must be a boolean mask, row numbers of X, or a pair (X_test, y_test).")
    if rows.dtype.kind == "b" and len(rows) != count:
        raise ValueError(f"held_out is a mask of {len(rows)} rows, but X has {count}.")
    if rows.dtype.kind != "b" and not -count <= int(rows.min()) <= int(rows.max()) < count:
        raise ValueError(f"held_out has row numbers beyond the {count} rows of X.")
    if rows.dtype.kind != "b" and len(rows) == count > 2 and np.isin(rows, (0, 1)).all():
        raise ValueError("held_out holds only 0 and 1, which would be read as row numbers. Pass a boolean mask.")
    return rows


def _draw(
    ax: Axes, fit: Fit, predicted: np.ndarray, extent: Any, points: np.ndarray, classes: np.ndarray, ringed: np.ndarray
) -> None:
    image = np.zeros((*predicted.shape, 4))
    size = float(np.clip(6000 / len(points), 4, 26))
    handles, names = [], [str(name) for name in fit.classes.tolist()]
    for k, (label, colour) in enumerate(zip(fit.classes, colours(len(names)), strict=True)):
        image[predicted == label] = (*colour[:3], 0.22)
        marker, (across, up) = _MARKERS[k % len(_MARKERS)], points[classes == k].T
        handles.append(ax.scatter(across, up, size, color=colour, marker=marker, edgecolors="white", linewidths=0.4))
    if len(ringed):
        handles.append(ax.scatter(ringed[:, 0], ringed[:, 1], 4 * size, facecolors="none", edgecolors="k", lw=0.8))
        names.append("held out")
    ax.imshow(image, origin="lower", extent=extent, aspect="auto", interpolation="nearest")
    legend(ax, handles, names, loc="best", title=None if fit.converged else "not converged")
