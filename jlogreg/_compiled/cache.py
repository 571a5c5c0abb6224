"""`compiled`, which stands for `jax.jit` throughout the library.

`jit` keeps every program for ever. Each holds hundreds of memory maps, and a process that runs out of those aborts. So
each signature gets a `jit` of its own here, and the least recently used are dropped, which frees their programs.
"""

import itertools
import os
import threading
from collections.abc import Callable, Hashable
from functools import partial, wraps
from typing import Any

import jax

from jlogreg._compiled import keys, store
from jlogreg._jax import executables
from jlogreg._jax.tracing import is_plain, put_back, without_arguments

MOST_EQUATIONS = 100_000  # In all the programs that are kept. About seven take one memory map.
_OVERHEAD = 100  # What a program costs besides its equations.

_programs: dict[Hashable, _Program] = {}
_lock, _clock = threading.Lock(), itertools.count()
_process: int | None = None  # The one that has run programs.


def compiled[Result](function: Callable[..., Result], static: tuple[int, ...] = ()) -> Callable[..., Result]:
    """`static` holds the positions of hashable arguments, as `static_argnums` does."""

    @wraps(function)
    def call(*arguments: Any) -> Any:
        return _run(function, False, static, arguments)

    return call


def piece[Result](function: Callable[..., Result], in_place: bool = False) -> Callable[..., Result]:
    """A part of a larger algorithm. Under a trace it is inlined, and in a plain call it is a program.

    Arguments that it returns as they are, such as X, are not copied. With `in_place`, the first argument is used up,
    and its arrays are reused for the result.
    """

    @wraps(function)
    def call(*arguments: Any) -> Any:
        if not is_plain():
            return function(*arguments)
        donated = range(len(jax.tree.leaves(arguments[0])) if in_place else 0)
        return put_back(_run(function, True, (), arguments, donated), arguments)

    return call


def repeated[Result](function: Callable[..., Result], *fixed: Any, in_place: bool = False) -> Callable[..., Result]:
    """`partial(compiled(function), *fixed)` for a tight loop. It looks its program up once, so no type may change.

    With `in_place`, the first of the other arguments is used up.
    """
    first, found = jax.tree.leaves(fixed), list[Any]()

    def call(*arguments: Any) -> Any:
        if not found:
            donated = range(len(first), len(first) + in_place * len(jax.tree.leaves(arguments[0])))
            found.append(_program(function, False, (), (*fixed, *arguments), donated)[0])
        return found[0](*first, *jax.tree.leaves(arguments))

    return call


def forget() -> None:
    """Drop the programs in memory."""
    with _lock:
        _programs.clear()


def refuse_forked_child() -> None:
    global _process
    if _process not in (None, process := os.getpid()):
        raise RuntimeError(
            "This process was forked from one that had already used jlogreg. JAX's threads do not survive a fork, so "
            "the call would hang. Start workers with multiprocessing.get_context('spawn'), or with joblib."
        )
    _process = process


def _run(
    function: Callable[..., Any],
    forwards: bool,
    static: tuple[int, ...],
    arguments: tuple[Any, ...],
    donated: range = range(0),
) -> Any:
    if jax.config.jax_disable_jit:  # type: ignore[attr-defined]
        return (without_arguments(function) if forwards else function)(*arguments)
    call, leaves = _program(function, forwards, static, arguments, donated)
    return call(*leaves)


def _program(
    function: Callable[..., Any], forwards: bool, static: tuple[int, ...], arguments: tuple[Any, ...], donated: range
) -> tuple[Any, list[Any]]:
    """A function of the arguments' leaves, and those leaves."""
    refuse_forked_child()
    fixed = tuple((i, arguments[i]) for i in static)
    leaves, structure = jax.tree.flatten([None if i in static else one for i, one in enumerate(arguments)])
    signature = function, forwards, fixed, structure, tuple(map(_type_of, leaves)), donated
    # With several devices a program also depends on where its arguments lie, which `jit` keeps track of.
    alone = is_plain() and jax.device_count() == 1
    key = signature, keys.settings() if alone else None
    if (program := _programs.get(key)) is None:
        with _lock:
            program = _programs.setdefault(key, _Program(*signature))
    program.last_use = next(_clock)
    if program.call is None:
        program.prepare(leaves, alone)
        _evict()
    return program.call, leaves


def _type_of(leaf: Any) -> tuple[Any, Any, bool]:
    typed = leaf if hasattr(leaf, "dtype") else jax.typeof(leaf)  # That is slow on NumPy arrays.
    return typed.shape, typed.dtype, getattr(typed, "weak_type", False)


def _evict() -> None:
    with _lock:
        total = 0
        for key, program in sorted(_programs.items(), key=lambda item: -item[1].last_use)[1:]:
            total += program.equations + _OVERHEAD
            if total > MOST_EQUATIONS:
                del _programs[key]


class _Program:
    def __init__(
        self, function: Callable[..., Any], forwards: bool, fixed: Any, structure: Any, types: Any, donated: range
    ) -> None:
        flat: Any = partial(_unflattened, without_arguments(function) if forwards else function, fixed, structure)
        flat.__name__ = function.__name__
        self.jitted, self.types = jax.jit(flat, donate_argnums=donated), types
        self.description = function.__module__, function.__qualname__, forwards, fixed, structure, repr(types), donated
        self.call: Callable[..., Any] | None = None
        self.equations, self.last_use, self.lock = 0, next(_clock), threading.Lock()

    def prepare(self, leaves: list[Any], ahead_of_time: bool) -> None:
        with self.lock:  # Another thread may be compiling the same program.
            if self.call is None and ahead_of_time:
                self.call, self.equations = self._loaded_or_compiled()
            elif self.call is None:
                self.call, self.equations = self.jitted, executables.count_equations(self.jitted.trace(*leaves).jaxpr)

    def _loaded_or_compiled(self) -> tuple[Callable[..., Any], int]:
        key = keys.key_of(*self.description) if store.location() else None
        if key and (payload := store.read(key)) and (loaded := executables.load(payload, len(self.types))):
            return loaded
        traced = self.jitted.trace(*map(_outline, self.types))
        executable, equations = executables.compile_traced(traced), executables.count_equations(traced.jaxpr)
        if key and (payload := executables.dump(executable, equations)):
            store.write(key, payload)
        return executable, equations


def _outline(kind: tuple[Any, Any, bool]) -> jax.ShapeDtypeStruct:
    return jax.ShapeDtypeStruct(kind[0], jax.dtypes.canonicalize_dtype(kind[1]), weak_type=kind[2])


def _unflattened(function: Callable[..., Any], fixed: Any, structure: Any, *leaves: Any) -> Any:
    given = dict(fixed)
    return function(*(given.get(i, one) for i, one in enumerate(jax.tree.unflatten(structure, leaves))))
