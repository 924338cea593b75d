"""New rows as examples: filled, scaled, and under [window] cut into windows."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np

from batchloom.core.errors import InputError
from batchloom.core.kernels.calendar import calendar_features
from batchloom.core.kernels.clock import to_local
from batchloom.core.kernels.filling import filled_forward
from batchloom.core.kernels.indexing import Index, Mask, Values, positions_within
from batchloom.core.kernels.rows import Csr, Rows, dense, take
from batchloom.core.settings import Window
from batchloom.core.settings.derived import ordering, padding_of, span_of
from batchloom.core.transforms.encoding import Encoding
from batchloom.core.transforms.fields import rows_under
from batchloom.core.wording import counted, quoted
from batchloom.plans.plan import Held, counting
from batchloom.plans.planner import IN_MEMORY
from batchloom.plans.timeline import Timeline, arrange, padded, padding_shifts, rows_ahead
from batchloom.reading.serving.new_rows import PlacedRows, has_value, read_new_rows, warn
from batchloom.reading.serving.slots import lacking, report_missing, slots_of
from batchloom.reading.windows import cut_windows
from batchloom.storage.recipe import Recipe


class Earlier(NamedTuple):
    """The rows that missing values are filled forward from."""

    table: Any
    places: Index | None = None
    """Where each new row lies among the earlier rows, by default after them."""


def examples_of(
    data: Any, recipe: Recipe, earlier: Earlier | None = None, is_alone: bool = False
) -> tuple[dict[str, Rows], Index]:
    """The input fields, and for each example its row of `data`, or for a window its last row.

    A record that `is_alone` is refused if it lacks a value that is filled forward.
    """
    rows = read_new_rows(data, recipe, has_past=earlier is not None)
    if recipe.window:
        return _windows(RowsInTime(rows, recipe, recipe.window, earlier))
    slots, recipe = _slots_after(earlier, rows, recipe)
    if is_alone and recipe.fills_forward and lacking(slots, recipe, "forward").any():
        raise InputError(
            'The record lacks a value that on_missing = "forward" takes from an earlier row, and it comes alone.\n'
            'Give the record to transform.fields(rows, past=…), or make the store with on_missing = "mean".'
        )
    # No row is dropped, whatever training did, so that predictions stay beside their rows.
    for policy in ("error", "keep", "drop"):
        report_missing(lacking(slots, recipe, policy), policy)
    if recipe.fills_forward and not earlier:
        _fill_forward(slots, recipe, rows.kept, rows.series, rows.time)
        if not recipe.of_history:  # under which the rows are known to be all the past
            report_missing(lacking(slots, recipe, "forward"), "forward")
    return {name: recipe.transforms[name](values) for name, values in slots.items()}, np.arange(len(rows.kept))


class RowsInTime:
    """New rows in the order of their series and time, from which windows are cut."""

    def __init__(self, rows: PlacedRows, recipe: Recipe, window: Window, earlier: Earlier | None = None) -> None:
        self.slots, recipe = _slots_after(earlier, rows, recipe)
        self.rows, self.recipe, self.window, self.answered = rows, recipe, window, _answered(rows, recipe, window)
        series, time = Held(rows.series), None if rows.time is None else Held(rows.time)
        self.is_ahead = np.zeros(len(rows.kept), bool)
        if recipe.layout.future and self.answered is not None and len(rows.kept):
            # As in a run, a row with only some of its targets is not ahead.
            has_target = self.answered if (known := rows.count_known(rows.layout.targets)) is None else known > 0
            self.is_ahead = rows_ahead(IN_MEMORY, Held(has_target & rows.kept), series, time).read()
        report_missing(self.lacking("error"), "error")
        usable = rows.kept & ~self.lacking("drop")
        if not window.events and (left_out := int(np.count_nonzero(~usable))):
            warn(f"Left out {counted(left_out, 'row')} with missing values, which no window crosses.")
        if not usable.any():
            raise _too_short((window.length - 1) * window.step + 1 - padding_of(window), 0)
        (sort, max_gap, events), grid = ordering(window), recipe.grid
        arranged = partial(arrange, IN_MEMORY, Held(usable), series, time, max_gap=max_gap, events=events, grid=grid)
        self.timeline = arranged(sort or not recipe.source.is_of_format_2)
        # In order of time, unless the given order makes fewer runs, as it does where a counter starts anew.
        if not sort and len(self.timeline.runs) - 1 > np.count_nonzero(self.timeline.sizes):
            self.timeline = min(self.timeline, arranged(False), key=lambda timeline: len(timeline.runs))
        self.order = self.timeline.order.read()

        numbers = {name: at for at, name in enumerate(dict.fromkeys([*recipe.series_names, *rows.names]))}
        self.names = list(numbers)
        """The names of the store's series, and then those of any new ones."""
        self.ids = np.array([numbers[name] for name in rows.names] or [0])
        """For each of the rows' series, its place among the `names`."""
        if rows.time is not None and (recipe.saved.get("timing") or {}).get("is_regular"):
            self._check_step()

    def lacking(self, policy: str) -> Mask:
        return lacking(self.slots, self.recipe, policy) & ~self.is_ahead

    def cut(self, starts: Index, late: Values, with_future: bool = True) -> dict[str, Values]:
        """The input fields of some windows. `starts` and `late` are the fields of `plans.latest.Latest`."""
        recipe, window, runs, time = self.recipe, self.window, self.timeline.runs, self.rows.time
        slots, ids = _in_order(self.slots, recipe, self.timeline), self.ids[self.rows.series[self.order]]
        if window.calendar:
            if time is None or time.dtype.kind != "M":
                raise InputError("The calendar features need dates.\nGive the time column as it was in the source.")
            slots["x"] = np.hstack([dense(slots["x"]), calendar_features(to_local(time[self.order], recipe.grid.zone))])
        padding, fields = padding_of(window), {}
        positions = padded(IN_MEMORY, counting(len(ids)), runs, padding, nothing=len(ids)).read()
        padded_starts = starts + late + padding_shifts(IN_MEMORY, runs, padding).look_up(starts + padding)
        for field in (field for field in recipe.fields if field.is_input or field.kind == "mask"):
            name, (first, length) = field.name, rows_under(window, field)
            if field.alignment == "series":
                table = _by_series(dense(slots[name]), ids, recipe.encodings[name], recipe.source.is_of_format_2)
                fields[name] = dense(recipe.transforms[name](table))[np.unique(ids).searchsorted(ids[starts + padding])]
            elif with_future or field.alignment != "future":
                values = dense(recipe.transforms[name](slots[name], ids)) if field.is_input else np.ones(len(ids), bool)
                values = np.concatenate([values, np.zeros_like(values[:1])])[positions] if padding else values
                fields[name] = cut_windows(values, padded_starts + first, length or 1, window.step)
        return fields

    def _check_step(self) -> None:
        """Refuse rows at another step than the source's, whose windows would mean something else."""
        clock, is_given = self.recipe.clock, self.rows.origins[self.order] >= 0
        ids, ticks = self.ids[self.rows.series[self.order[is_given]]], self.timeline.ticks.read()[is_given]
        has_known_step = (ids[1:] < len(clock.intervals) - 1) | (np.ptp(clock.intervals) == 0)
        steps = np.diff(clock.grid.even(ticks)) / clock.intervals.take(ids[1:], mode="clip")
        steps = steps[(ids[1:] == ids[:-1]) & (np.diff(ticks) > 0) & has_known_step]
        if len(steps) > 1 and (steps.min() > 1.5 or np.median(steps) < 0.6):
            raise InputError(
                f"The rows come at another step than the source's: {np.median(steps):.3g} of its steps apart.\n"
                "Give rows at the step that the store was made with."
            )


def _slots_after(earlier: Earlier | None, rows: PlacedRows, recipe: Recipe) -> tuple[dict[str, Rows], Recipe]:
    """As `slots_of`, and filled forward as if the rows were in one source with the earlier ones."""
    slots, recipe = slots_of(rows.block, rows.dates, recipe, recipe.inputs)
    if not earlier:
        return slots, recipe
    past = read_new_rows(earlier.table, recipe, is_past=True)
    before, recipe = slots_of(past.block, past.dates, recipe, recipe.inputs)
    slots, _ = slots_of(rows.block, rows.dates, recipe, recipe.inputs)  # the past may have larger sets
    count, new = len(past.kept), np.arange(len(rows.kept))
    places = count + new if earlier.places is None else earlier.places
    origins = np.arange(max(count, places.max(initial=0) + 1))
    origins[places] = count + new

    def merged(of_past: Rows, of_rows: Rows) -> Values:
        return np.concatenate([dense(of_past), dense(of_rows)])[origins]

    codes = np.unique([*(past.names or [""]), *(rows.names or [""])], return_inverse=True)[1]
    series = merged(codes[past.series], codes[len(past.names) or 1 :][rows.series])
    time = None if past.time is None or rows.time is None else merged(past.time, rows.time)
    both: dict[str, Rows] = {name: merged(before[name], slots[name]) for name in slots}
    _fill_forward(both, recipe, merged(past.kept, rows.kept), series, time)
    return {name: take(values, places) for name, values in both.items()}, recipe


def _fill_forward(slots: dict[str, Rows], recipe: Recipe, kept: Mask, series: Values, time: Values | None) -> None:
    """Fill the slots in place. As in training, a row that would be dropped ends its run."""
    if not (usable := kept & ~lacking(slots, recipe, "drop")).any():
        return
    times = None if time is None else Held(time)
    timeline = arrange(IN_MEMORY, Held(usable), Held(series), times, *ordering(recipe.window), recipe.grid)
    for name, filled in _in_order(slots, recipe, timeline).items():
        if isinstance(filled, Csr):
            slots[name] = filled  # sparse rows have neither series nor time, so they stay in their order
        else:
            dense(slots[name])[timeline.order.read()] = filled


def _windows(line: RowsInTime) -> tuple[dict[str, Rows], Index]:
    """Every complete window. These need no target, and under `min_length = 0` they include each run's last."""
    window, runs = line.window, line.timeline.runs.read()
    reach, padding, lengths = (window.length - 1) * window.step, padding_of(window), np.diff(runs)
    report_missing(line.lacking("keep"), "keep")
    needed = (span_of(window) if line.recipe.layout.future else reach + 1) - padding
    if lengths.max() < needed:
        raise _too_short(needed, int(lengths.max()))
    if short := int(np.count_nonzero(lengths < needed)):
        warn(f"No window comes from {counted(short, 'run')} shorter than the {needed:,} rows that one needs.")
    within = positions_within(counts := np.maximum(lengths - needed + 1, 0))
    late = (within > 0) * int(window.min_length == 0)
    starts = np.repeat(runs[:-1], counts) + within - padding - late
    lasts = line.order[starts + max(reach, padding)]  # a window of padding alone goes by the row after it
    is_past = ~line.is_ahead[lasts]
    return dict(line.cut(starts[is_past], late[is_past])), line.rows.origins[lasts[is_past]]


def _answered(rows: PlacedRows, recipe: Recipe, window: Window) -> Mask | None:
    """The rows that have their targets, where the data has those columns."""
    if (known := rows.count_known(rows.layout.targets)) is not None:
        return np.asarray(known >= (1 if window.missing_targets == "mask" else len(rows.layout.targets)))
    return has_value(rows.block.texts[answer]) if (answer := recipe.text_answer) in rows.block.texts else None


def _too_short(needed: int, longest: int) -> InputError:
    return InputError(
        f"A window needs {counted(needed, 'row')} in one run, and the longest run given has {longest:,}.\n"
        "Give more history. A run ends at a new series, a gap, or a time that does not advance, "
        "unless the store was made with window.events = true."
    )


def _by_series(slots: Values, ids: Values, encoding: Encoding, is_strict: bool) -> Values:
    """A row of slots for each series, in rising order. Each column has the series' last known value."""
    _, firsts, series = np.unique(ids, return_index=True, return_inverse=True)
    table = slots[firsts]
    ends = [*(place.start for place in encoding.slots.values()), encoding.slot_count][1:]
    for (name, place), end in zip(encoding.slots.items(), ends, strict=True):
        values = slots[:, place.start : end]
        rows = np.flatnonzero(values[:, 0] >= 0 if name in encoding.hot else ~np.isnan(values[:, 0]))
        table[series[rows], place.start : end] = values[rows]
        if is_strict and (table[series[rows], place.start : end] != values[rows]).any():
            raise InputError(f"Column {quoted(name)} is in source.static, and a series has two values.\nMend the data.")
    return table


def _in_order(slots: dict[str, Rows], recipe: Recipe, timeline: Timeline) -> dict[str, Rows]:
    """Each field's slots along the timeline, filled forward where that is asked for."""
    order = timeline.order.read()
    ordered = {name: take(rows, order) for name, rows in slots.items()}
    for name in (field.name for field in recipe.inputs if recipe.fills_forward and field.alignment != "series"):
        untouched = recipe.encodings[name].slots_unless(["forward"], recipe.on_missing) if recipe.columns else None
        ordered[name] = filled_forward(ordered[name], timeline.starts_run.read(), untouched)
    return ordered
