"""Where each kind of field comes from."""

import secrets

import numpy as np

from batchloom.core.kernels.indexing import Index, Values, steps
from batchloom.core.transforms.fields import Field
from batchloom.core.transforms.transform import Transform
from batchloom.storage.arrays import Array
from batchloom.storage.groups import Draft
from batchloom.tasks.context import Context, Convert
from batchloom.tasks.examples import Examples
from batchloom.tasks.mover.rows import RowsOf, WithCalendar
from batchloom.tasks.views.features import Joined, filled, indptr_of
from batchloom.tasks.views.fields import Fields
from batchloom.tasks.views.text import TextBlock, text_blocks


def from_the_plan(examples: Examples, field: Field) -> Convert | None:
    """For a field that follows from the examples' ids alone, and needs no move: how."""
    if field.kind == "row":
        return examples.rows
    if field.kind == "label":
        return lambda ids: examples.labels(ids).astype(np.int64)
    if field.kind == "weight" and not field.columns:
        weights = _balanced(examples.class_counts(examples.subset("train"))).astype(field.dtype)
        return lambda ids: weights.take(examples.labels(ids))
    return None


def rows_of(context: Context, fields: Fields, field: Field) -> RowsOf:
    """By source row."""
    if field.kind == "carried":
        return RowsOf(_typed(context, field))
    if field.kind == "weight":
        return RowsOf(
            Joined([block.array("weight") for parsed in context.inputs for block in parsed.blocks]),
            Transform(field.dtype),
        )
    rows = filled(context, fields, field)
    if fields.has_calendar(field):
        rows = WithCalendar(rows, context.catalog.array("time"))
    return RowsOf(rows, fields.transform(field), indptr_of(context, field))


def _balanced(counts: Index) -> Values:
    """A class that train lacks weighs 1."""
    return np.where(counts > 0, counts.sum() / (np.count_nonzero(counts) * np.maximum(counts, 1)), 1)


def _typed(context: Context, field: Field) -> Joined:
    """In scratch, since a block's text must be read whole, and the mover reads a chunk at a time."""
    scratch = Draft(context.scratch / secrets.token_hex(4), context.sizes.chunk_bytes)
    dtype, blocks = np.dtype(field.dtype), text_blocks(context.inputs, "carried", field.name)
    arrays = [
        scratch.array(str(block.start), (len(block.block),), dtype, compressed=dtype.kind == "U") for block in blocks
    ]
    context.executor.map(
        "carrying", _write_typed, None, list(zip(blocks, arrays, strict=True)), 4 * context.sizes.block_bytes
    )
    return Joined(arrays)


def _write_typed(_: None, task: tuple[TextBlock, Array]) -> None:
    from batchloom.core.tables import arrow
    from batchloom.core.tables.carried import typed_values

    cells, array = task[0].read(), task[1]
    for start, stop in steps(len(array), array.chunk_rows):
        used, places = np.unique(cells.codes[start:stop], return_inverse=True)
        values = typed_values(cells.values.take(arrow.from_numpy(used[used >= 0])), array.dtype)
        array.write(values.take(places - (used[0] < 0)), start)
