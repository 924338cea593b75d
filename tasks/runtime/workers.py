"""What runs on a cluster's workers: the check that they have the driver's software and files, and then each step."""

import asyncio
import pickle
import secrets
import sys
import threading
import weakref
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

import cloudpickle
import xxhash

from batchloom.core.cancellation import cancelled_by
from batchloom.core.errors import BatchloomError, InputError
from batchloom.core.urls import is_url, without_secrets
from batchloom.storage import sources
from batchloom.storage.fs.base import UNFINISHED, Folder
from batchloom.tasks.runtime import resources

Software = dict[str, str]

_LIBRARIES = ("numpy", "pyarrow", "numcodecs")  # those that decide the bits of a result
_SHARE_IT = "Put it on object storage, or on a file system that every worker has at the same path."
_PERMIT_IT = "Run the workers as this user, or make the folder beforehand, writable by their group."
_GIVE_ACCESS = (
    "Give the workers the same credentials and endpoint as this process, in their own environment or in "
    "storage_options."
)


@cache
def software() -> Software:
    """The versions in this process. Two checkouts can have one version number, so the code is hashed as well."""
    from batchloom import core, plans, storage, tasks

    code = xxhash.xxh3_64()
    for package in (core, plans, storage, tasks):
        for file in sorted(Path(package.__path__[0]).rglob("*.py")):
            code.update(file.read_bytes())
    return {
        "batchloom": f"{version('batchloom')} (code {code.hexdigest()[:8]})",
        "Python": f"{sys.version_info.major}.{sys.version_info.minor}",
    } | {name: version(name) for name in _LIBRARIES}


def check_software(found: Mapping[str, Software | Exception], of_driver: Software | None = None) -> None:
    fix = "Install the same on the scheduler and every worker, and restart them."
    for who, installed in found.items():
        if isinstance(installed, OSError):
            raise installed
        if isinstance(installed, Exception):
            raise InputError(f"The Dask {who} cannot load batchloom {version('batchloom')}: {installed}.\n{fix}")
        for name, wanted in (of_driver or software()).items():
            if installed.get(name) != wanted:
                raise InputError(f"The Dask {who} has {name} {installed.get(name)}, and this run has {wanted}.\n{fix}")


@dataclass(frozen=True)
class Capacity:
    threads: int
    memory: int


@dataclass(frozen=True, repr=False)  # Dask logs the arguments of a call that fails, and a file's URL may hold a secret
class Probe:
    """Tests that a worker shares this process's folders and files.

    It puts a new object in each folder, since a worker's own disk may well have a folder of the same path.
    """

    folders: Mapping[str, Folder]
    """The folders to share, by the setting that names each."""
    files: Sequence[sources.File]
    name: str = field(default_factory=lambda: f"probe.{secrets.token_hex(4)}{UNFINISHED}")

    @contextmanager
    def placed(self) -> Iterator[None]:
        try:
            for folder in self.folders.values():
                folder.write(self.name, b"")
            yield
        finally:
            for folder in self.folders.values():
                with suppress(OSError):
                    folder.remove(self.name)

    def check(self, who: str) -> None:
        for setting, folder in self.folders.items():
            with _refusing(f"{who} cannot use {setting}, {folder}", folder.location):
                folder.write(self.name, folder.read(self.name))
        for file in self.files:
            with _refusing(f"{who} cannot read the source, {without_secrets(file.location)}", file.location):
                if sources.restat(file).size != file.size:
                    raise InputError("it sees another file there")


async def look_around(probe: Probe, dask_worker: Any) -> Capacity:
    # On the worker's event loop, slow I/O would stop its heartbeat.
    await asyncio.to_thread(probe.check, f"The Dask worker at {dask_worker.address}")
    limit = dask_worker.memory_manager.memory_limit
    return Capacity(dask_worker.state.nthreads, resources.within_limits(limit) if limit else resources.free_memory())


@contextmanager
def _refusing(refusal: str, location: str) -> Iterator[None]:
    """Turn a missing or forbidden file into a refusal. Other I/O errors may pass, and are left to be retried."""
    try:
        yield
    except FileNotFoundError:
        fix = _GIVE_ACCESS if is_url(location) else _SHARE_IT
        raise InputError(f"{refusal}: it does not see what this process wrote there.\n{fix}") from None
    except (PermissionError, InputError) as error:
        reason = (getattr(error, "strerror", None) or str(error)).splitlines()[0].rstrip(".")
        on_a_disk = _PERMIT_IT if isinstance(error, PermissionError) else _SHARE_IT
        raise InputError(f"{refusal}: {reason}.\n{_GIVE_ACCESS if is_url(location) else on_a_disk}") from None


def pickled(value: object) -> bytes:
    """A value as bytes, which hides it from Dask's logs: they show a failed task's arguments, and so a URL's secret."""
    return zlib.compress(cloudpickle.dumps(value, pickle.HIGHEST_PROTOCOL), 1)


def _unpickled(content: bytes) -> Any:
    return pickle.loads(zlib.decompress(content))


class SharedWork:
    """What the tasks of one step share. A process has one of each, however many copies reach it."""

    def __init__(self, name: str, content: bytes, at_once: int, of_driver: Software | None = None) -> None:
        self._description = name, content, at_once, of_driver or software()
        self.cancelled = threading.Event()
        self.running: set[int] = set()
        self._room = threading.Semaphore(at_once)
        self._loading = threading.Lock()
        self._loaded: Callable[[Any], Any] | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return _work_in_this_process, self._description

    def run(self, item: bytes) -> Any:
        self.running.add(threading.get_ident())
        try:
            with self._room, cancelled_by(self.cancelled):
                return self._load()(_unpickled(item))
        except (OSError, BatchloomError) as error:
            # Dask pickles an error with its causes. If one cannot be, it sends a bare Exception, which is not retried.
            error.__cause__ = error.__context__ = None
            raise
        finally:
            self.running.remove(threading.get_ident())

    def _load(self) -> Callable[[Any], Any]:
        with self._loading:
            if self._loaded is None:
                _, content, _, of_driver = self._description
                check_software({"worker that joined late": software()}, of_driver)
                self._loaded = _unpickled(content)
            return self._loaded


_WORK: weakref.WeakValueDictionary[str, SharedWork] = weakref.WeakValueDictionary()


def _work_in_this_process(name: str, *description: Any) -> SharedWork:
    return _WORK.setdefault(name, SharedWork(name, *description))


async def stop(name: str) -> None:
    if work := _WORK.get(name):
        work.cancelled.set()
        while work.running:
            await asyncio.sleep(0.01)


@dataclass(frozen=True, repr=False)
class WorkItem:
    """One task of a step, as Dask calls it."""

    item: bytes

    def __call__(self, work: SharedWork) -> Any:
        return work.run(self.item)
