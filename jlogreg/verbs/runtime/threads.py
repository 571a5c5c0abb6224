"""Compiled calls side by side: the products of one small fit leave a CPU's other cores idle."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from typing import Any

import jax

from jlogreg.boundary.precision import call_in
from jlogreg.problem.objective import Problem

_MOST_THREADS = 8
_SHARED_ENTRIES = 2**24  # Of the design and the scores, in all threads together. A larger fit keeps the cores busy.


def thread_count(problem: Problem) -> int:
    # Several devices must all be sent their programs in one order.
    if jax.default_backend() != "cpu" or jax.device_count() > 1:
        return 1
    room = _SHARED_ENTRIES // (problem.design.entries + 16 * problem.targets.size)
    return max(1, min(os.cpu_count() or 1, _MOST_THREADS, room))


def _carried(work: Callable[..., Any], problem: Problem) -> Callable[..., Any]:
    """Let `work` run in another thread as it would in this one. JAX's settings are local to a thread."""
    device = jax.config.jax_default_device  # type: ignore[attr-defined]

    def in_thread(*arguments: Any) -> Any:
        with call_in(problem.dtype), jax.default_device(device):
            return jax.block_until_ready(work(*arguments))

    return in_thread


Map = Callable[[Callable[[Any], Any], Iterable[Any]], Iterator[Any]]


@contextmanager
def side_by_side(problem: Problem, stop: Callable[[], None] | None = None) -> Iterator[Map]:
    """A `map` that works on a few items at a time. No work outlasts the block.

    Work that `stop` can cut short always runs in another thread, so that Ctrl-C reaches this one.
    """
    threads = thread_count(problem)
    if threads == 1 and stop is None:
        yield map
        return
    pool = ThreadPoolExecutor(threads)

    def in_pool(work: Callable[[Any], Any], items: Iterable[Any]) -> Iterator[Any]:
        in_thread, pending = _carried(work, problem), deque[Future[Any]]()
        for item in items:
            pending.append(pool.submit(in_thread, item))
            if len(pending) > threads:
                yield _result(pending.popleft())
        while pending:
            yield _result(pending.popleft())

    try:
        yield in_pool
    finally:
        if stop is not None:
            stop()
        pool.shutdown(cancel_futures=True)


def _result(future: Future[Any]) -> Any:
    while not wait([future], 0.1).done:  # An endless wait is not interrupted on every system.
        pass
    return future.result()
