"""Dense linear algebra on known arrays. Their sizes change with every C and model, so it is not compiled."""

from typing import NamedTuple

import numpy as np
lazy from scipy.linalg import blas, lapack

_LEAST_PIVOT = 1e-12  # Of a matrix with a diagonal of 1. Less is rounding.


class Inverse(NamedTuple):
    root: np.ndarray  # (size, rank): `root @ root.T` is the inverse.
    log_determinant: float  # Of the matrix itself.


def partial_inverse(matrix: np.ndarray) -> Inverse:
    """Over as many parameters as are needed, by pivoted Cholesky. The rest, such as a duplicate column's, are held."""
    scale = np.where(matrix.diagonal() > 0, matrix.diagonal(), np.inf) ** -0.5
    factor, order, rank, _ = lapack.dpstrf(matrix * scale * scale[:, None], tol=_LEAST_PIVOT)
    root, kept = np.zeros((len(matrix), rank)), order[:rank] - 1
    if rank:
        root[kept] = scale[kept, None] * np.triu(lapack.dtrtri(factor[:rank, :rank])[0])
    return Inverse(root, 2 * np.log(factor.diagonal()[:rank] / scale[kept]).sum())


@np.errstate(over="ignore", invalid="ignore")
def inverse(matrix: np.ndarray) -> Inverse | None:
    """None unless the matrix is safely positive definite."""
    found = partial_inverse(matrix) if np.isfinite(matrix).all() else None
    return found if found is not None and found.root.shape[1] == len(matrix) else None


def inverse_root(matrix: np.ndarray) -> np.ndarray | None:
    return None if (found := inverse(matrix)) is None else found.root


def matmul(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """By SciPy's BLAS, like the inverses. Taking turns with NumPy's, their idle threads make both ten times slower."""
    # BLAS reads columns, so a matrix that is stored by row goes in as its own transpose.
    a, b = (matrix if matrix.flags.f_contiguous else matrix.T for matrix in (second.T, first.T))
    return blas.dgemm(1.0, a, b, trans_a=not second.T.flags.f_contiguous, trans_b=not first.T.flags.f_contiguous).T
