"""Refuse work that cannot fit the free disk before it starts. What is only estimated gets the benefit of the doubt."""

import errno
import os
import shutil
from collections.abc import Sequence

from batchloom.core.errors import BatchloomError
from batchloom.core.wording import byte_size
from batchloom.storage.fs.base import Folder
from batchloom.storage.fs.local import LocalFolder

_DOUBT = 2  # a sample may overstate the whole by this much


class NoRoomError(BatchloomError):
    def __init__(self, message: str, lacking: float = 0, setting: str = "") -> None:
        """`lacking`: the bytes that must be freed where `setting` is."""
        super().__init__(message)
        self.lacking, self.setting = lacking, setting


def is_lack_of_room(error: BaseException) -> bool:
    is_full = isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT)
    return is_full or isinstance(error, NoRoomError)


def free_bytes(folder: Folder) -> int | None:
    """None for object storage, which does not say."""
    return shutil.disk_usage(_nearest(folder)).free if isinstance(folder, LocalFolder) else None


def on_one_disk(first: Folder, second: Folder) -> bool:
    both_local = isinstance(first, LocalFolder) and isinstance(second, LocalFolder)
    return both_local and os.stat(_nearest(first)).st_dev == os.stat(_nearest(second)).st_dev


def refuse_past(free: int, needed: float, guessed: bool, work: str, setting: str) -> None:
    if (lacking := needed / (_DOUBT if guessed else 1) - free) > 0:
        raise NoRoomError(
            f"{work} needs {'about ' * guessed}{byte_size(needed)} of disk, and {byte_size(free)} is free "
            f"where {setting} is.\nFree some, as with `batchloom clean` and a lower output.keep, or move {setting}.",
            lacking,
            setting,
        )


def bytes_written(folders: Sequence[Folder]) -> int:
    """By an earlier attempt."""
    return sum(sum(folder.sizes().values()) for folder in folders)


def _nearest(folder: Folder) -> str:
    path = folder.location
    while not os.path.exists(path):
        path = os.path.dirname(path)
    return path
