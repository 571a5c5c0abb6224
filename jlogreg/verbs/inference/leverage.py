"""How far each cluster pulls the fit towards itself, and the sandwich that allows for it.

In whitened coordinates a cluster has the design `Z`, whose blocks `Z'Z` sum to the identity, and the Pearson residuals
`e`, so that its gradient is `Z'e`. Fitting shrinks those residuals by `I - ZZ'`. Bell and McCaffrey's CR2 undoes that:

    gradient = B'e,    B = V (V (I - ZZ') V)^(-1/2) Z

Any diagonal `V` makes it unbiased if the model holds. As in R's clubSandwich, it is the variance of each row's `y`
under a binary likelihood. Otherwise it is 1.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
lazy from scipy import sparse

from jlogreg.boundary import limits
from jlogreg.verbs.inference.coordinates import Coordinates

_WHOLE = 1 - 1e-8  # A leverage above this is 1: the unit alone decides that direction, and leaves no residual in it.
_LEAST_VARIANCE = 1e-5  # Of the largest in a cluster. `V` enters squared, so less would be lost to rounding.
_SMALL_CLUSTER = 64  # Up to this many residuals, or four for each parameter, an eigendecomposition is quicker.
_NODE_SPACING = 0.6  # In log t. The trapezoid rule's error is about exp(-pi^2 / spacing).


class Whitened(NamedTuple):
    """The rows of a model, with a root of each one's weighted curvature."""

    coordinates: Coordinates
    roots: np.ndarray  # (n, m, m), with orthogonal columns.
    whitening: np.ndarray  # A root of the inverse of the information that those add up to.

    def design(self, rows: np.ndarray) -> np.ndarray:
        """`Z`, as `(rows, m, parameters)`."""
        each = np.arange(len(rows))
        parts = [self.coordinates.rmatvec_by_group(root[:, rows], rows, each) for root in self.roots.T]
        return np.stack(parts, 1) @ self.whitening

    def residuals(self, gradients: np.ndarray) -> np.ndarray:
        """`e`, as `(n, m)`, from the weighted slopes `(m, n)`."""
        sizes = (self.roots**2).sum(1)
        return np.einsum("njk,jn->nk", self.roots, gradients) / np.where(sizes > 0, sizes, np.inf)

    def decided_alone(self, rows: np.ndarray, units: np.ndarray) -> np.ndarray:
        """The directions in which one unit has leverage 1, as columns. Row `rows[i]` belongs to `units[i]`."""
        variances = self.coordinates.score_covariance(self.whitening @ self.whitening.T)
        leverages = np.einsum("njk,jln,nlk->n", self.roots, variances, self.roots, optimize=True)[rows]
        found = [np.empty((0, len(self.whitening)))]
        for unit in np.flatnonzero(np.bincount(units, leverages) > _WHOLE):
            _, sizes, axes = np.linalg.svd(np.concatenate(self.design(rows[units == unit])), full_matrices=False)
            found.append(axes[sizes**2 > _WHOLE])
        return np.concatenate(found).T


def curvature_roots(curvatures: np.ndarray) -> np.ndarray:
    """`(n, m, m)` from `(m, m, n)`. Negative curvature is left out, and so is a shift that softmax cannot see."""
    sizes, axes = np.linalg.eigh(np.moveaxis(curvatures, -1, 0))
    return axes * np.sqrt(np.where(sizes > 1e-14 * abs(sizes).max(1, keepdims=True), sizes, 0))[:, None]


class Adjusted(NamedTuple):
    corrections: np.ndarray  # (clusters, parameters): `(B - Z)'e`.
    dof: np.ndarray  # Satterthwaite's degrees of freedom, for each contrast.
    concentration: np.ndarray  # The sum of `(Z'Z)^2`: one over the number of clusters, if they are all alike.


def adjust(
    model: Whitened, rows: np.ndarray, clusters: np.ndarray, e: np.ndarray, v: np.ndarray, contrasts: np.ndarray
) -> Adjusted:
    """CR2. `e` and `v` are `(n, m)`, and `contrasts` are columns in whitened coordinates."""
    size, scores = len(model.whitening), e.shape[1]
    limits.check_size("The small-sample correction", (3, len(rows) * scores, size), "Pass cov='sandwich'.")
    order = clusters.argsort(kind="stable")
    rows, lengths = rows[order], np.bincount(clusters) * scores
    Z, e, v, starts = model.design(rows).reshape(-1, size), e[rows].ravel(), v[rows].ravel(), lengths.cumsum() - lengths
    B, concentration = np.empty_like(Z), np.zeros((size, size))
    for index in _alike(starts, lengths, size):
        own, variances = Z[index], np.maximum(v[index] / v[index].max(1, keepdims=True), _LEAST_VARIANCE)
        if index.shape[1] <= max(_SMALL_CLUSTER, 4 * size):
            hat = own @ own.swapaxes(1, 2)
            concentration += np.concatenate(own).T @ np.concatenate(hat @ own)
            B[index] = _by_eigenvalues(own, hat, variances)
        else:
            blocks = np.concatenate(own.swapaxes(1, 2) @ own)
            concentration += blocks.T @ blocks
            B[index] = list(map(_by_quadrature, own, variances, strict=True))
    corrections = np.add.reduceat((B - Z) * e[:, None], starts)
    return Adjusted(corrections, np.array([_satterthwaite(Z, b, starts) for b in contrasts.T @ B.T]), concentration)


def _alike(starts: np.ndarray, lengths: np.ndarray, size: int) -> Iterator[np.ndarray]:
    """The positions of some clusters of one length, as `(clusters, length)`."""
    for length in np.unique(lengths):
        chosen, step = starts[lengths == length], max(1, limits.CHUNK_ENTRIES // (max(length, size) ** 2))
        for first in range(0, len(chosen), step):
            yield chosen[first : first + step, None] + np.arange(length)


def _by_eigenvalues(Z: np.ndarray, hat: np.ndarray, v: np.ndarray) -> np.ndarray:
    """`B` for a batch of clusters. Directions with no residual are left out, as by a pseudo-inverse."""
    suspect, lost = np.trace(hat, axis1=1, axis2=2) > _WHOLE, np.zeros(len(Z), int)
    lost[suspect] = (np.linalg.eigvalsh(hat[suspect]) > _WHOLE).sum(1)
    sizes, axes = np.linalg.eigh(v[:, :, None] * (np.eye(v.shape[1]) - hat) * v[:, None])
    kept = (np.arange(v.shape[1]) >= lost[:, None]) & (sizes > 0)
    return (v[:, :, None] * axes / np.sqrt(np.where(kept, sizes, np.inf))[:, None]) @ (axes.swapaxes(1, 2) @ Z)


def _by_quadrature(Z: np.ndarray, v: np.ndarray) -> np.ndarray:
    """`B` for one large cluster, at a cost that is linear in its rows.

    The matrix `G` under the root is diagonal plus low rank, so Woodbury's identity gives each term of
    `G^(-1/2) = 2 / pi * integral of (G + t^2)^-1 dt`. Its null space is filled in, and kept out of the product.
    """
    left, sizes, right = np.linalg.svd(Z, full_matrices=False)
    slack = np.where(sizes**2 > _WHOLE, np.inf, 1 - sizes**2)
    if (v == 1).all():
        return left * (sizes / np.sqrt(slack)) @ right
    null, target = np.linalg.qr(left[:, np.isinf(slack)] / v[:, None])[0], left * sizes
    factors, signs = np.c_[v[:, None] * target, null], np.diag(np.r_[-np.ones(len(sizes)), np.ones(null.shape[1])])
    target = target - null @ (null.T @ target)
    found = target / v[:, None]
    for t in np.exp(np.arange(np.log(1e-7 * v.min() * min(slack.min(), 1) ** 0.5), np.log(1e3), _NODE_SPACING)):
        damped = factors / (v**2 + t**2)[:, None]
        found -= damped @ np.linalg.solve(
            signs + factors.T @ damped, damped.T @ target * (2 / np.pi * _NODE_SPACING * t)
        )
    return v[:, None] * found @ right


@np.errstate(invalid="ignore")
def _satterthwaite(Z: np.ndarray, b: np.ndarray, starts: np.ndarray) -> float:
    """`trace(S)^2 / |S|^2`, where `S` is the covariance of the clusters' terms `b'e` if the model holds."""
    own, fitted = np.add.reduceat(b**2, starts), sparse.csr_array((b, np.arange(len(b)), np.r_[starts, len(b)])) @ Z
    shared, gram = (fitted**2).sum(1), fitted @ fitted.T if len(fitted) < Z.shape[1] else fitted.T @ fitted
    return (own - shared).sum() ** 2 / ((own * (own - 2 * shared)).sum() + (gram**2).sum())
