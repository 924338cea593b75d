"""Where each row belongs, from all the files together: its subset's files, its series and its time."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from batchloom.core.errors import InputError
from batchloom.core.kernels.filling import carried
from batchloom.core.kernels.indexing import Mask, Values, changes, cut_by_weight, offsets_of, ranges
from batchloom.core.limits import MAX_CLASSES, MAX_SKIPPED_ROWS, too_many_classes
from batchloom.core.settings import SUBSETS
from batchloom.core.settings.derived import held_out_files
from batchloom.core.tables.vocabulary import (
    MARKERS,
    look_alike_warning,
    means_missing,
)
from batchloom.core.wording import counted
from batchloom.storage.cache.parsed import skipped_rows
from batchloom.tasks.context import Context
from batchloom.tasks.views.preprocessed import leave_out_filtered
from batchloom.tasks.views.text import TextBlock, text_blocks
from batchloom.tasks.views.time_column import read_time
from batchloom.tasks.views.time_range import asked_range, keep_range

_ROWS_AT_A_TIME = 1 << 20
_MOST_SUSPECTS = 1000


@dataclass(frozen=True)
class Placed:
    subsets: dict[str, tuple[int, int]]
    """The rows of the source, under `train`, and of each subset that comes as files."""
    asked: Mask
    """The rows that can be read and that no filter leaves out, whatever values they lack."""
    usable: Mask
    series: Values | None
    """Numbered by first appearance. Held-out files keep their series apart, even those of the same name."""
    names: Any
    """Of those series, as Arrow strings, where a column names them."""
    time: Values | None
    reading: str | None
    """The way in which the times were read."""


def place_rows(context: Context) -> Placed:
    """A row that cannot be read, fails a `where`, is out of range, or lacks its series or its time, is not usable."""
    subsets = _subset_ranges(context)
    usable = _unskipped(context, max(stop for _, stop in subsets.values()))
    series, names = _series_codes(context, subsets)
    time, reading = read_time(context)
    if context.inputs is context.files:  # steps are made of filtered rows
        leave_out_filtered(context, usable)
        if time is not None and asked_range(context.pipeline.source):
            keep_range(context, time[: subsets["train"][1]], usable)
    asked = usable.copy()
    if series is not None:
        series = _required(context, "series", series, series >= 0, usable).clip(min=0)
    if time is not None:
        time = _required(context, "time", time, ~np.isnan(time), usable)
    return Placed(subsets, asked, usable, series, names, time, reading)


def merged_codes(
    context: Context, blocks: list[TextBlock], labelled: Mask | None = None, keeps_markers: bool = False
) -> tuple[Values, Any]:
    """Each row's code among the distinct values of all blocks, with -1 for what means missing.

    With `labelled`, the column holds the classes of those rows, and is refused as soon as they are too many.
    """
    from batchloom.core.tables.coding import joined_blocks
    from batchloom.core.transforms.dictionary import Dictionary

    dictionary, classes, codes = Dictionary(), set[int](), np.empty(blocks[-1].rows.stop, np.int32)
    for low, high in ranges(cut_by_weight(offsets_of([len(each.block) for each in blocks]), _ROWS_AT_A_TIME)):
        own, rows = (
            joined_blocks(context.each(TextBlock.read, blocks[low:high])),
            slice(blocks[low].start, blocks[high - 1].rows.stop),
        )
        numbers = dictionary.add(own.values)
        codes[rows] = np.append(numbers, np.int32(-1)).take(own.codes)
        if labelled is not None:
            counts = np.bincount(own.codes[labelled[rows] & (own.codes >= 0)], minlength=len(numbers))
            classes.update(numbers[counts > 0].tolist())
        if len(classes) > MAX_CLASSES + len(MARKERS):
            raise too_many_classes(str(context.inputs[0].layout.label))
    values = dictionary.values
    if not keeps_markers and (missing := means_missing(values)).any():
        codes[np.append(missing, True).take(codes)] = -1
    return codes, values


def texts_at(values: Any, codes: Values) -> list[str]:
    from batchloom.core.tables import arrow

    return list(values.take(arrow.from_numpy(codes)).to_pylist())


def used_codes(codes: Values, count: int) -> Values:
    present = np.zeros(count + 1, bool)
    present[codes] = True
    return np.flatnonzero(present[:count])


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


def _unskipped(context: Context, rows: int) -> Mask:
    skipped = skipped_rows(context.inputs)
    if skipped:
        first = f"{skipped[0]['file']}, line {skipped[0]['line']:,}: {skipped[0]['reason']}"
        if len(skipped) > MAX_SKIPPED_ROWS or len(skipped) == rows:
            raise InputError(
                f"{counted(len(skipped), 'row')} of {rows:,} cannot be read, and at most {MAX_SKIPPED_ROWS:,}, and "
                f"not all, may be skipped. The first is {first}\nMend the cause, or add a marker to source.missing."
            )
        warning = f"Skipped {counted(len(skipped), 'bad row')}; `batchloom inspect` lists them. The first is {first}"
        context.notes.leave_out("bad rows", len(skipped), warning)
    usable = np.ones(rows, bool)
    usable[[row["row"] for row in skipped]] = False
    return usable


def _required(context: Context, role: str, values: Values, known: Mask, usable: Mask) -> Values:
    """Leave out the rows without a value."""
    count = int((usable & ~known).sum())
    context.notes.leave_out(f"rows without a {role}", count, f"Left out {counted(count, 'row')} without a {role}.")
    usable &= known
    if not usable.any():
        raise InputError(f"No row has a {role}.\nCheck source.{role}.")
    return carried(values, known)


def _series_codes(context: Context, subsets: dict[str, tuple[int, int]]) -> tuple[Values | None, Any]:
    from batchloom.core.tables import arrow

    values, order = None, []
    if context.inputs[0].layout.series is not None:
        codes, values = merged_codes(context, text_blocks(context.inputs, "series"))
        if warning := look_alike_warning("series", texts_at(values, _suspects(values, used_codes(codes, len(values))))):
            context.warn(warning)
    elif len(subsets) > 1:
        codes = np.zeros(sum(parsed.rows for parsed in context.inputs), np.int32)
    else:
        return None, None
    count = 0
    for start, stop in subsets.values():
        own = codes[start:stop]
        first_rows = np.full(own.max() + 2, len(own))
        candidates = np.flatnonzero(changes(own))
        np.minimum.at(first_rows, own[candidates], candidates)
        seen = np.argsort(first_rows[:-1], kind="stable")[: np.count_nonzero(first_rows[:-1] < len(own))]
        table = np.full(len(first_rows), -1, np.int32)
        table[seen] = np.arange(count, count + len(seen))
        if not np.array_equal(table[:-1], np.arange(len(table) - 1)):
            own[:] = table.take(own)
        count += len(seen)
        order.append(seen)
    return codes, None if values is None else values.take(arrow.from_numpy(np.concatenate(order)))


def _suspects(values: Any, codes: Values) -> Values:
    """A few of the codes whose values may look alike. There can be too many series to compare them all in Python."""
    import pyarrow.compute as pc

    from batchloom.core.tables import arrow

    bare = pc.replace_substring_regex(pc.utf8_lower(values.take(arrow.from_numpy(codes))), r"^[+0]+|\.0*$", "")
    groups = arrow.to_numpy(bare.dictionary_encode().indices)
    return codes[np.isin(groups, np.flatnonzero(np.bincount(groups) > 1)[:_MOST_SUSPECTS])]
