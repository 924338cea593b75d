"""Which file a row comes from: for messages, and for `series = "file"`."""

from typing import Any

import numpy as np

from batchloom.core.errors import InputError
from batchloom.core.kernels.indexing import Index, offsets_of
from batchloom.core.settings import BY_FILE
from batchloom.core.settings.derived import names_in_source
from batchloom.core.wording import quoted
from batchloom.plans.plan import Plan, repeated
from batchloom.tasks.context import Context


def file_offsets(context: Context) -> Index:
    return offsets_of([parsed.rows for parsed in context.inputs])


def file_at(context: Context, row: int) -> str:
    return context.inputs[int(np.searchsorted(file_offsets(context), row, side="right")) - 1].input.name


def place_of(context: Context, row: int) -> str:
    offsets = file_offsets(context)
    number = int(np.searchsorted(offsets, row, side="right")) - 1
    return f"{context.inputs[number].input.name}, data row {row - offsets[number] + 1:,}"


def series_are_files(context: Context) -> bool:
    """A column that is named "file" comes first."""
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
