"""A directory on a disk. Files are written out while other work goes on, so that no flush has to wait for them."""

import ctypes
import errno
import fcntl
import os
import secrets
import shutil
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from functools import cache, partial
from queue import SimpleQueue
from typing import BinaryIO

import numpy as np

from batchloom.core.cancellation import stop_if_cancelled
from batchloom.core.kernels.indexing import Values, aligned_empty
from batchloom.storage.fs.base import TAIL_BYTES, UNFINISHED, Buffer, Folder, Item, Purpose, Result

_LOCK_POLL_SECONDS = 0.02
_WITHOUT_LOCKS = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP, errno.EBADF)
DIRECT_BYTES = 512 << 10  # from this size on, a file of the store goes past the page cache
_ALIGNMENT = 4096
_SYNC_FILE_RANGE_WRITE = 2  # without waiting, which would also take a file's error away from its flush


@dataclass(frozen=True, repr=False)
class LocalFolder(Folder):
    """Straight system calls: chunks go between the page cache and arrays with no copy in between."""

    mode: int = field(default=0o777, compare=False)
    """The most permissions that a new file or directory gets, from the directory `top` down."""
    top: str = field(default="/", compare=False)

    def __truediv__(self, name: str | int) -> "LocalFolder":
        return LocalFolder(f"{self.location}/{name}", self.mode, self.top)

    def read(self, name: str) -> bytes:
        with open(self._path(name), "rb", buffering=0) as file:
            return file.readall()

    def read_into(self, name: str, buffers: Sequence[memoryview]) -> bool:
        # The last buffer takes the byte that only a longer file has.
        return self._read_exactly(name, 0, sum(map(len, buffers)), [*buffers, memoryview(bytearray(1))])

    def read_at(self, name: str, offset: int, buffer: memoryview) -> bool:
        return self._read_exactly(name, offset, len(buffer), [buffer])

    def write(self, name: str, *pieces: Buffer, purpose: Purpose = "scratch") -> None:
        path = self._path(name)
        unfinished = f"{path}.{secrets.token_hex(4)}{UNFINISHED}"
        self._make(os.path.dirname(path))
        try:
            with open(unfinished, "xb", opener=partial(os.open, mode=self.mode & 0o666)) as file:
                _write_file(file, pieces, purpose)
            os.replace(unfinished, path)
        except BaseException:
            with suppress(OSError):
                os.unlink(unfinished)
            raise
        if purpose != "scratch" and sys.platform == "linux":
            _writeback(os.getpid()).put(path)

    def share_if(self, name: str, twin: "LocalFolder", is_wanted: Callable[[memoryview], bool]) -> bool:
        """As `share`, for a caller that does not have the bytes, and judges them."""
        with suppress(OSError), open(twin._path(name), "rb", buffering=0) as file:
            if is_wanted(_read_file(file).data):
                self._link(name, twin)
                return True
        return False

    def replace_durably(self, name: str, content: bytes) -> None:
        unfinished = f"{name}.{secrets.token_hex(4)}{UNFINISHED}"
        self.write(unfinished, content)
        try:
            _fsync(self._path(unfinished))
            os.replace(self._path(unfinished), self._path(name))
        except OSError:
            self.remove(unfinished)
            raise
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
        # A file with another link is an earlier version's, which has been flushed.
        files = [path for path in map(self._path, names) if os.stat(path).st_nlink == 1]
        super().overlapping(_fsync, [*files, *directories])

    @contextmanager
    def locked(self) -> Iterator[None]:
        # The lock is on the directory itself: it leaves no file behind, and it ends with its process.
        while (descriptor := self._try_to_lock()) is None:
            # A thread that waited inside flock could not be interrupted.
            stop_if_cancelled()
            time.sleep(_LOCK_POLL_SECONDS)
        try:
            yield
        finally:
            os.close(descriptor)

    def overlapping(self, function: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
        return [function(item) for item in items]

    def _read_exactly(self, name: str, offset: int, size: int, buffers: list[memoryview]) -> bool:
        """Fill the buffers in turn, which mostly takes one call. Gives whether `size` bytes came."""
        descriptor, done = os.open(self._path(name), os.O_RDONLY), 0
        try:
            while done < size and (count := os.preadv(descriptor, buffers, offset + done)):
                done += count
                while buffers and count >= len(buffers[0]):
                    count -= len(buffers.pop(0))
                buffers[:1] = [buffer[count:] for buffer in buffers[:1]]
        finally:
            os.close(descriptor)
        return done == size

    def _holds(self, name: str, pieces: Sequence[Buffer]) -> bool:
        with open(self._path(name), "rb", buffering=0) as file:
            tail, ends = bytes(pieces[-1][-TAIL_BYTES:]), np.cumsum(list(map(len, pieces)))
            if os.pread(file.fileno(), len(tail) + 1, int(ends[-1]) - len(tail)) != tail:
                return False
            expected = (np.frombuffer(piece, np.uint8) for piece in pieces)
            return all(map(np.array_equal, np.split(_read_file(file), ends), expected))

    def _link(self, name: str, twin: Folder) -> None:
        self._make(os.path.dirname(self._path(name)))
        try:
            os.link(f"{twin.location}/{name}", self._path(name))
        except FileExistsError:
            unfinished = f"{name}.{secrets.token_hex(4)}{UNFINISHED}"
            os.link(f"{twin.location}/{name}", self._path(unfinished))
            os.replace(self._path(unfinished), self._path(name))
            self.remove(unfinished)  # a rename onto another link to the same file does nothing

    def _updating(self) -> AbstractContextManager[object]:
        return self.locked()

    def _path(self, name: str) -> str:
        return f"{self.location}/{name}" if name else self.location

    def _make(self, directory: str) -> None:
        if not os.path.isdir(directory):
            # `makedirs` gives its mode to the last directory alone.
            if len(directory) > len(self.top):
                self._make(os.path.dirname(directory))
            os.makedirs(directory, self.mode, exist_ok=True)

    def _try_to_lock(self) -> int | None:
        """A descriptor that holds the lock. None if another has it, or if the directory was removed meanwhile."""
        self._make(self.location)
        with suppress(BlockingIOError, FileNotFoundError), ExitStack() as unless_locked:
            descriptor = os.open(self.location, os.O_RDONLY)
            unless_locked.callback(os.close, descriptor)
            try:
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except OSError as error:
                if error.errno not in _WITHOUT_LOCKS:
                    raise
            if os.path.samestat(os.fstat(descriptor), os.stat(self.location)):
                unless_locked.pop_all()
                return descriptor
        return None


def _fsync(path: str) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _write_file(file: BinaryIO, pieces: Sequence[Buffer], purpose: Purpose) -> None:
    """The run will not read the store, whose pages would cost as much as the gathering, and push the cache out."""
    size = sum(map(len, pieces))
    if purpose != "store" or size < DIRECT_BYTES or not hasattr(os, "O_DIRECT"):
        file.writelines(pieces)
        return
    content = aligned_empty((size,), np.uint8, _ALIGNMENT)
    np.concatenate([np.frombuffer(piece, np.uint8) for piece in pieces], out=content)
    file.write(content[_directly(os.writev, file, content) :].data)


def _read_file(file: BinaryIO) -> Values:
    """A large file is read past the page cache, for the same reasons."""
    content = aligned_empty((os.fstat(file.fileno()).st_size,), np.uint8, _ALIGNMENT)
    done = _directly(os.readv, file, content) if len(content) >= DIRECT_BYTES and hasattr(os, "O_DIRECT") else 0
    return content[: done + os.readv(file.fileno(), [content[done:].data])]


def _directly(transfer: Callable[[int, list[memoryview]], int], file: BinaryIO, content: Values) -> int:
    """Read or write the whole pages of `content`. Gives their bytes: none where the file system cannot do that."""
    flags = fcntl.fcntl(file, fcntl.F_GETFL)
    try:
        fcntl.fcntl(file, fcntl.F_SETFL, flags | os.O_DIRECT)
        return transfer(file.fileno(), [content[: len(content) - len(content) % _ALIGNMENT].data])
    except OSError as error:
        if error.errno != errno.EINVAL:
            raise
        return 0
    finally:
        fcntl.fcntl(file, fcntl.F_SETFL, flags)


@cache
def _writeback(process: int) -> SimpleQueue[str]:
    """Asking for a writeback blocks while the disk is busy, so a thread does it. A forked process needs a new one."""
    files: SimpleQueue[str] = SimpleQueue()
    threading.Thread(target=_serve, args=(files,), name="batchloom writeback", daemon=True).start()
    return files


def _serve(files: SimpleQueue[str]) -> None:
    sync_file_range, whole = ctypes.CDLL(None).sync_file_range, (ctypes.c_int64(0), ctypes.c_int64(0))
    while True:
        # The flush itself reports what is wrong with a file.
        with suppress(OSError), open(files.get(), "rb", buffering=0) as file:
            sync_file_range(file.fileno(), *whole, _SYNC_FILE_RANGE_WRITE)
