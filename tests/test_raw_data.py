"""Raw columns, extreme settings and separated classes, at default settings."""

import numpy as np
import pytest
from reference import assert_same_model, logistic_objective, logistic_optimum, newton_step, table

import jlogreg as jl

INF = np.inf


def hard_cases(rows, features):
    """Each has the same shape, so that they share compiled programs."""
    rng = np.random.default_rng(3)
    Z, y = table(rows, features, seed=3)
    split = (Z[:, 0] + Z[:, 1] > 0).astype(int)

    def with_columns(*columns):
        return np.c_[(*columns, Z[:, np.c_[columns].shape[1] :])]

    def with_sentinel(row, value):
        X = Z.copy()
        X[row, 0] = value
        return X

    age = rng.uniform(18, 90, rows)
    heavy = rng.standard_t(0.6, Z.shape)
    rare = np.arange(rows) < 3
    return {
        "salaries": (with_columns(np.exp(11 + Z[:, 0] / 2).round(), 40 + 10 * Z[:, 1]), y, {}),
        "timestamps": (with_columns(1.7e9 + 3600 * Z[:, 0], Z[:, 1]), y, {"C": INF}),
        "mixed units": (Z * np.logspace(-9, 9, features), y, {"C": INF}),
        "powers": (
            with_columns(*(age**k for k in range(1, 7))),
            (np.sin(age / 8) > rng.logistic(size=rows)) * 1,
            {"C": INF},
        ),
        "nearly collinear": (with_columns(Z[:, 0], Z[:, 0] + 1e-6 * Z[:, 1]), y, {"C": INF}),
        "duplicate": (with_columns(Z[:, 0], Z[:, 0]), y, {"C": INF}),
        "sum of columns": (with_columns(Z[:, 0] + 500, Z[:, 1], Z[:, 0] + 500 + Z[:, 1]), y, {"C": INF}),
        "every level": (with_columns(*np.eye(4)[:, rng.integers(4, size=rows)]), y, {"C": INF}),
        "constant and zero": (with_columns(np.full(rows, 2024.1), np.zeros(rows)), y, {"C": INF}),
        "sentinel": (with_sentinel(0, 999_999_999), y, {"C": INF}),
        "negative sentinel": (with_sentinel(0, -999_999_999), y, {"C": INF}),
        "sentinel off the sample": (with_sentinel(1, 999_999_999), y, {}),
        "sentinel and duplicate": (np.c_[with_sentinel(0, 999_999_999)[:, :-1], Z[:, 1]], y, {"C": INF}),
        "negative sentinel and duplicate": (np.c_[with_sentinel(0, -999_999_999)[:, :-1], Z[:, 1]], y, {"C": INF}),
        "heavy tails": (heavy, (heavy[:, 0] + heavy[:, 1] > rng.logistic(size=rows)) * 1, {}),
        "three positives": (Z + 0.3 * rare[:, None], rare * 1, {}),
        "rare dummy": (
            with_columns(np.isin(np.arange(rows), [np.flatnonzero(y)[1], np.flatnonzero(1 - y)[1]]), Z[:, 1]),
            y,
            {"C": INF},
        ),
        "tiny C": (Z, y, {"C": 1e-10}),
        "separable, huge C": (Z, split, {"C": 1e10}),
        "extreme weights": (Z, y, {"sample_weight": 10 ** rng.uniform(-6, 6, rows)}),
        "tiny weights": (Z, y, {"C": INF, "sample_weight": np.full(rows, 1e-14)}),
        "extreme offsets": (Z, y, {"C": INF, "offset": rng.choice([-30.0, 30.0], rows)}),
    }


SIZES = {"small": (300, 7), "sampled": (20_000, 16)}
CASES = {size: hard_cases(*shape) for size, shape in SIZES.items()}


@pytest.mark.parametrize("name", CASES["small"])
@pytest.mark.parametrize("size", SIZES)
def test_hard_inputs_reach_the_optimum(size, name):
    X, y, options = CASES[size][name]
    fit = jl.fit(X, y, **options)
    model = options.get("C", 1.0), options.get("sample_weight", 1.0), options.get("offset", 0.0)
    step, gap = newton_step(X, y, fit.coef, fit.intercept, *model)
    assert fit.converged and gap <= 1e-8 * fit.objective
    assert (abs(step) <= np.maximum(0.01, 1e-6 * abs(X @ fit.coef + fit.intercept))).all()
    assert fit.objective == pytest.approx(logistic_objective(X, y, fit.coef, fit.intercept, *model), rel=1e-7)


def test_a_huge_constant_column_does_not_loosen_the_test():
    X, y = table(300, 7)
    coef, intercept = logistic_optimum(X[:, 1:], y)
    X[:, 0] = 1.7e18
    assert_same_model(jl.fit(X, y), (np.r_[0, coef], intercept))


def test_tiny_C_gets_the_weights_right_although_the_objective_ignores_them():
    X, y, options = CASES["small"]["tiny C"]
    np.testing.assert_allclose(jl.fit(X, y, **options).coef, 1e-10 * X.T @ (y - y.mean()), rtol=1e-5)


def test_weights_that_are_exactly_zero_converge():
    fit = jl.fit([[1.0], [-1.0]] * 3, [0, 0, 1, 1, 1, 1], C=INF)
    assert fit.converged and abs(fit.coef[0]) < 1e-14 and fit.intercept == pytest.approx(np.log(2))


def test_rows_of_weight_zero_may_hold_anything():
    X, y = table(300, 7)
    kept = np.arange(300) % 3 > 0
    junk = np.where(kept[:, None], X, [np.nan, np.inf, 1e300, 0, 0, 0, 0])
    fit = jl.fit(junk, np.where(kept, y, np.nan), sample_weight=kept, offset=np.where(kept, 0, np.nan))
    assert_same_model(fit, logistic_optimum(X[kept], y[kept]))


@pytest.mark.parametrize("size", SIZES)
@pytest.mark.parametrize("kind", ["complete", "rare dummy", "reference level", "rare class"])
def test_separated_data_say_so(size, kind):
    X, y = table(*SIZES[size])
    if kind == "rare class":  # The first Newton step for the dummy is then enormous.
        y = (np.arange(len(y)) % 97 == 1) * 1
    three = np.isin(np.arange(len(y)), np.flatnonzero(y)[:2])
    X[:, 0] = {"complete": X[:, 0] / 100 + y, "reference level": ~three}.get(kind, three)
    with pytest.warns(jl.ConvergenceWarning, match="separated.*finite C"):
        fit = jl.fit(X, y, C=INF)
    assert fit.status == jl.Status.DIVERGING
    with pytest.raises(jl.ConvergenceError, match="separated"):
        fit.check()
    assert jl.fit(X, y, C=1e6).check().converged


@pytest.mark.parametrize("link", [jl.links.probit, jl.links.cloglog, jl.links.cauchit])
def test_separation_is_found_under_every_link(link):
    X, y = table(300, 7)
    X[:, 0] = np.isin(np.arange(300), np.flatnonzero(y)[:3])
    with pytest.warns(jl.ConvergenceWarning, match="separated"):
        assert jl.fit(X, y, C=INF, link=link).status == jl.Status.DIVERGING


@pytest.mark.parametrize("size", SIZES)
@pytest.mark.parametrize(("dummy", "start", "intercept"), [(1, 900.0, 0.0), (0, -900.0, 900.0)])
def test_a_start_where_the_loss_has_rounded_away_is_not_the_optimum(size, dummy, start, intercept):
    X, y = table(*SIZES[size])
    X[:, 0] = np.isin(np.arange(len(y)), np.flatnonzero(y)[:3]) == dummy
    with pytest.warns(jl.ConvergenceWarning, match="separated"):
        jl.fit(X, y, C=INF, init=(start * np.eye(X.shape[1])[0], intercept))


def test_a_path_warns_once_and_names_the_C():
    X, y = table(classes=3)
    with pytest.warns(jl.ConvergenceWarning, match="1 of 4 fits, at C = inf.*separated") as caught:
        path = jl.path(X, np.where(X[:, 0] > 1, 2, y % 2), [0.1, INF, 10.0, 1e8])
    assert len(caught) == 1 and caught[0].filename == __file__
    np.testing.assert_array_equal(path.converged, [True, False, True, True])


def test_an_unpenalised_feature_can_diverge_at_finite_C():
    X, y = table()
    X[:, 0] = np.isin(np.arange(len(y)), np.flatnonzero(y)[:3])
    with pytest.warns(jl.ConvergenceWarning, match="separated"):
        jl.fit(X, y, penalty=jl.penalties.ridge([0, 1, 1, 1]))


def test_float32_admits_that_it_cannot_hold_the_intercept():
    X, y = table()
    with pytest.warns(jl.ConvergenceWarning, match="float64"):
        jl.fit(X + 1.7e9, y, dtype="float32")


def test_float32_does_not_take_a_lopsided_dummy_for_separation():
    X, y = table(*SIZES["sampled"])
    X[:, 0] = np.isin(np.arange(len(y)), [*np.flatnonzero(y)[:60], np.flatnonzero(1 - y)[0]])
    assert_same_model(jl.fit(X, y, C=INF, dtype="float32"), logistic_optimum(X, y, INF), 1e-3)


@pytest.mark.filterwarnings("ignore::jlogreg.ConvergenceWarning")
@pytest.mark.parametrize("seed", range(6))
def test_float32_owns_up_to_a_gain_between_columns_that_it_can_hardly_tell_apart(seed):
    X, y = table(5000, 4, seed=seed)
    X[:, 1] = X[:, 0] + 1e-5 * np.random.default_rng(seed + 99).normal(size=5000)
    fit = jl.fit(X, y, C=INF, dtype="float32")
    assert not fit.converged or newton_step(X, y, fit.coef, fit.intercept, INF)[1] < 1e-4 * fit.objective
    X[:, 1] = X[:, 0] + X[:, 2]
    # float32 cannot tell an exact total from one that is off in the eighth digit, unless a penalty holds it.
    assert jl.fit(X, y, C=INF, dtype="float32").status == jl.Status.STALLED
    assert jl.fit(X, y, dtype="float32").converged
