"""Start a file on its way to the disk while other work goes on, so that a later flush has little to wait for."""

import os
import threading
from contextlib import suppress
from functools import cache
from queue import SimpleQueue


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
    while True:
        # Only a hint: the flush itself reports what is wrong with a file.
        with suppress(OSError), open(paths.get(), "rb", buffering=0) as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
