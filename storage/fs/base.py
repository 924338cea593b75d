"""A place that holds named objects: a local directory, or a prefix on any fsspec file system."""

import errno
import fcntl
import glob
import os
import secrets
import shutil
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from contextvars import copy_context
from dataclasses import dataclass
from typing import Any, TypeVar

from batchloom.core.cancellation import stop_if_cancelled
from batchloom.core.urls import is_s3, is_url, without_secrets
from batchloom.storage.fs.remote import file_system, requests_to
from batchloom.storage.fs.writeback import Purpose, start_writeback

Buffer = bytes | memoryview
Item = TypeVar("Item")
Result = TypeVar("Result")

UNFINISHED = ".unfinished"

_ONE_UPDATE_AT_A_TIME = threading.RLock()
_REQUESTS_AT_ONCE = 16
_LOCK_POLL_SECONDS = 0.02
_WITHOUT_LOCKS = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP, errno.EBADF)


def open_folder(location: str | os.PathLike[str]) -> "Folder":
    location = os.fspath(location).removeprefix("file://")
    if is_s3(location):
        from batchloom.storage.fs.s3 import S3Folder

        return S3Folder(location.rstrip("/"))
    return Folder(location.rstrip("/")) if is_url(location) else LocalFolder(os.path.abspath(location))


@dataclass(frozen=True, repr=False)
class Folder:
    """An object appears whole or not at all. Nothing here relies on renames, links or appends."""

    location: str

    def __truediv__(self, name: str | int) -> "Folder":
        return type(self)(f"{self.location}/{name}")

    def __repr__(self) -> str:
        return without_secrets(self.location)

    def read(self, name: str) -> bytes:
        with self._reaching(name) as (files, path):
            return bytes(files.cat_file(path))

    def read_into(self, name: str, buffers: Sequence[memoryview]) -> bool:
        """Fill the buffers in turn. False if the object is not exactly as long as they are."""
        content = memoryview(self.read(name))
        if len(content) != sum(map(len, buffers)):
            return False
        for buffer in buffers:
            buffer[:], content = content[: len(buffer)], content[len(buffer) :]
        return True

    def write(self, name: str, *pieces: Buffer, purpose: Purpose = "scratch") -> None:
        """`purpose` is only a hint, for a disk."""
        with self._reaching(name) as (files, path):
            files.makedirs(path.rpartition("/")[0], exist_ok=True)
            files.pipe_file(path, b"".join(pieces))

    def replace_durably(self, name: str, content: bytes) -> None:
        """Replace an object so that a power cut leaves the old one or the new one."""
        self.write(name, content)

    def update(self, name: str, change: Callable[[bytes | None], bytes | None]) -> bool:
        """Read, change and durably replace one object, with no other update in between. True if it was replaced.

        `change` gets None for an absent object, and returns None to leave it. It may be called more than once,
        also with its own result, when the reply to a write was lost.
        Do not call this under `locked`, which it takes itself.
        """
        with self._updating():
            try:
                content = self.read(name)
            except FileNotFoundError:
                content = None
            if (changed := change(content)) is not None:
                self.replace_durably(name, changed)
            return changed is not None

    def children(self) -> list[str]:
        with suppress(FileNotFoundError), self._reaching() as (files, path):
            names = (child.rstrip("/") for child in files.ls(path, detail=False))
            return sorted(name.rpartition("/")[2] for name in names if name != path)
        return []

    def sizes(self) -> dict[str, int]:
        """Every object below, by its relative path."""
        with self._reaching() as (files, path):
            return {name[len(path) + 1 :]: info["size"] for name, info in files.find(path, detail=True).items()}

    def remove(self, name: str = "") -> None:
        """Remove an object, or a folder with all in it. What is absent already is no error."""
        with suppress(FileNotFoundError), self._reaching(name) as (files, path):
            if not glob.has_magic(path):
                files.rm(path, recursive=True)
                return
            # `rm` would take a bracket or a star for a pattern.
            for found, facts in sorted(files.find(path, withdirs=True, detail=True).items(), reverse=True):
                with suppress(FileNotFoundError):
                    files.rmdir(found) if facts["type"] == "directory" else files.rm_file(found)

    def flush(self, names: Sequence[str]) -> None:
        """Return once these objects would survive a power cut."""

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Keep out other writers, where the file system can. Those of one key write the same bytes in any case."""
        yield

    def _updating(self) -> AbstractContextManager[object]:
        """fsspec has no general way to keep out other processes, so this holds only the threads of one."""
        return _ONE_UPDATE_AT_A_TIME

    def overlapping(self, function: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
        """`function` of each item, for work that mostly waits for this folder: many at once, where it is far away."""
        executor = ThreadPoolExecutor(_REQUESTS_AT_ONCE)
        try:
            futures = [executor.submit(copy_context().run, function, item) for item in items]
            return [future.result() for future in futures]
        finally:
            executor.shutdown(cancel_futures=True)

    @contextmanager
    def _reaching(self, name: str = "") -> Iterator[tuple[Any, str]]:
        with requests_to(f"{self.location}/{name}".rstrip("/")):
            files, path = file_system(self.location)
            yield files, f"{path}/{name}".rstrip("/")


class LocalFolder(Folder):
    """Straight system calls: chunks go between the page cache and arrays with no copy in between."""

    def read(self, name: str) -> bytes:
        with open(self._path(name), "rb", buffering=0) as file:
            return file.readall()

    def read_into(self, name: str, buffers: Sequence[memoryview]) -> bool:
        with open(self._path(name), "rb") as file:
            if os.fstat(file.fileno()).st_size != sum(map(len, buffers)):
                return False
            return all(file.readinto(buffer) == len(buffer) for buffer in buffers)

    def write(self, name: str, *pieces: Buffer, purpose: Purpose = "scratch") -> None:
        path = self._path(name)
        unfinished = f"{path}.{secrets.token_hex(4)}{UNFINISHED}"
        if not os.path.isdir(parent := os.path.dirname(path)):
            os.makedirs(parent, exist_ok=True)
        try:
            with open(unfinished, "xb") as file:
                file.writelines(pieces)
            os.replace(unfinished, path)
        except BaseException:
            with suppress(OSError):
                os.unlink(unfinished)
            raise
        start_writeback(path, purpose)

    def replace_durably(self, name: str, content: bytes) -> None:
        unfinished = f"{name}.{secrets.token_hex(4)}{UNFINISHED}"
        self.write(unfinished, content)
        _fsync(self._path(unfinished))
        os.replace(self._path(unfinished), self._path(name))
        _fsync(self.location)

    def children(self) -> list[str]:
        with suppress(FileNotFoundError):
            return sorted(os.listdir(self.location))
        return []

    def sizes(self) -> dict[str, int]:
        found = {}
        for parent, _, names in os.walk(self.location):
            for name in names:
                with suppress(FileNotFoundError):
                    found[f"{parent}/{name}"[len(self.location) + 1 :]] = os.stat(f"{parent}/{name}").st_size
        return found

    def remove(self, name: str = "") -> None:
        path = self._path(name)
        with suppress(FileNotFoundError):
            shutil.rmtree(path) if os.path.isdir(path) else os.unlink(path)

    def flush(self, names: Sequence[str]) -> None:
        directories = {self.location, os.path.dirname(self.location)}
        for name in names:
            while name := os.path.dirname(name):
                directories.add(self._path(name))
        # Many at once, since each one mostly waits, and the disk can answer several with one flush of its own.
        super().overlapping(_fsync, [*map(self._path, names), *directories])

    @contextmanager
    def locked(self) -> Iterator[None]:
        # The lock is on the directory itself: it leaves no file behind, and it ends with its process.
        while (descriptor := _try_to_lock(self.location)) is None:
            # A thread that waited inside flock could not be interrupted.
            stop_if_cancelled()
            time.sleep(_LOCK_POLL_SECONDS)
        try:
            yield
        finally:
            os.close(descriptor)

    def overlapping(self, function: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
        return [function(item) for item in items]

    def _updating(self) -> AbstractContextManager[object]:
        return self.locked()

    def _path(self, name: str) -> str:
        return f"{self.location}/{name}" if name else self.location


def _try_to_lock(directory: str) -> int | None:
    """A descriptor that holds the lock. None if another has it, or if the directory was removed meanwhile."""
    os.makedirs(directory, exist_ok=True)
    with suppress(BlockingIOError, FileNotFoundError), ExitStack() as unless_locked:
        descriptor = os.open(directory, os.O_RDONLY)
        unless_locked.callback(os.close, descriptor)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError as error:
            if error.errno not in _WITHOUT_LOCKS:
                raise
        if os.path.samestat(os.fstat(descriptor), os.stat(directory)):
            unless_locked.pop_all()
            return descriptor
    return None


def _fsync(path: str) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
