"""Whether the parts of a loaded result agree in their shapes and types. A file may have been altered."""

from typing import Any

import numpy as np

from jlogreg.boundary.assemble import Schema
from jlogreg.boundary.encoding import Column, Encoding
from jlogreg.boundary.labels import Classes
from jlogreg.links import Link
from jlogreg.solvers.status import Status
from jlogreg.verbs.bootstrap.result import Bootstrap
from jlogreg.verbs.cross_validation.result import CrossValidation
from jlogreg.verbs.inference.comparison import ChiSquared, Span
from jlogreg.verbs.inference.prediction import ProbabilityIntervals, ScoreErrors
from jlogreg.verbs.inference.request import COVARIANCES
from jlogreg.verbs.inference.result import Inference, OddsRatios
from jlogreg.verbs.inference.separation import Separation
from jlogreg.verbs.results.fit import Fit


def check(value: Any) -> None:
    """Raise `ValueError` unless they agree. Each part has been checked already, as it was built."""
    if not all(_CONDITIONS[type(value)](value)):
        raise ValueError(f"the parts of a {type(value).__name__} disagree")


def _are(kinds: str, shape: tuple[int, ...], *parts: Any) -> bool:
    """Whether each is a number or an array of that shape, with a dtype of one of those kinds."""
    plain = all(isinstance(part, np.ndarray | np.generic | int | float) for part in parts)
    return plain and all(np.shape(part) == shape and np.asarray(part).dtype.kind in kinds for part in parts)


def _texts(parts: Any) -> bool:
    return isinstance(parts, tuple) and all(isinstance(part, str) for part in parts)


def _features(schema: Schema, weights: np.ndarray) -> int:
    return weights.shape[-1] if schema.encoding is None else sum(column.width for column in schema.encoding.columns)


def _column(column: Column) -> Any:
    yield isinstance(column.levels, tuple | None) and column.dropped in (0, column.levels is not None)


def _encoding(encoding: Encoding) -> Any:
    yield all(isinstance(column, Column) for column in encoding.columns)


def _schema(schema: Schema) -> Any:
    yield isinstance(schema.classes, Classes) and isinstance(schema.encoding, Encoding | None)
    yield schema.multiclass in (("binary",) if len(schema.classes.values) == 2 else ("softmax", "ovr", "ordinal"))
    yield _are("b", (), schema.has_offset)


def _fit(fit: Fit) -> Any:
    schema, leading = fit.schema, fit.C.shape
    yield isinstance(schema, Schema) and isinstance(fit.link, Link)
    yield _are("f", leading, fit.C, fit.objective) and _are("i", leading, fit.status, fit.n_iter)
    yield _are("f", (*leading, *schema.class_axis, _features(schema, fit.coef)), fit.coef)
    yield _are("f", leading + schema.intercept_shape, fit.intercept)
    if any(part is not None for part in (fit.gap, fit.n_hessian_products, fit.n_factorizations)):
        yield _are("f", leading, fit.gap) and _are("i", leading, fit.n_hessian_products, fit.n_factorizations)
    yield np.isin(fit.status, list(Status)).all()


def _cross_validation(found: CrossValidation) -> Any:
    yield isinstance(found.path, Fit) and found.path.C.ndim == 1
    Cs, folds = found.path.C.shape, found.fold_ids.shape
    yield len(folds) == 1 and _are("f", folds + Cs, found.scores) and _are("b", folds + Cs, found.converged)
    yield _are("f", Cs, found.mean, found.standard_error, found.training)
    yield isinstance(found.metric, str) and _are("b", (), found.maximised, found.approximate, found.flat_edge)
    if (z := found.out_of_fold) is not None:
        yield _are("f", (*Cs, z.shape[1], *found.path.schema.intercept_shape), z)
    if found.refitted is not None or found.trusted is not None:
        yield _are("b", folds + Cs, found.refitted) and _are("b", Cs, found.trusted)


def _bootstrap(found: Bootstrap) -> Any:
    yield isinstance(found.fits, Fit) and isinstance(found.fit, Fit) and found.fits.schema == found.fit.schema
    yield found.fit.C.ndim < 2 and found.fits.coef.shape[1:] == found.fit.coef.shape
    yield found.unit in ("rows", "clusters") and _are("i", (), found.n_units) and found.n_units > 1
    yield _are("b", (), found.selects) and (found.subsample is None or 0 < found.subsample < 1)


def _table(table: Inference | OddsRatios) -> Any:
    yield isinstance(table.fit, Fit) and not table.fit.C.ndim and _texts(table.terms) and _texts(table.notes)
    schema, levels = table.fit.schema, len(table.terms) - table.fit.coef.shape[-1]
    yield levels in (schema.intercept_shape if schema.multiclass == "ordinal" else (0, 1))
    shape = (*(count - 1 for count in schema.class_axis), len(table.terms))
    yield _are("f", shape, table.estimate, table.p) and _are("f", (*shape, 2), table.ci) and 0 < table.level < 1


def _inference(table: Inference) -> Any:
    yield from _table(table)
    yield _are("f", table.estimate.shape, table.se) and _are("f", (table.estimate.size,) * 2, table.cov)
    yield table.dof is None or _are("f", table.estimate.shape, table.dof)
    yield _are("fi", (), table.log_likelihood, table.deviance, table.df, table.n) and _are("b", (), table.firth)
    yield table.cov_type in COVARIANCES and table.intervals in ("wald", "profile")
    yield isinstance(table._span, Span | None) and (table._leverage is None or len(table._leverage) == 2)
    for errors in table._errors, *(table._leverage or ()), *filter(None, [table._unmeasured]):
        yield isinstance(errors, ScoreErrors) and len(errors.levels) == table.fit.intercept.size
        yield errors.slopes.shape[:2] == np.atleast_2d(table.fit.coef).shape


def _score_errors(errors: ScoreErrors) -> Any:
    scores, features, count = errors.slopes.shape
    yield _are("f", (features,), errors.centre) and _are("f", (len(errors.levels), count), errors.levels)
    yield errors.slopes.dtype.kind == "f" and scores in (1, len(errors.levels))


def _span(span: Span) -> Any:
    yield isinstance(span.digest, str) and _are("f", (len(span.projection),), span.projection)
    yield span.offset is None or _are("f", (len(span.offset), len(span.projection)), span.offset)


def _probability_intervals(found: ProbabilityIntervals) -> Any:
    yield _are("f", (len(found.estimate), len(found.classes)), found.estimate, found.lower, found.upper)
    yield found.classes.ndim == 1 and 0 < found.level < 1


def _chi_squared(test: ChiSquared) -> Any:
    yield isinstance(test.name, str) and _are("f", (), test.statistic, test.dof) and _are("i", (), test.df)


def _separation(found: Separation) -> Any:
    schema = found.schema
    yield isinstance(schema, Schema) and _are("b", (), found.separated, found.complete)
    yield _are("f", (*schema.class_axis, _features(schema, found.direction)), found.direction)
    yield _are("f", schema.intercept_shape, found.intercept) and _are("b", (len(found.rows),), found.rows)


_CONDITIONS: dict[type, Any] = {
    Column: _column,
    Encoding: _encoding,
    Schema: _schema,
    Fit: _fit,
    CrossValidation: _cross_validation,
    Bootstrap: _bootstrap,
    OddsRatios: _table,
    Inference: _inference,
    ScoreErrors: _score_errors,
    Span: _span,
    ProbabilityIntervals: _probability_intervals,
    ChiSquared: _chi_squared,
    Separation: _separation,
}
