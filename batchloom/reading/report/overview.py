"""The report's numbers and tables."""

import datetime
import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass

from batchloom.core.errors import DamagedError, InputError
from batchloom.core.settings import Pipeline
from batchloom.core.settings.types import plain
from batchloom.core.wording import byte_size, quoted
from batchloom.reading.history import version_rows
from batchloom.reading.version import Version
from batchloom.storage.groups import Facts
from batchloom.storage.versions.root import names_in

_MOST_ROWS = 50


@dataclass(frozen=True)
class Table:
    title: str
    headings: list[str]
    rows: list[list[str]]
    words: int = 1
    """How many of the first columns hold text rather than numbers."""
    note: str = ""
    is_folded: bool = False


def key_figures(version: Version) -> dict[str, str]:
    facts = version.facts
    x = version.group.rows("timeline" if "timeline" in version.group else "train/0/x")
    figures = {"source rows": f"{sum(source['rows'] for source in facts['sources']):,}"}
    figures |= {name: f"{subset['examples']:,}" for name, subset in facts["subsets"].items()}
    figures[f"shape of x, {x.dtype.name}"] = " \N{MULTIPLICATION SIGN} ".join(f"{n:,}" for n in version.example_shape)
    if version.classes:
        figures["classes"] = f"{len(version.classes):,}"
    if facts["batch_size"]:
        figures["batch size"] = f"{facts['batch_size']:,}"
    return figures | {"on disk": byte_size(version.group.manifest["bytes"])}


def tables(version: Version, history: list[Facts]) -> list[Table]:
    facts = version.facts
    left_out = [[reason, f"{count:,}"] for reason, count in facts["left_out"].items() if count]
    sources = [
        [source["path"].rpartition("/")[2], f"{source['rows']:,}", byte_size(source["bytes"])]
        for source in _newest_first(version, history)[:_MOST_ROWS]
    ]
    rows = version_rows(history, version.store.latest(), version.store.held(), version.store.tags())
    versions = [[name, moment(published), marks] for name, published, marks in rows[:_MOST_ROWS]]
    settings = [list(pair) for pair in _settings(facts["pipeline"])]
    return [
        _statistics(version),
        Table("Left out", ["what", "count"], left_out),
        Table(
            "Sources",
            ["file", "rows", "size"],
            sources,
            note=f"The newest first. {_first_of(len(facts['sources']))}",
            is_folded=True,
        ),
        Table("Settings", ["key", "value"], settings, words=2),
        Table("Versions", ["version", "published", ""], versions, words=3, note=_first_of(len(history))),
    ]


def moment(published: str) -> str:
    return f"{datetime.datetime.fromisoformat(published):%Y-%m-%d %H:%M} UTC"


def _newest_first(version: Version, history: list[Facts]) -> list[Facts]:
    """Those that the version before lacked, and then the others from the last name to the first."""
    names, known = names_in(history), set[str]()
    with suppress(DamagedError, InputError):
        if version.name in names[1:]:
            before = version.store.open(names[names.index(version.name) - 1])
            known = {source["hash"] for source in before.facts["sources"]}
    return sorted(version.facts["sources"], key=lambda source: source["hash"] not in known)[::-1]


def _statistics(version: Version) -> Table:
    keys, count = ("count", "mean", "std", "min", "max"), len(version.group.array("statistics/mean"))

    def first(name: str) -> list[float]:
        return list(version.group.array(f"statistics/{name}").read(0, min(count, _MOST_ROWS)).tolist())

    numbers = first("columns") if "statistics/columns" in version.group else range(count)
    dimensions = len(version.facts["input"]["shape"])
    unnamed = (f"{'column' if dimensions == 1 else 'channel'} {n}" if dimensions != 2 else "all" for n in numbers)
    rows = [
        [name, f"{known:,}", *("" if math.isnan(value) else f"{value:.6g}" for value in values)]
        for name, known, *values in zip(version.facts["features"] or unnamed, *map(first, keys), strict=False)
    ]
    note = f"Of the train rows, before scaling. {_first_of(count)}"
    return Table("Column statistics", ["column", *keys], rows, note=note)


def _settings(tables: Facts) -> Iterator[tuple[str, str]]:
    """Those that differ from the defaults. Paths are left out, since a report is passed around."""
    with suppress(InputError):  # those of a later release are shown whole
        tables = plain(Pipeline(**tables))
    for name, table in tables.items():
        if not isinstance(table, dict):
            yield name, quoted(table)
        elif not table:
            yield f"[{name}]", "defaults"
        else:
            for key, value in table.items():
                if key != "path":
                    yield f"{name}.{key}", quoted(_without_folders(value))


def _without_folders(value: object) -> object:
    if isinstance(value, dict):
        return {key: _without_folders(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_without_folders, value[:_MOST_ROWS])) + ["…"] * (len(value) > _MOST_ROWS)
    is_location = isinstance(value, str) and (value.startswith("/") or "://" in value)
    return str(value).rpartition("/")[2] if is_location else value


def _first_of(count: int) -> str:
    return f"The first {_MOST_ROWS} of {count:,}; `batchloom inspect --json` lists all." * (count > _MOST_ROWS)
