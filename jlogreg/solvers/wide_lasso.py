"""A wide lasso path: follow a few Cs on one working set, then check them all on every feature in one product.

The set is small enough for a Gram matrix, whose factor is updated from one C to the next.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jlogreg.problem.objective import Problem
from jlogreg.solvers.driver import Method, Solution, run
from jlogreg.solvers.flags import alone, select
from jlogreg.solvers.preconditioner import unbuilt
from jlogreg.solvers.status import Status
from jlogreg.solvers.working_set import MOST_ROUNDS, crowded, likeliest, restricted, screen, set_size

_BLOCK = 8
_LARGEST_SET = 512


class _Course(NamedTuple):
    known: Solution  # By ascending C. Only the first `done` are final.
    done: Array
    rounds: Array  # Spent on the next C so far.
    theta: Array  # Its start.
    urgency: Array


def pays(problem: Problem, method: Method) -> bool:
    """Only a binary lasso has a set with fewer columns than rows."""
    return problem.convex and 0 < set_size(problem, method) < min(problem.design.shape[0], _LARGEST_SET)


def follow(problem: Problem, method: Method, strengths: Array, along: Callable[..., Solution]) -> Solution:
    """`along(problem, method, strengths, start)` solves a path on all the columns that it is given."""
    size, order = set_size(problem, method), jnp.argsort(-strengths)
    ascending = jnp.append(strengths[order], jnp.full(_BLOCK, np.nan, strengths.dtype))

    def recorded(old: _Course, found: Solution) -> Solution:
        index = old.done + np.arange(len(found.status))
        return jax.tree.map(lambda every, new: every.at[index].set(new), old.known, found)

    def on_a_set(old: _Course) -> _Course:
        columns = likeliest(size, old.theta, old.urgency, alone)
        small = restricted(problem, columns, on_path=True)
        block = jax.lax.dynamic_slice_in_dim(ascending, old.done, _BLOCK)
        found = along(small, method.after(old.done), block, old.theta[:, columns])

        def widened(strength: Array, part: Array) -> tuple[Array, Array, Array]:
            theta = jnp.zeros_like(old.theta).at[:, columns].set(part)
            urgency, leaves = screen(replace(problem, strength=strength), theta, small.scores(part))
            return theta, urgency, leaves.at[columns].set(False).any()

        thetas, urgencies, wanting = jax.vmap(widened)(block, found.theta)
        passed = found.status == Status.CONVERGED
        # The block counts up to the first C at which a feature outside the set wants in.
        final = jnp.append(passed & wanting, True).argmax().astype(jnp.int32)
        last = jnp.minimum(final, _BLOCK - 1)
        onward = select(passed[last], (thetas[last], urgencies[last]), (old.theta, old.urgency))
        rounds = jnp.where(final > 0, 0, old.rounds + 1)
        return _Course(recorded(old, found._replace(theta=thetas)), old.done + final, rounds, *onward)

    def on_all_columns(old: _Course) -> _Course:
        whole = replace(problem, strength=ascending[old.done])
        found = run(whole, method.after(old.done), old.theta, unbuilt(whole), alone)[0]
        theta = jnp.where(found.status == Status.CONVERGED, found.theta, old.theta)
        known = recorded(old, jax.tree.map(lambda leaf: leaf[None], found))
        return _Course(known, old.done + 1, jnp.zeros_like(old.rounds), theta, old.urgency)

    def advance(old: _Course) -> _Course:
        outgrown = crowded(size, old.theta, alone) | (old.rounds >= MOST_ROUNDS)
        return jax.lax.cond(outgrown, on_all_columns, on_a_set, old)

    start, zero = problem.nonsmooth.feasible(problem.origin()), jnp.zeros((), jnp.int32)
    urgency = screen(replace(problem, strength=ascending[0]), start, problem.scores(start))[0]
    first = _Course(Solution.unsolved(problem, len(ascending)), zero, zero, start, urgency)
    # Invalid Cs are NaN and sort last.
    known = jax.lax.while_loop(lambda course: ~jnp.isnan(ascending[course.done]), advance, first).known
    return jax.tree.map(lambda leaf: leaf[jnp.argsort(order)], known)
