import os
import sys

import jax
import pytest

os.environ["MPLBACKEND"] = "agg"


@pytest.fixture
def x64():
    with jax.enable_x64(True):
        yield


@pytest.fixture(autouse=True, scope="module")
def free_programs_and_figures():
    """Hundreds of compiled programs in one process would exhaust its memory maps."""
    yield
    jax.clear_caches()
    if pyplot := sys.modules.get("matplotlib.pyplot"):
        pyplot.close("all")
