"""Labels, series and categories: from each block's own codes to one coding for all the files."""

from typing import Any

import numpy as np

from batchloom.core.errors import InputError
from batchloom.core.kernels.indexing import Mask, Values, changes, offsets_of, ranges
from batchloom.core.limits import MAX_CATEGORIES, MAX_CLASSES
from batchloom.core.tables.names import column_key, find_columns
from batchloom.core.tables.vocabulary import as_number, in_order, look_alikes, means_missing
from batchloom.core.wording import counted, listed, quoted
from batchloom.tasks.context import Context

_FEW_CLASSES = 50
_MOST_SUSPECTS = 1000


def class_codes(context: Context, usable: Mask) -> tuple[list[str], Values]:
    """The sorted classes, and each row's code among them or -1."""
    layout = context.inputs[0].layout
    codes, values = _merged(context, ["label"] * len(context.inputs))
    used = _used(codes[usable], len(values))
    if len(used) > MAX_CLASSES:
        raise InputError(
            f"Column {quoted(layout.label)} has {len(used):,} classes, and the limit is {MAX_CLASSES:,}.\n"
            "If it is a number to predict, make it source.target."
        )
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
        codes, values = _merged(context, ["series"] * len(context.inputs))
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


def vocabulary(context: Context, name: str, usable: Mask, source_rows: int) -> tuple[list[str], Mask]:
    """The source's values of a categorical column, and the rows that have none."""
    columns = [f"category{find_columns([name], parsed.layout.categorical)[0]}" for parsed in context.inputs]
    codes, values = _merged(context, columns)
    used = _used(codes[:source_rows][usable[:source_rows]], len(values))
    if len(used) > MAX_CATEGORIES:
        raise InputError(
            f"Column {quoted(name)} has {len(used):,} categories, and the limit is {MAX_CATEGORIES:,}.\n"
            "If it identifies rows, move it from source.categorical to source.ignore."
        )
    unseen = np.setdiff1d(_used(codes[source_rows:][usable[source_rows:]], len(values)), used)
    if len(unseen):
        context.warn(
            f"Column {quoted(name)} has {counted(len(unseen), 'category', 'categories')} that only held-out files "
            f"use, encoded as zeros: {listed([quoted(value) for value in _texts(values, unseen[:8])])}."
        )
    categories = in_order(_texts(values, used))
    _warn_of_look_alikes(context, f"categories of {quoted(name)}", categories)
    return categories, (codes < 0) & usable


def _merged(context: Context, columns: list[str]) -> tuple[Values, Any]:
    """Each row's code among the distinct values of all blocks, with -1 for what means missing."""
    import pyarrow as pa

    from batchloom.core.tables import arrow

    blocks = [(block, name) for parsed, name in zip(context.inputs, columns, strict=True) for block in parsed.blocks]
    own_values = context.cache.folder.overlapping(lambda each: each[0].values(each[1]), blocks)
    encoded = pa.concat_arrays(own_values).dictionary_encode()
    places = arrow.to_numpy(encoded.indices)
    places = np.where(means_missing(encoded.dictionary)[places], np.int32(-1), places)
    of_values, of_rows = (ranges(offsets_of(list(map(len, each)))) for each in (own_values, [b for b, _ in blocks]))
    codes = np.empty(of_rows[-1][1], np.int32)

    def recode(number: int) -> None:
        block, name = blocks[number]
        table = np.append(places[slice(*of_values[number])], np.int32(-1))
        codes[slice(*of_rows[number])] = table.take(block.array(f"{name}/codes").read())

    context.each(recode, range(len(blocks)))
    return codes, encoded.dictionary


def _warn_of_look_alikes(context: Context, what: str, names: list[str]) -> None:
    if alike := look_alikes(names, lambda name: column_key(name).rstrip(".")) or look_alikes(names, as_number):
        groups = listed([" and ".join(map(quoted, group)) for group in alike], most=4)
        context.warn(
            f"Some {what} differ only in letter case or spelling, and are kept apart: {groups}. "
            "If they are the same, spell them alike in the data."
        )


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
