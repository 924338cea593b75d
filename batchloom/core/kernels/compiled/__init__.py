"""Loops in machine code. Each has a twin in NumPy that gives the same bits, and runs until the loop pays."""

import ctypes
import threading
from collections import Counter
from collections.abc import Callable

import numpy as np

from batchloom.core.kernels.indexing import Values

Argument = Values | int

FLOATS = (np.dtype(np.float32), np.dtype(np.float64))


class Loops:
    """The functions of `loops.py`, as this process has them."""

    def __init__(self, worth_bytes: float = 64 << 20) -> None:
        """`worth_bytes`: the work that a loop's twin must have been given first, so that a small run never compiles."""
        self.worth_bytes = worth_bytes
        self._work: Counter[str] = Counter()
        self._loaded: dict[tuple[str, ...], Callable[..., int] | None] = {}
        self._loading = threading.Lock()

    def pays(self, name: str, work_bytes: int) -> bool:
        self._work[name] += work_bytes
        return self._work[name] >= self.worth_bytes

    def run(self, name: str, *arguments: Argument) -> int | None:
        """What the loop returns, or None where it cannot be had. It gets bare pointers, and checks no bounds."""
        key = name, *[each.dtype.str if isinstance(each, np.ndarray) else "" for each in arguments]
        if key not in self._loaded:
            with self._loading:
                if key not in self._loaded:
                    self._loaded[key] = _load(*key)
        if (loop := self._loaded[key]) is None:
            return None
        return loop(*(address_of(each) if isinstance(each, np.ndarray) else each for each in arguments))


LOOPS = Loops()


def address_of(values: Values) -> int:
    assert values.flags.c_contiguous
    return values.ctypes.data


def _load(name: str, *types: str) -> Callable[..., int] | None:
    try:
        from batchloom.core.kernels.compiled.machine_code import entry_point

        address = entry_point(name, [kind and str(np.dtype(kind)) for kind in types])
    except (ImportError, OSError):  # Numba does not support this NumPy, or the system forbids new machine code
        return None
    # ctypes lets go of the GIL for each call.
    return ctypes.CFUNCTYPE(ctypes.c_int64, *(ctypes.c_void_p if kind else ctypes.c_int64 for kind in types))(address)
