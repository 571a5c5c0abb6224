"""Prints the rows of cross-validation and the bootstrap beside the fastest peer.

    python resampling.py PEERS_PYTHON

All peers race on a sample of the work, and the winner is timed on all of it. For cross-validation a peer is handed
each training part ready made, with its own loosest tolerance, and scores nothing; jlogreg's time is the whole verb's.
"""

import json
import sys
import tempfile
import warnings
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import table
import timing
from compare import launch, python_for, race
from peers import GAP, peers_for, save
from workloads import L2_GRID, Workload, synthetic

import jlogreg as jl


class Job(NamedTuple):
    parts: list[Workload]  # What a peer must solve.
    sample: Workload
    run: Callable[..., Any]  # jlogreg's verb, given further keywords.
    answers: Callable[..., list[tuple[np.ndarray, np.ndarray]]]  # Its weights and intercepts for each part.

    def objectives(self, **model: Any) -> list[np.ndarray]:
        return [part.objectives(*answer) for part, answer in zip(self.parts, self.answers(**model), strict=True)]


def cross_validation() -> Job:
    X, y = synthetic(6000, 85)
    ids = np.arange(len(y)) % 5
    parts = [Workload(X[ids != fold], y[ids != fold], L2_GRID) for fold in range(5)] + [Workload(X, y, L2_GRID)]

    def run(**model: Any) -> jl.CrossValidation:
        return jl.cross_validate(X, y, L2_GRID, folds=ids, **model)

    def answers(**model: Any) -> list[tuple[np.ndarray, np.ndarray]]:
        # A fold holds out more rows than there are columns, so their scores give its weights away.
        found, A = run(out_of_fold=True, **model), np.c_[X, np.ones(len(y))]
        folds = [np.linalg.lstsq(A[ids == fold], found.out_of_fold[:, ids == fold].T)[0].T for fold in range(5)]
        return [(both[:, :-1], both[:, -1]) for both in folds] + [(found.path.coef, found.path.intercept)]

    return Job(parts, parts[0], run, answers)


def bootstrap() -> Job:
    X, y = synthetic(2000, 50)
    random = np.random.default_rng([0, 0])  # The draws of `key=0`. Any others would fail the test of accuracy.
    weights = np.array([np.bincount(random.choice(len(y), len(y)), minlength=len(y)) for _ in range(1000)], float)
    work = Workload(X, y, np.ones(1), weights)

    def run(**model: Any) -> jl.Bootstrap:
        return jl.bootstrap(X, y, key=0, **model)

    def answers(**model: Any) -> list[tuple[np.ndarray, np.ndarray]]:
        found = run(**model)
        return [(found.coef, found.intercept)]

    return Job([work], replace(work, weights=weights[:20]), run, answers)


JOBS = {"5-fold cross-validation, 100 Cs, 6,000 x 85": cross_validation, "1,000 bootstrap fits, 2,000 x 50": bootstrap}


def show_row(name: str, peers_python: str, file: Path) -> None:
    job = JOBS[name]()
    best = job.objectives(tol=1e-13)
    gap = max((found / least - 1).max() for found, least in zip(job.objectives(), best, strict=True))
    if not gap <= GAP:
        raise RuntimeError(f"jlogreg is {gap:.1e} from the optimum on {name}.")

    save(job.sample, best[0] if job.sample.weights is None else best[0][: len(job.sample.weights)], file)
    times = race(peers_for(job.sample), file, peers_python, 4)
    (peer, threads), total = min(times, key=times.__getitem__), 0.0
    for part, least in zip(job.parts, best, strict=True):
        save(part, least, file)
        python = python_for(peer, peers_python)
        total += launch(python, "peers.py", file, threads, 60, peer, threads=threads)[peer]
    ours = launch(sys.executable, "resampling.py", "--time", name)
    table.show(name, ours["seconds"], ours["first"], total, peer.removeprefix("scikit-learn "))


if __name__ == "__main__":
    warnings.simplefilter("error", jl.ConvergenceWarning)
    if sys.argv[1] == "--time":  # In a fresh process, so that the first call compiles.
        run = JOBS[sys.argv[2]]().run
        print(json.dumps({"first": timing.once(run)[0], "seconds": timing.warm(run)}))
    else:
        with tempfile.TemporaryDirectory() as folder:
            for name in JOBS:
                show_row(name, sys.argv[1], Path(folder) / "work.npz")
