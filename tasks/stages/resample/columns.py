"""Every column in the order of the steps, from which their blocks are made."""

from collections.abc import Iterator, Sequence
from itertools import compress

import numpy as np

from batchloom.core.columns import arrow
from batchloom.core.columns.blocks import Block, Coded, Numbers, Offsets, narrowed, without_examples
from batchloom.core.columns.kinds import Tally
from batchloom.core.columns.names import column_key
from batchloom.core.errors import InputError
from batchloom.core.kernels.clock import from_local, to_local
from batchloom.core.kernels.indexing import Index, Values
from batchloom.core.kernels.narrowing import as_small_integers
from batchloom.core.kernels.rows import dense
from batchloom.core.settings import BY_FILE
from batchloom.core.settings.forecast import Resample
from batchloom.core.transforms import computed
from batchloom.core.transforms.resampling import Resampler, without_markers
from batchloom.storage.groups import Draft
from batchloom.tasks.context import Context
from batchloom.tasks.mover.chunks import dense_chunks
from batchloom.tasks.mover.rows import Readable
from batchloom.tasks.plans.ordering import never_falls, take
from batchloom.tasks.plans.plan import Plan
from batchloom.tasks.stages.resample.order import Ordered, Piece
from batchloom.tasks.table.computed import computed_of
from batchloom.tasks.table.placing import Placed, merged_codes
from batchloom.tasks.table.time_column import read_time


class Columns:
    def __init__(self, context: Context, placed: Placed, ordered: Ordered, wanted: Resample) -> None:
        table, planner = context.table, context.planner
        layout = self._layout = context.inputs[0].layout
        for parsed in context.inputs:
            if {*map(column_key, parsed.layout.columns)} != {*map(column_key, layout.columns)}:
                raise InputError(
                    f"{parsed.input.name} and {context.inputs[0].input.name} have different columns.\n"
                    "List those that all files have in source.features."
                )
        self._ordered, self._series = ordered, placed.names
        numbers = tuple(dict.fromkeys([*layout.numbers, *layout.targets, *filter(None, [layout.weight])]))
        self._numbers: Readable = table.numbers(numbers)
        if numbers and (len(ordered.rows) < len(table) or not never_falls(planner, ordered.rows)):
            scratch = Draft(context.scratch, context.sizes.chunk_bytes)
            moved = scratch.array("ordered", (len(ordered.rows), len(numbers)), self._numbers.dtype)
            context.move(self._numbers, dense_chunks(moved, ordered.rows))
            self._numbers = moved

        names = dict.fromkeys([*filter(None, [layout.label]), *layout.categorical, *layout.carried])
        self._codes, texts = list[Plan](), {}
        for name in (name for name in names if name != layout.series_key):
            codes, texts[name] = merged_codes(context, table.cells(name), keeps_markers=True)
            self._codes.append(take(planner, codes.through(without_markers(texts[name])), ordered.rows))
        # A step may lack a value that all the rows have.
        self._tallies = {name: Tally(table.kind(name), missing=1) for name in (*names, *layout.series_columns)}

        self._dates, self._readings = dict[str, Plan](), {layout.time_key: (str(placed.reading), placed.zone)}
        for number, name in enumerate(layout.dates):
            if name != layout.time_key and (dates := read_time(context, date=number)).values is not None:
                self._dates[name] = take(planner, dates.values.having(to_local, dates.zone), ordered.rows)
                self._readings[name] = str(dates.reading), dates.zone
        self._resampler = Resampler.of(wanted, layout, numbers, texts, list(self._dates))
        self._wanted, self._computed = wanted, computed_of(context, placed.reading, placed.zone)
        self.width = len(self._resampler.ways) + 2
        self.changing: dict[str, object] = {}
        """The static columns that have had two values within a step, each with the time of one."""

    def blocks(self, pieces: Sequence[Piece]) -> Iterator[tuple[Block, Index]]:
        """Of consecutive pieces, each with the first source row of its steps."""
        layout, resampler, before = self._layout, self._resampler, None
        for piece in pieces:
            steps = self._ordered.steps(piece)
            codes, dates = ([own.read(*piece.rows) for own in plans] for plans in (self._codes, self._dates.values()))
            rows = resampler.packed(dense(self._numbers.read(*piece.rows)), codes, dates)
            self.changing.update(resampler.changing(rows, steps, layout.static))
            values, before = resampler(rows, steps, before)
            numbers, texts, times = resampler.unpacked(values)
            zones, made = (
                {name: zone for name, (_, zone) in self._readings.items()},
                Numbers(resampler.numbers, numbers),
            )
            row_times = self._ordered.time.read(*piece.rows)
            self._computed.put(
                computed.Columns(made, texts, times), self._wanted, steps, row_times, self._series, zones
            )
            times = {name: from_local(own, zones[name]) for name, own in times.items()}
            if self._series is not None:
                texts[layout.series_key or BY_FILE] = Coded(steps.series, self._series)
            times[layout.time_key] = steps.time
            offsets: dict[str, Offsets] = {name: zone for name, (_, zone) in self._readings.items() if zone}
            block = Block(
                without_examples(len(values)),
                _narrowed(resampler.numbers, numbers),
                {name: _only_used(own) for name, own in texts.items()},
                {name: {self._readings[name][0]: own} for name, own in times.items()},
                tallies=self._tallies,
                offsets=offsets,
            )
            yield block, steps.first_of(self._ordered.rows.read(*piece.rows))


def _narrowed(names: tuple[str, ...], numbers: Values) -> tuple[Numbers, ...]:
    """Counts apart from the others, since they take a byte or two in the cache."""
    are_counts = np.array([as_small_integers(column).dtype.kind == "i" for column in numbers.T], bool)
    groups = (own for own in (are_counts, ~are_counts) if own.any())
    return tuple(Numbers(tuple(compress(names, own)), narrowed(numbers.compress(own, axis=1))) for own in groups)


def _only_used(column: Coded) -> Coded:
    is_used = np.zeros(len(column.values) + 1, bool)
    is_used[column.codes] = True
    table = np.append(np.cumsum(is_used[:-1], dtype=np.int32) - 1, np.int32(-1))
    return Coded(table[column.codes], column.values.filter(arrow.from_numpy(is_used[:-1])), column.kind)
