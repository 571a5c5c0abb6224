"""Objectives that are not finite everywhere, and statuses that must name their true cause."""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from reference import logistic_objective, table
from scipy import optimize, sparse, special

import jlogreg as jl

X, y = table()
INF = np.inf
slow = pytest.mark.slow
LINKS = {"identity": (lambda z: z, sm.families.links.Identity()), "log": (jnp.exp, sm.families.links.Log())}


def risks(name, seed):
    rng = np.random.default_rng(seed)
    rows, coef = rng.uniform(-1, 1, (200, 3)), rng.uniform(-1, 1, 3)
    effect = rows @ coef * 0.4 / abs(coef).sum()
    return rows, (rng.random(200) < (0.5 + effect if name == "identity" else np.exp(2 * effect - 0.9))) * 1


@pytest.mark.filterwarnings("ignore::statsmodels.tools.sm_exceptions.DomainWarning")
@pytest.mark.parametrize("name", LINKS)
def test_risk_differences_and_ratios_match_statsmodels(name):
    (rows, labels), (link, theirs) = risks(name, 2), LINKS[name]
    expected = sm.GLM(labels, sm.add_constant(rows), sm.families.Binomial(theirs)).fit(tol=1e-14)
    found = jl.infer(rows, labels, link=link, cov="fisher")
    assert_allclose(np.c_[found.estimate, found.se], np.c_[expected.params, expected.bse], rtol=1e-5)


@pytest.mark.filterwarnings("ignore::jlogreg.ConvergenceWarning")
@pytest.mark.parametrize("name", LINKS)
def test_an_optimum_inside_the_domain_is_found_and_one_on_its_edge_is_not_verified(name):
    outcomes = set()
    for seed in range(40):
        rows, labels = risks(name, seed)
        A, fit = sm.add_constant(rows), jl.fit(rows, labels, C=INF, link=LINKS[name][0])

        def chance(beta, A=A):
            return np.clip(A @ beta if name == "identity" else np.exp(A @ beta), 1e-12, 1 - 1e-12)

        low, high = (0, 1) if name == "identity" else (-INF, 0)
        best = optimize.minimize(
            lambda beta, labels=labels: -np.log(np.where(labels, chance(beta), 1 - chance(beta))).sum(),
            [0.5 if name == "identity" else -1, 0, 0, 0],
            constraints=optimize.LinearConstraint(A, low, high),
            method="SLSQP",
            tol=1e-12,
        )
        inside = bool(min(chance(best.x).min(), 1 - chance(best.x).max()) > 1e-4)
        outcomes.add(inside)
        assert fit.status == (jl.Status.CONVERGED if inside else jl.Status.NOT_FINITE)
        assert not inside or fit.objective == pytest.approx(best.fun, rel=1e-7)
    assert outcomes == {True, False}


def test_a_start_beside_a_pole_is_no_optimum():
    rows, labels = risks("identity", 2)
    expected = jl.fit(rows, labels, link=lambda z: z).coef
    for intercept in 1e-10, 1e-20:
        assert_allclose(jl.fit(rows, labels, link=lambda z: z, init=(np.zeros(3), intercept)).coef, expected, atol=1e-4)


@slow
def test_without_an_intercept_infer_takes_a_start():
    groups, labels = np.eye(2)[np.arange(200) % 2], y
    options = {"link": jnp.exp, "fit_intercept": False}
    with pytest.raises(jl.ConvergenceError, match="init="):
        jl.infer(groups, labels, **options)
    found = jl.infer(groups, labels, init=(-np.ones(2), 0), **options)
    assert_allclose(np.exp(found.estimate), labels.reshape(-1, 2).mean(0), rtol=1e-7)


@slow
def test_a_path_and_an_offset_under_the_log_link():
    rows, labels = risks("log", 2)
    offset = 5 + rows[:, 0] / 10
    path = jl.path(rows, labels, [0.1, 1.0, INF], link=jnp.exp, offset=offset)
    assert_allclose(path.coef[-1] + [0.1, 0, 0], jl.fit(rows, labels, C=INF, link=jnp.exp).coef, atol=1e-4)


@pytest.mark.parametrize("C", [1.0, INF])
def test_a_convex_score_term_may_be_the_whole_objective(C):
    rng = np.random.default_rng(1)
    options = rng.normal(size=(200, 3, 4))
    chosen = np.eye(3)[(options @ [1, -1, 0.5, 0] + rng.gumbel(size=(200, 3))).argmax(1)]
    options *= [1e-3, 1, 10, 1e4]
    fit = jl.fit(
        options.reshape(-1, 4),
        chosen.ravel(),
        C=C,
        loss=lambda z, y: 0.0 * z,
        score_term=lambda z: -(jax.nn.log_softmax(z.reshape(200, 3)) * chosen).sum(),
        fit_intercept=False,
    )
    gradient = np.einsum("nk,nkp->p", special.softmax(options @ fit.coef, axis=1) - chosen, options) + fit.coef / C
    assert fit.converged and (abs(gradient) < 1e-4 * options.std((0, 1))).all()


def test_divergence_is_put_down_to_its_cause():
    bounded, rare = jl.losses.generalized_cross_entropy(1.0), np.arange(200) % 5 == 0
    cases = [
        (rare, 1e-3, jl.Status.INTERCEPT_DIVERGING, "intercept runs away"),
        (y, INF, jl.Status.LOSS_SATURATED, "need not be separated"),
        (X[:, 0] > 0, INF, jl.Status.DIVERGING, "classes are separated"),
    ]
    for labels, C, status, words in cases:
        with pytest.warns(jl.ConvergenceWarning, match=words):
            fit = jl.fit(X, labels, C=C, loss=bounded)
        assert fit.status == status and ("finite C" in fit.message) == np.isinf(C)
        assert bool(jl.separation(X, labels)) == (status == jl.Status.DIVERGING)


def test_infer_says_separated_only_if_separation_does():
    # The two rows of the rare level are of opposite classes, and each is fitted so well that its loss underflows.
    rows, labels = np.c_[X[:, :3], np.arange(200) < 2], np.r_[0, 1, X[2:, 0] + 0.5 * X[2:, 3] > 0]
    rows[:2, 0] = -300, 1000
    assert not jl.separation(rows, labels)
    with pytest.raises(jl.ConvergenceError, match="classes overlap") as caught:
        jl.infer(rows, labels)
    assert "separated" not in str(caught.value)


@pytest.mark.parametrize(
    "form",
    [np.asarray, pd.DataFrame, pytest.param(sparse.csr_array, marks=slow)],
    ids=["array", "frame", "sparse"],
)
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_standardize_takes_a_column_that_is_constant_but_for_rounding_as_constant(form, dtype):
    total = np.random.default_rng(1).dirichlet(np.ones(7), 200).astype(dtype).sum(1)
    assert total.std() > 0
    rows = np.c_[X[:, :3].astype(dtype), total]
    found, expected = (
        jl.fit(form(one), y, standardize=True) for one in (rows, np.c_[rows[:, :3], np.ones(200, dtype)])
    )
    assert_allclose(found.coef, expected.coef, atol=1e-5)
    # Large whole numbers are exact, however little they vary.
    rows[:, 3] = 1e7 + y * (X[:, 3] > 0)
    assert jl.fit(form(rows), y, standardize=True).coef[3] > 1


@pytest.mark.parametrize("link", [jl.links.logit, pytest.param(jl.links.probit, marks=slow)], ids=["logit", "probit"])
@pytest.mark.parametrize("others", [0, pytest.param(20, marks=slow)])
def test_a_threshold_in_a_wide_gap_ends_where_the_two_sides_balance(link, others):
    x = np.r_[X[:100, 0], (70 if link is jl.links.logit else 25) + X[100:, 0]]
    x = np.c_[x, np.random.default_rng(1).normal(size=(200, others))]
    grades = np.r_[X[:100, 0] + X[:100, 1] > 0, np.full(100, 2)]
    fit = jl.fit(x, grades, C=INF, multiclass="ordinal", link=link, init=(np.eye(others + 1)[0], [0.0, 5.0]))
    z = fit.intercept[1] - fit.decision_function(x)
    density = -abs(z) if link is jl.links.logit else -(z**2) / 2
    pulls = density - np.log(fit.predict_proba(x)[np.arange(200), grades])
    imbalance = special.logsumexp(pulls[grades == 1]) - special.logsumexp(pulls[grades == 2])
    assert abs(imbalance) / (2 if link is jl.links.logit else 2 * abs(z).min()) < 0.01  # As a shift of the threshold.


@slow
@pytest.mark.parametrize("twins", [1e-1, 1e-3, 1e-5])
def test_a_wide_lasso_closes_its_duality_gap(twins):
    rng = np.random.default_rng(0)
    base = rng.normal(size=(300, 750)) * (rng.random((300, 750)) < 0.1)
    rows = np.tile(base, 3) * (1 + twins * rng.normal(size=(300, 2250)))
    labels = base[:, :40].sum(1) + rng.logistic(size=300) / 2 > 0
    for fit in jl.path(sparse.csr_array(rows), labels, [0.5, 5.0], penalty=jl.penalties.l1, fit_intercept=False):
        residual = special.expit(rows @ fit.coef) - labels
        dual = labels + residual / max(1, fit.C * abs(rows.T @ residual).max())
        primal = logistic_objective(rows, labels, fit.coef, 0, INF) + abs(fit.coef).sum() / fit.C
        assert primal - (special.entr(dual) + special.entr(1 - dual)).sum() < 1e-7 * primal


def test_a_loss_for_labels_of_minus_one_and_one_is_refused():
    def squares(z, y):
        return jnp.sum((1 - y * z) ** 2)

    calls = [
        lambda: jl.fit(X, 2 * y - 1, loss=squares),
        lambda: jl.fit(*table(classes=3), loss=squares),
        lambda: jl.infer(X, y, loss=lambda z, y, row: row * jax.nn.softplus(-y * z), row_data=np.ones(200)),
        lambda: jax.jit(lambda C: jl.fit(X, y, C=C, loss=squares))(1.0),
    ]
    for call in calls:
        with pytest.raises(ValueError, match="from_margin"):
            call()


@slow
def test_such_a_loss_fails_its_fit_if_it_is_traced_and_is_allowed_beside_a_score_term():
    swept = jax.vmap(lambda margin: jl.fit(X, y, loss=lambda z, y: (margin - y * z) ** 2))(np.ones(2))
    assert (swept.status == jl.Status.INVALID_INPUT).all()
    poisson = jl.fit(X, y, C=INF, loss=lambda z, y: -y * z, score_term=lambda z: jnp.exp(z).sum())
    assert_allclose(poisson.coef, sm.Poisson(y, sm.add_constant(X)).fit(disp=0).params[1:], atol=1e-4)
