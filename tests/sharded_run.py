"""Run by test_sharding.py, since devices and processes must be set up before JAX starts.

python sharded_run.py devices | python sharded_run.py PROCESS PORT
"""

import re
import sys

import jax
import numpy as np
from jax.sharding import AxisType, NamedSharding
from jax.sharding import PartitionSpec as P
from reference import assert_optimal, logistic_optimum, table

import jlogreg as jl

ROWS = 24_000


def on_devices():
    jax.config.update("jax_num_cpu_devices", 4)
    jax.config.update("jax_enable_x64", True)
    X, y = table(ROWS, 90)
    weights, Cs = np.arange(ROWS) % 3.0, np.logspace(-3, 0, 8)
    for kind in (AxisType.Auto, AxisType.Explicit):
        mesh = jax.make_mesh((4,), ("rows",), (kind,))
        data = jax.device_put((X, y, weights), NamedSharding(mesh, P("rows")))
        with jax.set_mesh(mesh):
            assert_optimal(jl.fit(*data[:2], sample_weight=data[2]), X, y, l2=1, weights=weights)
            compiled = jax.jit(lambda X, y, w: jl.path(X, y, Cs, sample_weight=w)).lower(*data).compile()
            assert_optimal(jax.tree.map(np.asarray, compiled(*data)), X, y, l2=1, weights=weights)
        exchanges = re.findall(r"= (.*?) (?:all-\w+|all-to-all|collective-permute)(?:-start)?\(", compiled.as_text())
        shapes = [
            list(map(int, shape.split(","))) for found in exchanges for shape in re.findall(r"\[([\d,]+)\]", found)
        ]
        assert shapes and max(map(max, shapes)) <= 91, shapes  # Nothing that has an entry per row changes device.

    fit, _ = jax.jvp(lambda C: jl.fit(*data[:2], C=C, tol=1e-13).coef, (1.0,), (1.0,))
    assert len(fit.sharding.device_set) == 4  # Rows that a transformation closes over stay spread too.
    np.testing.assert_allclose(fit, logistic_optimum(X, y)[0], atol=1e-6)

    mesh = jax.make_mesh((4,), ("lanes",), (AxisType.Auto,))
    X, y = X[:200, :4], y[:200]
    spread = jax.shard_map(
        lambda Cs: jl.path(X, y, Cs), mesh=mesh, in_specs=P("lanes"), out_specs=P("lanes"), check_vma=False
    )
    path = jax.jit(spread)(Cs)
    assert len(path.coef.sharding.device_set) == 4
    assert_optimal(jax.tree.map(np.asarray, path), X, y, l2=1)

    for kind in (AxisType.Auto, AxisType.Explicit):
        sharded = jax.device_put(Cs, NamedSharding(jax.make_mesh((4,), ("Cs",), (kind,)), P("Cs")))
        for sweep in jax.vmap(lambda C: jl.fit(X, y, C=C)), jax.jit(lambda Cs: jl.path(X, y, Cs)):
            assert_optimal(jax.tree.map(np.asarray, sweep(sharded)), X, y, l2=1)


def in_processes(process, port):
    address = f"127.0.0.1:{port}"
    jax.distributed.initialize(
        address, 2, process, coordinator_bind_address=address, cluster_detection_method="deactivate"
    )
    X, y = table(400, 5, 3)
    order = np.argsort(y)  # Neither process has every class.
    X, y, mine = X[order].astype(np.float32), 10 * y[order], slice(200 * process, 200 * (process + 1))
    rows = NamedSharding(jax.make_mesh((2,), ("rows",)), P("rows"))
    fit = jl.fit(*(jax.make_array_from_process_local_data(rows, part[mine]) for part in (X, y)))
    assert fit.classes.tolist() == [0, 10, 20]
    assert_optimal(fit, X.astype(float), y // 10, l2=1)


if __name__ == "__main__":
    on_devices() if sys.argv[1] == "devices" else in_processes(*map(int, sys.argv[1:]))
