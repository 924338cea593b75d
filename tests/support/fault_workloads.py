"""The small pipelines that faults strike, each with the files of its source."""

import io
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import cache
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

Tables = dict[str, Any]
Generator = np.random.Generator

NIGHTS = 4
JOINED = "joined.csv"


@dataclass(frozen=True)
class Workload:
    files: dict[str, bytes]
    """The last of those under rows/ is the one that a fault may rewrite."""
    tables: Tables
    nights: list[list[str]] = field(default_factory=list)
    """The files of each night. Without them every night has all the files, and another seed."""

    def pipeline(self, folder: str, night: int) -> Tables:
        tables = {"holdout": {"test": 0.2}, "shuffle": {}, "normalize": {}} | self.tables
        path = [f"{folder}/{name}" for name in self.nights[night]] if self.nights else f"{folder}/rows"
        tables |= {"seed": 0 if self.nights else night, "source": tables["source"] | {"path": path}}
        if entries := tables.get("preprocess"):
            tables["preprocess"] = [
                each | {"join": f"{folder}/{JOINED}"} if "join" in each else each for each in entries
            ]
        return {name: table for name, table in tables.items() if table is not None}

    def last_file(self, night: int) -> str:
        return self.nights[night][-1] if self.nights else max(name for name in self.files if name != JOINED)


@cache
def workload(name: str, draw: int = 0) -> Workload:
    """Another draw has the same files with other values, many of them in the same number of bytes."""
    return WORKLOADS[name](np.random.default_rng(draw))


def _rows(random: Generator, count: int) -> tuple[np.ndarray, np.ndarray]:
    return random.normal(size=(count, 6)).round(4), random.choice(3, count, p=[0.6, 0.3, 0.1])


def _csv(header: str, rows: Iterable[Iterable[object]]) -> bytes:
    return "".join(f"{line}\n" for line in [header, *(",".join(map(str, row)) for row in rows)]).encode()


def _parquet(columns: dict[str, Any]) -> bytes:
    content = io.BytesIO()
    pq.write_table(pa.table(columns), content, row_group_size=200, compression="none", use_dictionary=False)
    return content.getvalue()


def _numbers(random: Generator, rows: int) -> dict[str, bytes]:
    files = {}
    for part in range(2):
        x, label = _rows(random, rows)
        files[f"rows/{part}.parquet"] = _parquet({f"f{at}": column for at, column in enumerate(x.T)} | {"kind": label})
    return files


def _dense(random: Generator) -> Workload:
    return Workload(_numbers(random, 400), {"source": {"label": "kind"}, "balance": {"batch_size": 12, "batches": 66}})


def _preprocessed(random: Generator) -> Workload:
    entries = [
        {"derive": {"shop": "cast(floor(abs(f0)) as int)"}},
        {"join": JOINED, "on": "shop"},
        {"derive": {"share": "f1 / size"}},
        {"where": "f2 > -1.5"},
    ]
    files = _numbers(random, 120) | {JOINED: _csv("shop,size", enumerate(random.integers(1, 10, 6)))}
    return Workload(files, {"source": {"label": "kind"}, "preprocess": entries})


def _sparse(random: Generator) -> Workload:
    files = {}
    for part in range(2):
        x, label = _rows(random, 200)
        columns = 1 + np.arange(3) * 50 + random.integers(0, 50, (200, 3))
        lines = [" ".join([str(label[i]), *map("{}:{}".format, columns[i], x[i])]) for i in range(200)]
        files[f"rows/{part}.libsvm"] = "\n".join(lines).encode()
    return Workload(files, {"source": {}, "compress": {"threshold": 0.5}})


def _windowed(random: Generator) -> Workload:
    files = {}
    for part in range(2):
        rows = ([part * 200 + i + i // 150 * 5, *x[:3]] for i, x in enumerate(_rows(random, 200)[0]))
        files[f"rows/{part}.csv"] = _csv("time,a,b,load", rows)
    return Workload(files, {"source": {"time": "time", "target": "load"}, "window": {"length": 4, "materialize": True}})


def _folds(random: Generator) -> Workload:
    return Workload(_numbers(random, 60), {"source": {"label": "kind"}, "holdout": {"test": 0.2, "folds": 2}})


def _forecast(random: Generator) -> Workload:
    rows = ([i % 3, i // 3, *x[:2]] for i, x in enumerate(_rows(random, 300)[0]) if i % 17)
    tables = {
        "source": {"time": "day", "series": "shop", "target": "sales", "future": "price"},
        "resample": {"every": 1, "fill": {"sales": 0, "price": "forward"}},
        "window": {"length": 4, "target_length": 2},
        "holdout": {"test": {"rows": 10}},
        "normalize": {"per": "series"},
    }
    return Workload({"rows/sales.csv": _csv("shop,day,price,sales", rows)}, tables)


def _small_files(random: Generator) -> Workload:
    """Enough to be cached in bundles."""
    files = {}
    for part in range(200):
        x, label = _rows(random, 2)
        files[f"rows/{part}.csv"] = _csv("a,b,kind", zip(x[:, 0], x[:, 1], label, strict=True))
    return Workload(files, {"source": {"label": "kind"}, "partition": {"workers": 2}})


def _typed(random: Generator) -> Workload:
    """A column of each type. Only its last row shows that `zip` is text, so a first run parses twice."""
    x, label = _rows(random, 300)
    days = np.datetime64("2024-01-01") + random.integers(0, 300, 300)
    zips = [*random.integers(100, 110, 299), "007"]
    rows = [
        [
            f"${abs(x[i, 0]):.2f}",
            int(x[i, 1] > 0) or "n/a",
            x[i, 2] > 0,
            days[i],
            zips[i],
            "abc"[label[i - 1]],
            label[i],
        ]
        for i in range(300)
    ]
    tables = {
        "source": {"label": "kind", "carry": "day", "on_missing": "mean"},
        "columns": {"zip": {"encode": "codes"}, "plan": {"encode": "one-hot"}},
    }
    return Workload({"rows/orders.csv": _csv("price,visits,is_new,day,zip,plan,kind", rows)}, tables)


def _history(random: Generator) -> Workload:
    """Payments with their customers' past, and a table that is joined as it was at each one's time."""
    files, first = {}, np.datetime64("2024-01-01T00:00:00")
    for night, hours in enumerate(np.split(np.arange(260), [170, 200, 230])):
        rows = (
            [first + 3600 * hour, random.integers(8), f"{random.uniform(10, 99):.2f}", int(random.random() < 0.3)]
            for hour in hours
        )
        files[f"rows/{night}.csv"] = _csv("paid_at,customer,amount,fraud", rows)
    limits = ([customer, first + 86400 * day, random.integers(100, 999)] for customer in range(8) for day in (-1, 4))
    spending = {"by": "customer", "over": ["1d", "7d"], "current": True, "aggregate": {"spent": "sum(amount)"}}
    tables = {
        "source": {"time": "paid_at", "label": "fraud", "label_delay": "6h", "ignore": ["customer"]},
        "preprocess": [{"join": JOINED, "on": "customer", "as_of": "valid_from"}],
        "history": [spending, {"by": "customer", "over": "3d", "aggregate": {"frauds": "sum(fraud)"}}],
        "holdout": {"test": 0.2, "by": "time"},
    }
    return Workload(files | {JOINED: _csv("customer,valid_from,credit", limits)}, tables, _growing(files))


def _nightly(random: Generator) -> Workload:
    """The scales stay, so most chunks are those of the version before."""
    files = {}
    for night in range(NIGHTS):
        x, label = _rows(random, 30 if night else 400)
        rows = ([*values, f"u{random.integers(20 + night)}", kind] for values, kind in zip(x, label, strict=True))
        files[f"rows/{night}.csv"] = _csv("a,b,c,d,e,f,user,kind", rows)
    tables = {
        "source": {"label": "kind"},
        "columns": {"user": {"encode": "codes"}},
        "fit": {"from": "previous"},
        "check": {"min_rows": 0.5, "max_shift": 3},
        "holdout": None,
        "shuffle": None,
    }
    return Workload(files, tables, _growing(files))


def _ids(random: Generator) -> Workload:
    """Each night corrects ten rows and brings new users. Known rows keep their subsets, and known users their codes."""
    files = {}
    for night in range(NIGHTS):
        ids = range(80 + 20 * night, 110 + 20 * night) if night else range(110)
        x, label = _rows(random, len(ids))
        users = random.integers(10, 20 + 5 * night, len(ids))
        rows = ([f"t{id:03}", f"{x[i, 0]:+.3f}", f"u{users[i]}", label[i]] for i, id in enumerate(ids))
        files[f"rows/{night}.csv"] = _csv("txn,a,user,kind", rows)
    source = {"label": "kind", "id": "txn", "on_repeat": "last"}
    return Workload(files, {"source": source, "columns": {"user": {"encode": "codes"}}}, _growing(files))


def _exports(random: Generator) -> Workload:
    """Each night has a whole export in another order, less its oldest rows, so rows are known only by their values."""
    (x, label), files = _rows(np.random.default_rng(0), 800), {}
    for night in range(NIGHTS):
        kept = random.permutation(np.arange(20 * night, 300 + 60 * night))[5:]
        files[f"rows/{night}.parquet"] = _parquet({"a": x[kept, 0], "b": x[kept, 1], "kind": label[kept]})
    return Workload(files, {"source": {"label": "kind"}}, [[name] for name in files])


def _growing(files: Iterable[str]) -> list[list[str]]:
    return [list(files)[: night + 1] for night in range(NIGHTS)]


_OF_ONE_NIGHT = (_dense, _preprocessed, _sparse, _windowed, _folds, _forecast, _small_files, _typed)
WORKLOADS: dict[str, Callable[[Generator], Workload]] = {
    make.__name__[1:]: make for make in (*_OF_ONE_NIGHT, _history, _nightly, _ids, _exports)
}
