"""`infer`: estimates with their standard errors, intervals and tests."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from jax.typing import ArrayLike
lazy from scipy import special

from jlogreg.boundary import frames
from jlogreg.boundary.assemble import Task, read_C, read_start, read_task
from jlogreg.boundary.keywords import read_keywords, takes_model
from jlogreg.boundary.precision import call_in
from jlogreg.boundary.types import PerRow, Table
from jlogreg.verbs.inference.comparison import Span
from jlogreg.verbs.inference.covariance import covariance
from jlogreg.verbs.inference.estimation import Study
from jlogreg.verbs.inference.firth import Firth
from jlogreg.verbs.inference.prediction import ScoreErrors, critical_value
from jlogreg.verbs.inference.profile import profile_reach
from jlogreg.verbs.inference.request import Request, read_request
from jlogreg.verbs.inference.result import Inference
from jlogreg.verbs.inference.separation import listed
from jlogreg.verbs.inference.surface import Surface
from jlogreg.verbs.results import display, summary
from jlogreg.verbs.results.fit import Fit


@takes_model
def infer(
    X: Table,
    y: PerRow,
    *,
    C: ArrayLike = np.inf,
    cov: str | None = None,
    clusters: PerRow | None = None,
    intervals: str = "wald",
    firth: bool = False,
    level: float = 0.95,
    init: Fit | tuple[ArrayLike, ArrayLike] | None = None,
    **model: Any,
) -> Inference:
    """Fit, by default with no penalty, and give each term a standard error, a p-value and an interval.

    A categorical column loses its first level. `tol` defaults to 1e-13, and the work is in float64 whatever `dtype`.

    Args:
        X, y, C, init: As in `fit`.
        cov: "hessian" (observed information), "fisher" (expected), "sandwich", or "cr2": the sandwich with a
            small-sample correction. By default it is "cr2" with `clusters`, and "sandwich" with sampling weights, class
            weights or a loss that is not a library likelihood.
        clusters: `(n,)` ids of rows that are not independent.
        intervals: "wald" or "profile".
        firth: Whether to reduce bias, which also gives finite estimates on separated data.
        level: Of the intervals.

    Returns:
        An `Inference`, with an entry for each term: the intercept or thresholds, then the features.

    Raises:
        ValueError, TypeError: On bad input, collinear columns, separated classes, or a penalty that selects.
        ConvergenceError: If there is no verified estimate.

    References:
        Firth (1993), Bias reduction of maximum likelihood estimates, Biometrika 80. Bell and McCaffrey (2002), Bias
        reduction in standard errors for linear regression with multi-stage samples, Survey Methodology 28.

    >>> table = infer([[0], [0], [1], [1]], [0, 1, 0, 1], sample_weight=[30, 10, 20, 20])
    >>> table.odds_ratios().estimate.round(3).tolist(), table.se.round(3).tolist()
    ([0.333, 3.0], [0.365, 0.483])
    """
    keywords = read_keywords(model)
    keywords = replace(keywords, tol=1e-13 if keywords.tol is None else keywords.tol)
    critical_value(level)
    with call_in(keywords.dtype), call_in() as call:
        if not call.plain:
            raise TypeError("infer needs known data: call it outside jit, grad and vmap.")
        frames.check_aligned(X=X, y=y, clusters=clusters)
        C, task = read_C("C", C, 0, call.dtype), read_task(X, y, keywords, call, drop_first=True)
        request = read_request(task, keywords, task.n_rows, C, cov, clusters, intervals, firth, float(level))
        study = Study.of(task, keywords, C)
        objective = study.firth(request.unit) if firth else study.surface
        _check_supported(study, request, objective)
        start = read_start(init, task.schema, task.problem.design.features, call.dtype)
        solve = partial(study.firth_solution, objective) if isinstance(objective, Firth) else study.minimum
        fit, beta = solve(start, call)
        _check_inside_bounds(task, fit)
        return _tabulate(study, request, objective, fit, beta)


def _check_supported(study: Study, request: Request, objective: Surface | Firth) -> None:
    if (request.firth or request.cov == "fisher") and not study.surface.is_likelihood(study.start()):
        asked = "firth=True" if request.firth else "cov='fisher'"
        raise ValueError(f"{asked} needs a loss that is a negative log-likelihood, and this loss is not one.")
    if isinstance(objective, Firth) and request.intervals == "profile" and not objective.canonical:
        raise ValueError(
            "intervals='profile' needs a penalised likelihood, and Firth's adjustment is one only for the library's "
            "binary and softmax logit. Use intervals='wald'."
        )
    if request.firth and request.robust and (found := study.separation()):
        raise ValueError(
            f"{found.message} Those rows have no residuals for the sandwich to measure, so its errors would be far "
            "too small, even with firth=True. Merge or drop those features, or if the rows are independent and "
            "the objective is their likelihood, pass cov='hessian'."
        )


def _check_inside_bounds(task: Task, fit: Fit) -> None:
    if task.problem.bounds is not None:
        lower, upper = task.problem.bounds
        held = np.flatnonzero(np.atleast_2d((fit.coef <= lower) | (fit.coef >= upper)).any(0))
        if len(held):
            labels = display.feature_labels(fit.schema, fit.coef.shape[-1])
            raise ValueError(
                f"The bounds hold the weights of {listed([labels[j] for j in held])}. An estimate at a bound is not "
                "normally distributed, so no valid error or interval exists. Drop the bounds, or see how often they "
                "hold with jl.bootstrap."
            )


def _tabulate(study: Study, request: Request, objective: Surface | Firth, fit: Fit, beta: np.ndarray) -> Inference:
    surface, coordinates, intercept = study.surface, study.surface.coordinates, bool(study.model.fit_intercept)
    names = tuple(summary.estimates_by_term(fit)[0][0 if intercept else 1 :])
    estimate = _terms(fit, np.atleast_2d(fit.coef), np.atleast_1d(fit.intercept), intercept)
    terms = _terms(fit, *coordinates.to_user(np.eye(len(beta))), intercept).reshape(len(beta), -1).T
    rows = surface.rows(beta, curved=True)
    found = covariance(study, request, rows, beta, terms)
    notes = request.notes + _unmeasured_note(request, np.resize(names, len(terms)), found.measured)
    root, errors = found.root, np.where(found.measured[:, None], terms @ found.root, np.nan)
    se = np.hypot.reduce(errors, axis=1, initial=0).reshape(estimate.shape)
    dof = None if found.dof is None else np.where(found.measured, found.dof, np.nan).reshape(se.shape)
    quantile = critical_value(request.level, dof)
    reach = np.multiply.outer(quantile, [-1, 1])
    if request.intervals == "profile":
        reach = profile_reach(objective, beta, root, terms / se.reshape(-1, 1), quantile, study.model.progress)
        reach = reach.reshape(*se.shape, 2)

    log_likelihood = -rows.losses @ surface.weights if surface.is_likelihood(beta) else np.nan
    saturated = special.xlogy(surface.shares, surface.shares).sum(0) @ surface.weights
    comparable = not (request.robust or request.firth or surface.penalised or np.isnan(log_likelihood))
    with np.errstate(invalid="ignore", over="ignore"):
        statistic, cov = -abs(estimate / se), errors @ errors.T
    p = 2 * (special.ndtr(statistic) if dof is None else special.stdtr(dof, statistic))
    return Inference(
        estimate=estimate,
        p=p,
        ci=estimate[..., None] + se[..., None] * reach,
        level=request.level,
        terms=names,
        notes=notes,
        fit=fit,
        se=se,
        cov=cov,
        log_likelihood=float(log_likelihood),
        deviance=float(np.maximum(2 * (saturated - log_likelihood), 0)),
        df=found.df,
        n=float(request.counts.sum()),
        cov_type=request.cov,
        intervals=request.intervals,
        firth=request.firth,
        _errors=ScoreErrors.of(coordinates, root),
        _span=Span.of(surface) if comparable else None,
        dof=dof,
        _unmeasured=None if found.unmeasured is None else ScoreErrors.of(coordinates, found.unmeasured),
        _leverage=found.leverage
        and (ScoreErrors.of(coordinates, found.leverage[0]), ScoreErrors.of(coordinates, found.leverage[1])),
    )


def _unmeasured_note(request: Request, names: np.ndarray, measured: np.ndarray) -> tuple[str, ...]:
    if measured.all():
        return ()
    unit = "row" if request.clusters is None else "cluster"
    note = (
        f"The sandwich cannot measure the errors of {listed(list(dict.fromkeys(names[~measured].tolist())))}: a {unit} "
        f"that bears on them is fitted exactly, as when a column marks a single {unit}. "
        f"It needs more {unit}s, or fewer columns."
    )
    if not measured.any():
        raise ValueError(note)
    return (note,)


def _terms(fit: Fit, coef: np.ndarray, levels: np.ndarray, intercept: bool) -> np.ndarray:
    """The table's entries, from weights and intercepts that have an axis over the scores, after any leading axes."""
    if fit.schema.multiclass != "softmax":
        return np.concatenate([levels if intercept else levels[..., :0], coef[..., 0, :]], axis=-1)
    by_class = np.concatenate([levels[..., None], coef], axis=-1) if intercept else coef
    return by_class[..., 1:, :] - by_class[..., :1, :]
