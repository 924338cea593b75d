"""When the loops of `loops.py` are used. Each has a twin in NumPy or Arrow that gives the same bits."""

from dataclasses import dataclass


@dataclass
class Compiler:
    """Loading Numba takes half a second, so a small run and serving leave all the work to the twins."""

    worth_bytes: float = 32 << 20
    work_bytes: int = 0

    def pays(self, work_bytes: int) -> bool:
        """Whether this process has by now had enough work for a loop, with this much more."""
        self.work_bytes += work_bytes
        return self.work_bytes >= self.worth_bytes


COMPILER = Compiler()
