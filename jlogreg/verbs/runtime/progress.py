"""Long work: a progress bar, and a prompt stop on Ctrl-C. Python sees neither while a compiled call runs."""

from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from typing import Any

import jax
import numpy as np

from jlogreg.boundary.precision import Call
from jlogreg.problem.host import lend
from jlogreg.problem.objective import Problem
from jlogreg.solvers.driver import Method, Watch
from jlogreg.solvers.plan import plan
from jlogreg.verbs.runtime.threads import Map, side_by_side

_QUIET_SECONDS = 2.0
_LONG_WORK = 4e9  # Entries of X read, which is about two seconds' worth.


def chunks(total: int, size: int, description: str, show: bool = True) -> Iterator[range]:
    """Consecutive ranges that cover `total`. The caller must wait for each piece's result before the next.

    The bar's clock starts after the first piece, whose time is mostly compilation.
    """
    first = range(min(size, total))
    yield first
    if size >= total:
        return
    with _bar(total, size, description, show) as bar:
        for start in range(size, total, size):
            piece = range(start, min(start + size, total))
            yield piece
            bar.update(len(piece))


def watched(
    program: Callable[[Method], Any], problem: Problem, method: Method, fits: int, call: Call, show: bool
) -> Any:
    """Run one compiled program. If it may take long, it reports each turn of its loop and can be told to stop."""
    if not (call.plain and _may_take_long(problem, method, fits)):
        return program(method)
    with workers(problem, method, fits, show) as (watching, each):
        return next(each(program, [watching]))


@contextmanager
def workers(problem: Problem, method: Method, fits: int, show: bool = False) -> Iterator[tuple[Method, Map]]:
    """`side_by_side` for programs of so many `fits` each, and the method with which long ones stop when it is left."""
    if not _may_take_long(problem, method, fits):
        with side_by_side(problem) as each:
            yield method, each
        return
    watcher = _Watcher(fits, show)
    with lend(watcher) as token, closing(watcher), side_by_side(problem, watcher.stop) as each:
        yield method._replace(watch=Watch(token, np.int32(0))), each


def _may_take_long(problem: Problem, method: Method, fits: int) -> bool:
    # On an accelerator a visit to the host would cost more than the turn, and processes must all stop together.
    if jax.default_backend() != "cpu" or isinstance(problem.weights, jax.Array):
        return False
    products = (30 + 3 * fits) * (1 if plan(problem).blocks == 1 else 2 if problem.design.in_blocks else 30)
    products = products if method.solver.second_order else fits * int(method.max_iter)
    return products * problem.design.entries * problem.n_scores > _LONG_WORK


class _Watcher:
    def __init__(self, fits: int, show: bool) -> None:
        self.fits, self.show, self.stopped = fits, show, False
        self.bar: Any = None

    def visit(self, counts: np.ndarray) -> bool:
        """Given the fits that are done and the steps of those under way, say whether to stop."""
        if not self.show:
            return self.stopped
        if self.bar is None:  # Compilation is over.
            self.bar = _bar(self.fits if self.fits > 1 else None, 0, "Fits" if self.fits > 1 else "Steps", self.show)
        self.bar.update(int(counts[0 if self.fits > 1 else 1]) - self.bar.n)
        return self.stopped

    def stop(self) -> None:
        self.stopped = True

    def close(self) -> None:
        if self.bar is not None:
            self.bar.close()


def _bar(total: int | None, done: int, description: str, show: bool) -> Any:
    from tqdm import tqdm  # The text bar needs no widgets in Jupyter.

    return tqdm(
        total=total,
        initial=done,
        desc=description,
        delay=_QUIET_SECONDS,
        leave=False,
        disable=not show,
        miniters=0,
        mininterval=0.3,
    )
