"""Put each series on a regular grid. The steps are stored as parsed blocks, and later stages take them for the rows."""

from dataclasses import replace
from functools import partial

import numpy as np

from batchloom.core.errors import InputError
from batchloom.core.kernels.indexing import Index, Mask, Values, changes, offsets_of, overlaps, rises, steps
from batchloom.core.settings import Pipeline
from batchloom.core.settings.columns import toml_key
from batchloom.core.settings.forecast import FORWARD, Resample
from batchloom.core.tables.blocks import Block, Coded, Layout
from batchloom.core.tables.names import find_columns, keys_for
from batchloom.core.transforms import resampling
from batchloom.core.transforms.resampling import Grid, Way
from batchloom.core.wording import counted, nearest, quoted
from batchloom.storage.cache.parsed import ParsedInput, store_block
from batchloom.storage.groups import Draft, Facts, Group
from batchloom.tasks.context import Context, Setup
from batchloom.tasks.estimate import Estimate
from batchloom.tasks.facts import Resampled, facts_of
from batchloom.tasks.mover.chunks import dense_chunks
from batchloom.tasks.mover.rows import Readable, RowsOf
from batchloom.tasks.stage import Stage
from batchloom.tasks.views.features import Joined, targets_of
from batchloom.tasks.views.placing import Placed, merged_codes, place_rows, read_whole
from batchloom.tasks.views.text import TextBlock, text_blocks
from batchloom.tasks.views.time_column import read_time
from batchloom.tasks.views.time_range import asked_range

_BLOCKS_HELD_BY_A_TASK = 8


def settings(pipeline: Pipeline) -> object:
    return pipeline.resample and [pipeline.resample.model_dump(mode="json"), asked_range(pipeline.source)]


def resample(context: Context, draft: Draft) -> Resampled:
    """The blocks, and `rows`: for each step its first source row, or -1."""
    wanted, placed = context.pipeline.resample, read_whole(place_rows(context))
    layout = context.inputs[0].layout
    assert wanted is not None
    assert placed.time is not None
    _check(context, wanted, layout)
    ways, usable = resampling.ways_of(wanted, layout), _without_copies(context, placed.usable)
    series = np.zeros(len(usable), np.int8) if placed.series is None else placed.series
    known = context.basis and context.basis.recipe.saved.get("timing")
    origin = known["origin"] if known and "origin" in known else resampling.origin_of(placed.time[usable], wanted)
    grid = resampling.grid_of(usable, series, placed.time, wanted, origin)
    _report(context, grid, placed.time, ways)

    source = _Steps(context, placed, grid, ways)
    rows = grid.rows
    context.put(draft, "rows", rows)
    size, subsets = max(1, context.sizes.block_bytes // (8 * source.width)), {}
    pieces: list[tuple[int, int]] = []
    for name, bounds in placed.subsets.items():
        own = np.flatnonzero((rows >= bounds[0]) & (rows < bounds[1]))
        first, last = (int(own[0]), int(own[-1]) + 1) if len(own) else (0, 0)
        subsets[name] = len(pieces), len(pieces) + len(steps(last - first, size))
        pieces += [(first + low, first + high) for low, high in steps(last - first, size)]

    def store(_: None, number: int) -> Facts:
        return store_block(draft, number, source.block(*pieces[number]))

    task_bytes = _BLOCKS_HELD_BY_A_TASK * context.sizes.block_bytes
    blocks = context.executor.here.map("resampling", store, None, range(len(pieces)), task_bytes)
    return Resampled(blocks, subsets, origin)


def _as_inputs(entry: Group, files: list[ParsedInput]) -> list[ParsedInput]:
    firsts = {parsed.subset: parsed.input for parsed in reversed(files)}
    resampled = facts_of(entry, Resampled)
    part = replace(entry, facts={"blocks": resampled.steps})
    named = {name: replace(first, location=f"{first.name} (resampled)") for name, first in firsts.items()}
    return [
        ParsedInput(named[name], name, "", files[0].layout, (part,), range(*own))
        for name, own in resampled.subsets.items()
        if range(*own)
    ]


def _refine(estimate: Estimate, setup: Setup, entry: Group | None) -> None:
    estimate.rows = len(entry.array("rows")) if entry else estimate.rows
    estimate.examples_estimated |= entry is None


def _needs(estimate: Estimate, pipeline: Pipeline) -> None:
    size = 8 * estimate.rows * (estimate.values + len(pipeline.source.target) + 2)
    estimate.cache_bytes += size
    estimate.scratch_bytes = max(estimate.scratch_bytes, size)


STAGE = Stage(
    name="resample",
    compute=resample,
    reads=("ingest", "preprocess"),
    wanted=lambda pipeline: pipeline.resample,
    settings=settings,
    takes_the_fit=True,
    as_inputs=_as_inputs,
    refine=_refine,
    needs=_needs,
)


class _Numbers:
    """The parsed numbers, targets and weight side by side, in the first file's order."""

    def __init__(self, inputs: list[ParsedInput]) -> None:
        layout = inputs[0].layout
        self.names = [*layout.numbers, *layout.targets, *filter(None, [layout.weight])]
        self._blocks = []
        for parsed in inputs:
            places = {
                "x": find_columns(layout.numbers, parsed.layout.numbers),
                "target": find_columns(layout.targets, parsed.layout.targets),
            }
            if None in places["x"] + places["target"] or len(parsed.layout.columns) != len(layout.columns):
                raise InputError(
                    f"{parsed.input.name} and {inputs[0].input.name} have different columns.\n"
                    "List those that all files have in source.features."
                )
            self._blocks += [
                (block, {name: np.array(own) for name, own in places.items() if own}) for block in parsed.blocks
            ]
        self._offsets = offsets_of([len(block) for block, _ in self._blocks])
        self.shape: tuple[int, ...] = (int(self._offsets[-1]), len(self.names))
        self.dtype = np.dtype(np.float64)

    @property
    def chunk_starts(self) -> Index:
        return Joined([block.array("x") for block, _ in self._blocks]).chunk_starts

    def read(self, start: int, stop: int) -> Values:
        pieces = []
        for number, low, high in overlaps(self._offsets, start, stop):
            block, places = self._blocks[number]
            columns = [block.array(name).read(low, high)[:, own] for name, own in places.items()]
            columns += [block.array("weight").read(low, high)[:, None]] if "weight" in block else []
            pieces.append(np.hstack([np.empty((high - low, 0)), *columns]))
        return np.concatenate(pieces)


class _Steps:
    """Every column on the grid. Text and dates are held here, a few bytes a step, and numbers are read in turn."""

    def __init__(self, context: Context, placed: Placed[Values], grid: Grid, ways: dict[str, Way]) -> None:
        inputs, numbers = context.inputs, _Numbers(context.inputs)
        layout = self._layout = inputs[0].layout
        self._grid, self._reading, self._ways = grid, str(placed.reading), [ways[name] for name in numbers.names]
        self.width = len(numbers.names) + 2
        self._ordered: Readable = numbers
        if len(grid.order) < numbers.shape[0] or not rises(grid.order):
            scratch = Draft(context.scratch, context.sizes.chunk_bytes)
            self._ordered = ordered = scratch.array("ordered", (len(grid.order), len(numbers.names)), np.float64)
            context.move(RowsOf(numbers), dense_chunks(ordered, grid.order))

        def text(role: str, name: str) -> Coded:
            blocks = text_blocks(inputs, role, "" if role == "label" else name)
            codes, values = merged_codes(context, blocks, keeps_markers=True)
            whole = Coded(codes.read(), values, _kind_of(blocks))
            return resampling.resampled_text(whole, grid, ways[name])

        self._label = text("label", layout.label) if layout.label else None
        self._categories = [text("category", name) for name in layout.categorical]
        self._carried = [text("carried", name) for name in layout.carried]
        self._series = None
        if placed.names is not None:
            self._series = Coded(grid.series, placed.names, text_blocks(inputs, "series")[0].kind)
        self._dates = []
        for number, name in enumerate(layout.dates):
            dates, reading = read_time(context, date=number)
            assert dates is not None
            is_the_time = layout.time == (name,)
            self._dates.append(
                (str(reading), grid.time if is_the_time else resampling.resampled_dates(dates.read(), grid, ways[name]))
            )
        self._newest = grid.time.max()
        if layout.targets and placed.time is not None:
            targets = targets_of(inputs)
            known = context.each(lambda rows: ~np.isnan(targets.read(*rows)).all(axis=1), targets.block_ranges)
            self._newest = placed.time[np.concatenate(known) & placed.usable].max(initial=grid.time.min())

    def block(self, start: int, stop: int) -> Block:
        (grid, low, high), layout, own = self._grid.between(start, stop), self._layout, partial(_between, start, stop)
        numbers = resampling.resampled_numbers(np.asarray(self._ordered.read(low, high)), grid, self._ways)
        x, target, weight = np.split(numbers, np.cumsum([len(layout.numbers), len(layout.targets)]), axis=1)
        return Block(
            np.ascontiguousarray(x),
            resampling.without_invented_targets(target, grid, self._newest) if layout.targets else None,
            own(self._label) if self._label else None,
            own(self._series) if self._series else None,
            tuple(map(own, self._categories)),
            {self._reading: grid.time},
            dates=tuple({reading: dates[start:stop]} for reading, dates in self._dates),
            carried=tuple(map(own, self._carried)),
            weight=weight[:, 0] if layout.weight else None,
        )


def _between(start: int, stop: int, column: Coded) -> Coded:
    from batchloom.core.tables import arrow

    codes = column.codes[start:stop]
    is_used = np.bincount(codes.astype(np.int64) + 1, minlength=len(column.values) + 1)[1:] > 0
    table = np.append(np.cumsum(is_used) - 1, -1).astype(np.int32)
    return Coded(table[codes], column.values.filter(arrow.from_numpy(is_used)), column.kind)


def _kind_of(blocks: list[TextBlock]) -> str:
    kinds = {block.kind for block in blocks}
    return kinds.pop() if len(kinds) == 1 else "text" if kinds & {"text", "time"} else "float64"


def _check(context: Context, wanted: Resample, layout: Layout) -> None:
    if not layout.columns or len(context.inputs[0].blocks[0].x.shape) > 2:
        raise InputError("[resample] is for tables, and this source's features have no names.\nRemove [resample].")
    numbers = {*layout.numbers, *layout.targets, layout.weight}
    names = [*layout.columns, *layout.carried, *filter(None, [layout.label, layout.weight])]
    for table, values in (("aggregate", wanted.aggregate), ("fill", wanted.fill)):
        keys = keys_for(names, values)
        for key in values.keys() - keys.values():
            raise InputError(f"resample.{table}.{toml_key(key)} speaks of no column in use.\n{nearest(key, names)}")
        for name, key in keys.items():
            value, setting = values[key], f"resample.{table}.{toml_key(key)} = {quoted(values[key])}"
            if table == "aggregate" and name not in numbers and value not in ("first", "last") and "*" not in key:
                raise InputError(f'{setting} is for numbers, and {quoted(name)} holds none.\nUse "first" or "last".')
            if (
                table == "fill"
                and value != FORWARD
                and (name in layout.dates or (name in numbers and isinstance(value, str)))
            ):
                raise InputError(f'{setting} cannot fill {quoted(name)}.\nUse "forward", or for numbers a number.')


def _without_copies(context: Context, usable: Mask) -> Mask:
    """A sum would count the rows of a file that was delivered twice two times."""
    firsts: dict[tuple[str, str], ParsedInput] = {}
    usable, end = usable.copy(), 0
    for parsed in context.inputs:
        rows = slice(end, end := end + parsed.rows)
        first = firsts.setdefault((parsed.subset, quoted([parsed.hash, parsed.input.settings])), parsed)
        if first is not parsed:
            count = context.notes.left_out.get("rows of a repeated file", 0) + int(usable[rows].sum())
            warning = f"Left out {parsed.input.name}, which has the same content as {first.input.name}."
            context.notes.leave_out("rows of a repeated file", count, warning)
            usable[rows] = False
    return usable


def _report(context: Context, grid: Grid, time: Values, ways: dict[str, Way]) -> None:
    summed = [name for name, way in ways.items() if way.aggregate == "sum"]
    if not summed or len(grid.offsets) > len(grid.order):
        return
    is_repeat = ~changes(time[grid.order])
    is_repeat[grid.offsets[:-1]] = False
    later, ends = np.flatnonzero(is_repeat), np.cumsum([parsed.rows for parsed in context.inputs])
    files = np.searchsorted(ends, grid.order[np.stack([later - 1, later])], side="right")
    if len(across := np.flatnonzero(files[0] != files[1])):
        first, second = (context.inputs[number].input.name for number in files[:, across[0]])
        context.warn(
            f"{counted(len(across), 'row has', 'rows have')} the series and the time of a row in another file, "
            f"such as in {first} and {second}, and {quoted(summed[0])} is their sum. "
            'If they were delivered twice, aggregate by "last".'
        )
