"""Get a file to the disk while other work goes on, so that no later write or flush has to wait for it."""

import ctypes
import errno
import fcntl
import os
import sys
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache
from queue import SimpleQueue
from typing import BinaryIO

import numpy as np

from batchloom.core.kernels.indexing import Values, aligned_empty
from batchloom.storage.fs.base import Buffer, Purpose

DIRECT_BYTES = 512 << 10  # from this size on, a file of the store goes past the page cache

_ALIGNMENT = 4096
_SYNC_FILE_RANGE_WRITE = 2  # without waiting, which would also take a file's error away from its flush


def write_file(file: BinaryIO, pieces: Sequence[Buffer], purpose: Purpose) -> None:
    """The run will not read the store, whose pages would cost as much as the gathering, and push the cache out."""
    size = sum(map(len, pieces))
    if purpose != "store" or size < DIRECT_BYTES or not hasattr(os, "O_DIRECT"):
        file.writelines(pieces)
        return
    content = aligned_empty((size,), np.uint8, _ALIGNMENT)
    np.concatenate([np.frombuffer(piece, np.uint8) for piece in pieces], out=content)
    file.write(content[_directly(os.writev, file, content) :].data)


def starts_with(file: BinaryIO, pieces: Sequence[Buffer]) -> bool:
    """A large file is read past the page cache, for the same reasons."""
    ends = np.cumsum(list(map(len, pieces)))
    content = aligned_empty((ends[-1],), np.uint8, _ALIGNMENT)
    done = _directly(os.readv, file, content) if len(content) >= DIRECT_BYTES and hasattr(os, "O_DIRECT") else 0
    is_whole = done + os.readv(file.fileno(), [content[done:].data]) == len(content)
    expected = (np.frombuffer(piece, np.uint8) for piece in pieces)
    return is_whole and all(map(np.array_equal, np.split(content, ends), expected))


def _directly(transfer: Callable[[int, list[memoryview]], int], file: BinaryIO, content: Values) -> int:
    """Read or write the whole pages of `content`. Gives their bytes: none where the file system cannot do that."""
    flags = fcntl.fcntl(file, fcntl.F_GETFL)
    try:
        fcntl.fcntl(file, fcntl.F_SETFL, flags | os.O_DIRECT)
        return transfer(file.fileno(), [content[: len(content) - len(content) % _ALIGNMENT].data])
    except OSError as error:
        if error.errno != errno.EINVAL:
            raise
        return 0
    finally:
        fcntl.fcntl(file, fcntl.F_SETFL, flags)


def start_writeback(path: str, purpose: Purpose) -> None:
    if purpose != "scratch" and sys.platform == "linux":
        _waiting(os.getpid()).put(path)


@cache
def _waiting(process: int) -> SimpleQueue[str]:
    """The request blocks while the disk is busy, so a thread of its own makes it. A forked process needs a new one."""
    files: SimpleQueue[str] = SimpleQueue()
    threading.Thread(target=_serve, args=(files,), name="batchloom writeback", daemon=True).start()
    return files


def _serve(files: SimpleQueue[str]) -> None:
    sync_file_range, whole = ctypes.CDLL(None).sync_file_range, (ctypes.c_int64(0), ctypes.c_int64(0))
    while True:
        # The flush itself reports what is wrong with a file.
        with suppress(OSError), open(files.get(), "rb", buffering=0) as file:
            sync_file_range(file.fileno(), *whole, _SYNC_FILE_RANGE_WRITE)
