"""`save` and `load`."""

import json
from typing import Any

import numpy as np

from jlogreg.boundary.arrays import traced
from jlogreg.files.archive import read_arrays, write_arrays
from jlogreg.files.records import RESULTS, LinkError, from_json, to_json

__all__ = ["load", "save"]


def save(result: Any, file: Any) -> None:
    """Write the result of any verb as one `.npz` file, with its labels, names, levels and link, and without pickle.

    `file` is a path, used as given and replaced atomically, or an open binary file.

    >>> import io, jlogreg as jl
    >>> stream = io.BytesIO()
    >>> save(jl.fit([[0.0], [1.0], [2.0], [3.0]], ["no", "no", "yes", "yes"]), stream)
    >>> load(io.BytesIO(stream.getvalue())).predict([[2.5]]).tolist()
    ['yes']
    """
    if type(result) not in RESULTS.values():
        raise TypeError(f"result must be one of {', '.join(RESULTS)}, but it is {type(result).__name__}.")
    if traced(result):
        raise TypeError("result is traced: return it from jit, grad or vmap, and save it outside.")
    arrays: dict[str, np.ndarray] = {}
    contents = json.dumps(to_json(result, arrays))
    write_arrays({"contents": np.array(contents.encode()), **arrays}, file)


def load(file: Any, *, link: Any = None) -> Any:
    """Read what `save` wrote. It runs no code from the file, and raises `ValueError` if that is foreign or damaged.

    A file cannot hold a function, so a link of your own must be given again as `link`. Another one is refused.
    """
    arrays = read_arrays(file)
    try:
        result = from_json(json.loads(arrays.pop("contents").item()), arrays, link)
    except LinkError as error:
        raise ValueError(*error.args) from None
    except (ValueError, TypeError, LookupError, AttributeError, RecursionError) as error:
        raise ValueError(f"file is damaged, or was altered after jl.save wrote it: {error!r}.") from error
    if type(result) not in RESULTS.values():
        raise ValueError("file is damaged: it holds no result.")
    return result
