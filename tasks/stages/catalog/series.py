"""What there is one of for each series: its name, and the values of `source.static`."""

import operator
from typing import Any

import numpy as np

from batchloom.core.columns.blocks import series_text
from batchloom.core.columns.kinds import dtype_for
from batchloom.core.kernels.indexing import Index, Values
from batchloom.core.transforms.column import Rules
from batchloom.core.wording import quoted
from batchloom.plans.plan import Plan, constant
from batchloom.plans.timeline import with_newest
from batchloom.storage.texts import text_arrays
from batchloom.tasks.context import Context
from batchloom.tasks.table.blocks import by_rows
from batchloom.tasks.table.files import series_are_files
from batchloom.tasks.table.placing import doubt_changing_static, merged_codes, series_values


def name_series(context: Context, names: Any) -> tuple[dict[str, Values], tuple[str, ...]]:
    """The distinct names, and each series' place among them. Also the type of each column of a name.

    Under `[fit]`, the names that are known keep their places.
    """
    import pyarrow as pa

    from batchloom.core.columns import arrow

    known = arrow.strings(context.basis.recipe.series_names if context.basis else []).cast(names.type)
    encoded = pa.concat_arrays([known, names]).dictionary_encode()
    columns = () if series_are_files(context) else context.inputs[0].layout.series_columns
    types = [dtype_for(context.table.kind(name)) or "text" for name in columns] or ["text"]
    arrays = {f"series_names/{part}": values for part, values in text_arrays(encoded.dictionary).items()}
    return arrays | {"series_ids": arrow.to_numpy(encoded.indices)[len(known) :]}, tuple(types)


def static_rows(context: Context, rules: Rules, arrays: dict[str, Plan], usable: Plan) -> tuple[Index, dict[str, Plan]]:
    """(series, static columns): a usable row, the newest with a value if there is any, or -1.

    And by column, the rows of the series that have no value.
    """
    layout, planner = context.inputs[0].layout, context.planner
    series = arrays.get("series", constant(len(usable), np.int8(0)))
    first_rows = planner.firsts(series.where(usable), int(planner.extremes(series)[1]) + 1)
    has_rows = first_rows < len(usable)
    chosen, lacking = [], {}
    for name in layout.static:
        values, known, texts = _column(context, name, arrays)
        own = planner.firsts(series.where(known & usable), len(first_rows))
        own = np.where(own < len(usable), own, first_rows * has_rows)
        expected = series.through(values.look_up(own))
        if (row := planner.first(known & usable & values.map(operator.ne, expected))) is not None:
            both = [each.read(row, row + 1)[0] for each in (expected, values)]
            first, second = (quoted(texts[value].as_py()) if texts is not None else str(value) for value in both)
            doubt_changing_static(context, name, f"{_series_at(context, row)} has both {first} and {second}")
            ticks, last = with_newest(planner, known & usable, series, arrays.get("time"))
            newest = planner.firsts(series.where(known & usable & ticks.map(operator.eq, last)), len(first_rows))
            own = np.where(newest < len(usable), newest, own)
        chosen.append(np.where(has_rows, own, -1))
        if name not in rules or rules[name].encode != "multi-hot":
            lacking[name] = series.through(~known.look_up(own))
    return np.column_stack(chosen), lacking


def _column(context: Context, name: str, arrays: dict[str, Plan]) -> tuple[Plan, Plan, Any]:
    """Its values, which of them are known, and for a text column what they stand for."""
    layout = context.inputs[0].layout
    if name in layout.categorical:
        codes, texts = merged_codes(context, context.table.cells(name))
        return codes, codes.having(operator.ge, 0), texts
    if name in layout.dates:
        values = arrays[f"dates/{layout.dates.index(name)}"]
    else:
        (values,) = by_rows(context, _only_column, context.table.numbers([name]))
    return values, ~values.map(np.isnan), None


def _only_column(rows: Values) -> list[Values]:
    return [rows[:, 0]]


def _series_at(context: Context, row: int) -> str:
    if context.pipeline.source.series is None:
        return "the series"
    codes, names = series_values(context)
    return f"series {quoted(series_text(names[int(codes.read(row, row + 1)[0])].as_py()))}"
