"""What compiles, what is kept, and what is loaded. A broken store must cost a compilation and nothing else."""

import errno
import multiprocessing
import os
import subprocess
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from reference import assert_optimal, assert_same_model, logistic_optimum, table

import jlogreg as jl
from jlogreg._compiled import cache, keys, store

X, y = table()
posix = pytest.mark.skipif(not hasattr(os, "geteuid"), reason="The store needs files that have owners.")
_compilations = []
jax.monitoring.register_event_duration_secs_listener(
    lambda event, *_, **__: _compilations.append(event) if event.endswith("backend_compile_duration") else None
)


def compilations(work):
    before = len(_compilations)
    work()
    return len(_compilations) - before


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv(store.VARIABLE, str(tmp_path / "store"))
    cache.forget()
    return tmp_path / "store"


def small_program():
    """It compiles once, in a moment."""
    assert jl.metrics.log_loss([0.0, 0.0], [0, 1]) == pytest.approx(np.log(2))


def after_a_restart():
    cache.forget()
    return compilations(small_program)


@pytest.mark.parametrize("number", [float, np.array], ids=["Python", "0-d"])
def test_a_changed_number_in_a_loss_or_penalty_compiles_nothing(number):
    def fit(a):
        a = number(a)
        return jl.fit(X, y, loss=lambda z, y: a * (jnp.logaddexp(0, z) - y * z), penalty=lambda w: (w @ w) / (2 * a))

    fit(1.0)
    assert compilations(lambda: assert_same_model(fit(3.0), logistic_optimum(X, y, 9.0))) == 0


def test_a_changed_learning_rate_compiles_nothing():
    def first_step(rate):
        return jl.trace(X, y, steps=1, solver=optax.adam(rate)).coef[1]

    first_step(0.1)
    assert compilations(lambda: np.testing.assert_allclose(abs(first_step(0.25)), 0.25, rtol=1e-6)) == 0


def test_another_number_of_Cs_compiles_nothing():
    jl.path(X, y, 100)
    for count in 3, 50, 80:
        assert compilations(lambda count=count: assert_optimal(jl.path(X, y, count), X, y, l2=1)) == 0
    jl.cross_validate(X, y, np.logspace(-3, 3, 100))
    assert compilations(lambda: jl.cross_validate(X, y, np.logspace(-3, 3, 80))) == 0


def test_a_fit_a_path_and_its_folds_share_a_program_across_shapes_and_flags():
    rows, labels = table(700, 14)
    weights, offset = np.linspace(0.5, 2, 700), np.cos(np.arange(700))
    jl.path(X, y, [0.1, 1.0])

    def same_size():
        for n, p in (700, 14), (500, 13), (130, 1):
            assert_same_model(jl.fit(rows[:n, :p], labels[:n]), logistic_optimum(rows[:n, :p], labels[:n]))
        by_row = {"weights": weights, "offset": offset}
        assert_optimal(
            jl.path(rows, labels, [0.1, 1.0], sample_weight=weights, offset=offset), rows, labels, l2=1, **by_row
        )
        fit = jl.fit(10 * rows, labels, standardize=True)
        np.testing.assert_allclose(
            10 * rows.std(0) * fit.coef, logistic_optimum(rows / rows.std(0), labels)[0], atol=1e-6
        )

    assert compilations(same_size) == 0
    assert compilations(lambda: jl.cross_validate(X, y, [0.01, 1.0, 1e3], metric="loss")) <= 4  # They only score.
    assert compilations(lambda: jl.cross_validate(X[:180, :3], y[:180], [0.01, 0.1, 1.0, 1e3], folds=4)) == 0


def test_the_lasso_and_the_elastic_net_share_a_program():
    assert_optimal(jl.path(X, y, 9, penalty=jl.penalties.l1), X, y, l1=1)
    net = jl.penalties.elastic_net(0.25)
    assert compilations(lambda: assert_optimal(jl.path(X, y, 20, penalty=net), X, y, l1=0.25, l2=0.75)) == 0


def test_inference_and_metrics_share_programs_across_shapes():
    jl.infer(X, y)
    jl.metrics.evaluate(jl.fit(X, y), X, y)
    assert compilations(lambda: jl.metrics.evaluate(jl.infer(X[:150, :2], y[:150]).fit, X[:170, :2], y[:170])) == 0


LIKELIHOODS = {
    2: [lambda z, y: jnp.logaddexp(0, z) - y * z, lambda z, y: jnp.log(2 * jnp.cosh(z / 2)) + (0.5 - y) * z],
    3: [lambda z, y: jax.nn.logsumexp(z) - y @ z, lambda z, y: -y @ jnp.log(jax.nn.softmax(z))],
}


@pytest.mark.parametrize(("classes", "term"), [(2, "l2"), (2, "l1"), pytest.param(3, "l2", marks=pytest.mark.slow)])
def test_a_new_loss_compiles_only_itself(classes, term):
    (rows, labels), (old, new) = table(classes=classes), LIKELIHOODS[classes]
    model = {"penalty": getattr(jl.penalties, term)}
    jl.cross_validate(rows, labels, 20, loss=old, **model)
    fresh = (lambda z, y: new(z, y) + 0 * z.sum()) if term == "l1" else new

    def fit_and_path():
        for found in jl.fit(rows, labels, loss=fresh, **model), jl.path(rows, labels, 30, loss=fresh, **model):
            assert_optimal(found, rows, labels, **{term: 1})

    assert compilations(fit_and_path) == 1
    assert compilations(lambda: jl.cross_validate(rows, labels, 20, loss=fresh, **model)) <= 2  # They only score.


def test_a_new_link_compiles_only_its_loss():
    jl.path(X, y, 20, link=jl.links.probit)
    assert compilations(lambda: jl.path(X, y, 20, link=jl.links.cloglog).check()) <= 1


def test_the_check_on_a_singular_hessian_is_compiled_when_it_is_needed(nothing_compiled):
    assert compilations(lambda: jl.fit(X, y, C=np.inf)) == 1
    twice, (coef, _) = np.c_[X, X[:, 0]], logistic_optimum(X, y, np.inf)
    assert compilations(lambda: jl.fit(twice, y, C=np.inf).check()) == 1
    np.testing.assert_allclose(jl.fit(twice, y, C=np.inf).coef[[0, -1]].sum(), coef[0], rtol=1e-6)


@posix
def test_a_new_process_loads_its_programs_and_gets_the_same_digits(folder):
    script = """
import jax, jlogreg as jl
events = []
jax.monitoring.register_event_duration_secs_listener(lambda event, *_, **__: events.append(event))
iris = jl.datasets.iris()
print(jl.fit(iris.X[50:], iris.y[50:]).coef.tobytes().hex(), sum("backend_compile" in event for event in events))
"""
    runs = [subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True) for _ in "ab"]
    (first, compiled), (second, loaded) = (run.stdout.split() for run in runs)
    assert first == second and int(compiled) > 0 and int(loaded) == 0 and runs[1].stderr == runs[0].stderr
    assert folder.stat().st_mode & 0o777 == 0o700 and {one.stat().st_mode & 0o777 for one in folder.iterdir()} == {
        0o600
    }


def flip_a_byte(entry):
    content = bytearray(entry.read_bytes())
    content[len(content) // 2] ^= 1
    entry.write_bytes(content)


def link_elsewhere(entry):
    entry.symlink_to(entry.rename(entry.parent.parent / "elsewhere"))


def from_another_key(entry):
    store.write("0" * 64, store.read(entry.stem))
    entry.with_stem("0" * 64).replace(entry)


@posix
@pytest.mark.parametrize(
    "spoil",
    [
        flip_a_byte,
        link_elsewhere,
        from_another_key,
        lambda entry: entry.write_bytes(b""),
        lambda entry: entry.chmod(0o660),
        lambda entry: store.write(entry.stem, b"sound, but no program"),
        lambda entry: (entry.unlink(), os.mkfifo(entry)),
    ],
    ids=["damaged", "link", "foreign", "empty", "writable", "unloadable", "pipe"],
)
def test_a_bad_entry_is_compiled_again_and_replaced(spoil, folder):
    assert [after_a_restart(), after_a_restart()] == [1, 0]
    spoil(*folder.iterdir())
    assert [after_a_restart(), after_a_restart()] == [1, 0]


@posix
@pytest.mark.parametrize("fault", ["writable", "another's"])
def test_a_folder_that_is_not_private_is_neither_read_nor_written(fault, folder, monkeypatch):
    small_program()
    before = {one: one.stat().st_ino for one in folder.iterdir()}
    if fault == "writable":
        folder.chmod(0o702)
    else:
        monkeypatch.setattr(os, "geteuid", lambda user=os.geteuid(): user + 1)  # noqa: B008
    assert after_a_restart() == 1 and before == {one: one.stat().st_ino for one in folder.iterdir()}


@posix
@pytest.mark.parametrize(("call", "code"), [("replace", errno.ENOSPC), ("makedirs", errno.EROFS)])
def test_a_full_disk_or_a_read_only_home_leaves_nothing_behind(call, code, folder, monkeypatch):
    def fail(*_, **__):
        raise OSError(code, os.strerror(code))

    monkeypatch.setattr(os, call, fail)
    assert [after_a_restart(), after_a_restart()] == [1, 1] and not list(folder.glob("*"))


@posix
def test_nothing_stale_is_served(folder, monkeypatch):
    small_program()
    with jax.default_matmul_precision("bfloat16"):
        assert compilations(small_program) == 1
    for name, value in ("_SOURCE", b"upgraded"), ("_machine", lambda: b"another processor"):
        monkeypatch.setattr(keys, name, value)
        assert after_a_restart() == 1


def test_it_can_be_turned_off(folder, monkeypatch, tmp_path):
    monkeypatch.setenv(store.VARIABLE, "off")
    monkeypatch.chdir(tmp_path)
    assert [after_a_restart(), after_a_restart()] == [1, 1] and not list(tmp_path.iterdir())


@posix
def test_no_program_with_a_function_of_the_users_is_stored(folder):
    secret = np.float64(0.123456789)
    jl.metrics.log_loss([0.0, 0.0], [0, 1], link=lambda z: jax.nn.sigmoid(z + secret))
    assert not list(folder.glob("*"))
    assert keys.key_of(jl.fit) is not None and keys.key_of(small_program) is None


@posix
def test_the_store_drops_its_oldest_entries_and_no_other_file(folder, monkeypatch):
    monkeypatch.setattr(store, "MOST_BYTES", 3500)
    names = [str(i) * 64 for i in range(4)]
    for age, name in enumerate(names[:3]):
        store.write(name, bytes(1000))
        os.utime(folder / f"{name}.program", (age, age))
    (folder / "thesis.tex").write_bytes(bytes(9000))
    assert store.read(names[0])
    store.write(names[3], bytes(1000))
    assert [store.read(name) is not None for name in names] == [True, False, True, True]
    assert (folder / "thesis.tex").exists()


@posix
def test_a_reader_sees_a_whole_entry_while_others_write(folder):
    def write_and_read(i):
        store.write("a" * 64, bytes([i]) * 10**6)
        return store.read("a" * 64)

    with ThreadPoolExecutor(4) as pool:
        assert all(found == found[:1] * 10**6 for found in pool.map(write_and_read, range(40)))
    assert len(list(folder.iterdir())) == 1


@pytest.mark.skipif(sys.platform != "linux", reason="It reads the memory maps of the process.")
def test_programs_that_are_dropped_give_their_memory_maps_back(monkeypatch, nothing_compiled):
    def maps_after(lengths):
        for length in lengths:
            jl.metrics.log_loss(np.zeros((length, 2)), [0, 1])
        return len(Path("/proc/self/maps").read_text().splitlines())

    monkeypatch.setattr(cache, "MOST_EQUATIONS", 500)
    before = maps_after(range(1, 10))
    bounded = maps_after(range(10, 30))
    monkeypatch.setattr(cache, "MOST_EQUATIONS", 10**6)
    assert bounded - before < (maps_after(range(30, 50)) - bounded) / 2


@pytest.mark.skipif(not hasattr(os, "fork"), reason="It forks.")
def test_a_forked_child_is_refused_but_can_predict():
    fit = jl.fit(X, y)

    def child():
        assert fit.predict(X).shape == y.shape
        with pytest.raises(RuntimeError, match=r"forked.*spawn"):
            jl.fit(X, y)

    process = multiprocessing.get_context("fork").Process(target=child, daemon=True)
    with warnings.catch_warnings(action="ignore"):  # JAX and Python both warn of the fork.
        process.start()
    process.join(30)
    assert process.exitcode == 0
