"""From y to targets: one row of probabilities for a binary model, or one row per class."""

import numbers
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from jlogreg.boundary import limits
from jlogreg.boundary.arrays import as_array, as_numbers, as_vector, first_row, namespace, traced
from jlogreg.boundary.encoding import check_spellings
from jlogreg.boundary.frames import by_class, label_categories

_PLAIN = str | numbers.Real | np.bool_
_MOST_GRADES = 100


@dataclass(frozen=True)
class Classes:
    """Labels in a form that can be part of a pytree's structure."""

    values: tuple[Any, ...]
    dtype: np.dtype[Any]

    @staticmethod
    def of(labels: np.ndarray) -> Classes:
        return Classes(tuple(labels.tolist()), labels.dtype)

    def array(self) -> np.ndarray:
        return np.array(self.values, self.dtype)


class Labels(NamedTuple):
    classes: np.ndarray
    targets: Any  # (K, n)


def read_labels(y: Any, classes: Any, rows: int, live: np.ndarray | None, dtype: Any, ordinal: bool = False) -> Labels:
    """`live` marks the rows that are known to count; the labels of the others are never read.

    Fractions are probabilities, unless they are in `classes` or the model is `ordinal`.
    """
    listed = [] if classes is None or traced(classes) or np.ndim(classes) != 1 else list(as_array("classes", classes))
    categories, y = label_categories(y), as_array("y", by_class(y, listed))
    order = None if categories is None else categories.levels
    if order is None and y.dtype == object and y.size and is_interval(y.flat[0]):
        order = sorted(set(filter(is_interval, y.flat)))
    # Labels of other kinds are matched by their text. Those of `pandas.cut` are then given back as they came.
    odd = [label for label in [*(order or ()), *filter(is_interval, listed)] if not isinstance(label, _PLAIN)]
    if not odd:
        return _read_plain(y, order, classes, rows, live, dtype, ordinal)
    texts = {label: str(label) for label in odd}

    def as_text(labels: Any) -> list[Any]:
        return [texts.get(label, label) for label in labels]

    y = np.array(as_text(y.ravel().tolist()), object) if y.dtype == object else y
    found = _read_plain(y, order and as_text(order), as_text(listed) or classes, rows, live, dtype, ordinal)
    if not all(map(is_interval, odd)):
        return found
    originals = {text: label for label, text in texts.items()}
    return found._replace(classes=np.array([originals.get(text, text) for text in found.classes.tolist()], object))


def check_ordered(y: Any, classes: np.ndarray) -> None:
    """Refuse an ordinal model whose classes are in alphabetical order only because nobody gave them another."""
    categories, labels = label_categories(y), classes.tolist()
    if classes.dtype.kind in "US" and labels == sorted(labels) and not (categories and categories.ordered):
        raise ValueError(
            f"An ordinal model needs the order of its classes, and y gives only the alphabet's: "
            f"{' < '.join(map(str, labels[:10]))}. List them from lowest to highest in classes=, make y an ordered "
            "categorical, or code them as numbers."
        )


def is_interval(label: Any) -> bool:
    """Whether it is a pandas interval of numbers."""
    return hasattr(label, "closed") and isinstance(getattr(label, "left", None), numbers.Real)


def _read_plain(y: Any, order: Any, classes: Any, rows: int, live: Any, dtype: Any, ordinal: bool) -> Labels:
    named = None if classes is None else _read_classes(classes)
    if y.ndim == 2 and y.shape[1] > 1 and len(y) == rows:
        return _from_probabilities(as_numbers("y", y), named, live, dtype)
    y = as_vector("y", y, rows)
    if namespace(y) is jnp:
        return _from_traced(y, named, dtype, ordinal)
    if live is not None:
        y = np.where(live, y, y[live.argmax()])
    y = plain_labels("y", y)
    if (
        y.dtype.kind == "f"
        and order is None
        and (y != np.floor(y)).any()
        and not (named is not None and np.isin(y, named).all())
        and not (ordinal and named is None and len(np.unique(y)) <= np.clip(rows / 2, 20, _MOST_GRADES))
    ):
        if ordinal and named is None:
            raise ValueError(
                f"y looks continuous: it has {len(np.unique(y)):,} values in {rows:,} rows. If each is a class of the "
                "ordinal model, list them in classes=. If they are probabilities, leave out multiclass."
            )
        if y.min() < 0 or y.max() > 1:
            raise ValueError(
                f"y looks continuous: it has fractions from {y.min():g} to {y.max():g}. "
                "It must hold class labels, or probabilities within [0, 1]."
            )
        return _from_positive_share(y.astype(dtype), named)
    seen, index = _distinct(y)
    if named is None and order is None and y.dtype.kind == "U":
        check_spellings("y", seen.tolist(), "If they are different classes, list them in classes=.")
    if named is None and order is not None:
        present = set(seen.tolist())
        named = plain_labels("y", np.array([level for level in order if level in present], object))
    elif named is not None:
        limits.check_classes(len(named), rows, named=True)
    if classes is None:
        limits.check_classes(len(seen), rows, named=False)
    if named is not None:
        position = {label: i for i, label in enumerate(named.tolist())}
        unknown = [label for label in seen.tolist() if label not in position]
        if unknown:
            raise ValueError(f"y has labels that are not in classes: {unknown[:10]}.")
        seen, index = named, np.array([position[label] for label in seen.tolist()])[index]
    return Labels(seen, (index == np.arange(len(seen), dtype=index.dtype)[:, None]).astype(dtype))


def _distinct(y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    if y.dtype.kind in "biuf":
        low, high = y.min(), y.max()
        is_high = y == high
        if low != high and (is_high | (y == low)).all():  # Much quicker than sorting.
            return np.array([low, high]), is_high.view(np.uint8)
    return np.unique(y, return_inverse=True)


def plain_labels(name: str, labels: np.ndarray) -> np.ndarray:
    """Refuse missing labels, and give an array of Python objects the dtype that they share."""
    if labels.dtype.kind in "OT":
        items = labels.tolist()
        kinds = set(map(type, items))
        if not all(issubclass(kind, str) for kind in kinds):
            real = [isinstance(item, numbers.Real | np.bool_) and item == item for item in items]
            text = [isinstance(item, str) for item in items]
            if not all(real):
                odd = ~(np.array(real) | text)
                if odd.any():
                    raise ValueError(
                        f"{name} has a missing or unusable label at row {first_row(odd)}: {items[first_row(odd)]!r}."
                    )
                word, number = items[text.index(True)], items[real.index(True)]
                raise TypeError(f"{name} mixes text and numbers, such as {word!r} and {number!r}.")
        labels = np.array(items)
    if labels.dtype.kind in "fV":
        labels = as_numbers(name, labels)
        if not np.isfinite(labels).all():
            raise ValueError(
                f"{name} must be finite, but it is missing (NaN) or infinite at row {first_row(~np.isfinite(labels))}."
            )
    if labels.dtype.kind not in "biufUS":
        raise TypeError(f"{name} must hold real numbers, booleans or strings, but its dtype is {labels.dtype}.")
    return labels


def _read_classes(classes: Any) -> np.ndarray:
    labels = as_array("classes", list(classes) if isinstance(classes, range) else classes)
    if namespace(labels) is jnp:
        raise TypeError("classes must be known, not traced: close over it instead of passing it through jit or vmap.")
    if labels.ndim != 1 or len(labels) < 2:
        raise ValueError(f"classes must list at least two labels in order, but it is {classes!r}.")
    labels = plain_labels("classes", labels)
    if len(np.unique(labels)) < len(labels):
        raise ValueError(f"classes lists a label twice: {labels.tolist()}.")
    return labels


def _from_positive_share(share: Any, named: np.ndarray | None) -> Labels:
    if named is not None and len(named) != 2:
        raise ValueError(
            f"y holds probabilities of one class, but classes lists {len(named)}. Pass one column per class."
        )
    return Labels(np.arange(2) if named is None else named, namespace(share).stack([1 - share, share]))


def _from_probabilities(y: Any, named: np.ndarray | None, live: np.ndarray | None, dtype: Any) -> Labels:
    count = y.shape[1]
    if named is not None and len(named) != count:
        raise ValueError(f"y has {count} columns, but classes lists {len(named)} labels.")
    limits.check_classes(count, len(y), named=True)
    targets = y.T.astype(dtype)
    return Labels(
        np.arange(count) if named is None else named,
        targets if live is None else namespace(y).where(live, targets, 1 / count),
    )


def _from_traced(y: Any, named: np.ndarray | None, dtype: Any, ordinal: bool) -> Labels:
    fractional = jnp.issubdtype(y.dtype, jnp.floating) and not ordinal
    named = np.arange(2) if ordinal and named is None else named
    if named is None or (len(named) == 2 and (named.dtype.kind in "USO" or (fractional and named.tolist() == [0, 1]))):
        return _from_positive_share(y.astype(dtype), named)
    if named.dtype.kind in "USO":
        return Labels(named, (y == np.arange(len(named))[:, None]).astype(dtype))
    labels = named.astype(y.dtype) if y.dtype.kind == "f" else named  # A label such as 0.1 is rounded like y.
    return Labels(named, (y == labels[:, None]).astype(dtype))
