"""Data and answers that owe nothing to jlogreg's solvers."""

import numpy as np
from scipy import optimize, special


def table(rows=200, features=4, classes=2, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(rows, features))
    scores = X @ rng.normal(size=(features, classes)) * 1.5 / np.sqrt(features)
    return X, np.argmax(scores + rng.gumbel(size=scores.shape), axis=1)


def logistic_optimum(X, y, C=1.0, weights=None, offset=0.0):
    """SciPy's trust-region method on a hand-derived logistic model. The columns must be well scaled."""
    A = np.c_[X, np.ones(len(X))]
    weights = np.ones(len(X)) if weights is None else weights
    ridge = np.r_[np.full(X.shape[1], 1 / C), 0]

    def gradient(theta):
        return A.T @ (weights * (special.expit(A @ theta + offset) - y)) + ridge * theta

    def hessian(theta):
        p = special.expit(A @ theta + offset)
        return (A.T * weights * p * (1 - p)) @ A + np.diag(ridge)

    def value(theta):
        return logistic_objective(X, y, theta[:-1], theta[-1], C, weights, offset)

    theta = optimize.minimize(value, np.zeros(A.shape[1]), jac=gradient, hess=hessian, method="trust-exact").x
    for _ in range(3):
        theta = theta - np.linalg.solve(hessian(theta), gradient(theta))
    return theta[:-1], theta[-1]


def logistic_objective(X, y, coef, intercept, C=1.0, weights=1.0, offset=0.0):
    z = X @ coef + intercept + offset
    return np.sum(weights * (y * np.logaddexp(0, -z) + (1 - y) * np.logaddexp(0, z))) + coef @ coef / (2 * C)


def newton_step(X, y, coef, intercept, C=1.0, weights=1.0, offset=0.0):
    """The logistic model's exact Newton step in the scores, and the gap it predicts. Any scale of column will do."""
    z = X @ coef + intercept + offset
    A = np.c_[X - np.median(X, axis=0), np.ones(len(X))]
    root = np.sqrt(weights * special.expit(z) * special.expit(-z))
    residual = weights * ((1 - y) * special.expit(z) - y * special.expit(-z))
    stacked = np.r_[root[:, None] * A, np.eye(len(coef), len(coef) + 1) / np.sqrt(C)]
    norms = np.linalg.norm(stacked, axis=0)
    norms[norms == 0] = 1
    _, sizes, axes = np.linalg.svd(stacked / norms, full_matrices=False)
    kept = sizes > 1e-11 * sizes[0]
    whiten = axes[kept] / norms / sizes[kept, None]
    white = whiten @ (A.T @ residual + np.r_[coef / C, 0])
    return A @ (whiten.T @ white), white @ white / 2


def central_difference(function, x, direction=1.0, step=1e-5):
    return (np.asarray(function(x + step * direction)) - np.asarray(function(x - step * direction))) / (2 * step)


def assert_same_model(found, expected, tolerance=1e-6):
    coef, intercept = expected if isinstance(expected, tuple) else (expected.coef, expected.intercept)
    assert np.all(found.converged)
    np.testing.assert_allclose(found.coef, coef, rtol=0, atol=tolerance * np.abs(coef).max())
    np.testing.assert_allclose(found.intercept, intercept, rtol=0, atol=tolerance * max(1, np.abs(intercept).max()))
