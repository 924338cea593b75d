"""Remove what batchloom wrote below a folder, and nothing that anyone else has put there."""

import os
import re
from collections.abc import Callable
from contextlib import suppress

from batchloom.core.errors import DamagedError
from batchloom.storage.fs.base import UNFINISHED, Folder
from batchloom.storage.fs.local import LocalFolder
from batchloom.storage.groups import METADATA, Group

_TORN = rf"([.0-9a-f]*{re.escape(UNFINISHED)})"
_OBJECT_OF_A_GROUP = re.compile(rf"(.*/)?(zarr\.json|c(\.\d+)+){_TORN}*")


def remove_groups(folder: Folder, sparing: tuple[str, ...] = ()) -> int:
    """Finished or not, but for the objects whose paths start with one of `sparing`. Gives the bytes freed."""
    try:
        listed = {METADATA, *Group.open(folder).object_names()}
    except DamagedError:
        listed = None

    def is_ours(name: str) -> bool:
        # Where there is a manifest, it tells our arrays from one that a user has added.
        is_listed = listed is None or name in listed or name.endswith(UNFINISHED)
        return is_listed and not name.startswith(sparing) and _OBJECT_OF_A_GROUP.fullmatch(name) is not None

    return remove_where(folder, is_ours)


def remove_torn_updates(folder: Folder, name: str) -> None:
    """What a process left on a disk when it was killed inside `Folder.update`, whose lock keeps a live one safe."""
    if isinstance(folder, LocalFolder):
        for torn in filter(re.compile(f"{re.escape(name)}{_TORN}+").fullmatch, folder.children()):
            with folder.locked():
                folder.remove(torn)


def remove_where(folder: Folder, is_ours: Callable[[str], object]) -> int:
    """Gives the bytes freed."""
    sizes = folder.sizes()
    # The manifest goes last, so that a removal that is cut short can be finished.
    ours = sorted(filter(is_ours, sizes), key=lambda name: name == METADATA)
    freed = sum(sizes[name] for name in ours if not _is_shared(folder / name))
    if len(ours) == len(sizes) and not isinstance(folder, LocalFolder):
        folder.remove()
    else:
        for name in ours:
            folder.remove(name)
    if isinstance(folder, LocalFolder):
        for directory, _, _ in os.walk(folder.location, topdown=False):
            with suppress(OSError):
                os.rmdir(directory)
    return freed


def unshared_bytes(folder: Folder) -> int:
    """What removing all of it would free."""
    return sum(size for name, size in folder.sizes().items() if not _is_shared(folder / name))


def _is_shared(file: Folder) -> bool:
    """Whether it has another hard link, which keeps its room taken."""
    with suppress(OSError):
        return isinstance(file, LocalFolder) and os.stat(file.location).st_nlink > 1
    return False
