"""Where faults strike: a pipeline's source, cache and store, and what undisturbed runs publish from the same input."""

import json
import re
import threading
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import NamedTuple

import xxhash

from batchloom.core.errors import DamagedError
from batchloom.storage.fs.base import Folder
from batchloom.storage.groups import METADATA, Group
from batchloom.storage.pipeline_file import load_pipeline
from batchloom.storage.versions import Store
from batchloom.tasks.engine.runner import Runner, run_untracked
from batchloom.tasks.source.survey import Sizes
from tests.support.fault_workloads import NIGHTS, Tables, workload
from tests.support.fault_workloads import WORKLOADS as WORKLOADS

Objects = dict[str, bytes]
Content = frozenset[tuple[str, str]]

SIZES = Sizes(block_bytes=6_000, chunk_bytes=2_400, fan_out=3)
MEMORY = "10KB"  # so little that the mover maps the cache, or scatters

_REST = 25
_MOVED_CHUNK = re.compile(r"(.*/)?(x|x/indices|timeline|target)/c(\.\d+)+")
_PLACE = re.compile(r'[^" ]*/(source|cache|out\.zarr)\b')


class Night(NamedTuple):
    """What one run reads."""

    number: int
    rewritten: str | None = None
    """The file that has other values."""


# Every trial starts from a store that has published the first two, and strikes the run of the third.
PAST, TONIGHT, TOMORROW = (Night(0), Night(1)), Night(2), Night(3)


def content_of(version: Group) -> Content:
    """A hash of each array's type, shape and bytes, and of each attribute but for where things lie."""
    found = {key: _PLACE.sub("", json.dumps(value, sort_keys=True)).encode() for key, value in version.facts.items()}
    del found["pipeline"]
    paths = sorted(version.manifest["arrays"])
    for path, values in zip(paths, version.folder.overlapping(version.read, paths), strict=True):
        found[f"/{path}"] = f"{values.dtype} {values.shape}".encode() + values.tobytes()
    return frozenset((name, xxhash.xxh3_128_hexdigest(content)) for name, content in found.items())


def objects_in(folder: Folder) -> Objects:
    return {name: folder.read(name) for name in folder.sizes()}


def restore(folder: Folder, objects: Objects) -> None:
    folder.remove()
    folder.overlapping(lambda name: folder.write(name, objects[name]), objects)


def write_source(name: str, folder: Folder) -> Tables:
    """A workload's files, and the pipeline's tables for all of them."""
    restore(folder, workload(name).files)
    return workload(name).pipeline(folder.location, NIGHTS - 1)


@dataclass
class Place:
    folder: Folder
    workload: str

    def __post_init__(self) -> None:
        write_source(self.workload, self.source)

    @property
    def source(self) -> Folder:
        return self.folder / "source"

    @property
    def cache(self) -> Folder:
        return self.folder / "cache"

    @property
    def store(self) -> Store:
        return Store(self.folder / "out.zarr")

    def tables(self, night: Night) -> Tables:
        output = {"path": self.store.folder.location, "keep": 2, "keep_for": "0s"}
        tables = workload(self.workload).pipeline(self.source.location, night.number)
        return tables | {"output": output, "run": {"cache": self.cache.location, "threads": 1}}

    def file(self, name: str, rewritten: bool) -> bytes:
        return workload(self.workload, int(rewritten)).files[name]


class Undisturbed:
    """Runs that nothing strikes, each on an empty cache, with one thread and all the memory that it wants."""

    def __init__(self, folder: Folder, workload: str) -> None:
        self.contents: dict[str, Content] = {}
        """By version."""
        self._place, self._lock = Place(folder, workload), threading.RLock()
        self._outcomes: dict[tuple[Night, ...], tuple[str, Objects]] = {(): ("", {})}

    def after(self, *nights: Night) -> tuple[str, Objects]:
        """The newest version and the whole store. A version follows from the one before, so the order matters."""
        with self._lock:
            if nights not in self._outcomes:
                self._outcomes[nights] = self._run(self.after(*nights[:-1])[1], nights[-1])
            return self._outcomes[nights]

    def _run(self, store: Objects, night: Night) -> tuple[str, Objects]:
        place = self._place
        restore(place.store.folder, store)
        place.cache.remove()
        if name := night.rewritten:
            place.source.write(name, place.file(name, rewritten=True))
        version = run_untracked(Runner(load_pipeline(place.tables(night)), sizes=SIZES)).version
        if name:
            place.source.write(name, place.file(name, rewritten=False))
        content = content_of(place.store.open())
        assert self.contents.setdefault(version, content) == content, "undisturbed runs differ"
        return version, objects_in(place.store.folder)


@dataclass
class Site(Place):
    undisturbed: Undisturbed
    scheduler: str | None = None
    last_nights_cache: Objects = field(default_factory=dict)
    """What the cache holds when a trial begins."""
    tonights_cache: Objects = field(default_factory=dict)
    operations: int = 0
    """How many reads and writes tonight's run makes, about."""
    paths: tuple[str, ...] = ()
    """Of those on a disk."""
    readings: list[tuple[str, Content | str]] = field(default_factory=list)
    """Each version that the reader has read, with its content or what went wrong."""

    def tables(self, night: Night) -> Tables:
        tables = super().tables(night)
        tables["run"] |= {"memory": MEMORY, "threads": 2} | ({"scheduler": self.scheduler} if self.scheduler else {})
        return tables

    def reset(self) -> None:
        """So that no trial depends on another."""
        restore(self.store.folder, self.undisturbed.after(*PAST)[1])
        restore(self.cache, self.last_nights_cache)
        self.readings.clear()

    def version_after(self, *nights: Night) -> str:
        return self.undisturbed.after(*PAST, *nights)[0]

    def published(self) -> list[str]:
        return [entry["version"] for entry in self.store.history()]

    def fault_in(self, version: str) -> str | None:
        """What is wrong with a published version, if anything."""
        try:
            content = content_of(Group.open(self.store.folder / version))
        except DamagedError as error:
            return str(error)
        differing = sorted({name for name, _ in content ^ self.undisturbed.contents.get(version, set())})
        return f"version {version} differs from an undisturbed run's in {differing}" if differing else None

    def misreadings(self) -> list[tuple[str, Content | str]]:
        return [(name, content) for name, content in self.readings if content != self.undisturbed.contents.get(name)]

    def parsed_blocks(self) -> Counter[str]:
        """Those that are finished and were not there last night, by their cache entry."""
        blocks: Counter[str] = Counter()
        for name in (self.cache / "ingest").sizes():
            if re.fullmatch(rf"\w+/\d+/{METADATA}", name) and f"ingest/{name}" not in self.last_nights_cache:
                entry, part, _ = name.split("/")
                blocks[entry] += len(Group.open(self.cache / "ingest" / entry / part).facts["blocks"])
        return blocks

    def moved_chunks(self, version: str) -> int:
        return sum(1 for name in (self.store.folder / version).sizes() if _MOVED_CHUNK.fullmatch(name))

    @contextmanager
    def being_read(self) -> Iterator[None]:
        """A job that reads all of the latest version, again and again, and holds no lease."""
        stop = threading.Event()

        def read() -> None:
            began = time.monotonic()
            # It rests for most of the time, which leaves the cores to the run.
            while not stop.wait(_REST * (time.monotonic() - began)):
                began, version = time.monotonic(), ""
                try:
                    version = self.store.resolve()
                    self.readings.append((version, content_of(Group.open(self.store.folder / version))))
                except Exception as error:
                    # A reader that is two versions behind may find its version pruned, and is told so.
                    if not version or "is missing" not in str(error) or version in self.published():
                        self.readings.append((version, repr(error)))

        reader = threading.Thread(target=read, daemon=True)
        reader.start()
        try:
            yield
        finally:
            stop.set()
            reader.join()
