"""A column of times over all the files: the one way to read it, the range that is asked for, and stray times."""

import operator
from functools import partial
from typing import NamedTuple

import numpy as np

from batchloom.core.columns.blocks import COUNTER, ISO
from batchloom.core.columns.vocabulary import as_number, means_missing
from batchloom.core.columns.zones import MIXED, zone_of
from batchloom.core.errors import InputError, UnclearError
from batchloom.core.kernels.clock import earlier, from_local, moment_of, ticks_of
from batchloom.core.kernels.indexing import Mask, Values
from batchloom.core.settings import TIME_RANGE, Source
from batchloom.core.settings.columns import toml_key
from batchloom.core.settings.history import check_unit, ticks_in
from batchloom.core.wording import counted, quoted
from batchloom.plans.ordering import item_at_rank
from batchloom.plans.plan import Plan, all_of, constant, joined
from batchloom.storage.cache.parsed import StoredBlock
from batchloom.storage.cache.table import Cells
from batchloom.tasks.context import Context
from batchloom.tasks.facts import OUTSIDE_RANGE
from batchloom.tasks.table.blocks import by_block, file_at, lacking_numbers, place_of

# Two-digit years are 1969 to 2068. The later ones of these are more often meant as years of the last century.
_FIRST_SHORT_YEAR = 1969
_MAY_BE_PAST = 2030
_LIKELY_PAST = 2040

_FEWEST_ROWS = 10  # fewer do not show what is usual
_MOST_STRAYS = 10_000  # and a twentieth of the rows


class _TimeColumn(NamedTuple):
    name: str
    key: str
    """The name under which the blocks store it."""
    format_key: str
    """The setting that says how to read it."""


class Times(NamedTuple):
    values: Plan | None = None
    """NaT or NaN where a row has none. In UTC, if there is a zone."""
    reading: str | None = None
    zone: str | None = None
    has_mixed_offsets: bool = False
    were_local: bool = False
    """Whether some were written without an offset, so that an hour of each autumn is there twice."""


def read_time(context: Context, date: int | None = None) -> Times:
    """Reads `source.time`, or a column of `Layout.dates`. The whole column decides whether the day comes first."""
    layout = context.inputs[0].layout
    if date is None and not layout.time:
        return Times()
    if date is None:
        column = _TimeColumn(layout.time[0], layout.time_key, "source.time_format")
    else:
        column = _TimeColumn(name := layout.dates[date], name, f"columns.{toml_key(name)}.time_format")
    chosen, *others = _readings(context, column)
    time = _read(context, column, chosen)
    for other in others:
        rival = _read(context, column, other)
        if (row := context.planner.first(~time.equals(rival) & ~time.map(np.isnan))) is not None:
            plans = {reading: _read(context, column, reading) for reading in (chosen, *others)}
            steadiest = min(plans, key=lambda reading: sum(context.planner.map(days_between_rows, plans[reading])))
            days = [each.item(row).astype("datetime64[D]") for each in (time, rival)]
            raise UnclearError(
                f"The dates in column {quoted(column.name)} can be read in two ways: row {row:,} "
                f"is {days[0]} or {days[1]}.\n"
                f"Set {column.format_key} to {quoted(chosen)} for the first or {quoted(other)} for the second.",
                {column.format_key: steadiest},
            )
    has_short_years = any(block.facts["has_short_years"] for _, block in context.table.times(column.key))
    if has_short_years and chosen != COUNTER and context.pipeline.source.century_start is None:
        _check_century(context, column, time)
    if time.dtype.kind != "M":
        return Times(time, chosen)
    blocks = [block for _, block in context.table.times(column.key) if block.find("times", column.key)]
    offsets = [block.find("offsets", column.key) for block in blocks]
    if zone := context.pipeline.source.timezone:
        return Times(time, chosen, zone, were_local=None in offsets)
    zone = zone_of(offsets)
    return Times(time, chosen, "UTC" if zone == MIXED else zone, zone == MIXED)


def asked_range(source: Source) -> dict[str, object]:
    return source.model_dump(include=set(TIME_RANGE), exclude_none=True)


def within_range(context: Context, time: Plan, usable: Plan, zone: str | None) -> Plan:
    """The usable rows in `since`, `until` and `last`. `time` ends with the source: held-out files stay whole."""
    outside = joined([_outside(context, time, usable[: len(time)], zone), constant(len(usable) - len(time), False)])
    context.leave_out_rows(OUTSIDE_RANGE + " after [resample]" * context.rows_are_steps, usable & outside)
    return context.planner.keep(usable & ~outside)


def with_known_labels(context: Context, time: Plan, usable: Plan, zone: str | None) -> Plan:
    """The rows that lie `source.label_delay` or more before the newest, also where that is out of range."""
    delay = context.pipeline.source.label_delay
    assert delay is not None
    span = _span("source.label_delay", delay, time)
    doubt_stray_times(context, time, usable, f"source.label_delay = {quoted(delay)} counts back from it.", span)
    is_known: Plan = time <= earlier(context.planner.extremes(time)[1], span, zone)
    if not context.planner.count(usable & is_known):
        raise InputError(
            f"All the rows are within source.label_delay = {quoted(delay)} of the newest, so none has its label yet.\n"
            "Add earlier rows, or lower it."
        )
    return is_known


def _readings(context: Context, column: _TimeColumn) -> list[str]:
    """The ways to read the column that fit every block."""
    fitting, narrowed_at = list[str](), 0
    for start, block in context.table.times(column.key):
        of_block = list(block.find("times", column.key))
        if not of_block or (ISO in of_block and fitting and COUNTER not in fitting):
            continue
        open_to_any = not fitting or (ISO in fitting and COUNTER not in of_block)
        common = of_block if open_to_any else [reading for reading in fitting if reading in of_block]
        if not common:
            raise InputError(
                f"The times in {file_at(context, start)} fit {quoted(of_block[0])}, and earlier ones in "
                f"{file_at(context, narrowed_at)} fit {quoted(fitting[0])}.\nWrite them all one way."
            )
        if common != fitting:
            fitting, narrowed_at = common, start
    return fitting or [COUNTER]


def _read(context: Context, column: _TimeColumn, reading: str) -> Plan:
    blocks = [block for _, block in context.table.times(column.key)]
    return by_block(context, partial(read_times_of, column.key, reading, zone=context.pipeline.source.timezone), blocks)


def read_times_of(key: str, reading: str, block: StoredBlock, zone: str | None = None) -> Values:
    """A block's times under one reading. `zone` is that of the times that have no offset."""
    if readings := block.readings(key):
        time = readings[reading if reading in readings else ISO].read()
        return from_local(time, zone) if reading != COUNTER and block.find("offsets", key) is None else time
    return np.full(len(block), np.nan if reading == COUNTER else np.datetime64("NaT", "us"))


def days_between_rows(time: Values) -> float:
    """The days from each row to the next, added up."""
    return float(np.abs(np.diff(time[~np.isnat(time)]) / np.timedelta64(1, "D")).sum())


def _years(time: Values) -> Values:
    return np.unique(time[~np.isnat(time)].astype("datetime64[Y]")).astype(np.int64) + 1970


def _check_century(context: Context, column: _TimeColumn, time: Plan) -> None:
    """Ask for the century of two-digit years, where another would bring them closer together and so reorder them."""
    years = context.planner.reduce(_years, np.union1d, time)
    years = years[(years >= _FIRST_SHORT_YEAR) & (years < _FIRST_SHORT_YEAR + 100)]
    if not len(years) or years[-1] < _MAY_BE_PAST:
        return
    found = f"The years in column {quoted(column.name)} have two digits"
    gaps = np.diff(years)
    if gaps.max(initial=0) >= years[0] + 100 - years[-1]:
        start = int(years[gaps.argmax() + 1]) - 100
        raise UnclearError(
            f"{found}: {start % 100:02} may be {start} or {start + 100}.\n"
            f"Set source.century_start to the first year that they can mean, such as {start}.",
            {"source.century_start": start},
        )
    if years[-1] >= _LIKELY_PAST or years[0] >= _MAY_BE_PAST:
        context.remark(
            "two-digit-years",
            f"{found}, and are read as {years[0]} to {years[-1]}. "
            f"Set source.century_start to the first year that they can mean, such as {years[0] - 100}.",
        )


def _outside(context: Context, time: Plan, usable: Plan, zone: str | None) -> Plan:
    """A mask of the rows outside the range, which no row without a time is.

    `last` counts back from the newest row in range that has its label and targets.
    """
    source, planner, like = context.pipeline.source, context.planner, time.read(0, 0)
    outside, known = constant(len(time), False), ~time.map(np.isnan)
    if source.since is not None:
        outside |= time < _moment("since", source.since, like, zone)
    if source.until is not None:
        outside |= time >= _moment("until", source.until, like, zone)
    if not planner.count(known & ~outside):
        asked = " and ".join(f"source.{key} = {quoted(value)}" for key, value in asked_range(source).items())
        ends = [str(end).removesuffix(".000000") for end in planner.extremes(time, known)]
        found = f"the times go from {ends[0]} to {ends[1]}" if ends else "none has a time"
        raise InputError(f"No row is left by {asked}: {found}.\nWiden the range.")
    if source.last is not None:
        among = planner.hold(usable & _answered(context)[: len(time)] & known & ~outside)
        if len(extremes := planner.extremes(time, among)):
            if not (span := _span("source.last", source.last, time)):
                raise InputError(f"source.last = {quoted(source.last)} keeps no row.\nGive a longer span.")
            doubt_stray_times(context, time, among, f"source.last = {quoted(source.last)} counts back from it.", span)
            span = extremes[1] - earlier(extremes[1], span, zone) if zone else span
            # By distance, since a counter may be too large for a float to hold.
            outside |= time.map(lambda times: np.asarray(extremes[1] - times >= span))
    return outside


def _answered(context: Context) -> Plan:
    layout, table = context.inputs[0].layout, context.table
    lacking = lacking_numbers(context, layout.targets)
    if layout.label:
        lacking.append(by_block(context, _lacks_a_label, table.cells(layout.label)))
    return all_of([~rows for rows in lacking], len(table))


def _lacks_a_label(block: Cells) -> Mask:
    return np.append(means_missing(block.values()), True)[block.codes()]


def _moment(key: str, value: str | float, time: Values, zone: str | None) -> np.datetime64 | float:
    if time.dtype.kind != "M":
        if (number := as_number(str(value))) is None:
            raise InputError(
                f"source.{key} = {quoted(value)} is not a number, and the time column is a plain counter.\n"
                "Give one of its values."
            )
        return int(number) if number == int(number) else float(number)
    try:
        return moment_of(value if isinstance(value, str) else "", zone)
    except ValueError:
        raise InputError(
            f"source.{key} = {quoted(value)} is not a date.\nWrite it as 2024-06-30, or 2024-06-30 18:00:00."
        ) from None


def _span(setting: str, span: str | float, time: Plan) -> np.timedelta64 | float:
    check_unit(setting, span, time.dtype.kind == "M")
    return np.timedelta64(int(ticks_in(span)), "us") if isinstance(span, str) else ticks_in(span)


def doubt_stray_times(
    context: Context,
    time: Plan,
    among: Plan,
    effect: str,
    span: np.timedelta64 | float | None = None,
    rows: Plan | None = None,
    oldest: bool = False,
) -> None:
    """Doubt a few rows that lie far after all the others, where something goes by the newest time.

    `effect` says what that time decides, and `span` how far it counts back. `rows` has the source row of each time.

    Strays follow a hole that is longer than all the time before it. Under a span they may also follow a hole that
    takes most of it, if the span then holds far fewer rows than usual. Too many rows follow a weekend for that. With
    `oldest`, all of this is mirrored.
    """
    planner, ticks = context.planner, time.map(ticks_of)
    if oldest:
        ticks = ticks.map(partial(operator.sub, planner.extremes(ticks)[1]))
    if (count := planner.count(among)) < _FEWEST_ROWS:
        return
    reach = 0 if span is None else span.astype(np.int64) if isinstance(span, np.timedelta64) else span
    most, (least, largest) = min(max(1, count // 20), _MOST_STRAYS), planner.extremes(ticks, among)
    # More rows than may be strays in the later half of the time: then no hole is longer than the time before it.
    if not reach and planner.count(among & (ticks > least + (largest - least) / 2)) > most:
        return
    usual = item_at_rank(planner, ticks, among, count - 1 - most)
    later = np.append(usual, np.sort(planner.select(ticks, among & (ticks > usual)).read()))
    holes, past = np.diff(later), later[:-1] - least
    is_stray = (holes > past) & (past > 0)
    if reach and (holes > reach / 2).any():
        before = planner.count(among & (ticks > usual - reach) & (ticks <= usual))
        is_thin = 2 * np.count_nonzero(later > later[-1] - reach) < before
        is_stray |= is_thin & (10 * np.arange(len(holes), 0, -1) <= before)
    if not (is_stray := is_stray & (holes > reach / 2)).any():
        return
    first = int(is_stray.argmax())
    last_usual, newest = (planner.first(among & ticks.equals(later[at])) or 0 for at in (first, -1))
    end, stray = (str(time.item(at)).removesuffix(".000000").removesuffix("T00:00:00") for at in (last_usual, newest))
    row = newest if rows is None else int(rows.item(newest))
    verb, key = ("start", "since") if oldest else ("end", "until")
    context.remark(
        "stray-times",
        f"{place_of(context, row)} has the time {stray}, and all but {counted(len(holes) - first, 'row')} "
        f"{verb} at {end}. {effect} Mend that time, or leave it out with source.{key}.",
    )
