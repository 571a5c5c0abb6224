"""Sparse, wide, streamed and long work."""

import itertools
import os
import signal
import threading
import tracemalloc
from functools import partial

import jax
import numpy as np
import optax
import pytest
from reference import assert_optimal, assert_same_model, central_difference, logistic_optimum, table
from scipy import sparse

import jlogreg as jl
from jlogreg.solvers.batching import blocks
from jlogreg.verbs.runtime import progress

slow = pytest.mark.slow
X, y = table(120, 8)
THIN = np.where(abs(X) > 0.9, X, 0)


def scrambled(matrix):
    """CSR with each entry split in two, in no order."""
    entries = sparse.coo_array(matrix)
    order = np.lexsort((np.random.default_rng(0).random(2 * entries.nnz), np.tile(entries.row, 2)))
    parts = np.tile(entries.data / 2, 2)[order], np.tile(entries.col, 2)[order], 2 * entries.tocsr().indptr
    return sparse.csr_matrix(parts, matrix.shape)


@pytest.mark.parametrize("form", [sparse.csr_array, sparse.csc_matrix, sparse.coo_array, scrambled])
def test_every_sparse_format_gives_the_optimum_and_is_left_alone(form):
    matrix = form(THIN)
    before = matrix.data.copy()
    assert_same_model(jl.fit(matrix, y), logistic_optimum(THIN, y))
    np.testing.assert_array_equal(matrix.data, before)


@pytest.mark.parametrize("intercept", [True, False])
def test_sparse_raw_columns_standardise_like_dense_ones(intercept):
    raw = np.c_[THIN[:, :5] * [1e5, 1e-4, 1, 1, 0], 1.7e9 + 1e5 * X[:, 5], np.full(120, 3.0), X[:, 7] > -2]
    weights = np.arange(120) % 3
    raw[0] = np.nan
    model = {"standardize": True, "sample_weight": weights, "fit_intercept": intercept}
    found, expected = (jl.fit(matrix, y, **model).check() for matrix in (sparse.csr_array(raw), raw))
    np.testing.assert_allclose(found.predict_proba(raw[1:]), expected.predict_proba(raw[1:]), atol=1e-5)
    with pytest.raises(ValueError, match=r"NaN.*row 0, column 0"):
        jl.fit(sparse.csr_array(raw), y)


@pytest.mark.parametrize(
    ("classes", "model", "terms"),
    [
        (2, {}, {"l2": 1}),
        pytest.param(2, {"penalty": jl.penalties.l1}, {"l1": 1}, marks=slow),
        pytest.param(3, {}, {"l2": 1}, marks=slow),
    ],
)
def test_a_sparse_path_is_optimal_and_never_dense(classes, model, terms):
    rng = np.random.default_rng(0)
    words = sparse.csr_array((np.ones(8000), (np.arange(8000) // 20, rng.zipf(1.3, 8000) % 30_000)), (400, 30_000))
    labels = np.argmax(words @ rng.normal(size=(30_000, classes)) / 3 + rng.gumbel(size=(400, classes)), axis=1)
    Cs = np.logspace(-2, 1, 4)
    path = jl.path(words, labels, Cs, **model)
    used = np.unique(words.indices)
    assert not np.delete(path.coef, used, axis=-1).any()
    for fit in path:
        kept = type(fit)(**vars(fit) | {"coef": fit.coef[..., used]})
        assert_optimal(kept, words[:, used].toarray(), labels, **terms)
    tracemalloc.start()
    jl.path(words, labels, Cs, **model)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 400 * 30_000  # An eighth of the dense matrix.


@slow
def test_derivatives_on_sparse_rows(x64):
    slope = jax.grad(lambda C: jl.fit(sparse.csr_array(THIN), y, C=C, tol=1e-13).coef[0])(0.5)
    assert slope == pytest.approx(central_difference(lambda C: logistic_optimum(THIN, y, C)[0][0], 0.5), rel=1e-5)


@slow
def test_a_wide_ridge_path_is_optimal_on_any_units():
    wide, labels = table(60, 900)
    for data in (wide, (wide + 5) * 10 ** np.random.default_rng(0).uniform(-3, 3, 900)):
        assert_optimal(jl.path(data, labels, np.logspace(-4, 2, 12)), data, labels, l2=1)


def test_minibatches_from_a_file_are_seeded_and_honest(tmp_path):
    raw = X * 10.0 ** np.arange(-3, 5) + 100
    np.save(tmp_path / "X.npy", raw)
    mapped, best = np.load(tmp_path / "X.npy", mmap_mode="r"), jl.fit(raw, y, standardize=True)
    model = {
        "solver": optax.adam(optax.cosine_decay_schedule(0.1, 160)),
        "batch_size": 32,
        "epochs": 40,
        "standardize": True,
    }
    with pytest.warns(jl.ConvergenceWarning, match="finish=True"):
        first, again, other = (jl.fit_batches(mapped, y, seed=seed, **model) for seed in (0, 0, 1))
    assert (first.coef == again.coef).all() and (first.coef != other.coef).any()
    assert not first.converged and first.n_iter == 160 and 0 < first.objective / best.objective - 1 < 1e-3
    assert first.objective == pytest.approx(jl.objective(raw, y, standardize=True)(first.coef, first.intercept))
    assert_same_model(jl.fit_batches(mapped, y, finish=True, **model), best, 1e-5)


@slow
@pytest.mark.parametrize("multiclass", ["softmax", "ovr", "ordinal"])
def test_batches_from_an_iterable_carry_their_weights(multiclass):
    data, labels = table(120, 3, 3)
    labels, weights = 10 * labels, np.arange(120) % 3

    def batches():
        return (
            (data[rows], labels[rows], {"sample_weight": weights[rows]}) for rows in np.split(np.arange(120), [7, 70])
        )

    found = jl.fit_batches(batches, solver=optax.sgd(1.0, 0.8), epochs=200, multiclass=multiclass)
    assert_same_model(found, jl.fit(data, labels, sample_weight=weights, multiclass=multiclass), 1e-4)


def test_bad_batches_are_refused():
    adam, rng = optax.adam(0.1), np.random.default_rng(0)
    with pytest.raises(TypeError, match="only once"):
        jl.fit_batches(iter([(X, y)]), solver=adam)
    with pytest.raises(TypeError, match="optax"):
        jl.fit_batches(X, y)
    with pytest.raises(ValueError, match="changed between passes"):
        jl.fit_batches(lambda: [(rng.permutation(X), y)], solver=adam)
    with pytest.raises(ValueError, match=r"NaN.*row 120"):
        jl.fit_batches([(X, y), (X * np.nan, y)], solver=adam)


@pytest.fixture
def ctrl_c():
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job starts by ignoring it.
    yield
    signal.signal(signal.SIGINT, handler)


def test_long_work_shows_a_bar_and_stops_on_ctrl_c(monkeypatch, capsys, ctrl_c):
    monkeypatch.setattr(progress, "_QUIET_SECONDS", 0)
    visit, visits = progress.Progress.__call__, []

    def interrupt_once(watcher, counts):
        visits.append(counts)
        if len(visits) == 3:
            os.kill(os.getpid(), signal.SIGINT)
        return visit(watcher, counts)

    monkeypatch.setattr(progress.Progress, "__call__", interrupt_once)
    for show in (True, False):
        visits.clear()
        with pytest.raises(KeyboardInterrupt):
            jl.fit(X, y, solver=jl.solvers.gradient_descent(1e-12), max_iter=4_000_000, progress=show)
        assert len(visits) < 10_000 and ("Steps" in capsys.readouterr().err) == show


@pytest.mark.parametrize(
    "verb",
    [jl.cross_validate, pytest.param(partial(jl.bootstrap, key=0, n_resamples=3), marks=slow)],
    ids=["folds", "resamples"],
)
def test_ctrl_c_stops_the_workers_of_resampling(verb, monkeypatch, ctrl_c):
    visits, visit, threads = itertools.count(), blocks._iterate, threading.active_count()

    def interrupt_once(*arguments):
        if next(visits) == 2000:  # By then the pool has finished starting its threads.
            os.kill(os.getpid(), signal.SIGINT)
        return visit(*arguments)

    monkeypatch.setattr(blocks, "_iterate", interrupt_once)
    with pytest.raises(KeyboardInterrupt):
        verb(X, y, Cs=[1.0], solver=jl.solvers.gradient_descent(1e-12), max_iter=4_000_000)
    assert next(visits) < 20_000
    assert not any(one.name.startswith("ThreadPool") for one in threading.enumerate()[threads:])
