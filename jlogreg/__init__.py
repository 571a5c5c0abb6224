"""Logistic regression and its relatives in JAX: any loss you can write, fast, and never silently wrong."""

from jlogreg import datasets, links, losses, penalties, plot, solvers
from jlogreg.files import load, save
from jlogreg.solvers.status import Status
from jlogreg.verbs.fitting import fit, path, trace
from jlogreg.verbs.grid import grid
from jlogreg.verbs.objective import objective
from jlogreg.verbs.report import ConvergenceError, ConvergenceWarning
from jlogreg.verbs.result import Fit

__all__ = [
    "ConvergenceError",
    "ConvergenceWarning",
    "Fit",
    "Status",
    "datasets",
    "fit",
    "grid",
    "links",
    "load",
    "losses",
    "objective",
    "path",
    "penalties",
    "plot",
    "save",
    "solvers",
    "trace",
]
