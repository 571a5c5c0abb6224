"""What a compiled program depends on, as a name that is the same in every process."""

import hashlib
import io
import os
import pickle
import platform
import re
import sys
from functools import cache
from pathlib import Path
from types import FunctionType
from typing import Any

import jax
import jaxlib
import numpy as np

from jlogreg._jax.staging import Staged

_TRUSTED = {"jlogreg", "jax", "jaxlib", "numpy", "builtins", "copyreg"}
_NO_EFFECT = re.compile(r"log_|logging|explain|traceback|dump|cache|transfer_guard")
# Every other setting counts, including those that a later JAX adds.
_SETTINGS = sorted(name for name in jax.config.values if not _NO_EFFECT.search(name))


def _source() -> bytes:
    digest = hashlib.sha256()
    for path in sorted(Path(__file__).parent.parent.rglob("*.py")):
        digest.update(hashlib.sha256(path.read_bytes()).digest())
    return digest.digest()


_SOURCE = _source()  # Read on import, since an upgrade may replace the files under a running process.
_HAS_SOURCE = Path(__file__).suffix == ".py" and Path(__file__).is_file()


def settings() -> tuple[Any, ...]:
    """JAX's, as this thread sees them."""
    return tuple(map(jax.config.values.__getitem__, _SETTINGS))


def key_of(*parts: Any) -> str | None:
    """None if the parts hold any of a user's code. That could change unseen, and may contain their data."""
    if not _HAS_SOURCE:
        return None
    content = io.BytesIO()
    pickler = _LibraryPickler(content)
    pickler.fast = True  # Otherwise the bytes depend on which equal objects are the same one.
    try:
        pickler.dump(parts)
    except pickle.PicklingError, TypeError, AttributeError, ValueError, KeyError:  # The last masks a deep one.
        return None
    return hashlib.sha256(_SOURCE + _machine() + repr(settings()).encode() + content.getvalue()).hexdigest()


class _LibraryPickler(pickle.Pickler):
    def reducer_override(self, item: Any) -> Any:
        """Functions and classes are pickled by name, which says what they are only if they are a library's."""
        foreign = isinstance(item, type | FunctionType) and item.__module__.partition(".")[0] not in _TRUSTED
        if foreign or item is Staged:
            raise pickle.PicklingError
        return NotImplemented


@cache
def _machine() -> bytes:
    device, info = jax.devices()[0], Path("/proc/cpuinfo")
    versions = sys.version, jax.__version__, jaxlib.__version__, np.__version__, device.client.platform_version
    # Machines that share a home folder may differ in their instructions. Without a list of those, go by the name.
    wanted = r"^(?:model name|flags|Features|CPU part|CPU implementer)\s*:.*"
    processor = sorted({*re.findall(wanted, info.read_text(), re.MULTILINE)}) if os.access(info, os.R_OK) else []
    cores = os.cpu_count(), len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else None
    flags = sorted(item for item in os.environ.items() if re.match(r"(XLA|LIBTPU|TF_XLA|PJRT)_|NPROC$", item[0]))
    return repr((versions, device.device_kind, platform.machine(), processor or platform.node(), cores, flags)).encode()
