"""What the verbs take."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from jax.typing import ArrayLike
lazy from narwhals.typing import IntoDataFrame, IntoSeries
lazy from scipy.sparse import sparray, spmatrix
lazy from sklearn.model_selection import BaseCrossValidator

type Table = ArrayLike | Sequence[Sequence[float]] | IntoDataFrame | sparray | spmatrix
type PerRow = ArrayLike | Sequence[Any] | IntoSeries | IntoDataFrame
type Grid = int | ArrayLike | Sequence[float]
type Result = np.ndarray | Any  # A tracer under a transformation. Naming that would make each caller narrow it.
type Splits = Iterable[tuple[ArrayLike, ArrayLike]] | BaseCrossValidator
