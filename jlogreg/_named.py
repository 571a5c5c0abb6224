"""Options that are given by the name of a feature or a column, in a dict or a pandas object."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jlogreg._terms import Term, as_pytree, has_names, plain_name, static


class Features(NamedTuple):
    """The name of each feature, and that of the column that it came from. An array's are the numbers of its columns."""

    names: Sequence[Hashable]
    columns: Sequence[Hashable]

    def knows(self, key: Hashable) -> bool:
        return key in self.names or key in self.columns

    def entries(self, option: str, given: Mapping[Hashable, Any]) -> list[Any]:
        """Each feature's entry, or else its column's, or else None."""
        known = {*self.names, *self.columns}
        if unknown := [key for key in given if key not in known]:
            cause = (
                "X has no names. Pass a frame as X, or the values alone in the order of its columns."
                if isinstance(self.names, range)
                else f"the features are {list(self.names[:20])}. A reference level is none of them."
            )
            raise ValueError(f"{option} names {unknown[:10]}, but {cause}")
        return [given.get(name, given.get(column)) for name, column in zip(self.names, self.columns, strict=True)]

    def values(self, option: str, given: Any, default: float | None) -> Any:
        """`given` with the features along its last axis. Without a `default`, every feature must be named."""
        if not has_names(given):
            return given
        entries = self.entries(option, as_mapping(option, given))
        lacking = [name for name, entry in zip(self.names, entries, strict=True) if entry is None]
        if lacking and default is None:
            raise ValueError(f"{option} needs an entry for every feature, but lacks {lacking[:10]}.")
        xp = jnp if any(isinstance(entry, jax.core.Tracer) for entry in entries) else np
        return xp.stack(xp.broadcast_arrays(*(xp.asarray(default if e is None else e) for e in entries)), axis=-1)


def as_mapping(option: str, given: Any) -> dict[Hashable, Any]:
    """A dict, a series by its index, or a frame by its columns."""
    pairs = [(plain_name(key), np.asarray(value) if hasattr(value, "iloc") else value) for key, value in given.items()]
    mapping = dict(pairs)
    if len(mapping) < len(pairs):
        keys = [key for key, _ in pairs]
        raise ValueError(f"{option} names {next(key for key in keys if keys.count(key) > 1)!r} twice.")
    return mapping


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class NamedPenalty(Term):
    """A penalty that waits for the names of the features: `build(features, *arguments)`. It adds and scales."""

    arguments: tuple[Any, ...]
    build: Callable[..., Any] = static(None)

    def on(self, features: Features) -> Any:
        return self.build(features, *(a.on(features) if isinstance(a, NamedPenalty) else a for a in self.arguments))

    def __call__(self, *_: Any) -> Any:
        raise TypeError("A penalty with options by name knows their order only inside a fit. To call it, give arrays.")

    def __add__(self, other: Any) -> NamedPenalty:
        return NamedPenalty((self, as_pytree(other)), _sum) if callable(other) else NotImplemented

    def __mul__(self, factor: Any) -> NamedPenalty:
        return NamedPenalty((self, factor), _product)


def _sum(features: Features, first: Any, second: Any) -> Any:
    return first + second


def _product(features: Features, penalty: Any, factor: Any) -> Any:
    return penalty * factor
