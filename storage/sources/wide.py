"""The reader under `source.unpivot`. It has the format's reader parse the wide rows, and gives long ones."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pyarrow as pa

from batchloom.core.columns import arrow
from batchloom.core.columns.arrow import ArrowTable
from batchloom.core.columns.bad_rows import Faults
from batchloom.core.columns.blocks import Block
from batchloom.core.columns.coding import as_dictionary
from batchloom.core.columns.unpivoting import cell_columns, long_rows, long_table, stacked, unpivoted
from batchloom.core.kernels.indexing import steps
from batchloom.core.settings import EntriesRead, Source, SourceToRead
from batchloom.core.settings.before_entries import OF_READING
from batchloom.core.settings.types import recorded
from batchloom.storage.sources.formats import FORMATS
from batchloom.storage.sources.reader import SAMPLE_CELLS, Input, Opened, Part, Scan
from batchloom.storage.sources.tables import Converter

_CELL_BYTES = 16  # of a long row's column, while it is spelt out


def sample(input: Input, source: Source, cells: int = SAMPLE_CELLS) -> ArrowTable | None:
    head = FORMATS[input.format].reader.sample(input, _as_wide(source), cells)
    return None if head is None else unpivoted(head, source, input.name)


def open_input(input: Input, source: Source) -> Opened | None:
    reader, wanted = FORMATS[input.format].reader, source.unpivot
    assert wanted is not None
    if not (head := reader.sample(input, _as_wide(source), 1)):
        return None
    cells = cell_columns(head.column_names, source, input.name)
    long = head.drop_columns(cells).append_column(wanted.name, pa.repeat(arrow.strings(cells[:1])[0], len(head)))
    long = long.append_column(wanted.value, pa.nulls(len(head), pa.float64()))
    convert = Converter.of(long, input, source)
    convert.check(long, input.name)
    others = tuple(name for name in long.column_names[:-2] if name in convert.wanted)
    unused = tuple(name for name in long.column_names[:-2] if name not in others)
    wide = reader.open_input(input, _as_wide(source, ignore=unused, spelt=others, entries=EntriesRead(reads=others)))
    convert = replace(convert, untyped=convert.untyped | {wanted.name})

    def parts(block_bytes: int) -> list[Part]:
        rows = max(1, block_bytes // (_CELL_BYTES * (len(others) + 2)))
        lengthen = _Lengthener(input.name, cells, others, convert, rows)
        return [partial(lengthen, part) for part in Scan.of(wide, block_bytes).parts]

    return Opened(convert.block_layout, parts)


def cells_in_a_row(input: Input, source: Source) -> int:
    head = FORMATS[input.format].reader.sample(input, _as_wide(source), 1)
    return 0 if head is None else len(cell_columns(head.column_names, source, input.name))


def _as_wide(source: Source, **changes: object) -> SourceToRead:
    """The source for reading the wide table. It has a header by default, whose times may look like data."""
    reading = {key: getattr(source, key) for key in (*OF_READING, "storage_options")}
    reading["header"] = True if source.header is None and not source.names else source.header
    return recorded(SourceToRead, reading | changes)


@dataclass(frozen=True)
class _Lengthener:
    file: str
    cells: list[str]
    others: tuple[str, ...]
    convert: Converter
    block_rows: int

    def __call__(self, part: Part) -> Iterator[Block]:
        for wide in filter(len, part()):
            yield from self._blocks(wide)

    def _blocks(self, wide: Block) -> Iterator[Block]:
        assert wide.origin is not None
        source = self.convert.source.model_copy(update={"decimal": wide.decimal})
        columns = wide.typed | {name: as_dictionary(cells) for name, cells in wide.texts.items()}
        if columns.keys().isdisjoint(self.cells):
            numbers = wide.matrix(self.cells).ravel()
            values = arrow.from_numpy(numbers, np.isnan(numbers))
        else:
            plain = (pair for names, rows in wide.numbers for pair in zip(names, rows.T, strict=True))
            columns |= {name: arrow.from_numpy(column, np.isnan(column)) for name, column in plain}
            values = stacked([columns[name] for name in self.cells], source)
        is_filled = ~arrow.is_null(values).reshape(len(wide), -1)
        for bad in wide.skipped:  # it stays one row, so that it is counted once
            is_filled[bad.position] = np.arange(len(self.cells)) == 0
        others, (rows, places) = pa.table({name: columns[name] for name in self.others}), long_rows(is_filled)
        for span in (slice(*each) for each in steps(len(rows), self.block_rows)):
            faults = Faults(self.file, wide.origin.unit, wide.origin.lines[rows[span]].copy)
            faults.remarks += wide.remarks if span.start == 0 else ()
            for bad in (bad for bad in wide.skipped if rows[span][0] <= bad.position <= rows[span][-1]):
                faults.add(int(np.searchsorted(rows[span], bad.position)), None, bad.reason, "Fix the row")
            table = long_table(others, self.cells, values, rows[span], places[span], source)
            yield replace(self.convert, source=source)(table, faults)
