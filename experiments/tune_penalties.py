"""Tunes one L2 penalty per feature by gradient on held-out loss, and judges it on a third split.

    python experiments/tune_penalties.py

A hundred penalties can overfit the validation rows, so only the test column is a fair comparison.
"""

import jax
import jax.numpy as jnp
import numpy as np
import optax

import jlogreg as jl

FEATURES, TRAIN, TEST, SEEDS, STEPS = 100, 300, 20_000, 10, 60


def mean_loss(fit, X, y):
    return jnp.vectorize(jl.losses.logistic)(fit.decision_function(X), y).mean(-1)


def fit_with(log_factors, train):
    return jl.fit(*train, penalty=jl.penalties.ridge(jnp.exp(log_factors)))


@jax.jit
def tune(start, train, validation):
    optimiser = optax.adam(0.1)

    def step(carried, _):
        log_factors, state = carried
        gradient = jax.grad(lambda at: mean_loss(fit_with(at, train), *validation))(log_factors)
        update, state = optimiser.update(gradient, state)
        return (log_factors + update, state), None

    return fit_with(jax.lax.scan(step, (start, optimiser.init(start)), length=STEPS)[0][0], train)


def compare(informative, validation_rows, seed):
    rng = np.random.default_rng(seed)
    truth = rng.normal(size=FEATURES) * (np.arange(FEATURES) < informative)
    truth *= 2.5 / np.linalg.norm(truth)

    def draw(rows):
        X = rng.normal(size=(rows, FEATURES))
        return X, (X @ truth > rng.logistic(size=rows)).astype(float)

    train, validation, test = draw(TRAIN), draw(validation_rows), draw(TEST)
    path = jl.path(*train, np.logspace(-3, 1, 60))
    single = path[int(mean_loss(path, *validation).argmin())]
    tuned = tune(np.full(FEATURES, -np.log(single.C)), train, validation).check()
    return [[mean_loss(fit, *rows) for fit in (single, tuned)] for rows in (validation, test)]


if __name__ == "__main__":
    print("| Features that matter | Validation rows | Validation: one C | tuned | Test: one C | tuned | Test change |")
    print("|---|---|---|---|---|---|---|")
    for informative in 10, FEATURES:
        for rows in 100, 2000:
            losses = np.array([compare(informative, rows, seed) for seed in range(SEEDS)])
            change = losses[:, 1, 1] - losses[:, 1, 0]
            means = " | ".join(f"{value:.3f}" for value in losses.mean(0).ravel())
            print(
                f"| {informative} | {rows:,} | {means} | {change.mean():+.3f} ± {change.std(ddof=1) / SEEDS**0.5:.3f} |"
            )
