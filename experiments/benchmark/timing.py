"""One way to time everything."""

import time
from collections.abc import Callable
from statistics import median
from typing import Any


def once(work: Callable[[], Any]) -> tuple[float, Any]:
    start = time.perf_counter()
    result = work()
    return time.perf_counter() - start, result


def repeats_for(seconds: float) -> int:
    """Enough runs to fill about a second, and at least three."""
    return int(min(max(1 / seconds, 3), 200))


def warm(work: Callable[[], Any]) -> float:
    return median(once(work)[0] for _ in range(repeats_for(once(work)[0])))
