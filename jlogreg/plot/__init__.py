"""Pictures of fits. Each opens a pyplot figure unless given `ax=`, and returns the axes.

matplotlib is imported only when something is plotted.
"""

from jlogreg.plot.curves import links, losses
from jlogreg.plot.estimates import coefficients
from jlogreg.plot.predictions import calibration, roc
from jlogreg.plot.regions import decision_regions
from jlogreg.plot.traces import costs, iterates
from jlogreg.plot.validation import cross_validation
from jlogreg.plot.weights import path

__all__ = [
    "calibration",
    "coefficients",
    "costs",
    "cross_validation",
    "decision_regions",
    "iterates",
    "links",
    "losses",
    "path",
    "roc",
]
