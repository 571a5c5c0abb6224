"""What the verbs take. The aliases are strings, since SciPy is slow to import."""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
from jax.typing import ArrayLike

if TYPE_CHECKING:
    from narwhals.typing import IntoDataFrame, IntoSeries
    from scipy.sparse import sparray, spmatrix
    from sklearn.model_selection import BaseCrossValidator

Table: TypeAlias = "ArrayLike | Sequence[Sequence[float]] | IntoDataFrame | sparray | spmatrix"
PerRow: TypeAlias = "ArrayLike | Sequence[Any] | IntoSeries | IntoDataFrame"
Grid: TypeAlias = "int | ArrayLike | Sequence[float]"
Result: TypeAlias = "np.ndarray | Any"  # A tracer under a transformation. Naming that would make each caller narrow it.
Splits: TypeAlias = "Iterable[tuple[ArrayLike, ArrayLike]] | BaseCrossValidator"
