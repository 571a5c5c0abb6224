"""The sandwich covariance."""

import numpy as np

from jlogreg.boundary import limits
from jlogreg.verbs.inference.request import Request
from jlogreg.verbs.inference.surface import Rows, Surface


def sandwich_root(surface: Surface, rows: Rows, bread: np.ndarray, request: Request) -> np.ndarray:
    """A factor of `bread @ meat @ bread`, where the meat sums the squares of the units' gradients."""
    coordinates, live = surface.coordinates, np.flatnonzero(surface.weights > 0)
    if request.clusters is not None:
        limits.check_size(
            "The clusters' gradients", (int(request.clusters.max()) + 1, coordinates.size), "Use fewer columns."
        )
        sums = coordinates.pull_back_by_group((rows.slopes * surface.weights)[:, live], live, request.clusters)
        return bread @ np.linalg.qr(sums, mode="r").T
    gradients = rows.slopes * _root_weights(surface, request)
    meat = coordinates.gram(gradients * gradients[:, None])
    scale = np.sqrt(np.where(meat.diagonal() > 0, meat.diagonal(), 1))
    sizes, axes = np.linalg.eigh(meat / scale / scale[:, None])
    return bread @ (scale[:, None] * axes * np.sqrt(np.maximum(sizes, 0)))


def rounding_variance(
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
