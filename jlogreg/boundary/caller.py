"""Warnings that point at the user's own line."""

import inspect
import traceback
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

_substitutes: ContextVar[Any] = ContextVar("substitutes", default=None)


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    if (category := (_substitutes.get() or {}).get(category, category)) is None:
        return
    modules = (frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_stack(inspect.currentframe()))
    level = next((depth for depth, name in enumerate(modules, 1) if not name.startswith("jlogreg.")), 2)
    warnings.warn(message, category, stacklevel=level)


@contextmanager
def warning_as(substitutes: Mapping[type[Warning], type[Warning] | None]) -> Iterator[None]:
    """Give warnings another category, or with None leave them out. Unlike a filter, it is local to a thread."""
    token = _substitutes.set(substitutes)
    try:
        yield
    finally:
        _substitutes.reset(token)
