"""Small results that a run leaves in the cache for the next, so that a night computes only what its new rows change."""

from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property

from batchloom.core.errors import DamagedError
from batchloom.core.kernels.indexing import Values
from batchloom.storage.cache import find_or_build
from batchloom.storage.fs.base import Folder
from batchloom.storage.groups import Draft, Facts, Group, digest


@dataclass
class Memo:
    """It only saves time: one that is absent, damaged or made by other code recalls nothing."""

    earlier: Folder | None
    code: str
    """Stands for the code that computes the results."""
    _kept: dict[str, Values] = field(default_factory=dict)

    def recall(self, key: object) -> dict[str, Values]:
        """The arrays that the last version's run kept under this key."""
        with suppress(DamagedError):
            return self._earlier.read_group(digest([self.code, key])) if self._earlier else {}
        return {}

    def keep(self, key: object, **arrays: Values) -> None:
        self._kept |= {f"{digest([self.code, key])}/{name}": values for name, values in arrays.items()}

    @property
    def size(self) -> int:
        """The bytes that it holds until it is saved."""
        return sum(values.nbytes for values in self._kept.values())

    def save(self, folder: Folder) -> None:
        draft = Draft(folder)

        def build() -> Facts:
            draft.pack(0, self._kept)
            return {}

        if self._kept:
            find_or_build(draft, build, force=True)

    @cached_property
    def _earlier(self) -> Group | None:
        return Group.find(self.earlier) if self.earlier else None
