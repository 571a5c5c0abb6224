"""`fit_batches`: an optax optimiser on minibatches, judged on all the rows like any other solver."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any

import jax
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jlogreg._compiled.cache import compiled
from jlogreg.boundary.assemble import check_solver, is_unpenalised, read_C, read_method, read_task
from jlogreg.boundary.keywords import check_count, check_flag, read_keywords, takes_model
from jlogreg.boundary.precision import call_in
from jlogreg.boundary.stream import Stream, open_stream
from jlogreg.boundary.types import PerRow, Table
from jlogreg.problem.dense import Dense
from jlogreg.problem.objective import Parameters, Problem
from jlogreg.problem.ordinal import Thresholds
from jlogreg.solvers.first_order import UpdateRule
from jlogreg.solvers.status import Status
from jlogreg.verbs.results.fit import Fit
from jlogreg.verbs.runtime.fits import fit_at
from jlogreg.verbs.runtime.progress import chunks
from jlogreg.verbs.runtime.stages import as_fit, reported

_ADVICE = " With minibatches: train for more epochs with a decaying rate, loosen tol, or pass finish=True."


@takes_model
def fit_batches(
    X: Table | Iterable[Any] | Callable[[], Iterable[Any]],
    y: PerRow | None = None,
    *,
    C: ArrayLike = 1.0,
    batch_size: int = 256,
    epochs: int = 10,
    seed: int = 0,
    finish: bool = False,
    **model: Any,
) -> Fit:
    """Fit by minibatches, with an optax optimiser as `solver`, without holding X in memory.

    The optimiser steps on the objective divided by the total weight, on standardised columns. The result then faces the
    usual test on all the rows.

    Args:
        X: A dense `(n, p)` array or memory-mapped file. Or, without `y`, it gives batches `(X, y)` or
            `(X, y, {"sample_weight": ...})` in the same order on each pass, and may be a function that does.
        y, C: As in `fit`.
        batch_size, epochs: The rows in a step, and the passes over all of them.
        seed: Shuffles an array in each epoch.
        finish: Whether to go on with Newton steps, a few passes each, to the verified optimum.

    Returns:
        A `Fit`.

    Raises:
        ValueError, TypeError: On bad or ambiguous input, naming the argument and the cause.

    >>> import optax
    >>> batches = [([[0.0], [3.0]], [0, 1]), ([[1.0], [2.0]], [0, 1])]
    >>> fit_batches(batches, solver=optax.adam(0.1), batch_size=2, finish=True).coef.round(2).tolist()
    [0.96]
    """
    keywords, size = read_keywords(model), check_count("batch_size", batch_size, 1)
    epochs, rng = check_count("epochs", epochs, 0), np.random.default_rng(check_count("seed", seed, 0))
    check_flag("finish", finish)
    with call_in(keywords.dtype) as call:
        rule = read_method(keywords, call.dtype).solver
        if not call.plain:
            raise TypeError("fit_batches reads its data from Python, so it cannot run under jit, grad or vmap.")
        if not isinstance(rule, UpdateRule) or rule.builtin:
            raise TypeError("fit_batches needs an optax optimiser, such as solver=optax.adam(1e-2).")
        if keywords.score_term is not None:
            raise ValueError("score_term sees all the scores at once, so it cannot be split into minibatches.")
        C = read_C("C", C, 0, call.dtype)
        stream, y, keywords = open_stream(X, y, keywords, is_unpenalised(C))
        task = read_task(stream, y, keywords, call)
        check_solver(rule, task.problem)
        start = _train(task.problem, stream, rule, C, min(size, stream.shape[0]), epochs, rng, keywords.progress)
        method = read_method(replace(keywords, solver=None, max_iter=keywords.max_iter if finish else 0), call.dtype)
        estimate = fit_at(task, method, C, start, show=keywords.progress)
        estimate.counts[0] += epochs * -(-stream.shape[0] // size)
        if not all(np.isfinite(np.asarray(part)).all() for part in start):
            estimate = estimate._replace(status=np.int32(Status.UNSTABLE))
        return reported(as_fit(estimate, C, task, call), task, call, _ADVICE)


def _train(
    problem: Problem,
    stream: Stream,
    rule: UpdateRule,
    C: Any,
    size: int,
    epochs: int,
    rng: np.random.Generator,
    show: bool,
) -> Parameters:
    with jax.disable_jit():
        units, theta = problem.prepared().units, problem.origin()
    total, features = problem.weights.sum(), problem.design.features
    zeros, ones = np.zeros(features, problem.dtype), np.ones(features + 1, problem.dtype)

    def batch_of(rows: np.ndarray, block: np.ndarray) -> Problem:
        """Its weights, as users would see them, are the whole problem's `theta`."""
        padded, share = np.resize(rows, size), (np.arange(size) < len(rows)) * len(problem.weights) / (size * total)
        design: Any = Dense(
            zeros, ones[:-1], problem.design.max_abs[: features + 1], np.resize(block, (size, features + 1))
        )
        return replace(
            problem,
            design=Thresholds.over(design, problem.n_scores) if problem.ordinal else design,
            targets=problem.targets[:, padded],
            weights=(problem.weights[padded] * share).astype(problem.dtype),
            offset=None if problem.offset is None else problem.offset[:, padded],
            row_data=jax.tree.map(lambda leaf: leaf[padded], problem.row_data),
            strength=1 / (C * total),
            units=units,
        )

    outline = batch_of(np.arange(size), np.zeros((size, features + 1), problem.dtype))
    rule = rule._staged(lambda: jax.eval_shape(Problem.first_part, outline))  # type: ignore[assignment]
    state = _begin(outline, rule, theta)
    for _ in chunks(epochs, 1, "Epochs", show) if epochs else ():
        for rows, block in stream.minibatches(size, rng):
            state = _step(batch_of(rows, block), rule, state)
    return jax.tree.map(np.asarray, problem.to_user(outline.from_user(state[0])))


@compiled
def _begin(batch: Problem, rule: UpdateRule, theta: Array) -> Any:
    parameters = batch.to_user(theta)
    return parameters, (jax.vmap(rule.initial_state) if batch.one_vs_rest else rule.initial_state)(parameters)


@compiled
def _step(batch: Problem, rule: UpdateRule, state: Any) -> Any:
    return batch.by_class(rule.update, *state) if batch.one_vs_rest else rule.update(batch, *state)
