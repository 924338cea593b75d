"""The joined tables: read once, checked, sorted by their keys, and kept in the cache."""

from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from batchloom.core.columns import arrow, ipc
from batchloom.core.columns.arrow import ArrowArray
from batchloom.core.columns.bad_rows import Faults
from batchloom.core.columns.blocks import Block, Offsets, Origin
from batchloom.core.columns.coding import as_dictionary
from batchloom.core.columns.kinds import TEXTS, Kind, Tally, common_kind
from batchloom.core.columns.names import find_columns
from batchloom.core.columns.numbers import may_lack_percent_signs
from batchloom.core.columns.times import read_times
from batchloom.core.columns.values import read_as
from batchloom.core.columns.zones import MIXED, zone_of
from batchloom.core.doubts import Remark
from batchloom.core.errors import InputError
from batchloom.core.expressions.joining import Lookup, lookup_of
from batchloom.core.expressions.rows import EntryRows
from batchloom.core.kernels.indexing import Mask, offsets_of
from batchloom.core.settings import Source
from batchloom.core.settings.preprocess import Entry, entry_name
from batchloom.core.wording import byte_size, nearest, quoted
from batchloom.storage import sources
from batchloom.storage.cache import find_or_build
from batchloom.storage.groups import Draft, Facts, Group
from batchloom.tasks.context import Context
from batchloom.tasks.source.survey import PREPROCESSED, Ingredient, as_surveyed

_SHARE_OF_BUDGET = 0.25  # for all joined tables. Sorting one takes two more copies for a moment.
_MOST_BYTES = 2**31 - 1  # of an Arrow column of text


def budget_of(context: Context) -> int:
    """The budget of one process: the driver, or the smallest worker."""
    executor = context.executor
    return min(executor.here.memory, getattr(executor, "worker_memory", executor.memory))


def obtain_lookups(context: Context, forced: bool = False) -> dict[int, Group]:
    """The joined tables' cache entries, by the position of their joins. Each has a sound array `table`."""
    lookups: dict[int, Group] = {}
    room = min(_MOST_BYTES, int(budget_of(context) * _SHARE_OF_BUDGET))
    for ingredient in (each for each in context.surveyed[0].ingredients if each.files):
        draft = Draft(context.cache.entry(PREPROCESSED, ingredient.key))
        build = partial(_build, draft, ingredient, context, room)
        group, built = find_or_build(draft, build, forced)
        if not built and not group.is_sound():
            group, _ = find_or_build(draft, build, force=True)
        if group.facts["size"] > room:
            raise _too_large(ingredient, group.facts["size"], room)
        lookups[ingredient.position], room = group, room - group.facts["size"]
    return lookups


def read_lookups(context: Context) -> dict[int, Lookup]:
    return {position: read_lookup(group) for position, group in obtain_lookups(context).items()}


def read_lookup(group: Group) -> Lookup:
    return Lookup(ipc.from_bytes(group.read("table")))


def without_ignored(columns: dict[str, ArrowArray], position: int, entry: Entry, file: str) -> dict[str, ArrowArray]:
    names, ignored = list(columns), set()
    for name in Source(ignore=entry.source.get("ignore", [])).ignore:
        place = name if isinstance(name, int) else find_columns([name], names)[0]
        if place is None or place >= len(names):
            fix = nearest(str(name), names)
            raise InputError(f"{entry_name(position)}: {file} has no column {quoted(name)} to ignore.\n{fix}")
        ignored.add(names[place])
    return {name: column for name, column in columns.items() if name not in ignored}


def _build(draft: Draft, ingredient: Ingredient, context: Context, room: int) -> Facts:
    position, spelt = ingredient.position, tuple[str, ...]()
    entry = context.pipeline.preprocess[position]
    while True:
        with as_surveyed(list(ingredient.files), context.cache, context.executor.here, context.sizes):
            blocks, size, remarks = _read(ingredient, entry, context.sizes.block_bytes, room, spelt)
        kinds = {name: common_kind(each.tallies[name] for each in blocks) for name in blocks[0].columns}
        texts = [name for name in kinds if kinds[name] in TEXTS]
        respelt = tuple(name for name in texts if any(each.tallies[name].lost_spelling for each in blocks))
        if not respelt or spelt:
            break
        spelt = respelt
    for name in kinds:
        if len(units := sorted({unit for each in blocks if (unit := each.tallies[name].unit)})) > 1:
            found = f"column {quoted(name)} has {' and '.join(units)}, and the amounts are not converted."
            remarks.append(Remark("mixed-units", f"{found} Write them in one unit."))
        elif units == ["%"] and any(_lacks_percent_signs(each, name) for each in blocks):
            found = f"column {quoted(name)} has %, and numbers above 1 without it."
            remarks.append(Remark("mixed-units", f"{found} 5% is read as 0.05, and 5 as 5: write them in one unit."))
    marks = list(dict.fromkeys((each.file, each.decimal, each.has_unsure_points) for each in blocks))
    as_written = [name for name in blocks[0].named if kinds.get(name) == "number"]
    columns = {name: _whole(blocks, name, "text" if name in as_written else kind) for name, kind in kinds.items()}
    is_sound = np.concatenate([each.is_sound for each in blocks])
    starts = offsets_of([len(each.is_sound) for each in blocks])
    lines = np.concatenate([each.origin.lines for each in blocks])
    files = {int(start): each.file for start, each in zip(starts, blocks, strict=False)}
    faults = Faults(ingredient.name, blocks[0].origin.unit, lines.copy, files=files)
    zones = {name: zone_of([each.offsets[name] for each in blocks if name in each.offsets]) for name in kinds}
    del blocks
    source = Source(time=list(context.pipeline.source.time), time_format=context.pipeline.source.time_format)
    rows = EntryRows(columns, dict.fromkeys(as_written, "number"), source, faults, is_sound)
    table = lookup_of(rows, position, entry, as_written)
    for at, name in enumerate(table.column_names):
        if zones.get(name) not in (None, MIXED) and kinds[name] == "zoned":  # for its calendar parts
            table = table.set_column(at, name, table[name].cast(pa.timestamp("us", zones[name])))
    draft.put("table", ipc.to_bytes(table))
    return {"size": max(size, table.nbytes), "remarks": list(dict.fromkeys(remarks)), "marks": marks}


class _TableBlock(NamedTuple):
    """One block of a joined table."""

    columns: dict[str, ArrowArray]
    tallies: dict[str, Tally]
    named: list[str]
    """The columns of keys, classes and categories that are text in this block."""
    is_sound: Mask
    decimal: str | None
    file: str
    origin: Origin
    has_unsure_points: bool
    offsets: dict[str, Offsets]


def _read(
    ingredient: Ingredient, entry: Entry, block_bytes: int, room: int, spelt: tuple[str, ...]
) -> tuple[list[_TableBlock], int, list[Remark]]:
    blocks, size, remarks = list[_TableBlock](), 0, list[Remark]()
    for file in (each.found for each in ingredient.files):
        path = file.input.name
        scan = sources.scan(file.input, file.source.model_copy(update={"spelt": spelt}), block_bytes)
        for block in (block for part in scan.parts for block in part() if len(block)):
            assert block.origin is not None
            found = block.typed | {name: as_dictionary(cells) for name, cells in block.texts.items()}
            columns = {name: found[name] for name in scan.layout.in_file}
            columns = without_ignored(columns, ingredient.position, entry, path)
            for name in set(scan.layout.withheld) - {*entry.on, entry.as_of}:
                columns.pop(name, None)
            for name in sorted(blocks[0].columns.keys() ^ columns.keys()) if blocks else ():
                files = f"{ingredient.files[0].found.input.name} and {path}"
                raise InputError(f"Only one of {files} has a column {quoted(name)}.\nGive all the same columns.")
            remarks += block.remarks
            for row in block.skipped[:1]:
                remarks.append(Remark("bad-rows", f"skipped {block.origin.unit} {row.line:,}: {row.reason}"))
            # Past the room it is only measured.
            if (size := size + sum(arrow.whole(column).nbytes for column in columns.values())) <= room:
                named = [name for name in scan.layout.categorical if block.texts[name].kind == "text"]
                is_sound = ~np.isin(np.arange(len(block)), [row.position for row in block.skipped])
                of_file = block.decimal, path, block.origin, block.has_unsure_points, _offsets(block)
                blocks.append(_TableBlock(columns, block.tallies, named, is_sound, *of_file))
    if size > room:
        raise _too_large(ingredient, size, room)
    if not blocks:
        place = entry_name(ingredient.position)
        raise InputError(f"{place}: {ingredient.name} has no rows.\nCheck that it is the right file.")
    return blocks, size, remarks


def _offsets(block: Block) -> dict[str, Offsets]:
    """The block's offsets, and those of the times that it holds as text, since they are to be encoded."""
    faults = Faults.of_rows("", 0, len(block))
    for name in (name for name in block.texts if block.tallies[name].kind == "zoned"):
        read_times({name: arrow.whole(as_dictionary(block.texts[name]))}, Source(), faults)
    return block.offsets | faults.offsets


def _lacks_percent_signs(block: _TableBlock, name: str) -> bool:
    numbers, _ = read_as(block.columns[name], "number", Source(decimal=block.decimal))
    return not block.tallies[name].unit and bool(may_lack_percent_signs(numbers, Source()).any())


def _whole(blocks: list[_TableBlock], name: str, kind: Kind) -> ArrowArray:
    pieces = [pa.table({"": read_as(each.columns[name], kind, Source(decimal=each.decimal))[0]}) for each in blocks]
    try:
        return arrow.whole(pa.concat_tables(pieces, promote_options="permissive").column(0))
    except pa.ArrowException as error:
        raise InputError(f"Column {quoted(name)} of a joined table changes its type: {error}.\nIgnore it.") from None


def _too_large(ingredient: Ingredient, size: int, room: int) -> InputError:
    more = "Raise run.memory, of which joined tables may take a quarter, or leave" if size <= _MOST_BYTES else "Leave"
    return InputError(
        f"{entry_name(ingredient.position)}: {ingredient.name} takes {byte_size(size)} in memory, and there is room "
        f"for {byte_size(room)}.\n{more} columns out with source = {{ ignore = […] }} in the entry."
    )
