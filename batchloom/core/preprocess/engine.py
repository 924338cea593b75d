"""All of DuckDB: one database in a process, which has no tables and can reach nothing outside itself."""

import json
import re
import threading
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, lru_cache
from typing import Any, NamedTuple

import duckdb
import pyarrow as pa

from batchloom.core.tables import arrow
from batchloom.core.tables.arrow import ArrowArray, ArrowTable, ArrowType

Error = duckdb.Error

_SEALED: dict[str, Any] = {
    "enable_external_access": False,
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "python_enable_replacements": False,
    "temp_directory": "",
    "threads": 1,  # each query runs on the thread of its task
}
_KEPT_QUERIES = 128  # by each thread
_THREAD = threading.local()


class Function(NamedTuple):
    """One of the forms that a name has."""

    type: str
    is_volatile: bool
    macro: str | None


def syntax_tree(expression: str) -> dict[str, Any]:
    """Of `select (expression)`, as DuckDB's JSON. Nothing is looked up or run."""
    query = f"select {enclosed(expression)}".replace("'", "''")
    return dict(json.loads(_cursor().execute(f"select json_serialize_sql('{query}')").fetchall()[0][0]))


@cache
def functions() -> dict[str, list[Function]]:
    columns = "lower(function_name), function_type, coalesce(stability = 'VOLATILE', false), macro_definition"
    found: dict[str, list[Function]] = {}
    for name, *form in _cursor().execute(f"select distinct {columns} from duckdb_functions()").fetchall():
        found.setdefault(name, []).append(Function(*form))
    return found


def enclosed(expression: str) -> str:
    return f"({expression}\n)"  # the line break ends a comment


def bind(expression: str, table: ArrowTable) -> None:
    """Raises `Error` unless the expression fits the columns' types."""
    _cursor().from_arrow(table).project(enclosed(expression))


def evaluate(expressions: Sequence[str], table: ArrowTable) -> list[ArrowArray]:
    """In one query, which costs as much as tens of thousands of rows do."""
    if not hasattr(_THREAD, "query"):
        _THREAD.query = lru_cache(_KEPT_QUERIES)(_query)
    feed, relation = _THREAD.query(tuple(expressions), tuple(zip(table.column_names, table.schema.types, strict=True)))
    feed.table = table
    results = relation.to_arrow_table()
    assert feed.table is None, "DuckDB has not read the rows"
    return list(map(arrow.whole, results.columns))


@dataclass
class _Feed:
    """A source that has other rows each time, so that a query is bound once for all of them."""

    schema: Any
    table: ArrowTable = None

    def __arrow_c_schema__(self) -> object:
        return self.schema.__arrow_c_schema__()

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        table, self.table = self.table, None
        return table.__arrow_c_stream__(requested_schema)


def _query(expressions: tuple[str, ...], columns: tuple[tuple[str, ArrowType], ...]) -> tuple[_Feed, Any]:
    feed = _Feed(pa.schema(columns))
    return feed, _cursor().from_arrow(feed).project(", ".join(map(enclosed, expressions)))


def cause_of(error: Exception) -> str:
    """DuckDB's first line, without the class of the error and without advice on settings that are sealed here."""
    line = re.sub(r"^[\w ]+ Error: ", "", str(error).strip().partition("\n")[0])
    return re.sub(r"\.? Use TRY\(.*", "", line).rstrip(".")


def _cursor() -> Any:
    if not hasattr(_THREAD, "cursor"):
        _THREAD.cursor = _database().cursor()
    return _THREAD.cursor


@cache
def _database() -> Any:
    database = duckdb.connect(config=_SEALED)
    # Both would follow the machine's locale.
    database.execute("set global TimeZone = 'UTC'; set global Calendar = 'gregorian'; set lock_configuration = true")
    return database
