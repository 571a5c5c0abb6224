"""Times peers on one saved workload, each at the loosest tolerance that is accurate enough. Prints JSON.

    python peers.py FILE THREADS SECONDS PEER ...

It runs in the peers' own environment. A peer is stopped if a run takes more than SECONDS, or 1.5 times as long as
an earlier peer's.
"""

import json
import multiprocessing
import os
import signal
import subprocess
import sys
import tempfile
import warnings
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import timing
from scipy import sparse
from workloads import Workload

GAP = 1e-6
SKLEARN_L2 = ["newton-cg", "lbfgs", "newton-cholesky", "liblinear", "sag", "saga"]

Answer = tuple[np.ndarray, np.ndarray]


def peers_for(work: Workload) -> list[str]:
    """The likely winners come first, so that the others can be stopped early."""
    if work.group_size > 1:
        return ["adelie"]
    solvers = SKLEARN_L2 if work.l1_ratio == 0 else ["liblinear", "saga"] if work.l1_ratio == 1 else ["saga"]
    binary = work.n_classes == 2
    if work.X.shape[1] > 5000:  # glum and newton-cholesky form a matrix of features by features.
        linear = [f"scikit-learn {solver}" for solver in solvers if solver != "newton-cholesky"]
        if sparse.issparse(work.X):
            return ["glmnet", *linear, "adelie"]
        return ["adelie", "glmnet", *linear] if work.l1_ratio else [*linear, "glmnet", "adelie"]
    sklearn = [f"scikit-learn {solver}" for solver in solvers if binary or solver != "liblinear"]
    others = ["adelie", "glmnet"] + ["glum"] * binary
    return sklearn + others if len(work.Cs) == 1 or (work.l1_ratio == 0 and not binary) else others + sklearn


def thread_counts(peer: str) -> list[int]:
    return [1] if peer.endswith(("glmnet", "liblinear", "sag", "saga")) else sorted({1, os.cpu_count() or 1})


def each_weighting(work: Workload) -> list[np.ndarray | None]:
    return [None] if work.weights is None else list(work.weights)


def sklearn(solver: str, work: Workload, threads: int) -> Callable[[float], Answer]:
    from sklearn.linear_model import LogisticRegression

    def run(tol: float) -> Answer:
        # liblinear penalises the intercept; a large scaling makes that negligible.
        model = LogisticRegression(
            solver=solver, l1_ratio=work.l1_ratio, tol=tol, max_iter=100_000, warm_start=True, intercept_scaling=100
        )
        coefs, intercepts = [], []
        for weights in each_weighting(work):
            for C in work.Cs:
                model.C = C
                model.fit(work.X, work.y, weights)
                coefs.append(model.coef_.copy())
                intercepts.append(model.intercept_.copy())
        return np.array(coefs), np.array(intercepts)

    return run


def glum(work: Workload, threads: int) -> Callable[[float], Answer]:
    from glum import GeneralizedLinearRegressor

    def run(tol: float) -> Answer:
        model = GeneralizedLinearRegressor(family="binomial", l1_ratio=work.l1_ratio, gradient_tol=tol, max_iter=1000)
        if len(work.Cs) > 1:
            model.set_params(alpha=list(1 / (work.Cs * len(work.y))), alpha_search=True).fit(work.X, work.y)
            return model.coef_path_, model.intercept_path_
        coefs, intercepts = [], []
        for weights in each_weighting(work):
            total = len(work.y) if weights is None else weights.sum()
            model.set_params(alpha=1 / (work.Cs[0] * total), warm_start=True).fit(work.X, work.y, weights)
            coefs.append(model.coef_.copy())
            intercepts.append(model.intercept_)
        return np.array(coefs), np.array(intercepts)

    return run


def adelie(work: Workload, threads: int) -> Callable[[float], Answer]:
    import adelie as ad

    X = ad.matrix.sparse(work.X.tocsc(), n_threads=threads) if sparse.issparse(work.X) else np.asfortranarray(work.X)
    (rows, features), classes = work.X.shape, work.n_classes
    m = 1 if classes == 2 else classes
    y = work.y.astype(float) if m == 1 else np.eye(m)[work.y]

    def run(tol: float) -> Answer:
        coefs, intercepts = [], []
        for weights in each_weighting(work):
            family = (ad.glm.binomial if m == 1 else ad.glm.multinomial)(y, weights=weights)
            # Its multinomial loss is divided by the number of classes, and its groups span the classes.
            total = (rows if weights is None else weights.sum()) * m
            state = ad.grpnet(
                X,
                family,
                groups=np.arange(0, features, work.group_size),
                penalty=np.full(features // work.group_size, np.sqrt(work.group_size)),
                alpha=work.l1_ratio,
                lmda_path=1 / (work.Cs * total),
                tol=tol,
                irls_tol=tol,
                early_exit=False,
                n_threads=threads,
                progress_bar=False,
            )
            coefs.append(state.betas.toarray().reshape(-1, features, m).transpose(0, 2, 1))
            intercepts.append(state.intercepts)
        return np.concatenate(coefs), np.concatenate(intercepts)

    return run


def glmnet(work: Workload, folder: Path, tol: float, repeats: int, limit: float) -> tuple[float, Answer]:
    """R times itself, so that starting it and passing the data are not counted."""
    weights = np.ones(len(work.y)) if work.weights is None else work.weights
    arrays = {"X": work.X.T, "y": work.y, "weights": weights, "Cs": work.Cs}
    if sparse.issparse(work.X):
        by_column = work.X.tocsc()
        arrays |= {"X": by_column.data, "indices": by_column.indices, "indptr": by_column.indptr}
    for name, array in arrays.items():
        np.ascontiguousarray(array, float).tofile(folder / name)
    arguments = [Path(__file__).with_name("glmnet.R"), folder, len(work.y), work.n_classes, work.l1_ratio, tol, repeats]
    subprocess.run(
        ["Rscript", *map(str, arguments)], check=True, capture_output=True, timeout=3 + 1.2 * repeats * limit
    )
    result = np.fromfile(folder / "result")
    fits = result[1:].reshape(-1, 1 if work.n_classes == 2 else work.n_classes, work.X.shape[1] + 1)
    return result[0], (fits[..., 1:], fits[..., 0])


def measure(work: Workload, best: np.ndarray, peer: str, threads: int, limit: float, folder: Path) -> float:
    """The peer's time, or inf if it is too slow or never accurate."""
    if peer != "glmnet":
        name, _, solver = peer.partition(" ")
        run = (partial(sklearn, solver) if solver else {"glum": glum, "adelie": adelie}[name])(work, threads)

    def attempt(tol: float) -> tuple[float, bool]:
        if peer == "glmnet":
            seconds, answer = glmnet(work, folder, tol, 1, limit)
        else:
            signal.setitimer(signal.ITIMER_REAL, 1.2 * limit + 0.2)
            seconds, answer = timing.once(partial(run, tol))
            signal.setitimer(signal.ITIMER_REAL, 0)
        gaps = work.objectives(*answer) / best - 1
        if gaps.min() < -1e-9:
            raise RuntimeError(f"{peer} beats the reference optimum by {-gaps.min():.1e}.")
        return seconds, gaps.max() <= GAP

    loosest = 4 if peer == "glmnet" else 1
    for digits in range(loosest, 15):
        tol = 10.0**-digits
        seconds, accurate = attempt(tol)
        if accurate:
            break
        if seconds > 1.2 * limit and digits > loosest:  # The first run also warms the peer up.
            return np.inf
    else:
        return np.inf
    quicker, enough = attempt(tol * 10**0.5)
    seconds, tol = (quicker, tol * 10**0.5) if enough else (seconds, tol)
    if seconds > min(2, 2 * limit):  # Long enough for one run to be a fair time, or far behind.
        return seconds
    if peer == "glmnet":
        return glmnet(work, folder, tol, timing.repeats_for(seconds), limit)[0]
    return timing.warm(partial(run, tol))


def measure_apart(*arguments: Any) -> float:
    """`measure` in a child process, which the alarm can end in the middle of compiled code."""
    seconds = multiprocessing.Value("d", np.inf)

    def child() -> None:
        with suppress(subprocess.TimeoutExpired):
            seconds.value = measure(*arguments)

    process = multiprocessing.get_context("fork").Process(target=child)
    process.start()
    process.join()
    if process.exitcode not in (0, -signal.SIGALRM):
        raise RuntimeError(f"A peer failed with status {process.exitcode}.")
    return seconds.value


def save(work: Workload, best: np.ndarray, file: Path) -> None:
    """As plain arrays, which the peers' other versions of NumPy can read."""
    parts = {key: value for key, value in vars(work).items() if value is not None}
    if sparse.issparse(work.X):
        parts |= {"X": work.X.data, "indices": work.X.indices, "indptr": work.X.indptr, "shape": work.X.shape}
    np.savez(file, best=best, **parts)


def load(file: str) -> tuple[Workload, np.ndarray]:
    saved = {name: array if array.ndim else array.item() for name, array in np.load(file).items()}
    if "indptr" in saved:
        saved["X"] = sparse.csr_matrix((saved["X"], saved.pop("indices"), saved.pop("indptr")), saved.pop("shape"))
    best = saved.pop("best", None)
    return Workload(**saved), best


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    file, threads, limit, *names = sys.argv[1:]
    for library in {name.split()[0] for name in names} - {"glmnet"}:  # Before any alarm, and once for all children.
        __import__("sklearn.linear_model" if library == "scikit-learn" else library)
    (work, best), times = load(file), {}
    with tempfile.TemporaryDirectory(dir=Path(file).parent) as folder:
        for name in names:
            patience = min([float(limit), *(1.5 * seconds for seconds in times.values())])
            times[name] = measure_apart(work, best, name, int(threads), patience, Path(folder))
    print(json.dumps({name: seconds for name, seconds in times.items() if seconds < np.inf}))
