"""What a worker must have before it is given work: the driver's software, and a view of the same files."""

import secrets
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from importlib.metadata import version
from pathlib import Path

import xxhash

from batchloom.core.errors import InputError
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
    """Two checkouts can have one version number, so the code that runs on workers is hashed as well."""
    from batchloom import core, storage, tasks

    code = xxhash.xxh3_64()
    for package in (core, storage, tasks):
        for file in sorted(Path(package.__path__[0]).rglob("*.py")):
            code.update(file.read_bytes())
    return {
        "batchloom": f"{version('batchloom')} (code {code.hexdigest()[:8]})",
        "Python": f"{sys.version_info.major}.{sys.version_info.minor}",
    } | {name: version(name) for name in _LIBRARIES}


def check_software(found: Mapping[str, Software | Exception], drivers: Software | None = None) -> None:
    fix = "Install the same on the scheduler and every worker, and restart them."
    for who, own in found.items():
        if isinstance(own, OSError):
            raise own
        if isinstance(own, Exception):
            raise InputError(f"The Dask {who} cannot load batchloom {version('batchloom')}: {own}.\n{fix}")
        for name, wanted in (drivers or software()).items():
            if own.get(name) != wanted:
                raise InputError(f"The Dask {who} has {name} {own.get(name)}, and this run has {wanted}.\n{fix}")


@dataclass(frozen=True)
class Capacity:
    threads: int
    memory: int

    @classmethod
    def of(cls, threads: int, memory_limit: int | None) -> "Capacity":
        return cls(threads, resources.within_limits(memory_limit) if memory_limit else resources.free_memory())


def capacities(found: Mapping[str, Capacity | Exception]) -> list[Capacity]:
    for answer in found.values():
        if isinstance(answer, Exception):
            raise answer
    if not found:
        raise ConnectionError("the Dask cluster has no workers left")
    return [answer for answer in found.values() if isinstance(answer, Capacity)]


@dataclass(frozen=True)
class Places:
    folders: Mapping[str, Folder]
    """By the setting that names each."""
    files: Sequence[sources.File]


@dataclass(frozen=True, repr=False)  # Dask logs the arguments of a call that fails, and a file's URL may hold a secret
class Probes:
    """A new object in each folder, since a worker's own disk may well have a folder of the same path."""

    places: Places
    name: str

    def check(self, who: str) -> None:
        for setting, folder in self.places.folders.items():
            with _refusing(f"{who} cannot use {setting}, {folder}", folder.location):
                folder.write(self.name, folder.read(self.name))
        for file in self.places.files:
            with _refusing(f"{who} cannot read the source, {without_secrets(file.location)}", file.location):
                if sources.restat(file).size != file.size:
                    raise InputError("it sees another file there")


@contextmanager
def probes(places: Places) -> Iterator[Probes]:
    name = f"probe.{secrets.token_hex(4)}{UNFINISHED}"
    with ExitStack() as afterwards:
        for folder in places.folders.values():
            afterwards.callback(_remove, folder, name)
            folder.write(name, b"")
        yield Probes(places, name)


def _remove(folder: Folder, name: str) -> None:
    with suppress(OSError):
        folder.remove(name)


@contextmanager
def _refusing(refusal: str, location: str) -> Iterator[None]:
    """Other I/O errors may pass, and are left to be retried."""
    try:
        yield
    except FileNotFoundError:
        fix = _GIVE_ACCESS if is_url(location) else _SHARE_IT
        raise InputError(f"{refusal}: it does not see what this process wrote there.\n{fix}") from None
    except (PermissionError, InputError) as error:
        reason = (getattr(error, "strerror", None) or str(error)).splitlines()[0].rstrip(".")
        on_a_disk = _PERMIT_IT if isinstance(error, PermissionError) else _SHARE_IT
        raise InputError(f"{refusal}: {reason}.\n{_GIVE_ACCESS if is_url(location) else on_a_disk}") from None
