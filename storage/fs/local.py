"""A directory on a disk."""

import errno
import fcntl
import os
import secrets
import shutil
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from itertools import accumulate

from batchloom.core.cancellation import stop_if_cancelled
from batchloom.storage.fs.base import TAIL_BYTES, UNFINISHED, Buffer, Folder, Item, Purpose, Result
from batchloom.storage.fs.writeback import start_writeback, write_file

_LOCK_POLL_SECONDS = 0.02
_WITHOUT_LOCKS = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP, errno.EBADF)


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

    def read_at(self, name: str, offset: int, buffer: memoryview) -> bool:
        descriptor = os.open(self._path(name), os.O_RDONLY)
        try:
            while buffer and (count := os.preadv(descriptor, [buffer], offset)):
                buffer, offset = buffer[count:], offset + count
        finally:
            os.close(descriptor)
        return not buffer

    def write(self, name: str, *pieces: Buffer, purpose: Purpose = "scratch") -> None:
        path = self._path(name)
        unfinished = f"{path}.{secrets.token_hex(4)}{UNFINISHED}"
        if not os.path.isdir(parent := os.path.dirname(path)):
            os.makedirs(parent, exist_ok=True)
        try:
            with open(unfinished, "xb") as file:
                write_file(file, pieces, purpose)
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

    def modified(self, name: str) -> float:
        return os.path.getmtime(self._path(name))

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

    def _holds(self, name: str, pieces: Sequence[Buffer]) -> bool:
        starts = list(accumulate(map(len, pieces), initial=0))
        with open(self._path(name), "rb", buffering=0) as file:
            tail = bytes(pieces[-1][-TAIL_BYTES:])
            if os.pread(file.fileno(), len(tail) + 1, starts[-1] - len(tail)) != tail:
                return False
            return all(map(file.readall().startswith, pieces, starts))

    def _link(self, name: str, twin: Folder) -> None:
        os.makedirs(os.path.dirname(self._path(name)), exist_ok=True)
        unfinished = f"{name}.{secrets.token_hex(4)}{UNFINISHED}"
        os.link((twin / name).location, self._path(unfinished))
        os.replace(self._path(unfinished), self._path(name))
        self.remove(unfinished)  # a rename onto another link to the same file does nothing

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
