"""What `infer` is asked for: its defaults, the combinations that have no valid answer, and the caveats."""

from typing import Any, NamedTuple

import jax
import numpy as np

from jlogreg.boundary.assemble import Task
from jlogreg.boundary.keywords import Model, check_choice, check_flag
from jlogreg.boundary.units import numbered, read_ids, read_units

_FEW_CLUSTERS = 40
_SANDWICHES = ("sandwich", "cr2")
COVARIANCES = ("hessian", "fisher", *_SANDWICHES)


class Request(NamedTuple):
    cov: str
    intervals: str
    firth: bool
    level: float
    counts: np.ndarray  # How many observations each row stands for, padding included.
    clusters: np.ndarray | None  # From 0 up, for the rows of positive weight.
    unit: float  # The weight of a typical observation, which is 1 unless weights have no scale of their own.
    notes: tuple[str, ...]

    @property
    def robust(self) -> bool:
        return self.cov in _SANDWICHES


def read_request(
    task: Task, model: Model, count: int, C: Any, cov: Any, clusters: Any, intervals: Any, firth: Any, level: float
) -> Request:
    check_choice("intervals", intervals, ("wald", "profile"))
    check_flag("firth", firth)
    _check_model(task)
    units, penalised = read_units(task, count, model), bool(np.isfinite(C))
    reasons = {
        "clusters": clusters is not None,
        "sampling weights": units.sampling,
        "class weights": model.class_weight is not None,
        "a loss that is not a library likelihood": not task.problem.loss.is_likelihood,
    }
    reason = " and ".join(name for name, holds in reasons.items() if holds)
    cov = ("cr2" if clusters is not None else "sandwich" if reason else "hessian") if cov is None else cov
    check_choice("cov", cov, COVARIANCES)
    if cov == "cr2" and clusters is None:
        raise ValueError("cov='cr2' corrects for the leverage of clusters, so it needs clusters=.")
    if clusters is not None and cov not in _SANDWICHES:
        raise ValueError(f"clusters needs the sandwich, but cov={cov!r} would ignore them. Leave cov out.")
    if intervals == "profile" and cov in _SANDWICHES:
        why = f", which is the default with {reason}" if reason else ""
        raise ValueError(
            f"intervals='profile' takes the likelihood at its word, so it cannot go with the sandwich{why}. "
            "Use intervals='wald', or cov='hessian' if the objective is the true negative log-likelihood."
        )
    if firth and penalised:
        raise ValueError("firth=True is a penalty of its own, so C must be inf.")

    notes = []
    if clusters is not None:
        clusters = numbered(read_ids("clusters", clusters, units.live))[units.live]
        size = int(clusters.max()) + 1
        if size < 2:
            raise ValueError("clusters has a single cluster, which says nothing of how clusters vary. It needs many.")
        few = cov == "sandwich" and size < _FEW_CLUSTERS
        notes.append(f"{size:,} clusters." + " With so few, the intervals are too narrow: leave out cov." * few)
    if model.weights is None and units.sampling:
        notes.append("Fractional weights were read as sampling weights. If they count rows, pass weights='frequency'.")
    elif model.weights is None and clusters is None and (units.counts > 1).any():
        notes.append("Whole-number weights were read as counts of rows. For survey weights, pass weights='sampling'.")
    if reason and cov not in _SANDWICHES:
        notes.append(f"With {reason}, these errors hold only if the objective is the true negative log-likelihood.")
    if penalised:
        notes.append(_penalty_note(float(C), cov))
    if task.problem.bounds is not None:
        notes.append("No weight is at a bound. The intervals ignore the bounds, and are rough if they reach one.")
    if firth and intervals == "wald":
        notes.append("Near separation, Wald intervals and p-values are poor: prefer intervals='profile'.")
    weights = np.asarray(task.problem.weights)
    unit = weights.sum() / units.live.sum() if units.sampling else 1.0
    counts = np.pad(units.counts, (0, len(weights) - count))
    return Request(cov, intervals, bool(firth), level, counts, clusters, unit, tuple(notes))


def _check_model(task: Task) -> None:
    kinks = task.problem.penalty.nonsmooth
    if kinks is not None and (kinks.custom is not None or any(np.any(part) for part in jax.tree.leaves(kinks))):
        raise ValueError(
            "This penalty selects features, as L1 does, and no valid standard error or interval exists after "
            "selection. To see how stable the choice is, use the selection frequencies of "
            "jl.bootstrap(..., subsample=0.5). For intervals, select on some rows and call infer on the others."
        )
    if task.schema.multiclass == "ovr":
        raise ValueError(
            "multiclass='ovr' is several separate models. Use softmax, or call infer on y == label for each label."
        )
    if task.problem.score_term is not None:
        raise ValueError("score_term ties the rows together, so neither the Hessian nor the sandwich gives its errors.")


def _penalty_note(C: float, cov: str) -> str:
    meaning = (
        "show how the shrunken estimates vary from sample to sample"
        if cov in _SANDWICHES
        else "are approximate Bayesian credible intervals, with the penalty as the prior"
    )
    return (
        f"Penalised at C = {C:g}, so the estimates are biased. The intervals {meaning}; "
        "they need not cover the true weights, and the p-values are not exact tests."
    )
