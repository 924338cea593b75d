"""A query's result as files in the cache. The same rows give the same files, in whatever order they come."""

import re
import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Any

import duckdb
import pyarrow as pa

from batchloom.core.columns.names import find_columns
from batchloom.core.columns.roles import distinct_names
from batchloom.core.errors import InputError
from batchloom.core.settings import Pipeline, Source
from batchloom.storage.fs.base import Folder
from batchloom.storage.sources.python.spool import spool
from batchloom.storage.sources.queries.engines import BATCH_ROWS, batches_of, connected, identifier

_LEAST_MEMORY = 200 << 20
_MOST_DIGITS = 38


def fetch(pipeline: Pipeline, cache: Folder, memory: int, most_rows: int | None = None) -> Source:
    """The source that reads those files. It has neither the query nor the database, so no password is ever kept."""
    source, query = pipeline.source, _statement(pipeline.source)
    asked = query if most_rows is None else f"select * from (\n{query}\n) as result limit {most_rows}"
    with _scratch(memory) as (folder, settings), connected(f"{folder}/rows.duckdb", settings) as staging:
        schema = _stage(batches_of(asked, source, settings | {"temp_directory": f"{folder}/query"}), staging)
        if not staging.sql("from result limit 1").fetchall():
            raise InputError("source.query gives no rows.\nCheck its conditions, and source.database.")
        columns = ", ".join(f"{_typed(field, staging)} as {identifier(field.name)}" for field in schema)
        order = _order(pipeline, schema, staging)
        rows = staging.sql(f"select {columns} from result {order}").to_arrow_reader(BATCH_ROWS)
        return spool(rows, source.model_copy(update={"query": None, "database": None}), cache).source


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
    """Copies the rows to a table `result` on disk, and gives their schema."""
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
    """The column as an expression. PostgreSQL's numeric comes as text, and its uuid as bytes."""
    column, kind = identifier(field.name), getattr(field.type, "type_name", None)
    if kind == "uuid":
        return f"lower(hex({column}))::uuid"
    if kind == "numeric":
        whole, fraction = (f"max(length(split_part(ltrim({column}, '-'), '.', {part})))" for part in (1, 2))
        words = f"bool_or({column} ~ '.*[a-zA-Z].*')"
        [(digits, scale, is_odd)] = staging.sql(f"select {whole}, {fraction}, {words} from result").fetchall()
        is_exact = digits is not None and digits + scale <= _MOST_DIGITS and not is_odd
        return f"{column}::decimal({_MOST_DIGITS}, {scale})" if is_exact else f"{column}::double"
    return f"epoch({column})" if pa.types.is_interval(field.type) else column


def _order(pipeline: Pipeline, schema: Any, staging: Any) -> str:
    """By the time, the id and then all columns, unless the order in which the rows came may mean something."""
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
    """Whether its order is that of time, as it is not for text such as 31.01.2024."""
    unlike_iso = rf"from result where {identifier(field.name)} !~ '\d{{4}}-\d\d-\d\d([ T]\d\d[\d:.]*Z?)?' limit 1"
    return not (pa.types.is_string(field.type) and staging.sql(unlike_iso).fetchall())
