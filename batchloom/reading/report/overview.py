"""The report's numbers and tables."""

import os
from collections.abc import Iterator
from contextlib import suppress

from batchloom.core.errors import DamagedError, InputError
from batchloom.core.settings import Pipeline
from batchloom.core.settings.types import plain
from batchloom.core.urls import map_locations
from batchloom.core.wording import byte_size, quoted
from batchloom.reading import tables
from batchloom.reading.report import examples
from batchloom.reading.summary import source_rows
from batchloom.reading.tables import TextTable
from batchloom.reading.version import Version
from batchloom.storage.groups import Facts

_MOST_ROWS = 50
_MOST_CLASS_COLUMNS = 4


def key_figures(version: Version) -> dict[str, str]:
    facts = version.facts
    x = version.group.rows("timeline" if "timeline" in version.group else "train/0/x")
    figures = {"source rows": f"{source_rows(version):,}"}
    figures |= {name: f"{subset['examples']:,}" for name, subset in facts["subsets"].items()}
    figures[f"shape of x, {x.dtype.name}"] = " \N{MULTIPLICATION SIGN} ".join(f"{n:,}" for n in version.example_shape)
    if version.classes:
        figures["classes"] = f"{len(version.classes):,}"
    if facts["batch_size"]:
        figures["batch size"] = f"{facts['batch_size']:,}"
    return figures | {"on disk": byte_size(version.group.manifest["bytes"])}


def titled_tables(version: Version) -> list[tuple[str, str, TextTable]]:
    """The title, the note and the content of each of the report's tables."""
    return [
        ("Folds", "`batchloom report --fold` shows one of them.", tables.folds(version, _MOST_CLASS_COLUMNS)),
        ("Sample histories", "The last events of a few train windows.", examples.histories(version)),
        ("Column statistics", "", tables.statistics(version, _MOST_ROWS)),
        ("Left out", "", tables.left_out(version)),
        ("Sources", "The newest first.", _sources(version).first(_MOST_ROWS)),
        ("Settings", "", TextTable(("key", "value"), list(_settings(version.facts["pipeline"])), 2)),
        ("Versions", "", tables.versions(version.store).first(_MOST_ROWS)),
    ]


def _sources(version: Version) -> TextTable:
    """The source files: first those that the version before lacked, then the others by falling name."""
    known = set()
    with suppress(DamagedError, InputError):  # there may be no version before, or a damaged one
        known = {source["hash"] for source in version.store.open(version.store.before(version.name)).facts["sources"]}
    sources = sorted(version.facts["sources"], key=lambda source: source["hash"] not in known)[::-1]
    rows = [(source["path"].rpartition("/")[2], source["rows"], byte_size(source["bytes"])) for source in sources]
    return TextTable(("file", "rows", "size"), rows)


def _settings(pipeline: Facts) -> Iterator[tuple[str, str]]:
    """The settings that differ from the defaults. Paths are left out, since a report is passed around."""
    with suppress(InputError):  # settings of a later release are shown whole
        pipeline = plain(Pipeline(**pipeline))
    for name, table in pipeline.items():
        if not isinstance(table, dict):
            yield name, quoted(map_locations({name: table}, os.path.basename)[name])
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
