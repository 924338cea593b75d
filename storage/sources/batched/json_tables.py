"""Lines of JSON as a table, with nested keys as `a.b`."""

import json
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json

from batchloom.core.columns import arrow, matrix
from batchloom.core.columns.arrow import ArrowArray, ArrowTable, ArrowType
from batchloom.core.columns.bad_rows import Faults, shown
from batchloom.core.columns.roles import distinct_names
from batchloom.core.errors import InputError
from batchloom.storage.sources.batched.json_records import JsonFile
from batchloom.storage.sources.text.pieces import Piece, count_lines

_NOT_CONVERTIBLE = (pa.ArrowException, OverflowError, UnicodeError)
_FIRST_BYTES = 16 << 10
_MOST_CELLS_A_BYTE = 16  # a key with its value takes 6 bytes or more, so 99% of such a table is missing
_MOST_NEW_KEYS = 32
_MOST_DEPTH = 30


def to_table(
    piece: Piece, file: JsonFile, kinds: Mapping[str, ArrowType] = {}, known: Collection[str] = (), only: bool = False
) -> tuple[ArrowTable, Faults]:
    """`known` has the columns of the file's start, and `kinds` the types of those that are read.

    A column of lists stays one, and no other column becomes one. Of new columns, some may be left out. With
    `only`, so may all that are not read.
    """
    start = piece.text[: piece.text.find(b"\n", _FIRST_BYTES) + 1 or None]
    table = _regular(piece.text, start, kinds if only else ()) if len(start) < len(piece.text) else None
    if table is not None and len(table) == count_lines(piece.text) + (not piece.text.endswith((b"\n", b"\r"))):
        filled = np.arange(len(table))
    else:
        filled = np.flatnonzero(np.fromiter(map(len, map(bytes.strip, piece.text.splitlines())), np.int64))
    faults = Faults(file.text.name, file.unit, lambda: piece.line + filled)
    if table is None:
        keys = _count_keys(piece.text)
        if not known and keys * len(filled) > _MOST_CELLS_A_BYTE * len(piece.text):
            raise InputError(
                f"{file.text.name} has {keys:,} different keys in its first {len(filled):,} records, and each would "
                "be a column.\nWrite keys that are data as a list, or save sparse rows as LibSVM."
            )
        table = None if known and keys > 2 * len(known) + _MOST_NEW_KEYS else _regular(piece.text, like=piece.text)
    if (
        table is None
        or len(table) != len(filled)
        or not all(map(_is_sound, table.columns, map(kinds.get, table.column_names)))
    ):
        table = _irregular(list(filter(None, map(bytes.strip, piece.text.splitlines()))), kinds, known, faults)
    for field in (field for field in table.schema if _depth(field.type) > _MOST_DEPTH):
        raise InputError(
            f"{file.text.name}, key {shown(field.name)}: its lists are nested past the limit of {_MOST_DEPTH}.\n"
            "Flatten them, or remove the key."
        )
    return table, faults


def _count_keys(text: bytes) -> int:
    """Arrow would give each a column as long as the table."""
    characters = np.frombuffer(text + b"\n", np.uint8)
    quotes = np.flatnonzero(characters == ord('"'))
    ends_a_key = np.isin(characters[quotes[1:] + 1], list(b": "))
    return len(pc.unique(arrow.slices(text, quotes).filter(arrow.from_numpy(ends_a_key)))) if len(quotes) else 0


def _depth(kind: ArrowType) -> int:
    depth = 0
    while pa.types.is_list(kind):
        kind, depth = kind.value_type, depth + 1
    return depth


def _regular(text: bytes, like: bytes, only: Collection[str] = ()) -> ArrowTable | None:
    """The quick way. None for a bad line, mixed types, and keys or types that the lines `like` do not have."""

    def read(text: bytes, **options: Any) -> ArrowTable:
        whole = pa.json.ReadOptions(use_threads=False, block_size=len(text) + 1)
        return pa.json.read_json(pa.BufferReader(text), whole, pa.json.ParseOptions(**options))

    try:
        table = read(like)
        # Arrow turns text into times where all of a block allows it, which would change a label's spelling.
        written = pa.schema(map(_with_times_as_text, table.schema))
        if only and set(only) <= set(written.names):
            wanted = pa.schema(field for field in written if field.name in only)
            table = read(text, explicit_schema=wanted, unexpected_field_behavior="ignore")
        elif written != table.schema or len(like) < len(text):
            table = read(text, explicit_schema=written, unexpected_field_behavior="error")
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError, RecursionError):
        return None
    while any(map(pa.types.is_struct, table.schema.types)):
        table = table.flatten()
    return table.rename_columns(distinct_names(table.column_names))


def _with_times_as_text(field: Any) -> Any:
    if pa.types.is_struct(field.type):
        return field.with_type(pa.struct(map(_with_times_as_text, field.type)))
    if pa.types.is_list(field.type):
        return field.with_type(pa.list_(_with_times_as_text(field.type.value_field)))
    return field.with_type(pa.string()) if pa.types.is_timestamp(field.type) else field


def _is_sound(column: ArrowArray, kind: ArrowType | None) -> bool:
    # Past int64, or beside a fraction, Arrow reads whole numbers as floats, in which ids would merge.
    if pa.types.is_floating(column.type) and 2**53 <= (pc.max(pc.abs(column)).as_py() or 0) < 2**128:
        return False
    return kind is None or _fits(column.type, kind)


def _fits(found: ArrowType, kind: ArrowType) -> bool:
    if matrix.is_list(found) and matrix.is_list(kind):
        is_alike = matrix.holds_numbers(found) or not arrow.is_number_or_flag(matrix.item_type(kind))
        return is_alike and _fits(found.value_type, kind.value_type)
    return pa.types.is_null(found) or not (pa.types.is_nested(found) or matrix.is_list(kind))


def _irregular(
    lines: list[bytes], kinds: Mapping[str, ArrowType], known: Collection[str], faults: Faults
) -> ArrowTable:
    columns: dict[str, list[Any]] = {}
    for row, line in enumerate(lines):
        try:
            if not isinstance(record := json.loads(line.decode()), dict):
                raise ValueError("it does not start with {")
            leaves = list(_leaves(record))
            if len(dict(leaves)) < len(leaves):  # "a.b" beside an object "a"
                leaves = list(
                    zip(distinct_names([name for name, _ in leaves]), (value for _, value in leaves), strict=True)
                )
            for name, value in leaves:
                if name in columns:
                    columns[name][row] = value
                elif not known or name in known or (value is not None and len(columns) < len(known) + _MOST_NEW_KEYS):
                    columns[name] = [None] * len(lines)
                    columns[name][row] = value
        except (ValueError, RecursionError) as error:
            cause = f"{shown(line.decode())} is not a JSON record: {getattr(error, 'msg', error)}"
            faults.add(row, None, cause, f"Fix the {faults.unit}")
    # A null where other rows have an object is no column of its own.
    objects = {name[:end] for name in columns for end, letter in enumerate(name) if letter == "."}
    kept = [name for name, values in columns.items() if name not in objects or values.count(None) < len(values)]
    names = distinct_names([name.encode(errors="replace").decode() for name in kept])
    arrays = [_column(name, columns[key], kinds.get(name), faults) for name, key in zip(names, kept, strict=True)]
    return pa.table(arrays, names=names) if names else pa.table({"": pa.nulls(len(lines))}).select([])


def _leaves(record: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in record.items():
        if isinstance(value, dict):
            yield from _leaves(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value


def _column(name: str, values: list[Any], kind: ArrowType | None, faults: Faults) -> ArrowArray:
    """Mixed values become text, which is then read as that of a CSV file is."""
    with suppress(*_NOT_CONVERTIBLE):
        if _is_sound(column := pa.array(values), kind):
            return column
    first = next((value for value in values if value is not None), None)
    if kind is None and isinstance(first, list):
        with suppress(*_NOT_CONVERTIBLE):
            return _column(name, values, pa.array([first]).type, Faults.of_rows(faults.file, 0, len(values)))
    if kind is None or not matrix.is_list(kind):
        return pa.array(list(map(_as_text, values)), pa.string())
    for row, value in enumerate(values):
        try:
            if not isinstance(value, list | None):
                raise pa.ArrowTypeError
            pa.scalar(value, _widened(kind))
        except _NOT_CONVERTIBLE:
            faults.add(row, name, f"{shown(json.dumps(value))} is not a list like the first", "Fix the value")
            values[row] = None
    return pa.array(values, _widened(kind))


def _widened(kind: ArrowType) -> ArrowType:
    if matrix.is_list(kind):
        return pa.list_(_widened(kind.value_type))
    return pa.float64() if pa.types.is_integer(kind) else pa.string() if pa.types.is_null(kind) else kind


def _as_text(value: Any) -> str | bytes | None:
    if isinstance(value, str):
        return value.encode(errors="replace")
    return (
        None if value is None else json.dumps(int(value) if isinstance(value, float) and value.is_integer() else value)
    )
