"""Results as JSON that points to arrays. Only the types listed here are ever built from a file."""

from dataclasses import fields, is_dataclass, replace
from typing import Any

import jax
import numpy as np
lazy from pandas import Interval

from jlogreg import links, losses
from jlogreg.boundary.assemble import Schema
from jlogreg.boundary.encoding import Column, Encoding
from jlogreg.boundary.labels import Classes, is_interval
from jlogreg.boundary.link import probe, read_link, same_probes
from jlogreg.boundary.precision import call_in
from jlogreg.files.checks import check
from jlogreg.links import Link
from jlogreg.verbs.bootstrap.result import Bootstrap
from jlogreg.verbs.cross_validation.result import CrossValidation
from jlogreg.verbs.inference.comparison import ChiSquared, Span
from jlogreg.verbs.inference.prediction import ProbabilityIntervals, ScoreErrors
from jlogreg.verbs.inference.result import Inference, OddsRatios
from jlogreg.verbs.inference.separation import Separation
from jlogreg.verbs.results.fit import Fit

# These names, and the fields of the types, are the format: changing one needs a new version. A field that
# an earlier one lacks has a default, which says what its files meant.
RESULTS: dict[str, type] = {
    "Fit": Fit,
    "CrossValidation": CrossValidation,
    "Bootstrap": Bootstrap,
    "Inference": Inference,
    "OddsRatios": OddsRatios,
    "ProbabilityIntervals": ProbabilityIntervals,
    "ChiSquared": ChiSquared,
    "Separation": Separation,
}
_TYPES: dict[str, type] = RESULTS | {"Schema": Schema, "Encoding": Encoding, "Column": Column}
_TYPES |= {"ScoreErrors": ScoreErrors, "Span": Span}
_TAGS = {kind: tag for tag, kind in _TYPES.items()}

_CARRIED = [losses.exponential.link, losses.squared_hinge.link]
_LINKS = {link.name: link for link in [*vars(links).values(), *_CARRIED] if isinstance(link, Link)}


class LinkError(Exception):
    """The file is sound, but the link that was handed to `load` does not suit it."""


def to_json(value: Any, arrays: dict[str, np.ndarray]) -> Any:
    """The arrays that it points to are added to `arrays`."""
    if value is None or isinstance(value, str) or type(value) in (bool, int, float):
        return value
    if isinstance(value, np.ndarray) and value.dtype == object and value.size and all(map(is_interval, value.flat)):
        ends = np.array([[label.left, label.right] for label in value])
        return {"intervals": [to_json(ends, arrays), [label.closed for label in value]]}
    if isinstance(value, np.ndarray | np.generic | jax.Array):
        array = np.array(value.tolist()) if value.dtype.kind in "OT" else np.asarray(value)
        if array.dtype.kind not in "biufUS":
            raise TypeError(f"result cannot be saved: it holds values of dtype {array.dtype}. Use numbers or text.")
        arrays[name := f"array_{len(arrays)}"] = array
        return {"scalar" if isinstance(value, np.generic) else "array": name}
    if isinstance(value, Classes):
        return {"classes": to_json(value.array(), arrays)}
    if isinstance(value, Link):
        return {"link": value.name} if value.builtin else {"own_link": to_json(probe(value.log_pair), arrays)}
    if type(value) in _TAGS:
        value = replace(value, link=_shared_link(value)) if isinstance(value, Fit) else value
        names = [field.name for field in fields(value)] if is_dataclass(value) else value._fields
        return {_TAGS[type(value)]: {name: to_json(getattr(value, name), arrays) for name in names}}
    if isinstance(value, tuple):
        return [to_json(item, arrays) for item in value]
    raise TypeError(f"result cannot be saved: it holds {value!r}. Name columns with text or numbers.")


def from_json(node: Any, arrays: dict[str, np.ndarray], link: Any) -> Any:
    """Each array is taken out of `arrays`, so a file cannot multiply its size by pointing to one many times."""
    if isinstance(node, list):
        return tuple(from_json(item, arrays, link) for item in node)
    if not isinstance(node, dict):
        return node
    ((tag, content),) = node.items()
    match tag:
        case "array":
            return arrays.pop(content)
        case "scalar":
            return arrays.pop(content)[()]
        case "intervals":
            ends, closed = from_json(content, arrays, link)
            return np.array([Interval(*pair, side) for pair, side in zip(ends.tolist(), closed, strict=True)], object)
        case "classes":
            labels = from_json(content, arrays, link)
            if labels.ndim != 1 or len(labels) < 2:
                raise ValueError("it has no list of classes")
            return Classes.of(labels)
        case "link":
            if link is not None and not (isinstance(link, Link) and link.builtin and link.name == content):
                raise LinkError(f"The file carries its own link ({content}), so leave out link=.")
            return _LINKS[content]
        case "own_link":
            return _recognised(link, from_json(content, arrays, link))
    value = _TYPES[tag](**{name: from_json(item, arrays, link) for name, item in content.items()})
    check(value)
    return _with_link_in_each(value) if isinstance(value, Fit) else value


def _shared_link(fit: Fit) -> Link:
    """The one link of all its fits."""
    first = jax.tree.map(lambda leaf: np.asarray(leaf)[(0,) * np.ndim(fit.C)], fit.link)
    for every, one in zip(jax.tree.leaves(fit.link), jax.tree.leaves(first), strict=True):
        if not np.array_equal(every, np.broadcast_to(one, np.shape(every)), equal_nan=True):
            raise ValueError("The fits have different links, and load takes only one. Save them one at a time.")
    return first


def _recognised(given: Any, probes: np.ndarray) -> Link:
    if given is None:
        raise LinkError("The model has a link of your own, and a file holds no code: pass it as load(file, link=...).")
    try:
        with call_in() as call:
            link = read_link(given, call.dtype)
    except (TypeError, ValueError) as error:
        raise LinkError(*error.args) from error
    if not same_probes(probe(link.log_pair), probes):
        raise LinkError("link is not the one that the model was fitted with: it gives other probabilities.")
    return link


def _with_link_in_each(fit: Fit) -> Fit:
    return replace(fit, link=jax.tree.map(lambda leaf: np.broadcast_to(leaf, fit.C.shape + np.shape(leaf)), fit.link))
