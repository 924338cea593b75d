"""JSON records, one a line or in an array. The columns are the keys that the start of the file has."""

from dataclasses import dataclass

import pyarrow as pa

from batchloom.core.columns.arrow import ArrowTable, ArrowType
from batchloom.core.columns.bad_rows import Faults
from batchloom.core.columns.blocks import Block
from batchloom.core.settings import Source
from batchloom.core.wording import quoted
from batchloom.storage.sources.batched.json_records import JsonFile
from batchloom.storage.sources.batched.json_tables import to_table
from batchloom.storage.sources.files import decompressed_size
from batchloom.storage.sources.reader import Input, Part
from batchloom.storage.sources.tables import Converter
from batchloom.storage.sources.text.pieces import Piece

_HEAD_BYTES = 4 << 20
_LEAST_GROWTH = 3  # parsing holds the text several times over


def head(input: Input, source: Source, cells: int) -> ArrowTable:
    file = JsonFile.detect(input, source)
    table, faults = to_table(file.head(_HEAD_BYTES), file)
    if not table.num_columns:
        faults.settle(source.on_bad_row)
    return table


def parts(input: Input, source: Source, convert: Converter, block_bytes: int) -> list[Part]:
    file = JsonFile.detect(input, source)
    first = file.head(_HEAD_BYTES)
    table, _ = to_table(first, file)
    wanted = convert.wanted
    kinds = {each.name: each.type for each in table.schema if each.name in wanted}
    growth = max(_LEAST_GROWTH, table.nbytes / len(first.text))
    return file.parts(_Parser(file, kinds, set(table.column_names), convert), int(block_bytes / growth) or 1)


def count_rows(input: Input, source: Source) -> tuple[float, bool]:
    text = JsonFile.detect(input, source).head(_HEAD_BYTES).text
    return len(text.splitlines()) * decompressed_size(input.files[0]) / max(1, len(text)), True


@dataclass(frozen=True)
class _Parser:
    file: JsonFile
    kinds: dict[str, ArrowType]
    """Of the columns that are read."""
    known: set[str]
    convert: Converter

    def __call__(self, piece: Piece) -> Block:
        is_listed = self.convert.source.features is not None
        table, faults = to_table(piece, self.file, self.kinds, self.known, is_listed)
        if not is_listed:
            self._doubt_new_keys(table, faults)
        present = set(table.column_names)
        columns = {
            name: table[name] if name in present and table[name].null_count < len(table) else pa.nulls(len(table), kind)
            for name, kind in self.kinds.items()
        }
        return self.convert(pa.table(columns or {"": pa.nulls(len(table))}), faults)

    def _doubt_new_keys(self, table: ArrowTable, faults: Faults) -> None:
        new = (name for name in table.column_names if name not in self.known and table[name].null_count < len(table))
        if (name := next(new, None)) is not None:
            faults.remark(
                "unread-data",
                f"the key {quoted(name)} is not read, since the first {_HEAD_BYTES >> 20} MiB do not have it. "
                "Add it to the first record, or list the columns in source.features.",
            )
