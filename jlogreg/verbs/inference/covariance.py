"""The covariance of the estimate: the inverse of the information, or a sandwich around the units' gradients."""

from typing import NamedTuple

import numpy as np

from jlogreg.boundary import limits
from jlogreg.verbs.inference.estimation import Study
from jlogreg.verbs.inference.leverage import Whitened, adjust, curvature_roots
from jlogreg.verbs.inference.prediction import UNMEASURED_SHARE
from jlogreg.verbs.inference.request import Request
from jlogreg.verbs.inference.surface import Rows, Surface


class Covariance(NamedTuple):
    """Matrices are factors of a covariance of `beta`, and vectors have an entry for each term."""

    root: np.ndarray
    df: float  # The effective number of parameters.
    measured: np.ndarray
    unmeasured: np.ndarray | None = None  # The model's own errors, in the directions that one unit alone decides.
    dof: np.ndarray | None = None
    leverage: tuple[np.ndarray, np.ndarray] | None = None  # See `prediction.Uncertainty`.


def covariance(study: Study, request: Request, rows: Rows, beta: np.ndarray, terms: np.ndarray) -> Covariance:
    """Row `i` of `terms` maps `beta` to term `i`."""
    surface = study.surface
    expected = request.cov == "fisher" or (request.cov == "cr2" and surface.is_likelihood(beta))
    outcomes = surface.outcomes(beta) if expected else None
    curvatures = rows.curvatures * surface.weights if outcomes is None else surface.expected_curvatures(outcomes)
    information, penalty = surface.coordinates.gram(curvatures), surface.penalty_hessian(beta)
    root = study.root_of_inverse(information + penalty)
    bread = root @ root.T
    df = float((bread * information).sum()) if surface.penalised else len(beta)
    if not request.robust:
        return Covariance(root, df, np.ones(len(terms), bool))

    # Leverage needs curvature that is positive in every row. `lift` maps a whitened gradient to its effect on `beta`.
    roots, whitening, lift = curvature_roots(curvatures), root, root
    if not (expected or surface.convex):
        working = surface.coordinates.gram(np.einsum("njk,nlk->jln", roots, roots)) + penalty
        whitening = study.root_of_inverse(working)
        lift = bread @ working @ whitening
    model, live = Whitened(surface.coordinates, roots, whitening), np.flatnonzero(surface.weights > 0)
    terms, dof, leverage = terms / abs(terms).max(1, keepdims=True), None, None
    if request.clusters is None:
        root = bread @ _row_meat_root(surface, rows, request)
    else:
        shape = int(request.clusters.max()) + 1, len(beta)
        limits.check_size("The clusters' gradients", shape, "Use fewer columns.")
        gradients = rows.slopes * surface.weights
        effects = surface.coordinates.rmatvec_by_group(gradients[:, live], live, request.clusters) @ bread
        if request.cov == "cr2":
            variances = np.ones(gradients.T.shape)
            if outcomes is not None and len(gradients) == 1:
                per_observation = request.counts / np.where(surface.weights > 0, surface.weights, 1)
                variances = np.maximum(outcomes.probabilities.prod(0) * per_observation, 1e-300)[:, None]
            found = adjust(model, live, request.clusters, model.residuals(gradients), variances, (terms @ lift).T)
            effects, dof = effects + found.corrections @ lift.T, found.dof
            leverage = lift, lift @ _matrix_root(found.concentration)
        root = np.linalg.qr(effects, mode="r").T

    alone = lift @ model.decided_alone(live, np.arange(len(live)) if request.clusters is None else request.clusters)
    variance, missing, whole = (((terms @ factor) ** 2).sum(1) for factor in (root, alone, lift))
    measured = missing <= UNMEASURED_SHARE * whole
    measured &= variance >= _rounding_variance(surface, rows, information, bread, request, terms)
    return Covariance(root, df, measured, alone if alone.size else None, dof, leverage)


def _row_meat_root(surface: Surface, rows: Rows, request: Request) -> np.ndarray:
    """A factor of the sum of the squares of the observations' gradients."""
    gradients = rows.slopes * _root_weights(surface, request)
    return _matrix_root(surface.coordinates.gram(gradients * gradients[:, None]))


def _matrix_root(matrix: np.ndarray) -> np.ndarray:
    scale = np.sqrt(np.where(matrix.diagonal() > 0, matrix.diagonal(), 1))
    sizes, axes = np.linalg.eigh(matrix / scale / scale[:, None])
    return scale[:, None] * axes * np.sqrt(np.maximum(sizes, 0))


def _rounding_variance(
    surface: Surface, rows: Rows, information: np.ndarray, bread: np.ndarray, request: Request, terms: np.ndarray
) -> np.ndarray:
    """The variance that each term would get from errors of 1e-6 in the scores. No more than that is no evidence."""
    bends = abs(np.trace(rows.curvatures))
    typical = ((bends * _root_weights(surface, request)) ** 2).sum() / (bends @ surface.weights)
    influence = terms @ bread
    return 1e-12 * typical * ((influence @ information) * influence).sum(1)


def _root_weights(surface: Surface, request: Request) -> np.ndarray:
    """A row of weight `w` that stands for `k` observations adds `k (w / k)^2` squared gradients to the meat."""
    return surface.weights / np.sqrt(np.where(request.counts > 0, request.counts, 1))
