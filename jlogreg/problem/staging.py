"""Users' functions as pytrees that are safe to cache on.

A Python function is a poor cache key: a fresh lambda misses the cache, and one that reads a changed
variable hits it wrongly. So each call traces the function again. The traced program becomes the key, and
the arrays that it closed over become leaves, which makes them differentiable and mappable too.
"""

import os
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import Any

import jax
import numpy as np
from jax.extend import core

from jlogreg._terms import static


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
        flat = jax.core.eval_jaxpr(self.program.jaxpr, self.constants, *self.parameters, *jax.tree.leaves(arguments))
        return jax.tree.unflatten(self.program.outputs, flat)


def stage(function: Callable[..., Any], *examples: Any) -> tuple[Staged, Any]:
    """Trace a callable pytree on arrays or `ShapeDtypeStruct`s. Returns it with the shapes of its results."""
    parameters, structure = jax.tree.flatten(function)

    def call(parameters: list[Any], *arguments: Any) -> Any:
        return jax.tree.unflatten(structure, parameters)(*arguments)

    closed, shapes = jax.make_jaxpr(call, return_shape=True)(parameters, *examples)
    fingerprint = _fingerprint(closed.jaxpr)
    if any(map(_has_users_rule, closed.jaxpr.eqns)) and isinstance(examples[0], jax.ShapeDtypeStruct):
        # A custom derivative may read variables that the function itself does not.
        def pulled_back(parameters: list[Any], first: Any, *rest: Any) -> Any:
            result, pull_back = jax.vjp(lambda x: call(parameters, x, *rest), first)
            return pull_back(result)

        derivative = jax.make_jaxpr(pulled_back)(parameters, *examples)
        leaves = set(map(_describe, closed.consts))
        others = tuple(known for known in map(_describe, derivative.consts) if known not in leaves)
        fingerprint = fingerprint, _fingerprint(derivative.jaxpr), others
    # A NumPy array that the function closed over may be edited later.
    constants = [c if isinstance(c, jax.Array) else np.array(c) for c in closed.consts]
    return Staged(constants, parameters, _Program(fingerprint, jax.tree.structure(shapes), closed.jaxpr)), shapes


def _has_users_rule(equation: Any) -> bool:
    if not equation.primitive.name.startswith("custom_"):
        return False
    inner = next(core.jaxprs_in_params(equation.params), None)
    return inner is None or not (inner.debug_info.func_filename or "").startswith(jax.__path__[0] + os.sep)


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
