"""A query's rows from PostgreSQL, SQLite or DuckDB. Nothing is ever written to the database."""

import os
import re
from collections.abc import Iterator
from contextlib import closing, contextmanager
from importlib import import_module
from typing import Any
from urllib.parse import quote, unquote

import duckdb
import pyarrow as pa

from batchloom.core.errors import InputError
from batchloom.core.secrets import with_variables
from batchloom.core.settings import Source
from batchloom.core.urls import hide_secrets

BATCH_ROWS = 1 << 14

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
    "max(case typeof({}) when 'null' then 0 when 'integer' then 1 when 'real' then 2 when 'text' then 3 else 4 end)"
)


def batches_of(query: str, source: Source, settings: dict[str, str]) -> Iterator[Any]:
    """At least one, which may be empty. `settings` are DuckDB's. A lost connection is a `ConnectionError`."""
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
        cursor.execute(query)
        yield cursor.fetch_record_batch()


@contextmanager
def _from_sqlite(query: str, path: str) -> Iterator[Any]:
    if not os.path.isfile(path):
        raise InputError(
            f"{path}, which source.database names, does not exist.\nCheck it. An absolute path has 4 slashes."
        )
    with closing(_driver("sqlite").connect(f"file:{quote(path)}?mode=ro")) as connection, connection.cursor() as cursor:
        # The driver types a column by its first rows, and SQLite by each value. So a row of the right types goes first.
        cursor.execute(f"select * from (\n{query}\n) limit 0")
        names = [identifier(name) for name in cursor.fetch_arrow_table().column_names]
        cursor.execute(f"select {', '.join(map(_SQLITE_KIND.format, names))} from (\n{query}\n)")
        first = (f"{_SQLITE_KINDS[kind or 0]} as {name}" for kind, name in zip(cursor.fetchone(), names, strict=True))
        cursor.execute(f"select {', '.join(first)} union all select * from (select * from (\n{query}\n) limit -1)")
        reader = cursor.fetch_record_batch()
        batches = (batch.slice(int(number == 0)) for number, batch in enumerate(reader))
        yield pa.RecordBatchReader.from_batches(reader.schema, batches)


@contextmanager
def _from_files(query: str, folder: str, settings: dict[str, str]) -> Iterator[Any]:
    with connected(":memory:", settings | {"file_search_path": folder}) as connection:
        if [each.type for each in connection.extract_statements(query)] != [duckdb.StatementType.SELECT]:
            raise InputError("source.query is not one select.\nWrite one statement, which only reads.")
        yield connection.sql(query).to_arrow_reader(BATCH_ROWS)


def connected(file: str, settings: dict[str, str]) -> Any:
    connection = duckdb.connect(file, config={"autoinstall_known_extensions": False})
    # The zone and the calendar would follow the machine's locale.
    for name, value in {"TimeZone": "UTC", "Calendar": "gregorian", "enable_progress_bar": "false", **settings}.items():
        connection.execute(f"set {name} = ?", [value])
    return connection


def identifier(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def _driver(name: str) -> Any:
    try:
        return import_module(f"adbc_driver_{name}.dbapi")
    except ImportError:
        raise InputError(
            f'source.database needs the package adbc-driver-{name}.\nInstall it: pip install "batchloom[database]"'
        ) from None
