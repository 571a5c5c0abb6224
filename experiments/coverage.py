"""How often each kind of 95% interval holds the truth, in simulation. It prints the table in docs/inference.md.

python experiments/coverage.py [SCALE]    # SCALE multiplies the numbers of data sets.
"""

import sys
import warnings

import numpy as np
from scipy import special

import jlogreg as jl

WEIGHTS = np.array([1.0, -0.5])  # Every interval is for the first, or for a probability at POINT.
INTERCEPT = -0.5
POINT = np.array([[1.0, 0.0]])
ROWS = 200


def binary(rng, rows=ROWS, cdf=special.expit, weights=WEIGHTS):
    X = rng.normal(size=(rows, 2))
    return X, rng.random(rows) < cdf(X @ weights + INTERCEPT), {}, weights[0]


def probit(rng):
    X, y, _, truth = binary(rng, cdf=special.ndtr)
    return X, y, {"link": jl.links.probit}, truth


def small(rng):
    return binary(rng, rows=25, weights=2 * WEIGHTS)


def from_prior(rng):
    """Weights drawn from the prior that the penalty at C = 0.05 stands for."""
    X, y, _, truth = binary(rng, weights=rng.normal(size=2) * 0.05**0.5)
    return X, y, {"C": 0.05}, truth


def clustered(rng, size=4):
    """A cluster shares its first feature and half of its noise. Each row alone still follows the logit model."""
    clusters = np.arange(ROWS) // size
    X = np.c_[rng.normal(size=ROWS // size)[clusters], rng.normal(size=ROWS)]
    noise = special.ndtr((rng.normal(size=ROWS // size)[clusters] + rng.normal(size=ROWS)) / 2**0.5)
    return X, noise < special.expit(X @ WEIGHTS + INTERCEPT), {"clusters": clusters}, WEIGHTS[0]


def few_clusters(rng):
    return clustered(rng, 20)


def few_treated(rng):
    """600 rows, and a treatment with no effect."""
    clusters = np.arange(600) // 12
    X = np.c_[clusters < 3, rng.normal(size=600)]
    return X, rng.random(600) < special.expit(X[:, 1]), {"clusters": clusters}, 0.0


def surveyed(rng):
    """Every positive row is sampled, and a quarter of the negative ones."""
    X, y, _, truth = binary(rng, rows=10 * ROWS)
    kept = np.flatnonzero(y | (rng.random(len(y)) < 0.25))[:ROWS]
    return X[kept], y[kept], {"sample_weight": np.where(y[kept], 1, 4), "weights": "sampling"}, truth


def softmax(rng):
    X = rng.normal(size=(ROWS, 2))
    scores = np.c_[np.zeros(ROWS), X @ WEIGHTS, X @ WEIGHTS[::-1]]
    return X, (scores + rng.gumbel(size=scores.shape)).argmax(1), {}, WEIGHTS[0]


def ordinal(rng):
    X = rng.normal(size=(ROWS, 2))
    return X, np.digitize(X @ WEIGHTS + rng.logistic(size=ROWS), [-1, 1]), {"multiclass": "ordinal"}, WEIGHTS[0]


def table(**options):
    def covers(X, y, model, truth, rng):
        found = jl.infer(X, y, progress=False, **model | options)
        lower, upper = found.ci[..., found.terms.index("x0"), :].reshape(-1, 2)[0]
        return lower <= truth <= upper

    return covers


def bootstrap(X, y, model, truth, rng):
    found = jl.bootstrap(X, y, key=rng.integers(2**32), n_resamples=400, C=np.inf, progress=False, **model)
    lower, upper = found.interval()[0]
    return lower <= truth <= upper


def probability(value):
    def covers(X, y, model, truth, rng):
        found = jl.infer(X, y, **model).predict_interval(POINT)
        return found.lower[0, 1] <= value <= found.upper[0, 1]

    return covers


def likelihood_ratio(X, y, model, truth, rng):
    """A column of noise should be let go 95% of the time."""
    return jl.infer(np.c_[X, rng.normal(size=len(X))], y).likelihood_ratio_test(jl.infer(X, y)).p >= 0.05


CASES = [
    ("Logit", binary, "Wald, Hessian", table(), 1000),
    ("Logit", binary, "Wald, sandwich", table(cov="sandwich"), 1000),
    ("Logit", binary, "Profile", table(intervals="profile"), 500),
    ("Logit", binary, "Bootstrap, 400 resamples", bootstrap, 500),
    ("Logit", binary, "A predicted probability", probability(special.expit(0.5)), 1000),
    ("Logit", binary, "Likelihood-ratio test keeps a true null", likelihood_ratio, 1000),
    ("Logit", binary, "Brier loss, sandwich", table(loss=jl.losses.brier()), 1000),
    ("Logit", binary, "*Brier loss, Hessian*", table(loss=jl.losses.brier(), cov="hessian"), 500),
    ("Probit", probit, "Wald, Hessian", table(), 1000),
    ("Probit", probit, "Wald, Fisher", table(cov="fisher"), 1000),
    ("50 clusters of 4", clustered, "CR2", table(), 1000),
    ("50 clusters of 4", clustered, "Cluster bootstrap, 400 resamples", bootstrap, 500),
    ("50 clusters of 4", clustered, "*Clusters ignored*", table(clusters=None), 500),
    ("3 of 50 clusters treated", few_treated, "CR2", table(), 1000),
    ("3 of 50 clusters treated", few_treated, "*Plain sandwich*", table(cov="sandwich"), 1000),
    ("10 clusters of 20", few_clusters, "CR2", table(), 1000),
    ("10 clusters of 20", few_clusters, "A predicted probability", probability(special.expit(0.5)), 1000),
    ("10 clusters of 20", few_clusters, "Cluster bootstrap, 400 resamples", bootstrap, 500),
    ("Sampling weights", surveyed, "Sandwich", table(), 1000),
    ("Sampling weights", surveyed, "*Weights read as counts*", table(weights="frequency"), 500),
    ("25 rows, strong effects", small, "Wald, Hessian", table(), 500),
    ("25 rows, strong effects", small, "Firth, Wald", table(firth=True), 500),
    ("25 rows, strong effects", small, "Firth, profile", table(firth=True, intervals="profile"), 200),
    ("Weights from the prior", from_prior, "Penalised, Hessian", table(), 1000),
    ("Logit", binary, "*Penalised at C = 0.05, fixed weights*", table(C=0.05), 500),
    ("Softmax", softmax, "Wald, Hessian", table(), 1000),
    ("Softmax", softmax, "A predicted probability", probability(special.softmax([0, 1, -0.5])[1]), 1000),
    ("Ordinal", ordinal, "Wald, Hessian", table(), 1000),
    ("Ordinal", ordinal, "Profile", table(intervals="profile"), 300),
]


def main(scale=1.0):
    warnings.simplefilter("ignore", jl.ConvergenceWarning)  # A bootstrap counts its failed resamples itself.
    print("| Data | Interval | Data sets | Coverage, % | Monte Carlo error |\n|---|---|---|---|---|")
    for data, draw, interval, covers, count in CASES:
        hits, refused = [], 0
        for seed in range(max(1, round(scale * count))):  # The kinds of interval see the same data sets.
            rng = np.random.default_rng(seed)
            try:
                hits.append(covers(*draw(rng), rng))
            except ValueError as error:
                if "separated" not in str(error):
                    raise
                refused += 1
        rate, used = np.mean(hits), f"{len(hits):,}" + f" ({refused} more were separated)" * bool(refused)
        error = np.sqrt(rate * (1 - rate) / len(hits))
        print(f"| {data} | {interval} | {used} | {100 * rate:.1f} | {100 * error:.1f} |", flush=True)


if __name__ == "__main__":
    main(*map(float, sys.argv[1:]))
