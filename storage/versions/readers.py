"""An open loader holds its version, so that pruning passes it over.

Each hold is a small object of its own. Were it in the root, as a run's lease is, hundreds of ranks would keep rewriting
the one object that a run publishes by, also from machines that share no lock with it.
"""

import json
import os
import secrets
import threading
import weakref
from contextlib import suppress
from typing import Any

from batchloom.core.errors import BatchloomError
from batchloom.storage.fs.base import Folder
from batchloom.storage.groups import METADATA
from batchloom.storage.leases import is_live, keep_renewing, signed

HOLD_SECONDS = 3600.0

# Every version has this array. Zarr readers warn of a foreign object in a group, and never list an array's folder.
_PLACE = "train/0/row"
_PREFIX = "reader-"

_holds: "weakref.WeakValueDictionary[tuple[int, Folder], ReadersHold]" = weakref.WeakValueDictionary()


def hold_for_reading(version: Folder) -> "ReadersHold":
    """The version is held for as long as the result is referred to. A process needs only one hold on it."""
    key = os.getpid(), version
    return _holds.get(key) or _holds.setdefault(key, ReadersHold(version))


class ReadersHold:
    def __init__(self, version: Folder) -> None:
        self._version, self._name = version, f"{_PREFIX}{secrets.token_hex(8)}"
        self.renew()
        ended = threading.Event()
        weakref.finalize(self, _release, version / _PLACE, self._name, ended, os.getpid())
        keep_renewing(self.renew, ended, HOLD_SECONDS)

    def __reduce__(self) -> tuple[Any, ...]:
        return hold_for_reading, (self._version,)

    def renew(self) -> None:
        # A reader that may not write goes without.
        with suppress(OSError, BatchloomError):
            self._version.read_at(METADATA, 0, memoryview(bytearray(1)))  # a deleted store must not come back
            (self._version / _PLACE).write(self._name, json.dumps(signed(HOLD_SECONDS)).encode())


def is_being_read(version: Folder) -> bool:
    """Holds that have lapsed are removed on the way."""
    place = version / _PLACE
    for name in (name for name in place.children() if name.startswith(_PREFIX)):
        try:
            if is_live(json.loads(place.read(name))):
                return True
        except PermissionError:
            return True  # another user's
        except (FileNotFoundError, ValueError):
            pass
        place.remove(name)
    return False


def _release(place: Folder, name: str, ended: threading.Event, process: int) -> None:
    if os.getpid() == process:  # a forked worker has a copy of its parent's hold
        ended.set()
        with suppress(Exception):  # one that cannot be removed lapses
            place.remove(name)
