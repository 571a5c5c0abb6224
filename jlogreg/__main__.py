"""Fit a regularisation path on iris and on breast cancer, and write jlogreg_*.png in the current directory."""

import argparse
import time
from typing import Any

import numpy as np
lazy import matplotlib
lazy from matplotlib import pyplot

import jlogreg as jl

_SHOWN = [33, 66, 99]  # Of 100 Cs: whole powers of ten on both grids.


def main() -> None:
    argparse.ArgumentParser(prog="python -m jlogreg", description=__doc__).parse_args()
    matplotlib.use("agg")  # Needs no display.

    iris = jl.datasets.iris()
    names = [name.removesuffix(" (cm)") for name in iris.feature_names[2:]]
    X, held_out = _split(iris.X[:, 2:])
    path = _report("Iris", X, iris.y, held_out, names, np.logspace(-5, 4, 100))
    _save(np.asarray(jl.plot.path(path, feature_names=names))[0], "jlogreg_iris_path.png")
    fit, titles = path[_SHOWN[1]], [f"{name} (standardised)" for name in names]
    ax = jl.plot.decision_regions(fit, X, iris.y, held_out=held_out, feature_names=titles)
    ax.set_title(f"Iris, C = {fit.C:g}")
    _save(ax, "jlogreg_iris_regions.png")

    print()
    cancer = jl.datasets.breast_cancer()
    X, held_out = _split(cancer.X)
    path = _report("Breast cancer", X, cancer.y, held_out, list(cancer.feature_names), np.logspace(-4, 2, 100))
    _save(jl.plot.path(path, feature_names=cancer.feature_names), "jlogreg_breast_cancer_path.png")


def _split(X: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Hold out three rows in every ten, and standardise by the others."""
    held_out = np.arange(len(X)) % 10 < 3
    return (X - X[~held_out].mean(0)) / X[~held_out].std(0), held_out


def _report(title: str, X: np.ndarray, y: np.ndarray, held_out: np.ndarray, names: list[str], Cs: np.ndarray) -> jl.Fit:
    training = X[~held_out], y[~held_out]
    print(f"{title}: {X.shape[1]} features, {len(training[1])} rows to train on, {held_out.sum()} held out", flush=True)
    seconds = []
    for _ in range(4):
        start = time.perf_counter()
        path = jl.path(*training, Cs)
        seconds.append(time.perf_counter() - start)
    print(
        f"  {path.converged.sum()} of {len(Cs)} fits converged in {1000 * min(seconds[1:]):.1f} ms warm "
        f"(first call {seconds[0]:.1f} s, with compilation)"
    )
    shown = path[np.array(_SHOWN)]
    weights = shown.coef if shown.coef.ndim == 2 else shown.coef[:, -1]
    rows = {
        "C": [f"{C:g}" for C in shown.C],
        "held-out accuracy": [f"{share:.1%}" for share in (shown.predict(X[held_out]) == y[held_out]).mean(1)],
    }
    for j in np.argsort(-abs(weights[1]))[:3]:
        rows[f"{path.classes[-1]} weight of {names[j]}"] = [f"{weight:.3f}" for weight in weights[:, j]]
    for name, cells in rows.items():
        print(f"  {name:<44}" + "".join(f"{cell:>9}" for cell in cells))
    return path


def _save(ax: Any, file: str) -> None:
    try:
        ax.figure.savefig(file, dpi=130)
    except OSError as error:
        raise SystemExit(f"Cannot write {file}: {error.strerror}. Run the demo in a writable directory.") from error
    pyplot.close(ax.figure)
    print(f"  wrote {file}")


if __name__ == "__main__":
    main()
