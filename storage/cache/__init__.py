"""The cache's layout: an entry for each stage and key, and room for work in progress."""

import json
import os
import re
import secrets
import time
from collections.abc import Callable, Iterable, Iterator, Set
from contextlib import contextmanager, suppress
from dataclasses import dataclass

from batchloom.storage.fs.base import UNFINISHED, Folder
from batchloom.storage.fs.local import LocalFolder
from batchloom.storage.groups import METADATA, Draft, Facts, Group
from batchloom.storage.removal import remove_groups, remove_where

# The kinds of entry besides the stages' results.
FINGERPRINTS, MEMOS, ORIGINS, SCRATCH, SPOOLED = "fingerprints", "memos", "origins", "scratch", "data"

_KEY = re.compile(r"[0-9a-f]{32}")
_SPOOLED_FILE = re.compile(rf"[0-9a-f]{{32}}-\d+\.(npz|parquet)(\.[0-9a-f]+{re.escape(UNFINISHED)})?")
_IN_A_ROOM = re.compile(r"[0-9a-f]{8}/")
LEASES = "batchloom-leases.json"
THE_DATA = "the data"  # stands for a query's result, or data from Python
_ARRIVING_SECONDS = 86400


def is_spooled(path: str) -> bool:
    """Whether this is a file of some cache to which a query's result, or data from Python, was written."""
    folder, _, name = path.rpartition("/")
    return folder.endswith(f"/{SPOOLED}") and bool(_SPOOLED_FILE.fullmatch(name))


def shown_path(path: str) -> str:
    """A source's path for the user, who has never seen a spooled file."""
    return THE_DATA if is_spooled(path) else path


# The signature is the one by which backup tools know a cache: https://bford.info/cachedir/
_MARKS = {"CACHEDIR.TAG": b"Signature: 8a477f597d28d172789f06886806bc55\n# batchloom's cache\n", ".gitignore": b"*\n"}


@dataclass(frozen=True)
class Cache:
    folder: Folder
    read_only: bool = False
    """For a look at what is cached, which leaves no trace."""
    trusts_stamps: bool = True
    """Whether a file with the size, times and inode that it had is taken to have the content that it had."""

    def claim(self) -> None:
        """Keep a new cache out of git and backups. A folder with a user's files in it is left unmarked."""
        if set(self.folder.children()) <= {SPOOLED} and all(map(_SPOOLED_FILE.fullmatch, self._children(SPOOLED))):
            for name, content in _MARKS.items():
                self.folder.write(name, content)

    def entry(self, kind: str, key: str) -> Folder:
        return self.folder / kind / key

    @contextmanager
    def scratch(self, token: str) -> Iterator[Folder]:
        """Room that is gone afterwards, under the token of the run's lease."""
        parent = self.entry(SCRATCH, token)
        try:
            yield parent / secrets.token_hex(4)
        finally:
            with suppress(OSError):
                parent.remove()

    def names(self, kinds: Iterable[str]) -> set[str]:
        """The entries as `kind/key`. Whatever is not named as batchloom names things is someone else's."""
        return {
            f"{kind}/{key}"
            for kind in kinds
            for key in self._children(kind)
            if (_SPOOLED_FILE if kind == SPOOLED else _KEY).fullmatch(key)
        }

    def all_names(self, stages: Iterable[str]) -> set[str]:
        return self.names([*stages, FINGERPRINTS, MEMOS, ORIGINS, SCRATCH, SPOOLED])

    def may_be_arriving(self, name: str) -> bool:
        """Data from Python is written before its run begins, so for a while no lease holds it."""
        if not name.startswith(f"{SPOOLED}/"):
            return False
        with suppress(FileNotFoundError):
            if isinstance(self.folder, LocalFolder):
                return time.time() - os.path.getmtime((self.folder / name).location) < _ARRIVING_SECONDS
        return True

    def remove(self, names: Set[str]) -> int:
        """Gives the bytes freed."""
        spooled = {name for name in names if name.startswith(f"{SPOOLED}/")}
        freed = 0
        if spooled:
            sizes = (self.folder / SPOOLED).sizes()
            for name in spooled:
                self.folder.remove(name)
                freed += sizes.get(name.partition("/")[2], 0)
        # Origins go last: while one is left over, the next run knows that there is more to remove.
        for name in sorted(names - spooled, key=lambda name: name.startswith(ORIGINS)):
            entry = self.folder / name
            freed += remove_where(entry, _IN_A_ROOM.match) if name.startswith(SCRATCH) else remove_groups(entry)
        return freed

    def update_leases(self, change: Callable[[Facts], Facts]) -> None:
        def changed(content: bytes | None) -> bytes:
            try:
                leases = dict(json.loads(content or b"{}"))
            except (ValueError, TypeError):
                leases = {}  # a run whose entry is then removed computes it again
            return json.dumps(change(leases)).encode()

        self.folder.update(LEASES, changed)

    def _children(self, kind: str) -> list[str]:
        with suppress(NotADirectoryError):
            return (self.folder / kind).children()
        return []


def find_or_build(draft: Draft, build: Callable[[], Facts], force: bool = False) -> tuple[Group, bool]:
    """The draft's group, and whether it had to be built. Of two runs that want it at once, one waits for the other."""
    if not force and (group := Group.find(draft.folder)):
        return group, False
    with draft.folder.locked():
        if not force and (group := Group.find(draft.folder)):
            return group, False
        if not draft.durable:
            # An old manifest must not vouch for the chunks of a build that fails, as when its source changes.
            draft.folder.remove(METADATA)
        return draft.seal(build()), True
