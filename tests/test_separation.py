"""`separation`, against constructions with a known answer and against one whole linear programme."""

import numpy as np
import pandas as pd
import pytest
from reference import table
from scipy import optimize, sparse

import jlogreg as jl

X, y = table()


def separable_rows(X, y, count):
    """The textbook programme: maximise the number of positive margins, each counted up to 1."""
    A, units = np.c_[np.ones(len(X)), X], np.eye(count)
    pairs = [(i, k) for i in range(len(X)) for k in range(count) if k != y[i]]
    margins = np.array([np.kron(units[y[i]] - units[k], A[i]) for i, k in pairs])
    size, free = margins.shape
    cost, bounds = np.r_[np.zeros(free), -np.ones(size)], [(None, None)] * free + [(0, 1)] * size
    positive = optimize.linprog(cost, np.c_[-margins, np.eye(size)], np.zeros(size), bounds=bounds).x[free:] > 0.5
    return positive.reshape(len(X), -1)


def assert_is_a_proof(found, X, y):
    scores = X @ found.direction.T + found.intercept
    scores = np.c_[0 * scores, scores] if scores.ndim == 1 else scores
    margins = scores[np.arange(len(y)), y, None] - scores
    noise = 1e-11 * abs(scores).max()
    assert margins.min() >= -noise
    assert np.array_equal(margins.max(1) > noise, found.rows)


@pytest.mark.parametrize("count", [2, 3])
def test_small_tables_with_ties_agree_with_the_whole_programme(count):
    rng, kinds = np.random.default_rng(count), set()
    for _ in range(60):
        rows = rng.integers(count + 2, 20)
        X = rng.integers(3, size=(rows, 3)).astype(float)
        y = np.r_[np.arange(count), rng.integers(count, size=rows - count)]
        found, positive = jl.separation(X, y), separable_rows(X, y, count)
        assert (found.separated, found.complete) == (positive.any(), positive.all())
        assert np.array_equal(found.rows, positive.any(1))
        assert_is_a_proof(found, X, y)
        kinds.add(found.kind)
    assert kinds == {"none", "quasi-complete", "complete"}


@pytest.mark.parametrize(("scale", "shift"), [(1, 0), (1e-14, 0), (1e14, 0), (60, 1.7e9), ([1e-9, 1e9, 1, 1e3], 0)])
def test_the_features_responsible_are_named_at_any_scale(scale, shift):
    assert not jl.separation(X * scale + shift, y)
    found = jl.separation(X * scale + shift, X[:, 1] > X[:, 3])
    assert (found.kind, found.features) == ("complete", (1, 3))
    marked = (X[:, 0] > 1) & (y == 1)
    found = jl.separation(np.c_[X[:, :3], marked] * scale + shift, y)
    assert (found.kind, found.features) == ("quasi-complete", (3,)) and np.array_equal(found.rows, marked)


def test_one_row_among_many_decides():
    X = np.random.default_rng(0).normal(size=(100_000, 6))
    y = (X[:, 0] + X[:, 1] > 0).astype(int)
    found = jl.separation(X, y)
    assert found.complete and found.features == (0, 1)
    assert_is_a_proof(found, X, y)
    y[777] = 1 - y[777]
    assert not jl.separation(X, y)
    assert jl.separation(X, y, sample_weight=np.arange(len(y)) != 777).rows.sum() == len(y) - 1
    found = jl.separation(np.c_[X, np.arange(len(y)) == 5], y)
    assert found.features == (6,) and np.flatnonzero(found.rows).tolist() == [5]


@pytest.mark.parametrize(("gap", "kind"), [(1e-7, "complete"), (0, "quasi-complete"), (-1e-7, "none")])
def test_a_narrow_gap_is_told_from_a_narrow_overlap(gap, kind):
    assert jl.separation([[-2], [-1], [0], [gap], [1], [2]], [0, 0, 0, 1, 1, 1]).kind == kind


def test_collinear_columns_and_outliers_separate_nothing():
    assert not jl.separation(np.c_[X, X[:, 0] - X[:, 1], np.ones(len(X)), 1.7e9 + X[:, 2]], y)
    assert not jl.separation(np.r_[X, [[1e12, -1e12, 0, 0]]], np.r_[y, 1])
    start = 1.7e9 + 1e8 * X[:, 0]
    assert jl.separation(np.c_[start, start + X[:, 1]], X[:, 1] > 0).complete


def test_the_model_decides_what_counts():
    line, thirds = np.arange(1.0, 10)[:, None], np.arange(9) // 3
    assert jl.separation(line, thirds).complete
    assert jl.separation(line, thirds, multiclass="ovr").kind == "quasi-complete"
    ordered = jl.separation(line, thirds, multiclass="ordinal")
    assert ordered.complete and np.array_equal(np.digitize(line @ ordered.direction, ordered.intercept), thirds)
    assert not jl.separation(line, (thirds + 1) % 3, multiclass="ordinal")
    assert jl.separation(sparse.csr_array(line), thirds).complete
    assert not jl.separation(line, thirds > 0, fit_intercept=False)
    assert jl.separation(line[:3], [0, 0.5, 1]).rows.tolist() == [True, False, True]
    assert not jl.separation(line[:4], [0, 0.5, 0.5, 1])
    assert not jl.separation(line[:, :0], thirds)


def test_a_frame_names_the_level():
    site = np.where((X[:, 0] > 1) & (y == 1), "<c>", np.where(X[:, 1] > 0, "0a", "b"))
    found = jl.separation(pd.DataFrame({"age": X[:, 2], "site": site}), y)
    assert found.features == ("site[<c>]",) and found.to_frame()["direction"].tolist() == [1]
    assert "quasi-completely separated by 'site[<c>]'" in repr(found) and "<c>" not in found._repr_html_()


def test_bad_input_is_refused():
    with pytest.raises(ValueError, match="NaN"):
        jl.separation(np.where(X > 2, np.nan, X), y)
    with pytest.raises(ValueError, match="one class"):
        jl.separation(X, 0 * y)
