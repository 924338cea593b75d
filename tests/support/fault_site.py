"""Where faults strike: a small pipeline with its source, cache and output, and what undisturbed runs publish."""

import io
import re
import threading
import time
from collections.abc import Callable, Iterable, Iterator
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

Generator = np.random.Generator

SEEDS = range(1, 6)  # a store's first version has the seed 0
SIZES = Sizes(block_bytes=6_000, chunk_bytes=2_400, fan_out=3)
MEMORY = "10KB"  # so little that the mover maps the cache, or scatters

_REST = 15
_MOVED_CHUNK = re.compile(r"(.*/)?(x|x/indices|timeline|target)/c(\.\d+)+")


def write_source(workload: str, folder: Folder) -> Tables:
    """The source's files, and the pipeline's tables for them."""
    tables = {"holdout": {"test": 0.2}, "shuffle": {}, "normalize": {}} | WORKLOADS[workload](
        folder, np.random.default_rng(0)
    )
    tables["source"] = {"path": folder.location} | tables["source"]
    return {name: table for name, table in tables.items() if table is not None}


def _rows(random: Generator, count: int) -> tuple[np.ndarray, np.ndarray]:
    return random.normal(size=(count, 6)).round(4), random.choice(3, count, p=[0.6, 0.3, 0.1])


def _write_csv(folder: Folder, name: str, header: str, rows: Iterable[Iterable[object]]) -> None:
    folder.write(name, "".join(f"{line}\n" for line in [header, *(",".join(map(str, row)) for row in rows)]).encode())


def _dense(folder: Folder, random: Generator, rows: int = 400) -> Tables:
    for part in range(2):
        x, label = _rows(random, rows)
        table = pa.table({f"f{number}": column for number, column in enumerate(x.T)} | {"kind": label})
        pq.write_table(table, content := io.BytesIO(), row_group_size=200)
        folder.write(f"{part}.parquet", content.getvalue())
    return {"source": {"label": "kind"}, "balance": {"batch_size": 12, "batches": 66}}


def _preprocessed(folder: Folder, random: Generator) -> Tables:
    _write_csv(folder / "joined", "shops.csv", "shop,size", enumerate(range(1, 7)))
    entries = [
        {"derive": {"shop": "cast(floor(abs(f0)) as int)"}},
        {"join": f"{folder.location}/joined/shops.csv", "on": "shop"},
        {"derive": {"share": "f1 / size"}},
        {"where": "f2 > -1.5"},
    ]
    tables = _dense(folder / "rows", random) | {"preprocess": entries}
    return tables | {"source": {"path": f"{folder.location}/rows", "label": "kind"}}


def _sparse(folder: Folder, random: Generator) -> Tables:
    for part in range(2):
        x, label = _rows(random, 200)
        columns = 1 + np.arange(3) * 50 + random.integers(0, 50, (200, 3))
        lines = [" ".join([str(label[i]), *map("{}:{}".format, columns[i], x[i])]) for i in range(200)]
        folder.write(f"{part}.libsvm", "\n".join(lines).encode())
    return {"source": {}, "compress": {"threshold": 0.5}}


def _windowed(folder: Folder, random: Generator) -> Tables:
    for part in range(2):
        rows = ([part * 200 + i + i // 150 * 5, *x[:3]] for i, x in enumerate(_rows(random, 200)[0]))
        _write_csv(folder, f"{part}.csv", "time,a,b,load", rows)
    return {"source": {"time": "time", "target": "load"}, "window": {"length": 4, "materialize": True}}


def _folds(folder: Folder, random: Generator) -> Tables:
    return _dense(folder, random, rows=100) | {"balance": None, "holdout": {"test": 0.2, "folds": 2}}


def _forecast(folder: Folder, random: Generator) -> Tables:
    rows = ([i % 3, i // 3, *x[:2]] for i, x in enumerate(_rows(random, 300)[0]) if i % 17)
    _write_csv(folder, "sales.csv", "shop,day,price,sales", rows)
    return {
        "source": {"time": "day", "series": "shop", "target": "sales", "future": "price"},
        "resample": {"every": 1, "fill": {"sales": 0, "price": "forward"}},
        "window": {"length": 4, "target_length": 2},
        "holdout": {"test": {"rows": 10}},
        "normalize": {"per": "series"},
    }


def _small_files(folder: Folder, random: Generator) -> Tables:
    """Enough to be cached in bundles."""
    for part in range(200):
        x, label = _rows(random, 2)
        _write_csv(folder, f"{part}.csv", "a,b,kind", zip(x[:, 0], x[:, 1], label, strict=True))
    return {"source": {"label": "kind"}, "partition": {"workers": 2}}


def _nightly(folder: Folder, random: Generator) -> Tables:
    """Each seed has one night more, so most chunks are those of the version before."""
    for night in range(len(SEEDS) + 1):
        x, label = _rows(random, 30 if night else 400)
        rows = ([*own, f"u{random.integers(20 + night)}", kind] for own, kind in zip(x, label, strict=True))
        _write_csv(folder, f"{night}.csv", "a,b,c,d,e,f,user,kind", rows)
    return {
        "source": {"path": [f"{folder.location}/{night}.csv" for night in range(len(SEEDS) + 1)], "label": "kind"},
        "columns": {"user": {"encode": "codes"}},
        "fit": {"from": "previous"},
        "check": {"min_rows": 0.5, "max_shift": 3},
        "holdout": None,
        "shuffle": None,
    }


WORKLOADS: dict[str, Callable[[Folder, Generator], Tables]] = {
    write.__name__[1:]: write
    for write in (_dense, _preprocessed, _sparse, _windowed, _folds, _forecast, _small_files, _nightly)
}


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
    paths: tuple[str, ...] = ()
    """Of those on a disk."""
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
        source = self.workload["source"]
        if isinstance(source["path"], list):
            source = source | {"path": source["path"][: seed + 1]}
        return self.workload | {"seed": seed, "source": source, "output": output, "run": run | cluster}

    def published(self) -> list[str]:
        return [entry["version"] for entry in self.store.history()]

    def unpublished_seeds(self) -> list[int]:
        published = self.published()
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
