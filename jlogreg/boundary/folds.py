"""Which rows each fold of a cross-validation holds out."""

import numbers
import reprlib
from typing import Any, NamedTuple

import numpy as np

from jlogreg.boundary.keywords import check_count
from jlogreg.boundary.units import Units, numbered, read_ids

_MOST_DEALT = 2**22  # Copies of rows that are shuffled one by one.


class Fold(NamedTuple):
    id: Any
    rows: np.ndarray
    shares: np.ndarray  # How much of each of those rows is held out: less than 1 if its copies are in several folds.
    train: np.ndarray | None = None  # The rows that are trained on, with any repeats. By default, all the rest.

    def kept(self, count: int) -> np.ndarray:
        """The share of every row that is trained on."""
        if self.train is not None:
            return np.bincount(self.train, minlength=count).astype(float)
        shares = np.ones(count)
        shares[self.rows] -= self.shares
        return shares


def read_folds(folds: Any, groups: Any, units: Units, random: np.random.Generator) -> list[Fold]:
    """From a count, one id per row, or pairs of indexes. Every training part has every class."""
    groups = None if groups is None else read_ids("groups", groups, units.live)
    if isinstance(folds, numbers.Real):
        count = check_count("folds", folds, 2)
        found = _stratified(count, units, random) if groups is None else _grouped(count, groups, units, random)
    elif are_splits(folds):
        found = [_split(number, pair, groups, units) for number, pair in enumerate(folds)]
    elif isinstance(folds, str) or not hasattr(folds, "__len__"):
        error = ValueError if isinstance(folds, str) else TypeError
        raise error(
            "folds must be a count, one fold id per row, a list of (train, test) pairs, a splitter or 'approx_loo', "
            f"but it is {reprlib.repr(folds)}."
        )
    else:
        found = _given(read_ids("folds", folds, units.live), groups, units)
    rows_of_class = ((units.targets > 0) & units.live).sum(1)
    for fold in found:
        lost = _lost_classes(fold, units, rows_of_class)
        if lost.any():
            cure = "Spread that class over several folds" if groups is None else "That class needs several groups"
            raise ValueError(
                f"folds leaves no row of class {units.classes[lost].tolist()[0]!r} to train on when fold {fold.id!r} "
                f"is held out. {cure}, or give some of its rows the fold id -1, which is always trained on."
            )
    return found


def are_splits(folds: Any) -> bool:
    """Whether it is a list of `(train, test)` pairs."""
    first = folds[0] if isinstance(folds, list | tuple) and folds else None
    return isinstance(first, list | tuple) and len(first) == 2 and not np.isscalar(first[0])


def _lost_classes(fold: Fold, units: Units, rows_of_class: np.ndarray) -> np.ndarray:
    if fold.train is not None:
        return units.lost_classes(fold.kept(len(units.weights)))
    return ((units.targets[:, fold.rows[fold.shares == 1]] > 0).sum(1) == rows_of_class) & (rows_of_class > 0)


def _split(number: int, pair: Any, groups: np.ndarray | None, units: Units) -> Fold:
    count = len(units.weights)
    try:
        train, test = (np.arange(count)[np.asarray(part)] for part in pair)
    except (IndexError, TypeError, ValueError) as error:
        raise ValueError(
            f"Split {number} of folds must be two arrays that index the {count:,} rows: {error}"
        ) from error
    if train.ndim != 1 or test.ndim != 1:
        raise ValueError(f"Split {number} of folds must be two 1-D arrays of row numbers.")
    if len(both := np.intersect1d(train, test)):
        raise ValueError(f"Split {number} of folds both trains and tests on row {both[0]}.")
    live_train, test = (part[units.live[part]] for part in (train, test))
    if groups is not None and len(both := np.intersect1d(groups[live_train], groups[test])):
        raise ValueError(f"Split {number} of folds both trains and tests on the group {both.tolist()[0]!r}.")
    if not len(test):
        raise ValueError(f"Split {number} of folds tests on no row of positive weight.")
    return Fold(number, test, np.ones(len(test)), train)


def _stratified(count: int, units: Units, random: np.random.Generator) -> list[Fold]:
    """Shuffle each class and deal it out like cards. A row of frequency 3 is three cards."""
    rows = np.flatnonzero(units.live)
    copies = units.counts[rows].astype(np.int64) if units.whole else np.ones(len(rows), np.int64)
    of_class = (units.targets[:, rows] > 0) @ copies
    rarest = np.where(of_class > 0, of_class, np.inf).argmin()
    if count > of_class[rarest]:
        raise ValueError(
            f"folds is {count:,}, but the rarest class, {units.classes.tolist()[rarest]!r}, has only "
            f"{of_class[rarest]:,} rows, and every fold needs one. Use fewer folds, 'approx_loo', or a fold id per row."
            + " If sample_weight counts independent rows, pass weights='frequency'."
            * bool(units.sampling and units.weights.max() > 1)
        )
    if copies.sum() > max(_MOST_DEALT, len(rows)):
        # So many copies fall evenly by chance. Single ones are dealt, which keeps a rare class in every fold.
        dealt = np.where(copies > _MOST_DEALT // len(rows) + 1, 0, copies)
    else:
        dealt = copies
    cards = random.permutation(np.repeat(np.arange(len(rows)), dealt))
    cards = cards[numbered(units.targets[:, rows].argmax(0))[cards].argsort(kind="stable")]
    left, found = copies - dealt, []
    for fold in range(count):
        drawn = random.binomial(left, 1 / (count - fold)) if left.any() else 0
        held, left = np.bincount(cards[fold::count], minlength=len(rows)) + drawn, left - drawn
        some = np.flatnonzero(held)
        found.append(Fold(fold, rows[some], held[some] / copies[some]))
    return found


def _grouped(count: int, groups: np.ndarray, units: Units, random: np.random.Generator) -> list[Fold]:
    """From the largest group down, each joins the fold that has least of its classes."""
    index = numbered(groups)
    if index.max() + 1 < count:
        raise ValueError(f"folds is {count:,}, but groups has only {index.max() + 1:,} groups. Each fold needs one.")
    sizes = np.stack([np.bincount(index, units.counts * of_class) for of_class in units.targets], axis=1)
    shares = sizes / np.maximum(sizes.sum(0), np.finfo(float).tiny)
    shares += 1e-6 * shares.sum(1, keepdims=True)  # So that an empty fold beats one that merely lacks the class.
    order = random.permutation(len(shares))
    load, fold_of = np.zeros((count, shares.shape[1])), np.zeros(len(shares), int)
    for group in order[(-shares[order].sum(1).round(12)).argsort(kind="stable")]:
        fold_of[group] = (load @ shares[group]).astype(np.float32).argmin()  # Rounding must not break ties.
        load[fold_of[group]] += shares[group]
    return _by_id(fold_of[index], units.live)


def _given(ids: np.ndarray, groups: np.ndarray | None, units: Units) -> list[Fold]:
    held = units.live
    if ids.dtype.kind == "b":
        raise TypeError("folds holds booleans. To hold out the rows of a mask, pass np.where(mask, 0, -1).")
    if ids.dtype.kind in "iuf":
        wrong = (ids % 1 != 0) | (ids < -1)
        if wrong.any():
            raise ValueError(f"folds must hold whole numbers from -1 (always trained on) up, not {ids[wrong][0]}.")
        ids, held = ids.astype(np.int64), held & (ids != -1)
    if not held.any():
        raise ValueError("folds is -1 in every row of positive weight, so nothing is held out.")
    if groups is not None:
        _, first, index = np.unique(groups, return_index=True, return_inverse=True)
        astray = ids != ids[first[index]]
        if astray.any():
            raise ValueError(
                f"folds splits the group {groups[astray].tolist()[0]!r} of groups. Pass a count as folds, to keep "
                "each group together."
            )
    return _by_id(ids, held)


def _by_id(ids: np.ndarray, held: np.ndarray) -> list[Fold]:
    rows = np.flatnonzero(held)
    rows = rows[ids[rows].argsort(kind="stable")]
    names, starts = np.unique(ids[rows], return_index=True)
    parts = zip(names.tolist(), np.split(rows, starts[1:]), strict=True)
    return [Fold(name, part, np.ones(len(part))) for name, part in parts]
