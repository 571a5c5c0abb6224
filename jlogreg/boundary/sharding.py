"""Rows that are sharded over devices, or over machines, by JAX's own sharding."""

from collections.abc import Callable
from dataclasses import replace
from functools import wraps
from typing import Any, cast

import jax
import numpy as np
from jax.sharding import AxisType, Mesh, NamedSharding, PartitionSpec
lazy from jax.experimental.multihost_utils import process_allgather

from jlogreg._jax.tracing import is_plain
from jlogreg.problem.objective import Problem


def is_sharded(array: Any) -> bool:
    """Whether it is a finished JAX array of which no device holds all."""
    known = isinstance(array, jax.Array) and not isinstance(array, jax.core.Tracer)
    return known and isinstance(array.sharding, NamedSharding) and not array.is_fully_replicated


def shard_count(X: Any) -> int:
    """Into how many equal runs of rows X can be cut so that none straddles two devices."""
    mesh = jax.typeof(X).sharding.mesh
    count = int(np.prod([size for name, size in mesh.shape.items() if name not in mesh.manual_axes]))
    return count if len(X) % count == 0 else 1


def on_auto_mesh(X: jax.Array) -> jax.Array:
    """The same buffers, with the compiler free to place the sums over rows."""
    sharding = cast(NamedSharding, X.sharding)
    mesh = Mesh(sharding.mesh.devices, sharding.mesh.axis_names, (AxisType.Auto,) * len(sharding.mesh.axis_names))
    shards = [shard.data for shard in X.addressable_shards]
    return jax.make_array_from_single_device_arrays(X.shape, NamedSharding(mesh, sharding.spec), shards)


def gathered(tree: Any) -> Any:
    """Labels and the like are small beside X. Every process reads all of them, and so finds the same classes."""

    def whole(leaf: Any) -> Any:
        if not is_sharded(leaf) or leaf.is_fully_addressable:
            return leaf
        return process_allgather(on_auto_mesh(leaf), tiled=True)

    return whole(tree) if not isinstance(tree, dict | tuple) else jax.tree.map(whole, tree)


def placed_like(X: jax.Array, problem: Problem) -> Problem:
    """Put what belongs to each row on that row's device."""
    sharding = cast(NamedSharding, X.sharding)

    def place(tree: Any, axis: int) -> Any:
        sharded = NamedSharding(sharding.mesh, PartitionSpec(*[None] * axis, sharding.spec[0]))
        return jax.tree.map(lambda leaf: jax.make_array_from_callback(leaf.shape, sharded, leaf.__getitem__), tree)

    targets, offset = place((problem.targets, problem.offset), 1)
    weights, row_data = place((problem.weights, problem.row_data), 0)
    return replace(problem, targets=targets, offset=offset, weights=weights, row_data=row_data)


def on_any_mesh[Verb: Callable[..., Any]](verb: Verb) -> Verb:
    """Under a transformation, run a verb with Explicit mesh axes turned into Auto ones."""

    @wraps(verb)
    def wrapped(*arguments: Any, **keywords: Any) -> Any:
        if is_plain():
            return verb(*arguments, **keywords)
        leaves, structure = jax.tree.flatten((arguments, keywords), is_leaf=_is_opaque)
        traced = {i: leaf for i, leaf in enumerate(leaves) if isinstance(leaf, jax.core.Tracer)}
        shardings = [jax.typeof(leaf).sharding for leaf in traced.values()]
        if (mesh := next((one.mesh for one in shardings if any(one.spec)), None)) is None:
            return verb(*arguments, **keywords)

        def of_traced(traced: dict[int, Any]) -> Any:
            arguments, keywords = jax.tree.unflatten(structure, [traced.get(i, leaf) for i, leaf in enumerate(leaves)])
            return verb(*arguments, **keywords)

        with jax.sharding.use_abstract_mesh(mesh):
            return jax.sharding.auto_axes(of_traced, out_sharding=PartitionSpec())(traced)

    return cast(Verb, wrapped)


def _is_opaque(node: Any) -> bool:
    """A list may be a whole table, and JAX cannot sort the keys of a dict if they are of several types."""
    return isinstance(node, list) or (isinstance(node, dict) and len(set(map(type, node))) > 1)
