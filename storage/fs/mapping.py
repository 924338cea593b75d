"""batchloom's own files, mapped into memory.

Never map a user's file. Saving it again cuts it short, and touching a mapping past its file's end kills the process.
batchloom replaces its own files by a rename, which leaves a mapping as it was.
"""

import ctypes
import mmap
import os
import weakref

import numpy as np

from batchloom.core.kernels.indexing import Values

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
    weakref.finalize(memory, _LIBC.munmap, address, size).atexit = False
    return np.frombuffer(memoryview(memory).toreadonly(), np.uint8)
