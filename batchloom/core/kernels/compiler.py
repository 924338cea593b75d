"""When the loops of `loops.py` are used. Each has a twin in NumPy or Arrow that gives the same bits."""

from dataclasses import dataclass
from importlib import import_module
from types import ModuleType

FLOATS = ("float32", "float64")
"""The numbers that the loops are compiled for."""

WORK_PER_TEXT = 4  # in bytes: Arrow numbers 8 million texts in the time that loading the compiler takes
_DENSE_DISCOUNT = 32  # NumPy is far nearer to a loop on dense numbers than on texts or sparse rows


@dataclass
class Compiler:
    """Loading Numba takes half a second, so a small run and serving leave all the work to the twins."""

    worth_bytes: float = 32 << 20
    work_bytes: int = 0

    def loops(self, work_bytes: int = 0) -> ModuleType | None:
        """The loops, once this process has had enough work for them, with this much more."""
        self.work_bytes += work_bytes
        return import_module("batchloom.core.kernels.loops") if self.work_bytes >= self.worth_bytes else None

    def expect_numbers(self, size: int) -> None:
        """Count dense numbers beforehand. By the time that enough had been seen, too few might be left."""
        self.work_bytes = max(self.work_bytes, size // _DENSE_DISCOUNT)


COMPILER = Compiler()
