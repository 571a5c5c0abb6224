"""`infer`, against statsmodels, closed forms and SciPy's optimisers."""

import dataclasses
import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from matplotlib import pyplot
from numpy.testing import assert_allclose
from reference import logistic_objective, logistic_optimum, table
from scipy import optimize, sparse, special, stats

import jlogreg as jl
from jlogreg.verbs.inference import profile

X, y = table()
A = sm.add_constant(X)
y3 = table(classes=3)[1]
rng = np.random.default_rng(1)
counts = rng.integers(1, 4, len(y))
groups = rng.integers(50, size=len(y))
marked = np.c_[X[:, :3], (X[:, 3] > 1) & (y == 1)]  # The last column separates quasi-completely.
Z = stats.norm.ppf(0.975)
CUTOFF = Z**2 / 2
slow = pytest.mark.slow


def glm(*data, link=None, fit=None, **options):
    family = sm.families.Binomial(link)
    return sm.GLM(*(data or (y, A)), family=family, **options).fit(tol=1e-13, **fit or {})


def assert_same_table(found, expected, rtol=1e-6):
    assert_allclose(found.estimate, expected.params, rtol=rtol)
    assert_allclose(found.se, expected.bse, rtol=rtol)
    assert_allclose(found.cov, expected.cov_params(), rtol=10 * rtol, atol=1e-9)
    assert_allclose(found.p, expected.pvalues, rtol=100 * rtol)
    assert_allclose(found.ci, expected.conf_int(), rtol=100 * rtol)


def assert_alike(found, expected, rtol=1e-7):
    for field in ("estimate", "se", "ci"):
        assert_allclose(getattr(found, field), getattr(expected, field), rtol=rtol)


def held_minimum(cost, start, index, value):
    rest = np.delete(start, index)
    return optimize.minimize(lambda free: cost(np.insert(free, index, value)), rest, method="SLSQP", tol=1e-13).fun


def assert_profiles(found, cost, terms):
    estimate, ci = found.estimate.ravel(), found.ci.reshape(-1, 2)
    assert (ci[:, 0] < estimate).all() and (estimate < ci[:, 1]).all()
    for index in terms:
        rises = [held_minimum(cost, estimate, index, end) - cost(estimate) for end in ci[index]]
        assert_allclose(rises, CUTOFF, rtol=1e-5)


def hessian(cost, at, step=1e-4):
    steps = step * np.eye(len(at))
    mixed = [[cost(at + a + b) - cost(at + a - b) - cost(at - a + b) + cost(at - a - b) for a in steps] for b in steps]
    return np.array(mixed) / (4 * step**2)


def test_default_table_matches_statsmodels():
    found, expected = jl.infer(X, y), glm()
    assert_same_table(found, expected)
    assert_allclose([found.log_likelihood, found.deviance, found.aic], [expected.llf, expected.deviance, expected.aic])
    assert_allclose(found.odds_ratios(), np.exp(np.c_[expected.params, expected.conf_int()]), rtol=1e-6)
    assert_allclose(jl.infer(X, y, level=0.5).ci, expected.conf_int(0.5), rtol=1e-6)
    assert found.cov_type == "hessian" and found.fit.converged and found.terms[:2] == ("intercept", "x0")
    assert_same_table(jl.infer(X, y, fit_intercept=False), glm(y, X))


def test_probability_intervals_match_statsmodels():
    found, expected = jl.infer(X, y).predict_interval(X[:9], level=0.9), glm().get_prediction(A[:9])
    assert_allclose(np.c_[found.lower[:, 1], found.upper[:, 1]], expected.conf_int(alpha=0.1), rtol=1e-6)
    assert_allclose(found.lower[:, 0], 1 - found.upper[:, 1])
    assert len(found.to_frame()) == 18 and "90%" in repr(found)


@slow
def test_observed_and_expected_information_differ_under_probit():
    probit = {"link": jl.links.probit}
    assert_same_table(jl.infer(X, y, **probit), sm.Probit(y, A).fit(disp=0, tol=1e-13))
    assert_same_table(jl.infer(X, y, cov="fisher", **probit), glm(link=sm.families.links.Probit()))
    assert_same_table(jl.infer(X, y, cov="sandwich", **probit), sm.Probit(y, A).fit(disp=0, cov_type="HC0"))
    with pytest.raises(ValueError, match="only under the logit"):
        jl.infer(X, y, **probit).odds_ratios()
    with pytest.raises(ValueError, match="not nested"):
        jl.infer(X, y, **probit).likelihood_ratio_test(jl.infer(X, y, fit_intercept=False))


def test_clusters_match_statsmodels_however_they_are_spelled():
    expected = glm(fit={"cov_type": "cluster", "cov_kwds": {"groups": groups, "use_correction": False}})
    for spelled in (groups, groups.astype(str), list(groups / 2)):
        assert_same_table(jl.infer(X, y, clusters=spelled, cov="sandwich"), expected)
    assert "too narrow" in repr(jl.infer(X, y, clusters=groups % 8, cov="sandwich"))


@pytest.mark.parametrize("options", [{}, {"cov": "sandwich"}, {"class_weight": "balanced"}, {"firth": True}])
def test_a_weight_is_that_many_rows(options):
    weights = np.r_[np.full(30, 3), np.zeros(55, int), np.ones(115, int)]
    dirty = np.where(weights[:, None] > 0, X, np.nan)
    found = jl.infer(dirty, y, sample_weight=weights, **options)
    assert_alike(found, jl.infer(X.repeat(weights, 0), y.repeat(weights), **options))
    assert found.n == weights.sum()


def test_sampling_weights_have_no_scale_and_make_each_row_a_unit():
    found = jl.infer(X, y, sample_weight=counts / 1e4, weights="sampling")
    assert found.cov_type == "sandwich"
    assert_same_table(found, glm(var_weights=counts, fit={"cov_type": "HC0"}))
    options = {"weights": "sampling", "firth": True}
    assert_alike(jl.infer(X, y, sample_weight=counts, **options), jl.infer(X, y, sample_weight=counts / 1e4, **options))
    fractional, whole = (jl.infer(X, y, sample_weight=counts * unit) for unit in (1 / 7, 0.1 * 30))
    assert_alike(fractional, found)
    assert "weights='frequency'" in repr(fractional) and "weights='sampling'" in repr(whole)
    assert_same_table(whole, glm(freq_weights=3 * counts))
    assert_same_table(jl.infer(X, y, sample_weight=counts / 7, weights="frequency"), glm(freq_weights=counts / 7))


def test_binomial_counts_get_the_hessian_and_are_one_unit_to_the_sandwich():
    trials = 2 + counts
    hits = np.random.default_rng(2).binomial(trials, special.expit(X[:, 0]))
    found, expected = jl.infer(X, hits / trials, sample_weight=trials), glm(np.c_[hits, trials - hits], A)
    assert_same_table(found, expected)
    assert_allclose(found.deviance, expected.deviance)
    robust = jl.infer(X, hits / trials, sample_weight=trials, cov="sandwich")
    assert_same_table(robust, glm(hits / trials, A, var_weights=trials, fit={"cov_type": "HC0"}))


@slow
def test_other_losses_get_the_sandwich():
    squares = jl.infer(X, y, loss=jl.losses.least_squares)
    assert_same_table(squares, sm.OLS(y, A).fit(cov_type="HC0"))
    assert np.isnan(squares.aic)
    assert_alike(jl.infer(X, y, loss=3 * jl.losses.logistic), jl.infer(X, y, cov="sandwich"))
    for options in ({"cov": "fisher"}, {"firth": True}):
        with pytest.raises(ValueError, match="this loss is not one"):
            jl.infer(X, y, loss=3 * jl.losses.logistic, **options)


@slow
def test_a_likelihood_that_the_user_wrote_with_an_offset():
    def mine(z, y):
        return jnp.logaddexp(0, z) - y * z

    found, expected = jl.infer(X, y, loss=mine, cov="fisher", offset=counts), glm(offset=counts)
    assert_same_table(found, expected)
    assert_allclose(found.log_likelihood, expected.llf)
    ends = expected.get_prediction(A[:3], offset=counts[:3]).conf_int()
    assert_allclose(found.predict_interval(X[:3], counts[:3]).upper[:, 1], ends[:, 1], rtol=1e-6)
    with pytest.raises(ValueError, match="not nested"):
        found.likelihood_ratio_test(jl.infer(X, y, fit_intercept=False))


def test_raw_units_do_not_hurt():
    scale, shift = np.array([60.0, 1e-9, 1e12, 1]), np.array([1.7e9, 0, 1.7e18, -2000])
    raw = X * scale + shift
    for options in ({"intervals": "profile"}, {"clusters": groups}, {"firth": True}):
        found, expected = jl.infer(raw, y, **options), jl.infer(X, y, **options)
        assert_allclose(found.se[1:] * scale, expected.se[1:], rtol=1e-7)
        assert_allclose(found.ci[1:] * scale[:, None], expected.ci[1:], rtol=1e-6)
        assert_allclose(found.predict_interval(raw).lower, expected.predict_interval(X).lower, rtol=1e-6)


def test_highly_correlated_columns_and_an_outlier_keep_their_errors():
    close = np.c_[X[:, :3], X[:, 0] + 1e-5 * X[:, 3]]
    assert_allclose(jl.infer(close, y).se[4] * 1e-5, glm().bse[4], rtol=1e-6)
    wild = X.copy()
    wild[0] = 1e9 * glm().params[1:] * (2 * y[0] - 1)
    assert_allclose(jl.infer(wild, y).se, glm(y[1:], A[1:]).bse, rtol=1e-5)


@pytest.mark.parametrize("C", [np.inf, 0.1])
def test_profile_intervals_end_where_the_objective_has_risen_enough(C):
    found = jl.infer(X, y, C=C, intervals="profile")
    assert_profiles(found, lambda b: logistic_objective(X, y, b[1:], b[0], C), range(5))


def test_with_huge_counts_the_profile_is_a_parabola():
    for weight in (1e7, 1e9):
        found = jl.infer(X, y, sample_weight=weight, intervals="profile")
        assert_allclose((found.ci - found.estimate[:, None]) / found.se[:, None] / [-Z, Z], 1, rtol=1e-3)
    with pytest.raises(ValueError, match="rounding"):
        jl.infer(X, y, sample_weight=1e14, intervals="profile")


def test_a_smooth_penalty_acts_as_a_prior():
    twins = np.c_[X[:, :3], X[:, 0]]
    found, (coef, intercept) = jl.infer(twins, y, C=0.1), logistic_optimum(twins, y, 0.1)
    B, p = sm.add_constant(twins), special.expit(twins @ coef + intercept)
    information = (B.T * p * (1 - p)) @ B
    cov = np.linalg.inv(information + np.diag([0, 10, 10, 10, 10]))
    assert_allclose(found.cov, cov, rtol=1e-6)
    assert_allclose(found.df, np.trace(cov @ information))
    assert "credible" in repr(found)
    assert_allclose(jl.infer(twins, y, C=0.1, cov="sandwich").cov, cov @ (B.T * (y - p) ** 2) @ B @ cov, rtol=1e-6)


def jeffreys(columns):
    def cost(b):
        weights = special.expit(columns @ b) * special.expit(-columns @ b)
        penalty = np.linalg.slogdet((columns.T * weights) @ columns)[1] / 2
        return logistic_objective(columns, y, b, 0, np.inf) - penalty

    return cost


@pytest.mark.parametrize("data", [marked, np.c_[X[:, :3], y + X[:, 3] / 10]], ids=["quasi", "complete"])
def test_separated_data_are_sent_to_firth(data):
    with pytest.raises(ValueError, match=r"separated by 'x3'.*firth=True"):
        jl.infer(data, y)
    found, cost = jl.infer(data, y, firth=True, intervals="profile"), jeffreys(sm.add_constant(data))
    assert_allclose(found.estimate, optimize.minimize(cost, np.zeros(5), jac="3-point", tol=1e-9).x, atol=1e-5)
    assert_profiles(found, cost, [1, 2] if data[:, 3].min() else [0, 4])
    assert_allclose(found.fit.coef, found.estimate[1:])
    with pytest.raises(ValueError, match="no residuals"):
        jl.infer(data, y, firth=True, clusters=groups)


@slow
def test_a_firth_profile_finds_the_lower_of_two_valleys():
    data = np.c_[X[:, :3], y + X[:, 3] / 10]
    found, cost = jl.infer(data, y, firth=True, intervals="profile"), jeffreys(sm.add_constant(data))
    starts = 3 * found.estimate + 3 * np.random.default_rng(0).normal(size=(12, 5))
    least = min(held_minimum(cost, start, 0, found.ci[0, 0]) for start in starts)
    assert_allclose(least - cost(found.estimate), CUTOFF, rtol=1e-4)


@slow
@pytest.mark.parametrize(
    ("seed", "ends"),
    [
        (14, [[-2.45, 2.92], [0.43, 28.45], [0.51, 26.25], [-18.94, 31.75]]),
        (17, [[-8.66, 0.62], [0.95, 18.06], [0.93, 16.09], [-0.71, 28.55]]),
        (33, [[-4.14, 2.16], [1.32, 19.0], [1.65, 14.16], [-15.29, 2.77]]),
    ],
)
def test_a_firth_profile_reaches_a_valley_that_lies_apart(seed, ends, monkeypatch):
    """The ends are the furthest points within the cutoff that gradient ascent found from 300 starts for each."""
    rng = np.random.default_rng(seed)
    rows = rng.normal(size=(20, 3))
    rows[:, 2] = rng.random(20) < 0.3
    labels = rows[:, :2].sum(1) * 30 + rng.logistic(size=20) > 0
    points, furthest = [], profile._Profile.furthest

    def recorded(search, *arguments):
        end, beta = furthest(search, *arguments)
        coef, intercept = search.objective.surface.coordinates.to_user(beta)
        points.append(np.r_[intercept, coef[0]])
        return end, beta

    monkeypatch.setattr(profile._Profile, "furthest", recorded)
    found = jl.infer(rows, labels, firth=True, intervals="profile")
    assert ((found.ci - ends) * [-1, 1] > -0.01).all()

    # Where an end lies further out, its point must be on the cutoff. Cauchy-Binet gives the determinant exactly.
    columns, subsets = sm.add_constant(rows), np.array(list(itertools.combinations(range(20), 4)))
    minors = np.linalg.det(columns[subsets]) ** 2

    def cost(b):
        log_weights = special.log_expit(columns @ b) + special.log_expit(-columns @ b)
        penalty = special.logsumexp(log_weights[subsets].sum(1), b=minors) / 2
        return logistic_objective(columns, labels, b, 0, np.inf) - penalty

    assert_allclose([point[i // 2] for i, point in enumerate(points)], found.ci.ravel(), atol=1e-3)
    assert_allclose([cost(point) - cost(found.estimate) for point in points], CUTOFF, rtol=1e-3)


def test_firth_adds_a_half_to_each_cell_of_a_saturated_table():
    cells = np.array([[7, 0, 2], [3, 5, 1]])
    group, label = np.indices(cells.shape).reshape(2, -1)
    found = jl.infer(group[:, None], label, sample_weight=cells.ravel(), firth=True)
    odds = np.log((cells[:, 1:] + 0.5) / (cells[:, :1] + 0.5))
    assert_allclose(found.estimate, np.c_[odds[0], odds[1] - odds[0]], rtol=1e-8)
    assert_allclose(found.fit.predict_proba([[0], [1]]), (cells + 0.5) / (cells + 0.5).sum(1, keepdims=True))


@slow
def test_firth_under_probit_solves_the_adjusted_equations():
    found, B = jl.infer(marked, y, firth=True, link=jl.links.probit), sm.add_constant(marked)
    z = B @ found.estimate
    p, density = stats.norm.cdf(z), stats.norm.pdf(z)
    weights = density**2 / (p * (1 - p))
    hat = weights * ((B @ np.linalg.inv((B.T * weights) @ B)) * B).sum(1)
    assert_allclose(B.T @ (weights / density * (y - p) - hat * z / 2), 0, atol=1e-7)
    with pytest.raises(ValueError, match="penalised likelihood"):
        jl.infer(marked, y, firth=True, link=jl.links.probit, intervals="profile")


def softmax_scores(b):
    return np.c_[np.zeros(len(A)), A @ b.reshape(2, 5).T]


def softmax_cost(b):
    return -special.log_softmax(softmax_scores(b), axis=1)[np.arange(len(A)), y3].sum()


def assert_delta_intervals(found, probabilities):
    estimate = found.estimate.ravel()
    steps = 1e-6 * np.eye(len(estimate))
    slopes = [special.logit(probabilities(estimate + s)) - special.logit(probabilities(estimate - s)) for s in steps]
    se = np.sqrt(np.einsum("ank,ab,bnk->nk", slopes, found.cov, slopes)) / 2e-6
    expected = special.expit(special.logit(probabilities(estimate)) - Z * se)
    assert_allclose(found.predict_interval(X).lower, expected, rtol=1e-5)


def test_softmax_is_contrasted_with_the_first_class():
    found, expected = jl.infer(X, y3, intervals="profile"), sm.MNLogit(y3, A).fit(disp=0, tol=1e-13)
    assert_allclose(found.estimate, expected.params.T, rtol=1e-6)
    assert_allclose(found.cov, expected.cov_params(), rtol=1e-5)
    assert_allclose(found.aic, expected.aic)
    assert_profiles(found, softmax_cost, [0, 7])
    assert_delta_intervals(found, lambda b: special.softmax(softmax_scores(b), axis=1))
    assert_alike(jl.infer(X, y3, cov="fisher"), jl.infer(X, y3))
    assert found.to_frame()["class"].tolist() == [1] * 5 + [2] * 5 and found.wald_test("x1").df == 2
    gradients = expected.model.score_obs(expected.params.ravel(order="F"))
    sums = pd.DataFrame(gradients).groupby(groups).sum().to_numpy()
    for options, units in [({"cov": "sandwich"}, gradients), ({"clusters": groups, "cov": "sandwich"}, sums)]:
        assert_allclose(jl.infer(X, y3, **options).cov, found.cov @ units.T @ units @ found.cov, rtol=1e-5)


@slow
@pytest.mark.parametrize("factors", [np.array([1.0, 2, 0, 4]), np.array([[1.0], [5], [9]]) * [1, 2, 3, 4]])
def test_penalised_softmax(factors):
    found = jl.infer(X, y3, C=0.5, penalty=jl.penalties.ridge(factors))
    full = np.c_[found.fit.intercept, found.fit.coef].ravel()
    contrast = np.kron([[-1, 1, 0], [-1, 0, 1]], np.eye(5))
    curvature = hessian(lambda b: softmax_cost(contrast @ b) + (factors * b.reshape(3, 5)[:, 1:] ** 2).sum(), full)
    assert_allclose(found.cov, contrast @ np.linalg.pinv(curvature, 1e-5) @ contrast.T, atol=1e-6)


def ordinal_probabilities(b, cdf=special.expit, offset=0):
    below = cdf(b[:2] - (X @ b[2:] + offset)[:, None])
    return np.diff(below, prepend=0, append=1)


def ordinal_cost(b, *model):
    return -np.log(ordinal_probabilities(b, *model)[np.arange(len(X)), y3].clip(1e-300)).sum()


@slow
def test_ordinal_thresholds_come_first():
    found = jl.infer(X, y3, multiclass="ordinal", intervals="profile")
    assert found.terms[:3] == ("0|1", "1|2", "x0")
    assert_allclose(found.estimate, optimize.minimize(ordinal_cost, [-1, 1, 0, 0, 0, 0], jac="3-point").x, atol=1e-5)
    assert_allclose(found.cov, np.linalg.inv(hessian(ordinal_cost, found.estimate)), atol=1e-7)
    assert_profiles(found, ordinal_cost, [0, 1, 3])
    assert_delta_intervals(found, ordinal_probabilities)
    penalised = jl.infer(X, y3, multiclass="ordinal", C=0.1)
    curvature = hessian(lambda b: ordinal_cost(b) + 5 * b[2:] @ b[2:], penalised.estimate)
    assert_allclose(penalised.cov, np.linalg.inv(curvature), atol=1e-7)
    with pytest.raises(ValueError, match=r"separated by 'x3'.*firth=True"):
        jl.infer(np.c_[X[:, :3], (X[:, 3] > 1) & (y3 == 2)], y3, multiclass="ordinal")


@slow
def test_ordinal_expected_information_with_a_link_and_an_offset():
    model = stats.norm.cdf, counts / 2
    found = jl.infer(X, y3, multiclass="ordinal", link=jl.links.probit, offset=counts / 2, cov="fisher")
    b, steps = found.estimate, 1e-6 * np.eye(6)
    slopes = np.array([ordinal_probabilities(b + s, *model) - ordinal_probabilities(b - s, *model) for s in steps])
    information = np.einsum("ank,bnk->ab", slopes / ordinal_probabilities(b, *model), slopes) / 4e-12
    assert_allclose(found.cov, np.linalg.inv(information), atol=1e-8)
    assert_allclose(found.log_likelihood, -ordinal_cost(b, *model))


@slow
def test_ordinal_firth_adds_a_half_to_the_outer_classes():
    found = jl.infer(np.zeros((4, 0)), [0, 1, 2, 3], sample_weight=[1, 5, 1, 3], multiclass="ordinal", firth=True)
    assert_allclose(found.estimate, special.logit(np.array([1.5, 6.5, 7.5]) / 11), rtol=1e-8)


@slow
def test_sparse_rows_and_bounds_that_do_not_hold_change_nothing():
    thin = X * (X > 0)
    found, expected = jl.infer(sparse.csr_array(thin), y), jl.infer(thin, y)
    assert_alike(found, expected)
    assert_allclose(found.predict_interval(sparse.coo_matrix(thin)).lower, expected.predict_interval(thin).lower)
    assert_alike(jl.infer(X, y, bounds=(-9, 9)), jl.infer(X, y))
    with pytest.raises(ValueError, match="bounds hold the weights of 'x2'"):
        jl.infer(X, y, bounds=(0, 9))


def test_a_saved_table_still_predicts_and_compares(tmp_path):
    found, small = jl.infer(X, y), jl.infer(X, y, fit_intercept=False)
    jl.save(found, tmp_path / "table")
    loaded = jl.load(tmp_path / "table")
    assert repr(loaded) == repr(found)
    assert np.array_equal(loaded.predict_interval(X).lower, found.predict_interval(X).lower)
    assert loaded.likelihood_ratio_test(small).p == found.likelihood_ratio_test(small).p


@slow
def test_nested_models_are_compared_whatever_their_columns_are_called():
    small = np.c_[X[:, 0] + X[:, 1], 1e9 + X[:, 2]]
    large, reduced = jl.infer(X, y), jl.infer(small, y)
    statistic = 2 * (glm().llf - glm(y, sm.add_constant(small - small.mean(0))).llf)
    for test in (large.likelihood_ratio_test(reduced), reduced.likelihood_ratio_test(large)):
        assert_allclose([test.statistic, test.df, test.p], [statistic, 2, stats.chi2.sf(statistic, 2)], rtol=1e-6)
    refusals = {
        "cannot give": jl.infer(small**2, y),
        "each has 5": large,
        "same rows": jl.infer(small[1:], y[1:]),
        "wald_test": jl.infer(small, y, clusters=groups),
        "penalty": jl.infer(small, y, C=1.0),
        "Firth": jl.infer(small, y, firth=True),
    }
    for message, other in refusals.items():
        with pytest.raises(ValueError, match=message):
            large.likelihood_ratio_test(other)


@slow
def test_the_model_with_no_features():
    null = jl.infer(X[:, :0], y, intervals="profile")
    assert_allclose(null.se, (len(y) * y.var()) ** -0.5)
    assert_allclose(jl.infer(X, y).likelihood_ratio_test(null).p, sm.Logit(y, A).fit(disp=0).llr_pvalue, rtol=1e-6)


def test_a_frame_has_reference_levels_and_its_names_stay_text():
    frame = pd.DataFrame({"<b>$x^$": X[:, 0], "site": np.array(list("abcd"))[groups % 4]})
    found, expected = jl.infer(frame, y), glm(y, np.c_[A[:, :2], np.eye(4)[groups % 4, 1:]])
    assert_same_table(found, expected)
    assert found.to_frame()["term"].tolist() == ["intercept", "<b>$x^$", "site[b]", "site[c]", "site[d]"]
    assert_allclose(found.wald_test("site").p, expected.wald_test(np.eye(5)[2:], scalar=True).pvalue, rtol=1e-6)
    assert_allclose(found.predict_interval(frame.iloc[:, ::-1]).upper, found.predict_interval(frame).upper)
    assert "&lt;b&gt;$x" in found._repr_html_() and "site[d]" in repr(found.odds_ratios())
    with pytest.raises(dataclasses.FrozenInstanceError):
        found.se = None
    with pytest.raises(ValueError, match="'age'"):
        found.wald_test(["site", "age"])
    with pytest.raises(ValueError, match="indexes"):
        jl.infer(frame, y, clusters=pd.Series(groups)[::-1])
    axes = jl.plot.coefficients(found.odds_ratios())
    axes.figure.canvas.draw()
    assert [label.get_text() for label in axes.get_yticklabels()] == list(found.terms[1:])
    assert_allclose(np.array(axes.collections[0].get_segments())[..., 0], np.exp(found.ci[1:]))
    assert axes.get_xscale() == "log"
    pyplot.close(axes.figure)


def test_the_plot_has_a_colour_for_each_contrast_and_an_arrow_for_an_endless_interval():
    found = jl.infer(X, y3)
    ci = found.ci.copy()
    ci[1, 2, 1] = np.inf
    axes = jl.plot.coefficients(dataclasses.replace(found, ci=ci), intercept=True, feature_names=list("abcd"))
    assert [text.get_text() for text in axes.get_legend().get_texts()] == ["1", "2"]
    assert_allclose([line.get_xdata() for line in axes.lines if line.get_marker() == "o"], found.estimate)
    assert [list(line.get_xdata()) for line in axes.lines if line.get_marker() == ">"] == [[axes.get_xlim()[1]]]
    pyplot.close(axes.figure)
    with pytest.raises(TypeError, match=r"jl\.infer"):
        jl.plot.coefficients(found.fit)


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        (np.c_[X, X[:, 1] - 2 * X[:, 3] + 5], "collinear columns: 'x1', 'x3', 'x4'"),
        (np.c_[X, X[:, 1] - 2 * X[:, 3]].astype(np.float32), "collinear columns: 'x1', 'x3', 'x4'"),
        (np.c_[X, 1.7e9 + 3600 * X[:, 2]], "collinear columns: 'x2', 'x4'"),
        (np.c_[X, np.eye(3)[groups % 3]], "collinear columns: 'x4', 'x5', 'x6'"),
        (np.c_[X, np.full(len(X), 0.1)], "constant columns.*: 'x4'"),
        (np.eye(len(X)), "200 columns but only 200 rows"),
    ],
)
def test_collinear_columns_are_named(columns, message):
    for firth in (False, True):
        with pytest.raises(ValueError, match=message):
            jl.infer(columns, y, firth=firth)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"cov": "robust"}, ValueError, "cov must be"),
        ({"intervals": "exact"}, ValueError, "intervals must be"),
        ({"cov": "cr2"}, ValueError, "needs clusters"),
        ({"level": 95}, ValueError, "level must"),
        ({"level": "high"}, TypeError, "level must"),
        ({"firth": 1}, TypeError, "firth must"),
        ({"firth": True, "C": 1.0}, ValueError, "C must be inf"),
        ({"clusters": np.zeros(200)}, ValueError, "single cluster"),
        ({"clusters": np.arange(200) < 5, "sample_weight": np.arange(200) >= 5}, ValueError, "single cluster"),
        ({"clusters": groups[1:]}, ValueError, "clusters must have one entry"),
        ({"clusters": np.where(groups, groups, np.nan)}, ValueError, "clusters must be finite"),
        ({"clusters": groups, "cov": "hessian"}, ValueError, "would ignore"),
        ({"clusters": groups, "intervals": "profile"}, ValueError, "cannot go with the sandwich"),
        ({"penalty": jl.penalties.l1, "C": 0.1}, ValueError, "selection frequencies"),
        ({"penalty": jl.penalties.group_lasso([0, 0, 1, 1]), "C": 0.1}, ValueError, "selection frequencies"),
        ({"score_term": jnp.var}, ValueError, "score_term"),
        ({"classes": [0, 1, 2]}, ValueError, r"classes \[2\]"),
        ({"classes": [0, 1, 2], "multiclass": "ovr"}, ValueError, "separate models"),
        ({"max_iter": 1}, jl.ConvergenceError, "max_iter"),
        ({"max_iter": 1, "firth": True}, jl.ConvergenceError, "max_iter"),
    ],
)
def test_requests_with_no_valid_answer_are_refused(options, error, message):
    with pytest.raises(error, match=message):
        jl.infer(X, y, **options)


def test_a_sandwich_with_nothing_to_measure_is_refused():
    with pytest.raises(ValueError, match="cannot measure the errors of 'intercept', 'x0'"):
        jl.infer(np.eye(5)[groups % 5, 1:], y, clusters=groups % 5)


def test_work_that_cannot_be_done_is_refused_first():
    with pytest.raises(TypeError, match="outside jit"):
        jax.jit(lambda X: jl.infer(X, y).se)(X)
    with pytest.raises(ValueError, match="GiB"):
        jl.infer(np.zeros((4, 50_000)), [0, 1, 0, 1], C=1.0)
