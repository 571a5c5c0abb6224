"""The same data or options, held another way, give the same model."""

import io
import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose
from reference import assert_optimal, assert_same_model, logistic_optimum, table
from scipy import sparse

import jlogreg as jl
from jlogreg.boundary.frames import read_features
from jlogreg.sklearn import LogisticRegression

NUMBERS, y = table()
CODES = np.digitize(NUMBERS[:, 1], [-0.5, 0.5])
FRAME = pd.DataFrame({"age": NUMBERS[:, 0], "town": np.array(["Ely", "Leeds", "York"])[CODES]})
PLAIN = pd.DataFrame(NUMBERS, columns=list("abcd"))
INF, penalties = np.inf, jl.penalties
slow = pytest.mark.slow


@pytest.mark.parametrize("intercept", [True, False])
def test_two_levels_are_a_boolean(intercept):
    flags = PLAIN.assign(d=PLAIN["d"] > 0)
    for words in flags.assign(d=np.where(flags["d"], "yes", "no")), flags.astype({"d": "category"}):
        assert_same_model(jl.fit(words, y, fit_intercept=intercept), jl.fit(flags, y, fit_intercept=intercept))
        tables = [jl.infer(one, y, fit_intercept=intercept) for one in (words, flags)]
        assert_allclose(tables[0].estimate, tables[1].estimate)


def test_with_no_penalty_the_first_level_is_the_reference_in_every_verb():
    expected = logistic_optimum(np.c_[NUMBERS[:, 0], np.eye(3)[CODES, 1:]], y, INF)
    fit = jl.fit(FRAME, y, C=INF)
    assert fit.feature_names == ("age", "town[Leeds]", "town[York]")
    boot = jl.bootstrap(FRAME, y, key=0, n_resamples=10, C=INF)
    for found in fit, boot.fit, jl.path(FRAME, y, [INF])[0]:
        assert_same_model(found, expected)
    assert jl.objective(FRAME, y, C=INF)(*expected) == pytest.approx(fit.objective)


def test_a_start_with_other_reference_levels_is_the_same_model():
    penalised = jl.fit(FRAME, y)
    start = jl.trace(FRAME[["town", "age"]], y, C=INF, steps=0, init=penalised)[0]
    assert_allclose(start.decision_function(FRAME), penalised.decision_function(FRAME), atol=1e-12)


def test_the_bootstrap_refuses_undetermined_weights_and_fails_resamples_that_leave_some():
    twins = PLAIN.assign(d=PLAIN["a"] - PLAIN["b"])
    for options in {"C": INF}, {"Cs": [1.0, INF]}, {"penalty": penalties.ridge({"a": 0, "b": 0, "d": 0})}:
        with pytest.raises(ValueError, match="collinear columns: 'a', 'b', 'd'"):
            jl.bootstrap(twins, y, key=0, n_resamples=10, **options)
    # Only two rows have the reference level. Without them no column is constant, but the others add up to 1.
    rare = FRAME.assign(town=np.where(np.arange(200) < 2, "Bath", np.where(CODES == 0, "Ely", "York")))
    with pytest.warns(jl.ConvergenceWarning, match="undetermined"):
        found = jl.bootstrap(rare, 0.1 + 0.8 * y, key=0, n_resamples=200, C=INF)
    assert 15 < found.n_failed < 40  # Two given rows are both missed with chance exp(-2).


ORDER = np.array([2, 0, 3, 1])
MATRIX = np.cov(NUMBERS.T) + np.diag([1.0, 2, 3, 4])
BY_NAME = {
    "series": (penalties.ridge(pd.Series([3.0, 0, 1, 2], list("dacb"))), penalties.ridge([0, 2, 1, 3])),
    "some": (penalties.ridge({"c": 5}, mean={"a": 1.0}), penalties.ridge([1, 1, 5, 1], [1, 0, 0, 0])),
    "no names": (penalties.ridge(pd.Series([3.0, 0, 1, 2])), penalties.ridge([3, 0, 1, 2])),
    "net": (penalties.elastic_net(0.5, {"b": 0}), penalties.elastic_net(0.5, [1, 0, 1, 1])),
    "mcp": (penalties.mcp(2.0, {"b": 0}), penalties.mcp(2.0, [1, 0, 1, 1])),
    "scad": (penalties.scad(factors={"d": 2}), penalties.scad(factors=[1, 1, 1, 2])),
    "groups": (
        penalties.group_lasso({"d": "x", "a": "x"}, {"x": 2}),
        penalties.group_lasso([0, 1, 2, 0], [2, 1, 1, 2]),
    ),
    "group factors": (penalties.group_lasso([0, 0, 1, 1], {"b": 3}), penalties.group_lasso([0, 0, 1, 1], [1, 3, 1, 1])),
    "matrix": (
        penalties.quadratic(pd.DataFrame(MATRIX, list("abcd"), list("abcd")).iloc[ORDER, ::-1]),
        penalties.quadratic(MATRIX),
    ),
    "sum": (
        penalties.l1 + 2 * penalties.ridge({"a": 0}) + jnp.sum,
        penalties.l1 + penalties.ridge([0, 2, 2, 2]) + jnp.sum,
    ),
}


@pytest.mark.parametrize("name", BY_NAME)
def test_options_go_by_name(name):
    named, in_order = BY_NAME[name]
    coef = np.array([0.01, -0.2, 3.0, 0.5])
    named = named if name == "sum" else pickle.loads(pickle.dumps(named))
    found = jl.objective(PLAIN, y, C=0.01, penalty=named)(pd.Series(coef, list("abcd"))[::-1], 0.0)
    assert found == pytest.approx(jl.objective(NUMBERS, y, C=0.01, penalty=in_order)(coef, 0.0), rel=1e-12)


def test_a_columns_name_covers_its_levels():
    for bounds in ({"town": 0.1, "town[York]": 0.2}, None), {"town": (0.1, None), "town[York]": (0.2, INF)}:
        assert_same_model(jl.fit(FRAME, y, bounds=bounds), jl.fit(FRAME, y, bounds=([-INF, 0.1, 0.1, 0.2], INF)))
    whole, listed = (jl.objective(FRAME, y, penalty=penalties.group_lasso(groups)) for groups in ({}, [0, 1, 1, 1]))
    assert whole(np.arange(4.0), 0) == listed(np.arange(4.0), 0)


@slow
def test_named_options_are_traced_and_reach_the_estimator():
    fits = jax.vmap(lambda factor: jl.fit(PLAIN, y, penalty=penalties.ridge({"c": factor})))(np.array([0.0, 50.0]))
    expected = jl.fit(NUMBERS, y, penalty=penalties.ridge([1, 1, 50, 1]))
    assert_same_model(fits[1], expected, 1e-5)
    assert_same_model(LogisticRegression(penalty=penalties.ridge({"c": 50})).fit(PLAIN, y).fit_, expected, 1e-5)


@pytest.mark.parametrize(
    ("X", "options", "words"),
    [
        (FRAME, lambda: {"penalty": penalties.ridge({"agee": 0})}, r"factors names \['agee'\].*town\[Ely\]"),
        (FRAME, lambda: {"penalty": penalties.group_lasso({"city": 0})}, r"groups names \['city'\]"),
        (FRAME, lambda: {"bounds": ({"town[Hull]": 0}, None)}, "bounds names"),
        (FRAME, lambda: {"bounds": {"age": 0}}, "a pair"),
        (FRAME, lambda: {"penalty": penalties.ridge(pd.Series([0, 1], ["age", "age"]))}, "'age' twice"),
        (FRAME, lambda: {"init": (pd.Series({"age": 1.0}), 0)}, "lacks"),
        (NUMBERS, lambda: {"penalty": penalties.ridge(pd.Series({"a": 0}))}, "X has no names"),
        (NUMBERS, lambda: {"loss": jl.losses.asymmetric(pd.Series({"yes": 5, "no": 1}))}, "goes by position"),
    ],
)
def test_unknown_names_are_refused(X, options, words):
    with pytest.raises((ValueError, TypeError), match=words):
        jl.fit(X, y, **options())


LEVELS = ["low", "medium", "high"]
GRADES = np.digitize(NUMBERS[:, 0] + y, [0, 1])
TEXT = np.array(LEVELS)[GRADES]
ARROW = pa.DictionaryArray.from_arrays(GRADES, LEVELS, ordered=True)


def ordinal(labels, **options):
    return jl.fit(NUMBERS, labels, multiclass="ordinal", **options)


@pytest.mark.parametrize(
    "labels",
    [
        pd.Categorical(TEXT, LEVELS),
        pd.Categorical(np.array(list("abc"))[GRADES], ordered=True),
        pl.Series(TEXT, dtype=pl.Enum(LEVELS)),
        ARROW,
        pa.chunked_array([ARROW[:50], ARROW[50:]]),
        pd.Series(pd.arrays.ArrowExtensionArray(ARROW)),
        pd.cut(GRADES, [-1, 0, 1, 20]),
        GRADES / 2,
        GRADES + 0.5,
    ],
)
def test_an_ordinal_model_takes_the_order_that_y_states(labels):
    assert_same_model(ordinal(labels), ordinal(GRADES))


@pytest.mark.parametrize(
    "labels",
    [TEXT, pd.Categorical(TEXT), pl.Series(TEXT, dtype=pl.Categorical), pa.array(TEXT).dictionary_encode()],
)
def test_an_ordinal_model_refuses_to_guess_the_order(labels):
    with pytest.raises(ValueError, match=r"high < low < medium.*classes="):
        ordinal(labels)
    assert_same_model(ordinal(labels, classes=LEVELS), ordinal(GRADES))


def test_an_ordinal_model_refuses_continuous_labels():
    with pytest.raises(ValueError, match="continuous"):
        ordinal(np.linspace(0, 1, 200))


def test_an_ordered_arrow_column_keeps_its_order():
    for frame in pa.table({"grade": ARROW}), pd.DataFrame({"grade": pd.arrays.ArrowExtensionArray(ARROW)}):
        matrix, encoding = read_features(frame)
        assert encoding.names == tuple(f"grade[{level}]" for level in LEVELS) and (matrix.argmax(1) == GRADES).all()


def reloaded(result):
    jl.save(result, stream := io.BytesIO())
    return jl.load(io.BytesIO(stream.getvalue()))


def test_intervals_are_names_and_labels():
    dummies = pd.get_dummies(pd.cut(PLAIN["a"], [-9, -1, 0, 1, 9]))
    fit = reloaded(jl.fit(dummies, y, penalty=penalties.ridge({dummies.columns[0]: 1.0})))
    assert_same_model(fit, logistic_optimum(dummies.to_numpy(float), y))
    assert_allclose(fit.predict_proba(dummies.iloc[:, ::-1]), fit.predict_proba(dummies.to_numpy()))
    bands = pd.Series(pd.cut(y, [-INF, 0.5, 1]))
    for labels in bands, np.asarray(bands):
        found = reloaded(jl.infer(NUMBERS, labels))
        assert (bands == found.fit.predict(NUMBERS)).sum() == (y == jl.infer(NUMBERS, y).fit.predict(NUMBERS)).sum()
        assert jl.metrics.evaluate(found.fit, NUMBERS, labels) == jl.metrics.evaluate(
            jl.infer(NUMBERS, y).fit, NUMBERS, y
        )
        assert len(reloaded(found.predict_interval(NUMBERS)).to_frame("polars")) == 400


@pytest.mark.parametrize("levels", [["0", "1", "2", "3+"], ["2", "3", "4", "more"], ["1", "2", "3", "<1"]])
def test_a_few_counts_and_a_word_are_levels(levels):
    assert len(read_features(pd.DataFrame({"children": levels * 50}))[1].names) == 4
    for gap in "NA", "n/a", "?", "-", "unknown":
        with pytest.raises(TypeError, match="stored as text"):
            read_features(pd.DataFrame({"children": [*levels[:3], gap] * 50}))


def test_successes_and_failures_get_the_cure():
    with pytest.raises(ValueError, match="y=successes / trials and sample_weight=trials"):
        jl.fit([[0.0], [1.0], [2.0]], [[1, 9], [5, 5], [8, 2]])


def test_odd_sparse_matrices():
    twice = sparse.csr_array((np.ones(400, bool), (np.arange(200) % 4).repeat(2), 2 * np.arange(201)), (200, 4))
    fit = jl.fit(twice.toarray(), y)
    assert_allclose(fit.decision_function(twice), fit.decision_function(twice.toarray()))
    empty = sparse.csr_array((200, 0))
    assert_allclose(jl.fit(empty, y).predict_proba(empty)[:, 1], y.mean())


def test_a_frame_with_thousands_of_levels_is_sparse():
    rng = np.random.default_rng(0)
    codes, age = rng.permutation(6000) % 1500, 40 + 10 * rng.normal(size=6000)
    frame, labels = (
        pd.DataFrame({"age": age, "zip": pd.Categorical(codes)}),
        age / 10 + codes % 3 + rng.logistic(size=6000) > 5,
    )
    dense = np.c_[age, np.eye(1500)[codes]]
    np.testing.assert_array_equal(read_features(frame)[0].toarray(), dense)
    fit = jl.fit(frame, labels)
    assert_optimal(fit, dense, labels, l2=1)
    assert_allclose(fit.decision_function(frame), dense @ fit.coef + fit.intercept, atol=1e-10)
    for call in lambda gap: jl.fit(gap, labels), fit.predict:
        with pytest.raises(ValueError, match="row 3, column 'age'"):
            call(frame.assign(age=frame["age"].mask(frame.index == 3)))


@slow
def test_frames_with_a_column_for_each_class_go_by_name():
    shares, offset = pd.get_dummies(TEXT), pd.DataFrame(NUMBERS[:, 1:] ** 2, columns=LEVELS)
    expected = jl.fit(NUMBERS, GRADES, offset=offset.to_numpy())
    found = jl.fit(NUMBERS, shares, classes=LEVELS, offset=offset[LEVELS[::-1]])
    assert_same_model(found, expected)
    assert_allclose(found.predict_proba(NUMBERS, offset[sorted(LEVELS)]), expected.predict_proba(NUMBERS, offset))
