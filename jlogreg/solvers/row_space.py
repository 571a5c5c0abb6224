"""Wide ridge problems. Their optimum is a combination of the rows, so a square problem has the same scores."""

from collections.abc import Callable
from dataclasses import replace

import jax.numpy as jnp
from jax import Array

from jlogreg import penalties
from jlogreg._terms import full_precision
from jlogreg.problem.dense import Dense
from jlogreg.problem.objective import Problem
from jlogreg.solvers.plan import plan, with_sample


def pays(problem: Problem, lanes: int) -> bool:
    design, penalty = problem.design, problem.penalty
    ridge = (
        problem.smooth and penalty.builtin and penalty.separable and isinstance(design, Dense) and design.shards == 1
    )
    rows, width = design.shape
    return ridge and plan(problem).size == 1 and width > 2 * rows and rows <= min(100 * lanes, 3000)


def reduced(problem: Problem) -> tuple[Problem, Callable[[Array], Array]]:
    """The square problem, and the map from its solutions to ours.

    It squares the spread of the columns' units and ignores a ridge's mean, so its answers serve only as starts.
    """
    assert isinstance(problem.design, Dense)
    matrix, ones = problem.design.matrix, jnp.ones(problem.theta_shape, problem.dtype)
    stiffness = problem.at(ones[0, 0]).penalty_curvature(ones)(ones).mean(0)
    stiffness = jnp.where(stiffness > 0, stiffness, 1e-6 * stiffness.mean())
    softness = jnp.where(stiffness > 0, 1 / stiffness, 1).at[-1].set(0)
    kernel = jnp.einsum("np,mp->nm", matrix * softness, matrix, precision=full_precision())
    spectrum, axes = jnp.linalg.eigh(kernel)
    kept = spectrum > 100 * problem.eps * spectrum[-1]
    scale = jnp.sqrt(jnp.where(kept, spectrum, 1) / len(kernel))
    columns = jnp.concatenate([kept * axes * len(kernel) ** 0.5, matrix[:, -1:]], axis=1)
    design = Dense(jnp.zeros_like(scale), scale, abs(columns).max(0), columns)

    def expand(thetas: Array) -> Array:
        by_row = jnp.einsum("lmk,nk->lmn", thetas[..., :-1] * kept / scale**2, axes, precision=full_precision())
        weights = jnp.einsum("lmn,np->lmp", by_row / len(kernel) ** 0.5, matrix, precision=full_precision())
        return (weights * softness).at[..., -1].set(thetas[..., -1])

    penalty = replace(penalties.l2, centred=problem.penalty.centred)
    return with_sample(replace(problem, design=design, penalty=penalty, units=1 / scale)), expand
