"""Random shares of the rows: the resamples of a bootstrap."""

import numbers
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from jlogreg.boundary.units import Units, numbered, read_ids


class Scheme(NamedTuple):
    draw: Callable[[], np.ndarray]  # The next resample, as what multiplies each row's weight.
    subsample: float | None  # The fraction that is drawn, after rounding.
    unit: str
    size: int  # How many units there are.


def read_scheme(subsample: Any, clusters: Any, units: Units, random: np.random.Generator) -> Scheme:
    if clusters is None:
        index, counts = np.maximum(units.live.cumsum() - 1, 0), units.counts[units.live]
    else:
        index = numbered(read_ids("clusters", clusters, units.live))
        counts = np.ones(index.max() + 1)
        if len(counts) < 2:
            raise ValueError("clusters has a single cluster, so every resample would be the same. It needs several.")
    unit, size = "rows" if clusters is None else "clusters", round(counts.sum())
    if size < 2 or size < len(counts) / 10:
        raise ValueError(
            f"sample_weight counts observations, but adds up to {counts.sum():.3g} over {len(counts):,} rows. "
            "If each row is one observation, pass weights='sampling'."
        )
    drawn = size if subsample is None else _read_subsample(subsample, counts, unit)
    single, chances, whole = (counts == 1).all(), counts / counts.sum(), counts.astype(np.int64)

    def draw() -> np.ndarray:
        if single:
            times = np.bincount(random.choice(size, drawn, replace=subsample is None), minlength=size)
        elif subsample is None:
            times = random.multinomial(drawn, chances)
        else:
            times = random.multivariate_hypergeometric(whole, drawn)
        return (times * per_draw)[index]

    # Every resample weighs as much as the data, so a C is as strong a penalty on each.
    per_draw = counts.sum() / drawn / counts
    return Scheme(draw, None if subsample is None else drawn / size, unit, size)


def _read_subsample(subsample: Any, counts: np.ndarray, unit: str) -> int:
    if isinstance(subsample, bool) or not isinstance(subsample, numbers.Real):
        raise TypeError(f"subsample must be a fraction such as 0.5, but it is {subsample!r}.")
    if not 0 < float(subsample) < 1:
        raise ValueError(f"subsample must be a fraction between 0 and 1, but it is {subsample}.")
    if (counts % 1).any() or counts.sum() >= 1e9:
        raise ValueError(
            "subsample draws observations, so sample_weight must count them in whole numbers, under 1e9 in all. "
            "If each row is one observation, pass weights='sampling'."
        )
    drawn = round(float(subsample) * counts.sum())
    if not 0 < drawn < counts.sum():
        raise ValueError(f"subsample={subsample} keeps {drawn:,} of {counts.sum():,.0f} {unit}, not a part of them.")
    return drawn
