"""Data as people hold it, and data that must be refused."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import jax
import numpy as np
import pandas as pd
import polars as pl
import pytest
from reference import assert_same_model, logistic_optimum, table

import jlogreg as jl

X, y = table()
OPTIMUM = logistic_optimum(X, y)
WORDS = np.array(["no", "yes"])[y]
NAMES = list("abcd")


@pytest.mark.parametrize(
    ("labels", "classes"),
    [
        (2 * y - 1, [-1, 1]),
        (y + 1.0, [1, 2]),
        (y.astype(bool), [False, True]),
        (y.astype(np.uint8)[:, None], [0, 1]),
        (y.tolist(), [0, 1]),
        (y.astype(object), [0, 1]),
        (jax.numpy.asarray(y), [0, 1]),
        (np.eye(2)[y], [0, 1]),
        (WORDS, ["no", "yes"]),
        (WORDS.tolist(), ["no", "yes"]),
        (WORDS.astype(np.dtypes.StringDType()), ["no", "yes"]),
        (pd.Series(WORDS), ["no", "yes"]),
        (pd.DataFrame({"y": WORDS}), ["no", "yes"]),
        (pd.Series(y, dtype="Int64"), [0, 1]),
        (pd.Series(pd.Categorical.from_codes(2 * y, ["low", "unused", "high"])), ["low", "high"]),
        (pd.Categorical.from_codes(y, ["low", "high"]), ["low", "high"]),
        (pl.Series(np.array(["low", "high"])[y], dtype=pl.Enum(["low", "high"])), ["low", "high"]),
        (pd.DataFrame({"y": pd.Categorical.from_codes(y, ["low", "high"])}), ["low", "high"]),
        (pl.Series(np.array(["low", "high"])[y], dtype=pl.Enum(["low", "high"])).to_frame(), ["low", "high"]),
        (pl.Series(WORDS, dtype=pl.Categorical), ["no", "yes"]),
    ],
)
def test_spellings_of_labels_agree(labels, classes):
    fit = jl.fit(X, labels)
    assert_same_model(fit, OPTIMUM)
    assert fit.classes.tolist() == classes
    np.testing.assert_array_equal(fit.predict(X), np.array(classes)[(X @ OPTIMUM[0] + OPTIMUM[1] > 0) * 1])


def test_the_last_class_is_the_positive_one():
    assert_same_model(jl.fit(X, WORDS, classes=["yes", "no"]), (-OPTIMUM[0], -OPTIMUM[1]))


def test_proportions_with_trials_equal_the_rows_that_they_count():
    successes = np.random.default_rng(0).integers(0, 4, len(y))
    expanded = np.r_[X, X], np.r_[np.ones(len(y)), np.zeros(len(y))]
    assert_same_model(
        jl.fit(X, successes / 3, sample_weight=3), logistic_optimum(*expanded, 1, np.r_[successes, 3 - successes])
    )


@pytest.mark.parametrize("dtype", [np.uint8, np.int64, np.float16, np.float32, bool, object])
def test_dtypes_of_X_agree(dtype):
    held = np.asfortranarray(np.clip(128 + 60 * X, 0, 255).astype(int) * (X > 0)).astype(dtype)
    assert_same_model(jl.fit(held, y), logistic_optimum(held.astype(float), y))


@pytest.mark.parametrize("library", [pd, pl])
def test_frames_are_matched_by_name(library):
    columns = dict(zip(NAMES, X.T, strict=True))
    fit = jl.fit(library.DataFrame(columns), y)
    assert_same_model(fit, OPTIMUM)
    assert list(fit.feature_names) == NAMES
    shuffled = library.DataFrame({"extra": WORDS} | dict(reversed(columns.items())))
    np.testing.assert_allclose(fit.predict_proba(shuffled), fit.predict_proba(X))
    assert jl.fit(library.DataFrame(dict(reversed(columns.items()))), y, init=fit).n_iter == 0
    with pytest.raises(ValueError, match=r"lacks.*'d'"):
        fit.predict(library.DataFrame({name: columns[name] for name in "abc"}))


def test_a_class_without_weight_is_dropped_unless_it_is_named():
    labels, weights = np.r_[7, 7, y[2:]], np.arange(len(y)) >= 2
    for model in {"sample_weight": weights}, {"class_weight": {7: 0}}:
        fit = jl.fit(X, labels, **model)
        assert fit.classes.tolist() == [0, 1]
        assert_same_model(fit, logistic_optimum(X[2:], y[2:]))
    with pytest.warns(jl.ConvergenceWarning, match=r"classes \[7\]"):
        assert jl.fit(X, labels, sample_weight=weights, classes=[0, 1, 7]).coef.shape == (3, 4)


def spoiled(array, value):
    array = array.astype(object if value is None or array.dtype.kind == "U" else float)
    array[5] = value
    return array


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"X": spoiled(X, np.nan)}, "NaN.*row 5, column 0"),
        ({"X": spoiled(X, np.inf)}, "infinite"),
        ({"X": spoiled(X, None)}, "missing"),
        ({"X": np.ma.masked_greater(X, 2)}, "missing"),
        ({"X": pd.DataFrame(spoiled(X, np.nan), columns=NAMES).astype("Float64")}, "missing.*'a'"),
        ({"X": pd.DataFrame({"price": X[:, 0].astype(str)})}, "'price'.*as text"),
        ({"X": pd.DataFrame(X, columns=list("aabc"))}, "duplicate"),
        ({"X": pd.DataFrame(X), "y": pd.Series(y)[::-1]}, "indexes of X and y"),
        ({"y": pd.Series(y), "row_data": {"cost": pd.Series(y)[::-1]}}, "indexes of y and row_data"),
        ({"X": X.astype(str)}, "text"),
        ({"X": X + 1j}, "complex"),
        ({"X": X[:, 0]}, "2-D"),
        ({"X": pd.Series(WORDS)}, "series.*iloc"),
        ({"X": [[1, 2], [3]]}, "rectangular"),
        ({"X": X[:0], "y": y[:0]}, "empty"),
        ({"y": y[1:]}, "200 rows"),
        ({"y": spoiled(y, np.nan)}, "missing.*row 5"),
        ({"y": spoiled(WORDS, None)}, "missing.*row 5"),
        ({"y": spoiled(WORDS, np.nan).tolist()}, "missing.*row 5"),
        ({"y": spoiled(WORDS, "yes ")}, "both 'yes' and 'yes '"),
        ({"y": spoiled(WORDS, 1)}, "mixes text and numbers"),
        ({"y": np.ones(200)}, "only one class"),
        ({"y": X[:, 0]}, "continuous"),
        ({"y": np.ones((200, 3))}, "sum to 1"),
        ({"classes": [0, 2]}, r"not in classes: \[1\]"),
        ({"classes": [0, 1, 1]}, "twice"),
        ({"sample_weight": spoiled(y, -1)}, "sample_weight.*row 5"),
        ({"sample_weight": np.zeros(200)}, "sample_weight is 0"),
        ({"sample_weight": y}, "only one class"),
        ({"class_weight": {"yes": 2}}, "class_weight names"),
        ({"class_weight": {0: -1}}, "class_weight"),
        ({"class_weight": "auto"}, "balanced"),
        ({"offset": spoiled(y, np.nan)}, "offset.*row 5"),
        ({"offset": X}, "offset"),
        ({"C": 0}, "C must be positive"),
        ({"C": np.nan}, "C must be positive"),
        ({"C": [1, 2]}, "jl.path"),
        ({"init": (np.zeros(3), 0)}, "init must have"),
        ({"tol": -1}, "tol"),
        ({"max_iter": 2.5}, "max_iter"),
        ({"dtype": int}, "dtype"),
        ({"multiclass": "multinomial"}, "multiclass"),
        ({"fit_intercept": "no"}, "fit_intercept"),
        ({"sample_weights": y}, "Did you mean 'sample_weight'"),
        ({"y": np.arange(200) % 3, "link": jl.links.probit}, "ovr"),
    ],
)
def test_bad_input_is_refused_by_name(arguments, words):
    with pytest.raises((ValueError, TypeError), match=words):
        jl.fit(**{"X": X, "y": y} | arguments)


def test_bad_predictions_are_refused():
    fit = jl.fit(X, y, offset=np.zeros(len(y)))
    for rows, offset, words in (X[:, :3], 0, "3 columns"), (spoiled(X, np.nan), 0, "NaN"), (X, None, "offset"):
        for method in fit.predict, fit.predict_proba, fit.decision_function:
            with pytest.raises(ValueError, match=words):
                method(rows, offset)


def test_work_that_cannot_fit_is_refused_at_once():
    with pytest.raises(ValueError, match=r"100,000 classes.*id column"):
        jl.fit(np.zeros((100_000, 1)), np.arange(100_000))
    with pytest.raises(ValueError, match="GiB"):
        jl.path(X, y, 10**9)
    many = jax.tree.map(lambda leaf: np.broadcast_to(leaf, (10**5, *leaf.shape)), jl.fit(X, y))
    with pytest.raises(ValueError, match="GiB"):
        many.predict_proba(np.zeros((10**5, 4)))


def test_calls_leave_arrays_and_settings_alone():
    given = {"X": X.copy(), "y": y.astype(float), "Cs": np.array([1.0, 2.0]), "sample_weight": np.ones(len(y))}
    copies, settings = {name: array.copy() for name, array in given.items()}, dict(jax.config.values)
    path = jl.path(**given)
    assert path.coef.dtype == np.float64 and not jax.config.jax_enable_x64 and jax.config.values == settings
    for name, array in given.items():
        np.testing.assert_array_equal(array, copies[name])
        assert not any(np.shares_memory(array, leaf) for leaf in jax.tree.leaves(path))


def test_a_fit_survives_pickling():
    fit = jl.fit(X, WORDS)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(fit)).predict_proba(X), fit.predict_proba(X))


def test_threads_keep_their_own_precision():
    dtypes = [np.float32, np.float64] * 8
    with ThreadPoolExecutor(4) as pool:
        fits = list(pool.map(lambda dtype: jl.fit(X, y, dtype=dtype), dtypes))
    for fit, dtype in zip(fits, dtypes, strict=True):
        assert fit.coef.dtype == dtype
        assert_same_model(fit, OPTIMUM, 1e-4 if dtype == np.float32 else 1e-7)
