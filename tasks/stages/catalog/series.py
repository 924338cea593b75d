"""What there is one of for each series: its name, and the values of `source.static`."""

from typing import Any

import numpy as np

from batchloom.core.errors import InputError
from batchloom.core.kernels.indexing import Index, Mask, Values
from batchloom.core.tables.blocks import ITEM_SEPARATOR, Coded, series_text
from batchloom.core.tables.names import find_columns
from batchloom.core.transforms.column import Columns
from batchloom.core.wording import quoted
from batchloom.storage.sources.formats import FORMATS
from batchloom.storage.texts import text_arrays
from batchloom.tasks.context import Context
from batchloom.tasks.views.placing import merged_codes
from batchloom.tasks.views.text import text_blocks


def name_series(context: Context, names: Any) -> tuple[dict[str, Values], tuple[str, ...]]:
    """The distinct names, and each series' place among them. Also the type of each column of a name.

    Under `[fit]`, the names that are known keep their places.
    """
    import pyarrow as pa
    import pyarrow.compute as pc

    from batchloom.core.tables import arrow
    from batchloom.core.tables.carried import fit_of, widest

    known = arrow.strings(context.basis.recipe.series_names if context.basis else []).cast(names.type)
    encoded = pa.concat_arrays([known, names]).dictionary_encode()
    parts, first = pc.split_pattern(encoded.dictionary, ITEM_SEPARATOR), context.inputs[0]
    is_untyped, types = "decimal" in FORMATS[first.input.format].keys, []
    for number, kind in enumerate(first.blocks[0].facts["kinds"]["series"].split(ITEM_SEPARATOR)):
        part = Coded(np.zeros(1, np.int32), pc.list_element(parts, number))
        types.append(str(widest([fit_of(part, None if is_untyped else kind)])))
    arrays = {f"series_names/{part}": values for part, values in text_arrays(encoded.dictionary).items()}
    return arrays | {"series_ids": arrow.to_numpy(encoded.indices)[len(known) :]}, tuple(types)


def static_rows(
    context: Context, rules: Columns, arrays: dict[str, Values], usable: Mask
) -> tuple[Index, dict[str, Mask]]:
    """(series, static columns): a row that has the value. And by column, the rows of the series that have none."""
    layout = context.inputs[0].layout
    series = arrays.get("series", np.zeros(len(usable), np.int8))
    chosen, lacking = np.zeros((int(series.max()) + 1, len(layout.static)), np.int64), {}
    for number, name in enumerate(layout.static):
        values, known, texts = _whole_column(context, name, arrays)
        rows, own = np.flatnonzero(known & usable)[::-1], chosen[:, number]
        own[series[::-1]] = np.arange(len(series))[::-1]
        own[series[rows]] = rows
        if len(differing := rows[values[rows] != values[own][series[rows]]]):
            both = [values[row] for row in (own[series[differing[-1]]], differing[-1])]
            first, second = (quoted(texts[value].as_py()) if texts is not None else str(value) for value in both)
            raise InputError(
                f"Column {quoted(name)} is in source.static, and {_series_at(context, int(differing[-1]))} has both "
                f"{first} and {second}.\nMend the data, or move the column to source.future or the plain features."
            )
        if name not in rules or rules[name].encode != "multi-hot":
            lacking[name] = ~known[own][series]
    return chosen, lacking


def _whole_column(context: Context, name: str, arrays: dict[str, Values]) -> tuple[Values, Mask, Any]:
    """Its values, which of them are known, and for a text column what they stand for."""
    layout = context.inputs[0].layout
    if name in layout.categorical:
        codes, texts = merged_codes(context, text_blocks(context.inputs, "category", name))
        return codes, codes >= 0, texts
    if name in layout.dates:
        values = arrays[f"dates/{layout.dates.index(name)}"]
    else:
        blocks = [
            (block, find_columns([name], each.layout.numbers)[0]) for each in context.inputs for block in each.blocks
        ]
        values = np.concatenate(context.each(lambda own: own[0].array("x").read()[:, own[1]].copy(), blocks))
    return values, ~np.isnan(values), None


def _series_at(context: Context, row: int) -> str:
    if context.inputs[0].layout.series is None:
        return "the series"
    block = next(block for block in text_blocks(context.inputs, "series") if row < block.rows.stop)
    name = block.values()[int(block.codes()[row - block.start])].as_py()
    return f"series {quoted(series_text(name))}"
