"""Held-out files beside the source: the series that go on in them, and doubts where train has their rows or series."""

from dataclasses import replace

import numpy as np

from batchloom.core.columns.blocks import series_text
from batchloom.core.kernels.clock import ticks_of
from batchloom.core.kernels.indexing import Values, changes, last_true
from batchloom.core.wording import listed, quoted
from batchloom.plans.matching import equals
from batchloom.plans.plan import Plan, constant
from batchloom.storage.cache.parsed import ParsedInput
from batchloom.storage.groups import digest
from batchloom.tasks.context import Context
from batchloom.tasks.table.blocks import place_of, texts_at
from batchloom.tasks.table.identity import copies_among, has_ids, row_keys
from batchloom.tasks.table.placing import Placement

_FEW_TWINS, _USUAL_TWINS = 2, 0.1


def doubt_shared_rows(context: Context, placed: Placement) -> None:
    """A link, a copy or an extract gets past the check of the paths."""
    firsts: dict[str, ParsedInput] = {}
    for parsed in context.files:
        first = firsts.setdefault(digest([parsed.hash, parsed.input.settings]), parsed)
        if first.subset != parsed.subset and parsed.rows:
            context.remark(
                "shared-rows",
                f"The {parsed.subset} file {parsed.input.name} has the same content as the {first.subset} file "
                f"{first.input.name}, so its rows are not held out. Narrow one of the paths.",
            )
            return
    if len(placed.subsets) > 1 and not context.rows_are_steps:
        _doubt_equal_rows(context, placed)


def _doubt_equal_rows(context: Context, placed: Placement) -> None:
    """Without ids, held-out rows may have twins in train about as often as train rows have."""
    planner, end = context.planner, placed.subsets["train"][1]
    found = equals(planner, planner.keep(row_keys(context).where(placed.usable, 0)))
    if not (found := found if has_ids(context) else copies_among(planner, found, planner.count(placed.usable))):
        return
    twins = 2 * planner.count(found.follows & (found.places < end)) / end
    for subset, (start, stop) in placed.subsets.items():
        count = planner.count(is_shared := (found.places >= start) & (found.places < stop) & (found.firsts < start))
        if count > (0 if has_ids(context) else max(_FEW_TWINS, (_USUAL_TWINS + 2 * twins) * (stop - start))):
            earliest = planner.extremes(found.places, is_shared)[0]
            at = planner.first(found.places.equals(earliest)) or 0
            row, first = (place_of(context, int(plan.item(at))) for plan in (found.places, found.firsts))
            context.remark(
                "shared-rows",
                f"{count:,} of the {stop - start:,} rows in the {subset} files are in another subset's files too, so "
                f"they are not held out: {row} is {first}. Remove them there, or hold out a share of one source.",
            )


def doubt_shared_series(context: Context, placed: Placement, answered: Plan) -> None:
    """A series may go on in a held-out file, at later times. A counter that starts anew there tells of no overlap."""
    from batchloom.core.columns import arrow

    if placed.series is None or placed.names is None or len(placed.subsets) == 1:
        return
    encoded = placed.names.dictionary_encode()
    names, count = placed.series.through(arrow.to_numpy(encoded.indices)), len(encoded.dictionary)
    ticks = constant(len(names), np.float64(0)) if placed.time is None else placed.time.map(ticks_of)
    names = names.where(placed.usable & answered)
    ends = {subset: _ends(context, names[a:b], ticks[a:b], count) for subset, (a, b) in placed.subsets.items()}
    first, last = ends.pop("train")
    for subset, (start, _) in ends.items():
        is_shared = start <= last
        if placed.time is not None and placed.time.dtype.kind != "M":
            is_shared &= start != first
        if len(shared := np.flatnonzero(is_shared)):
            some = listed([quoted(series_text(name)) for name in texts_at(encoded.dictionary, shared[:3])])
            when = "" if placed.time is None else ", at the same or later times"
            context.remark(
                "shared-series",
                f"{len(shared):,} of the {np.isfinite(start).sum():,} series in the {subset} files are in train too"
                f"{when}, such as {some}, so a model is tested on what it has seen. "
                'Put all the files in source.path, and hold out a share by = "series" or "time".',
            )


def continued(context: Context, placed: Placement) -> Placement:
    """A series that goes on in a held-out file, after its last time before, is one series. Its windows look back."""
    from batchloom.core.columns import arrow

    if not context.pipeline.window or placed.series is None or placed.time is None or len(placed.subsets) == 1:
        return placed
    planner, count = context.planner, context.planner.code_count(placed.series)
    first, last = _ends(context, placed.series.where(placed.usable), placed.time.map(ticks_of), count)
    names = np.zeros(count, int) if placed.names is None else arrow.to_numpy(placed.names.dictionary_encode().indices)
    order = np.argsort(names[:count], kind="stable")
    goes_on = ~changes(names[order]) & (first[order] > np.roll(last[order], 1))
    into = order[last_true(~goes_on)][np.argsort(order)]
    kept, table = np.unique(into, return_inverse=True)
    series = planner.hold(placed.series.through(table.astype(np.int32)))
    return replace(placed, series=series, names=placed.names and placed.names.take(arrow.from_numpy(kept)))


def _ends(context: Context, series: Plan, ticks: Plan, count: int) -> tuple[Values, Values]:
    """Each series' first and last time. Both are infinite where it has no row."""
    by_code, never, ticks = context.planner.by_code, np.full(count, np.inf), ticks.having(np.asarray, np.float64)
    return by_code(np.minimum, series, ticks, never), by_code(np.maximum, series, ticks, -never)
