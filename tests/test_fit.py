"""`fit`, `path`, `grid` and `objective` against peers, closed forms and optimality conditions."""

import inspect

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from reference import assert_same_model, logistic_objective, logistic_optimum, table
from scipy import optimize, special, stats
from sklearn.linear_model import LogisticRegression

import jlogreg as jl

X, y = table()
X3, y3 = table(classes=3)
WEIGHTS = np.random.default_rng(1).uniform(0.2, 3, len(y))


def peer(X, y, sample_weight=None, **options):
    model = LogisticRegression(solver="newton-cholesky", tol=1e-13, **options).fit(X, y, sample_weight)
    return (model.coef_[0], model.intercept_[0]) if len(model.classes_) == 2 else (model.coef_, model.intercept_)


@pytest.mark.parametrize("data", [(X, y), (X3, y3)], ids=["binary", "softmax"])
@pytest.mark.parametrize(
    "options",
    [
        {"C": 0.01},
        {"sample_weight": WEIGHTS},
        {"class_weight": "balanced", "sample_weight": WEIGHTS},
        {"class_weight": {0: 4.0}},
        {"fit_intercept": False},
    ],
    ids=lambda options: "+".join(options),
)
def test_fit_matches_scikit_learn(data, options):
    assert_same_model(jl.fit(*data, **options), peer(*data, **options))


@pytest.mark.parametrize(
    ("rows", "features", "classes"),
    [(9000, 30, 2), (45_000, 100, 2), (40, 900, 2), (900, 60, 5), (600, 5, 20)],
    ids=["sampled", "large", "wide", "class by class", "many classes"],
)
def test_every_kind_of_preconditioner_reaches_the_optimum(rows, features, classes):
    data = table(rows, features, classes)
    assert_same_model(jl.fit(*data, tol=1e-13), peer(*data))


def test_offset_objective_and_predictions():
    offset = np.cos(np.arange(len(y)))
    fit = jl.fit(X, y, C=0.5, offset=offset, sample_weight=WEIGHTS)
    coef, intercept = logistic_optimum(X, y, 0.5, WEIGHTS, offset)
    assert_same_model(fit, (coef, intercept))
    assert fit.objective == pytest.approx(logistic_objective(X, y, coef, intercept, 0.5, WEIGHTS, offset), rel=1e-12)
    z = X @ coef + intercept + offset
    np.testing.assert_allclose(fit.predict_proba(X, offset), special.expit(np.c_[-z, z]), atol=1e-6)
    np.testing.assert_array_equal(fit.predict(X, offset), z > 0)


def test_softmax_offset_moves_the_weights_by_its_own():
    shift = np.array([[1.0, 0, 0, 2], [-1, 0, 1, 0], [0, 0, -1, -2]])
    plain, shifted = jl.fit(X3, y3, C=np.inf), jl.fit(X3, y3, C=np.inf, offset=X3 @ shift.T)
    assert_same_model(shifted, (plain.coef - shift, plain.intercept))
    np.testing.assert_allclose(np.r_[plain.coef.sum(0), plain.intercept.sum()], 0, atol=1e-12)
    np.testing.assert_allclose(shifted.predict_proba(X3, X3 @ shift.T), plain.predict_proba(X3), atol=1e-6)


@pytest.mark.parametrize(
    ("link", "distribution"),
    [
        (jl.links.probit, stats.norm),
        (jl.links.cloglog, stats.gumbel_l),
        (jl.links.cauchit, stats.cauchy),
        (jax.scipy.stats.norm.cdf, stats.norm),
    ],
)
def test_links_solve_their_likelihood_equations(link, distribution):
    A = np.c_[X, np.ones(len(y))]

    def equations(theta):
        z = A @ theta
        return A.T @ (distribution.pdf(z) * np.where(y, 1 / distribution.cdf(z), -1 / distribution.sf(z)))

    theta = optimize.fsolve(equations, np.zeros(5), xtol=1e-12)
    fit = jl.fit(X, y, C=np.inf, link=link)
    assert_same_model(fit, (theta[:-1], theta[-1]))
    np.testing.assert_allclose(fit.predict_proba(X)[:, 1], distribution.cdf(A @ theta), atol=1e-6)
    np.testing.assert_array_equal(fit.predict(X), distribution.cdf(A @ theta) > 0.5)


def test_one_vs_rest_is_a_binary_fit_per_class():
    fit = jl.fit(X3, y3, multiclass="ovr")
    coef, intercept = map(np.array, zip(*(logistic_optimum(X3, y3 == k) for k in range(3)), strict=True))
    assert_same_model(fit, (coef, intercept))
    each = special.expit(X3 @ coef.T + intercept)
    np.testing.assert_allclose(fit.predict_proba(X3), each / each.sum(1, keepdims=True), atol=1e-6)
    assert jl.objective(X3, y3, multiclass="ovr")(coef, intercept) == pytest.approx(fit.objective, rel=1e-12)


@pytest.mark.parametrize("intercept", [True, False])
def test_standardize_penalises_on_the_weighted_scale(intercept):
    raw = np.c_[X[:, :3] * [1e3, 1, 1e-2] + [2e3, 0, 0], X[:, 3] > 0]
    spread = np.sqrt(np.cov(raw.T, aweights=WEIGHTS, ddof=0).diagonal())
    coef, level = peer(raw / spread, y, WEIGHTS, C=0.1, fit_intercept=intercept)
    fit = jl.fit(raw, y, C=0.1, sample_weight=WEIGHTS, standardize=True, fit_intercept=intercept)
    np.testing.assert_allclose(np.r_[fit.coef * spread, fit.intercept], np.r_[coef, level], atol=1e-6)


def test_least_squares_with_a_quadratic_penalty_has_a_closed_form():
    difference, mean = np.diff(np.eye(4), axis=0), np.array([1.0, 0, -1, 2])
    penalty = jl.penalties.quadratic(difference.T @ difference) + 2 * jl.penalties.ridge([1, 0, 3, 1], mean)
    centred, ridge = X - X.mean(0), np.diag([2.0, 0, 6, 2])
    coef = np.linalg.solve(
        centred.T @ centred + 50 * (difference.T @ difference + ridge), centred.T @ y + 50 * ridge @ mean
    )
    fit = jl.fit(X, y, C=0.02, loss=jl.losses.least_squares, penalty=penalty)
    assert_same_model(fit, (coef, y.mean() - X.mean(0) @ coef))
    np.testing.assert_array_equal(fit.predict(X), fit.decision_function(X) > 0.5)


def test_a_multiclass_loss_that_sees_the_shift_is_not_centred():
    fit = jl.fit(X3, y3, C=np.inf, loss=jl.losses.least_squares)
    theta = np.linalg.lstsq(np.c_[X3, np.ones(len(y3))], np.eye(3)[y3])[0]
    assert_same_model(fit, (theta[:-1].T, theta[-1]))


def test_row_data_reaches_the_loss():
    fit = jl.fit(X, y, loss=lambda z, y, row: row["cost"] * jl.losses.logistic(z, y), row_data={"cost": WEIGHTS})
    assert_same_model(fit, logistic_optimum(X, y, weights=WEIGHTS))


def test_score_term_equals_the_penalty_that_it_implies():
    group = X[:, 0] > 0
    gap = X[group].mean(0) - X[~group].mean(0)
    fit = jl.fit(X, y, score_term=lambda z: 50 * (z[group].mean() - z[~group].mean()) ** 2)
    assert_same_model(fit, jl.fit(X, y, penalty=jl.penalties.quadratic(np.eye(4) + 100 * np.outer(gap, gap))))


@pytest.mark.parametrize(("data", "multiclass"), [((X, y), "softmax"), ((X3, y3), "softmax"), ((X3, y3), "ovr")])
def test_path_equals_separate_fits_in_the_order_given(data, multiclass):
    Cs = np.random.default_rng(0).permutation(np.r_[np.logspace(-8, 4, 37), 1.0, 1.0, np.inf])
    path = jl.path(*data, Cs, multiclass=multiclass)
    np.testing.assert_array_equal(path.C, Cs)
    for C, point in zip(Cs, path, strict=True):
        assert_same_model(point, jl.fit(*data, C=C, multiclass=multiclass), 1e-4)
    np.testing.assert_allclose(path.predict_proba(data[0])[7], path[7].predict_proba(data[0]), atol=1e-14)
    assert path[3:9].coef.shape == (6, *path.coef.shape[1:])


@pytest.mark.parametrize("warm_start", [True, False])
def test_path_on_a_sampled_table_matches_scipy(warm_start):
    data, Cs = table(9000, 30), np.logspace(-5, 2, 30)
    path = jl.path(*data, Cs, warm_start=warm_start)
    for i in 0, 11, 18, 29:
        assert_same_model(path[i], logistic_optimum(*data, Cs[i]), 1e-4)


@pytest.mark.parametrize("units", [1e-4, 1.0, 1e5])
def test_grid_spans_from_shrunk_to_free(units):
    path, free = jl.path(X * units, y, 40), jl.fit(X * units, y, C=np.inf)
    share = np.linalg.norm(path.coef, axis=1) / np.linalg.norm(free.coef)
    assert 1e-4 < share[0] < 0.02 and 0.999 < share[-1] <= 1
    np.testing.assert_array_equal(path.C, jl.grid(X * units, y, 40))
    assert (np.diff(path.C) > 0).all()


def test_objective_is_differentiable_in_the_callers_precision():
    cost, coef = jl.objective(X, y, C=0.5, sample_weight=WEIGHTS), np.array([0.1, -0.2, 0.3, 0.0])
    assert cost(coef, 0.2) == pytest.approx(logistic_objective(X, y, coef, 0.2, 0.5, WEIGHTS), rel=1e-14)
    gradient = jax.jit(jax.grad(cost))(coef, 0.2)
    assert gradient.dtype == jnp.float32
    np.testing.assert_allclose(gradient, X.T @ (WEIGHTS * (special.expit(X @ coef + 0.2) - y)) + 2 * coef, rtol=1e-4)


def test_float32_on_request():
    fit = jl.fit(X, y, dtype="float32")
    assert fit.coef.dtype == np.float32
    assert_same_model(fit, logistic_optimum(X, y), 1e-4)


def test_init_at_the_optimum_needs_no_step():
    fit = jl.fit(X, y)
    assert fit.n_iter > 0 and jl.fit(X, y, init=fit).n_iter == 0
    assert_same_model(jl.fit(X, y, init=(np.full(4, 50.0), -80.0)), fit)


def test_intercept_alone():
    assert jl.fit(X[:, :0], y).intercept == pytest.approx(special.logit(y.mean()))


def test_verbs_show_and_document_every_keyword():
    for verb in jl.fit, jl.path, jl.trace, jl.grid, jl.objective:
        assert {"link", "sample_weight", "tol"} < set(inspect.signature(verb).parameters)
        assert all(name in verb.__doc__ for name in list(inspect.signature(verb).parameters)[5:])


@pytest.mark.slow
def test_twenty_classes_match_scikit_learn_and_can_be_ordered():
    rows, labels = table(600)[0], np.arange(600) % 20
    rows = rows + labels[:, None] / 20
    theirs = LogisticRegression(solver="newton-cholesky", tol=1e-12).fit(rows, labels)
    assert_same_model(jl.fit(rows, labels, tol=1e-13), (theirs.coef_, theirs.intercept_), 1e-5)
    ordered = jl.fit(rows, labels, multiclass="ordinal", tol=1e-13).check()
    likelihood = np.log(ordered.predict_proba(rows)[np.arange(600), labels]).sum()
    assert ordered.objective == pytest.approx(ordered.coef @ ordered.coef / 2 - likelihood)
