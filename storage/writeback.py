"""Start a file on its way to the disk while other work goes on, so that a later flush has little to wait for."""

import os
import threading
from collections import deque
from contextlib import suppress
from functools import cache
from queue import SimpleQueue

_FILES_KEPT_IN_MEMORY = 256


def start_writeback(path: str) -> None:
    if hasattr(os, "posix_fadvise"):
        _waiting(os.getpid()).put(path)


@cache
def _waiting(process: int) -> SimpleQueue[str]:
    """The request blocks while the disk is busy, so a thread of its own makes it. A forked process needs a new one."""
    paths: SimpleQueue[str] = SimpleQueue()
    threading.Thread(target=_serve, args=(paths,), name="batchloom writeback", daemon=True).start()
    return paths


def _serve(paths: SimpleQueue[str]) -> None:
    started: deque[str] = deque()
    while True:
        started.append(paths.get())
        _advise(started[-1])
        # By now an earlier file is on the disk, and its pages can serve the next ones rather than push the source out.
        if len(started) > _FILES_KEPT_IN_MEMORY:
            _advise(started.popleft())


def _advise(path: str) -> None:
    """Starts the write of changed pages, and frees the others. The flush reports what is wrong with a file."""
    with suppress(OSError), open(path, "rb", buffering=0) as file:
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
