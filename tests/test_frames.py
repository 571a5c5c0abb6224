"""Frames with text, categorical, boolean and nullable columns."""

from decimal import Decimal

import jax
import numpy as np
import pandas as pd
import polars as pl
import pytest
from reference import assert_same_model, logistic_optimum, table

import jlogreg as jl
from jlogreg.boundary.frames import read_features

NUMBERS, y = table()
AGE, CODES = NUMBERS[:, 0], np.digitize(NUMBERS[:, 1], [-0.5, 0.5])
TOWNS = ["Leeds", "York", "Ely"]
TOWN = np.array(TOWNS)[CODES]
DUMMIES = np.c_[AGE, np.eye(3)[CODES]]
COEF, INTERCEPT = logistic_optimum(DUMMIES, y)


def frame(town, age=AGE):
    return (pl if isinstance(town, pl.Series) else pd).DataFrame({"age": age, "town": town})


SORTED = [pd.Series(TOWN), pd.Series(TOWN, dtype=object), pd.Series(TOWN, dtype="string")]
SORTED += [pl.Series(TOWN), pl.Series(TOWN, dtype=pl.Categorical)]
ORDERED = [pd.Categorical(TOWN, ["unused", *TOWNS]), pl.Series(TOWN, dtype=pl.Enum([*TOWNS, "unused"]))]


@pytest.mark.parametrize(("town", "order"), [(t, [2, 0, 1]) for t in SORTED] + [(t, [0, 1, 2]) for t in ORDERED])
def test_each_level_becomes_a_column_and_is_remembered(town, order):
    fit = jl.fit(frame(town), y)
    assert fit.feature_names == ("age", *(f"town[{TOWNS[k]}]" for k in order))
    assert_same_model(fit, (np.r_[COEF[0], COEF[1:][order]], INTERCEPT))
    for other in SORTED + ORDERED:
        found = fit.decision_function(frame(other)[["town", "age"]][3:5])
        np.testing.assert_allclose(found, DUMMIES[3:5] @ COEF + INTERCEPT, atol=1e-6)
    for unseen in "Hull", "unused", 3:
        with pytest.raises(ValueError, match=rf"'town'.*{unseen}.* at row 0.*unseen"):
            fit.predict(pd.DataFrame({"age": [0.0], "town": [unseen]}))


@pytest.mark.parametrize(
    "town", [pd.Categorical(10 * CODES), pd.Categorical(CODES.astype(str)), pd.cut(CODES, [-1, 0, 1, 2])]
)
def test_a_categorical_may_have_levels_of_any_kind(town):
    fit = jl.fit(frame(town), y)
    assert_same_model(fit, (COEF, INTERCEPT))
    plain = frame(np.asarray(town))
    np.testing.assert_allclose(fit.decision_function(plain), DUMMIES @ COEF + INTERCEPT, atol=1e-6)


@pytest.mark.parametrize(
    "column",
    [
        *(pd.Series([1, 0, 1]).astype(dtype) for dtype in ("Int64", "Float32", "boolean", bool, object, "Sparse[int]")),
        pd.Series([True, False, True], dtype=object),
        pl.Series([True, False, True]),
        pl.Series([Decimal(1), Decimal(0), Decimal(1)]),
    ],
)
def test_boolean_and_nullable_columns_are_numbers(column):
    for X in frame(column, [0.5, 1, 2]), frame(column, column):
        matrix, encoding = read_features(X)
        assert encoding.names == ("age", "town") and matrix.dtype.kind in "biuf" and matrix[:, 1].tolist() == [1, 0, 1]


def test_rows_of_weight_0_add_no_level_and_may_lack_values():
    town, weights = np.r_[["Hull", None], TOWN[2:]], np.arange(len(y)) >= 2
    for column in pd.Series(town), pl.Series(town.tolist()):
        fit = jl.fit(frame(column, np.r_[np.nan, AGE[1:]]), y, sample_weight=weights)
        assert_same_model(fit, logistic_optimum(DUMMIES[2:, [0, 3, 1, 2]], y[2:]))


def test_a_missing_level_fails_only_the_fits_that_count_it():
    X, weights = frame(pd.Series(np.r_[[None], TOWN[1:]])), np.r_[[np.arange(len(y)) > 0], [np.ones(len(y))]]
    fits = jax.vmap(lambda w: jl.fit(X, y, sample_weight=w))(weights)
    assert fits.status.tolist() == [jl.Status.CONVERGED, jl.Status.INVALID_INPUT]


def test_reference_levels_leave_columns_of_full_rank():
    X = frame(ORDERED[0]).assign(sex=np.where(AGE > 0, "f", "m"))
    matrix, encoding = read_features(X, drop_first=True)
    assert encoding.names == ("age", "town[York]", "town[Ely]", "sex[m]")
    np.testing.assert_array_equal(matrix, np.c_[DUMMIES[:, [0, 2, 3]], AGE <= 0])
    np.testing.assert_array_equal(read_features(X, encoding)[0], matrix)
    names = read_features(X, drop_first=True, intercept=False)[1].names
    assert names == ("age", "town[Leeds]", "town[York]", "town[Ely]", "sex[m]")


def spoiled(values, value):
    return [*values[:5].tolist(), value, *values[6:].tolist()]


@pytest.mark.parametrize(
    ("town", "words"),
    [
        (pd.Series(spoiled(TOWN, None)), "missing.*row 5"),
        (pd.Series(spoiled(TOWN, np.nan), dtype=object), "missing.*row 5"),
        (pd.Categorical(spoiled(TOWN, None)), "missing.*row 5"),
        (pl.Series(spoiled(TOWN, None)), "missing.*row 5"),
        (pl.Series(spoiled(TOWN, " ")), "missing.*row 5"),
        (pd.Series(spoiled(AGE > 0, None), dtype="boolean"), "missing.*row 5"),
        (pl.Series(spoiled(AGE > 0, None)), "missing.*row 5"),
        (pl.Series(spoiled(CODES, None)), "missing.*row 5"),
        (pl.Series(spoiled(TOWN, "York ")), "both 'York' and 'York '"),
        (pl.Series(CODES.astype(str)), "stored as text"),
        (pd.Series(spoiled(CODES, "?")), r"stored as text.*'\?'"),
        (pd.Series([f"{code},5" for code in CODES]), "stored as text"),
        (pd.Series([f"${code},000.00" for code in CODES]), "stored as text"),
        (pd.Series([f"patient {row}" for row in range(200)]), "200 different texts"),
        (pd.to_datetime(CODES, unit="D"), "days since"),
        (pl.Series([[1, 2]] * 200), "dtype"),
        (pd.Series([[1, 2]] * 200), "real numbers"),
    ],
)
def test_doubtful_columns_are_refused_by_name(town, words):
    with pytest.raises((ValueError, TypeError), match=words) as caught:
        jl.fit(frame(town), y)
    assert "'town'" in str(caught.value)


def test_other_refusals():
    with pytest.raises(TypeError, match="collect"):
        jl.fit(frame(SORTED[3]).lazy(), y)
    with pytest.raises(ValueError, match=r"duplicate.*town\[Ely\]"):
        jl.fit(frame(TOWN).assign(**{"town[Ely]": 1}), y)
    with pytest.raises(ValueError, match="GiB"):
        read_features(pd.DataFrame({"id": pd.Categorical(range(10**5))}), dense=True)
    with pytest.raises(TypeError, match=r"'age'.*text"):
        jl.fit(frame(TOWN), y).predict(frame(TOWN, TOWN))


def test_intervals_can_be_labels():
    bands = pd.cut(y, [-1, 0, 1])
    for labels in bands, pd.Series(bands):
        fit = jl.fit(frame(ORDERED[0]), labels)
        assert_same_model(fit, (COEF, INTERCEPT))
        assert fit.classes.tolist() == [pd.Interval(-1, 0), pd.Interval(0, 1)]


def test_names_stay_text():
    X = frame(np.char.add(TOWN, "<script>")).rename(columns={"age": "a&b\n$x$"})
    fit = jl.fit(X, np.array(["<i>", "<b onclick=x>"])[y])
    page = fit._repr_html_()
    assert "town[Ely&lt;script&gt;]" in page and "a&amp;b" in page
    assert not any(tag in page for tag in ("<script", "<i>", "<b onclick"))
    assert len(repr(fit).splitlines()) == 8 and fit.to_frame()["term"][1] == "a&b\n$x$"
