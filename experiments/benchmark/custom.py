"""Prints the rows of work that has no peer: users' losses, and derivatives through a fit."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import optax
import table
import timing
from peers import GAP
from workloads import L2_GRID, breast_cancer, synthetic

import jlogreg as jl


def show(name, ours, baseline_name, baseline):
    first = timing.once(ours)[0]
    baseline()
    # Alternating the two keeps a drift in the machine's speed out of their ratio.
    seconds, other = np.median([[timing.warm(ours), timing.warm(baseline)] for _ in range(3)], axis=0)
    table.show(name, seconds, first, other, baseline_name)


def own_logistic(z, y):
    return jnp.logaddexp(0, z) - y * z


def gradient_through_fit(name, X, y):
    def held_out_loss(C, X, y):
        scores = jl.fit(X, y, C=C).decision_function(X[:200])
        return jax.vmap(jl.losses.logistic)(scores, y[:200]).sum()

    def timed(function):
        compiled = jax.jit(function)
        return lambda: jax.block_until_ready(compiled(1.0, X, y))

    show(
        f"Value and gradient in C, {name}", timed(jax.value_and_grad(held_out_loss)), "the value", timed(held_out_loss)
    )


def focal_path(name, X, y):
    loss = jl.losses.focal(2.0)

    def objective(theta, C, X, y):
        return jax.vmap(loss)(X @ theta[:-1] + theta[-1], y).sum() + theta[:-1] @ theta[:-1] / (2 * C)

    def lbfgs(C, target, X, y):
        """Told the optimum, it stops the moment that it is close enough."""
        cost, optimiser = partial(objective, C=C, X=X, y=y), optax.lbfgs()

        def step(carried):
            theta, state = carried
            value, gradient = optax.value_and_grad_from_state(cost)(theta, state=state)
            update, state = optimiser.update(gradient, state, theta, value=value, grad=gradient, value_fn=cost)
            return theta + update, state

        def unfinished(carried):
            return (optax.tree.get(carried[1], "value") > target) & (optax.tree.get(carried[1], "count") < 5000)

        start = jnp.zeros(X.shape[1] + 1)
        return jax.lax.while_loop(unfinished, step, (start, optimiser.init(start)))[0]

    def values(thetas):
        return jax.vmap(objective, (0, 0, None, None))(thetas, L2_GRID, X, y)

    def ours(**model):
        path = jl.path(X, y, L2_GRID, loss=loss, **model)
        return np.c_[path.coef, path.intercept]

    targets = values(ours(tol=1e-13)) * (1 + GAP)
    mapped = jax.jit(jax.vmap(lbfgs, (0, 0, None, None)))

    def theirs():
        return np.asarray(mapped(L2_GRID, targets, X, y))

    if not ((values(ours()) <= targets) & (values(theirs()) <= targets)).all():
        raise RuntimeError(f"The focal paths on {name} are not equally accurate.")
    jax.clear_caches()
    show(f"Focal path, {name}", ours, "`optax.lbfgs` under `vmap`", theirs)


if __name__ == "__main__":
    jax.config.update("jax_enable_x64", True)
    table.heading("Your own losses, and derivatives")
    tables = {"breast cancer": breast_cancer(), "20,000 x 100": synthetic(20_000, 100)}
    path = partial(jl.path, *tables["20,000 x 100"], L2_GRID)
    show("L2 path on a user's logistic loss, 20,000 x 100", partial(path, loss=own_logistic), "the built-in loss", path)
    for name, data in tables.items():
        gradient_through_fit(name, *map(jnp.asarray, data))
    focal_path("breast cancer", *tables["breast cancer"])  # On the larger table, L-BFGS takes half a minute a run.
