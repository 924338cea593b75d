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
from batchloom.storage.cache.borrowing import Loan, own_places
from batchloom.storage.cache.kept import KeptColumns
from batchloom.storage.cache.parsed import StoredBlock
from batchloom.storage.sources.tables import Converter
from batchloom.tasks.views.preprocessed import common_names


def columns_of(block: StoredBlock, kinds: dict[str, Kind], asked: set[str]) -> KeptColumns:
    return KeptColumns(block, common_names([name for name, _ in block.facts["tallies"]], kinds), asked)


def rows_of(kept: KeptColumns, file: str, kinds: dict[str, Kind], source: Source) -> Rows:
    facts = kept.block.facts
    faults = Faults(file, facts["unit"], kept.lines)
    for row in facts["skipped"]:
        faults.add(row["position"], None, row["reason"], "")
    return Rows(
        columns=kept.written(),
        kinds={name: kinds[name] for name in kept.names.values()},
        parsed=kept.parsed(),
        source=settled(source, facts["decimal"]),
        faults=faults,
        kept=~faults.mask(len(kept.block)),
    )


def settled(source: Source, decimal: str | None) -> Source:
    """For rows whose markers are nulls by now."""
    return source.model_copy(update={"missing": (), "decimal": decimal, "path": ()})


def loans_for(rows: Rows, kept: KeptColumns, convert: Converter) -> list[Loan]:
    """The features that no entry has changed need no second copy."""
    loans = kept.loans([name if name in rows.kinds else None for name in convert.layout.numbers])
    # A missing value that is an error is left to the converter, which tells its line.
    return [loan for loan in loans if not (rows.source.on_missing == "error" and loan.lacks_values(rows.kept))]


def with_roles(rows: Rows, convert: Converter, loans: Sequence[Loan], in_order: bool) -> Block:
    """A row that was left out has any values and no faults. Where order matters, it keeps its series and its time."""
    layout, filtered = convert.layout, rows.filtered
    own = tuple(layout.numbers[place] for place in own_places(loans, len(layout.numbers)))
    columns = _for_roles(rows, convert, borrowed={*layout.numbers} - {*own, *layout.targets, layout.weight})
    for name in {*layout.dates, *layout.time} - set(layout.time if in_order else ()):
        columns[name] = arrow.with_nulls(columns[name], filtered)
    faults = _FaultsBut(rows.faults.file, rows.faults.unit, rows.faults.find_numbers, excused=filtered)
    faults.adopt(rows.faults)
    table = pa.table(columns or {"": pa.nulls(len(rows))})
    block = replace(convert, source=rows.source, layout=replace(layout, numbers=own))(table, faults)
    if loans:
        block = replace(block, x=dense(block.x).reshape(len(rows), len(own)))  # also where they are one nested list
    if in_order and layout.series and filtered.any():
        keys = (arrow.with_nulls(columns[name], faults.mask(len(rows)) & ~filtered) for name in layout.series_columns)
        block = replace(block, series=joined_key([to_coded(key, rows.source) for key in keys]))
    return block


def sample_of(rows: Rows, count: int) -> ArrowTable:
    """Some of the rows that are left, if there are any."""
    chosen = arrow.from_numpy(np.flatnonzero(rows.kept)[:count])
    return pa.table({name: _as_numbers(rows, name).take(chosen) for name in rows.columns})


def _for_roles(rows: Rows, convert: Converter, borrowed: set[str]) -> dict[str, ArrowArray]:
    """A column that no entry has changed is read as it would be without any: by its spelling, or as float64."""
    spelt, wanted = set(text_columns(convert.layout)), convert.wanted
    return {
        name: rows.columns[name] if name in spelt else _as_numbers(rows, name)
        for name in rows.columns
        if name in spelt or (name in wanted and name not in borrowed)
    }


def _as_numbers(rows: Rows, name: str) -> ArrowArray:
    """Where it is text that stands for numbers. Any other column stays as it is."""
    if name in rows.parsed and arrow.is_number_or_flag(rows.parsed[name].type):
        return rows.parsed[name].cast(pa.float64(), safe=False)
    return rows.columns[name]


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
