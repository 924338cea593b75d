"""An array in a temporary file, of which one user's processes on a machine share one copy.

The file has no name, so nothing can cut it short, and it goes with the last process that maps it, also after a kill.
Linux shows it among that process's open files, where the others find it. It ends in its key once it is complete.
"""

import fcntl
import glob
import hashlib
import math
import mmap
import os
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np

from batchloom.core.kernels.indexing import Values

_SHARE_OF_THE_FREE_DISK = 2


def shared_copy(
    name: str, shape: tuple[int, ...], dtype: np.dtype[Any], fill: Callable[[Values], None]
) -> Values | None:
    """None where there is no room. Arrays of one `name` have the same values."""
    key = hashlib.sha256(f"{os.getuid()} {name} {shape} {dtype}".encode()).digest()
    size = math.prod(shape) * dtype.itemsize + len(key)
    with _one_at_a_time(key):
        if memory := _found(key, size):
            return np.ndarray(shape, dtype, memory)
        if not (memory := _made(size)):
            return None
        fill(rows := np.ndarray(shape, dtype, memory))
        memory[-len(key) :] = key
        return rows


@contextmanager
def _one_at_a_time(key: bytes) -> Iterator[None]:
    """Without the lock, the worst that happens is a second copy."""
    path, descriptor = os.path.join(tempfile.gettempdir(), f"batchloom-{key.hex()}.lock"), None
    with suppress(OSError):
        descriptor = os.open(path, os.O_CREAT | os.O_RDWR | os.O_NOFOLLOW, 0o600)
        if os.fstat(descriptor).st_uid == os.getuid():
            fcntl.flock(descriptor, fcntl.LOCK_EX)
    try:
        yield
    finally:
        if descriptor is not None:
            with suppress(OSError):
                fcntl.flock(descriptor, fcntl.LOCK_UN)  # closing is not enough, if a worker was forked meanwhile
                os.unlink(path)
            os.close(descriptor)


def _found(key: bytes, size: int) -> mmap.mmap | None:
    folder = os.path.realpath(tempfile.gettempdir())
    for path in glob.iglob("/proc/[0-9]*/fd/*"):
        with suppress(OSError, ValueError):
            if os.path.dirname(os.readlink(path)) != folder:
                continue
            facts = os.stat(path)
            if (facts.st_uid, facts.st_nlink, facts.st_size) == (os.getuid(), 0, size):
                with open(path, "rb") as file:
                    memory = mmap.mmap(file.fileno(), size, access=mmap.ACCESS_READ)
                if memory[-len(key) :] == key:
                    return memory
    return None


def _made(size: int) -> mmap.mmap | None:
    with suppress(OSError), tempfile.TemporaryFile() as file:
        if _SHARE_OF_THE_FREE_DISK * size <= shutil.disk_usage(tempfile.gettempdir()).free:
            file.truncate(size)
            # Writing to a page for which the disk has no room would kill the process.
            if hasattr(os, "posix_fallocate"):
                os.posix_fallocate(file.fileno(), 0, size)
            return mmap.mmap(file.fileno(), size)
    return None
