"""Which fits go in which block. A batch is laid out as paths by ascending Cs; without a path, each has one C."""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jlogreg._compiled.cache import piece
from jlogreg.solvers.batching.batch import Batch
from jlogreg.solvers.interface import Instance, Solution
from jlogreg.solvers.status import RUNNING, Status
from jlogreg.solvers.strategy import Strategy


class Paths(NamedTuple):
    batch: Batch
    strengths: Array  # (paths, Cs): 1 / C, descending. Invalid ones are NaN, and come last.
    order: Array | None  # (paths, Cs): where each stands on the batch's path axis. None if they came in order.

    def take(self, strategy: Strategy, path: Any, rank: Any) -> Batch:
        """The fits at these positions, each a scalar or a vector."""
        axis, other_axes = strategy.traits.path_axis, _other_axes(self.batch, strategy)
        indices = list(jnp.unravel_index(path, other_axes)) if other_axes else []
        if axis is not None:
            place = jnp.minimum(rank, strategy.traits.Cs - 1) if self.order is None else self.order[path, rank]
            indices.insert(len(self.batch.shape) + axis, place)
        return self.batch.take(indices)


@piece
def arrange(batch: Batch, strategy: Strategy) -> tuple[Paths, Solution]:
    """The paths, and their solutions so far: each `RUNNING`, with the `theta` to start from if nothing is better."""

    def unsolved(instance: Instance) -> tuple[Array, Solution]:
        problem, invalid = instance.problem, jnp.isnan(instance.problem.strength)
        theta = jnp.where(invalid, np.nan, problem.origin() if instance.start is None else instance.start)
        status, nan = (
            jnp.where(invalid, Status.INVALID_INPUT, RUNNING).astype(np.int32),
            jnp.full_like(theta[0, 0], np.nan),
        )
        gradient = theta if strategy.predicts_faces else None
        return problem.strength, Solution(theta, nan, status, jnp.zeros(3, np.int32), nan, gradient)

    def by_path(leaf: Array) -> Array:
        axis, ndim = strategy.traits.path_axis, len(batch.shape)
        leaf = leaf if axis is None else jnp.moveaxis(leaf, ndim + axis, ndim - 1)
        return leaf.reshape(math.prod(_other_axes(batch, strategy)), strategy.traits.Cs, *leaf.shape[ndim:])

    strengths, known = jax.tree.map(by_path, batch.apply(unsolved))
    order = None if strategy.ascending or strategy.traits.Cs == 1 else jnp.argsort(-strengths, 1)
    strengths, known = _reordered((strengths, known), order)
    return Paths(batch, strengths, order), known


@piece
def in_batch_order(paths: Paths, known: Solution, strategy: Strategy) -> Solution:
    """The inverse of `arrange`."""
    axis, ndim, other_axes = strategy.traits.path_axis, len(paths.batch.shape), _other_axes(paths.batch, strategy)

    def by_axis(leaf: Array) -> Array:
        leaf = leaf.reshape(*other_axes, *leaf.shape[1:])
        return leaf.squeeze(ndim) if axis is None else jnp.moveaxis(leaf, ndim - 1, ndim + axis)

    back = None if paths.order is None else jnp.argsort(paths.order, 1)
    return jax.tree.map(by_axis, _reordered(known._replace(loss_gradient=None), back))


def blocks(strategy: Strategy, paths: int) -> tuple[np.ndarray, np.ndarray]:
    """The path and the rank of C of each fit in each block, `(blocks, fits)`. Padding lies beyond their ranges.

    A fit keeps its place in the block, and so its preconditioner, as it goes through its own range of Cs.
    """
    count, size = strategy.traits.Cs, strategy.Cs_per_block
    rounds = math.ceil(count / size)
    # A nonsmooth path has corners, so its starts are predicted only from nearby.
    spaced = size > 1 and strategy.continuation and strategy.traits.penalty in ("ridge", "other") and rounds > 1
    ranks = _anchors_first(count, rounds, size) if spaced else np.arange(rounds * size).reshape(rounds, size)
    groups = np.arange(paths + -paths % strategy.paths_per_block).reshape(-1, strategy.paths_per_block)
    path, rank = np.broadcast_arrays(groups[:, None, :, None], ranks[None, :, None, :])
    return path.reshape(len(groups) * rounds, -1), rank.reshape(len(groups) * rounds, -1)


def _anchors_first(count: int, rounds: int, size: int) -> np.ndarray:
    """The first block has evenly spaced Cs and both ends of the path. Each later one fills the widest gaps."""
    anchors = np.linspace(0, rounds - 1, size).round().astype(int)
    shifts, distance = [], np.full(rounds, rounds)
    for _ in range(rounds):
        shifts.append(int(distance.argmax()))
        apart = abs(np.arange(rounds) - shifts[-1])
        distance = np.minimum(distance, np.minimum(apart, rounds - apart))
    slots = np.arange(size) * rounds + (anchors + np.array(shifts)[:, None]) % rounds
    ranks = np.rint(np.arange(rounds * size) * (count - 1) / (rounds * size - 1)).astype(int)
    return np.where(np.diff(ranks, prepend=-1) > 0, ranks, count)[slots]  # A repeat becomes padding.


def _other_axes(batch: Batch, strategy: Strategy) -> tuple[int, ...]:
    axis = strategy.traits.path_axis
    return batch.shape if axis is None else tuple(np.delete(batch.shape, axis).tolist())


def _reordered(tree: Any, order: Array | None) -> Any:
    if order is None:
        return tree
    return jax.tree.map(lambda leaf: leaf[np.arange(len(order))[:, None], order], tree)
