"""Labels and series: from each block's own codes to one coding for all the files."""

from typing import Any

import numpy as np

from batchloom.core.kernels.indexing import Mask, Values, changes, cut_by_weight, offsets_of, ranges
from batchloom.core.limits import MAX_CLASSES, too_many_classes
from batchloom.core.settings import spellings_of
from batchloom.core.tables.vocabulary import (
    MARKERS,
    as_number,
    codes_of_classes,
    in_order,
    look_alike_warning,
    look_alikes,
    means_missing,
)
from batchloom.tasks.context import Context
from batchloom.tasks.views.text import TextBlock, text_blocks

_ROWS_AT_A_TIME = 1 << 20
_FEW_CLASSES = 50
_MOST_SUSPECTS = 1000


def class_codes(context: Context, usable: Mask) -> tuple[list[str], Values]:
    """The sorted classes, and each row's code among them or -1."""
    layout = context.inputs[0].layout
    blocks, fixed = text_blocks(context.inputs, "label"), context.pipeline.source.classes
    if fixed:
        spellings = spellings_of(fixed)
        own = context.each(lambda block: codes_of_classes(block.values().to_pylist(), spellings)[block.codes()], blocks)
        return list(fixed), np.maximum(np.concatenate(own), -1)
    codes, values = _merged(context, blocks, usable)
    used = _used(codes[usable], len(values))
    if len(used) > MAX_CLASSES:
        raise too_many_classes(str(layout.label))
    written = _texts(values, used)
    same_number = look_alikes(written, as_number)
    # A LibSVM label is a number, however it is spelt; in a table 007 and 7 may well be two things.
    merged = {name: group[0] for group in same_number for name in group} if layout.index_base_varies else {}
    classes = in_order([name for name in written if merged.get(name, name) == name])
    _warn_of_look_alikes(context, "classes", classes)
    rows = int(np.count_nonzero(usable))
    if len(classes) > max(_FEW_CLASSES, rows / 3) and all(as_number(name) is not None for name in classes):
        context.warn(
            f"The label has {len(classes):,} classes in {rows:,} rows, and all are numbers. "
            "If it is a number to predict, make it source.target."
        )

    by_name = {name: code for code, name in enumerate(classes)}
    table = np.full(len(values) + 1, -1, np.int32)
    table[used] = [by_name[merged.get(name, name)] for name in written]
    return classes, table[codes]


def series_codes(context: Context, subsets: dict[str, tuple[int, int]]) -> Values | None:
    """Numbered by first appearance, or -1. Held-out files keep their series apart, even those of the same name."""
    if context.inputs[0].layout.series is not None:
        codes, values = _merged(context, text_blocks(context.inputs, "series"))
        _warn_of_look_alikes(context, "series", _texts(values, _suspects(values, _used(codes, len(values)))))
    elif len(subsets) > 1:
        codes = np.zeros(sum(parsed.rows for parsed in context.inputs), np.int32)
    else:
        return None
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
    return codes


def _merged(context: Context, blocks: list[TextBlock], labelled: Mask | None = None) -> tuple[Values, Any]:
    """Each row's code among the distinct values of all blocks, with -1 for what means missing.

    With `labelled`, the column holds the classes of those rows, and is refused as soon as they are too many.
    """
    from batchloom.core.tables.coding import joined_blocks
    from batchloom.core.transforms.codes import Tally, add, places_in

    total, codes = Tally.empty(), np.empty(blocks[-1].rows.stop, np.int32)
    for low, high in ranges(cut_by_weight(offsets_of([len(each.block) for each in blocks]), _ROWS_AT_A_TIME)):
        own, rows = (
            joined_blocks(context.each(TextBlock.read, blocks[low:high])),
            slice(blocks[low].start, blocks[high - 1].rows.stop),
        )
        counted = own.codes[:0] if labelled is None else own.codes[labelled[rows] & (own.codes >= 0)]
        total = add(total, Tally(own.values, np.bincount(counted, minlength=len(own.values))))
        if np.count_nonzero(total.counts) > MAX_CLASSES + len(MARKERS):
            raise too_many_classes(str(context.inputs[0].layout.label))
        codes[rows] = np.append(places_in(total.values, own.values), -1).astype(np.int32).take(own.codes)
    values = total.values.combine_chunks()
    if (missing := means_missing(values)).any():
        codes[np.append(missing, True).take(codes)] = -1
    return codes, values


def _warn_of_look_alikes(context: Context, what: str, names: list[str]) -> None:
    if warning := look_alike_warning(what, names):
        context.warn(warning)


def _suspects(values: Any, codes: Values) -> Values:
    """A few of the codes whose values may look alike. There can be too many series to compare them all in Python."""
    import pyarrow.compute as pc

    from batchloom.core.tables import arrow

    bare = pc.replace_substring_regex(pc.utf8_lower(values.take(arrow.from_numpy(codes))), r"^[+0]+|\.0*$", "")
    groups = arrow.to_numpy(bare.dictionary_encode().indices)
    return codes[np.isin(groups, np.flatnonzero(np.bincount(groups) > 1)[:_MOST_SUSPECTS])]


def _texts(values: Any, codes: Values) -> list[str]:
    from batchloom.core.tables import arrow

    return list(values.take(arrow.from_numpy(codes)).to_pylist())


def _used(codes: Values, count: int) -> Values:
    present = np.zeros(count + 1, bool)
    present[codes] = True
    return np.flatnonzero(present[:count])
