"""Compiling programs, and turning them into bytes."""

import math
import pickle
from functools import cache
from typing import Any

import jax
import numpy as np
from jax.experimental import serialize_executable
from jax.extend import core

# These passes of XLA's CPU compiler split work into more kernels, which are what takes time to compile. On small arrays
# they gain nothing. A name that XLA no longer knows is ignored.
_SPLITTING_PASSES = "while-loop-invariant-code-motion,gemv-rewriter,tree_reduction_rewriter"
_SMALL_ENTRIES, _SHORT_AXIS = 2**17, 4096  # A longer sum, or one in float32, needs the tree of partial sums.


def compile_traced(traced: Any) -> Any:
    arrays = jax.tree.leaves(traced.args_info)
    small = all(math.prod(one.shape) <= _SMALL_ENTRIES and max(one.shape, default=0) <= _SHORT_AXIS for one in arrays)
    lean = small and any(one.dtype == np.float64 for one in arrays) and jax.default_backend() == "cpu"
    return traced.lower().compile({"xla_disable_hlo_passes": _SPLITTING_PASSES} if lean else None)


def count_equations(jaxpr: Any) -> int:
    return sum(1 + sum(map(count_equations, core.jaxprs_in_params(one.params))) for one in jaxpr.eqns)


def dump(executable: Any, equations: int) -> bytes | None:
    """None where the backend cannot do it."""
    try:
        content, _, outputs = serialize_executable.serialize(executable)
        return pickle.dumps((content, outputs, equations))
    except Exception:
        return None


def load(payload: bytes, arguments: int) -> tuple[Any, int] | None:
    """A function of so many arrays, and its count of equations; or None where the backend refuses it."""
    try:
        content, outputs, equations = pickle.loads(payload)
        _link_lapack()
        inputs = jax.tree.structure(((0,) * arguments, {}))
        return serialize_executable.deserialize_and_load(content, inputs, outputs), equations
    except Exception:
        return None


@cache
def _link_lapack() -> None:
    """JAX finds LAPACK when it first lowers a call to it. A loaded program that came before would crash."""
    matrix = jax.ShapeDtypeStruct((2, 2), np.float32)
    jax.jit(lambda a: (jax.lax.linalg.cholesky(a), jax.lax.linalg.triangular_solve(a, a))).lower(matrix)
