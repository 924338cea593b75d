"""A source file is known by its content. Its size, times and inode are a short cut to the last answer.

The short cut may spare parsing, but never names what is parsed.
"""

import errno
import os
import time
from contextlib import suppress
from functools import lru_cache

import psutil
import xxhash

from batchloom.core.errors import DamagedError
from batchloom.core.urls import is_url, without_secrets
from batchloom.storage import sources
from batchloom.storage.cache import FINGERPRINTS, Cache
from batchloom.storage.groups import Draft, Group, digest
from batchloom.storage.sources.reader import File

_READ_BYTES = 1 << 20
_SETTLE_SECONDS = 2  # the coarsest file times: a second edit within one tick would keep the stamp


class SourceChangedError(OSError):
    """An I/O error, since the next attempt may find the file at rest."""

    def __init__(self, location: str) -> None:
        super().__init__(without_secrets(location))

    def __str__(self) -> str:
        return f"{self.args[0]} changed while it was being read"


def check_unchanged(file: File) -> None:
    now = sources.restat(file)
    if (now.size, now.stamp) != (file.size, file.stamp):
        raise SourceChangedError(file.location)


def content_hash(file: File, length: int | None = None) -> str:
    """Of the file, or of its first `length` bytes."""
    if file.members:
        return f"xxh3-128:{digest([content_hash(member) for member in file.members])}"
    state = xxhash.xxh3_128()
    remaining = float("inf") if length is None else length
    with sources.open_raw(file.location) as content:
        while remaining and (piece := content.read(int(min(_READ_BYTES, remaining)))):
            state.update(piece)
            remaining -= len(piece)
    return f"xxh3-128:{state.hexdigest()}"


def may_change_unseen(file: File) -> bool:
    """An object's tag follows from its content, while a local file's times need not."""
    return not is_url(file.location)


def memo_name(file: File) -> str:
    return f"{FINGERPRINTS}/{digest(without_secrets(file.location))}"


def remembered(cache: Cache, file: File) -> str | None:
    """The last `fingerprint`, unless the file may have changed since."""
    if not cache.trusts_stamps:
        return None
    with suppress(DamagedError):
        if (known := Group.open(cache.folder / memo_name(file)).facts).get("flushed") == [file.size, file.stamp]:
            return str(known["hash"])
    return None


def is_settled(file: File) -> bool:
    """Whether the file has a stamp, which the next edit would change."""
    return bool(file.stamp) and time.time() - file.changed_at > _SETTLE_SECONDS


def fingerprint(cache: Cache, file: File) -> str:
    memo = cache.folder / memo_name(file)
    is_noted = is_settled(file) and not cache.read_only and all(map(_shows_next_edit, file.members or [file]))
    found = content_hash(file)
    check_unchanged(file)
    if is_noted and remembered(cache, file) != found:
        # No lease holds the memo yet, so housekeeping may remove its folder. It is only a short cut.
        with suppress(FileNotFoundError), memo.locked():
            Draft(memo).seal({"flushed": [file.size, file.stamp], "hash": found})
    return found


def _shows_next_edit(file: File) -> bool:
    """A write through a memory map changes a file's times only if its page was clean. So this flushes the file."""
    if is_url(file.location):
        return True
    with sources.open_raw(file.location) as content:
        try:
            os.fsync(content.fileno())
        except OSError as error:
            return error.errno in (errno.EINVAL, errno.EROFS)  # a file system that takes no writes
        return os.fstat(content.fileno()).st_dev not in _never_flushed()


@lru_cache
def _never_flushed() -> set[int]:
    """The devices whose files lie in memory alone, as those in /dev/shm do."""
    devices = set()
    for mount in psutil.disk_partitions(all=True):
        if mount.fstype in ("tmpfs", "ramfs"):
            with suppress(OSError):
                devices.add(os.stat(mount.mountpoint).st_dev)
    return devices
