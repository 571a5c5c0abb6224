"""A traced call that keeps its own JAX settings, such as float64, whatever transforms it and whenever.

JAX reads its settings when a rule runs, not when the function was traced. The transposition behind `grad`, a `vmap`
around a `jit`, and lowering all run after a `with` block has ended. So the call is one primitive, and each of its rules
enters the settings again, transforms the traced program with the ordinary `jax` function, and binds the result.
"""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from functools import partial
from typing import Any

import jax
import numpy as np
from jax.extend import core
from jax.interpreters import ad, batching, mlir
from jax.sharding import NamedSharding, PartitionSpec

from jlogreg._jax.tracing import vmap_where_needed

Scope = Callable[[], AbstractContextManager[Any]]

_UNTYPED = int | float | np.ndarray | np.generic

_call = core.Primitive("jlogreg")
_call.multiple_results = True


def scoped[Result](function: Callable[..., Result], scope: Scope, *arguments: Any) -> Result:
    """`function(*arguments)`, which may also read tracers from its closure. `scope` must be hashable."""
    with scope():
        program, shapes = jax.make_jaxpr(function, return_shape=True)(*arguments)
        return jax.tree.unflatten(jax.tree.structure(shapes), _bind(program, scope, *jax.tree.leaves(arguments)))


def _bind(closed: Any, scope: Scope, *arguments: Any) -> list[Any]:
    """The tracers that a program closed over become operands. Known arrays stay inside, and so keep their dtypes."""
    places = _traced(closed.consts)

    def opened(*values: Any) -> list[Any]:
        return jax.core.eval_jaxpr(closed.jaxpr, _put(closed.consts, places, values), *values[len(places) :])

    operands = [*(closed.consts[i] for i in places), *arguments]
    return _call.bind(*operands, program=jax.make_jaxpr(opened)(*operands) if places else closed, scope=scope)


def _traced(values: Sequence[Any]) -> list[int]:
    return [i for i, value in enumerate(values) if isinstance(value, jax.core.Tracer)]


def _put(values: Sequence[Any], places: Sequence[int], new: Sequence[Any]) -> list[Any]:
    changed = dict(zip(places, new, strict=False))
    return [changed.get(i, value) for i, value in enumerate(values)]


def _typed(values: Sequence[Any], avals: Sequence[Any]) -> list[Any]:
    """A Python number or NumPy array has no width of its own: inside the scope it would become float64."""
    pairs = zip(values, avals, strict=True)
    return [np.asarray(value, aval.dtype) if isinstance(value, _UNTYPED) else value for value, aval in pairs]


def _run(*operands: Any, program: Any, scope: Scope) -> list[Any]:
    with scope():
        return jax.core.eval_jaxpr(program.jaxpr, program.consts, *_typed(operands, program.in_avals))


def _jvp(primals: Any, tangents: Any, *, program: Any, scope: Scope) -> tuple[list[Any], list[Any]]:
    """Two calls: one for the results and the residuals, and a linear one, which `grad` can transpose alone."""
    moving = [i for i, tangent in enumerate(tangents) if not isinstance(tangent, ad.Zero)]
    primals, tangents = _typed(primals, program.in_avals), _typed(tangents, program.in_avals)
    seen: dict[str, Any] = {}

    def forward(*primals: Any) -> tuple[list[Any], list[Any]]:
        results, derivative = jax.linearize(
            lambda *moved: _run(*_put(primals, moving, moved), program=program, scope=scope),
            *(primals[i] for i in moving),
        )
        leaves, structure = jax.tree.flatten(derivative)
        places = _traced(leaves)
        seen.update(structure=structure, places=places, known=_put(leaves, places, [None] * len(places)))
        return results, [leaves[i] for i in places]

    def derivative(residuals: list[Any], changes: list[Any]) -> list[Any]:
        return jax.tree.unflatten(seen["structure"], _put(seen["known"], seen["places"], residuals))(*changes)

    results, residuals = scoped(forward, scope, *primals)
    changes = [tangents[i] for i in moving]
    with scope():
        linear = jax.make_jaxpr(derivative)(residuals, changes)
        found = _bind(linear, scope, *residuals, *changes)
    varying = _varying(linear.jaxpr, len(changes))
    zeros = [ad.Zero(jax.typeof(result).to_tangent_aval()) for result in results]
    return results, _put(zeros, varying, [found[i] for i in varying])


def _varying(jaxpr: Any, count: int) -> list[int]:
    """The results that depend on the last `count` arguments. A tangent of zeros for X would double later work."""
    reached = set(jaxpr.invars[-count:])

    def depends(atom: Any) -> bool:
        return not isinstance(atom, core.Literal) and atom in reached

    for equation in jaxpr.eqns:
        if any(map(depends, equation.invars)):
            reached.update(equation.outvars)
    return [i for i, atom in enumerate(jaxpr.outvars) if depends(atom)]


def _transpose(cotangents: Any, *operands: Any, program: Any, scope: Scope) -> list[Any]:
    linear = [i for i, operand in enumerate(operands) if ad.is_undefined_primal(operand)]
    cotangents = _typed(cotangents, program.out_avals)
    used = [i for i, cotangent in enumerate(cotangents) if not isinstance(cotangent, ad.Zero)]

    def transposed(operands: list[Any], cotangents: list[Any]) -> tuple[Any, ...]:
        def of_linear(*changes: Any) -> list[Any]:
            found = _run(*_put(operands, linear, changes), program=program, scope=scope)
            return [found[i] for i in used]

        return jax.linear_transpose(of_linear, *(program.in_avals[i] for i in linear))(cotangents)

    known = _put(_typed(operands, program.in_avals), linear, [None] * len(linear))
    return _put([None] * len(operands), linear, scoped(transposed, scope, known, [cotangents[i] for i in used]))


def _vmap(operands: Any, axes: Any, *, program: Any, scope: Scope) -> tuple[list[Any], list[int | None]]:
    """A result that is the same for the whole batch, such as a residual made of X, is not repeated."""
    mapped = [(operand, axis) for operand, axis in zip(operands, axes, strict=True) if axis is not None]
    size, flags = np.shape(mapped[0][0])[mapped[0][1]], list[bool]()
    shardings = ((jax.typeof(operand).sharding, axis) for operand, axis in mapped)
    sharded = next(((one.mesh, one.spec[axis]) for one, axis in shardings if one.spec[axis]), None)

    def batch(*operands: Any) -> list[Any]:
        # Solvers index the batch, which an Explicit mesh axis forbids. Its results go back where its operands were.
        whole = operands if sharded is None else map(_resharded, operands, axes, strict=True)
        results, flags[:] = vmap_where_needed(partial(_run, program=program, scope=scope), axes, size, *whole)
        if sharded is None:
            return results
        return [_resharded(one, 0 if flag else None, *sharded) for one, flag in zip(results, flags, strict=True)]

    results = scoped(batch, scope, *_typed(operands, program.in_avals))
    return results, [0 if flag else None for flag in flags]


def _resharded(array: Any, axis: int | None, mesh: Any = None, name: Any = None) -> Any:
    """With that axis sharded over the mesh axis `name`, or by default whole on each device."""
    sharding = jax.typeof(array).sharding
    if axis is None or sharding.spec[axis] == name:
        return array
    spec = PartitionSpec(*_put(tuple(sharding.spec), [axis], [name]))
    return jax.sharding.reshard(array, NamedSharding(mesh or sharding.mesh, spec))


def _lower(context: Any, *operands: Any, program: Any, scope: Scope) -> Any:
    with scope():
        return mlir.lower_fun(partial(_run, program=program, scope=scope), multiple_results=True)(context, *operands)


_call.def_impl(_run)
_call.def_effectful_abstract_eval(lambda *_, program, scope: (program.out_avals, program.effects))
ad.primitive_jvps[_call] = _jvp
ad.primitive_transposes[_call] = _transpose
batching.primitive_batchers[_call] = _vmap
mlir.register_lowering(_call, _lower)
# JAX 0.12 would ask for a rule to expand the high-level primitives within, such as `jnp.nonzero`. Lowering does that.
_call.is_high = lambda *_, **__: False  # type: ignore[method-assign]
