"""A folder of compiled programs that only its user can write to. Loading one runs it, so nothing else is ever read.

Any failure here costs a compilation and nothing else.
"""

import hashlib
import os
import re
import secrets
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress

lazy import platformdirs

VARIABLE = "JLOGREG_CACHE"
MOST_BYTES = 2**29
_OURS = re.compile(r"[0-9a-f]{64}\.(program|[0-9a-f]{16})")  # The folder may hold other files, which are left alone.
_DIGEST_BYTES = 32


def location() -> str | None:
    """None if the store is off, or if the system has no owners of files to check."""
    given = os.environ.get(VARIABLE, "")
    if given.lower() in ("off", "0") or not hasattr(os, "geteuid"):
        return None
    return os.path.expanduser(given) or platformdirs.user_cache_dir("jlogreg")


def read(key: str) -> bytes | None:
    with suppress(OSError), _folder() as folder:
        # Without O_NONBLOCK, opening a pipe would wait for ever.
        descriptor = os.open(f"{key}.program", os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=folder)
        try:
            found = os.fstat(descriptor)
            if not (_is_private(found) and stat.S_ISREG(found.st_mode) and found.st_size <= MOST_BYTES):
                return None
            content = os.read(descriptor, found.st_size)
            with suppress(OSError):
                os.utime(descriptor)  # The least recently used go first.
        finally:
            os.close(descriptor)
        if content[:_DIGEST_BYTES] == _digest(key, content[_DIGEST_BYTES:]):
            return content[_DIGEST_BYTES:]
    return None


def write(key: str, payload: bytes) -> None:
    """Atomically, so that other processes see all of it or none."""
    with suppress(OSError), _folder() as folder:
        partial = f"{key}.{secrets.token_hex(8)}"
        try:
            with open(os.open(partial, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=folder), "wb") as file:
                file.write(_digest(key, payload) + payload)
            os.replace(partial, f"{key}.program", src_dir_fd=folder, dst_dir_fd=folder)
        finally:
            with suppress(FileNotFoundError):
                os.unlink(partial, dir_fd=folder)
        _trim(folder)


@contextmanager
def _folder() -> Iterator[int]:
    """Files are opened through this descriptor, so the folder cannot be swapped once it has been checked."""
    if (path := location()) is None:
        raise PermissionError
    os.makedirs(path, 0o700, exist_ok=True)
    descriptor = os.open(path, os.O_RDONLY | os.O_DIRECTORY)
    try:
        if not _is_private(os.fstat(descriptor)):
            raise PermissionError
        yield descriptor
    finally:
        os.close(descriptor)


def _is_private(found: os.stat_result) -> bool:
    return found.st_uid == os.geteuid() and not found.st_mode & (stat.S_IWGRP | stat.S_IWOTH)


def _digest(key: str, payload: bytes) -> bytes:
    """It covers the key, so an entry under another's name is refused like a damaged one."""
    return hashlib.sha256(key.encode() + payload).digest()


def _trim(folder: int) -> None:
    entries = []
    for name in filter(_OURS.fullmatch, os.listdir(folder)):
        with suppress(FileNotFoundError):  # Another process may be trimming too.
            found = os.stat(name, dir_fd=folder, follow_symlinks=False)
            entries.append((found.st_mtime_ns, found.st_size, name))
    total = 0
    for _, size, name in sorted(entries, reverse=True):
        total += size
        if total > MOST_BYTES:
            with suppress(FileNotFoundError):
                os.unlink(name, dir_fd=folder)
