"""How to approximate the Hessian of a problem, chosen from its shapes alone."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from jlogreg.problem.dense import Dense
from jlogreg.problem.objective import Problem
from jlogreg.solvers.flags import AnyLane, alone

MOST_PROBES = 16


class Plan(NamedTuple):
    blocks: int  # The approximation is block diagonal: one block, one per class, or one per parameter.
    size: int
    stride: int  # A rough build takes every `stride`-th row.
    rough: bool  # Whether a rough build is worth having.
    cost: float  # Of the usual build, in Hessian products.
    exact_cost: float


def plan(problem: Problem) -> Plan:
    design, (m, width) = problem.design, problem.theta_shape
    rows = design.shape[0]
    # A user's proximal term may tie any weights together.
    whole = problem.penalty.kinks is not None and problem.penalty.kinks.custom is not None
    if not (whole or _affords_gram(problem)):
        return Plan(m * width, 1, 1, False, 2, 2)
    blocks, size = (1, m * width) if whole or m == 1 or (m * width <= 200 and m <= MOST_PROBES) else (m, width)
    if not design.in_blocks:
        return Plan(blocks, size, 1, False, min(size, 30), min(size, 30))
    # A table that fits in the cache has quick products, next to which a build is dearer.
    dearness = 2.5 if rows * width < 2**20 else 1.5
    factoring = size**2 / (20 * rows)
    exact_cost = dearness * (size / 16 + factoring)
    if not design.stride:
        return Plan(blocks, size, 1, False, exact_cost / 2, exact_cost / 2)
    rough_cost = dearness * (size / (32 * design.stride) + factoring) + 1
    return Plan(blocks, size, design.stride, True, rough_cost, exact_cost)


def plan_for(problem: Problem, any_lane: AnyLane) -> Plan:
    """Lanes share their products but not their builds. Refits all need theirs at once; on a path, few lanes do."""
    layout, dearness = plan(problem), 1 if any_lane is alone else 0.7 if problem.on_path else 2.5
    return layout._replace(cost=dearness * layout.cost, exact_cost=dearness * layout.exact_cost)


def with_sample(problem: Problem) -> Problem:
    """Set aside the rows that every rough build for this problem, in every lane, will use."""
    design, (blocks, size, *_) = problem.design, plan(problem)
    if not isinstance(design, Dense) or size == 1 or design.shape[0] * size**2 * blocks < 1e6:
        return problem
    # A build serves many points of a path. Under L1 it also stands in for the Hessian there.
    per_weight = (36 if problem.smooth else 100) if problem.on_path else 14 if problem.smooth else 30
    stride = int(np.clip(design.shape[0] // max(per_weight * size, 500), 1, 15))
    stride -= stride % 2 == 0  # Rows often alternate in blocks of even length.
    return replace(problem, design=design.sampled(stride))


def predicts(problem: Problem) -> bool:
    """Whether a path finds its starts on the Gram matrix, which shows where weights will enter and leave."""
    return not problem.smooth and problem.penalty.convex and plan(problem).blocks == 1


def _affords_gram(problem: Problem) -> bool:
    rows, (m, width) = problem.design.shape[0], problem.theta_shape
    if width > 2048 or m * width**2 > 2**24 or width > max(2 * rows, 400):
        return False
    if not problem.design.in_blocks:  # It costs a product for each column.
        return width <= 64 or problem.design.entries * width <= 2e7
    # A new face has to be factored anew, unless it is so near the last that the factor can be updated.
    updates = problem.on_path and problem.convex and problem.polyhedral and m == 1
    return problem.smooth or width**2 <= max(2**20 if updates else 2**16, 30 * rows)
