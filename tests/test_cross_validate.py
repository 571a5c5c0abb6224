from dataclasses import FrozenInstanceError, replace

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from reference import logistic_objective, logistic_optimum, table
from scipy import sparse, special
from sklearn import metrics as peer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import RepeatedKFold, TimeSeriesSplit

import jlogreg as jl
from jlogreg.metrics.inputs import scores_of
from jlogreg.verbs.cross_validation import refinement

pytestmark = pytest.mark.filterwarnings("ignore::jlogreg.GridEdgeWarning")

X, Y = table()
Y3 = table(classes=3)[1]
CS = np.array([1.0, 0.01, 100.0, 0.1])
IDS = np.random.default_rng(1).choice([7, -1, 2, 5], 200)
W = np.random.default_rng(2).uniform(0.2, 3, 200)
COPIES = np.tile([2, 0, 1, 1, 3, 0, 0, 1], 25)  # They add up to the same number of rows.


def exact(X=X, y=Y, Cs=CS, **keywords):
    return jl.cross_validate(X, y, Cs, tol=1e-13, out_of_fold=True, **keywords)


def held_by(y, **keywords):
    """The rows that each fold shows to a metric, told apart by their weights."""
    seen, tags = [], 1 + np.arange(200) / 1000

    def metric(z, y, weights):
        seen.append(np.rint((weights - 1) * 1000).astype(int))
        return 0.0

    exact(y=y, sample_weight=tags, metric=metric, **keywords)
    return seen[len(CS) :: len(CS)]


def test_scores_match_fits_on_each_training_part():
    offset = np.sin(np.arange(200))
    found = exact(folds=IDS, sample_weight=W, offset=offset)
    assert found.fold_ids.tolist() == [2, 5, 7] and np.isnan(found.out_of_fold[:, IDS == -1]).all()
    for scores, held in zip(found.scores, found.fold_ids[:, None] == IDS, strict=True):
        for i, C in enumerate(CS):
            coef, intercept = logistic_optimum(X[~held], Y[~held], C, W[~held], offset[~held])
            z = (X @ coef + intercept + offset)[held]
            np.testing.assert_allclose(found.out_of_fold[i, held], z, atol=1e-7)
            assert scores[i] == pytest.approx(peer.log_loss(Y[held], special.expit(z), sample_weight=W[held]))
    z = found.path.decision_function(X, offset)
    np.testing.assert_allclose(found.training, [peer.log_loss(Y, p, sample_weight=W) for p in special.expit(z)])
    np.testing.assert_allclose(found.best.coef, logistic_optimum(X, Y, found.best_C, W, offset)[0], atol=1e-7)
    pooled = jl.metrics.log_loss(found.out_of_fold, Y, W * (IDS != -1))
    np.testing.assert_allclose(found.mean, pooled)


def test_a_fold_standardises_and_balances_on_its_training_rows_alone():
    wild, held = X * [1, 10, 100, 0.1], IDS == 2
    wild[held] *= 7
    y = np.where(held, 1, Y)
    found = exact(wild, y, folds=IDS, standardize=True, class_weight="balanced")
    scaled = wild / np.sqrt(np.cov(wild[~held].T, aweights=1 / np.bincount(y[~held])[y[~held]], ddof=0).diagonal())
    for z, C in zip(found.out_of_fold, CS, strict=True):
        model = LogisticRegression(C=C, class_weight="balanced", solver="newton-cholesky", tol=1e-12)
        np.testing.assert_allclose(
            z[held], model.fit(scaled[~held], y[~held]).decision_function(scaled[held]), atol=1e-6
        )


def test_a_feature_that_only_held_out_rows_have_gets_no_weight():
    rare = np.c_[X[:, :3], IDS == 2]
    found = exact(rare, Cs=np.array([1.0, 1e3, 1e9, np.inf]), folds=IDS)
    coef, intercept = logistic_optimum(X[IDS != 2, :3], Y[IDS != 2], np.inf)
    np.testing.assert_allclose(found.out_of_fold[2:, IDS == 2], [X[IDS == 2, :3] @ coef + intercept] * 2, atol=1e-6)


def test_class_weights_count_in_the_held_out_score():
    by_class = exact(folds=IDS, class_weight={0: 1, 1: 3.5})
    np.testing.assert_allclose(by_class.scores, exact(folds=IDS, sample_weight=1 + 2.5 * Y).scores)


@pytest.mark.parametrize(
    ("metric", "expected"),
    [
        ("auc", peer.roc_auc_score),
        (jl.metrics.auc, peer.roc_auc_score),
        ("brier", peer.brier_score_loss),
        ("error", lambda y, p, sample_weight: peer.zero_one_loss(y, p > 0.5, sample_weight=sample_weight)),
        (lambda z, y, w: jnp.average(abs(jax.nn.sigmoid(z) - y), weights=w), peer.mean_absolute_error),
    ],
)
def test_metrics(metric, expected):
    found = exact(folds=IDS, sample_weight=W, metric=metric)
    for scores, held in zip(found.scores, found.fold_ids[:, None] == IDS, strict=True):
        each = [expected(Y[held], p[held], sample_weight=W[held]) for p in special.expit(found.out_of_fold)]
        np.testing.assert_allclose(scores, each, rtol=1e-10)
    best = found.mean.max() if expected is peer.roc_auc_score else found.mean.min()
    assert found.mean[found.best_index] == best


def test_one_standard_error_rule():
    found = exact(folds=np.arange(200) % 5)
    np.testing.assert_allclose(found.mean, found.scores.mean(0))
    np.testing.assert_allclose(found.standard_error, found.scores.std(0, ddof=1) / 5**0.5)
    made_up = replace(found, mean=np.array([0.30, 0.40, 0.31, 0.34]), standard_error=np.array([0.05, 0.2, 0, 0]))
    assert (made_up.best_C, made_up.best_C_1se, made_up.best_1se.C) == (1.0, 0.1, 0.1)
    assert (replace(made_up, maximised=True).best_C, replace(found, mean=np.ones(4)).best_C) == (0.01, 0.01)
    single = exact(folds=np.where(IDS == 2, 0, -1))
    assert np.isnan(single.standard_error).all() and single.best_C_1se == single.best_C


def test_warns_at_the_edge_of_the_grid():
    with pytest.warns(jl.GridEdgeWarning, match="largest"):
        exact(Cs=CS * 1e-5)
    noise = np.random.default_rng(0).permutation(Y)
    with pytest.warns(jl.GridEdgeWarning, match="smallest"):
        exact(y=noise, Cs=CS * 10)
    assert not exact(Cs=np.array([1e-6, 1e-5, 1e-4, np.inf])).edge_note


def test_failed_folds_are_reported_and_never_chosen():
    y = (X[:, 0] > 0).astype(int)
    y[X[:, 0].argmax()] = 0  # Without this row the classes are separated.
    with pytest.warns(jl.ConvergenceWarning, match="(?s)1 of 20 fits.*separated.*cannot be chosen"):
        found = exact(y=y, Cs=np.array([1e-4, 1e-3, 1e-2, np.inf]), metric="error")
    assert found.path.converged.all() and found.mean.argmin() == 3 and found.best_C == 1e-2


def test_counted_folds_are_stratified_and_seeded():
    y = (np.arange(200) < 23).astype(int)
    folds = held_by(y)
    assert sorted(np.concatenate(folds)) == list(range(200))
    assert {len(rows) for rows in folds} == {40} and {y[rows].sum() for rows in folds} == {4, 5}
    np.testing.assert_array_equal(folds, held_by(np.array(["b", "a"])[y], key=jax.random.key(0)))
    assert not np.array_equal(folds, held_by(y, key=1))


def test_groups_stay_together_and_are_stratified():
    groups = np.arange(200) // 4
    y = (groups < 10).astype(int)
    folds = held_by(y, groups=[f"site {group}" for group in groups])
    assert sorted(np.concatenate([np.unique(groups[rows]) for rows in folds])) == list(range(50))
    assert {(len(rows), y[rows].sum()) for rows in folds} == {(40, 8)}


@pytest.mark.parametrize("folds", [5, "approx_loo"])
def test_a_weight_of_three_is_three_rows(folds):
    junk = np.where(COPIES[:, None], X, np.nan), np.where(COPIES, Y, 9)
    weighted = exact(*junk, sample_weight=COPIES, folds=folds, weights="frequency")
    copied = exact(X.repeat(COPIES, 0), Y.repeat(COPIES), folds=folds)
    if folds == 5:
        np.testing.assert_allclose(weighted.mean, copied.mean, rtol=1e-8)
        np.testing.assert_allclose(weighted.standard_error, copied.standard_error, rtol=1e-6)
    else:  # A refit serves every copy of a weighted row, so the two refit different rows.
        alike = weighted.refitted.repeat(COPIES, 0) == copied.refitted
        assert alike.mean() > 0.8
        np.testing.assert_allclose(weighted.scores.repeat(COPIES, 0)[alike], copied.scores[alike], rtol=1e-8)
        np.testing.assert_allclose(weighted.mean, copied.mean, rtol=1e-3)
        np.testing.assert_allclose(weighted.standard_error, copied.standard_error, rtol=1e-2)
    whole = exact(*junk, sample_weight=COPIES, folds=folds, weights="sampling")
    assert (whole.mean > copied.mean).all()
    np.testing.assert_array_equal(exact(*junk, sample_weight=COPIES, folds=folds).mean, whole.mean)


def test_a_weight_of_three_is_exactly_three_rows_before_any_refit(monkeypatch):
    monkeypatch.setattr(refinement, "_TOLERANCE", np.inf)
    junk = np.where(COPIES[:, None], X, np.nan), np.where(COPIES, Y, 9)
    weighted = exact(*junk, sample_weight=COPIES, folds="approx_loo", weights="frequency")
    copied = exact(X.repeat(COPIES, 0), Y.repeat(COPIES), folds="approx_loo")
    np.testing.assert_allclose(weighted.mean, copied.mean, rtol=1e-8)
    np.testing.assert_allclose(weighted.standard_error, copied.standard_error, rtol=1e-6)


def test_huge_frequencies_are_split_without_being_expanded():
    found = exact(sample_weight=10**9 * COPIES, weights="frequency")
    np.testing.assert_allclose(found.scores, [found.training] * 5, rtol=1e-4)


def savage(z, y, row):
    return row["cost"] * jax.nn.sigmoid(-(2 * y - 1) * z) ** 2


@pytest.mark.slow
@pytest.mark.parametrize("multiclass", ["softmax", "ovr"])
def test_three_classes(multiclass):
    found, held = exact(y=Y3, folds=IDS, multiclass=multiclass), IDS == 5
    z = jl.path(X, Y3, CS, sample_weight=~held, multiclass=multiclass, tol=1e-13).decision_function(X[held])
    np.testing.assert_allclose(found.out_of_fold[:, held], z, atol=1e-6)
    norm = special.logsumexp(z, axis=2) if multiclass == "softmax" else np.logaddexp(0, z).sum(2)
    np.testing.assert_allclose(found.scores[1], (norm - z[:, np.arange(held.sum()), Y3[held]]).mean(1), rtol=1e-6)
    assert_close_to_exact(y=Y3, multiclass=multiclass)


@pytest.mark.slow
def test_a_users_loss_reads_the_row_data_of_the_held_out_rows():
    found, held = exact(folds=IDS, loss=savage, row_data={"cost": W}), IDS == 7
    z = jl.path(X, Y, CS, loss=savage, row_data={"cost": W}, sample_weight=~held, tol=1e-13).decision_function(X)
    np.testing.assert_allclose(found.scores[2], (W * special.expit(-(2 * Y - 1) * z) ** 2)[:, held].mean(1), rtol=1e-6)


def assert_close_to_exact(X=X, y=Y, within=0.03, **keywords):
    """The approximation must recover nearly all of the move that leaving a row out makes in its scores."""
    some = np.where(np.arange(len(y)) < 40, np.arange(len(y)), -1)
    slow, quick = exact(X, y, folds=some, **keywords), exact(X, y, folds="approx_loo", **keywords)
    assert quick.scores.shape == (len(y), 4) and quick.converged.all()
    fitted = scores_of(quick.path, X, keywords.get("offset"))[:, :40]
    differences = np.stack([quick.out_of_fold[:, :40], fitted]) - slow.out_of_fold[:, :40]
    if quick.path.schema.multiclass == "softmax":  # It cannot see a shift of all the scores.
        differences -= differences.mean(-1, keepdims=True)
    missed, move = abs(differences).reshape(2, 4, -1).sum(2)
    assert (missed <= within * move).all(), missed / move
    np.testing.assert_allclose(quick.scores[:40].mean(0), slow.scores.mean(0), rtol=within / 3)


@pytest.mark.parametrize(
    "keywords",
    [
        {},
        {"class_weight": "balanced"},
        {"sample_weight": W, "weights": "sampling", "offset": np.cos(np.arange(200)), "metric": "brier"},
        {"fit_intercept": False, "metric": lambda z, y, w: jnp.average((z - y) ** 2, weights=w)},
        {"X": X[:, [0, 1, 2, 2]], "Cs": np.array([0.1, 1, 1e3, np.inf])},
    ],
)
def test_approximate_leave_one_out_is_close_to_exact(keywords):
    assert_close_to_exact(**keywords)


@pytest.mark.slow
@pytest.mark.parametrize(
    "keywords",
    [
        {"X": table(60, 90)[0], "y": table(60, 90)[1]},
        {"penalty": jl.penalties.quadratic(np.diff(np.eye(4)) @ np.diff(np.eye(4)).T)},
    ],
)
def test_approximate_leave_one_out_is_exact_for_least_squares(keywords):
    assert_close_to_exact(loss=jl.losses.least_squares, within=1e-5, **keywords)


@pytest.mark.slow
@pytest.mark.parametrize(
    "keywords",
    [
        {"penalty": jl.penalties.l1, "y": Y3},
        {"penalty": jl.penalties.elastic_net(0.9), "X": sparse.csr_array(X * (X > 0))},
        {"penalty": jl.penalties.group_lasso([0, 1, 1, 0])},
        {"bounds": (-0.3, 0.77)},
    ],
)
def test_approximate_leave_one_out_keeps_held_weights_in_place(keywords):
    assert_close_to_exact(within=0.1, **keywords)


@pytest.mark.slow
def test_ordered_classes():
    y, model = np.digitize(X[:, 0] + W, [0.5, 1.5, 2.5]), {"multiclass": "ordinal", "link": jl.links.probit}
    found, held = exact(y=y, folds=IDS, offset=W / 4, **model), IDS == 5
    path = jl.path(X, y, CS, sample_weight=~held, offset=W / 4, tol=1e-13, **model)
    p = path.predict_proba(X[held], W[held] / 4)
    np.testing.assert_allclose(found.scores[1], [peer.log_loss(y[held], one) for one in p], rtol=1e-6)
    np.testing.assert_allclose(found.scores[1], jl.metrics.log_loss(found.out_of_fold[:, held], y[held], **model))
    measured = jl.metrics.evaluate(path, X[held], y[held], offset=W[held] / 4)
    np.testing.assert_allclose(measured.brier, [peer.brier_score_loss(y[held], one) for one in p])
    assert_close_to_exact(y=y, offset=W / 4, **model)


def test_leave_one_out_refits_a_row_that_alone_decides_a_weight():
    data = np.c_[X[:, :3], np.arange(200) == 17], 0.1 + 0.8 * Y, np.array([0.01, 0.1, 1, np.inf])
    found, alone = exact(*data, folds="approx_loo"), exact(*data, folds=np.where(np.arange(200) == 17, 0, -1))
    assert found.refitted[17].all() and found.verified.all()
    np.testing.assert_allclose(found.scores[17], alone.scores[0], rtol=1e-8)
    np.testing.assert_allclose(found.out_of_fold[:, 17], alone.out_of_fold[:, 17], atol=1e-7)


def test_leave_one_out_says_where_a_refit_fails():
    y = (X[:, 0] > 0).astype(int)
    y[X[:, 0].argmax()] = 0  # Without this row the classes are separated.
    with pytest.warns(jl.ConvergenceWarning, match="In the folds.*separated"):
        found = exact(y=y, Cs=np.array([1e-4, 1e-3, 1e-2, np.inf]), folds="approx_loo")
    assert not found.converged[X[:, 0].argmax(), 3] and found.best_C == 1e-2


@pytest.mark.parametrize(
    ("shape", "signal", "keywords"),
    [
        ((60, 12), 8, {}),
        pytest.param((50, 150), 1, {"penalty": jl.penalties.l1}, marks=pytest.mark.slow),
        pytest.param((50, 150), 2, {"penalty": jl.penalties.l1, "metric": "error"}, marks=pytest.mark.slow),
    ],
)
def test_leave_one_out_chooses_as_the_exact_one_does_and_marks_what_is_rough(shape, signal, keywords):
    for seed in range(4):
        rng = np.random.default_rng(seed)
        rows = rng.normal(size=shape)
        y = signal * rows[:, :4].sum(1) + rng.logistic(size=len(rows)) > 0
        quick = jl.cross_validate(rows, y, 30, folds="approx_loo", **keywords)
        slow = jl.cross_validate(rows, y, quick.Cs, folds=range(len(y)), **keywords)
        assert slow.mean[quick.best_index] <= 1.03 * slow.mean.min()
        assert quick.trusted[[quick.best_index, quick.best_index_1se]].all()
        assert quick.mean[quick.best_index] == pytest.approx(slow.mean[quick.best_index], rel=0.03)
        one_row = 1 / len(y) if "metric" in keywords else 0  # An error rate moves in steps of more than 3%.
        np.testing.assert_allclose(quick.mean[quick.trusted], slow.mean[quick.trusted], rtol=0.03, atol=one_row)
        np.testing.assert_allclose(quick.scores[quick.refitted], slow.scores[quick.refitted], rtol=0.02, atol=1e-3)
        assert not quick.refitted.all() and ("rough" in repr(quick)) != quick.trusted.all()


@pytest.mark.filterwarnings("error::jlogreg.GridEdgeWarning")
def test_the_default_grid_widens_while_the_score_improves_and_is_silent_where_it_is_flat():
    rows = X[:, :1]
    for y in rows[:, 0] + W / 2 > 0.8, np.arange(200) % 2:
        np.testing.assert_array_equal(jl.cross_validate(rows, y, 20).Cs, jl.grid(rows, y, 20))
    # Only the difference of two columns predicts, and a far weaker penalty is needed to reach it.
    close = np.c_[X[:, 0], X[:, 0] + 5e-3 * X[:, 1]]
    y = X[:, 1] + np.random.default_rng(0).logistic(size=200) / 3 > 0
    with pytest.warns(jl.GridEdgeWarning):
        short = jl.cross_validate(close, y, jl.grid(close, y, 20))
    found = jl.cross_validate(close, y, 20)
    assert len(found.Cs) == 20 and found.best_C > 100 * short.best_C and found.mean.min() < 0.7 * short.mean.min()


def test_the_result_is_immutable_prints_and_can_be_saved(tmp_path):
    found = exact(metric=lambda z, y, w: np.mean((z - y) ** 2))
    with pytest.raises(FrozenInstanceError):
        found.scores = None
    assert "5-fold" in repr(found) and "best_1se" in found._repr_html_()
    np.testing.assert_array_equal(found.to_frame()[["C", "held_out"]].T, [CS, found.mean])
    jl.save(found, tmp_path / "folds.npz")
    assert repr(jl.load(tmp_path / "folds.npz")) == repr(found)


@pytest.mark.parametrize(
    ("keywords", "words"),
    [
        ({"folds": 1}, "folds must be at least 2"),
        ({"folds": 2.5}, "folds must be a whole"),
        ({"folds": "loo"}, "approx_loo"),
        ({"folds": object()}, "one fold id per row"),
        ({"folds": 4, "y": np.where(np.arange(200) < 3, "rare", "common")}, "'rare', has only 3 rows"),
        ({"folds": Y}, "no row of class 0"),
        ({"folds": np.zeros(200)}, "no row of class"),
        ({"folds": np.full(200, -1)}, "nothing is held out"),
        ({"folds": IDS - 1}, "not -2"),
        ({"folds": IDS[1:]}, "folds must have one entry"),
        ({"folds": IDS > 0}, "booleans"),
        ({"folds": np.r_[np.nan, IDS[1:]]}, "folds must be finite"),
        ({"folds": IDS, "groups": np.arange(200) // 2}, "splits the group"),
        ({"groups": np.arange(200) % 3}, "only 3 groups"),
        ({"groups": Y * np.arange(1, 201)}, "several groups"),
        ({"groups": [None, *range(199)]}, "groups has a missing"),
        ({"y": pd.Series(Y), "groups": pd.Series(IDS)[::-1]}, "indexes"),
        ({"folds": np.arange(200), "metric": "auc"}, "every class in every fold"),
        ({"folds": "approx_loo", "metric": "auc"}, "not defined"),
        ({"folds": "approx_loo", "groups": IDS}, "keep groups together"),
        ({"folds": "approx_loo", "y": np.arange(200) == 0}, "has only one"),
        ({"folds": "approx_loo", "penalty": jl.penalties.mcp()}, "MCP"),
        ({"metric": "accuracy"}, "metric must be one of"),
        ({"metric": lambda z, y, w: z}, "one real number"),
        ({"metric": lambda z, y: 0.0}, "z, y, weights"),
        ({"metric": lambda z, y, w: np.nan}, "at every C"),
        ({"score_term": lambda z: z.mean() ** 2}, "score_term"),
        ({"key": 0.5}, "key must be"),
        ({"Cs": 10**8}, "GiB"),
    ],
)
def test_bad_input_is_refused(keywords, words):
    with pytest.raises((ValueError, TypeError), match=words):
        exact(**keywords)


def test_refuses_to_be_transformed():
    with pytest.raises(TypeError, match="under jit"):
        jax.jit(lambda X: exact(X).scores)(X)


@pytest.mark.parametrize(
    "splitter", [TimeSeriesSplit(3), RepeatedKFold(n_splits=2, n_repeats=2, random_state=0)], ids=str
)
def test_any_splits_or_splitter(splitter):
    rows, labels = table()
    splits, Cs = list(splitter.split(rows)), [0.001, 0.3, np.inf]
    found = jl.cross_validate(rows, labels, Cs, folds=splits)
    np.testing.assert_array_equal(found.scores, jl.cross_validate(rows, labels, Cs, folds=splitter).scores)
    for scores, (train, test) in zip(found.scores, splits, strict=True):
        optimum = logistic_optimum(rows[train], labels[train], Cs[1])
        assert scores[1] == pytest.approx(
            logistic_objective(rows[test], labels[test], *optimum, np.inf) / len(test), 1e-5
        )


@pytest.mark.parametrize(
    ("splits", "options", "words"),
    [
        ([(range(150), range(149, 200))], {}, "trains and tests on row 149"),
        ([(range(150), [200])], {}, "index the 200 rows"),
        ([(range(150), range(150, 200))], {"groups": np.arange(200) // 20}, "tests on the group 7"),
        ([([0], [1])], {}, "no row of class"),
        ([(range(150), [160])] * 2, {"out_of_fold": True}, "row 160 is in more folds"),
    ],
)
def test_bad_splits_are_refused(splits, options, words):
    with pytest.raises(ValueError, match=words):
        jl.cross_validate(*table(), [1.0], folds=splits, **options)
