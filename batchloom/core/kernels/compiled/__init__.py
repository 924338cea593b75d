"""Loops in machine code. Each has a twin in NumPy that gives the same bits, and runs until the loop pays."""

import ctypes
import math
import threading
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

Argument = NDArray[Any] | int

FLOATS = (np.dtype(np.float32), np.dtype(np.float64))
TEXTS_AT_ONCE = 128
SHORT_PLAIN = 15  # characters of a number: a float64 gives back so many digits
LONG_PLAIN = 24  # characters, which leave no more decimals than an exact power of ten has zeros
PLAIN_DIGITS = 17  # of a long one, without the zeros before them
DIGIT_BITS = 11  # a pass of a sort writes to as many places as the CPU's cache can hold

_allowed = ContextVar("loops allowed", default=False)


@contextmanager
def loops_allowed() -> Iterator[None]:
    """Around the tasks of a run. Serving shares their code, and must never wait for a compiler."""
    token = _allowed.set(True)
    try:
        yield
    finally:
        _allowed.reset(token)


class Loops:
    """The functions of `loops.py` and `text_loops.py`, as this process has them."""

    def __init__(self, worth_bytes: float = 64 << 20) -> None:
        """`worth_bytes`: the work that a loop's twin must have been given first, so that a small run never compiles."""
        self.worth_bytes = worth_bytes
        self._work: Counter[str] = Counter()
        self._loaded: dict[tuple[str, ...], Callable[..., int] | None] = {}
        self._loading = threading.Lock()

    def pays(self, name: str, work_bytes: int) -> bool:
        self._work[name] += work_bytes
        return _allowed.get() and self._work[name] >= self.worth_bytes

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


def address_of(values: NDArray[Any]) -> int:
    assert values.flags.c_contiguous
    return values.ctypes.data


def aligned_empty(shape: tuple[int, ...], dtype: DTypeLike, alignment: int) -> NDArray[Any]:
    size = math.prod(shape) * np.dtype(dtype).itemsize
    room = np.empty(size + alignment, np.uint8)
    return room[-address_of(room) % alignment :][:size].view(dtype).reshape(shape)


def _load(name: str, *types: str) -> Callable[..., int] | None:
    try:
        from batchloom.core.kernels.compiled.machine_code import entry_point

        address = entry_point(name, [kind and str(np.dtype(kind)) for kind in types])
    except (ImportError, OSError):  # Numba does not support this NumPy, or the system forbids new machine code
        return None
    # ctypes lets go of the GIL for each call.
    return ctypes.CFUNCTYPE(ctypes.c_int64, *(ctypes.c_void_p if kind else ctypes.c_int64 for kind in types))(address)
