"""Where faults strike: a small pipeline with its source, cache and output, and what undisturbed runs publish."""

import io
import re
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import xxhash

from batchloom.core.errors import DamagedError
from batchloom.storage.fs.base import Folder
from batchloom.storage.groups import METADATA, Group
from batchloom.storage.versions import Store
from batchloom.tasks.context import Sizes

Tables = dict[str, Any]

WORKLOADS = ("dense", "sparse", "windowed")
SIZES = Sizes(block_bytes=6_000, chunk_bytes=2_400, fan_out=3)
MEMORY = "10KB"  # so little that the mover maps the cache, or scatters

_REST = 4
_MOVED_CHUNK = re.compile(r"(.*/)?(x|x/indices|timeline|target)/c(\.\d+)+")


def write_source(workload: str, folder: Folder, rows: int = 200) -> Tables:
    """Two files, and the pipeline's tables for them."""
    random, rows = np.random.default_rng(0), rows * (2 if workload == "dense" else 1)
    for part in range(2):
        x, label = random.normal(size=(rows, 6)).round(4), random.choice(3, rows, p=[0.6, 0.3, 0.1])
        if workload == "dense":
            table = pa.table({f"f{number}": column for number, column in enumerate(x.T)} | {"kind": label})
            pq.write_table(table, content := io.BytesIO(), row_group_size=200)
            folder.write(f"{part}.parquet", content.getvalue())
        elif workload == "sparse":
            columns = 1 + np.arange(3) * 50 + random.integers(0, 50, (rows, 3))
            lines = [" ".join([str(label[i]), *map("{}:{}".format, columns[i], x[i])]) for i in range(rows)]
            folder.write(f"{part}.libsvm", "\n".join(lines).encode())
        else:
            lines = [f"{part * rows + i + i // 150 * 5},{x[i, 0]},{x[i, 1]},{x[i, 2]}" for i in range(rows)]
            folder.write(f"{part}.csv", "\n".join(["time,a,b,load", *lines]).encode())
    source = {"path": folder.location}
    common = {"holdout": {"test": 0.2}, "shuffle": {}, "normalize": {}}
    window = {"length": 4, "materialize": True}
    return common | {
        "dense": {"source": source | {"label": "kind"}, "balance": {"batch_size": 12, "batches": 66}},
        "sparse": {"source": source, "compress": {"threshold": 0.5}},
        "windowed": {"source": source | {"time": "time", "target": "load"}, "window": window},
    }[workload]  # fmt: skip


def content_of(version: Group) -> str:
    """A hash of every array's name, type, shape and bytes."""
    state, paths = xxhash.xxh3_128(), sorted(version.manifest["arrays"])
    for path, values in zip(paths, version.folder.overlapping(version.read, paths), strict=True):
        state.update(f"{path} {values.dtype} {values.shape}".encode() + values.tobytes())
    return state.hexdigest()


@dataclass
class Site:
    name: str
    folder: Folder
    workload: Tables
    versions: dict[int, str]
    """By seed."""
    contents: dict[str, str]
    """By version."""
    scheduler: str | None = None
    operations: int = 0
    """How many reads and writes a run on an empty cache makes, about."""
    misreadings: list[str] = field(default_factory=list)
    readings: int = 0

    @property
    def cache(self) -> Folder:
        return self.folder / "cache"

    @property
    def store(self) -> Store:
        return Store(self.folder / "out.zarr")

    def tables(self, seed: int) -> Tables:
        output = {"path": self.store.folder.location, "keep": 2, "keep_for": "0s"}
        run = {"cache": self.cache.location, "memory": MEMORY, "threads": 2}
        cluster = {"scheduler": self.scheduler} if self.scheduler else {}
        return self.workload | {"seed": seed, "output": output, "run": run | cluster}

    def unpublished_seeds(self) -> list[int]:
        published = {entry["version"] for entry in self.store.history()}
        return [seed for seed, version in self.versions.items() if version not in published]

    def fault_in(self, version: str) -> str | None:
        """What is wrong with a published version, if anything."""
        try:
            if content_of(Group.open(self.store.folder / version)) != self.contents[version]:
                return f"version {version} differs from that of an undisturbed run"
        except DamagedError as error:
            return str(error)
        return None

    def finished_blocks(self, seed: int) -> dict[str, int]:
        """What an interrupted run has left for the next one to reuse, by stage."""
        parsed = self.cache / "ingest"
        parts = [name.rpartition("/")[0] for name in parsed.sizes() if re.fullmatch(rf"\w+/\d+/{METADATA}", name)]
        chunks = (self.store.folder / self.versions[seed]).sizes()
        return {
            "ingest": sum(len(Group.open(parsed / part).facts["blocks"]) for part in parts),
            "write": sum(1 for name in chunks if _MOVED_CHUNK.fullmatch(name)),
        }

    @contextmanager
    def being_read(self) -> Iterator[None]:
        """A training job that reads all of the latest version, again and again."""
        stop = threading.Event()

        def read() -> None:
            began = time.monotonic()
            # It rests for most of the time, which leaves the cores to the run.
            while not stop.wait(_REST * (time.monotonic() - began)):
                began = time.monotonic()
                try:
                    version = self.store.latest()
                    fault = self.fault_in(version) if version else "the store has no latest version"
                    # A reader that is two versions behind may find its own pruned, and is told so.
                    if fault and ("is missing" not in fault or version in str(self.store.history())):
                        self.misreadings.append(fault)
                except Exception as error:
                    self.misreadings.append(repr(error))
                self.readings += 1

        reader = threading.Thread(target=read, daemon=True)
        reader.start()
        try:
            yield
        finally:
            stop.set()
            reader.join()
