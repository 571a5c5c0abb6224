"""Tracing a user's function, with a message that shows the right form if that fails."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jlogreg._jax.staging import Staged, stage

_FORMS = {
    "loss": "def loss(z, y):  # one row; (z, y, row) with row_data\n        return jnp.logaddexp(0, z) - y * z",
    "link": "def link(z):  # one score\n        return 0.5 + 0.5 * jnp.tanh(z)",
    "penalty": "def penalty(coef):\n        return jnp.sum(coef**2) / 2",
    "prox": "def prox(v, step):\n        return jnp.sign(v) * jnp.maximum(abs(v) - step, 0)",
    "score_term": "def score_term(z):  # the scores of all rows\n        return jnp.mean(z[group]) ** 2",
}


def in_dtype(tree: Any, dtype: Any) -> Any:
    """Give parameters one dtype, so that neither their value nor their spelling compiles a new program."""

    def cast(leaf: Any) -> Any:
        floating = isinstance(leaf, float) or (hasattr(leaf, "dtype") and jnp.issubdtype(leaf.dtype, jnp.floating))
        if not floating:
            return leaf
        # JAX remembers the width that it gave an array, so the user's own must not be the one that it sees.
        return jnp.asarray(leaf, dtype) if isinstance(leaf, jax.core.Tracer) else np.asarray(leaf, dtype).view()

    return jax.tree.map(cast, tree)


def stage_checked(name: str, function: Callable[..., Any], *examples: Any, context: str = "") -> Staged:
    form = f"{context} Write it with jax.numpy, in this form:\n\n    {_FORMS[name]}"
    try:
        # A link stays on the fit, whose leaves a transformation may round to float32.
        staged, result = stage(function, *examples, lift_numbers=name != "link")
    except jax.errors.TracerBoolConversionError as error:
        raise TypeError(
            f"{name} uses a Python `if`, `max` or `min` on its argument: use jnp.where or jnp.maximum.{form}"
        ) from error
    except (jax.errors.TracerArrayConversionError, jax.errors.ConcretizationTypeError) as error:
        raise TypeError(
            f"{name} passes its argument to NumPy, SciPy or `math`, which JAX cannot differentiate.{form}"
        ) from error
    except (TypeError, ValueError, IndexError, AssertionError) as error:
        shapes = ", ".join(str(jax.tree.map(lambda leaf: leaf.shape, example)) for example in examples)
        raise TypeError(f"{name} failed on arguments of shape {shapes}: {error}.{form}") from error
    shape, wanted = (examples[0].shape, "an array like v") if name == "prox" else ((), "one real scalar")
    for part in result if name == "link" else [result]:
        if getattr(part, "shape", None) != shape or not jnp.issubdtype(part.dtype, jnp.floating):
            found = f"{part.dtype} of shape {part.shape}" if hasattr(part, "shape") else type(part).__name__
            raise ValueError(f"{name} must return {wanted}, but it returns {found}.{form}")
    return staged
