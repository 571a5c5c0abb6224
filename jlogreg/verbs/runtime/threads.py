"""Compiled calls side by side: the products of one small fit leave a CPU's other cores idle.

How the work is cut into calls depends only on its shapes, so the number of threads changes no result.
"""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from threading import Event
from typing import Any

import jax

from jlogreg.boundary.precision import call_in
from jlogreg.solvers.batching.blocks import Report, silent
from jlogreg.solvers.strategy import Strategy

Map = Callable[[Callable[[Any], Any], Iterable[Any]], Iterator[Any]]


@contextmanager
def side_by_side(strategy: Strategy, dtype: Any, report: Report = silent) -> Iterator[tuple[Map, Report]]:
    """A `map` that works on a few items at a time, and the `report` for their solvers.

    No work outlasts the block: once it is left, as on Ctrl-C, that report raises.
    """
    # Several devices must all be sent their programs in one order.
    threads = min(os.cpu_count() or 1, strategy.most_threads) if jax.device_count() == 1 else 1
    if threads == 1:
        yield map, report
        return
    pool, left, device = ThreadPoolExecutor(threads), Event(), jax.config.jax_default_device  # type: ignore[attr-defined]

    def report_or_stop(fits: int) -> None:
        if left.is_set():
            raise CancelledError
        report(fits)

    def in_thread(work: Callable[[Any], Any], item: Any) -> Any:
        with call_in(dtype), jax.default_device(device):  # JAX's settings are local to a thread.
            return jax.block_until_ready(work(item))

    def in_pool(work: Callable[[Any], Any], items: Iterable[Any]) -> Iterator[Any]:
        pending = deque[Future[Any]]()
        for item in items:
            pending.append(pool.submit(in_thread, work, item))
            if len(pending) > threads:
                yield _result(pending.popleft())
        while pending:
            yield _result(pending.popleft())

    try:
        yield in_pool, report_or_stop
    finally:
        left.set()
        pool.shutdown(cancel_futures=True)


def _result(future: Future[Any]) -> Any:
    while not wait([future], 0.1).done:  # An endless wait is not interrupted on every system.
        pass
    return future.result()
