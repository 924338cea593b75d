"""All of DuckDB: one database in a process, which has no tables and can reach nothing outside itself."""

import json
import re
import threading
from collections.abc import Sequence
from functools import cache
from typing import Any, NamedTuple

import duckdb

from batchloom.core.tables import arrow
from batchloom.core.tables.arrow import ArrowArray, ArrowTable

Error = duckdb.Error

_SEALED: dict[str, Any] = {
    "enable_external_access": False,
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "python_enable_replacements": False,
    "temp_directory": "",
    "threads": 1,  # each query runs on the thread of its task
}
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
    """In one query, which costs as much as a hundred thousand rows do."""
    results = _cursor().from_arrow(table).project(", ".join(map(enclosed, expressions))).to_arrow_table()
    return list(map(arrow.whole, results.columns))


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
