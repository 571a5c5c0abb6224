import os

import jax
import pytest

os.environ["MPLBACKEND"] = "agg"


@pytest.fixture
def x64():
    with jax.enable_x64(True):
        yield


@pytest.fixture(autouse=True, scope="module")
def free_compiled_programs():
    """Hundreds of them in one process would exhaust its memory maps."""
    yield
    jax.clear_caches()
