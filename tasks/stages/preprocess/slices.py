"""From what `ingest` has parsed, through the entries, to a block of the columns that it does not have yet."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from itertools import accumulate, groupby
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from batchloom.core.columns import arrow
from batchloom.core.columns.arrow import ArrowArray
from batchloom.core.columns.bad_rows import Faults
from batchloom.core.columns.blocks import Block, Layout
from batchloom.core.columns.coding import joined_key, to_coded
from batchloom.core.columns.kinds import TEXTS, Kind
from batchloom.core.columns.names import find_columns, list_of
from batchloom.core.expressions.rows import EntryRows
from batchloom.core.kernels.indexing import Mask, steps
from batchloom.core.settings import Source
from batchloom.storage.cache.parsed import StoredBlock
from batchloom.storage.sources.tables import Converter
from batchloom.tasks.source.types import common_names


class BlockOfFiles(NamedTuple):
    files: tuple[tuple[int, str], ...]
    """The files that share the block, each after the position of its first row."""
    layout: Layout
    block: StoredBlock


def slices_of(
    parsed: Sequence[BlockOfFiles], kinds: Mapping[str, Kind], wanted: Collection[str], source: Source, most_rows: int
) -> Iterator[tuple[Layout, EntryRows]]:
    """Cut the blocks into slices for the entries.

    Small files that are alike share a slice, and a column that is not `wanted` keeps its place without values.
    """
    read = ((each, _columns_of(each, kinds, wanted)) for each in parsed)
    is_one_file = len({each.files[0] for each in parsed}) == 1

    def form(found: tuple[BlockOfFiles, dict[str, ArrowArray]]) -> object:
        (_, layout, block), columns = found
        return layout, [column.type for column in columns.values()], block.facts["decimal"], is_one_file and id(block)

    for _, alike in groupby(read, form):
        group, tables = zip(*alike, strict=True)
        columns = tables[0]
        if len(tables) > 1:
            columns = {name: pa.concat_arrays([table[name] for table in tables]) for name in columns}
        layout, facts = group[0].layout, group[0].block.facts
        names = common_names(layout.in_file, kinds).values()
        lines = np.concatenate([each.block.lines() for each in group])
        placed = list(zip(accumulate((len(each.block) for each in group), initial=0), group, strict=False))
        is_sound = np.ones(len(lines), bool)
        is_sound[[first + row["position"] for first, each in placed for row in each.block.facts["skipped"]]] = False
        settled = source.model_copy(update={"missing": (), "decimal": facts["decimal"], "path": ()})
        starts = [(first + at, name) for first, each in placed for at, name in each.files]
        for start, stop in steps(len(lines), most_rows):
            files = {max(0, at - start): name for at, name in starts if at < stop}
            faults = Faults(files[0], facts["unit"], lines[start:stop].copy, files=files)
            nothing = pa.nulls(stop - start)
            sliced = {name: columns[name][start:stop] if name in columns else nothing for name in names}
            rows = EntryRows(sliced, {name: kinds[name] for name in columns}, settled, faults, is_sound[start:stop])
            yield layout, rows


def _columns_of(parsed: BlockOfFiles, kinds: Mapping[str, Kind], wanted: Collection[str]) -> dict[str, ArrowArray]:
    names = {written: name for written, name in common_names(parsed.layout.columns, kinds).items() if name in wanted}
    return {names[written]: column for written, column in parsed.block.columns(list(names)).items()}


def to_convert(layout: Layout, blocks: Sequence[StoredBlock], made: Collection[str], source: Source) -> Layout:
    """The roles of the columns that an entry has `made`, or that one of the blocks lacks in the form of its role."""
    is_strict = source.on_missing == "error"  # the converter tells the line of a missing value
    numbers = [name for name in dict.fromkeys((*layout.numbers, *layout.targets)) if list_of(name) not in made]
    for matrices in {tuple(map(id, block.matrices.values())): block.matrices for block in blocks}.values():
        places = find_columns(numbers, [name for names in matrices.values() for name in names])
        numbers = [name for name, at in zip(numbers, places, strict=True) if at is not None]
    ready = set() if is_strict and any(block.facts["missing"] for block in blocks) else set(numbers)

    def lacking(names: Sequence[str], *tables: str) -> tuple[str, ...]:
        def has(block: StoredBlock, name: str) -> bool:
            return any(block.find(table, name) is not None for table in tables)

        return tuple(name for name in names if name in made or not all(has(block, name) for block in blocks))

    has_series = not layout.more_series and not lacking(layout.series_columns, "texts")
    has_label = layout.label and not source.classes and not lacking([layout.label], "texts")
    return replace(
        layout,
        numbers=tuple(name for name in layout.numbers if name not in ready),
        targets=tuple(name for name in layout.targets if name not in ready),
        categorical=layout.categorical if is_strict else lacking(layout.categorical, "texts"),
        label=None if has_label else layout.label,
        series=None if has_series else layout.series,
        time=layout.time if layout.time[1:] or lacking(layout.time, "times") else (),
        dates=lacking(layout.dates, "times"),
        carried=lacking(layout.carried, "texts", "typed"),
    )


def with_roles(rows: EntryRows, convert: Converter, in_order: bool) -> Block:
    """The block of the converted columns.

    A row that was left out may have any values, and raises no fault. Where order matters, it keeps its series and its
    time.
    """
    layout = convert.layout
    columns = {name: rows.columns[name] for name in rows.columns if name in convert.wanted}
    filtered = rows.left_out_by > 0
    for name in {*layout.dates, *layout.time} - set(layout.time if in_order else ()):
        columns[name] = arrow.with_nulls(columns[name], filtered)
    found = {each.name: getattr(rows.faults, each.name) for each in fields(Faults)}
    faults = _FaultsOfKeptRows(**found, excused=~rows.kept)
    source = rows.source.model_copy(update={"kinds": rows.kinds})
    untyped = frozenset(name for name, kind in rows.kinds.items() if kind not in TEXTS)
    table = pa.table(columns or {"": pa.nulls(len(rows))})
    block = replace(convert, source=source, untyped=untyped)(table, faults)
    if in_order and layout.series and filtered.any():
        is_bad = faults.mask(len(rows)) & ~filtered
        parts = (arrow.with_nulls(arrow.whole(columns[name]), is_bad) for name in layout.series_columns)
        key = joined_key([to_coded(part, source) for part in parts])
        block = replace(block, texts=block.texts | {layout.series_key: key})
    return block


@dataclass
class _FaultsOfKeptRows(Faults):
    excused: Mask = field(kw_only=True)

    def add(self, position: int, column: str | None, cause: str, fix: str) -> None:
        if not self.excused[position]:
            super().add(position, column, cause, fix)

    def add_values(self, bad: Mask, column: str, values: Sequence[object], fault: str, fix: str) -> None:
        super().add_values(bad & ~self.excused, column, values, fault, fix)

    def mask(self, count: int) -> Mask:
        return super().mask(count) | self.excused
