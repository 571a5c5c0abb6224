"""How small the Newton step must be at a point that counts as the optimum."""

import numpy as np

SCORE_TOLERANCE = 0.01  # The most that it may move a score.
WEIGHT_TOLERANCE = 1e-3  # The most that it may move a weight, as a share of the largest.


def default_tol(dtype: np.dtype) -> float:
    """The most that it may lower the objective, relatively."""
    return 1e-8 if dtype == np.float64 else 1e-5
