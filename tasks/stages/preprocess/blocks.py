"""From a block as `ingest` kept it, through the entries, to a block with roles."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa

from batchloom.core.kernels.indexing import Mask
from batchloom.core.kernels.rows import dense
from batchloom.core.preprocess.kinds import Kind
from batchloom.core.preprocess.rows import Rows
from batchloom.core.settings import Source
from batchloom.core.tables import arrow
from batchloom.core.tables.arrow import ArrowArray, ArrowTable
from batchloom.core.tables.bad_rows import Faults
from batchloom.core.tables.blocks import Block
from batchloom.core.tables.coding import joined_key, to_coded
from batchloom.core.tables.roles import text_columns
from batchloom.storage.cache.kept import columns_of, lines_of
from batchloom.storage.cache.parsed import StoredBlock
from batchloom.storage.sources.tables import Converter
from batchloom.tasks.views.preprocessed import common_names


def rows_of(block: StoredBlock, file: str, kinds: dict[str, Kind], source: Source) -> Rows:
    facts, written = block.facts, columns_of(block, "written")
    faults = Faults(file, facts["unit"], lambda: lines_of(block))
    for row in facts["skipped"]:
        faults.add(row["position"], None, row["reason"], "")
    names = common_names(list(written), kinds)
    return Rows(
        columns={names[name]: column for name, column in written.items()},
        kinds={name: kinds[name] for name in names.values()},
        parsed={names[name]: column for name, column in columns_of(block, "parsed").items()},
        source=settled(source, facts["decimal"]),
        faults=faults,
        kept=~faults.mask(len(block)),
    )


def settled(source: Source, decimal: str | None) -> Source:
    """For rows whose markers are nulls by now."""
    return source.model_copy(update={"missing": (), "decimal": decimal, "path": ()})


def with_roles(rows: Rows, convert: Converter, in_order: bool) -> Block:
    """A row that was left out has any values and no faults. Where order matters, it keeps its series and its time."""
    layout, filtered = convert.layout, rows.filtered
    columns = _for_roles(rows, convert)
    for name in {*layout.dates, *layout.time} - set(layout.time if in_order else ()):
        columns[name] = arrow.with_nulls(columns[name], filtered)
    faults = _FaultsBut(rows.faults.file, rows.faults.unit, rows.faults.find_numbers, excused=filtered)
    faults.adopt(rows.faults)
    block = replace(convert, source=rows.source)(pa.table(columns), faults)
    if not filtered.any():
        return block
    x = np.require(dense(block.x), requirements="W")
    x[filtered] = 0  # so that nothing is counted as missing there
    if in_order and layout.series:
        keys = (arrow.with_nulls(columns[name], faults.mask(len(rows)) & ~filtered) for name in layout.series_columns)
        block = replace(block, series=joined_key([to_coded(key, rows.source) for key in keys]))
    return replace(block, x=x)


def sample_of(rows: Rows, count: int) -> ArrowTable:
    """Some of the rows that are left, if there are any."""
    chosen = arrow.from_numpy(np.flatnonzero(rows.kept)[:count])
    return pa.table({name: column.take(chosen) for name, column in rows.columns.items()})


def _for_roles(rows: Rows, convert: Converter) -> dict[str, ArrowArray]:
    """A column that no entry has changed is read as it would be without any: by its spelling, or as float64."""
    spelt, wanted = set(text_columns(convert.layout)), convert.wanted
    columns = {name: column for name, column in rows.columns.items() if name in wanted}
    for name in (columns.keys() & rows.parsed.keys()) - spelt:
        if arrow.is_number_or_flag(rows.parsed[name].type):
            columns[name] = rows.parsed[name].cast(pa.float64(), safe=False)
    return columns


@dataclass
class _FaultsBut(Faults):
    excused: Mask = field(kw_only=True)

    def adopt(self, earlier: Faults) -> None:
        self._found |= earlier._found

    def add(self, position: int, column: str | None, cause: str, fix: str) -> None:
        if not self.excused[position]:
            super().add(position, column, cause, fix)

    def add_values(self, bad: Mask, column: str, values: Sequence[object], fault: str, fix: str) -> None:
        super().add_values(bad & ~self.excused, column, values, fault, fix)

    def mask(self, count: int) -> Mask:
        return super().mask(count) | self.excused
