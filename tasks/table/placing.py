"""Where each row belongs, from all the files together: its subset's files, its series and its time."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from batchloom.core.columns import zones
from batchloom.core.columns.blocks import ITEM_SEPARATOR
from batchloom.core.columns.kinds import NUMBERS
from batchloom.core.columns.names import column_key, column_keys
from batchloom.core.columns.vocabulary import (
    MARKERS,
    look_alike_warning,
    may_lose_na,
)
from batchloom.core.errors import InputError
from batchloom.core.kernels.clock import sampled_rows
from batchloom.core.kernels.filling import carried
from batchloom.core.kernels.grid import Grid
from batchloom.core.kernels.indexing import Index, Mask, Values, distinct, offsets_of
from batchloom.core.limits import MAX_SKIPPED_ROWS
from batchloom.core.settings import SUBSETS, Source
from batchloom.core.settings.declared import Settings
from batchloom.core.settings.derived import held_out_files, needs_order, source_to_read
from batchloom.core.wording import counted, listed, quoted
from batchloom.plans.ordering import with_counts_before
from batchloom.plans.plan import Made, Plan, as_plan, constant, joined, repeated
from batchloom.tasks.context import Context
from batchloom.tasks.facts import Resampled, facts_of
from batchloom.tasks.table.blocks import file_codes, merged_codes, series_are_files, texts_at
from batchloom.tasks.table.left_out import leave_out_repeats, left_out_by_where, without_filtered
from batchloom.tasks.table.times import asked_range, read_time, within_range

PLACING: Settings = (
    *(f"source.{key}" for key in ("path", "series", "time", "timezone", "century_start", "id", "on_repeat")),
    "[history]",
    held_out_files,
    needs_order,
    source_to_read,
)
"""The settings that `place_rows` reads, besides the range of time where that is cut."""

_ROWS_AT_A_TIME = 1 << 20
_MOST_SUSPECTS = 1000


@dataclass(frozen=True)
class Placement:
    subsets: dict[str, tuple[int, int]]
    """The rows of the source, under `train`, and of each subset that comes as files."""
    asked: Plan
    """The rows that can be read and that no filter leaves out, whatever values they lack."""
    usable: Plan
    series: Plan | None
    """Each row's series, numbered by first appearance. Held-out files keep theirs apart, even of the same name."""
    names: Any
    """The names of those series, as Arrow strings, where `source.series` gives any."""
    time: Plan | None
    reading: str | None
    """The way in which the times were read."""
    zone: str | None
    has_mixed_offsets: bool
    repeated: Plan | None
    """A mask of the rows that repeat earlier ones, if any do. They are neither asked for nor usable."""


def place_rows(context: Context) -> Placement:
    """Find each row's series and time, and whether it is usable.

    It is not if it cannot be read, is a repeat, fails a `where`, is out of range, or lacks its series or its time.
    """
    subsets = _subset_ranges(context)
    usable = _readable_rows(context, max(stop for _, stop in subsets.values()))
    time, reading, zone, has_mixed_offsets, were_local = read_time(context)
    repeats = None
    if not context.rows_are_steps:  # steps are made of filtered rows
        if (repeats := leave_out_repeats(context, usable, subsets)) is not None:
            usable &= ~repeats
        usable = without_filtered(context, usable)
    # Rows outside the range are the past of those inside, so they stay until [[history]] has seen them.
    is_cut_here = "history" in context.entries if context.pipeline.history else not context.rows_are_steps
    if is_cut_here and time is not None and asked_range(context.pipeline.source):
        usable = within_range(context, time[: subsets["train"][1]], usable, zone)
    asked = usable = context.planner.hold(usable)
    series, names = _series_codes(context, subsets, usable)
    if series is not None:
        series, usable = _required(context, "series", series, series >= 0, usable)
    if time is not None:
        time, usable = _required(context, "time", time, ~time.map(np.isnan), usable)
        time = _with_repeated_hours(context, time, series, usable, zone) if zone and were_local else time
    return Placement(subsets, asked, usable, series, names, time, reading, zone, has_mixed_offsets, repeats)


def grid_of(context: Context, placed: Placement) -> Grid:
    """The grid of `[resample]`, or where the order of the rows matters, the one that they lie on."""
    if "resample" in context.entries:
        return facts_of(context.entries["resample"], Resampled).grid
    if placed.time is None or not needs_order(context.pipeline):
        return Grid(placed.zone)
    rows = sampled_rows(len(placed.time))
    grid = Grid.of(placed.time.look_up(rows)[placed.usable.look_up(rows)], placed.zone)
    if grid.unit == "business-day" and context.planner.count(placed.usable & placed.time.map(grid.on_weekends)):
        return Grid(placed.zone, "day")
    return grid


def first_source_rows(context: Context) -> Plan:
    """For each step of `[resample]` its first source row, or -1."""
    rows = as_plan(context.entries["resample"].array("rows"))

    def with_added(before: Index, is_added: Mask) -> Index:
        found = np.full(len(is_added), -1)
        found[~is_added] = rows.read(before[0], before[0] + np.count_nonzero(~is_added))
        return found

    return with_counts_before(context.planner, with_added, 2, context.plan("resample", "added"))


def refuse_other_columns(context: Context) -> None:
    """Refuse files with different columns, for a stage that stores the rows of all the files together."""
    first, *others = context.inputs
    for other in others:
        if column_keys(other.layout.columns) != column_keys(first.layout.columns):
            raise InputError(
                f"{other.input.name} and {first.input.name} have different columns.\n"
                "List those that all files have in source.features."
            )


def doubt_changing_static(context: Context, name: str, evidence: str) -> None:
    context.remark(
        "changing-static",
        f"Column {quoted(name)} is in source.static, and {evidence}. Mend the data, or move the column to "
        "source.future or the plain features. If this is accepted, all of a series' windows get its last value.",
    )


def _with_repeated_hours(context: Context, time: Plan, series: Plan | None, usable: Plan, zone: str) -> Plan:
    """Tell apart the local times of the hour that comes twice in autumn, by their order within each series."""
    rows = context.planner.nonzero(usable & time.map(partial(zones.in_repeated_hour, zone))).read()
    if not len(rows):
        return time
    owners = np.zeros(len(rows), np.int8) if series is None else series.look_up(rows)
    moved = zones.told_apart(zone, time.look_up(rows), owners, zones.are_newest_first(time.read(0, _ROWS_AT_A_TIME)))
    return context.planner.keep(_patched(time, rows, moved))


def _patched(plan: Plan, rows: Values, values: Values) -> Plan:
    """The plan with other values at a few rows, which are in rising order."""

    def read(start: int, stop: int) -> Values:
        found, inside = plan.read(start, stop).copy(), slice(*np.searchsorted(rows, [start, stop]))
        found[rows[inside] - start] = values[inside]
        return found

    return Made(len(plan), read)


def series_values(context: Context) -> tuple[Plan, Any]:
    """Each row's code among the names of the series, and those names."""
    if series_are_files(context):
        return file_codes(context)
    return merged_codes(context, context.table.cells(context.inputs[0].layout.series_key))


def doubt_na(context: Context, role: str, values: Any, usable: Plan) -> None:
    """Doubt `NA` among the `values` of the label or the series: it may be North America, and its rows are left out."""
    if not may_lose_na(values):
        return
    layout = context.inputs[0].layout
    name = str(layout.label) if role == "label" else layout.series_key
    codes, values = merged_codes(context, context.table.cells(name), keeps_markers=True)
    if count := context.planner.count(usable & codes.equals(values.index("NA").as_py())):
        others = listed([quoted(text) for text in values[:20].to_pylist() if text not in MARKERS], most=3)
        keep = "list it in source.classes" if role == "label" else "spell it out in the data"
        context.remark(
            "na-as-missing",
            f'The {role} is "NA" in {counted(count, "row")}, beside {others}, and such rows are left out as missing. '
            f"If it is a value, {keep}; if it is not, add it to source.missing.",
        )


def _subset_ranges(context: Context) -> dict[str, tuple[int, int]]:
    subsets, start = {}, 0
    for subset in SUBSETS:
        if subset == "train" or subset in held_out_files(context.pipeline):
            rows = sum(parsed.rows for parsed in context.inputs if parsed.subset == subset)
            if rows == 0:
                key = "source" if subset == "train" else f"holdout.{subset}"
                raise InputError(f"{key}.path has no rows.\nCheck that it names the right files.")
            subsets[subset], start = (start, start + rows), start + rows
    return subsets


def _readable_rows(context: Context, rows: int) -> Plan:
    skipped = context.table.skipped(context.inputs)
    if skipped:
        first = f"{skipped[0]['file']}, line {skipped[0]['line']:,}: {skipped[0]['reason']}"
        if len(skipped) > MAX_SKIPPED_ROWS or len(skipped) == rows:
            raise InputError(
                f"{counted(len(skipped), 'row')} of {rows:,} cannot be read, and at most {MAX_SKIPPED_ROWS:,}, and "
                f"not all, may be skipped. The first is {first}\nMend the cause, or add a marker to source.missing."
            )
        warning = f"Skipped {counted(len(skipped), 'bad row')}; `batchloom inspect` lists them. The first is {first}"
        context.notes.leave_out("bad rows", len(skipped))
        context.remark("bad-rows", warning)
        bad = np.unique(np.array([row["row"] for row in skipped], np.int64))
        return _patched(constant(rows, True), bad, np.zeros(len(bad), bool))
    return constant(rows, True)


def _required(context: Context, role: str, values: Plan, known: Plan, usable: Plan) -> tuple[Plan, Plan]:
    """Leave out the rows that are not `known`. Gives the values, with a neighbour's in those rows, and `usable`."""
    planner = context.planner
    if planner.count(known) == len(known):
        return values, usable
    context.leave_out_rows(f"rows without a {role}", usable & ~known)
    usable = planner.keep(usable & known)
    if not planner.count(usable):
        raise InputError(f"No row has a {role}.\nCheck source.{role}.")
    last, pieces = values.look_up(np.array([planner.first(known)])), []
    for part, is_known in planner.scan(values, known):
        filled = carried(np.concatenate([last, part]), np.append(True, is_known))[1:]
        pieces.append(planner.put(filled))
        last = filled[-1:]
    return joined(pieces), usable


def _series_codes(context: Context, subsets: dict[str, tuple[int, int]], usable: Plan) -> tuple[Plan | None, Any]:
    from batchloom.core.columns import arrow

    if context.pipeline.source.series is None:
        apart = repeated(offsets_of([stop - start for start, stop in subsets.values()]))
        return apart.having(np.asarray, np.int32) if len(subsets) > 1 else None, None
    codes, values = series_values(context)
    doubt_na(context, "series", values, usable)
    if not needs_order(context.pipeline):  # a series whose rows all fail a `where` is none
        codes = codes.where(~left_out_by_where(context))
    elif not series_are_files(context):
        codes = _with_series_of_bad_rows(context, codes, values)
    pieces, order, count = [], [], 0
    for start, stop in subsets.values():
        of_subset = codes[start:stop]
        first_rows = context.planner.firsts(of_subset, len(values))
        seen = np.argsort(first_rows, kind="stable")[: np.count_nonzero(first_rows < len(of_subset))]
        table = np.full(len(values) + 1, -1, np.int32)
        table[seen] = np.arange(count, count + len(seen))
        pieces.append(of_subset if np.array_equal(table[:-1], np.arange(len(values))) else of_subset.through(table))
        count += len(seen)
        order.append(seen)
    used = np.concatenate(order)
    if warning := look_alike_warning("series", texts_at(values, _possible_look_alikes(values, distinct(used)))):
        context.remark("look-alike-values", warning)
    return context.planner.hold(joined(pieces)), values.take(arrow.from_numpy(used))


def _with_series_of_bad_rows(context: Context, codes: Plan, values: Any) -> Plan:
    """Give each skipped row its series, if other rows have that, so that it ends the run of no other."""
    import pyarrow.compute as pc

    from batchloom.core.columns import arrow
    from batchloom.core.columns.coding import by_value

    bad = ((start, row) for start, block in context.table.all_blocks() for row in block.facts["skipped"])
    written, parts = {start + row["position"]: row["series"] for start, row in bad if row["series"]}, []
    if not (rows := sorted(written)):
        return codes
    for name in context.inputs[0].layout.series_columns:
        text, kind = arrow.strings([written[row].get(column_key(name)) or "" for row in rows]), context.table.kind(name)
        parts.append(by_value(text, kind, Source()) if kind in NUMBERS else text)
    found = pc.index_in(pc.binary_join_element_wise(*parts, arrow.strings([ITEM_SEPARATOR])[0]), values)
    return _patched(codes, np.array(rows), np.where(arrow.is_null(found), -1, arrow.to_numpy(found)))


def _possible_look_alikes(values: Any, codes: Values) -> Values:
    """A few of the codes whose values may look alike. There can be too many series to compare them all in Python."""
    import pyarrow.compute as pc

    from batchloom.core.columns import arrow

    bare = pc.replace_substring_regex(pc.utf8_lower(values.take(arrow.from_numpy(codes))), r"^[+0]+|\.0*$", "")
    groups = arrow.to_numpy(bare.dictionary_encode().indices)
    return codes[np.isin(groups, np.flatnonzero(np.bincount(groups) > 1)[:_MOST_SUSPECTS])]
