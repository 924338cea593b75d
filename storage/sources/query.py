"""A query's rows from PostgreSQL, SQLite or DuckDB, as files in the cache. Nothing is written to the database.

The same rows give the same files, in whatever order they come.
"""

import os
import re
import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from importlib import import_module
from typing import Any
from urllib.parse import quote, unquote

import duckdb
import pyarrow as pa

from batchloom.core.columns.names import find_columns
from batchloom.core.columns.roles import distinct_names
from batchloom.core.errors import InputError
from batchloom.core.expressions.engine import in_quotes
from batchloom.core.secrets import with_variables
from batchloom.core.settings import Pipeline, Source
from batchloom.core.urls import hide_secrets
from batchloom.storage.fs.base import Folder
from batchloom.storage.groups import digest
from batchloom.storage.sources.spool import spool

_LEAST_MEMORY = 200 << 20
_MOST_DIGITS = 38
_BATCH_ROWS = 1 << 14

_POSTGRES = re.compile(r"postgres(?:ql)?(?:\+\w+)?(://(?:[^@/?#]*@)?[^@]*)")
_SECONDS_TO_CONNECT = 30
_LOST = re.compile(
    r"server closed|terminating conn|connection (refused|reset|timed out|not open)|(lost|no) connection|timeout expired"
    r"|could not (receive|send|translate)|unreachable|no route|system is (starting|shutting|in recovery|not yet)"
    r"|too many (clients|connections)|conflict with recovery|SSL (SYSCALL|connection has been)|database is locked",
    re.IGNORECASE,
)
_SQLITE_KINDS = ("null", "0", "0.5", "''", "x''")  # each can hold those before it
_SQLITE_KIND = (
    "max(case typeof(nullif({0}, '' collate binary)) "
    "when 'null' then 0 when 'integer' then 1 when 'real' then 2 when 'text' then 3 else 4 end) "
    # Whole numbers that no real can hold become text beside a real, or such ids would merge.
    "+ (max(typeof({0}) = 'real') and max(typeof({0}) = 'integer' and {0} <> cast({0} as real) + 0.0) "
    "and not max(typeof(nullif({0}, '' collate binary)) in ('text', 'blob')))"
)
# SQLite's .import leaves empty text among numbers. And among text, the driver would round a real to 7 digits.
_SQLITE_NUMBER = "nullif({0}, '' collate binary)"
_SQLITE_TEXT = "iif(typeof({0}) = 'real', quote(iif({0} = cast({0} as integer), cast({0} as integer), {0})), {0})"


def fetch(pipeline: Pipeline, cache: Folder, memory: int, most_rows: int | None = None) -> Source:
    """Save the result, and return a source that reads it. That names no database, so no password is ever kept."""
    source, query = pipeline.source, _statement(pipeline.source)
    asked = query if most_rows is None else f"select * from (\n{query}\n) as result limit {most_rows}"
    with _scratch(memory) as (folder, settings), connected(f"{folder}/rows.duckdb", settings) as staging:
        schema = _stage(batches_of(asked, source, settings | {"temp_directory": f"{folder}/query"}), staging)
        if not staging.sql("from result limit 1").fetchall():
            raise InputError("source.query gives no rows.\nCheck its conditions, and source.database.")
        columns = ", ".join(f"{_typed(field, staging)} as {in_quotes(field.name)}" for field in schema)
        order = _order(pipeline, schema, staging)
        rows = staging.sql(f"select {columns} from result {order}").to_arrow_reader(_BATCH_ROWS)
        # A version records a hash of the query, since its text may hold a key.
        recorded = {"query": f"a query with the hash {digest(query)[:12]}", "database": None}
        return spool(rows, source.model_copy(update=recorded), cache).source


def count(source: Source, memory: int) -> int:
    with _scratch(memory) as (_, settings):
        batches = batches_of(f"select count(*) from (\n{_statement(source)}\n) as result", source, settings)
        return int(pa.Table.from_batches(list(batches))[0][0].as_py())


def _statement(source: Source) -> str:
    return re.sub(r";(\s|--[^'\n]*)*\Z", "", str(source.query))


@contextmanager
def _scratch(memory: int) -> Iterator[tuple[str, dict[str, str]]]:
    """A folder, and settings under which two connections of DuckDB together keep to the budget."""
    with tempfile.TemporaryDirectory(prefix="batchloom-query-") as folder:
        limit = max(_LEAST_MEMORY, memory // 2)
        threads = min(pa.cpu_count(), limit // _LEAST_MEMORY)
        try:
            yield folder, {"memory_limit": f"{limit}B", "threads": str(threads), "temp_directory": f"{folder}/sort"}
        except duckdb.Error as error:
            cause = str(error).partition("\n")[0].rstrip(".")
            raise InputError(
                f"The result of source.query could not be put in order: {cause}.\n"
                "Check the room in TMPDIR and run.memory, and cast any unusual column to text."
            ) from None


def _stage(batches: Any, staging: Any) -> Any:
    """Copy the rows to a table `result` on disk, and return their schema."""
    with closing(batches):
        empty = next(batches)
        names = distinct_names(empty.schema.names)
        staging.from_arrow(empty.rename_columns(names)).create("result")
        staging.begin()
        for batch in batches:
            staging.from_arrow(batch.rename_columns(names)).insert_into("result")
        staging.commit()
    return pa.schema(map(pa.Field.with_name, empty.schema, staging.table("result").columns))


def _typed(field: Any, staging: Any) -> str:
    """The column as an expression. PostgreSQL's numeric comes as text."""
    column, kind = in_quotes(field.name), getattr(field.type, "type_name", None)
    if kind == "numeric":
        whole, fraction = (f"max(length(split_part(ltrim({column}, '-'), '.', {part})))" for part in (1, 2))
        words = f"bool_or({column} ~ '.*[a-zA-Z].*')"
        [(digits, scale, is_odd)] = staging.sql(f"select {whole}, {fraction}, {words} from result").fetchall()
        is_exact = digits is not None and digits + scale <= _MOST_DIGITS and not is_odd
        return f"{column}::decimal({_MOST_DIGITS}, {scale})" if is_exact else f"{column}::double"
    return f"epoch({column})" if pa.types.is_interval(field.type) else column


def _order(pipeline: Pipeline, schema: Any, staging: Any) -> str:
    """The clause that sorts by the time, the id and then all columns, unless the rows' order may mean something."""
    source, every = pipeline.source, range(len(schema))
    time, ids = (
        [each if isinstance(each, int) else find_columns([each], schema.names)[0] for each in columns]
        for columns in (source.time, source.id)
    )
    if time:
        is_meant = len(time) > 1 or time[0] not in every or not _rises(schema.field(time[0]), staging)
    else:
        are_steps = pipeline.window or source.on_missing == "forward" or getattr(pipeline.holdout, "by", "") == "time"
        is_meant = bool(are_steps or (not ids and re.search(r"(?i)\border\s+by\b", str(source.query))))
    keys = dict.fromkeys(at + 1 for at in (*time, *ids, *every) if at is not None and at in every)
    return "" if is_meant or source.on_repeat in ("first", "last") else f"order by {', '.join(map(str, keys))}"


def _rises(field: Any, staging: Any) -> bool:
    """Whether a column sorts in the order of time, as text such as 31.01.2024 does not."""
    unlike_iso = rf"from result where {in_quotes(field.name)} !~ '\d{{4}}-\d\d-\d\d([ T]\d\d[\d:.]*Z?)?' limit 1"
    return not (pa.types.is_string(field.type) and staging.sql(unlike_iso).fetchall())


def batches_of(query: str, source: Source, settings: dict[str, str]) -> Iterator[Any]:
    """The query's batches, after an empty one with the schema. A lost connection raises ConnectionError."""
    database = str(with_variables(source.database, "source.database"))
    if os.path.isdir(database):
        rows = _from_files(query, database, settings)
    elif found := _POSTGRES.fullmatch(database):
        rows = _from_postgres(query, f"postgresql{found[1]}")
    elif database.startswith("sqlite:///"):
        rows = _from_sqlite(query, database.removeprefix("sqlite:///"))
    else:
        # It is not shown, since there is no telling which part of it is the password.
        raise InputError(
            "source.database is not a URL such as postgresql://user:password@host/name or sqlite:///file.db.\n"
            "Write it so. In a password, write %40 for @, %2F for /, %3F for ? and %23 for #."
        )
    try:
        with rows as reader:
            yield pa.RecordBatch.from_pylist([], reader.schema)
            yield from reader
        return
    except InputError:
        raise
    except Exception as error:  # the libraries' errors have no class in common
        cause = _without_password(" ".join(str(error).split()), database).rstrip(".")
    # Raised out here, so that it does not carry the library's error and its words.
    if _LOST.search(cause):
        raise ConnectionError(f"The database did not answer: {cause}")
    raise InputError(
        f"source.query failed: {cause[:600]}.\nCheck the query and source.database. A query may only read."
    )


def _without_password(text: str, url: str) -> str:
    text = hide_secrets(text, url)
    for password in re.findall(r"password=([^&]+)", url):
        text = text.replace(password, "").replace(unquote(password), "")
    return text


@contextmanager
def _from_postgres(query: str, url: str) -> Iterator[Any]:
    if "connect_timeout=" not in url:
        url += f"{'&' if '?' in url else '?'}connect_timeout={_SECONDS_TO_CONNECT}"
    with closing(_driver("postgresql").connect(url)) as connection, connection.cursor() as cursor:
        cursor.execute("set transaction read only")
        cursor.execute(f"select * from (\n{query}\n) as result limit 0")
        fields = {f"c{at}": field for at, field in enumerate(cursor.fetch_arrow_table().schema)}
        values = ", ".join(f"{_readable(*each)} as {in_quotes(each[1].name)}" for each in fields.items())
        cursor.execute(f"select {values} from (\n{query}\n) as result ({', '.join(fields)})")
        yield cursor.fetch_record_batch()


def _readable(column: str, field: Any) -> str:
    """A column of PostgreSQL in a type that the driver reads rightly.

    It gives money in cents, an infinite time as some finite one, and a type that it does not know as bytes.
    """
    kind, is_list = field.metadata[b"POSTGRESQL:type"].decode().removeprefix("_"), pa.types.is_list(field.type)
    if kind in ("money", "numeric"):
        return f"{column}::numeric[]::float8[]" if is_list else f"{column}::numeric"
    if kind == "uuid" or isinstance(field.type.value_type if is_list else field.type, pa.OpaqueType):
        return f"{column}::text[]" if is_list else f"nullif(concat({column}), '')"  # a cast adds /32 to an address
    is_time = pa.types.is_timestamp(field.type) or pa.types.is_date(field.type)
    return f"case when isfinite({column}) then {column} end" if is_time else column


@contextmanager
def _from_sqlite(query: str, path: str) -> Iterator[Any]:
    if not os.path.isfile(path):
        raise InputError(
            f"{path}, which source.database names, does not exist.\nCheck it. An absolute path has 4 slashes."
        )
    with closing(_driver("sqlite").connect(f"file:{quote(path)}?mode=ro")) as connection, connection.cursor() as cursor:
        # The driver types a column by its first rows, and SQLite by each value. So a row of the right types goes first.
        cursor.execute(f"select * from (\n{query}\n) limit 0")
        names = [in_quotes(name) for name in cursor.fetch_arrow_table().column_names]
        cursor.execute(f"select {', '.join(map(_SQLITE_KIND.format, names))} from (\n{query}\n)")
        kinds = {name: kind or 0 for name, kind in zip(names, cursor.fetchone(), strict=True)}
        first = ", ".join(f"{_SQLITE_KINDS[kind]} as {name}" for name, kind in kinds.items())
        values = ", ".join((_SQLITE_NUMBER if kind < 3 else _SQLITE_TEXT).format(name) for name, kind in kinds.items())
        cursor.execute(f"select {first} union all select {values} from (select * from (\n{query}\n) limit -1)")
        reader = cursor.fetch_record_batch()
        batches = (batch.slice(int(number == 0)) for number, batch in enumerate(reader))
        yield pa.RecordBatchReader.from_batches(reader.schema, batches)


@contextmanager
def _from_files(query: str, folder: str, settings: dict[str, str]) -> Iterator[Any]:
    with connected(":memory:", settings | {"file_search_path": folder}) as connection:
        if [each.type for each in connection.extract_statements(query)] != [duckdb.StatementType.SELECT]:
            raise InputError("source.query is not one select.\nWrite one statement, which only reads.")
        yield connection.sql(query).to_arrow_reader(_BATCH_ROWS)


def connected(file: str, settings: dict[str, str]) -> Any:
    connection = duckdb.connect(file, config={"autoinstall_known_extensions": False})
    # The zone and the calendar would follow the machine's locale.
    for name, value in {"TimeZone": "UTC", "Calendar": "gregorian", "enable_progress_bar": "false", **settings}.items():
        connection.execute(f"set {name} = ?", [value])
    return connection


def _driver(name: str) -> Any:
    try:
        return import_module(f"adbc_driver_{name}.dbapi")
    except ImportError:
        raise InputError(
            f'source.database needs the package adbc-driver-{name}.\nInstall it: pip install "batchloom[database]"'
        ) from None
