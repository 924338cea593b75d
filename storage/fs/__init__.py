"""Folders of named objects, on a disk or behind a URL."""

import os
import stat
from contextlib import suppress

from batchloom.core.errors import BatchloomError
from batchloom.core.urls import is_s3, is_url
from batchloom.storage.fs.base import Folder
from batchloom.storage.fs.local import LocalFolder
from batchloom.storage.fs.s3 import S3Folder


def open_folder(location: str | os.PathLike[str]) -> Folder:
    location = os.fspath(location).removeprefix("file://")
    if is_s3(location):
        return S3Folder(location.rstrip("/"))
    return Folder(location.rstrip("/")) if is_url(location) else LocalFolder(os.path.abspath(location))


def save_file(path: str | os.PathLike[str], content: str) -> None:
    """Durably write a file that the user has named."""
    folder, name = os.path.split(os.fspath(path))
    try:
        open_folder(folder).replace_durably(name, content.encode())
    except OSError as error:
        raise BatchloomError(
            f"{open_folder(path)} cannot be written: {error.strerror or error}.\nGive the path of a file to write."
        ) from error


def open_private(location: str | os.PathLike[str]) -> Folder:
    """On a disk, what is written there is for its owner alone, and for others only if they may write to the folder."""
    folder = open_folder(location)
    if not isinstance(folder, LocalFolder):
        return folder
    mode = stat.S_IRWXU
    with suppress(OSError):
        # Under the sticky bit, as in /tmp, users cannot replace each other's files, and so cannot share a cache.
        if not (given := os.stat(folder.location).st_mode) & stat.S_ISVTX:
            mode |= stat.S_IRWXG * bool(given & stat.S_IWGRP) | stat.S_IRWXO * bool(given & stat.S_IWOTH)
    return LocalFolder(folder.location, mode, top=folder.location)
