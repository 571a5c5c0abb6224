"""Progress bars for long work."""

import threading
from collections.abc import Iterator
from typing import Any

lazy from tqdm import tqdm

_QUIET_SECONDS = 2.0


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


class Progress:
    """A solver's `Report`, as a bar of its fits, or of its steps if there is only one fit."""

    def __init__(self, fits: int, steps_per_test: int, show: bool) -> None:
        self.fits, self.steps_per_test, self.show = fits, steps_per_test, show
        self.bar: Any = None
        self.started, self.lock = False, threading.Lock()

    def __call__(self, fits: int) -> None:
        with self.lock:
            if self.started and self.bar is None:  # The first iteration was mostly compilation.
                self.bar = _bar(self.fits, 0, "Fits", self.show) if self.fits > 1 else _bar(None, 0, "Steps", self.show)
            if self.bar is not None:  # A working set may solve a C more than once.
                self.bar.update(min(fits, self.fits - self.bar.n) if self.fits > 1 else self.steps_per_test)
            self.started = True

    def close(self) -> None:
        if self.bar is not None:
            self.bar.close()


def _bar(total: int | None, done: int, description: str, show: bool) -> Any:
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
