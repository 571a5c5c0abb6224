"""Prints the rows for what a new process waits for: imports, and first calls beside a textbook program's."""

import json
import os
import sys
import tempfile
from statistics import median

import table
import timing

TASKS = {
    "`import jlogreg`, after JAX and optax": ("import", "their import"),
    "First fit, breast cancer": ("fit", "textbook Newton"),
    "First L2 path, breast cancer": ("path", "textbook Newton"),
}


def textbook(X, y, Cs):
    """Twelve Newton steps for each C, with no checks and no line search."""
    import jax
    import jax.numpy as jnp

    def fit(C):
        def objective(theta):
            z = X @ theta[1:] + theta[0]
            return (jax.nn.softplus(z) - y * z).sum() + theta[1:] @ theta[1:] / (2 * C)

        def step(_, theta):
            return theta - jnp.linalg.solve(jax.hessian(objective)(theta), jax.grad(objective)(theta))

        return jax.lax.fori_loop(0, 12, step, jnp.zeros(X.shape[1] + 1))

    return jax.vmap(fit)(Cs)


def seconds_for(task):
    theirs = timing.once(lambda: __import__("optax"))[0]
    ours = timing.once(lambda: __import__("jlogreg"))[0]
    import jax
    from workloads import L2_GRID, breast_cancer

    import jlogreg as jl

    X, y = breast_cancer()
    jax.config.update("jax_enable_x64", True)
    calls = {
        "fit": lambda: jl.fit(X, y),
        "path": lambda: jl.path(X, y, L2_GRID),
        "textbook Newton": lambda: jax.jit(textbook)(X, y, L2_GRID).block_until_ready(),
    }
    return timing.once(calls[task])[0] if task in calls else ours if task == "import" else theirs


def main():
    from compare import launch

    table.heading("In a new process")

    def show(name, pair):
        runs = [[launch(sys.executable, "startup.py", task)["seconds"] for task in pair] for _ in range(3)]
        ours, baseline = map(median, zip(*runs, strict=True))
        table.show(name, ours, None, baseline, pair[1])

    for name, pair in TASKS.items():
        os.environ["JLOGREG_CACHE"] = "off"
        show(name, pair)
        if pair[0] != "import":
            with tempfile.TemporaryDirectory() as os.environ["JLOGREG_CACHE"]:
                launch(sys.executable, "startup.py", pair[0])
                show("The same after a restart", pair)


if __name__ == "__main__":
    if sys.argv[1:]:
        print(json.dumps({"seconds": seconds_for(sys.argv[1])}))
    else:
        main()
