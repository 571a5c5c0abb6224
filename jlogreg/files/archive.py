"""Named arrays in one `.npz` file: written atomically, and read without trusting anything that the file claims."""

import io
import math
import os
import secrets
import shutil
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import IO, Any

import numpy as np

VERSION = 3
_MARK = "jlogreg"


def write_arrays(arrays: Mapping[str, np.ndarray], file: Any) -> None:
    """A reader sees the old file or the whole new one, whatever happens meanwhile."""
    entries: dict[str, Any] = {"format": np.array(_MARK), "version": np.array(VERSION), **arrays}
    if hasattr(file, "write"):
        np.savez(whole := io.BytesIO(), **entries)  # The stream need not be able to seek.
        file.write(whole.getbuffer())
        return
    target = _path(file).resolve()
    if target.exists() and not target.is_file():
        raise ValueError(f"file must name a regular file, but {str(file)!r} is a directory or a device.")
    if not target.parent.is_dir():
        raise FileNotFoundError(f"Cannot save {str(file)!r}: its directory does not exist.")
    draft = target.with_name(f".jlogreg-{secrets.token_hex(8)}.tmp")
    try:
        with open(draft, "xb") as stream:
            if target.exists():
                shutil.copymode(target, draft)
            np.savez(stream, **entries)
            stream.flush()
            os.fsync(stream.fileno())
        os.replace(draft, target)
    finally:
        draft.unlink(missing_ok=True)


def read_arrays(file: Any) -> dict[str, np.ndarray]:
    if not hasattr(file, "read"):
        with open(_path(file), "rb") as stream:
            return read_arrays(stream)
    if not (hasattr(file, "seekable") and file.seekable()):
        file = io.BytesIO(file.read())
    start = file.read(2)
    if not b"PK".startswith(start):
        raise ValueError("file is not a jlogreg file: it is no .npz archive. Write one with jl.save.")
    try:
        return _read_archive(file, file.seek(0, os.SEEK_END))
    except _Refusal as refusal:
        raise ValueError(*refusal.args) from None
    except Exception as error:  # Neither zipfile nor NumPy limits what it raises on bad bytes.
        raise ValueError(f"file is truncated or damaged: {error}") from error


class _Refusal(Exception):
    """The archive is sound, but is not one that can be read here."""


def _path(file: Any) -> Path:
    if not isinstance(file, str | os.PathLike):
        raise TypeError(f"file must be a path or an open binary file, but it is {type(file).__name__}.")
    return Path(file).expanduser()


def _read_archive(stream: IO[bytes], size: int) -> dict[str, np.ndarray]:
    with zipfile.ZipFile(stream) as archive:
        members = {member.filename.removesuffix(".npy"): member for member in archive.infolist()}
        foreign = _Refusal("file is not a jlogreg file: it is an archive that jl.save did not write.")
        if not {"format", "version"} <= members.keys():
            raise foreign
        # With nothing compressed or overlapping, the arrays take no more memory than the file has bytes.
        if any(member.compress_type != zipfile.ZIP_STORED for member in members.values()):
            raise _Refusal("file is not a jlogreg file, or is a newer or altered one: its entries are compressed.")
        if sum(max(member.file_size, member.compress_size) for member in members.values()) > size:
            raise ValueError("its entries claim more bytes than it has.")
        mark, version = (_read_array(archive.read(members.pop(name))) for name in ("format", "version"))
        if mark.ndim or mark.item() != _MARK or version.ndim or version.dtype.kind not in "iu" or version < 1:
            raise foreign
        if version > VERSION:
            raise _Refusal(f"file is of version {version}, newer than this jlogreg reads ({VERSION}). Upgrade jlogreg.")
        return {name: _read_array(archive.read(member)) for name, member in members.items()}


def _read_array(data: bytes) -> np.ndarray:
    """`numpy.load` would first allocate whatever shape the header names."""
    stream = io.BytesIO(data)
    np.lib.format.read_magic(stream)
    shape, fortran, dtype = np.lib.format.read_array_header_1_0(stream)
    if dtype.kind not in "biufUS" or math.prod(shape) * dtype.itemsize != len(data) - stream.tell():
        raise ValueError(f"an entry does not hold the plain {dtype} of shape {shape} that it names.")
    flat = np.frombuffer(data, dtype, offset=stream.tell())
    return flat.astype(dtype.newbyteorder("=")).reshape(shape, order="F" if fortran else "C")
