"""Users' functions as pytrees that are safe to cache on.

A Python function is a poor cache key: a fresh lambda misses the cache, and one that reads a changed
variable hits it wrongly. So each call traces the function again. The traced program becomes the key, and
the arrays and numbers that it closed over become leaves, which makes them differentiable and mappable too.
"""

import itertools
import os
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend import core

from jlogreg._terms import static

# Newton's method takes two derivatives and `grad` of a fit a third. Each may meet a rule inside the one before.
_RULE_ORDERS = 3
_TRACE_KEY = jax.make_user_context()  # Part of the key of each of JAX's caches.
_trace_numbers = itertools.count()


@dataclass(frozen=True)
class _Program:
    fingerprint: Hashable
    outputs: Any
    jaxpr: Any = field(compare=False, repr=False)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Staged:
    """A function frozen as it was when traced. It takes arguments of the shapes that it was traced on."""

    constants: list[Any]
    parameters: list[Any]
    program: _Program = static(None)

    def __call__(self, *arguments: Any) -> Any:
        jaxpr, operands = self.program.jaxpr, [*self.constants, *self.parameters, *jax.tree.leaves(arguments)]
        # A fit that passes through the user's own `jit` comes back with its leaves in their precision.
        operands = [
            value if jnp.result_type(value) == var.aval.dtype else jnp.asarray(value, var.aval.dtype)
            for value, var in zip(operands, jaxpr.invars, strict=True)
        ]
        return jax.tree.unflatten(self.program.outputs, jax.core.eval_jaxpr(jaxpr, [], *operands))


def stage(function: Callable[..., Any], *examples: Any, lift_numbers: bool = True) -> tuple[Staged, Any]:
    """Trace a callable pytree on arrays or `ShapeDtypeStruct`s. Returns it with the shapes of its results.

    With `lift_numbers`, its floating-point literals become leaves too, so that changing one compiles nothing.
    """
    parameters, structure = jax.tree.flatten(function)

    def traced() -> tuple[Callable[..., Any], Any, Any]:
        def call(parameters: list[Any], *arguments: Any) -> Any:
            return jax.tree.unflatten(structure, parameters)(*arguments)

        return call, *jax.make_jaxpr(call, return_shape=True)(parameters, *examples)

    try:
        _, closed, shapes = traced()
    except TypeError as error:
        if "same dtypes" not in str(error):
            raise
        # An array of indexes that the user's `jit` keeps in the other width: see `_without_constants`.
        jax.clear_caches()
        _, closed, shapes = traced()
    rules: Hashable = ()
    if isinstance(examples[0], jax.ShapeDtypeStruct) and any(_users_calls(closed.jaxpr)):
        # `cond`, `scan` and `jit` remember a function by its identity, and would not see a variable change.
        with _TRACE_KEY(next(_trace_numbers)):
            call, closed, shapes = traced()
            rules = _rules(call, closed, parameters, examples)
    constants, jaxpr = _without_constants(closed)
    if lift_numbers:
        numbers, jaxpr = _without_literals(jaxpr)
        constants = numbers + constants
    program = _Program((_fingerprint(jaxpr), rules), jax.tree.structure(shapes), jaxpr)
    return Staged(constants, parameters, program), shapes


def _without_constants(closed: Any) -> tuple[list[Any], Any]:
    """Copies of the constants, and a program that takes them as its first arguments.

    JAX remembers how it converted a NumPy array for as long as the converted one lives, whatever the x64 flag says by
    then. Keeping one would break the user's function in the other mode. If the user's `jit` keeps one, we are handed
    a constant of the wrong width, in a program that expects the right one.
    """
    if not closed.consts:
        return [], closed.jaxpr

    def taking(constants: list[Any]) -> tuple[list[Any], Any]:
        arguments = [jax.ShapeDtypeStruct(a.shape, a.dtype, weak_type=a.weak_type) for a in closed.in_avals]
        jaxpr = jax.make_jaxpr(lambda *values: jax.core.eval_jaxpr(closed.jaxpr, *values))(constants, *arguments).jaxpr
        core.check_jaxpr(jaxpr)
        return constants, jaxpr

    copies = [c if isinstance(c, jax.Array) else np.array(c) for c in closed.consts]
    try:
        return taking(copies)
    except TypeError, ValueError:
        usual = {kind: jax.dtypes.canonicalize_dtype(f"{kind}8") for kind in "fiu"}
        return taking([c if isinstance(c, jax.Array) else c.astype(usual.get(c.dtype.kind, c.dtype)) for c in copies])


def _without_literals(jaxpr: Any) -> tuple[list[Any], Any]:
    """The floating-point literals of the outermost equations, and a program that takes them as its first arguments."""
    numbers, variables = [], []

    def lifted(atom: Any) -> Any:
        dtype = getattr(atom.aval, "dtype", bool)
        if not (isinstance(atom, core.Literal) and jnp.issubdtype(dtype, np.floating)):
            return atom
        numbers.append(np.array(atom.val, dtype))
        variables.append(core.Var(atom.aval))
        return variables[-1]

    equations = [equation.replace(invars=list(map(lifted, equation.invars))) for equation in jaxpr.eqns]
    names = jaxpr.debug_info.with_unknown_names()
    return numbers, jaxpr.replace(invars=[*variables, *jaxpr.invars], eqns=equations, debug_info=names)


def _users_calls(jaxpr: Any) -> Iterator[str]:
    """The names of the primitives, at any depth, that call a function from outside JAX."""
    for equation in jaxpr.eqns:
        for inner in core.jaxprs_in_params(equation.params):
            if not (inner.debug_info.func_filename or "").startswith(jax.__path__[0] + os.sep):
                yield equation.primitive.name
            yield from _users_calls(inner)


def _rules(call: Callable[..., Any], closed: Any, parameters: list[Any], examples: tuple[Any, ...]) -> Hashable:
    """A fingerprint of the function's custom derivatives, which may read variables that the function does not."""

    def pulled_back(function: Callable[..., Any]) -> Callable[..., Any]:
        def derivative(parameters: list[Any], first: Any, *rest: Any) -> Any:
            result, pull_back = jax.vjp(lambda x: function(parameters, x, *rest), first)
            return pull_back(result)

        return derivative

    leaves, found = set(map(_describe, closed.consts)), list[Hashable]()
    while len(found) < _RULE_ORDERS and any(name.startswith("custom_") for name in _users_calls(closed.jaxpr)):
        call = pulled_back(call)
        closed = jax.make_jaxpr(call)(parameters, *examples)
        others = tuple(known for known in map(_describe, closed.consts) if known not in leaves)
        found.append((_fingerprint(closed.jaxpr), others))
    return tuple(found)


def _fingerprint(jaxpr: Any) -> Hashable:
    """Equal for two programs that do the same arithmetic. Much quicker than printing them."""
    numbers: dict[Any, int] = {}

    def name(atom: Any) -> Hashable:
        if isinstance(atom, core.Literal):
            return _describe(np.asarray(atom.val))
        return numbers.setdefault(atom, len(numbers))

    inputs = tuple((name(var), var.aval) for var in [*jaxpr.constvars, *jaxpr.invars])
    equations = tuple(
        (equation.primitive, _describe(equation.params), *map(name, [*equation.invars, *equation.outvars]))
        for equation in jaxpr.eqns
    )
    return inputs, equations, tuple(map(name, jaxpr.outvars))


def _describe(value: Any) -> Hashable:
    if isinstance(value, core.ClosedJaxpr):
        return _fingerprint(value.jaxpr), _describe(list(value.consts))
    if isinstance(value, core.Jaxpr):
        return _fingerprint(value)
    if isinstance(value, dict):
        # The rules of custom derivatives are fresh objects at every trace; `stage` looks into them.
        return tuple((key, _describe(item)) for key, item in value.items() if key not in _DERIVATIVE_RULES)
    if isinstance(value, tuple | list):
        return tuple(map(_describe, value))
    if isinstance(value, jax.core.Tracer):
        return id(value)
    if isinstance(value, np.ndarray | jax.Array):
        return value.dtype, value.shape, np.asarray(value).tobytes()
    return value if isinstance(value, Hashable) else object()


_DERIVATIVE_RULES = {"jvp_jaxpr_fun", "fwd_jaxpr_thunk", "bwd", "out_trees"}
