"""Every route through the solver, forced on small data and judged by the same optimality conditions."""

import os

import jax
import numpy as np
import pytest
from reference import assert_optimal, table

import jlogreg as jl
from jlogreg.penalties import elastic_net, group_lasso, l1, l2
from jlogreg.solvers import strategy
from jlogreg.solvers.batching import schedule
from jlogreg.solvers.strategy import forced
from jlogreg.verbs.runtime import fits, programs

slow = pytest.mark.slow
X, y = table(120, 24)
Cs = np.random.default_rng(0).permutation(np.geomspace(0.01, 30, 21))
GROUPS = np.arange(24) // 3
PENALTIES = {
    "ridge": (l2, {"l2": 1}),
    "lasso": (l1, {"l1": 1}),
    "net": (elastic_net(0.5), {"l1": 0.5, "l2": 0.5}),
    "groups": (group_lasso(GROUPS), {"groups": GROUPS}),
}
ROUTES = {
    "sequential": {"Cs_per_block": 1},
    "blocks": {"Cs_per_block": 4},
    "segments": {"Cs_per_block": 1, "segments": 3},
    "stepwise": {"Cs_per_block": 4, "stepwise": True},
    "sampled": {"stride": 3},
    "diagonal": {"preconditioner": "diagonal"},
    "accelerator": {"backend": "accelerator"},
}
REDUCED = {
    "sequential": {"Cs_per_block": 1},
    "blocks": {"Cs_per_block": 4, "stepwise": True},
}


@pytest.fixture
def chosen(monkeypatch, nothing_compiled):
    """The strategies that calls have used."""
    seen, batch = [], programs._batch
    monkeypatch.setattr(programs, "_batch", lambda *given: seen.append(given[2]) or batch(*given))
    return seen


def cases(names, routes, quick):
    pairs = [(name, route) for name in names for route in routes]
    return [pytest.param(*pair, marks=() if pair in quick else slow) for pair in pairs]


@pytest.mark.parametrize(
    ("name", "route"), cases(PENALTIES, ROUTES, [("ridge", "stepwise"), ("ridge", "accelerator"), ("lasso", "blocks")])
)
def test_each_route_of_a_path(name, route, chosen):
    penalty, terms = PENALTIES[name]
    with forced(**ROUTES[route]):
        path = jl.path(X, y, Cs, penalty=penalty)
    assert (Cs == path.C).all()
    assert_optimal(path, X, y, **terms)
    assert all(getattr(chosen[0], key, value) == value for key, value in ROUTES[route].items())
    assert chosen[0].diagonal == (route == "diagonal") and (chosen[0].Cs_per_block >= 21) == (route == "accelerator")


@pytest.mark.parametrize(("name", "route"), cases(PENALTIES, REDUCED, [("ridge", "blocks")]))
def test_a_reduction_around_each_route(name, route, chosen):
    """The working set is outgrown part of the way, so the rest is solved on all features."""
    (penalty, terms), kind = PENALTIES[name], "row_space" if name == "ridge" else "working_set"
    with forced(reduction=kind, set_size=15, **REDUCED[route]):
        path = jl.path(X, y, Cs, penalty=penalty)
    assert chosen[0].reduction == kind and (path.coef != 0).sum(1).max() > 15
    assert_optimal(path, X, y, **terms)


@slow
@pytest.mark.parametrize("kind", ["full", "per_class", "diagonal"])
@pytest.mark.parametrize("name", ["ridge", "lasso"])
def test_each_preconditioner_of_a_softmax(name, kind, chosen):
    (penalty, terms), (rows, labels) = PENALTIES[name], table(150, 6, classes=3)
    with forced(preconditioner=kind):
        assert_optimal(jl.path(rows, labels, Cs, penalty=penalty), rows, labels, **terms)
    assert chosen[0].blocks == {"full": 1, "per_class": 3, "diagonal": 3 * chosen[0].traits.width}[kind]


def awkward_table():
    """Raw units, with a column of zeros, a constant one and a duplicate."""
    rows, labels = table(150, 30, classes=4)
    rows = (rows + 3) * np.geomspace(0.1, 100, 30)
    return np.c_[rows[:, :9], np.zeros(150), rows[:, 9:], np.full(150, 2.0), rows[:, 0]], labels


@pytest.mark.parametrize(
    "keywords",
    [
        {},
        *(
            pytest.param(keywords, marks=slow)
            for keywords in (
                {"fit_intercept": False},
                {"standardize": True, "sample_weight": np.arange(150) % 3},
                {"loss": jl.losses.label_smoothing(0.1)},
                {"penalty": jl.penalties.ridge(2.0, mean=0.1)},
            )
        ),
    ],
    ids=lambda keywords: "-".join(keywords),
)
def test_the_principal_axes_give_the_optimum_that_a_whole_matrix_does(keywords, chosen):
    rows, labels = awkward_table()
    with forced(preconditioner="rotated"):
        path = jl.path(rows, labels, Cs[:6], **keywords)
    assert chosen[0].rotated and path.converged.all()
    with forced(preconditioner="full"):
        exact = jl.path(rows, labels, Cs[:6], tol=1e-13, **keywords)
    np.testing.assert_allclose(path.objective, exact.objective, rtol=1e-8)
    np.testing.assert_allclose(path.predict_proba(rows), exact.predict_proba(rows), atol=1e-4)
    assert "penalty" in keywords or not path.coef[..., 9].any()


@slow
def test_the_principal_axes_without_a_penalty():
    rows, labels = table(400, 12, classes=3)
    twice, separated = np.c_[rows, rows[:, 0]], np.c_[rows, (labels == 0) & (np.arange(400) < 40)]
    exact = jl.fit(rows, labels, C=np.inf)
    with forced(preconditioner="rotated"):
        np.testing.assert_allclose(jl.fit(twice, labels, C=np.inf).check().objective, exact.objective, rtol=1e-8)
        with pytest.warns(jl.ConvergenceWarning):
            ended = jl.fit(separated, labels, C=np.inf)
        far = np.c_[exact.coef, [200, -100, -100]], exact.intercept
        with pytest.warns(jl.ConvergenceWarning):
            started_there = jl.fit(separated, labels, C=np.inf, init=far)
    assert ended.status == started_there.status == jl.Status.DIVERGING


@slow
def test_a_probe_under_transformations_and_in_folds(chosen, x64):
    rows, labels = table(200, 120, classes=4)

    def score(C):
        return jl.fit(rows, labels, C=C, tol=1e-13).decision_function(rows[:1])[0, 0]

    np.testing.assert_allclose(jax.jit(jax.grad(score))(0.1), (score(0.1001) - score(0.0999)) / 2e-4, rtol=1e-4)
    weights = np.random.default_rng(0).poisson(1.0, (3, 200)).astype(float)
    refits = jax.vmap(lambda w: jl.fit(rows, labels, sample_weight=w))(weights)
    for refit, w in zip(refits, weights.astype(int), strict=True):
        assert_optimal(refit, rows.repeat(w, 0), labels.repeat(w), l2=1)
    found = jl.cross_validate(rows, labels, np.geomspace(1e-4, 100, 7))
    assert found.verified.all() and all(one.rotated for one in chosen)
    assert_optimal(found.path, rows, labels, l2=1)


def test_a_narrow_table_of_dummies_keeps_a_matrix_for_each_class(monkeypatch):
    def stop(problem, method, strategy, *_, **__):
        raise StopIteration(strategy.rotated)

    monkeypatch.setattr(fits, "estimate", stop)
    rows, labels = table(300, 120, classes=4)
    for X, rotated in (rows, True), (rows > 1.5, False):
        with pytest.raises(StopIteration, match=str(rotated)):
            jl.fit(X, labels)


@slow
@pytest.mark.parametrize(
    "choices",
    [
        {"resamples_per_call": 1},
        {"resamples_per_call": 3, "paths_per_block": 2, "Cs_per_block": 3},
        {"resamples_per_call": 4, "stepwise": True},
        {"resamples_per_call": 2, "reduction": "working_set", "set_size": 15},
        {"backend": "accelerator"},
    ],
    ids=str,
)
def test_each_route_of_the_folds(choices):
    ids = np.arange(len(y)) % 3
    with forced(**choices):
        found = jl.cross_validate(X, y, Cs, folds=ids, penalty=l1, out_of_fold=True)
    assert_optimal(found.path, X, y, l1=1)
    for fold in range(3):
        path = jl.path(X[ids != fold], y[ids != fold], Cs, penalty=l1)
        assert_optimal(path, X[ids != fold], y[ids != fold], l1=1)
        np.testing.assert_allclose(found.out_of_fold[:, ids == fold], path.decision_function(X[ids == fold]), atol=0.02)


def own_logistic(z, y):
    return jax.numpy.logaddexp(0, z) - y * z


@pytest.mark.parametrize(
    ("name", "route"), cases(["ridge", "lasso", "groups"], ["sequential", "blocks"], [("ridge", "blocks")])
)
def test_each_route_on_tables_of_the_loss(name, route, chosen):
    penalty, terms = PENALTIES[name]
    with forced(**ROUTES[route]):
        assert_optimal(jl.path(X, y, Cs, loss=own_logistic, penalty=penalty), X, y, **terms)
    assert chosen[0].tabulates


@slow
@pytest.mark.parametrize(
    ("classes", "model"),
    [
        (2, {"loss": jl.losses.focal(2.0), "standardize": True, "offset": np.cos(np.arange(120))}),
        (3, {"loss": jl.losses.label_smoothing(0.1)}),
        (4, {"link": jl.links.probit, "multiclass": "ordinal"}),
    ],
    ids=["binary", "softmax", "ordinal"],
)
def test_tables_of_the_loss_lead_through_the_same_steps(classes, model):
    rows, labels = table(120, 5, classes)
    found = []
    for tabulates in True, False:
        with forced(tabulates=tabulates):
            found.append(jl.bootstrap(rows, labels, key=0, n_resamples=20, **model).fits)
    np.testing.assert_allclose(found[0].coef, found[1].coef, atol=1e-9)
    assert (found[0].n_iter == found[1].n_iter).all() and found[0].converged.all()


def test_nested_vmaps_become_one_batch_whatever_their_order(x64):
    rows, labels = table(80, 3, classes=3)
    weights, grid = np.random.default_rng(0).uniform(0.5, 2, (2, 80)), np.geomspace(0.01, 10, 16)

    def fit(C, weights):
        return jl.fit(rows, labels, C=C, sample_weight=weights, multiclass="ovr")

    fits = jax.tree.map(np.asarray, jax.vmap(jax.vmap(fit, (None, 0)), (0, None))(grid, weights))
    assert fits.converged.all() and fits.coef.shape == (16, 2, 3, 3)
    for i, j, k in np.ndindex(16, 2, 3):
        z = rows @ fits.coef[i, j, k] + fits.intercept[i, j, k]
        residuals = weights[j] * (1 / (1 + np.exp(-z)) - (labels == k))
        np.testing.assert_allclose(
            np.r_[residuals @ rows + fits.coef[i, j, k] / grid[i], residuals.sum()], 0, atol=1e-3
        )


def test_results_do_not_depend_on_the_number_of_cores(monkeypatch):
    rows, labels = table(900, 6)
    found = []
    for cores in 1, 2, 7:
        monkeypatch.setattr(os, "cpu_count", lambda cores=cores: cores)
        found.append((jl.path(rows, labels, 100).coef, jl.cross_validate(rows, labels, 100).scores))
    for other in found[1:]:
        jax.tree.map(np.testing.assert_array_equal, other, found[0])


def test_an_accelerator_takes_all_folds_and_Cs_in_few_blocks(chosen):
    with forced(backend="accelerator"):
        jl.cross_validate(X, y, Cs)
    (used,) = chosen
    assert used.factorise_together and len(schedule.blocks(used, 6)[0]) == 1
    huge = strategy.choose(used.traits._replace(rows=10**7, entries=25 * 10**7))
    assert huge.paths_per_block * huge.Cs_per_block * 10**7 * 8 < 2**31


@pytest.mark.parametrize(
    ("paths", "count", "shape"), [(1, 100, (1, 8)), (5, 21, (2, 4)), (3, 7, (1, 1)), (1, 9, (1, 8))]
)
def test_a_schedule_has_each_fit_once(paths, count, shape, chosen):
    jl.path(X, y, Cs)
    choices = ("Cs_per_block", shape[1]), ("paths_per_block", shape[0])
    path, rank = schedule.blocks(
        strategy.choose(chosen[0].traits._replace(paths=paths, Cs=count, forced=choices)), paths
    )
    real = (path < paths) & (rank < count)
    assert sorted(zip(path[real], rank[real], strict=True)) == list(np.ndindex(paths, count))
