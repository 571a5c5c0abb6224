"""Warnings that point at the user's own line."""

import inspect
import traceback
import warnings


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    modules = (frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_stack(inspect.currentframe()))
    level = next((depth for depth, name in enumerate(modules, 1) if not name.startswith("jlogreg.")), 2)
    warnings.warn(message, category, stacklevel=level)
