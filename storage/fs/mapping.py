"""Files mapped into memory, without the crash that touching one brings once it is cut short or its disk fails.

That touch raises SIGBUS. The handler here puts zeros in place of every mapped file, so that the reader goes on, and
then finds that a file's last bytes are not what they were.
"""

import ctypes
import mmap
import os
import signal
import threading
import weakref

import numpy as np

from batchloom.core.kernels.indexing import Values

_MAP_FIXED = 0x10  # on Linux, macOS and the BSDs
_SIGACTION_BYTES = 512  # more than the structure takes anywhere

_LIBC = ctypes.CDLL(None, use_errno=True)
_LIBC.mmap.restype = ctypes.c_ssize_t
_LIBC.mmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int, ctypes.c_int, ctypes.c_int, ctypes.c_int64]
_LIBC.munmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t]


def map_file(path: str) -> Values:
    """Its bytes, read-only, for as long as the array or a view of it lives. Deleting the file does not end them."""
    # Not by Python's mmap, which keeps a descriptor open for each file.
    with open(path, "rb", buffering=0) as file:
        if not (size := os.fstat(file.fileno()).st_size):
            return np.empty(0, np.uint8)
        address = _LIBC.mmap(None, size, mmap.PROT_READ, mmap.MAP_SHARED, file.fileno(), 0)
    if address == -1:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()), path)
    memory = (ctypes.c_ubyte * size).from_address(address)
    _GUARD.add(address, size)
    weakref.finalize(memory, _GUARD.unmap, address, size).atexit = False
    return np.frombuffer(memoryview(memory).toreadonly(), np.uint8)


class _Guard:
    """Handles SIGBUS only while a file is mapped."""

    def __init__(self) -> None:
        self._sizes: dict[int, int] = {}
        self._excused: set[int] = set()
        self._lock = threading.RLock()  # a finalizer may run while it is held
        self._earlier: ctypes.Array[ctypes.c_char] | None = None
        # Python's own handlers run only after the faulting instruction, which would never end.
        self._handler = ctypes.CFUNCTYPE(None, ctypes.c_int)(self._on_bus_error)

    def add(self, address: int, size: int) -> None:
        with self._lock:
            self._sizes[address] = size
            self._excused.clear()
            if self._earlier is None:
                self._earlier = ctypes.create_string_buffer(_SIGACTION_BYTES)
                _LIBC.sigaction(int(signal.SIGBUS), None, self._earlier)
                _LIBC.signal(int(signal.SIGBUS), self._handler)

    def unmap(self, address: int, size: int) -> None:
        with self._lock:
            self._sizes.pop(address, None)
            _LIBC.munmap(address, size)
            if not self._sizes:
                self._step_back()

    def _on_bus_error(self, _: int) -> None:
        with self._lock:
            # Several threads may have touched the file at once. If one faults again, no file of ours is to blame, and
            # the fault comes a third time for the earlier handler.
            if threading.get_ident() in self._excused:
                self._step_back()
            self._excused.add(threading.get_ident())
            while self._sizes:
                flags = mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | _MAP_FIXED
                _LIBC.mmap(*self._sizes.popitem(), mmap.PROT_READ, flags, -1, 0)

    def _step_back(self) -> None:
        earlier, self._earlier = self._earlier, None
        if earlier is not None:
            _LIBC.sigaction(int(signal.SIGBUS), earlier, None)


_GUARD = _Guard()
