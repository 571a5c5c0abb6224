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


def logistic_gradient(X, y, coef, intercept, weights=1.0, offset=0.0):
    """Of the unpenalised binary or softmax likelihood, in the weights and in the intercepts."""
    z = X @ coef.T + intercept + offset
    residual = special.expit(z) - y if z.ndim == 1 else special.softmax(z, axis=1) - np.eye(len(coef))[y]
    return (residual.T * weights) @ X, (residual.T * weights).sum(-1)


def violation(coef, gradient, l1=0.0, groups=None, group_weight=0.0, bounds=(-np.inf, np.inf)):
    """For each weight, how far 0 lies from the subdifferential, given the smooth part's gradient."""
    coef, gradient = np.atleast_2d(coef), np.atleast_2d(gradient)

    def norms(values):
        return np.sqrt(np.bincount(groups, (values**2).sum(0)))[groups]

    if groups is not None:
        gradient = gradient + group_weight * coef / np.where(norms(coef) > 0, norms(coef), 1)
    left = np.where(coef != 0, gradient + l1 * np.sign(coef), np.sign(gradient) * np.maximum(abs(gradient) - l1, 0))
    if groups is not None:
        left = np.where(norms(coef) > 0, left, np.maximum(norms(left) - group_weight, 0))
    assert (coef >= bounds[0]).all() and (coef <= bounds[1]).all()
    return np.where(((coef == bounds[0]) & (left > 0)) | ((coef == bounds[1]) & (left < 0)), 0, abs(left))


def assert_optimal(fit, X, y, l1=0.0, l2=0.0, groups=None, tolerance=1e-4, bounds=(-np.inf, np.inf), **rows):
    """The optimality conditions of a penalised logistic model, on every feature, for one fit or a path."""
    for one in fit if np.ndim(fit.C) else [fit]:
        gradient, of_intercept = logistic_gradient(X, y, one.coef, one.intercept, **rows)
        weight = 0 if groups is None else np.sqrt(np.bincount(groups))[groups] / one.C
        left = violation(one.coef, gradient + l2 * one.coef / one.C, l1 / one.C, groups, weight, bounds)
        size = tolerance * np.sqrt(one.objective * len(X))
        assert one.converged and (left <= size * np.sqrt((X**2).mean(0))).all() and abs(of_intercept).max() <= size
