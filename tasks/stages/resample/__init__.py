"""Put each series on a regular grid. The steps are stored as parsed blocks, and later stages take them for the rows."""

from dataclasses import replace
from itertools import chain

import numpy as np

from batchloom.core.columns.blocks import Layout
from batchloom.core.columns.names import keys_for
from batchloom.core.doubts import stop_on_doubts
from batchloom.core.errors import InputError
from batchloom.core.kernels.clock import DAY, sampled_rows
from batchloom.core.kernels.grid import Grid
from batchloom.core.kernels.indexing import offsets_of
from batchloom.core.settings import BY_FILE, TIME_RANGE, Pipeline
from batchloom.core.settings.columns import toml_key
from batchloom.core.settings.declared import derived, only_if
from batchloom.core.settings.forecast import FORWARD, Resample
from batchloom.core.transforms.resampling import Resampler, grid_for, horizon_of, in_ticks
from batchloom.core.wording import counted, nearest, quoted
from batchloom.plans.plan import Plan, all_of, constant, joined
from batchloom.plans.steps import Stepped, finished, in_steps
from batchloom.storage.cache.parsed import ParsedInput, facts_of_blocks, store_block
from batchloom.storage.groups import Draft, Facts, Group
from batchloom.tasks.context import Context, Setup
from batchloom.tasks.estimate import Estimate
from batchloom.tasks.facts import Resampled, facts_of
from batchloom.tasks.stage import Stage
from batchloom.tasks.table.blocks import file_offsets, lacking_numbers
from batchloom.tasks.table.left_out import doubt_losses, record_left_out
from batchloom.tasks.table.placing import PLACING, Placement, doubt_changing_static, place_rows, refuse_other_columns
from batchloom.tasks.table.times import doubt_stray_times

_BLOCKS_HELD_BY_A_TASK = 12
_DATES = np.empty(0, "M8[us]")


def resample(context: Context, draft: Draft) -> Resampled:
    """Stores the blocks, `added`, a mask of the steps without rows, and `rows`, each other step's first source row."""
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
    assert placed.time is not None
    if wanted.max_fill is None:
        doubt_stray_times(context, placed.time, placed.usable, "[resample] fills every step up to it.")
        doubt_stray_times(context, placed.time, placed.usable, "[resample] fills every step from it on.", oldest=True)
    stop_on_doubts(context.notes.remarks, context.pipeline.accept)
    resampler, planner, grid = Resampler(wanted, layout), context.planner, _grid(context, placed.time, placed, wanted)
    lacking = lacking_numbers(context, layout.targets)
    answered = placed.usable & ~all_of(lacking, len(placed.usable)) if lacking else placed.usable
    found = finished(planner, resampler, grid, placed.time, placed.usable, answered, list(placed.subsets.values()))
    context.notes.leave_out("unfinished steps", found.unfinished_steps)
    context.leave_out_rows("rows of unfinished steps", placed.usable & ~found.usable)
    record_left_out(context, draft, len(found.usable))
    series = constant(len(placed.time), np.int8(0)) if placed.series is None else placed.series
    stepped = in_steps(planner, resampler, grid, _steps_ahead(context.pipeline), series, placed.time, found)
    _doubt_overlapping_files(context, stepped, resampler)

    # Imported here since it brings in Arrow, which an unchanged run does without.
    from batchloom.tasks.stages.resample.blocks import BlockBounds, BlockMaker, tasks_of

    refuse_other_columns(context)
    make = BlockMaker(context, placed, stepped, resampler)
    firsts = offsets_of([planner.count(found.usable[start:stop]) for start, stop in placed.subsets.values()])
    tasks, counts = tasks_of(stepped, firsts, max(1, context.sizes.block_bytes // (8 * make.width)))
    planner = planner.for_at_least(stepped.count)

    def store(_: None, cuts: list[BlockBounds]) -> list[tuple[Facts, Plan, Plan]]:
        return [
            (
                store_block(draft, cut.number, block, context.sizes.hashed_row_bytes),
                planner.put(added),
                planner.put(rows),
            )
            for cut, (block, added, rows) in zip(cuts, make(cuts), strict=True)
        ]

    task_bytes = _BLOCKS_HELD_BY_A_TASK * context.sizes.block_bytes
    stored = context.executor.here.map("resampling", store, None, tasks, task_bytes)
    blocks, added, rows = zip(*chain(*stored), strict=True)
    context.put(draft, "added", joined(added))
    context.put(draft, "rows", joined(rows))
    context.notes.counts["filled steps"] = stepped.count - sum(map(len, rows))
    for name, time in sorted(make.changing.items()):
        doubt_changing_static(context, name, f"a series has two values in the step of {time}")
    return Resampled(facts_of_blocks(blocks), dict(zip(placed.subsets, counts, strict=True)), grid)


@derived
def _steps_ahead(pipeline: Pipeline) -> int:
    return horizon_of(pipeline.window)


def _as_inputs(entry: Group, files: list[ParsedInput]) -> list[ParsedInput]:
    firsts = {parsed.subset: parsed.input for parsed in reversed(files)}
    resampled = facts_of(entry, Resampled)
    part = replace(entry, facts=resampled.steps)
    layout = files[0].layout
    is_taken = layout.series is not None or BY_FILE in (*layout.columns, *layout.named, *layout.carried)
    if not is_taken and BY_FILE in resampled.steps["blocks"][0]["texts"]:
        layout = replace(layout, series=BY_FILE)
    named = {name: replace(first, location=f"{first.name} (resampled)") for name, first in firsts.items()}
    return [
        ParsedInput(named[name], name, "", layout, (part,), range(*blocks))
        for name, blocks in resampled.subsets.items()
        if range(*blocks)
    ]


def _refine(estimate: Estimate, setup: Setup, entry: Group | None) -> None:
    estimate.rows = len(entry.array("added")) if entry else estimate.rows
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
        _steps_ahead,
        only_if(lambda pipeline: not pipeline.history, *(f"source.{key}" for key in TIME_RANGE)),
    ),
    version=8,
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
            is_unfit = name in layout.dates or (name in numbers and isinstance(value, str))
            if table == "fill" and value != FORWARD and is_unfit:
                raise InputError(f'{setting} cannot fill {quoted(name)}.\nUse "forward", or for numbers a number.')


def _grid(context: Context, time: Plan, placed: Placement, wanted: Resample) -> Grid:
    """The grid that the rows lie on. While only the data changes, it is the last version's."""
    if not (count := context.planner.count(placed.usable)):
        raise InputError("No row is left to resample.\nCheck the filters, and the range of time in [source].")
    time = time if count == len(time) else context.planner.select(time, placed.usable)
    found = grid_for(wanted, time.look_up(sampled_rows(count)), placed.zone)
    known = context.basis.recipe.grid if context.basis else found
    has_its_unit = known.unit == found.unit or {known.unit, found.unit} == {"month", "month-end"}
    return known if has_its_unit and (known.step, known.zone) == (found.step, found.zone) else found


def _doubt_overlapping_files(context: Context, stepped: Stepped, resampler: Resampler) -> None:
    summed = [name for name, way in resampler.ways.items() if way.aggregate == "sum"]
    if not summed or len(context.inputs) == 1:
        return
    if not context.planner.count(is_repeat := _equals_next(stepped.places)):
        return
    files = stepped.rows.having(np.digitize, file_offsets(context)[1:])
    is_repeat &= _equals_next(stepped.time) & ~_equals_next(files)
    if (at := context.planner.first(is_repeat)) is not None:
        first, second = (context.inputs[number].input.name for number in files.read(at, at + 2))
        context.remark(
            "overlapping-files",
            f"{counted(context.planner.count(is_repeat), 'row has', 'rows have')} the series and the time of a row in "
            f"another file, such as in {first} and {second}, and {quoted(summed[0])} is their sum. "
            'If they were delivered twice, aggregate by "last".',
        )


def _equals_next(values: Plan) -> Plan:
    return values[:-1].equals(values[1:])
