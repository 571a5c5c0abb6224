"""A plain call runs in float64 whatever JAX's flag says. Under a transformation the caller's precision rules."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.extend.core import get_opaque_trace_state


class Call(NamedTuple):
    plain: bool  # No `jit`, `grad` or `vmap` encloses it.
    dtype: np.dtype[Any]

    def returned(self, tree: Any) -> Any:
        """A plain call returns NumPy arrays, since JAX's would decay to float32 outside its context."""
        return jax.tree.map(np.array, tree) if self.plain else tree


@contextmanager
def call_in(dtype: Any = None) -> Iterator[Call]:
    try:
        asked = None if dtype is None else np.dtype(dtype)
    except TypeError as error:
        raise TypeError(f"dtype must be float32 or float64, but it is {dtype!r}.") from error
    if asked is not None and asked not in (np.float32, np.float64):
        raise ValueError(f"dtype must be float32 or float64, but it is {asked}.")
    if is_plain():
        chosen = np.dtype(np.float64) if asked is None else asked
        # Both are local to this thread. Sharded arrays carry their own mesh.
        meshless = nullcontext() if jax.sharding.get_abstract_mesh().empty else jax.set_mesh(None)
        with jax.enable_x64(chosen == np.float64), meshless:
            yield Call(True, chosen)
        return
    widest = np.dtype(jax.dtypes.canonicalize_dtype(np.float64))
    if asked is not None and asked.itemsize > widest.itemsize:
        raise ValueError("dtype=float64 under jit, grad or vmap needs jax.enable_x64(True) around the transformation.")
    yield Call(False, widest if asked is None else asked)


def is_plain() -> bool:
    # Concrete arguments prove nothing: an enclosing `jit` traces operations on them all the same.
    current = get_opaque_trace_state()
    with jax.core.eval_context():
        return bool(current == get_opaque_trace_state())
