"""Calls from a compiled program back to a Python object, for as long as one plain call lasts.

The program holds only a number that stands for the object, so it compiles once and keeps nothing alive.
"""

import itertools
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import jax
import numpy as np
from jax import Array

_tokens = itertools.count()
_lent: dict[int, tuple[Any, list[BaseException]]] = {}


@contextmanager
def lend(target: Any) -> Iterator[np.ndarray]:
    """A token for `ask`. What `target` raises inside the program is raised here, once the program has ended."""
    token, errors = next(_tokens), list[BaseException]()
    _lent[token] = target, errors
    try:
        yield np.asarray(token, np.int32)
    finally:
        del _lent[token]
    if errors:
        raise errors[0]


def ask(token: Array, method: str, shape: tuple[int, ...], argument: Array) -> Array:
    """`target.method(argument)`, which has the given shape and the floating dtype of `argument`. NaN if it raises."""
    dtype = argument.dtype

    # The callback's thread does not share the caller's x64 setting, so numbers travel as bytes.
    def call(token: Any, raw: Any) -> np.ndarray:
        (target, errors), answer = _lent[int(token)], np.full(shape, np.nan, dtype)
        try:
            if not errors:
                answer[...] = getattr(target, method)(np.asarray(raw).view(dtype)[..., 0])
        except BaseException as error:
            errors.append(error)
        return answer[..., None].view(np.uint8)

    result = jax.ShapeDtypeStruct((*shape, dtype.itemsize), np.uint8)
    raw = jax.lax.bitcast_convert_type(argument, np.uint8)
    return jax.lax.bitcast_convert_type(jax.pure_callback(call, result, token, raw, vmap_method="sequential"), dtype)
