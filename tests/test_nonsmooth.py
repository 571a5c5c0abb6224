"""L1 and its relatives, judged by their optimality conditions and by peers."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from reference import assert_optimal, assert_same_model, central_difference, logistic_gradient, table, violation
from scipy import optimize
from sklearn.linear_model import LogisticRegression

import jlogreg as jl
from jlogreg.penalties import elastic_net, group_lasso, l1, l2, mcp, proximal, scad

slow = pytest.mark.slow
X, y = table(120, 8)
GROUPS = np.array([0, 0, 0, 1, 2, 2, 3, 3])
FACTORS = np.array([0, 1, 2, 0.5, 1, 1, 3, 1])


def soft(v, step):
    return jnp.sign(v) * jnp.maximum(abs(v) - step, 0)


def test_the_lasso_matches_scikit_learn_zero_for_zero():
    peer = LogisticRegression(C=0.15, l1_ratio=1, solver="saga", tol=1e-12, max_iter=100_000).fit(X, y)
    fit = jl.fit(X, y, C=0.15, penalty=l1)
    assert_same_model(fit, (peer.coef_[0], peer.intercept_[0]), 1e-5)
    assert 0 < (fit.coef == 0).sum() < 8 and ((fit.coef == 0) == (peer.coef_[0] == 0)).all()
    assert jl.objective(X, y, C=0.15, penalty=l1)(fit.coef, fit.intercept) == pytest.approx(fit.objective, rel=1e-10)


def test_an_elastic_net_path_with_factors_weights_and_offsets():
    rng = np.random.default_rng(0)
    weights, offset = rng.integers(0, 4, 120), rng.normal(size=120)
    path = jl.path(X, y, 20, penalty=elastic_net(0.7, FACTORS), sample_weight=weights, offset=offset)
    assert_optimal(path, X, y, 0.7 * FACTORS, 0.3 * FACTORS, weights=weights, offset=offset)
    assert path.coef[0, 0] != 0 and not path.coef[0, 1:].any() and path.coef[1, 1:].any()
    gradient = logistic_gradient(X, y, path.coef[0], path.intercept[0], weights, offset)[0]
    assert path.C[0] == pytest.approx((0.7 * FACTORS / abs(gradient))[1:].min(), rel=1e-5)


@pytest.mark.parametrize("C", [0.01, 1, 1e4])
def test_raw_duplicated_and_nearly_separated_columns(C):
    raw = np.c_[X[:, :4] * [1e4, 1e-3, 1, 1] + [5e4, 0, 1000, 0], X[:, 3], -X[:, 3], np.ones(120), y + 0.05 * X[:, 5]]
    assert_optimal(jl.fit(raw, y, C=C, penalty=l1), raw, y, 1)


def test_no_penalty_at_infinite_C():
    assert_same_model(jl.fit(X, y, C=np.inf, penalty=l1), jl.fit(X, y, C=np.inf))
    with pytest.warns(jl.ConvergenceWarning, match="separated"):
        jl.fit(X, X[:, 0] > 0, C=np.inf, penalty=l1)


def test_the_sparse_group_lasso_zeroes_whole_groups():
    path = jl.path(X, y, 12, penalty=group_lasso(np.array(list("aaabccdd"))) + 0.3 * l1)
    assert_optimal(path, X, y, 0.3, groups=GROUPS)
    assert not path.coef[0].any() and path.coef[1].any() and not path.coef[1].all()


def test_bounds_match_scipy_and_are_met_exactly():
    raw, lower, upper = X * 3 + 7, np.where(np.arange(8) % 2, 0.01, -np.inf), 0.1
    fit = jl.fit(raw, y, bounds=(lower, upper))
    cost = jl.objective(raw, y)
    peer = optimize.minimize(
        lambda theta: cost(theta[:-1], theta[-1] - 7 * theta[:-1].sum()),
        np.full(9, 0.05),
        bounds=[*((low, upper) for low in lower), (None, None)],
        tol=1e-14,
    )
    np.testing.assert_allclose(fit.coef, peer.x[:-1], atol=1e-5)
    assert (fit.coef == lower).any() and (fit.coef == upper).any()
    assert jl.objective(raw, y, bounds=(lower, upper))(np.ones(8), 0.0) == np.inf


def test_a_weight_can_leap_from_one_bound_to_the_other():
    for width in (1e-3, 0.05):
        assert_optimal(jl.fit(X, y, bounds=(np.zeros(8), width)), X, y, l2=1, bounds=(0, width))


@pytest.mark.parametrize(
    ("penalty", "slope"),
    [
        (mcp(8.0), lambda size, level: np.maximum(level - size / 8, 0)),
        pytest.param(scad(9.0), lambda size, level: np.clip((9 * level - size) / 8, 0, level), marks=slow),
    ],
)
def test_concave_penalties_are_stationary(penalty, slope):
    wide = 2.5 * X
    path = jl.path(wide, y, np.geomspace(0.005, 1, 25), penalty=penalty)
    bending = 0
    for fit in path.check():
        level = 1 / (fit.C * len(y))
        pull = slope(abs(fit.coef), level)
        gradient = logistic_gradient(wide, y, fit.coef, fit.intercept)[0] / len(y)
        assert violation(fit.coef, gradient, pull).max() < 1e-5
        bending += ((pull > 0) & (pull < level)).sum()
        z = wide @ fit.coef + fit.intercept
        assert fit.objective == pytest.approx(
            (np.logaddexp(0, z) - y * z).sum() + float(penalty(fit.coef, level)) / fit.C, 1e-5
        )
    assert bending and not path.coef[0].any()


@pytest.mark.parametrize("classes", [4, pytest.param(17, marks=slow)])
def test_a_softmax_lasso(classes):
    data, labels = table(120, 5, classes)
    labels[:classes] = range(classes)
    factors = FACTORS[:5]
    for C in (30, 0.2):
        fit = jl.fit(data, labels, C=C, penalty=elastic_net(1, factors))
        assert_optimal(fit, data, labels, factors)
        assert abs(fit.coef[:, 0].sum()) < 1e-9
    assert (fit.coef == 0).any()


@slow
def test_a_group_spans_the_classes_but_one_vs_rest_keeps_them_apart():
    data, labels = table(120, 8, 3)
    fit = jl.fit(data, labels, C=0.06, penalty=group_lasso(GROUPS))
    assert_optimal(fit, data, labels, groups=GROUPS)
    assert 0 < fit.coef.any(0).sum() < 8
    path = jl.path(data, labels, 6, penalty=l1, multiclass="ovr")
    assert not path.coef[0].any() and path.coef[1].any()
    assert_same_model(jl.fit(data, labels == 1, C=path.C[2], penalty=l1), (path.coef[2, 1], path.intercept[2, 1]), 1e-4)


@slow
def test_any_loss_and_link_with_standardize(x64):
    raw = X * 10.0 ** np.arange(-4, 4)
    model = {"loss": jl.losses.focal(1.5, jl.links.probit), "standardize": True}
    path = jl.path(raw, y, 8, penalty=l1, **model).check()
    smooth = jax.jit(jax.grad(jl.objective(raw, y, C=np.inf, **model)))
    for fit in path:
        assert violation(fit.coef, np.asarray(smooth(fit.coef, fit.intercept)) / raw.std(0), 1 / fit.C).max() < 1e-3
    assert not path.coef[0].any() and path.coef[1].any()


@pytest.mark.parametrize(
    ("penalty", "terms"),
    [
        (l1, {"l1": 1}),
        (elastic_net(0.02), {"l1": 0.02, "l2": 0.98}),  # More weights than a working set holds.
        (group_lasso(np.arange(1500) % 500), {"groups": np.arange(1500) % 500}),
    ],
)
@slow
def test_far_more_features_than_rows(penalty, terms):
    wide, labels = table(50, 1500)
    wide[:, 1] = wide[:, 0]
    assert_optimal(jl.path(wide, labels, 16, penalty=penalty), wide, labels, **terms)


def test_a_users_proximal_operator_gives_the_librarys_answer():
    mine = jl.fit(X, y, C=0.3, penalty=2 * proximal(lambda coef: abs(coef).sum(), soft) + l2)
    assert_optimal(mine, X, y, 2, 1)
    assert (mine.coef == 0).any()


@slow
def test_a_users_constraint_with_a_curved_face_and_its_derivative(x64):
    def fit_within(radius):
        ball = proximal(lambda coef: 0 * coef.sum(), lambda v, step: v / jnp.maximum(jnp.linalg.norm(v) / radius, 1))
        return jl.fit(X, y, penalty=ball, tol=1e-13)

    fit, change = jax.jit(
        lambda radius: jax.jvp(lambda r: (fit_within(r).coef, fit_within(r).objective), (radius,), (1.0,))
    )(0.5)
    # A ball is a ridge at the C that reaches the same norm, and the multiplier is the objective's slope.
    C = optimize.brentq(lambda C: np.linalg.norm(jl.fit(X, y, C=C, tol=1e-13).coef) - 0.5, 1e-4, 1, xtol=1e-14)
    np.testing.assert_allclose(fit[0], jl.fit(X, y, C=C).coef, atol=1e-6)
    assert change[1] == pytest.approx(-0.5 / C, rel=1e-5) and change[0] @ fit[0] == pytest.approx(0.5, rel=1e-6)


def test_gradient_descent_takes_the_proximal_steps_of_a_hand_written_loop():
    run = jl.trace(X, y, steps=20, C=0.15, penalty=l1, solver=jl.solvers.gradient_descent(0.01))
    coef, intercept = np.zeros(8), 0.0
    for _ in range(20):
        gradient, of_intercept = logistic_gradient(X, y, coef, intercept)
        coef, intercept = coef - 0.01 * gradient, intercept - 0.01 * of_intercept
        coef = np.sign(coef) * np.maximum(abs(coef) - 0.01 / 0.15, 0)
    np.testing.assert_allclose(run.coef[-1], coef, rtol=1e-9)


@slow
def test_searching_descent_converges_with_groups():
    fit = jl.fit(X, y, C=0.1, penalty=group_lasso(GROUPS), solver=jl.solvers.gradient_descent())
    assert_optimal(fit, X, y, groups=GROUPS)


@pytest.mark.parametrize(
    "model",
    [
        lambda t: {
            "C": 0.2 * t,
            "penalty": elastic_net(0.8 * t),
            "bounds": (-0.3 * t, np.inf),
            "sample_weight": t ** X[:, 0],
        },
        pytest.param(lambda t: {"C": 0.1 * t, "penalty": group_lasso(GROUPS, t * np.arange(1, 5) / 2)}, marks=slow),
        pytest.param(lambda t: {"C": 0.15, "penalty": mcp(30 * t)}, marks=slow),
    ],
)
def test_derivatives_hold_the_active_set_fixed(x64, model):
    def outputs(t):
        fit = jl.fit(X, y, tol=1e-13, **model(t))
        return jnp.r_[fit.coef, fit.intercept, fit.objective]

    both = jax.jit(lambda t: (outputs(t), jax.jacrev(outputs)(t)))
    value, derivative = both(1.0)
    np.testing.assert_allclose(derivative, central_difference(lambda t: both(t)[0], 1.0, step=1e-4), atol=1e-5)
    assert (value == 0).any() and not derivative[value == 0].any()


@slow
def test_vmap_in_float32_fails_only_the_bad_fit():
    fits = jax.vmap(lambda ratio: jl.fit(X, y, C=0.15, penalty=elastic_net(ratio)))(jnp.array([1.0, 0.5, 1.5]))
    assert fits.status.tolist() == [0, 0, jl.Status.INVALID_INPUT]
    np.testing.assert_allclose(fits.coef[0], jl.fit(X, y, C=0.15, penalty=l1).coef, atol=1e-3)


@pytest.mark.parametrize(
    ("model", "words"),
    [
        (lambda: {"penalty": elastic_net(1.5)}, "l1_ratio"),
        (lambda: {"penalty": elastic_net(0.5, [1, -1])}, "factors"),
        (lambda: {"penalty": elastic_net(0.5, [1, 1])}, "factors has shape"),
        (lambda: {"penalty": group_lasso([0, 0, 1])}, "groups has 3"),
        (lambda: {"penalty": group_lasso([0, None, 1])}, "groups"),
        (lambda: {"penalty": scad(1.0)}, "gamma"),
        (lambda: {"penalty": group_lasso(GROUPS) + group_lasso(GROUPS[::-1])}, "two group_lasso"),
        (lambda: {"penalty": l1 + proximal(jnp.sum, soft)}, "proximal"),
        (lambda: {"penalty": proximal(lambda coef: 3 * abs(coef).sum(), soft)}, "disagree"),
        (lambda: {"penalty": proximal(jnp.sum, lambda v, step: v[0])}, "prox must return"),
        (lambda: {"penalty": group_lasso(GROUPS), "bounds": (0, np.inf)}, "bounds cannot"),
        (lambda: {"bounds": (np.arange(8), 5)}, "crossed.*feature 6"),
        (lambda: {"bounds": ([0, 0], 1)}, "bounds has shape"),
        (lambda: {"bounds": (np.nan, 1)}, "missing"),
        (lambda: {"penalty": l1, "solver": optax.adam(0.1)}, "optax"),
        (lambda: {"bounds": (0, 1), "solver": optax.sgd(0.1)}, "bounds"),
    ],
)
def test_bad_penalties_are_refused_by_name(model, words):
    with pytest.raises(ValueError, match=words):
        jl.fit(X, y, **model())


@slow
@pytest.mark.parametrize("own", [False, True])
def test_a_feature_that_no_class_penalises_is_not_taken_for_separation(own):
    factors, (data, labels) = np.outer([1.0, 5, 9], [1, 2, 0, 4]), table(classes=3)
    fit = jl.fit(
        data, labels, C=0.5, penalty=(lambda b: (factors * b**2).sum() / 2) if own else jl.penalties.ridge(factors)
    )
    assert_optimal(fit, data, labels, l2=factors)
