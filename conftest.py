import os
import sys
import tempfile

import jax
import pytest

from jlogreg._compiled import cache

os.environ["MPLBACKEND"] = "agg"


def pytest_configure(config):
    """Tests start from an empty store of their own, which the workers of pytest-xdist share."""
    if not hasattr(config, "workerinput"):
        folder = tempfile.TemporaryDirectory()
        config.add_cleanup(folder.cleanup)
        os.environ["JLOGREG_CACHE"] = folder.name


@pytest.fixture
def x64():
    with jax.enable_x64(True):
        yield


@pytest.fixture
def nothing_compiled(monkeypatch):
    """For tests that watch the library being traced. What they patch must not reach other tests in a program."""
    monkeypatch.setenv("JLOGREG_CACHE", "off")
    cache.forget()
    jax.clear_caches()
    yield
    cache.forget()
    jax.clear_caches()


@pytest.fixture(autouse=True, scope="module")
def free_programs_and_figures():
    """The tests' own `jit`s would exhaust the memory maps of the process."""
    yield
    jax.clear_caches()
    if pyplot := sys.modules.get("matplotlib.pyplot"):
        pyplot.close("all")
