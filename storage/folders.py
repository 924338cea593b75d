"""A place that holds named objects: a local directory, or a prefix on any fsspec file system."""

import fcntl
import os
import secrets
import shutil
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

from batchloom.core.urls import is_url, without_secrets

Buffer = bytes | memoryview

UNFINISHED = ".unfinished"


def open_folder(location: str | os.PathLike[str]) -> "Folder":
    location = os.fspath(location).removeprefix("file://")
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
        files, path = self._resolve(name)
        return bytes(files.cat_file(path))

    def read_into(self, name: str, buffers: Sequence[memoryview]) -> bool:
        """Fill the buffers in turn. False if the object is not exactly as long as they are."""
        content = memoryview(self.read(name))
        if len(content) != sum(map(len, buffers)):
            return False
        for buffer in buffers:
            buffer[:], content = content[: len(buffer)], content[len(buffer) :]
        return True

    def write(self, name: str, *pieces: Buffer, durable: bool = False) -> None:
        """`durable` says that `flush` will follow, so that the disk can start early."""
        files, path = self._resolve(name)
        files.makedirs(path.rpartition("/")[0], exist_ok=True)
        files.pipe_file(path, b"".join(pieces))

    def replace_durably(self, name: str, content: bytes) -> None:
        """Replace an object so that a power cut leaves the old one or the new one."""
        self.write(name, content)

    def update(self, name: str, change: Callable[[bytes | None], bytes | None]) -> bool:
        """Read, change and durably replace one object, with no other update in between. True if it was replaced.

        `change` gets None for an absent object, and returns None to leave it. It may be called more than once.
        Do not call this under `locked`, which it takes itself.
        """
        with self.locked():
            try:
                content = self.read(name)
            except FileNotFoundError:
                content = None
            if (changed := change(content)) is not None:
                self.replace_durably(name, changed)
            return changed is not None

    def children(self) -> list[str]:
        files, path = self._resolve()
        with suppress(FileNotFoundError):
            names = (child.rstrip("/") for child in files.ls(path, detail=False))
            return sorted(name.rpartition("/")[2] for name in names if name != path)
        return []

    def sizes(self) -> dict[str, int]:
        """Every object below, by its relative path."""
        files, path = self._resolve()
        return {name[len(path) + 1 :]: info["size"] for name, info in files.find(path, detail=True).items()}

    def remove(self, name: str = "") -> None:
        """Remove an object, or a folder with all in it. What is absent already is no error."""
        files, path = self._resolve(name)
        with suppress(FileNotFoundError):
            files.rm(path, recursive=True)

    def flush(self, names: Sequence[str]) -> None:
        """Return once these objects would survive a power cut."""

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Keep out other writers, where the file system can. Those of one key write the same bytes in any case."""
        yield

    def _resolve(self, name: str = "") -> tuple[Any, str]:
        import fsspec

        files, path = fsspec.core.url_to_fs(self.location)
        files.invalidate_cache()
        return files, f"{path}/{name}".rstrip("/")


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

    def write(self, name: str, *pieces: Buffer, durable: bool = False) -> None:
        path = self._path(name)
        unfinished = f"{path}.{secrets.token_hex(4)}{UNFINISHED}"
        if not os.path.isdir(parent := os.path.dirname(path)):
            os.makedirs(parent, exist_ok=True)
        try:
            with open(unfinished, "xb") as file:
                file.writelines(pieces)
                file.flush()
                if durable and hasattr(os, "posix_fadvise"):
                    # Starts the write-back without waiting for it.
                    os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
            os.replace(unfinished, path)
        except BaseException:
            with suppress(OSError):
                os.unlink(unfinished)
            raise

    def replace_durably(self, name: str, content: bytes) -> None:
        self.write(name + UNFINISHED, content)
        _fsync(self._path(name + UNFINISHED))
        os.replace(self._path(name + UNFINISHED), self._path(name))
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
            _fsync(self._path(name))
            while name := os.path.dirname(name):
                directories.add(self._path(name))
        for directory in directories:
            _fsync(directory)

    @contextmanager
    def locked(self) -> Iterator[None]:
        # The lock is on the directory itself: it leaves no file behind, and it ends with its process.
        os.makedirs(self.location, exist_ok=True)
        descriptor = os.open(self.location, os.O_RDONLY)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX)
            yield
        finally:
            os.close(descriptor)

    def _path(self, name: str) -> str:
        return f"{self.location}/{name}" if name else self.location


def _fsync(path: str) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
