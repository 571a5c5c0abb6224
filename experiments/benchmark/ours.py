"""Times jlogreg at its defaults on one saved workload, in a fresh process. Prints JSON.

python ours.py FILE
"""

import json
import sys
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
import timing
from peers import load
from workloads import Workload

import jlogreg as jl


def solver_of(work: Workload, **model: Any) -> Callable[[], tuple[np.ndarray, np.ndarray]]:
    if work.group_size > 1:
        model["penalty"] = jl.penalties.group_lasso(np.arange(work.X.shape[1]) // work.group_size)
    elif work.l1_ratio:
        model["penalty"] = jl.penalties.l1 if work.l1_ratio == 1 else jl.penalties.elastic_net(work.l1_ratio)
    refit = jax.jit(jax.vmap(lambda X, w: jl.fit(X, work.y, C=work.Cs[0], sample_weight=w, **model), (None, 0)))

    def run() -> tuple[np.ndarray, np.ndarray]:
        if work.weights is not None:
            with jax.enable_x64(True):
                fits = refit(work.X, work.weights).check()
                return np.asarray(fits.coef), np.asarray(fits.intercept)
        if len(work.Cs) > 1:
            fits = jl.path(work.X, work.y, work.Cs, **model)
            return fits.coef, fits.intercept
        fit = jl.fit(work.X, work.y, C=work.Cs[0], **model)
        return fit.coef[None], fit.intercept[None]

    return run


if __name__ == "__main__":
    work, best = load(sys.argv[1])
    run = solver_of(work, progress=False)
    first, answer = timing.once(run)
    warm = timing.warm(run)
    print(json.dumps({"first": first, "seconds": warm, "gap": (work.objectives(*answer) / best - 1).max()}))
