"""Start a file on its way to the disk while other work goes on, so that no later write or flush has to wait for it."""

import ctypes
import os
import sys
import threading
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from queue import SimpleQueue

from batchloom.storage.fs.base import Purpose

_STORE_FILES_KEPT_IN_MEMORY = 256
_SYNC_FILE_RANGE_WRITE = 2  # without waiting, which would also take a file's error away from its flush


def start_writeback(path: str, purpose: Purpose) -> None:
    if purpose != "scratch" and sys.platform == "linux":
        _waiting(os.getpid()).put((path, purpose))


@cache
def _waiting(process: int) -> SimpleQueue[tuple[str, Purpose]]:
    """The request blocks while the disk is busy, so a thread of its own makes it. A forked process needs a new one."""
    files: SimpleQueue[tuple[str, Purpose]] = SimpleQueue()
    threading.Thread(target=_serve, args=(files,), name="batchloom writeback", daemon=True).start()
    return files


def _serve(files: SimpleQueue[tuple[str, Purpose]]) -> None:
    sync_file_range, whole = ctypes.CDLL(None).sync_file_range, (ctypes.c_int64(0), ctypes.c_int64(0))
    in_memory: deque[str] = deque()
    while True:
        path, purpose = files.get()
        _hint(path, lambda file: sync_file_range(file, *whole, _SYNC_FILE_RANGE_WRITE))
        if purpose == "store":
            in_memory.append(path)
        # By now an earlier file is on the disk, and its pages can serve the next ones rather than push the cache out.
        if len(in_memory) > _STORE_FILES_KEPT_IN_MEMORY:
            _hint(in_memory.popleft(), lambda file: os.posix_fadvise(file, 0, 0, os.POSIX_FADV_DONTNEED))


def _hint(path: str, request: Callable[[int], object]) -> None:
    """The flush itself reports what is wrong with a file."""
    with suppress(OSError), open(path, "rb", buffering=0) as file:
        request(file.fileno())
