"""Compiled calls side by side: the products of one small fit leave a CPU's other cores idle."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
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


def carried(work: Callable[..., Any], problem: Problem) -> Callable[..., Any]:
    """Let `work` run in another thread as it would in this one. JAX's settings are local to a thread."""
    device = jax.config.jax_default_device  # type: ignore[attr-defined]

    def in_thread(*arguments: Any) -> Any:
        with call_in(problem.dtype), jax.default_device(device):
            return jax.block_until_ready(work(*arguments))

    return in_thread


def side_by_side(work: Callable[[Any], Any], items: Iterable[Any], problem: Problem) -> Iterator[Any]:
    """`map(work, items)`, a few at a time."""
    threads = thread_count(problem)
    if threads == 1:
        yield from map(work, items)
        return
    pool, in_thread = ThreadPoolExecutor(threads), carried(work, problem)
    pending: deque[Future[Any]] = deque()
    try:
        for item in items:
            pending.append(pool.submit(in_thread, item))
            if len(pending) > threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
