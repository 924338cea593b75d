"""A text file that has grown takes the parts that are unchanged from the entry of what it was before."""

from contextlib import suppress
from dataclasses import dataclass

from batchloom.core.errors import DamagedError
from batchloom.storage.cache.origins import Origins
from batchloom.storage.fs.base import Folder
from batchloom.storage.groups import Draft, Facts, Group
from batchloom.storage.sources.reader import KnownPart, Part
from batchloom.tasks.context import Setup
from batchloom.tasks.survey import PARSED, Surveyed, key_of


@dataclass(frozen=True)
class Precedent:
    """Where a part may have been parsed already, and how to tell."""

    fingerprint: str | None
    folders: tuple[Folder, ...]

    def copy_to(self, draft: Draft) -> Facts | None:
        """The part's facts, once its arrays are in the draft. They are read, so a damaged one is not carried over."""
        for folder in self.folders if self.fingerprint else ():
            with suppress(DamagedError):
                if (earlier := Group.open(folder)).facts.get("fingerprint") == self.fingerprint:
                    draft.copy(earlier)
                    return earlier.facts
        return None


class Precedents:
    """The entries that this store's earlier runs have made of the files at the same paths."""

    def __init__(self, setup: Setup, wanted: bool) -> None:
        self._setup = setup
        self._keys: dict[str, dict[str, None]] = {}
        origins = Origins(setup.cache, setup.store)
        found = filter(None, map(origins.read, origins.own_names() if wanted else ()))
        for origin in sorted(found, key=lambda origin: -origin.time):
            for each in origin.inputs:
                self._keys.setdefault(each["path"], {})[each["key"]] = None

    def of(self, file: Surveyed, position: int, part: Part) -> Precedent:
        if not isinstance(part, KnownPart):
            return Precedent(None, ())
        keys = [key for key in self._keys.get(file.found.input.name, ()) if key != file.key]
        folders = tuple(self._setup.cache.entry(PARSED, key) / position for key in keys)
        return Precedent(key_of(file.found, part.fingerprint, self._setup.sizes), folders)
