"""Plans with an item for each row, made from the table's blocks, or from the files that the rows come from."""

from collections.abc import Callable, Sequence, Sized
from functools import partial
from typing import Any, TypeVar

import numpy as np

from batchloom.core.columns.vocabulary import MARKERS, means_missing
from batchloom.core.errors import InputError
from batchloom.core.kernels.indexing import Index, Values, cut_by_weight, offsets_of, ranges, steps
from batchloom.core.kernels.rows import dense
from batchloom.core.limits import MAX_CLASSES, too_many_classes
from batchloom.core.settings import BY_FILE
from batchloom.core.settings.derived import names_in_source
from batchloom.core.wording import quoted
from batchloom.plans.plan import Plan, constant, joined, repeated
from batchloom.storage.cache.table import Cells
from batchloom.tasks.context import Context
from batchloom.tasks.mover.rows import Readable, bytes_per_row

AnyBlock = TypeVar("AnyBlock", bound=Sized)

_ROWS_AT_A_TIME = 1 << 20


def by_block(context: Context, function: Callable[[AnyBlock], Values], blocks: Sequence[AnyBlock]) -> Plan:
    """A plan of what `function`, which goes to the workers, gives for the rows of each block."""
    return _by_blocks(context, lambda block: [function(block)], blocks)[0]


def by_rows(context: Context, function: Callable[[Values], Sequence[Values]], numbers: Readable) -> list[Plan]:
    """A plan of each array that `function` gives for the rows of a matrix, which it gets a tile at a time."""
    size = max(1, context.sizes.block_bytes // max(1, bytes_per_row(numbers)))
    tiles = [range(start, stop) for start, stop in steps(numbers.shape[0], size)]
    return _by_blocks(context, lambda tile: function(dense(numbers.read(tile.start, tile.stop))), tiles)


def _by_blocks(
    context: Context, function: Callable[[AnyBlock], Sequence[Values]], blocks: Sequence[AnyBlock]
) -> list[Plan]:
    cache, cuts = context.cache.folder, cut_by_weight(offsets_of(list(map(len, blocks))), context.sizes.chunk_bytes)

    def of_task(some: Sequence[AnyBlock]) -> list[Values]:
        found = cache.overlapping(function, some)
        return list(found[0]) if len(found) == 1 else list(map(np.concatenate, zip(*found, strict=True)))

    layout = context.inputs[0].layout
    planner = context.planner.for_masks(len(layout.categorical) + len(layout.targets))  # each may have missing values
    found = planner.pieces(of_task, [blocks[low:high] for low, high in ranges(cuts)])
    return [planner.hold(_in_one_type(pieces)) for pieces in found]


def _in_one_type(pieces: Sequence[Plan]) -> Plan:
    types = {piece.dtype for piece in pieces}
    return joined(pieces) if len(types) == 1 else joined(pieces).having(np.asarray, np.result_type(*types))


def lacking_numbers(context: Context, names: Sequence[str]) -> list[Plan]:
    """For each of these columns, a mask of the rows without a value."""
    table = context.table
    incomplete = [name for name, count in zip(names, table.numbers(names).missing(), strict=True) if count]
    masks = by_rows(context, lambda rows: list(np.isnan(rows).T), table.numbers(incomplete)) if incomplete else []
    found = dict(zip(incomplete, masks, strict=True))
    return [found.get(name) or constant(len(table), False) for name in names]


def lacking_text(context: Context, name: str, na_is_a_value: bool) -> Plan:
    return by_block(context, partial(Cells.lacking, na_is_a_value=na_is_a_value), context.table.cells(name))


def file_offsets(context: Context) -> Index:
    return offsets_of([parsed.rows for parsed in context.inputs])


def file_at(context: Context, row: int) -> str:
    return context.inputs[int(np.searchsorted(file_offsets(context), row, side="right")) - 1].input.name


def place_of(context: Context, row: int) -> str:
    """A row's file and its number there, for a message."""
    offsets = file_offsets(context)
    number = int(np.searchsorted(offsets, row, side="right")) - 1
    return f"{context.inputs[number].input.name}, data row {row - offsets[number] + 1:,}"


def series_are_files(context: Context) -> bool:
    """Whether each file is a series. `series = "file"` means that only where no column has the name."""
    if context.pipeline.source.series != BY_FILE:
        return False
    names = {parsed.layout.series is None: parsed.input.name for parsed in context.inputs}
    if len(names) > 1:
        raise InputError(
            f"Column {quoted(BY_FILE)} is in {names[False]} but not in {names[True]}.\n"
            "Add it there, or rename it, so that each file is a series."
        )
    return True in names


def file_codes(context: Context) -> tuple[Plan, Any]:
    """Each row's code among the names of the files, and those names as Arrow strings."""
    from batchloom.core.columns import arrow

    names = names_in_source(context.pipeline, [parsed.input.name for parsed in context.inputs])
    encoded = arrow.strings(names).dictionary_encode()
    return repeated(file_offsets(context)).through(arrow.to_numpy(encoded.indices)), encoded.dictionary


def merged_codes(
    context: Context, blocks: list[Cells], labelled: Plan | None = None, keeps_markers: bool = False
) -> tuple[Plan, Any]:
    """Each row's code among the distinct values of all blocks, with -1 for what means missing.

    With `labelled`, the column holds the classes of those rows, and is refused as soon as they are too many.
    """
    from batchloom.core.columns.coding import joined_blocks
    from batchloom.core.transforms.dictionary import Dictionary

    dictionary, classes, pieces = Dictionary(), set[int](), []
    for low, high in ranges(cut_by_weight(offsets_of(list(map(len, blocks))), _ROWS_AT_A_TIME)):
        part = joined_blocks(context.each(Cells.read, blocks[low:high]))
        numbers = dictionary.add(part.values)
        pieces.append(context.planner.put(np.append(numbers, np.int32(-1)).take(part.codes)))
        if labelled is not None and len(dictionary) > MAX_CLASSES:
            is_counted = labelled.read(blocks[low].start, blocks[high - 1].rows.stop) & (part.codes >= 0)
            classes.update(numbers[np.bincount(part.codes[is_counted], minlength=len(numbers)) > 0].tolist())
        if len(classes) > MAX_CLASSES + len(MARKERS):
            raise too_many_classes(str(context.inputs[0].layout.label))
    codes, values = joined(pieces), dictionary.values
    # Only now, since whether `NA` is a value depends on all the others.
    if not keeps_markers and (missing := means_missing(values)).any():
        codes = codes.through(np.where(np.append(missing, True), -1, np.arange(len(values) + 1, dtype=np.int32)))
    return context.planner.hold(codes), values


def texts_at(values: Any, codes: Values) -> list[str]:
    from batchloom.core.columns import arrow

    return list(values.take(arrow.from_numpy(codes)).to_pylist())
