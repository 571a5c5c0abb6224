"""Prints what a user waits for in a notebook, compilation included, in first calls of a textbook program.

python waiting.py            # The table, from the medians of three runs.
python waiting.py steps      # The seconds of each of the twenty steps, with the store that is in use.
"""

import importlib
import json
import os
import subprocess
import sys
import tempfile
import warnings
from statistics import median

import jax
import jax.numpy as jnp
import numpy as np
import timing
from workloads import L2_GRID, breast_cancer, synthetic

import jlogreg as jl

CANCER, y = breast_cancer()
X = CANCER[:, :10]
LARGER = synthetic(2000, 50)
l1 = jl.penalties.l1


def textbook():
    """Twelve Newton steps for each C, with no checks and no line search."""

    def fit(C):
        def objective(theta):
            z = CANCER @ theta[1:] + theta[0]
            return (jax.nn.softplus(z) - y * z).sum() + theta[1:] @ theta[1:] / (2 * C)

        def step(_, theta):
            return theta - jnp.linalg.solve(jax.hessian(objective)(theta), jax.grad(objective)(theta))

        return jax.lax.fori_loop(0, 12, step, jnp.zeros(CANCER.shape[1] + 1))

    with jax.enable_x64(True):
        jax.jit(jax.vmap(fit))(L2_GRID).block_until_ready()


def forgiving(q):
    return lambda z, y: (1 - jax.nn.sigmoid((2 * y - 1) * z) ** q) / q


def savage(z, y):
    return jax.nn.sigmoid(-(2 * y - 1) * z) ** 2


def smooth_hinge(z, y):
    return jnp.sqrt(1 + z**2) - (2 * y - 1) * z


STEPS = {
    "a fit": lambda: jl.fit(X, y),
    "a column dropped": lambda: jl.fit(X[:, 1:], y),
    "a column added": lambda: jl.fit(CANCER[:, :11], y),
    "a training part": lambda: jl.fit(X[:426], y[:426]),
    "a path": lambda: jl.path(X, y, 50),
    "a finer grid": lambda: jl.path(X, y, 80),
    "balanced and standardised": lambda: jl.path(X, y, 80, class_weight="balanced", standardize=True),
    "cross-validation": lambda: jl.cross_validate(X, y),
    "a lasso path": lambda: jl.path(X, y, penalty=l1),
    "infer": lambda: jl.infer(X[:, :5], y),
    "infer again": lambda: jl.infer(X[:, :6], y),
    "a loss of your own": lambda: jl.path(X, y, loss=forgiving(0.5)),
    "another constant": lambda: jl.path(X, y, loss=forgiving(0.3)),
    "a third constant": lambda: jl.path(X, y, loss=forgiving(0.7)),
    "a second loss": lambda: jl.path(X, y, loss=savage),
    "a third loss": lambda: jl.path(X, y, loss=smooth_hinge),
    "another link": lambda: jl.path(X, y, link=jl.links.probit),
    "a larger fit": lambda: jl.fit(*LARGER),
    "a larger path": lambda: jl.path(*LARGER),
    "a larger lasso cross-validation": lambda: jl.cross_validate(*LARGER, penalty=l1),
}


def steps():
    return {name: timing.once(step)[0] for name, step in STEPS.items()}


def peers():
    """The 14 steps that scikit-learn and statsmodels can do, at their default tolerances."""
    import statsmodels.api as sm
    from sklearn.linear_model import LogisticRegression, LogisticRegressionCV

    def path(X, y, count, **options):
        model = LogisticRegression(warm_start=True, **options)
        return [model.set_params(C=C).fit(X, y).coef_ for C in np.geomspace(1e-3, 1e2, count)]

    def run():
        for data in (X, y), (X[:, 1:], y), (CANCER[:, :11], y), (X[:426], y[:426]), LARGER:
            LogisticRegression().fit(*data)
        path(X, y, 50), path(X, y, 80), path(X, y, 80, class_weight="balanced"), path(*LARGER, 100)
        path(X, y, 100, l1_ratio=1, solver="liblinear")
        LogisticRegressionCV(Cs=100).fit(X, y)
        LogisticRegressionCV(Cs=np.geomspace(1e-3, 1, 100), l1_ratios=[1], solver="liblinear").fit(*LARGER)
        for columns in 5, 6:
            sm.Logit(y, sm.add_constant(X[:, :columns])).fit(disp=0).summary()

    with warnings.catch_warnings(action="ignore"):
        return timing.once(run)[0]


def held_out_gradient():
    rows, labels = synthetic(100, 20, classes=5)

    def loss(features):
        scores = jl.fit(features[:25], labels[:25], C=1.0).decision_function(features[25:])
        return -jax.nn.log_softmax(scores)[np.arange(75), labels[25:]].mean()

    jax.jit(jax.grad(loss))(rows).block_until_ready()


def search(kind, estimators):
    """From a cold start, with our estimator or scikit-learn's."""
    from sklearn.feature_selection import RFE
    from sklearn.model_selection import GridSearchCV

    model = importlib.import_module(estimators).LogisticRegression()
    whole = GridSearchCV(model, {"C": np.logspace(-3, 2, 10)}) if kind == "grid" else RFE(model, n_features_to_select=1)
    return lambda: whole.fit(CANCER, y)


FIRST_CALLS = {
    "textbook": textbook,
    "fit": lambda: jl.fit(CANCER, y),
    "path": lambda: jl.path(CANCER, y, L2_GRID),
    "lasso": lambda: jl.path(CANCER, y, L2_GRID, penalty=l1),
    "gradient": held_out_gradient,
}
SEARCHES = {
    "`GridSearchCV` over 10 Cs": ("grid", "jlogreg.sklearn"),
    "The same with scikit-learn's estimator": ("grid", "sklearn.linear_model"),
    "`RFE` over 30 features": ("rfe", "jlogreg.sklearn"),
    "The same with scikit-learn's": ("rfe", "sklearn.linear_model"),
}


def in_new_process(task, store="off"):
    done = subprocess.run(
        [sys.executable, __file__, task], env=os.environ | {"JLOGREG_CACHE": store}, capture_output=True, check=True
    )
    return json.loads(done.stdout)


def one_run():
    with tempfile.TemporaryDirectory() as store:
        new, again = in_new_process("steps", store), in_new_process("steps", store)
    first = {task: in_new_process(task) for task in [*FIRST_CALLS, "peers"]}
    changes = "another constant", "a column dropped", "a column added", "a training part", "a finer grid"
    return {
        "The textbook program": first["textbook"],
        "A changed number, column, row count or grid: the slowest": max(map(new.get, changes)),
        "A new loss or link on a path: the slowest": max(
            map(new.get, ("a second loss", "a third loss", "another link"))
        ),
        "The first loss of your own on a size of table": new["a loss of your own"],
        "The first fit on a machine": first["fit"],
        "The first L2 path": first["path"],
        "The first lasso path": first["lasso"],
        "Twenty steps, on a machine that has never run jlogreg": sum(new.values()),
        "The same after a restart": sum(again.values()),
        "The 14 of them that scikit-learn and statsmodels can do, by those": first["peers"],
        "`jit(grad(...))` of a held-out loss through a small softmax fit": first["gradient"],
    } | {name: in_new_process(name) for name in SEARCHES}


if __name__ == "__main__":
    if sys.argv[1:]:
        task = sys.argv[1]
        whole = {"steps": steps, "peers": peers}.get(task)
        call = search(*SEARCHES[task]) if task in SEARCHES else FIRST_CALLS.get(task)
        print(json.dumps(whole() if whole else timing.once(call)[0], indent=0))
    else:
        runs = [one_run() for _ in range(3)]
        seconds = {name: median(run[name] for run in runs) for name in runs[0]}
        print("\n| Wait | Seconds | Textbooks |\n|---|---|---|")
        for name, wait in seconds.items():
            print(f"| {name} | {wait:.2f} | {wait / seconds['The textbook program']:.2g} |")
