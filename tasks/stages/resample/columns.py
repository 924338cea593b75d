"""Every column in the order of the grid, from which a block of steps is made."""

from typing import Any

import numpy as np

from batchloom.core.errors import InputError
from batchloom.core.kernels.rows import dense
from batchloom.core.settings import BY_FILE
from batchloom.core.tables.blocks import Block, Coded, Numbers, narrowed, without_examples
from batchloom.core.tables.kinds import Tally
from batchloom.core.tables.names import column_key
from batchloom.core.transforms import resampling
from batchloom.core.transforms.grid import Grid
from batchloom.core.transforms.resampling import Way
from batchloom.storage.groups import Draft
from batchloom.tasks.context import Context
from batchloom.tasks.mover.chunks import dense_chunks
from batchloom.tasks.mover.rows import Readable
from batchloom.tasks.plans.ordering import never_falls, take
from batchloom.tasks.plans.plan import Plan, all_of
from batchloom.tasks.plans.planner import Range
from batchloom.tasks.stages.resample.order import Ordered
from batchloom.tasks.views.blocks import lacking_numbers
from batchloom.tasks.views.placing import Placed, merged_codes
from batchloom.tasks.views.time_column import read_time


class Columns:
    def __init__(self, context: Context, placed: Placed, ordered: Ordered, ways: dict[str, Way]) -> None:
        table, planner = context.table, context.planner
        layout = self._layout = context.inputs[0].layout
        for parsed in context.inputs:
            if {*map(column_key, parsed.layout.columns)} != {*map(column_key, layout.columns)}:
                raise InputError(
                    f"{parsed.input.name} and {context.inputs[0].input.name} have different columns.\n"
                    "List those that all files have in source.features."
                )
        self._reading, self._ways = str(placed.reading), ways
        self._names = tuple(dict.fromkeys([*layout.numbers, *layout.targets, *filter(None, [layout.weight])]))
        self.width = len(self._names) + 2
        self._numbers: Readable = table.numbers(self._names)
        if self._names and (len(ordered.rows) < len(table) or not never_falls(planner, ordered.rows)):
            scratch = Draft(context.scratch, context.sizes.chunk_bytes)
            moved = scratch.array("ordered", (len(ordered.rows), len(self._names)), self._numbers.dtype)
            context.move(self._numbers, dense_chunks(moved, ordered.rows))
            self._numbers = moved

        def text(name: str) -> tuple[Plan, Any]:
            codes, values = merged_codes(context, table.cells(name), keeps_markers=True)
            return take(planner, codes, ordered.rows), values

        names = dict.fromkeys([*filter(None, [layout.label]), *layout.categorical, *layout.carried])
        self._texts = {name: text(name) for name in names if name != layout.series_key}
        self._series = placed.names
        # A step may lack a value that all the rows have.
        self._tallies = {name: Tally(table.kind(name), missing=1) for name in (*names, *layout.series_columns)}
        self._dates: dict[str, tuple[str, Plan]] = {}
        for number, name in enumerate(layout.dates):
            dates, reading = read_time(context, date=number)
            if dates is not None and name != layout.time_key:
                self._dates[name] = str(reading), take(planner, dates, ordered.rows)
        self._newest = planner.extremes(ordered.time)[0]
        if layout.targets and placed.time is not None:
            known = ~all_of(lacking_numbers(context, layout.targets), len(table))
            self._newest = planner.extremes(placed.time, known & placed.usable).max(initial=self._newest)

    def block(self, grid: Grid, rows: Range) -> Block:
        layout, ways = self._layout, self._ways
        numbers = resampling.resampled_numbers(
            dense(self._numbers.read(*rows)), grid, [ways[name] for name in self._names]
        )
        targets = [self._names.index(name) for name in layout.targets]
        numbers[:, targets] = resampling.without_invented_targets(numbers[:, targets], grid, self._newest)
        texts = {
            name: _only_used(resampling.resampled_text(_only_used(Coded(codes.read(*rows), values)), grid, ways[name]))
            for name, (codes, values) in self._texts.items()
        }
        if self._series is not None:
            texts[layout.series_key or BY_FILE] = _only_used(Coded(grid.series, self._series))
        times = {
            name: {reading: resampling.resampled_dates(own.read(*rows), grid, ways[name])}
            for name, (reading, own) in self._dates.items()
        }
        times[layout.time_key] = {self._reading: grid.time}
        matrices = (Numbers(self._names, narrowed(numbers)),) if self._names else ()
        return Block(without_examples(len(grid.time)), matrices, texts, times, tallies=self._tallies)


def _only_used(column: Coded) -> Coded:
    from batchloom.core.tables import arrow

    is_used = np.zeros(len(column.values) + 1, bool)
    is_used[column.codes] = True
    table = np.append(np.cumsum(is_used[:-1], dtype=np.int32) - 1, np.int32(-1))
    return Coded(table[column.codes], column.values.filter(arrow.from_numpy(is_used[:-1])), column.kind)
