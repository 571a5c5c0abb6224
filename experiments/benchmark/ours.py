"""Times jlogreg at its defaults on one saved workload, in a fresh process. Prints JSON.

python ours.py FILE INTERFACE
"""

import json
import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import numpy as np
import timing
from peers import Answer, load
from workloads import Workload

import jlogreg as jl


def solver_of(work: Workload, interface: str = "plain", **model: Any) -> Callable[[], Answer]:
    if work.group_size > 1:
        model["penalty"] = jl.penalties.group_lasso(np.arange(work.X.shape[1]) // work.group_size)
    elif work.l1_ratio:
        model["penalty"] = jl.penalties.l1 if work.l1_ratio == 1 else jl.penalties.elastic_net(work.l1_ratio)
    X, y, Cs = work.X, work.y, work.Cs
    fit = partial(jl.fit, y=y, C=Cs[0], **model)
    solve: Any = fit if len(Cs) == 1 else partial(jl.path, y=y, Cs=Cs, **model)
    if work.weights is not None:
        refits = jax.jit(jax.vmap(lambda X, weights: fit(X, sample_weight=weights), (None, 0)))
        solve = in_float64(lambda X: refits(X, work.weights))
    elif interface == "`jit`":
        solve = in_float64(jax.jit(solve))
    elif interface == "`vmap` of `fit`":
        solve = in_float64(lambda X: jax.vmap(lambda C: fit(X, C=C))(Cs))
    elif interface == "pandas":
        import pandas as pd

        X = pd.DataFrame(X)
    elif interface == "the estimator":
        from jlogreg.sklearn import LogisticRegression

        estimator = LogisticRegression(C=Cs[0])
        solve = lambda X: estimator.fit(X, y).fit_  # noqa: E731

    def run() -> Answer:
        found = solve(X)
        coef, intercept = np.asarray(found.coef), np.asarray(found.intercept)
        return (coef, intercept) if np.ndim(found.status) else (coef[None], intercept[None])

    return run


def in_float64(transformed: Callable[[Any], jl.Fit]) -> Callable[[Any], jl.Fit]:
    def run(X: Any) -> jl.Fit:
        with jax.enable_x64(True):
            return transformed(X).check()

    return run


if __name__ == "__main__":
    work, best = load(sys.argv[1])
    run = solver_of(work, sys.argv[2], progress=False)
    first, answer = timing.once(run)
    warm = timing.warm(run)
    print(json.dumps({"first": first, "seconds": warm, "gap": (work.objectives(*answer) / best - 1).max()}))
