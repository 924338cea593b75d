"""The cache's layout: an entry for each stage and key, and room for work in progress."""

import secrets
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass

from batchloom.storage.folders import Folder
from batchloom.storage.groups import Draft, Facts, Group

# The signature is the one by which backup tools know a cache: https://bford.info/cachedir/
_MARKS = {"CACHEDIR.TAG": b"Signature: 8a477f597d28d172789f06886806bc55\n# batchloom's cache\n", ".gitignore": b"*\n"}


@dataclass(frozen=True)
class Cache:
    folder: Folder

    def claim(self) -> None:
        """Keep a new cache out of git and backups. A folder with a user's files in it is left unmarked."""
        if set(self.folder.children()) <= {"data"}:
            for name, content in _MARKS.items():
                self.folder.write(name, content)

    def entry(self, kind: str, key: str) -> Folder:
        return self.folder / kind / key

    @contextmanager
    def scratch(self, key: str) -> Iterator[Folder]:
        """Room that is gone afterwards. What a killed run left under the same key goes with it."""
        parent = self.entry("scratch", key)
        try:
            yield parent / secrets.token_hex(4)
        finally:
            with suppress(OSError):
                parent.remove()


def find_or_build(draft: Draft, build: Callable[[], Facts], force: bool = False) -> tuple[Group, bool]:
    """The draft's group, and whether it had to be built. Of two runs that want it at once, one waits for the other."""
    if not force and (group := Group.find(draft.folder)):
        return group, False
    with draft.folder.locked():
        if not force and (group := Group.find(draft.folder)):
            return group, False
        return draft.seal(build()), True
