"""Every choice that depends on the size of a problem. None of them changes the answer, beyond the tolerance.

The thresholds were measured on two CPU cores, with `experiments/benchmark`. Tests force each choice on small data.
"""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any, Literal, NamedTuple

import jax
import numpy as np

from jlogreg.losses import logistic
from jlogreg.problem.dense import GRAM_CHUNK_ENTRIES
from jlogreg.problem.design import Storage
from jlogreg.problem.objective import Problem
from jlogreg.solvers.interface import Method

# The preconditioner.
_GRAM_WIDTH, _GRAM_ENTRIES = 2048, 2**24  # Beyond either, building a matrix costs more than it saves.
_NARROW = 400  # Up to this many columns a matrix is cheap, however few the rows.
_SPARSE_GRAM_WIDTH, _SPARSE_GRAM_WORK = 64, 2e7  # A sparse matrix costs a product for each column.
_REFACTORED_ENTRIES, _UPDATED_ENTRIES = 2**16, 2**20  # Of a matrix that each new face factors again, or updates.
_REFACTORED_ENTRIES_PER_ROW = 30  # On a tall table, factoring is cheap next to a product.
_COUPLED_SIZE, _COUPLED_CLASSES = 200, 16  # Up to these, one matrix holds all the classes of a softmax.
# From so many columns, the principal axes beat a matrix for each class. Rare levels take them ten times the products.
_ROTATED_WIDTH, _ROTATED_WIDTH_OF_DUMMIES = 96, 512
_COMPARED_ROWS = 32  # Enough to tell whether most entries repeat, as those of dummies do.
_LEADING_WORK = 8  # The block of the leading axes has about so many entries for each column.
_ROTATED_BUILD = 12  # What a build along the axes costs, in Hessian products.
_CACHED_ENTRIES = 2**20  # A smaller X stays in the cache, where products are quick.
_POLISHED_ENTRIES = 2**17  # On a smaller X, a product or two more go unnoticed.
_TINY_SIZE, _TINY_ROWS = 16, 768  # Up to these, a new matrix at every step costs microseconds and gains many digits.
_SAMPLE_WORK = 1e6  # A Gram matrix of fewer multiplications is not worth sampling.
_LEAST_SAMPLE, _LONGEST_STRIDE = 500, 15
# Sampled rows for each weight. On a path a build serves many fits, and under L1 it also stands in for the Hessian.
_ROWS_PER_WEIGHT = {"smooth": 14, "nonsmooth": 30, "smooth path": 36, "nonsmooth path": 100}

# Batches.
SHORTEST_PATH = 16  # From this many Cs, a `vmap` over C is solved as a path.
_BLOCK_ENTRIES = {"cpu": 2**23, "accelerator": 2**27}  # Of the largest array, over all the fits of a block.
_FITS_PER_BLOCK, _TABLES_PER_BLOCK = 16, 4  # Products gain no more beyond these. Separate tables share none.
_VECTOR = 8  # Products are fastest on multiples of this many fits.
_SHARED_WIDTH = 25  # On fewer columns the loss costs more than the products, and a block shares only those.
_ROWS_PER_COLUMN = 15  # With fewer, factorisations cost more than products.
_SHARED_NONSMOOTH_ENTRIES = 2**23  # Of an X on which sharing products outweighs the worse starts of a block under L1.
_LONG_PATH = 200  # More Cs get larger blocks.
_WARM_ITERATIONS = 3  # A predicted start that needs more was not close after all.

# Reductions.
_WINDOW = 8  # Cs that are solved on one working set before all the features are checked.
_KERNEL_ROWS, _KERNEL_ROWS_PER_C = 3000, 100  # The row space costs an eigendecomposition, which the Cs share.

# Plain calls.
_LONG_WORK = 4e9  # Entries of X read, which is about two seconds' worth.
_SCORES_PER_PASS = 8  # A dense product for so many more scores takes as long as reading X once more.
_CALL_ENTRIES, _FITS_PER_CALL = 2**28, 128  # Resamples in one call: about a second's work.
_SEGMENTS, _SHORTEST_SEGMENT, _SEGMENT_ENTRIES = 2, 15, 2**12  # A cold start costs about ten warm ones.
_SEPARATE_PATHS = 32  # On a CPU, up to so many folds are solved apart: as fast, and by the program of one path.
_TABLED_SCORES, _TABLE_ENTRIES = 8, 2**24  # A table of the loss holds a matrix of scores by scores for each row.
PADDED_CS, _PADDED_WEIGHTS = 128, 2048  # Up to this many weights, the results of so many Cs cost next to nothing.
_MOST_THREADS, _THREAD_ENTRIES = 8, 2**24  # Of X and the scores in all threads. A larger fit fills the cores itself.

_LOGISTIC: Any = jax.tree.structure(logistic.formula)
_forced: ContextVar[tuple[tuple[str, Any], ...]] = ContextVar("forced", default=())


class Traits(NamedTuple):
    """All that a strategy depends on."""

    backend: str  # "cpu" or "accelerator"
    storage: Storage
    rows: int
    width: int
    entries: int  # That one product reads.
    classes: int  # The rows of `theta`.
    scores: int
    smooth: bool
    convex: bool
    penalty: Literal["ridge", "lasso", "norms", "proximal", "other"]  # "norms": L1 or groups, with anything separable.
    convex_penalty: bool
    polyhedral: bool
    first_order_steps: int | None  # The limit on them. None for Newton's method.
    tabulable: bool
    rotatable: bool  # A softmax under a ridge that treats all features alike, which a rotation leaves as it is.
    forced: tuple[tuple[str, Any], ...]
    path_axis: int | None  # The axis of the batch along which starts are predicted, counted from the last.
    Cs: int  # Its length.
    paths: int  # The size of the other axes, but for that of the resamples.
    resamples: int = 0
    own_tables: bool = False  # X differs within the batch.


@jax.tree_util.register_static
@dataclass(frozen=True)
class Strategy:
    traits: Traits

    # `M` is block diagonal: one block, one for each class, or one for each weight.
    blocks: int
    block_size: int
    rotated: bool  # Each class has a block for the leading principal axes of X, and a diagonal along the others.
    stride: int  # A rough build takes one row in so many, in float32. With 0 every build is exact.
    build_cost: float  # In Hessian products.
    exact_build_cost: float
    factorise_together: bool  # The fits of a block; otherwise each that needs it has its turn.

    # A block holds `paths_per_block * Cs_per_block` fits. With one C a block, a path is sequential.
    paths_per_block: int
    Cs_per_block: int
    continuation: bool  # Starts are predicted from the solved Cs.

    reduction: Literal["working_set", "row_space"] | None
    reduced: Strategy | None  # For the smaller problem. Its traits give the width, and the Cs in one round.

    # These matter only in a plain call.
    stepwise: bool  # Python runs the loops, so it can show progress and be interrupted.
    tabulates: bool  # The loss is compiled apart, and the solver reads tables of it.
    resamples_per_call: int
    segments: int  # Parts of a path that are solved apart, so that threads can share them.
    most_threads: int
    ascending: bool = False  # The Cs come in order, with any NaN last.
    defers_check: bool = False  # The check on a singular `M` is left out. A fit that needs it is made again, with it.

    @property
    def diagonal(self) -> bool:
        return self.block_size == 1

    @property
    def warm_iterations(self) -> int:
        """For how many iterations a start is taken to be close to its optimum."""
        return _WARM_ITERATIONS if self.continuation and self.traits.convex_penalty else 0

    @property
    def predicts_faces(self) -> bool:
        """Whether starts are refined on `M`, which shows where weights will enter and leave."""
        return bool(self.warm_iterations) and not self.traits.smooth and self.blocks == 1 and self.reduction is None

    @property
    def polishes(self) -> bool:
        """On one small table, one more product makes a cold fit's last step worth two more digits."""
        small = not self.stride or self.traits.entries * self.traits.scores <= _POLISHED_ENTRIES
        return small and self.paths_per_block * self.Cs_per_block == 1


@contextmanager
def forced(**choices: Any) -> Iterator[None]:
    """Override choices in the calls within, for tests and tuning.

    They are `backend`, `preconditioner` ("full", "per_class", "rotated" or "diagonal"), `set_size`, and any of
    `stride`, `paths_per_block`, `Cs_per_block`, `reduction`, `stepwise`, `tabulates`, `resamples_per_call` and
    `segments`.
    """
    token = _forced.set(tuple(sorted(choices.items())))
    try:
        yield
    finally:
        _forced.reset(token)


def forced_choices() -> tuple[tuple[str, Any], ...]:
    return _forced.get()


def traits_of(problem: Problem, method: Method | None, Cs: int = 0, paths: int = 1, resamples: int = 0) -> Traits:
    """For a path of so many `Cs` along the last axis of a batch, or with 0 for no path."""
    problem, design, forced = problem.extended(), problem.design, () if method is None else method.forced
    steps = None
    if method is not None and not method.solver.second_order:
        steps = int(method.max_iter) if isinstance(method.max_iter, np.ndarray) else 0
    return Traits(
        backend=dict(forced).get("backend", "cpu" if jax.default_backend() == "cpu" else "accelerator"),
        storage=design.storage,
        rows=design.shape[0],
        width=design.shape[1],
        entries=design.entries,
        classes=1 if problem.one_vs_rest else problem.theta_shape[0],
        scores=1 if problem.one_vs_rest else problem.n_scores,
        smooth=problem.smooth,
        convex=problem.convex,
        penalty=_kind_of_penalty(problem),
        convex_penalty=problem.penalty.convex,
        polyhedral=problem.polyhedral,
        first_order_steps=steps,
        tabulable=_takes_newton_steps(method) and can_tabulate(problem) and (problem.finite_at_zero or problem.ordinal),
        rotatable=_takes_newton_steps(method) and _can_rotate(problem),
        forced=forced,
        path_axis=-1 if Cs else None,
        Cs=max(Cs, 1),
        paths=paths * (problem.n_scores if problem.one_vs_rest else 1),
        resamples=resamples,
    )


def can_tabulate(problem: Problem) -> bool:
    """The default loss is compiled with the solver, which is faster once that is done. The others come and go."""
    if problem.score_term is not None or problem.one_vs_rest or problem.design.storage not in ("dense", "sparse"):
        return False
    scores, rows = problem.score_shape
    small = scores <= _TABLED_SCORES and scores**2 * rows <= _TABLE_ENTRIES
    return small and jax.tree.structure(problem.loss.formula) != _LOGISTIC


def _can_rotate(problem: Problem) -> bool:
    isotropic = problem.smooth and _kind_of_penalty(problem) == "ridge"
    isotropic &= not any(np.ndim(leaf) for leaf in jax.tree.leaves(problem.penalty))
    dense = problem.design.storage == "dense" and problem.dtype == np.float64
    coupled = problem.softmax and not problem.one_vs_rest and problem.score_term is None
    return isotropic and dense and coupled and not _is_narrow_dummies(problem.design)


def _is_narrow_dummies(design: Any) -> bool:
    """Whether X is known to be mostly dummies, and few enough for a matrix for each class."""
    if design.shape[1] >= _ROTATED_WIDTH_OF_DUMMIES or not isinstance(design.matrix, np.ndarray):
        return False
    some = design.matrix[: min(_COMPARED_ROWS, design.shape[0] // 2), design.max_abs > 0]
    return bool(2 * (some[1:] == some[:-1]).sum() > some[1:].size)


def _takes_newton_steps(method: Method | None) -> bool:
    return method is not None and method.solver._searches_a_line


def for_derivatives(problem: Problem) -> Strategy:
    """For one precise solve with the Hessian, which is worth as large a matrix as a path is."""
    return choose(traits_of(problem, None, Cs=1)._replace(forced=(("reduction", None), ("stride", 0))))


@lru_cache(maxsize=1024)
def padded(strategy: Strategy) -> Strategy:
    """For a sequential path with more Cs, so that paths of other lengths share its program. It skips a C of NaN."""
    traits = strategy.traits
    if not strategy.continuation or strategy.Cs_per_block > 1:
        return strategy
    step = PADDED_CS if traits.classes * traits.width <= _PADDED_WEIGHTS else _VECTOR
    kept = dict(traits.forced) | {"Cs_per_block": 1, "reduction": strategy.reduction, "stepwise": strategy.stepwise}
    return choose(traits._replace(Cs=traits.Cs + -traits.Cs % step, forced=tuple(sorted(kept.items()))))


@lru_cache(maxsize=1024)
def in_order(strategy: Strategy) -> Strategy:
    """For a caller that has sorted the Cs, which spares the program a tenth of its kernels."""
    return replace(strategy, ascending=True)


@lru_cache(maxsize=1024)
def deferring(strategy: Strategy) -> Strategy:
    """The check is an eighth of the program, and an exact `M` of a small, smooth problem is seldom singular."""
    traits = strategy.traits
    quick = traits.entries < _CACHED_ENTRIES and not (strategy.stepwise or strategy.reduction or traits.resamples)
    rare = traits.smooth and not (strategy.stride or strategy.diagonal) and traits.first_order_steps is None
    return replace(strategy, defers_check=quick and rare)


@lru_cache(maxsize=1024)
def as_path(strategy: Strategy) -> Strategy | None:
    """For one fit as a path of one C, if a path would solve it in the same way. They then share a program."""
    traits = strategy.traits
    if traits.paths > 1 or traits.first_order_steps is not None or traits.classes * traits.width > _PADDED_WEIGHTS:
        return None
    path = choose(traits._replace(path_axis=-1, Cs=PADDED_CS))
    same = (path.blocks, path.stride, path.Cs_per_block) == (strategy.blocks, strategy.stride, 1)
    return path if same and not (path.reduction or path.stepwise) else None


@lru_cache(maxsize=1024)
def choose(traits: Traits) -> Strategy:
    forced, on_cpu = dict(traits.forced), traits.backend == "cpu"
    kind = forced.get("preconditioner", "rotated" if _rotation_pays(traits) else None)
    rotated = kind == "rotated" and traits.rotatable
    blocks, size = _preconditioner(traits, None if kind == "rotated" and not rotated else kind)
    stride = forced.get("stride", _stride(traits, blocks, size)) if _can_sample(traits, size) and not rotated else 0
    reduction, reduced = _reduction(traits, size, forced)
    threads = int(np.clip(_THREAD_ENTRIES // (traits.entries + 16 * traits.scores * traits.rows), 1, _MOST_THREADS))
    threads = threads if on_cpu and traits.storage != "sharded" else 1
    resamples = forced.get("resamples_per_call", _resamples_per_call(traits, size)) if traits.resamples else 1
    paths = traits.paths * resamples
    paths_per_block, Cs_per_block = _block_shape(traits, paths, blocks, size, reduction == "row_space", forced)
    # Fits share their products but not their builds. Refits all need theirs at once, and on a path few fits do.
    cost_factor = 1 if paths_per_block * Cs_per_block == 1 else 0.7 if Cs_per_block > 1 else 2.5
    costs = (_ROTATED_BUILD,) * 2 if rotated else _build_costs(traits, size, stride)
    stepwise = traits.storage == "streamed" or forced.get("stepwise", _may_take_long(traits, paths, blocks))
    sequential = paths == Cs_per_block == 1 and traits.convex and reduction != "row_space" and not traits.resamples
    worth_cutting = traits.Cs >= _SEGMENTS * _SHORTEST_SEGMENT and traits.entries >= _SEGMENT_ENTRIES
    return Strategy(
        traits=traits,
        blocks=blocks,
        block_size=size,
        rotated=rotated,
        stride=stride,
        build_cost=cost_factor * costs[0],
        exact_build_cost=cost_factor * costs[1],
        factorise_together=not on_cpu or size == 1 or traits.storage == "streamed",
        paths_per_block=paths_per_block,
        Cs_per_block=Cs_per_block,
        continuation=traits.path_axis is not None and reduction != "row_space",
        reduction=reduction,
        reduced=reduced,
        stepwise=stepwise,
        tabulates=traits.tabulable and reduction is None and forced.get("tabulates", True),
        resamples_per_call=resamples,
        segments=forced.get("segments", _SEGMENTS if sequential and worth_cutting and threads > 1 else 1),
        most_threads=threads,
    )


def _kind_of_penalty(problem: Problem) -> Any:
    penalty, part = problem.penalty, problem.penalty.nonsmooth
    if part is not None and part.custom is not None:
        return "proximal"
    if problem.ordinal or not (penalty.builtin and penalty.separable):
        return "other"
    if part is None:
        return "ridge"
    return "lasso" if part.groups is None and not jax.tree.leaves(penalty.smooth) else "norms"


def _preconditioner(traits: Traits, kind: str | None) -> tuple[int, int]:
    """The number of blocks, and their size."""
    m, width = traits.classes, traits.width
    if traits.penalty == "proximal":  # A user's term may tie any weights together.
        kind = "full"
    elif kind is None and _affords_matrix(traits):
        kind = "full" if m * width <= _COUPLED_SIZE and m <= _COUPLED_CLASSES else "per_class"
    leading = min(_VECTOR * round(math.sqrt(_LEADING_WORK * width) / _VECTOR), width - 1)
    shapes = {"full": (1, m * width), "per_class": (m, width), "rotated": (m, max(leading, 2))}
    return shapes.get(kind or "diagonal", (m * width, 1))


def _rotation_pays(traits: Traits) -> bool:
    return _ROTATED_WIDTH <= traits.width <= min(_GRAM_WIDTH, max(2 * traits.rows, _NARROW))


def _affords_matrix(traits: Traits) -> bool:
    rows, width = traits.rows, traits.width
    if width > _GRAM_WIDTH or traits.classes * width**2 > _GRAM_ENTRIES or width > max(2 * rows, _NARROW):
        return False
    if traits.storage == "sparse":
        return width <= _SPARSE_GRAM_WIDTH or traits.entries * width <= _SPARSE_GRAM_WORK
    updated = traits.path_axis is not None and traits.convex and traits.polyhedral and traits.classes == 1
    most = max(_UPDATED_ENTRIES if updated else _REFACTORED_ENTRIES, _REFACTORED_ENTRIES_PER_ROW * rows)
    return traits.smooth or width**2 <= most


def _can_sample(traits: Traits, size: int) -> bool:
    ordinal = traits.scores != traits.classes
    return traits.storage in ("dense", "sharded") and size > 1 and not ordinal


def _stride(traits: Traits, blocks: int, size: int) -> int:
    if traits.backend != "cpu" or traits.rows * blocks * size**2 < _SAMPLE_WORK:
        return 0
    kind = ("smooth" if traits.smooth else "nonsmooth") + ("" if traits.path_axis is None else " path")
    stride = int(np.clip(traits.rows // max(_ROWS_PER_WEIGHT[kind] * size, _LEAST_SAMPLE), 1, _LONGEST_STRIDE))
    return stride - (stride % 2 == 0)  # Rows often alternate in runs of even length.


def _build_costs(traits: Traits, size: int, stride: int) -> tuple[float, float]:
    """Of the usual build and of an exact one, in Hessian products. The formulas are fitted to timings."""
    if size == 1:
        return 2, 2
    if size <= _TINY_SIZE and traits.rows <= _TINY_ROWS:
        return 0, 0
    if traits.storage == "sparse":
        return min(size, 30), min(size, 30)
    factor = 2.5 if traits.rows * traits.width < _CACHED_ENTRIES else 1.5
    cholesky = size**2 / (20 * traits.rows)
    exact = factor * (size / 16 + cholesky)
    return (factor * (size / (32 * stride) + cholesky) + 1, exact) if stride else (exact / 2, exact / 2)


def _reduction(traits: Traits, size: int, forced: dict[str, Any]) -> tuple[Any, Strategy | None]:
    if traits.storage != "dense" or traits.first_order_steps is not None:
        return None, None
    rows, features = traits.rows, traits.width - 1
    if traits.penalty in ("lasso", "norms"):
        # L1 seldom keeps more weights than half the rows. A ridge, a group or another class brings more along.
        share = 2.5 if traits.penalty == "norms" else 1.25 if traits.classes > 1 else 0.75
        kind, Cs = "working_set", min(traits.Cs, _WINDOW)
        kept = forced.get("set_size", 16 * math.ceil(share * rows / 16) - 1)
        pays = features > 3 * kept
    elif traits.penalty == "ridge" and traits.smooth and traits.path_axis is not None:
        kind, Cs, kept = "row_space", traits.Cs, rows
        pays = size == 1 and features >= 2 * rows and rows <= min(_KERNEL_ROWS_PER_C * Cs, _KERNEL_ROWS)
    else:
        return None, None
    if forced.get("reduction", kind if pays else None) != kind:
        return None, None
    small = traits._replace(width=kept + 1, entries=rows * (kept + 1), Cs=Cs, paths=1, resamples=0, own_tables=False)
    inherited = tuple((forced | {"reduction": None}).items())
    return kind, choose(small._replace(path_axis=None if traits.path_axis is None else -1, forced=inherited))


def _resamples_per_call(traits: Traits, size: int) -> int:
    """It does not depend on a large number of resamples, so that a trial run compiles for the real one."""
    if traits.path_axis is not None:
        if traits.backend != "cpu":
            return min(traits.resamples, _FITS_PER_CALL)
        apart = traits.storage == "sparse" or traits.width > traits.rows or _builds_dominate(traits, size)
        return 1 if apart or traits.resamples <= _SEPARATE_PATHS else _VECTOR
    count = int(np.clip(_CALL_ENTRIES // ((traits.entries + 32 * traits.rows) * traits.scores), 1, _FITS_PER_CALL))
    return count - (count % _FITS_PER_BLOCK if count > _FITS_PER_BLOCK else 0)


def _block_shape(
    traits: Traits, paths: int, blocks: int, size: int, independent: bool, forced: dict[str, Any]
) -> tuple[int, int]:
    """The paths and the Cs in a block. `independent` Cs have their starts."""
    entries = max(traits.scores * traits.rows, blocks * size**2, 4 * traits.classes * traits.width)
    if traits.backend == "cpu":
        most_paths = _TABLES_PER_BLOCK if traits.own_tables else _FITS_PER_BLOCK
        most_Cs = _FITS_PER_BLOCK if independent else _Cs_on_cpu(traits, size) if paths == 1 else 1
    else:  # Each fit also has its own copy of a chunk of the rows, or of its own table.
        entries = max(entries, traits.entries if traits.own_tables else min(traits.entries, GRAM_CHUNK_ENTRIES))
        most_paths, most_Cs = paths, traits.Cs
    if not (traits.convex_penalty or traits.smooth):
        most_Cs = 1  # There are many local minima. Following one up from the sparsest end gives the usual path.
    one_by_one = traits.storage == "streamed" or (traits.storage == "sparse" and traits.backend == "cpu")
    room = 1 if one_by_one else max(1, _BLOCK_ENTRIES[traits.backend] // entries)
    per_block = _evenly(paths, forced.get("paths_per_block", min(most_paths, room)))
    return per_block, _evenly(traits.Cs, forced.get("Cs_per_block", min(most_Cs, max(1, room // per_block))))


def _builds_dominate(traits: Traits, size: int) -> bool:
    """A block shares only its products. If those are the smaller part, its fits just wait for each other."""
    return size > 1 and traits.width > _SHARED_WIDTH and traits.rows < _ROWS_PER_COLUMN * traits.width


def _Cs_on_cpu(traits: Traits, size: int) -> int:
    """1 where a sequential path was measured to be clearly faster."""
    if traits.scores > 1 or traits.width < _SHARED_WIDTH or _builds_dominate(traits, size):
        return 1
    if not traits.smooth:
        return 1 if traits.entries < _SHARED_NONSMOOTH_ENTRIES else _VECTOR // 2
    return 1 if traits.entries < _CACHED_ENTRIES else _VECTOR if traits.Cs <= _LONG_PATH else 2 * _VECTOR


def _evenly(count: int, most: int) -> int:
    """The size of as few equal blocks as hold `count`, rounded up to a multiple of `_VECTOR` if that is near."""
    size = math.ceil(count / math.ceil(count / most))
    return size + (-size % _VECTOR if -size % _VECTOR <= 2 else 0)


def _may_take_long(traits: Traits, paths: int, blocks: int) -> bool:
    if traits.storage == "sharded":  # Processes must all stop together.
        return False
    fits = paths * traits.Cs
    if traits.first_order_steps is not None:
        products = fits * traits.first_order_steps
    else:
        products = (30 + 3 * fits) * (1 if blocks == 1 else 30 if traits.storage == "sparse" else 2)
    passes = traits.scores if traits.storage == "sparse" else 1 + (traits.scores - 1) / _SCORES_PER_PASS
    return products * passes * traits.entries > _LONG_WORK
