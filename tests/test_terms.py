"""Links, losses and penalties as pure functions."""

import jax
import jax.numpy as jnp
import mpmath as mp
import numpy as np
import pytest
from scipy import special

import jlogreg as jl
from jlogreg import links, losses, penalties

pytestmark = pytest.mark.usefixtures("x64")

SCORES = np.array(
    [s * z for z in (0, 1e-9, 0.5, 3, 6.5, 7.5, 9.9, 10.1, 19, 21, 36, 100, 700, 1000) for s in (-1.0, 1.0)]
)


def symmetric(log_p):
    return lambda z: (log_p(z), log_p(-z))


EXACT = {
    "logit": symmetric(lambda z: -mp.log1p(mp.exp(-z))),
    "probit": symmetric(lambda z: mp.log(mp.ncdf(z)) if z < 0 else mp.log1p(-mp.ncdf(-z))),
    "cauchit": symmetric(lambda z: mp.log(0.5 + mp.atan(z) / mp.pi)),
    "cloglog": lambda z: (
        mp.log(-mp.expm1(-mp.exp(z))) if z < 0 else mp.log1p(-mp.exp(-mp.exp(min(z, 20)))),
        -mp.exp(z),
    ),
}


@pytest.mark.parametrize("name", EXACT)
def test_links_and_likelihoods_match_high_precision(name):
    link = getattr(links, name)
    with mp.workdps(60):
        exact = np.array([[float(part) for part in EXACT[name](mp.mpf(z))] for z in SCORES])
    np.testing.assert_allclose(np.c_[link.log_p(SCORES), link.log_q(SCORES)], exact, rtol=1e-12, atol=1e-300)
    loss = jax.jit(jax.vmap(losses.likelihood(link), (0, None)))
    np.testing.assert_allclose(np.c_[loss(SCORES, 1.0), loss(SCORES, 0.0)], -exact, rtol=1e-12, atol=1e-300)


@pytest.mark.parametrize("name", EXACT)
def test_derivatives_of_likelihoods_match_high_precision(name):
    loss, scores = losses.likelihood(getattr(links, name)), SCORES[abs(SCORES) <= 36]
    for order, derivative in enumerate([jax.grad(loss), jax.hessian(loss)], 1):
        with mp.workdps(60):
            exact = [-float(mp.diff(lambda z: EXACT[name](z)[0], mp.mpf(z), order)) for z in scores]
        found = jax.jit(jax.vmap(derivative, (0, None)))(scores, 1.0)
        np.testing.assert_allclose(found, exact, rtol=1e-8, atol=1e-300 if order == 1 else 1e-15)


@pytest.mark.parametrize("name", EXACT)
def test_inverse_undoes_the_link(name):
    link, p = getattr(links, name), np.array([1e-12, 0.01, 0.3, 0.5, 0.8, 1 - 1e-6])
    np.testing.assert_allclose(link(link.inverse(p)), p, rtol=1e-10)


def test_softmax_cross_entropy_keeps_tiny_losses():
    z = np.array([1000.0, 950.0, -1000.0])
    found = [losses.softmax_cross_entropy(z, y) for y in np.eye(3)]
    np.testing.assert_allclose(found, [np.exp(-50), 50, 2000], rtol=1e-14)
    np.testing.assert_allclose(jax.grad(losses.logistic)(np.zeros(3), np.eye(3)[0]), [-2 / 3, 1 / 3, 1 / 3])


def flips(rate, count):
    return np.where(np.eye(count), 1 - rate, rate / (count - 1))


# Each formula takes the probabilities, targets and scores of all classes.
FORMULAS = {
    "focal": (losses.focal(1.5), lambda p, y, z: -y @ ((1 - p) ** 1.5 * np.log(p))),
    "smoothing": (losses.label_smoothing(0.2), lambda p, y, z: -(0.8 * y + 0.2 / len(y)) @ np.log(p)),
    "noise": (losses.label_noise(0.1), lambda p, y, z: -y @ np.log(p @ flips(0.1, len(y)))),
    "brier": (losses.brier(), lambda p, y, z: ((p - y) ** 2).sum() / 2),
    "bounded": (losses.generalized_cross_entropy(0.6), lambda p, y, z: y @ (1 - p**0.6) / 0.6),
    "squares": (losses.least_squares, lambda p, y, z: ((z - y[-len(z) :]) ** 2).sum() / 2),
    "hinge": (losses.squared_hinge, lambda p, y, z: (np.maximum(0, 1 - (2 * y[-len(z) :] - 1) * z) ** 2).sum()),
    "exponential": (losses.exponential, lambda p, y, z: np.exp(-(2 * y[-len(z) :] - 1) * z).sum()),
    "margin": (losses.from_margin(jnp.tanh), lambda p, y, z: np.tanh((2 * y[-len(z) :] - 1) * z).sum()),
    "sum": (
        np.float64(0.7) * losses.logistic + (lambda z, y: jnp.sum(z**2)) + losses.brier() / 2,
        lambda p, y, z: -0.7 * y @ np.log(p) + z @ z + ((p - y) ** 2).sum() / 4,
    ),
}


@pytest.mark.parametrize("name", FORMULAS)
def test_losses_follow_their_formulas(name):
    loss, formula = FORMULAS[name]
    for label in 0, 1:
        p = special.expit(np.array([-0.7, 0.7]))
        assert loss(0.7, label) == pytest.approx(formula(p, np.eye(2)[label], np.array([0.7])), rel=1e-12)
    z, y = np.array([0.3, -1.2, 2.0]), np.eye(3)[1]
    assert loss(z, y) == pytest.approx(formula(special.softmax(z), y, z), rel=1e-12)


def test_parameters_per_class_are_listed_negative_first():
    p = special.expit(0.4)
    assert losses.asymmetric([2, 5])(0.4, 0) == pytest.approx(-2 * np.log(1 - p))
    assert losses.label_noise([0.1, 0.3])(0.4, 1) == pytest.approx(-np.log(0.7 * p + 0.1 * (1 - p)))
    assert losses.label_noise([[0.9, 0.1], [0.3, 0.7]])(0.4, 0) == pytest.approx(-np.log(0.3 * p + 0.9 * (1 - p)))


@pytest.mark.parametrize(
    "loss",
    [FORMULAS[name][0] for name in FORMULAS]
    + [losses.likelihood(getattr(links, name)) for name in EXACT]
    + [losses.focal(0.5, links.cloglog), losses.label_noise([0, 0.2]), losses.likelihood(jax.nn.sigmoid)],
)
def test_losses_are_never_nan(loss):
    z, y = (part.ravel() for part in np.meshgrid(SCORES, [0.0, 1.0]))
    values, slopes = jax.jit(jax.vmap(jax.value_and_grad(loss)))(z, y)
    assert not np.isnan(values).any()
    assert np.isfinite(slopes[abs(values) < 1e300]).all()


def test_penalties_follow_their_formulas():
    coef, factors, matrix = (
        np.array([[1.0, -2.0], [0.5, 3.0]]),
        np.array([2.0, 0.0]),
        np.array([[2.0, 1.0], [1.0, 3.0]]),
    )
    assert penalties.l2(coef) == pytest.approx(7.125)
    assert penalties.ridge(factors, mean=[2, 0])(coef) == pytest.approx(1 + 2.25)
    assert penalties.quadratic(matrix)(coef) == pytest.approx(np.trace(coef @ matrix @ coef.T) / 2)
    assert sum([2 * penalties.l2, jnp.sum])(coef) == pytest.approx(14.25 + 2.5)


@pytest.mark.parametrize(
    ("build", "words"),
    [
        (lambda: losses.focal(-1), "gamma"),
        (lambda: losses.label_smoothing(1.5), "amount"),
        (lambda: losses.label_noise([[0.5, 0.1], [0.1, 0.9]]), "sum to 1"),
        (lambda: losses.asymmetric([1, 2, 3])(0.0, 1.0), "costs needs one entry for each of 2"),
        (lambda: -1 * losses.logistic, "factor"),
        (lambda: penalties.ridge([1, -1]), "factors"),
        (lambda: penalties.ridge([1, 1, 1])(np.ones(2)), "2 features"),
        (lambda: penalties.quadratic([[1, 2], [2, 1]]), "semidefinite"),
        (lambda: jl.solvers.gradient_descent(-0.1), "learning_rate"),
    ],
)
def test_bad_parameters_are_refused_by_name(build, words):
    with pytest.raises(ValueError, match=words):
        build()
