"""Compute history: for each entry a pass over the rows, a sort and a sweep. A last pass restores the rows' order."""

import operator
from collections.abc import Collection, Sequence
from dataclasses import asdict, dataclass, replace
from functools import partial
from itertools import compress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from batchloom.core.columns import arrow, ipc
from batchloom.core.columns.arrow import ArrowArray
from batchloom.core.columns.bad_rows import Faults
from batchloom.core.columns.blocks import Coded, Layout, Numbers, narrowed
from batchloom.core.columns.coding import by_value, joined_blocks
from batchloom.core.columns.columns import to_block
from batchloom.core.columns.kinds import Kind
from batchloom.core.columns.names import column_key, column_keys
from batchloom.core.columns.values import as_text, read_as
from batchloom.core.expressions.rows import EntryRows
from batchloom.core.history.columns import arguments_of, key_of, put_results, refuse_bad_rows, result_kinds, to_column
from batchloom.core.history.entries import HistoryEntry, saved_entries
from batchloom.core.history.frames import check_units
from batchloom.core.kernels.aggregates import NO_INTEGER
from batchloom.core.kernels.clock import ticks_of
from batchloom.core.kernels.indexing import Values, offsets_of, overlaps, steps
from batchloom.core.kernels.narrowing import as_small_integers
from batchloom.core.settings import Source
from batchloom.core.settings.derived import source_to_read
from batchloom.core.transforms.dictionary import Dictionary, text_order
from batchloom.plans import ordering
from batchloom.plans.plan import Plan, constant, counting, joined
from batchloom.plans.planner import Planner
from batchloom.storage.cache.parsed import facts_of_blocks, store_block
from batchloom.storage.cache.table import Cells
from batchloom.storage.groups import Draft, Facts
from batchloom.tasks.context import Context, Notes
from batchloom.tasks.stages.history.leaks import refuse_held_out_past, refuse_unknown_future
from batchloom.tasks.stages.history.sweep import Sweep, Swept
from batchloom.tasks.table.placing import grid_of, place_rows

_COPIES_OF_A_TILE = 8
_BYTES_OF_AN_ITEM = 32  # of results, which may stay in memory beside a plan that does
_RESULTS_AS_AN_ITEM = 6  # take the memory in a task that a planner allows for an item
_STEPS_IN_A_TASK = 8
_RESULTS_IN_A_FULL_TASK = 24


@dataclass(frozen=True)
class Tiles:
    """Consecutive rows of the source, with the columns that the entries read and those that they have made so far."""

    size: int
    cells: dict[str, list[Cells] | Plan]
    kinds: dict[str, Kind]
    source: Source
    kept: Plan
    """The rows that have a time, and are neither bad nor left out by a `where`."""
    swept: tuple[Swept, ...] = ()

    def __len__(self) -> int:
        return -(-len(self.kept) // self.size)

    def rows(self, tile: int, wanted: Collection[str]) -> EntryRows:
        """One tile's rows. Only what the `wanted` columns need is read or derived."""
        start, stop = tile * self.size, min((tile + 1) * self.size, len(self.kept))
        needed, used = column_keys(wanted), []
        for each in reversed(self.swept):
            if needed & column_keys(each.entry.makes):
                needed |= {column_key(name) for derived in each.entry.derived.values() for name in derived.columns}
                used.append(each)
        columns = {name: self._column(name, start, stop) for name in self.cells if column_key(name) in needed}
        faults = Faults.of_rows("the source", start, stop - start)
        rows = EntryRows(
            columns, {name: self.kinds[name] for name in columns}, self.source, faults, self.kept.read(start, stop)
        )
        for each in reversed(used):
            put_results(each.entry, rows, each.columns(tile, stop - start))
        return rows

    def _column(self, name: str, start: int, stop: int) -> ArrowArray:
        if isinstance(cells := self.cells[name], Plan):
            times: Values = cells.read(start, stop)
            return to_column(ticks_of(times), self.kinds[name]) if times.dtype.kind == "M" else arrow.from_numpy(times)
        found = overlaps(offsets_of(list(map(len, cells))), start, stop)
        pieces = [(cells[at].exact()[low:high], cells[at].block.facts["decimal"]) for at, low, high in found]
        if len({piece.type for piece, _ in pieces}) > 1 or any(mark == "," for _, mark in pieces):
            pieces = [(read_as(piece, self.kinds[name], Source(decimal=mark))[0], mark) for piece, mark in pieces]
        return pa.concat_arrays([piece for piece, _ in pieces]) if pieces[1:] else pieces[0][0]


def compute(context: Context, draft: Draft) -> Facts:
    resolved = context.files[0].added[0].facts["history"]
    # The catalog reports the rows that are left out, so these notes are dropped.
    layout, placed = Layout.from_json(resolved["layout"]), place_rows(replace(context, notes=Notes(), left_out_rows={}))
    entries, time = saved_entries(resolved, placed.zone), placed.time
    assert time is not None
    check_units(resolved["entries"], is_dated=time.dtype.kind == "M")
    made = [name for entry in entries for name in entry.makes]
    # A row's place and its results. Most counts are small.
    row_bytes = sum(4 + sum(2 if is_count else 8 for is_count in entry.are_counts) for entry in entries)
    planner = context.planner.for_at_least(len(time) * row_bytes // _BYTES_OF_AN_ITEM)
    refuse_unknown_future(context, entries, layout, placed)

    size = max(1, context.sizes.block_bytes // (8 * max(len(made), len(resolved["reads"]))))
    kinds = {name: _kind(context, name, time, placed.zone) for name in resolved["reads"]}
    cells = {name: time if _is_time_of_steps(context, name) else context.table.cells(name) for name in kinds}
    zone = placed.zone if context.rows_are_steps else context.types.zone
    tiles = Tiles(size, cells, kinds, Source().model_copy(update={"timezone": zone}), placed.usable)
    ticks = time.map(ticks_of)
    for entry, reads_answers in zip(entries, resolved["telling"], strict=True):
        tiles = replace(tiles, swept=(*tiles.swept, _sweep_entry(context, planner, tiles, entry, ticks, reads_answers)))

    source = source_to_read(context.pipeline).model_copy(update={"missing": (), "on_missing": "keep", "path": ()})
    store = partial(_store, tiles, draft, layout.only(made), source)
    task_bytes = _COPIES_OF_A_TILE * context.sizes.block_bytes
    stored = context.executor.map("adding history", operator.call, store, range(len(tiles)), task_bytes)
    blocks, drafts = zip(*stored, strict=True)
    for part in drafts:
        draft.adopt(part)
    context.notes.blocks = len(blocks)
    last, of_times = tiles.rows(0, made), {"is_dated": time.dtype.kind == "M", "ticks": ticks.dtype.name}
    of_times |= {"grid": asdict(grid_of(context, placed)), "early": asdict(context.inputs[0].layout)}
    keys = column_keys(name for entry in entries for name in entry.by)
    of_keys = {
        "keys_as_written": _as_written(context, [n for n in kinds if kinds[n] == "number" and column_key(n) in keys])
    }
    return {
        "added": facts_of_blocks(blocks) | {"spelt_as_asked": True},
        "history": resolved | {"kinds": kinds, "made": {name: last.kind(name) for name in made}} | of_times | of_keys,
    }


def _as_written(context: Context, keys: Sequence[str]) -> dict[str, bool]:
    """The fractional keys that go by their text, each with whether a number would lose it, as 1.10 would."""

    def loses_spelling(cells: Cells) -> bool:
        text = cells.values().cast(pa.string())
        names, values = by_value(text, "number", Source()), as_text(read_as(text, "number", Source())[0])
        return bool(pc.not_equal(names, values).true_count)

    columns = {name: context.table.cells(name) for name in keys if not _is_time_of_steps(context, name)}
    return {
        name: any(map(loses_spelling, cells))
        for name, cells in columns.items()
        if all(each.block.find("texts", name) and each.block.facts["decimal"] != "," for each in cells)
    }


def _is_time_of_steps(context: Context, name: str) -> bool:
    return context.rows_are_steps and context.inputs[0].layout.time == (name,)


def _kind(context: Context, name: str, time: Plan, zone: str | None) -> Kind:
    layout = context.inputs[0].layout
    if _is_time_of_steps(context, name):
        return {"M": "zoned" if zone else "time", "i": "integer"}.get(time.dtype.kind, "number")
    is_averaged = context.rows_are_steps and name in (*layout.numbers, *layout.targets, layout.weight)
    return "number" if is_averaged or (kind := context.table.kind(name)) == "empty" else kind


def _sweep_entry(
    context: Context, planner: Planner, tiles: Tiles, entry: HistoryEntry, ticks: Plan, reads_answers: bool
) -> Swept:
    task_bytes = _COPIES_OF_A_TILE * context.sizes.block_bytes
    found = iter(
        planner.of_data("reading history", partial(_read_arguments, tiles, entry), range(len(tiles)), task_bytes)
    )
    kinds = [each.kind for each in arguments_of(entry.arguments, tiles.rows(0, entry.sweeps), entry.place)]
    keys, names = _numbered(planner, next(found), next(found))
    given, texts = dict[int, Plan](), list[ArrowArray]([None] * len(kinds))
    for at, argument in enumerate(entry.arguments):
        if kinds[at] == "text":
            given[at], texts[at] = _ranked(planner, next(found), next(found))
        elif argument.expression:
            given[at] = joined(next(found))

    numbers = counting(len(keys)).having(np.asarray, np.int32 if len(keys) < 2**31 else np.int64)
    plans, has_key = [keys, ticks, numbers, *given.values()], keys >= 0
    if planner.count(has_key) < len(keys):
        plans = [planner.select(plan, has_key) for plan in plans]
    sizes = planner.tally(plans[0], len(names))
    time = None if ordering.never_falls(planner, plans[1]) else plans[1]
    times, rows, *ordered = ordering.by_series(planner, plans[0], sizes, time, *plans[1:])
    given = dict(zip(given, ordered, strict=True))
    values = [
        given.get(at, constant(len(rows), True)).having(np.asarray, float if kind == "number" else np.int64)
        for at, kind in enumerate(kinds)
    ]
    del plans, keys, has_key, found
    if reads_answers:
        refuse_held_out_past(context, planner, entry, offsets_of(sizes), rows)
    # A task holds all the results of its rows, so a wide entry gets fewer steps in a task, and then shorter ones.
    most = context.sizes.chunk_bytes // 32 * _STEPS_IN_A_TASK // (1 + len(entry.aggregated) // _RESULTS_IN_A_FULL_TASK)
    most, step = max(1, most), max(1, min(context.sizes.chunk_bytes // 32, most // 2))
    sweep = Sweep(entry, offsets_of(sizes), rows, times, values, step, tiles.size, len(tiles))
    tasks, load = steps(len(rows), most), most * (1 + len(entry.aggregated) // _RESULTS_AS_AN_ITEM)
    *pieces, counts = planner.pieces(sweep, tasks, load, len(tiles)) if tasks else [()]
    starts = np.array([offsets_of(of_task.read()) for of_task in counts])
    of_results = [texts[each.argument] for each in entry.aggregates for _ in each.names]
    return Swept(entry, pieces, starts, result_kinds(entry, kinds), of_results)


def _read_arguments(tiles: Tiles, entry: HistoryEntry, tile: int) -> list[Values]:
    """A tile's keys and arguments. Text takes two arrays: its codes, and the tile's distinct values."""
    rows = tiles.rows(tile, entry.sweeps)
    found = _coded(key_of(entry.by, rows, entry.place))
    for values, kind in arguments_of([each for each in entry.arguments if each.expression], rows, entry.place):
        found += _coded(values.dictionary_encode()) if kind == "text" else [as_small_integers(values)]
    return found


def _coded(column: ArrowArray) -> list[Values]:
    codes = np.where(arrow.is_null(column), np.int32(-1), arrow.to_numpy(column.indices))
    return [codes, ipc.to_bytes({"": column.dictionary})]


def _numbered(planner: Planner, codes: Sequence[Plan], values: Sequence[Plan]) -> tuple[Plan, ArrowArray]:
    """Renumber the tiles' codes among the distinct values of them all, which are given too. -1 stays."""
    texts = (arrow.whole(ipc.from_bytes(piece.read()).column(0)) for piece in values)
    tiles, dictionary = map(Coded, map(Plan.read, codes), texts), Dictionary()
    # Arrow joins all the tiles in less time than a `Dictionary` would take to load its compiler.
    parts = [joined_blocks(list(tiles))] if planner.is_whole else tiles
    pieces = [planner.put(np.append(dictionary.add(part.values), np.int32(-1)).take(part.codes)) for part in parts]
    return joined(pieces), dictionary.values


def _ranked(planner: Planner, codes: Sequence[Plan], values: Sequence[Plan]) -> tuple[Plan, ArrowArray]:
    """Number the tiles' texts so that the numbers sort as the texts do. The sorted texts are given too."""
    numbers, texts = _numbered(planner, codes, values)
    order = text_order(texts)
    return numbers.through(np.append(np.argsort(order), NO_INTEGER)), arrow.whole(texts.take(arrow.from_numpy(order)))


def _store(tiles: Tiles, draft: Draft, layout: Layout, source: Source, tile: int) -> tuple[Facts, Draft]:
    rows = tiles.rows(tile, [name for each in tiles.swept for name in each.entry.makes])
    columns = {name: arrow.with_nulls(rows.columns[name], ~rows.kept) for name in rows.made}
    # Counts lie by themselves, where they take a byte or two.
    counts = {name for each in tiles.swept for name in compress(each.entry.aggregated, each.entry.are_counts)}
    counts &= set(layout.numbers)
    table, source = pa.table(columns), source.model_copy(update={"on_bad_row": "skip"})
    of_counts = to_block(table, Layout(numbers=layout.only(counts).numbers), source, rows.faults)
    others = layout.only(counts, inverted=True)
    block = to_block(table, replace(layout, numbers=others.numbers, targets=others.targets), source, rows.faults)
    dtype = np.result_type(np.uint8, *(piece.dtype for each in tiles.swept if each.pieces for piece in each.pieces[1]))
    small = [
        Numbers(names, narrowed(values) if values.dtype.kind == "f" else values.astype(dtype))
        for names, values in of_counts.numbers
    ]
    block = replace(block, numbers=(*small, *block.numbers))
    refuse_bad_rows(rows)
    draft = Draft(draft.folder, draft.chunk_bytes)
    return store_block(draft, tile, block, hashed_row_bytes=np.inf), draft
