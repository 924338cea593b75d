"""JSON records as a table. The columns are the keys that the start of the file has, with nested ones as `a.b`."""

import json
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json

from batchloom.core.columns import arrow, matrix
from batchloom.core.columns.arrow import ArrowArray, ArrowTable, ArrowType
from batchloom.core.columns.bad_rows import Faults, shown
from batchloom.core.columns.blocks import Block
from batchloom.core.columns.roles import distinct_names
from batchloom.core.errors import InputError
from batchloom.core.settings import Source
from batchloom.core.wording import quoted
from batchloom.storage.sources.files import decompressed_size
from batchloom.storage.sources.reader import SAMPLE_CELLS, Input, Opened, Part
from batchloom.storage.sources.tables import Converter, as_sample, opened_table
from batchloom.storage.sources.text.json_records import JsonFile
from batchloom.storage.sources.text.pieces import Piece
from batchloom.storage.sources.text.records import count_lines

_HEAD_BYTES = 4 << 20
_LEAST_GROWTH = 3  # parsing holds the text several times over
_NOT_CONVERTIBLE = (pa.ArrowException, OverflowError, UnicodeError)
_FIRST_BYTES = 16 << 10
_MOST_CELLS_A_BYTE = 16  # a key with its value takes 6 bytes or more, so 99% of such a table is missing
_MOST_NEW_KEYS = 32
_MOST_DEPTH = 30


def open_input(input: Input, source: Source) -> Opened | None:
    file = JsonFile.detect(input, source)
    head, text_bytes = _head(file, source)
    head = _with_keys(head, input)

    def parts(convert: Converter, block_bytes: int) -> Iterable[Part]:
        wanted = convert.wanted
        types = {each.name: each.type for each in head.schema if each.name in wanted}
        growth = max(_LEAST_GROWTH, head.nbytes / text_bytes)
        return file.parts(_Parser(file, types, set(head.column_names), convert), int(block_bytes / growth) or 1)

    return opened_table(head, input, source, parts)


def sample(input: Input, source: Source, cells: int = SAMPLE_CELLS) -> ArrowTable | None:
    return as_sample(_with_keys(_head(JsonFile.detect(input, source), source)[0], input), input)


def _with_keys(head: ArrowTable, input: Input) -> ArrowTable:
    """The first records, with the keys that only the source's other files have."""
    present, keys = set(head.column_names), input.settings.get("keys")
    return pa.table({key: head[key] if key in present else pa.nulls(len(head)) for key in keys}) if keys else head


def _head(file: JsonFile, source: Source) -> tuple[ArrowTable, int]:
    """The first records, and the size of their text."""
    table, faults = to_table(first := file.head(_HEAD_BYTES), file)
    if not table.num_columns:
        faults.settle(source.on_bad_row)
    return table, len(first.text)


def count_rows(input: Input, source: Source) -> tuple[float, bool]:
    text = JsonFile.detect(input, source).head(_HEAD_BYTES).text
    return len(text.splitlines()) * decompressed_size(input.files[0]) / max(1, len(text)), True


@dataclass(frozen=True)
class _Parser:
    file: JsonFile
    types: dict[str, ArrowType]
    """The types of the columns that are read."""
    known: set[str]
    convert: Converter

    def __call__(self, piece: Piece) -> Block:
        is_listed = self.convert.source.features is not None
        table, faults = to_table(piece, self.file, self.types, self.known, is_listed)
        filled = {name: table[name] for name in table.column_names if table[name].null_count < len(table)}
        if not is_listed and (new := [name for name in filled if name not in self.known]):
            faults.remark(
                "unread-data",
                f"the key {quoted(new[0])} is not read, since the first {_HEAD_BYTES >> 20} MiB do not have it. "
                "Add it to the first record, or list the columns in source.features.",
            )
        columns = {name: filled.get(name) or pa.nulls(len(table), type) for name, type in self.types.items()}
        return self.convert(pa.table(columns or {"": pa.nulls(len(table))}), faults)


def to_table(
    piece: Piece, file: JsonFile, types: Mapping[str, ArrowType] = {}, known: Collection[str] = (), only: bool = False
) -> tuple[ArrowTable, Faults]:
    """Parse a piece. `known` has the columns of the file's start, and `types` the types of those that are read.

    A column of lists stays one, and no other column becomes one. Of new columns, some may be left out. With
    `only`, so may all that are not read.
    """
    start = piece.text[: piece.text.find(b"\n", _FIRST_BYTES) + 1 or None]
    table = _regular(piece.text, start, types if only else ()) if len(start) < len(piece.text) else None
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
    are_sound = table is not None and all(map(_is_sound, table.columns, map(types.get, table.column_names)))
    if table is None or len(table) != len(filled) or not are_sound:
        table = _irregular(list(filter(None, map(bytes.strip, piece.text.splitlines()))), types, known, faults)
    for field in (field for field in table.schema if _depth(field.type) > _MOST_DEPTH):
        raise InputError(
            f"{file.text.name}, key {shown(field.name)}: its lists are nested past the limit of {_MOST_DEPTH}.\n"
            "Flatten them, or remove the key."
        )
    return table, faults


def _count_keys(text: bytes) -> int:
    """The number of distinct keys, each of which Arrow would give a column as long as the table."""
    characters = np.frombuffer(text + b"\n", np.uint8)
    quotes = np.flatnonzero(characters == ord('"'))
    ends_a_key = np.isin(characters[quotes[1:] + 1], list(b": "))
    return len(pc.unique(arrow.slices(text, quotes).filter(arrow.from_numpy(ends_a_key)))) if len(quotes) else 0


def _depth(type: ArrowType) -> int:
    depth = 0
    while pa.types.is_list(type):
        type, depth = type.value_type, depth + 1
    return depth


def _regular(text: bytes, like: bytes, only: Collection[str] = ()) -> ArrowTable | None:
    """Parse with Arrow. Returns None for a bad line, mixed types, and keys or types that `like` lacks."""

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


def _is_sound(column: ArrowArray, type: ArrowType | None) -> bool:
    # Past int64, or beside a fraction, Arrow reads whole numbers as floats, in which ids would merge.
    if pa.types.is_floating(column.type) and 2**53 <= (pc.max(pc.abs(column)).as_py() or 0) < 2**128:
        return False
    return type is None or _fits(column.type, type)


def _fits(found: ArrowType, type: ArrowType) -> bool:
    if matrix.is_list(found) and matrix.is_list(type):
        is_alike = matrix.holds_numbers(found) or not arrow.is_number_or_flag(matrix.item_type(type))
        return is_alike and _fits(found.value_type, type.value_type)
    return pa.types.is_null(found) or not (pa.types.is_nested(found) or matrix.is_list(type))


def _irregular(
    lines: list[bytes], types: Mapping[str, ArrowType], known: Collection[str], faults: Faults
) -> ArrowTable:
    columns: dict[str, list[Any]] = {}
    for row, line in enumerate(lines):
        try:
            if not isinstance(record := json.loads(line.decode()), dict):
                raise ValueError("it does not start with {")
            leaves = list(_leaves(record))
            if len(dict(leaves)) < len(leaves):  # "a.b" beside an object "a"
                keys, values = zip(*leaves, strict=True)
                leaves = list(zip(distinct_names(keys), values, strict=True))
            for name, value in leaves:
                if name in columns:
                    columns[name][row] = value
                elif not known or name in known or (value is not None and len(columns) < len(known) + _MOST_NEW_KEYS):
                    columns[name] = [None] * len(lines)
                    columns[name][row] = value
        except (ValueError, RecursionError) as error:
            cause = f"{shown(line.decode())} is not a JSON record: {getattr(error, 'msg', error)}"
            faults.add(row, None, cause, f"Fix the {faults.unit}")
    # A null where other rows have an object makes no column.
    objects = {name[:end] for name in columns for end, letter in enumerate(name) if letter == "."}
    kept = [name for name, values in columns.items() if name not in objects or values.count(None) < len(values)]
    names = distinct_names([name.encode(errors="replace").decode() for name in kept])
    arrays = [_column(name, columns[key], types.get(name), faults) for name, key in zip(names, kept, strict=True)]
    return pa.table(arrays, names=names) if names else pa.table({"": pa.nulls(len(lines))}).select([])


def _leaves(record: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in record.items():
        if isinstance(value, dict):
            yield from _leaves(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value


def _column(name: str, values: list[Any], type: ArrowType | None, faults: Faults) -> ArrowArray:
    """A key's values as a column. Mixed values become text, which is then read as that of a CSV file is."""
    with suppress(*_NOT_CONVERTIBLE):
        if _is_sound(column := pa.array(values), type):
            return column
    first = next((value for value in values if value is not None), None)
    if type is None and isinstance(first, list):
        with suppress(*_NOT_CONVERTIBLE):
            return _column(name, values, pa.array([first]).type, Faults.of_rows(faults.file, 0, len(values)))
    if type is None or not matrix.is_list(type):
        return pa.array(list(map(_as_text, values)), pa.string())
    for row, value in enumerate(values):
        try:
            if not isinstance(value, list | None):
                raise pa.ArrowTypeError
            pa.scalar(value, _widened(type))
        except _NOT_CONVERTIBLE:
            faults.add(row, name, f"{shown(json.dumps(value))} is not a list like the first", "Fix the value")
            values[row] = None
    return pa.array(values, _widened(type))


def _widened(type: ArrowType) -> ArrowType:
    if matrix.is_list(type):
        return pa.list_(_widened(type.value_type))
    return pa.float64() if pa.types.is_integer(type) else pa.string() if pa.types.is_null(type) else type


def _as_text(value: Any) -> str | bytes | None:
    if isinstance(value, str):
        return value.encode(errors="replace")
    is_whole = isinstance(value, float) and value.is_integer()
    return None if value is None else json.dumps(int(value) if is_whole else value)
