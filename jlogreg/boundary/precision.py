"""The precision and the other JAX settings of a call. None of them outlasts it."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import numpy as np

from jlogreg._jax.scoped import scoped
from jlogreg._jax.tracing import is_plain
from jlogreg._terms import standard_promotion
from jlogreg.boundary.tracing import in_dtype

_BACKENDS_WITH_FLOAT64 = ("cpu", "gpu")


class Call(NamedTuple):
    plain: bool  # No `jit`, `grad` or `vmap` encloses it.
    dtype: np.dtype[Any]  # Of the work.
    result_dtype: np.dtype[Any]

    def returned(self, tree: Any) -> Any:
        """A plain call returns NumPy arrays, since JAX's would decay to float32 outside its context."""
        return jax.tree.map(np.array, tree) if self.plain else in_dtype(tree, self.result_dtype)


@dataclass(frozen=True)
class _Settings:
    x64: bool

    @contextmanager
    def __call__(self) -> Iterator[None]:
        """All are local to this thread."""
        with jax.enable_x64(self.x64), standard_promotion():
            yield


@contextmanager
def call_in(dtype: Any = None) -> Iterator[Call]:
    """A plain call works in float64, and a transformed one in the caller's precision, unless `dtype` is narrower."""
    asked, plain = _read_dtype(dtype), is_plain()
    widest = np.dtype(np.float64 if plain else jax.dtypes.canonicalize_dtype(np.float64))
    chosen = asked if asked.itemsize < widest.itemsize else widest
    # Sharded arrays carry their own mesh.
    meshless = jax.set_mesh(None) if plain and not jax.sharding.get_abstract_mesh().empty else nullcontext()
    with _Settings((chosen if plain else widest) == np.float64)(), meshless:
        yield Call(plain, chosen, chosen)


def run_in[Result](dtype: Any, work: Callable[[Call], Result]) -> Result:
    """`work(call)`. Unlike `call_in`, it works in float64 also for a caller who transforms it in float32."""
    with call_in(dtype) as call:
        if call.plain:
            return work(call)
        if jax.default_backend() in _BACKENDS_WITH_FLOAT64:
            call = call._replace(dtype=_read_dtype(dtype))
        x64 = np.float64 in (call.dtype, jax.dtypes.canonicalize_dtype(np.float64))
        return scoped(lambda: work(call), _Settings(x64))


def _read_dtype(dtype: Any) -> np.dtype[Any]:
    try:
        asked = np.dtype(np.float64 if dtype is None else dtype)
    except TypeError as error:
        raise TypeError(f"dtype must be float32 or float64, but it is {dtype!r}.") from error
    if asked not in (np.float32, np.float64):
        raise ValueError(f"dtype must be float32 or float64, but it is {asked}.")
    return asked
