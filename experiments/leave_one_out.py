"""Prints the table in docs/selection.md: approximate leave-one-out beside the exact one, which refits for each row.

python experiments/leave_one_out.py
"""

import warnings
from typing import Any

import numpy as np
from benchmark.workloads import standardised, synthetic

import jlogreg as jl


def row(name: str, X: np.ndarray, y: np.ndarray, Cs: np.ndarray, **model: Any) -> str:
    quick = jl.cross_validate(X, y, Cs, folds="approx_loo", **model)
    exact = jl.cross_validate(X, y, Cs, folds=np.arange(len(y)), **model)
    errors, best = quick.mean / exact.mean - 1, exact.best_index
    cells = [
        name,
        f"{exact.mean[best]:.4f} ± {exact.standard_error[best]:.4f}",
        f"{quick.mean[quick.best_index]:.4f}",
        f"{quick.refitted.any(1).sum()} of {len(y)}",
        f"{quick.trusted.sum()}",
        *(f"{abs(errors[marked]).max():.1%}" if marked.any() else "" for marked in (quick.trusted, ~quick.trusted)),
        f"{exact.mean[quick.best_index] / exact.mean[best] - 1:.1%}",
    ]
    return f"| {' | '.join(cells)} |"


if __name__ == "__main__":
    warnings.simplefilter("error", jl.ConvergenceWarning)
    cancer = jl.datasets.breast_cancer()
    tall, wide, three = (standardised(cancer.X), cancer.y), synthetic(150, 400), synthetic(300, 20, 3)
    X, _ = three
    grades = np.digitize(X[:, :3].sum(1) / 2 + np.random.default_rng(0).logistic(size=len(X)), [-1.5, 0, 1.5])
    ridge, lasso, l1 = np.logspace(-3, 2, 21), np.logspace(-1.5, 1, 21), jl.penalties.l1
    print("| Model | Exact | Approximate | Rows refitted | Trusted Cs | Their worst error | The others' | Given up |")
    print("|---|---|---|---|---|---|---|---|")
    print(row("L2, breast cancer", *tall, ridge))
    print(row("L2, balanced and standardised", cancer.X, cancer.y, ridge, class_weight="balanced", standardize=True))
    print(row("L1, breast cancer", *tall, lasso, penalty=l1))
    print(row("L2, 150 x 400", *wide, ridge))
    print(row("L1, 150 x 400", *wide, lasso, penalty=l1))
    print(row("Softmax L2, 300 x 20", *three, ridge))
    print(row("Ordinal L2, 300 x 20", X, grades, ridge, multiclass="ordinal"))
