"""A user's link, frozen as it was in fitting, since a fit goes on to predict with it."""

import pickle
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jlogreg import links
from jlogreg._compiled.cache import compiled
from jlogreg._jax.staging import Staged
from jlogreg._terms import static
from jlogreg.boundary.arrays import traced
from jlogreg.boundary.tracing import in_dtype, stage_checked
from jlogreg.links import Link, LogPair

_PROBES = (-9.0, -4.0, -2.0, -0.9, -0.3, 0.0, 0.1, 0.45, 0.8, 1.5, 3.0, 7.0)


def read_link(given: Any, dtype: Any) -> Link:
    link = links.from_probability(given)
    if link.builtin:
        return link
    versions = {np.dtype(dtype).name: _stage(link.log_pair, dtype)}
    if dtype == np.float64 and not traced(versions):
        versions["float32"] = _stage(link.log_pair, np.float32)  # The fit may later predict under the user's `jit`.
    return replace(link, log_pair=_Frozen(versions, _Source(jax.tree.structure(link.log_pair))))


def probe(log_pair: Callable[[Any], LogPair]) -> np.ndarray:
    """A link's probabilities at a few scores, by which it can be recognised later."""
    with jax.enable_x64(True):
        return np.asarray(_probe(log_pair))


def same_probes(found: np.ndarray, expected: np.ndarray) -> bool:
    """Equal but for rounding, which may be that of float32."""
    return found.shape == expected.shape and np.allclose(found, expected, rtol=1e-5, atol=1e-6, equal_nan=True)


@compiled
def _probe(log_pair: Callable[[Any], LogPair]) -> jax.Array:
    return jnp.exp(jax.vmap(lambda z: log_pair(z)[0])(jnp.array(_PROBES)))


@dataclass(frozen=True)
class _Source:
    """The function without its parameters. All compare equal, so that a fresh lambda compiles nothing."""

    structure: Any = field(compare=False)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class _Frozen:
    versions: dict[str, Staged]  # By the name of their dtype.
    source: _Source = static(None)

    def __call__(self, z: jax.Array) -> LogPair:
        dtype = z.dtype.name if z.dtype.name in self.versions else min(self.versions)
        log_p, log_q = self.versions[dtype](z.astype(dtype))
        return log_p.astype(z.dtype), log_q.astype(z.dtype)

    def __deepcopy__(self, memo: Any) -> _Frozen:
        return jax.tree.map(np.array, self)

    def __reduce__(self) -> tuple[Any, ...]:
        """A traced program cannot be pickled. So the function is, to be traced again and then recognised."""
        first = self.first_of_batch()
        function = jax.tree.unflatten(self.source.structure, first.versions[max(self.versions)].parameters)
        leaves = {name: list(map(np.asarray, jax.tree.leaves(staged))) for name, staged in self.versions.items()}
        state = function, leaves, probe(first)
        _thaw(*state)  # Better to fail now than when the file is needed.
        return _thaw, state

    def first_of_batch(self) -> _Frozen:
        def of(staged: Staged) -> Staged:
            leaves, structure = jax.tree.flatten(staged)
            inputs = staged.program.jaxpr.invars[:-1]
            extra = [np.ndim(leaf) - given.aval.ndim for leaf, given in zip(leaves, inputs, strict=True)]
            return jax.tree.unflatten(structure, [np.asarray(x)[(0,) * n] for x, n in zip(leaves, extra, strict=True)])

        return replace(self, versions={name: of(staged) for name, staged in self.versions.items()})


def _stage(log_pair: Callable[[Any], LogPair], dtype: Any) -> Staged:
    with jax.enable_x64(dtype == np.float64):
        return stage_checked("link", in_dtype(log_pair, dtype), jax.ShapeDtypeStruct((), dtype))


def _thaw(function: Callable[[Any], LogPair], leaves: dict[str, list[np.ndarray]], probes: np.ndarray) -> _Frozen:
    changed = pickle.PickleError("The link function, or a variable that it reads, has changed since the fit.")
    versions = {}
    for name, kept in leaves.items():
        fresh, structure = jax.tree.flatten(_stage(function, np.dtype(name)))
        if len(fresh) != len(kept) or any(
            np.shape(new) != old.shape[old.ndim - np.ndim(new) :] for new, old in zip(fresh, kept, strict=True)
        ):
            raise changed
        versions[name] = jax.tree.unflatten(structure, kept)
    frozen = _Frozen(versions, _Source(jax.tree.structure(function)))
    if not same_probes(probe(frozen.first_of_batch()), probes):
        raise changed
    return frozen
