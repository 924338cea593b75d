"""Every column in the order of the grid, from which a block of steps is made."""

from typing import Any

import numpy as np

from batchloom.core.errors import InputError
from batchloom.core.kernels.indexing import Index, Mask, Values, offsets_of, overlaps
from batchloom.core.tables.blocks import Block, Coded
from batchloom.core.tables.names import find_columns
from batchloom.core.transforms import resampling
from batchloom.core.transforms.grid import Grid
from batchloom.core.transforms.resampling import Way
from batchloom.storage.arrays import Array
from batchloom.storage.cache.parsed import ParsedInput
from batchloom.storage.groups import Draft
from batchloom.tasks.context import Context
from batchloom.tasks.mover.chunks import dense_chunks
from batchloom.tasks.mover.rows import Readable, RowsOf
from batchloom.tasks.plans.ordering import never_falls, take
from batchloom.tasks.plans.plan import Plan
from batchloom.tasks.plans.planner import Range
from batchloom.tasks.stages.resample.order import Ordered
from batchloom.tasks.views.blocks import by_block
from batchloom.tasks.views.features import Joined
from batchloom.tasks.views.placing import Placed, merged_codes
from batchloom.tasks.views.text import TextBlock, text_blocks
from batchloom.tasks.views.time_column import read_time


class Columns:
    def __init__(self, context: Context, placed: Placed, ordered: Ordered, ways: dict[str, Way]) -> None:
        inputs, planner, numbers = context.inputs, context.planner, _Numbers(context.inputs)
        layout = self._layout = inputs[0].layout
        self._reading, self._ways, self._number_names = str(placed.reading), ways, numbers.names
        self.width = len(numbers.names) + 2
        self._numbers: Readable = numbers
        if len(ordered.rows) < numbers.shape[0] or not never_falls(planner, ordered.rows):
            scratch = Draft(context.scratch, context.sizes.chunk_bytes)
            self._numbers = moved = scratch.array("ordered", (len(ordered.rows), len(numbers.names)), np.float64)
            context.move(RowsOf(numbers), dense_chunks(moved, ordered.rows))

        def text(role: str, name: str) -> tuple[Plan, Any, str]:
            blocks = text_blocks(inputs, role, "" if role == "label" else name)
            codes, values = merged_codes(context, blocks, keeps_markers=True)
            return take(planner, codes, ordered.rows), values, _kind_of(blocks)

        roles = {"label": filter(None, [layout.label]), "category": layout.categorical, "carried": layout.carried}
        self._texts = {role: {name: text(role, name) for name in names} for role, names in roles.items()}
        kind = "text" if layout.series is None else text_blocks(inputs, "series")[0].kind
        self._series = None if placed.names is None else (placed.names, kind)
        self._dates: dict[str, tuple[str, Plan | None]] = {}
        for number, name in enumerate(layout.dates):
            dates, reading = read_time(context, date=number)
            own = None if dates is None or layout.time == (name,) else take(planner, dates, ordered.rows)
            self._dates[name] = str(reading), own
        self._newest = planner.extremes(ordered.time)[0]
        if layout.targets and placed.time is not None:
            known = by_block(context, _has_a_target, [block.array("target") for own in inputs for block in own.blocks])
            self._newest = planner.extremes(placed.time, known & placed.usable).max(initial=self._newest)

    def block(self, grid: Grid, rows: Range) -> Block:
        layout, ways = self._layout, self._ways
        ordered = np.asarray(self._numbers.read(*rows))
        numbers = resampling.resampled_numbers(ordered, grid, [ways[name] for name in self._number_names])
        x, target, weight = np.split(numbers, np.cumsum([len(layout.numbers), len(layout.targets)]), axis=1)
        label, categories, carried = (
            tuple(
                _only_used(resampling.resampled_text(_only_used(Coded(codes.read(*rows), *rest)), grid, ways[name]))
                for name, (codes, *rest) in own.items()
            )
            for own in self._texts.values()
        )
        return Block(
            np.ascontiguousarray(x),
            resampling.without_invented_targets(target, grid, self._newest) if layout.targets else None,
            label[0] if label else None,
            _only_used(Coded(grid.series, *self._series)) if self._series else None,
            categories,
            {self._reading: grid.time},
            dates=tuple(
                {reading: grid.time if own is None else resampling.resampled_dates(own.read(*rows), grid, ways[name])}
                for name, (reading, own) in self._dates.items()
            ),
            carried=carried,
            weight=weight[:, 0] if layout.weight else None,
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
        return Joined([block.numbers("x") for block, _ in self._blocks]).chunk_starts

    def read(self, start: int, stop: int) -> Values:
        pieces = []
        for number, low, high in overlaps(self._offsets, start, stop):
            block, places = self._blocks[number]
            columns = [block.numbers(name).read(low, high)[:, own] for name, own in places.items()]
            columns += [block.array("weight").read(low, high)[:, None]] if "weight" in block else []
            pieces.append(np.hstack([np.empty((high - low, 0)), *columns]))
        return np.concatenate(pieces)


def _has_a_target(targets: Array) -> Mask:
    return np.asarray(~np.isnan(targets.read()).all(axis=1))


def _only_used(column: Coded) -> Coded:
    from batchloom.core.tables import arrow

    is_used = np.zeros(len(column.values) + 1, bool)
    is_used[column.codes] = True
    table = np.append(np.cumsum(is_used[:-1], dtype=np.int32) - 1, np.int32(-1))
    return Coded(table[column.codes], column.values.filter(arrow.from_numpy(is_used[:-1])), column.kind)


def _kind_of(blocks: list[TextBlock]) -> str:
    kinds = {block.kind for block in blocks}
    return kinds.pop() if len(kinds) == 1 else "text" if kinds & {"text", "time"} else "float64"
