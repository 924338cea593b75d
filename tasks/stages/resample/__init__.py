"""Put each series on a regular grid. The steps are stored as parsed blocks, and later stages take them for the rows."""

import operator
from dataclasses import replace
from itertools import chain

import numpy as np

from batchloom.core.columns.blocks import Layout
from batchloom.core.columns.names import keys_for
from batchloom.core.doubts import stop_on_doubts
from batchloom.core.errors import InputError
from batchloom.core.kernels.clock import DAY
from batchloom.core.kernels.indexing import offsets_of
from batchloom.core.settings import BY_FILE, TIME_RANGE, Pipeline
from batchloom.core.settings.columns import toml_key
from batchloom.core.settings.declared import all_but as all_but
from batchloom.core.settings.declared import derived as derived
from batchloom.core.settings.declared import only_if
from batchloom.core.settings.forecast import FORWARD, Resample
from batchloom.core.transforms.resampling import horizon_of as horizon_of
from batchloom.core.transforms.resampling import ways_of
from batchloom.core.transforms.steps import in_ticks
from batchloom.core.wording import counted, nearest, quoted
from batchloom.storage.cache.parsed import ParsedInput, facts_of_blocks, store_block
from batchloom.storage.groups import Draft, Facts, Group
from batchloom.tasks.context import Context, Setup
from batchloom.tasks.estimate import Estimate
from batchloom.tasks.facts import Resampled, facts_of
from batchloom.tasks.plans.plan import Plan, joined
from batchloom.tasks.stage import Stage
from batchloom.tasks.stages.resample.order import Ordered, Piece, finished, grid_of, in_order, steps_ahead
from batchloom.tasks.table.files import file_offsets
from batchloom.tasks.table.left_out import record_left_out
from batchloom.tasks.table.placing import PLACING, doubt_changing_static, doubt_losses, place_rows
from batchloom.tasks.table.stray_times import doubt_stray_times
from batchloom.tasks.table.time_range import asked_range as asked_range

_BLOCKS_HELD_BY_A_TASK = 12
_DATES = np.empty(0, "M8[us]")


def resample(context: Context, draft: Draft) -> Resampled:
    """The blocks, and `rows`: for each step its first source row, or -1."""
    wanted, placed, layout = context.pipeline.resample, place_rows(context), context.inputs[0].layout
    assert wanted is not None
    _check(context, wanted, layout)
    if placed.has_mixed_offsets and isinstance(wanted.every, str) and in_ticks(wanted.every, _DATES, "every") >= DAY:
        context.remark(
            "mixed-offsets",
            "The times have offsets that no one zone explains, so their days are those of UTC. "
            "Set source.timezone to the zone whose days are meant.",
        )
    doubt_losses(context, len(placed.usable))
    if placed.time is not None and wanted.max_fill is None:
        doubt_stray_times(context, placed.time, placed.usable, "[resample] fills every step up to it.")
        doubt_stray_times(context, placed.time, placed.usable, "[resample] fills every step from it on.", oldest=True)
    stop_on_doubts(context.notes.remarks, context.pipeline.accept)
    grid = grid_of(context, placed, wanted)
    usable, newest = finished(context, placed, wanted, grid)
    record_left_out(context, draft, len(usable))
    placed = replace(placed, usable=usable)
    ordered = in_order(context, placed, wanted, grid, newest)
    _report(context, ordered, wanted)

    # Imported here since it brings in Arrow, which an unchanged run does without.
    from batchloom.tasks.stages.resample.columns import Columns

    columns = Columns(context, placed, ordered, wanted)
    firsts = offsets_of([context.planner.count(usable[slice(*own)]) for own in placed.subsets.values()])
    tasks, counts = ordered.tasks(context.planner, firsts, max(1, context.sizes.block_bytes // (8 * columns.width)))
    planner = context.planner.for_at_least(ordered.count)

    def store(_: None, pieces: list[Piece]) -> list[tuple[Facts, Plan]]:
        made = zip(pieces, columns.blocks(pieces), strict=True)
        return [(store_block(draft, piece.number, block), planner.put(rows)) for piece, (block, rows) in made]

    task_bytes = _BLOCKS_HELD_BY_A_TASK * context.sizes.block_bytes
    blocks, rows = zip(*chain(*context.executor.here.map("resampling", store, None, tasks, task_bytes)), strict=True)
    context.put(draft, "rows", joined(rows))
    context.notes.counts["filled steps"] = planner.count(joined(rows).having(operator.lt, 0))
    for name, time in sorted(columns.changing.items()):
        doubt_changing_static(context, name, f"a series has two values in the step of {time}")
    return Resampled(facts_of_blocks(blocks), dict(zip(placed.subsets, counts, strict=True)), grid)


def _as_inputs(entry: Group, files: list[ParsedInput]) -> list[ParsedInput]:
    firsts = {parsed.subset: parsed.input for parsed in reversed(files)}
    resampled = facts_of(entry, Resampled)
    part = replace(entry, facts=resampled.steps)
    layout = files[0].layout
    if (
        layout.series is None
        and BY_FILE in resampled.steps["blocks"][0]["texts"]
        and BY_FILE not in layout.columns
        and BY_FILE not in layout.named + layout.carried
    ):
        layout = replace(layout, series=BY_FILE)
    named = {name: replace(first, location=f"{first.name} (resampled)") for name, first in firsts.items()}
    return [
        ParsedInput(named[name], name, "", layout, (part,), range(*own))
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
    settings=(
        *PLACING,
        "resample",
        steps_ahead,
        only_if(lambda pipeline: not pipeline.history, *(f"source.{key}" for key in TIME_RANGE)),
    ),
    version=5,
    takes_the_fit=True,
    as_inputs=_as_inputs,
    refine=_refine,
    needs=_needs,
)


def _check(context: Context, wanted: Resample, layout: Layout) -> None:
    if not layout.columns or len(context.table.examples()[0].shape) > 2:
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


def _report(context: Context, ordered: Ordered, wanted: Resample) -> None:
    summed = [name for name, way in ways_of(wanted, context.inputs[0].layout).items() if way.aggregate == "sum"]
    if not summed or len(context.inputs) == 1:
        return
    files = ordered.rows.having(np.digitize, file_offsets(context)[1:])
    is_repeat = _as_the_next(ordered.places) & _as_the_next(ordered.time) & ~_as_the_next(files)
    if (at := context.planner.first(is_repeat)) is not None:
        first, second = (context.inputs[number].input.name for number in files.read(at, at + 2))
        context.remark(
            "overlapping-files",
            f"{counted(context.planner.count(is_repeat), 'row has', 'rows have')} the series and the time of a row in "
            f"another file, such as in {first} and {second}, and {quoted(summed[0])} is their sum. "
            'If they were delivered twice, aggregate by "last".',
        )


def _as_the_next(values: Plan) -> Plan:
    return values[:-1].map(operator.eq, values[1:])
