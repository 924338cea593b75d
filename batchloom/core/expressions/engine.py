"""All of DuckDB: one database in a process, which has no tables and can reach nothing outside itself."""

import json
import re
import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, lru_cache
from typing import Any, NamedTuple

import duckdb
import pyarrow as pa

from batchloom.core.columns import arrow
from batchloom.core.columns.arrow import ArrowArray, ArrowTable, ArrowType
from batchloom.core.limits import MAX_MADE_ITEMS

Error = duckdb.Error

_SEALED: dict[str, Any] = {
    "enable_external_access": False,
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "python_enable_replacements": False,
    "temp_directory": "",
    "threads": 1,  # each query runs on the thread of its task
}
# DuckDB's memory limit does not reach what these functions make. For each overload: its parameters, and that size.
_RANGES = {"a": "a", "a, b": "b - a", "a bigint, b bigint, c bigint": "(b - a) / c", "a, b, c": ""}
_SIZED = {
    ("range", "generate_series"): _RANGES,
    ("list_resize", "array_resize"): {"a, b": "b", "a, b, c": "b"},
    ("lpad", "rpad"): {"a, b, c": "b"},
    ("repeat",): {"a, b": "b"},
}
_KEPT_QUERIES = 128  # by each thread
_THREAD = threading.local()


class Overload(NamedTuple):
    type: str
    is_volatile: bool
    macro: str | None


class SqlDialect(NamedTuple):
    is_ieee: bool = False
    """Whether a division by zero is infinite, as in the transforms of format 2, and not missing."""
    zone: str | None = None


def syntax_tree(expression: str) -> dict[str, Any]:
    """The tree of `select (expression)`, as DuckDB's JSON. Nothing is looked up or run."""
    query = f"select {enclosed(expression)}".replace("'", "''")
    return dict(json.loads(_cursor().execute(f"select json_serialize_sql('{query}')").fetchall()[0][0]))


@cache
def functions() -> dict[str, list[Overload]]:
    columns = "lower(function_name), function_type, coalesce(stability = 'VOLATILE', false), macro_definition"
    query, overloads = f"select distinct {columns} from duckdb_functions() where internal", dict[str, list[Overload]]()
    for name, *overload in _cursor().execute(query).fetchall():
        overloads.setdefault(name, []).append(Overload(*overload))
    return overloads


def enclosed(expression: str) -> str:
    return f"({expression}\n)"  # the line break ends a comment


def in_quotes(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


@lru_cache(1024)
def misfit(expression: str, columns: tuple[tuple[str, ArrowType], ...]) -> str | None:
    """Why an expression does not fit these columns' types, if it does not."""
    try:
        _query((expression,), columns or (("row", pa.null()),), SqlDialect())
    except Error as error:
        return cause_of(error).removesuffix(". You might need to add explicit type casts")
    return None


def evaluate(expressions: Sequence[str], table: ArrowTable, dialect: SqlDialect) -> list[ArrowArray]:
    """Evaluate all the expressions in one query, since starting a query costs as much as tens of thousands of rows."""
    if not hasattr(_THREAD, "query"):
        _THREAD.query = lru_cache(_KEPT_QUERIES)(_query)
    columns = tuple(zip(table.column_names, table.schema.types, strict=True))
    feed, relation = _THREAD.query(tuple(expressions), columns, dialect)
    feed.table = table
    results = relation.to_arrow_table()
    assert feed.table is None, "DuckDB has not read the rows"
    zoned = pa.timestamp("us", dialect.zone or "UTC")  # as Arrow spells it
    return [arrow.whole(each.cast(zoned) if getattr(each.type, "tz", None) else each) for each in results.columns]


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


def _query(
    expressions: tuple[str, ...], columns: tuple[tuple[str, ArrowType], ...], dialect: SqlDialect
) -> tuple[_Feed, Any]:
    feed = _Feed(pa.schema(columns))
    return feed, _cursor(dialect).from_arrow(feed).project(", ".join(map(enclosed, expressions)))


def for_one_row(
    expression: str, columns: Mapping[str, str], dialect: SqlDialect
) -> tuple[Callable[[Sequence[Any]], Any], str]:
    """Prepare a statement. Returns it as a function of the columns' values, and the SQL type of its result.

    `columns` has the SQL type of each column.
    """
    given = (f"${at}::{type} as {in_quotes(name)}" for at, (name, type) in enumerate(columns.items(), 1))
    query = f"select {enclosed(expression)} from (select {', '.join(given) or 1})"
    (statement,) = _cursor(dialect).extract_statements(query)
    tried = _cursor(dialect).execute(statement, [None] * len(columns))
    type, _ = str(tried.description[0][1]), tried.fetchall()
    return lambda values: _cursor(dialect).execute(statement, values).fetchall()[0][0], type


def cause_of(error: Exception) -> str:
    """The first line of DuckDB's error, without its class and without advice on settings that are sealed here."""
    line = re.sub(r"^[\w ]+ Error: ", "", str(error).strip().partition("\n")[0])
    line = re.sub(r"Could not convert string '(\w+\(\) makes .*)' to INT64.*", r"\1", line)
    return re.sub(r"\.? Use TRY\(.*", "", line).rstrip(".")


def _bounded(name: str, sizes: Mapping[str, str]) -> str:
    """The SQL of a macro that replaces a function, and fails on a row whose value would be too long."""
    bodies = []
    for parameters, size in sizes.items():
        # A cast that fails, since `try` takes no error().
        fails = f"('{name}() makes at most {MAX_MADE_ITEMS:,} items, and is asked for ' || ({size}))::bigint is null"
        call = f"system.main.{name}({parameters.replace(' bigint', '')})"
        guarded = f"case when case when {size} > {MAX_MADE_ITEMS} then {fails} end then null else {call} end"
        bodies.append(f"({parameters}) as {guarded if size else call}")
    return f"create macro {name}{', '.join(bodies)}"


def _cursor(dialect: SqlDialect = SqlDialect()) -> Any:  # noqa: B008
    cursors = vars(_THREAD).setdefault("cursors", {})
    if dialect not in cursors:
        cursors[dialect] = _database(dialect).cursor()
    return cursors[dialect]


@cache
def _database(dialect: SqlDialect) -> Any:
    database = duckdb.connect(config=_SEALED)
    # Both would follow the machine's locale.
    zone = re.sub("^(?=[-+])", "GMT", dialect.zone or "UTC").replace("'", "''")
    database.execute(f"set global TimeZone = '{zone}'; set global Calendar = 'gregorian'")
    if not dialect.is_ieee:
        database.execute("set global ieee_floating_point_ops = false; set global error_on_division_by_zero = false")
        database.execute(";".join(_bounded(name, sizes) for names, sizes in _SIZED.items() for name in names))
    database.execute("set lock_configuration = true")
    return database
