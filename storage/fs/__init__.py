"""Folders of named objects, on a disk or behind a URL."""

import os

from batchloom.core.urls import is_s3, is_url
from batchloom.storage.fs.base import Folder
from batchloom.storage.fs.local import LocalFolder
from batchloom.storage.fs.s3 import S3Folder


def open_folder(location: str | os.PathLike[str]) -> Folder:
    location = os.fspath(location).removeprefix("file://")
    if is_s3(location):
        return S3Folder(location.rstrip("/"))
    return Folder(location.rstrip("/")) if is_url(location) else LocalFolder(os.path.abspath(location))
