"""A place that holds named objects: a prefix on any fsspec file system."""

import glob
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, suppress
from contextvars import copy_context
from dataclasses import dataclass
from typing import Any, Literal, TypeVar

from batchloom.core.urls import without_secrets
from batchloom.storage.fs.remote import file_system, requests_to

Buffer = bytes | memoryview
Item = TypeVar("Item")
Result = TypeVar("Result")

Purpose = Literal["scratch", "cache", "store"]
"""Scratch should never reach the disk, the cache will be read again soon, and the store not by this run."""

UNFINISHED = ".unfinished"

TAIL_BYTES = 4  # a chunk ends in its checksum, so these tell most chunks apart

_ONE_UPDATE_AT_A_TIME = threading.RLock()
_REQUESTS_AT_ONCE = 16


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

    def read_at(self, name: str, offset: int, buffer: memoryview) -> bool:
        """Fill the buffer from an offset on. False if the object ends before that."""
        with self._reaching(name) as (files, path):
            content = files.cat_file(path, start=offset, end=offset + len(buffer))
        buffer[: len(content)] = content
        return len(content) == len(buffer)

    def write(self, name: str, *pieces: Buffer, purpose: Purpose = "scratch") -> None:
        """`purpose` is only a hint, for a disk."""
        with self._reaching(name) as (files, path):
            files.makedirs(path.rpartition("/")[0], exist_ok=True)
            files.pipe_file(path, b"".join(pieces))

    def share(self, name: str, twin: "Folder", *pieces: Buffer) -> bool:
        """Make an object from the one of its name in `twin`, if that holds exactly these bytes. Else it is False.

        It is a hard link, or a copy on the server. Removing or replacing either leaves the other as it is.
        """
        with suppress(OSError):  # whatever stands in the way, the object can still be written
            if twin._holds(name, pieces):
                self._link(name, twin)
                return True
        return False

    def copy(self, name: str, twin: "Folder") -> None:
        """Make an object from the one of its name in `twin`: as `share` does, where that can be done."""
        try:
            self._link(name, twin)
        except OSError:
            self.write(name, twin.read(name), purpose="cache")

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

    def check_updates(self) -> None:
        """Refuse now a place at which `update` would be refused."""

    def children(self) -> list[str]:
        with suppress(FileNotFoundError), self._reaching() as (files, path):
            names = (child.rstrip("/") for child in files.ls(path, detail=False))
            return sorted(name.rpartition("/")[2] for name in names if name != path)
        return []

    def sizes(self) -> dict[str, int]:
        """Every object below, by its relative path."""
        with self._reaching() as (files, path):
            return {name[len(path) + 1 :]: info["size"] for name, info in files.find(path, detail=True).items()}

    def modified(self, name: str) -> float:
        """When an object was written, in seconds since 1970."""
        with self._reaching(name) as (files, path):
            return float(files.modified(path).timestamp())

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

    def _holds(self, name: str, pieces: Sequence[Buffer]) -> bool:
        content = b"".join(pieces)
        with self._reaching(name) as (files, path):
            tail = files.cat_file(path, start=-TAIL_BYTES)
        return content.endswith(tail) and self.read(name) == content

    def _link(self, name: str, twin: "Folder") -> None:
        with self._reaching(name) as (files, path), twin._reaching(name) as (_, original):
            files.makedirs(path.rpartition("/")[0], exist_ok=True)
            files.cp_file(original, path)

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
