from dataclasses import replace
from itertools import combinations

import jax
import jax.numpy as jnp
import matplotlib
import numpy as np
import pandas as pd
import polars as pl
import pytest
from matplotlib import pyplot as plt
from matplotlib.text import Text
from sklearn.model_selection import train_test_split

import jlogreg as jl
from jlogreg.boundary.encoding import Column, Encoding

matplotlib.use("agg")

CS = np.logspace(-5, 4, 10)
AWKWARD = ["_cost in $ and $\\nonsense", "a\\$b"]


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


@pytest.fixture(scope="module")
def flowers():
    data = jl.datasets.iris()
    X, X_test, y, y_test = train_test_split(data.X[:, 2:], data.y, test_size=0.3, random_state=0)
    return (X - X.mean(0)) / X.std(0), y, (X_test - X.mean(0)) / X.std(0), y_test


@pytest.fixture(scope="module")
def path(flowers):
    return jl.path(*flowers[:2], CS, multiclass="ovr")


@pytest.fixture(scope="module")
def binary(flowers):
    return flowers[0], flowers[1] == "virginica"


@pytest.fixture(scope="module")
def runs(binary):
    rates = {"steady": 0.01, "hot": 50.0}
    return {name: jl.trace(*binary, steps=30, solver=jl.solvers.gradient_descent(rate)) for name, rate in rates.items()}


def widened(path, count):
    return replace(path, coef=path.coef @ np.random.default_rng(0).normal(size=(2, count)))


def renamed(result, **schema):
    if "feature_names" in schema:
        schema["encoding"] = Encoding(tuple(map(Column, schema.pop("feature_names"))))
    return replace(result, schema=replace(result.schema, **schema))


def curves(ax):
    return {line.get_label(): line.get_xydata() for line in ax.lines if line.get_linestyle() == "-"}


def legend(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


def test_iris_one_vs_rest(flowers, path):
    np.testing.assert_allclose(path[8].predict_proba(flowers[2][:1]), [[0, 0.0612, 0.9388]], atol=5e-5)
    ax = jl.plot.path(path, label="versicolor", feature_names=["length", "width"])
    assert ax.get_xscale() == "log" and ax.get_title() == "versicolor" and not ax.child_axes
    weights = np.column_stack([curves(ax)[name][:, 1] for name in ("length", "width")])
    np.testing.assert_array_equal(weights, path.coef[:, 1])
    sizes = np.linalg.norm(weights, axis=1)
    assert (np.diff(sizes) > 0).all() and sizes[0] < 1e-3 and sizes[-1] > 1


def test_a_panel_per_class_in_any_order_of_jax_arrays(path):
    axes = jl.plot.path(jax.tree.map(jnp.asarray, path[np.random.default_rng(0).permutation(10)]))
    assert [ax.get_title() for ax in axes] == path.classes.tolist()
    for k, ax in enumerate(axes):
        np.testing.assert_allclose(curves(ax)["x1"], np.column_stack([CS, path.coef[:, k, 1]]), rtol=1e-6)
    assert len({ax.lines[0].get_color() for ax in axes}) == 1


@pytest.mark.parametrize("count", [3, 30, 300])
@pytest.mark.parametrize("size", [None, (5, 2)])
def test_names_fit_and_do_not_overlap(path, count, size):
    given = size and plt.subplots(figsize=size)[1]
    wide, names = widened(path, count), [f"a rather long name for feature number {j}" for j in range(count)]
    ax = jl.plot.path(wide, label="setosa", feature_names=names, max_labels=40, ax=given)
    assert len(plt.get_fignums()) == 1 and (given is None or ax is given)
    ax.figure.canvas.draw()
    boxes = [Text.get_window_extent(text) for text in ax.texts]
    assert len(boxes) >= 3 and not any(a.overlaps(b) for a, b in combinations(boxes, 2))
    assert all(ax.figure.bbox.contains(*corner) for box in boxes for corner in box.corners())
    assert len(curves(ax)) + len(ax.collections[0].get_segments()) == count
    assert names[abs(wide.coef[:, 0]).max(0).argmax()] in curves(ax)


def test_exact_zeros_are_counted_and_the_first_to_enter_named(path):
    entry = np.arange(30)[::-1] // 3 + 1
    # Late entrants are the largest, so naming by size would be wrong.
    coef = np.where(np.arange(10)[:, None] >= entry, entry, 0.0)
    ax = jl.plot.path(replace(path, coef=np.stack([coef] * 3, 1)), label="setosa", max_labels=3)
    assert {text.get_text() for text in ax.texts} == {"x27", "x28", "x29"}
    (top,) = ax.child_axes
    shown = {C: int(text.get_text()) for C, text in zip(top.get_xticks(), top.get_xticklabels(), strict=True)}
    assert len(shown) > 3 and shown.items() <= dict(zip(CS, 3 * np.arange(10), strict=True)).items()


def test_infinite_C_stands_apart(path):
    ax = jl.plot.path(replace(path, C=np.append(np.inf, CS[1:])), label="setosa")
    np.testing.assert_array_equal(curves(ax)["x0"][:, 0], CS[1:])
    assert ax.get_xticklabels()[-1].get_text() == "\N{INFINITY}" and ax.get_xticks()[-1] > CS[-1]
    assert [ax.get_xticks()[-1], path.coef[0, 0, 0]] in [
        line.get_xydata().ravel().tolist() for line in ax.lines if line.get_marker() == "o"
    ]


def test_unconverged_weights_are_flagged_and_do_not_set_the_scale(path):
    status, coef = path.status.copy(), path.coef.copy()
    status[[4, 9]], coef[4], coef[9] = jl.Status.DIVERGING, 1e9, np.nan
    ax = jl.plot.path(replace(path, status=status, coef=coef), label="setosa")
    assert np.flatnonzero(np.isnan(curves(ax)["x0"][:, 1])).tolist() == [4, 9]
    assert legend(ax) == ["not converged (2 of 10 Cs)"] and ax.get_ylim()[1] < 100


@pytest.mark.parametrize(
    "edit",
    [
        lambda path: path[:1],
        lambda path: replace(path[:1], C=np.array([np.inf])),
        lambda path: replace(path, coef=0 * path.coef),
        lambda path: replace(path, status=path.status + 1),
        lambda path: replace(path, status=path.status + 1, coef=np.nan * path.coef),
    ],
)
@pytest.mark.filterwarnings("error")
def test_degenerate_paths_draw(path, edit):
    jl.plot.path(edit(path), label="setosa").figure.canvas.draw()


def test_names_stay_text(flowers, path, runs):
    X, y = flowers[:2]
    labels = np.array([*AWKWARD, "z"])
    odd = renamed(path, feature_names=tuple(AWKWARD), classes=type(path.schema.classes).of(labels))
    frame = pd.DataFrame(X, columns=AWKWARD)
    for ax in (
        jl.plot.path(odd, label=AWKWARD[0]),
        jl.plot.decision_regions(odd[5], frame, labels[np.searchsorted(path.classes, y)]),
        jl.plot.costs(dict.fromkeys(AWKWARD, runs["steady"])),
        jl.plot.links(dict.fromkeys(AWKWARD, jl.links.logit)),
    ):
        ax.figure.canvas.draw()
        texts = [text for text in ax.findobj(Text) if text.get_text() in AWKWARD]
        assert {text.get_text() for text in texts} == set(AWKWARD)
        assert not any(text.get_parse_math() for text in texts)


def assert_regions_are(ax, fit, features):
    image, (left, right, bottom, top) = np.asarray(ax.images[0].get_array()), ax.images[0].get_extent()
    rows, columns = np.random.default_rng(0).integers(len(image), size=(2, 500))
    share = (np.column_stack([columns, rows]) + 0.5) / len(image)
    predicted = fit.predict(features([left, bottom] + share * [right - left, top - bottom]))
    assert ax.images[0].origin == "lower" and len(set(predicted)) > 1
    for label, points in zip(fit.classes, ax.collections, strict=False):
        same = np.isclose(image[rows, columns, :3], points.get_facecolor()[0, :3]).all(1)
        np.testing.assert_array_equal(same, predicted == label)


def test_regions_are_the_predictions_and_held_out_points_are_ringed(flowers, path):
    X, y, X_test, y_test = flowers
    both, labels, mask = np.vstack([X, X_test]), np.append(y, y_test), np.arange(150) >= len(X)
    for data, held_out in [((X, y), (X_test, y_test)), ((both, labels), mask), ((both, labels), np.flatnonzero(mask))]:
        ax = jl.plot.decision_regions(path[8], *data, held_out=held_out)
        assert_regions_are(ax, path[8], lambda points: points)
        np.testing.assert_array_equal(ax.collections[1].get_offsets(), both[labels == "versicolor"])
        np.testing.assert_array_equal(ax.collections[-1].get_offsets(), X_test)
        assert legend(ax) == [*path.classes, "held out"]


@pytest.mark.parametrize("Frame", [pd.DataFrame, pl.DataFrame])
def test_regions_of_frames_and_feature_maps(flowers, path, Frame):
    X, y = flowers[:2]
    fit, frame = renamed(path[8], feature_names=("a", "b")), Frame({"b": X[:, 1], "a": X[:, 0]})
    ax = jl.plot.decision_regions(fit, frame, y)
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("a", "b")
    assert_regions_are(ax, fit, lambda points: points)
    ax = jl.plot.decision_regions(fit, frame, y, feature_map=lambda f: Frame({"a": f["a"] ** 2, "b": f["b"]}))
    assert ax.get_xlabel() == "b"
    assert_regions_are(ax, fit, lambda points: np.column_stack([points[:, 1] ** 2, points[:, 0]]))


@pytest.mark.filterwarnings("error")
def test_costs_survive_a_run_that_blows_up(runs):
    steady = runs["steady"].objective
    ax = jl.plot.costs(runs)
    np.testing.assert_array_equal(ax.lines[0].get_ydata(), steady)
    assert ax.get_ylim()[0] < steady.min() and steady[0] < ax.get_ylim()[1] < 2 * steady[0]
    assert legend(ax)[0] == "steady" and legend(ax)[1].startswith("hot (off the scale")
    huge = replace(runs["hot"], objective=np.array([steady[0], 1e308, np.inf] + [np.nan] * 28))
    ax = jl.plot.costs([runs["steady"], huge], gap=True)
    ax.figure.canvas.draw()
    assert ax.get_yscale() == "log" and ax.get_ylim()[1] < 4 * steady[0] and "blew up" in legend(ax)[1]
    np.testing.assert_array_equal(ax.lines[0].get_ydata()[:-1], steady[:-1] - steady[-1])
    alone = jl.plot.costs(runs["hot"])
    assert alone.get_yscale() == "log" and alone.get_ylim()[1] > runs["hot"].objective[20]
    jl.plot.costs(huge).figure.canvas.draw()


def test_iterates_lie_on_the_contours_of_the_objective(binary, runs):
    objective, run = jl.objective(*binary), runs["steady"]
    ax = jl.plot.iterates(objective, runs)
    np.testing.assert_array_equal(ax.lines[0].get_xydata(), run.coef)
    assert f"intercept = {run.intercept[-1]:.3g}" in ax.get_title() and np.ptp(ax.get_xlim()) < 10
    contours = ax.collections[0]
    for level, line in list(zip(contours.levels, contours.get_paths(), strict=True))[2::4]:
        assert objective(line.vertices[0], run.intercept[-1]) == pytest.approx(level, rel=1e-3)


def test_iterates_of_two_parameters_are_no_slice(runs):
    def bowl(coef, intercept):
        return (coef**2).sum() + intercept**2

    run = runs["steady"]
    assert not jl.plot.iterates(bowl, replace(run, intercept=0 * run.intercept)).get_title()
    ax = jl.plot.iterates(bowl, replace(run, coef=run.coef[:, :1]))
    assert ax.get_ylabel() == "intercept" and not ax.get_title()
    np.testing.assert_array_equal(ax.lines[0].get_ydata(), run.intercept)


def test_losses_and_links():
    def square(z, y):
        return (z - y) ** 2

    ax = jl.plot.losses([jl.losses.logistic, square], y=0, span=(-1, 2))
    z = ax.lines[0].get_xdata()
    assert (z[0], z[-1]) == (-1, 2) and legend(ax) == ["likelihood", "square"]
    np.testing.assert_allclose([line.get_ydata() for line in ax.lines], [np.logaddexp(0, z), z**2], rtol=1e-12)
    ax = jl.plot.links()
    assert legend(ax) == ["logit", "probit", "cloglog", "cauchit"]
    np.testing.assert_allclose(ax.lines[2].get_ydata(), -np.expm1(-np.exp(ax.lines[2].get_xdata())), rtol=1e-12)


def test_bad_input_is_refused_before_a_figure_opens(flowers, path, binary, runs):
    (X, y), fit, run, plot = flowers[:2], path[5], runs["steady"], jl.plot
    for error, message, call in [
        (TypeError, "path must be the result", lambda: plot.path(path.coef)),
        (ValueError, "single fit", lambda: plot.path(fit)),
        (ValueError, "jl.plot.costs", lambda: plot.path(run)),
        (TypeError, "traced", lambda: jax.jit(plot.path)(path)),
        (ValueError, "label must be one of", lambda: plot.path(path, label="rose")),
        (ValueError, "feature_names has 1", lambda: plot.path(path, feature_names=["a"])),
        (TypeError, "feature_names must", lambda: plot.path(path, feature_names="ab")),
        (TypeError, "ax must", lambda: plot.path(path, ax="left")),
        (ValueError, r"fit\[i\]", lambda: plot.decision_regions(path, X, y)),
        (ValueError, "feature_map=", lambda: plot.decision_regions(widened(path, 3)[0], X, y)),
        (ValueError, "offset", lambda: plot.decision_regions(renamed(fit, has_offset=True), X, y)),
        (ValueError, "X must have 2", lambda: plot.decision_regions(fit, X[:, :1], y)),
        (ValueError, "X must be finite", lambda: plot.decision_regions(fit, X * np.nan, y)),
        (ValueError, "y has labels", lambda: plot.decision_regions(fit, X, np.char.upper(y))),
        (ValueError, "held_out is a mask", lambda: plot.decision_regions(fit, X, y, held_out=[True])),
        (ValueError, "held_out has row", lambda: plot.decision_regions(fit, X, y, held_out=[999])),
        (ValueError, "boolean mask", lambda: plot.decision_regions(fit, X, y, held_out=binary[1] * 1)),
        (ValueError, "In held_out", lambda: plot.decision_regions(fit, X, y, held_out=(X, y[1:]))),
        (ValueError, "feature_map returns", lambda: plot.decision_regions(fit, X, y, feature_map=lambda X: X[:, :1])),
        (ValueError, "traces is empty", lambda: plot.costs({})),
        (ValueError, "jl.plot.path", lambda: plot.costs({"a": path})),
        (ValueError, "differ in C", lambda: plot.costs([run, replace(run, C=2 * run.C)], gap=True)),
        (TypeError, "objective must", lambda: plot.iterates(run, run)),
        (ValueError, "features must", lambda: plot.iterates(jl.objective(*binary), run, features=(0, 0))),
        (ValueError, "objective cannot", lambda: plot.iterates(jl.objective(X[:, :1], binary[1]), run)),
        (ValueError, "y must", lambda: plot.losses(y=-1)),
        (TypeError, r"in losses must .* \(z, y\)", lambda: plot.losses(jl.links.logit)),
        (TypeError, "in links must", lambda: plot.links("probit")),
        (ValueError, "span must", lambda: plot.links(span=(1, 1))),
    ]:
        with pytest.raises(error, match=message):
            call()
    assert not plt.get_fignums()
    with pytest.raises(ValueError, match="label="):
        plot.path(path, ax=plt.gca())
