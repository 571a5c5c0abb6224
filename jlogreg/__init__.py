"""Logistic regression and its relatives in JAX: any loss you can write, fast, and never silently wrong."""

import importlib

from jlogreg import datasets, links, losses, metrics, penalties, plot, solvers
from jlogreg.files import load, save
from jlogreg.solvers.status import Status
from jlogreg.verbs.bootstrap.result import Bootstrap
from jlogreg.verbs.bootstrap.verb import bootstrap
from jlogreg.verbs.cross_validation.result import CrossValidation, GridEdgeWarning
from jlogreg.verbs.cross_validation.verb import cross_validate
from jlogreg.verbs.fitting.grid import grid
from jlogreg.verbs.fitting.minibatch import fit_batches
from jlogreg.verbs.fitting.objective import objective
from jlogreg.verbs.fitting.verbs import fit, path, trace
from jlogreg.verbs.inference.result import Inference
from jlogreg.verbs.inference.separation import Separation, separation
from jlogreg.verbs.inference.verb import infer
from jlogreg.verbs.results.failures import ConvergenceError, ConvergenceWarning
from jlogreg.verbs.results.fit import Fit

__all__ = [
    "Bootstrap",
    "ConvergenceError",
    "ConvergenceWarning",
    "CrossValidation",
    "Fit",
    "GridEdgeWarning",
    "Inference",
    "Separation",
    "Status",
    "bootstrap",
    "cross_validate",
    "datasets",
    "fit",
    "fit_batches",
    "grid",
    "infer",
    "links",
    "load",
    "losses",
    "metrics",
    "objective",
    "path",
    "penalties",
    "plot",
    "save",
    "separation",
    "solvers",
    "trace",
]


def __getattr__(name: str) -> object:
    """`jl.sklearn` is imported on first use, since scikit-learn is optional and slow to import."""
    if name == "sklearn":
        return importlib.import_module("jlogreg.sklearn")
    raise AttributeError(f"module 'jlogreg' has no attribute {name!r}")
