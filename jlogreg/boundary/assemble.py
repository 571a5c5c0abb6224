"""Everything that a verb is given, as a `Problem` and the facts that its result must remember."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple, cast

import jax
import numpy as np

from jlogreg import links, losses, penalties
from jlogreg._compiled.cache import refuse_forked_child
from jlogreg._named import Features
from jlogreg.boundary import features, frames, functions, padding, sharding, sharing
from jlogreg.boundary.arrays import Rules, as_numbers, namespace
from jlogreg.boundary.keywords import Model, check_count
from jlogreg.boundary.labels import Classes, check_ordered
from jlogreg.boundary.penalty import read_bounds, read_penalty
from jlogreg.boundary.precision import Call
from jlogreg.boundary.rows import Rows, read_offset, read_row_data, read_rows
from jlogreg.boundary.sparse import build_sparse
from jlogreg.boundary.stream import Stream
from jlogreg.links import Link
from jlogreg.problem.dense import Dense
from jlogreg.problem.design import Design
from jlogreg.problem.objective import Problem
from jlogreg.problem.ordinal import Thresholds
from jlogreg.solvers.convergence.tolerances import default_tol
from jlogreg.solvers.interface import Method, Solver
from jlogreg.solvers.strategy import forced_choices


@dataclass(frozen=True)
class Schema:
    """What a model's numbers mean."""

    classes: Classes
    encoding: frames.Encoding | None  # None unless X was a frame.
    multiclass: str  # "binary" for two classes.
    has_offset: bool

    @property
    def feature_names(self) -> frames.Names | None:
        return None if self.encoding is None else self.encoding.names

    @property
    def class_axis(self) -> tuple[int, ...]:
        """The leading axis of `coef`."""
        return (len(self.classes.values),) if self.multiclass in ("softmax", "ovr") else ()

    @property
    def intercept_shape(self) -> tuple[int, ...]:
        return (len(self.classes.values) - 1,) if self.multiclass == "ordinal" else self.class_axis


def features_of(encoding: frames.Encoding | None, count: int) -> Features:
    return Features(range(count), range(count)) if encoding is None else encoding.features


class Task(NamedTuple):
    problem: Problem
    schema: Schema
    link: Link
    absent: list[Any]
    n_rows: int  # Before padding.
    shared: Problem  # The form in which it is solved: see `sharing`.

    def padded(self, parameters: tuple[Any, Any]) -> tuple[Any, Any]:
        """`(coef, intercept)` for the shared form."""
        coef, spare = parameters[0], self.shared.design.features - self.problem.design.features
        if not spare:
            return parameters
        return np.concatenate([np.zeros((*coef.shape[:-1], spare), coef.dtype), coef], -1), parameters[1]

    def trimmed(self, coef: Any) -> Any:
        """The inverse, for `coef`."""
        spare = self.shared.design.features - self.problem.design.features
        return coef[..., spare:].copy() if spare else coef


def read_task(X: Any, y: Any, model: Model, call: Call, drop_first: bool = False) -> Task:
    data = read_data(X, y, model, call, drop_first, sharing.can_pad_columns(model))
    task = with_functions(data, model, call)
    if call.plain and sharing.is_ours(model) and task.problem.design.storage in ("dense", "sparse"):
        return task._replace(shared=sharing.shared_form(task.problem, data.shared.design))
    return task


def read_data(X: Any, y: Any, model: Model, call: Call, drop_first: bool = False, pad_columns: bool = False) -> Task:
    """The task with its data in place, and the default loss and penalty. `drop_first` makes reference levels."""
    refuse_forked_child()
    extras = {f"row_data{jax.tree_util.keystr(key)}": leaf for key, leaf in jax.tree.leaves_with_path(model.row_data)}
    frames.check_aligned(X=X, y=y, sample_weight=model.sample_weight, offset=model.offset, **extras)
    sharded = sharding.is_sharded(X)
    if sharded:
        by_row = {name: sharding.gathered(getattr(model, name)) for name in ("sample_weight", "offset", "row_data")}
        X, y, model = sharding.on_auto_mesh(X), sharding.gathered(y), replace(model, **by_row)
    in_place = sharded or isinstance(X, Stream)
    X = X if in_place else frames.read_table(X)
    count, rules, dtype = X.shape[0], Rules(), call.dtype
    if count == 0:
        raise ValueError("X is empty: it has no rows.")
    if X.shape[1:] == (0,) and not model.fit_intercept:
        raise ValueError("X has no columns and fit_intercept is False, so there is nothing to fit.")
    rows = read_rows(y, count, model, dtype, rules)
    intercept, encoding = bool(model.fit_intercept), X.encoding if isinstance(X, Stream) else None
    table = X
    if not in_place:
        X, encoding = frames.read_features(
            X, live=rows.live, settled=rows.settled, drop_first=drop_first, intercept=intercept
        )
    names, binary = None if encoding is None else encoding.names, len(rows.classes) == 2
    targets = rows.targets[1:] if binary else rows.targets
    # A score term sees every row, whatever its weight, and no others.
    rows = rows if model.score_term is None else rows._replace(live=None)
    length, width = count, X.shape[1] + 1
    if call.plain and model.score_term is None and not in_place:
        dense = padding.padded_shape(count, width, len(targets))
        length, width = (padding.padded_length(count), width) if frames.is_sparse(X) else dense
        width = width if pad_columns else X.shape[1] + 1
    ordinal, offset = not binary and model.multiclass == "ordinal", None
    if model.offset is not None:
        offset = frames.by_class(model.offset, rows.classes)
        offset = read_offset(offset, count, 1 if ordinal else len(targets), rows.live, rules).astype(dtype)
        offset = -offset.repeat(len(targets) - 1, 0) if ordinal else offset
    row_data = None if model.row_data is None else read_row_data(model.row_data, count, rows.live, dtype, rules)
    padded = _build_design(X, names, rows, (length, width), intercept, call, rules)
    design = padded if padded.features == X.shape[1] else cast(Dense, padded).last(X.shape[1])
    resolution = np.zeros(padded.features, dtype)
    if model.standardize:
        resolution[padded.features - design.features :] = frames.resolution(table, encoding)
        design = replace(design, resolution=resolution[padded.features - design.features :])
    padded = replace(padded, resolution=resolution)
    if ordinal:
        _check_ordinal(y, model, rows, rules)
        design, padded = (Thresholds.over(one, len(targets) - 1) for one in (design, padded))
    coef_shape = (len(targets),) * (not binary and model.multiclass == "softmax") + (design.features,)
    bounds = read_bounds(model.bounds, features_of(encoding, design.features), coef_shape, dtype, rules)

    def pad(by_row: Any, axis: int, repeat: bool = True) -> Any:
        """Padding has weight 0, and repeats the last row so that the loss is defined on it."""
        if length == count:
            return by_row if namespace(by_row) is not np else by_row.copy()
        last = by_row.take([count - 1], axis)
        return np.concatenate([by_row, (last if repeat else 0 * last).repeat(length - count, axis)], axis)

    problem = Problem(
        design=design,
        targets=pad(targets, 1),
        weights=pad(rows.weights, 0, repeat=False),
        offset=None if offset is None else pad(offset, 1),
        row_data=None if row_data is None else jax.tree.map(lambda leaf: pad(leaf, 0), row_data),
        loss=losses.logistic,
        score_term=None,
        penalty=penalties.l2,
        valid=rules.valid,
        bounds=bounds,
        standardize=np.True_ if model.standardize else None,
        one_vs_rest=not binary and model.multiclass == "ovr",
    )
    schema = Schema(Classes.of(rows.classes), encoding, "binary" if binary else model.multiclass, offset is not None)
    problem = sharding.placed_like(X, problem) if sharded and call.plain else problem
    return Task(problem, schema, links.logit, rows.absent, count, replace(problem, design=padded))


def _build_design(X: Any, names: Any, rows: Rows, shape: Any, intercept: bool, call: Call, rules: Rules) -> Design:
    if isinstance(X, Stream):
        return X.survey(rows.weights, intercept, call.dtype)
    if sharding.is_sharded(X) and call.plain:
        return features.build_sharded(X, rows, intercept, call.dtype)
    if frames.is_sparse(X):
        return build_sparse(X, names, rows, shape[0], intercept, call.dtype, rules)
    return features.build_design(X, names, rows, shape, intercept, call.dtype, rules)


def _check_ordinal(y: Any, model: Model, rows: Rows, rules: Rules) -> None:
    if not model.fit_intercept:
        raise ValueError("An ordinal model needs fit_intercept=True: its intercepts are the thresholds.")
    if model.classes is None:
        check_ordered(y, rows.classes)
    rules.require(
        rows.targets @ rows.weights > 0,
        f"An ordinal model needs a row of positive weight in every class. Leave {rows.absent} out of classes=.",
    )


def with_functions(task: Task, model: Model, call: Call) -> Task:
    problem, dtype = task.problem, call.dtype
    scores, classes = (1, 1) if problem.one_vs_rest else (problem.n_scores, len(problem.targets))
    loss, link = functions.read_loss(model, scores, classes, problem.row_data, call)
    shape = (scores,) * (problem.softmax and not problem.one_vs_rest) + (problem.design.features,)
    named = features_of(task.schema.encoding, problem.design.features)
    penalty = read_penalty(model.penalty, named, shape, problem.bounds is not None, dtype)
    score_term = functions.read_score_term(model.score_term, problem.design.shape[0], scores, dtype)
    problem = replace(
        problem,
        loss=loss,
        penalty=penalty,
        score_term=score_term,
        extended_loss=functions.read_extension(model, dtype) if classes == 1 else None,
        finite_at_zero=loss.builtin and score_term is None and not (link.name == "linear" and not loss.convex),
    )
    problem = replace(problem, valid=problem.valid & functions.check_label_coding(problem, call))
    return task._replace(problem=problem, shared=problem, link=link)


def check_solver(solver: Solver, problem: Problem) -> None:
    if solver._needs_smooth and not problem.smooth:
        what = "a nonsmooth penalty such as L1" if problem.bounds is None else "bounds"
        raise ValueError(
            f"This solver (optax, or normalised steps) takes no proximal steps, so it cannot honour {what}. "
            "Use the default Newton solver, or jl.solvers.gradient_descent()."
        )


def read_method(model: Model, dtype: Any) -> Method:
    solver = functions.read_solver(model.solver, dtype)
    tol = np.asarray(default_tol(dtype)) if model.tol is None else as_numbers("tol", model.tol)
    if tol.ndim or (namespace(tol) is np and not 0 < tol < 1):
        raise ValueError(f"tol must be one number between 0 and 1, but it is {model.tol!r}.")
    most: Any = solver.default_max_iter if model.max_iter is None else model.max_iter
    if namespace(most) is np:
        most = np.asarray(min(check_count("max_iter", np.asarray(most)[()], 0), 2**30))
    return Method(solver, tol.astype(dtype), most.astype(np.int32), forced_choices())


def read_C(name: str, C: Any, ndim: int, dtype: Any) -> Any:
    """Positive numbers. A traced one that is not fails its own fit later."""
    array = as_numbers(name, C)
    if array.ndim != ndim or array.size == 0:
        wanted = "one number; for several, use jl.path" if ndim == 0 else "a count, or a 1-D array of at least one C"
        raise ValueError(f"{name} must be {wanted}. Its shape is {array.shape}.")
    if namespace(array) is np and not (array > 0).all():
        raise ValueError(f"C must be positive (inf for no penalty), but {name} holds {array[~(array > 0)].flat[0]}.")
    return array.astype(dtype)


def is_unpenalised(Cs: Any) -> bool:
    """Whether every C is known to be inf. Nothing then holds the levels of a column apart, so one is the reference."""
    return isinstance(Cs, np.ndarray | np.generic) and bool(np.all(Cs == np.inf))


def read_start(init: Any, schema: Schema, features: int, dtype: Any) -> tuple[Any, Any] | None:
    """`init` as `(coef, intercept)`."""
    if init is None:
        return None
    if hasattr(init, "schema"):
        if init.schema.classes.values != schema.classes.values:
            raise ValueError(
                f"init was fitted on the classes {init.classes.tolist()}, not {list(schema.classes.values)}."
            )
        init = recoded(init.coef, init.intercept, init.schema, schema)
    if not isinstance(init, tuple | list) or len(init) != 2:
        raise TypeError("init must be a Fit or a pair (coef, intercept).")
    coef, intercept = read_parameters("init", *init, schema=schema, features=features, dtype=dtype)
    if namespace(coef, intercept) is np and not np.isfinite(coef.sum() + intercept.sum()):
        raise ValueError("init must be finite.")
    if schema.multiclass == "ordinal" and namespace(intercept) is np and (np.diff(intercept) <= 0).any():
        raise ValueError("The intercepts in init are an ordinal model's thresholds, so they must ascend.")
    return coef, intercept


def recoded(coef: Any, intercept: Any, old: Schema, new: Schema) -> tuple[Any, Any]:
    """The same model, with the columns in another order or other reference levels. Other columns go by position."""
    if old.encoding is None or new.encoding is None:
        return coef, intercept
    theirs = {column.name: column for column in old.encoding.columns}
    if {c.name: {*(c.levels or ())} for c in new.encoding.columns} != {
        n: {*(c.levels or ())} for n, c in theirs.items()
    }:
        return coef, intercept
    xp, place = namespace(coef), {name: j for j, name in enumerate(old.encoding.names)}
    effects = xp.concatenate([coef, xp.zeros((*coef.shape[:-1], 1), coef.dtype)], -1)  # The last is a reference's.
    parts = [effects[..., :0]]
    for column in new.encoding.columns:
        every = effects[..., np.array([place.get(name, -1) for name in column._replace(dropped=0).names], int)]
        reference = every[..., : column.dropped].sum(-1)
        parts.append(every[..., column.dropped :] - reference[..., None])
        intercept = intercept + (-reference if new.multiclass == "ordinal" else reference)
    return xp.concatenate(parts, -1), intercept


def read_parameters(name: str, *parts: Any, schema: Schema, features: int, dtype: Any) -> tuple[Any, Any]:
    parts = features_of(schema.encoding, features).values(name, parts[0], None), parts[1]
    coef, intercept = (as_numbers(name, part).astype(dtype) for part in parts)
    if coef.shape != (*schema.class_axis, features) or intercept.shape not in ((), schema.intercept_shape):
        wanted = (*schema.class_axis, features), schema.intercept_shape
        raise ValueError(f"{name} must have the shapes {wanted}, but it has {(coef.shape, intercept.shape)}.")
    return coef, namespace(intercept).broadcast_to(intercept, schema.intercept_shape)
