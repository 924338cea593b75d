"""What there is one of for each series: its name, and the values of `source.static`."""

from typing import Any

import numpy as np

from batchloom.core.columns.blocks import series_text
from batchloom.core.columns.kinds import dtype_for
from batchloom.core.transforms.column import Rules
from batchloom.core.wording import quoted
from batchloom.plans.plan import Plan, constant
from batchloom.plans.timeline import with_newest
from batchloom.storage.groups import Draft
from batchloom.storage.texts import text_arrays
from batchloom.tasks.context import Context
from batchloom.tasks.table.blocks import by_rows, merged_codes, series_are_files
from batchloom.tasks.table.placing import doubt_changing_static, series_values


def name_series(context: Context, draft: Draft, names: Any) -> tuple[str, ...]:
    """Stores the distinct names, and each series' place among them. Gives the type of each column of a name.

    Under `[fit]`, the names that are known keep their places.
    """
    import pyarrow as pa

    from batchloom.core.columns import arrow

    known = arrow.strings(context.basis.recipe.series_names if context.basis else []).cast(names.type)
    encoded = pa.concat_arrays([known, names]).dictionary_encode()
    columns = () if series_are_files(context) else context.inputs[0].layout.series_columns
    for part, values in text_arrays(encoded.dictionary).items():
        context.put(draft, f"series_names/{part}", values)
    context.put(draft, "series_ids", arrow.to_numpy(encoded.indices)[len(known) :])
    return tuple(dtype_for(context.table.kind(name)) or "text" for name in columns) or ("text",)


def static_rows(context: Context, draft: Draft, rules: Rules, arrays: dict[str, Plan]) -> dict[str, Plan]:
    """Stores a usable row for each series and static column: the newest with a value if there is any, or else -1.

    Gives by column the rows of the series that have no value.
    """
    layout, planner, usable = context.inputs[0].layout, context.planner, arrays["usable"]
    series = arrays.get("series", constant(len(usable), np.int8(0)))
    first_rows = planner.firsts(series.where(usable), planner.code_count(series))
    has_rows = first_rows < len(usable)
    chosen, lacking = [], {}
    for name in layout.static:
        values, known, texts = _column(context, name, arrays)
        rows = planner.firsts(series.where(known & usable), len(first_rows))
        rows = np.where(rows < len(usable), rows, first_rows * has_rows)
        expected = series.through(values.look_up(rows))
        if (row := planner.first(known & usable & ~values.equals(expected))) is not None:
            both = [each.item(row) for each in (expected, values)]
            first, second = (quoted(texts[value].as_py()) if texts is not None else str(value) for value in both)
            doubt_changing_static(context, name, f"{_series_at(context, row)} has both {first} and {second}")
            ticks, last = with_newest(planner, known & usable, series, arrays.get("time"))
            newest = planner.firsts(series.where(known & usable & ticks.equals(last)), len(first_rows))
            rows = np.where(newest < len(usable), newest, rows)
        chosen.append(np.where(has_rows, rows, -1))
        if name not in rules or rules[name].encode != "multi-hot":
            lacking[name] = series.through(~known.look_up(rows))
    context.put(draft, "static_rows", np.column_stack(chosen))
    return lacking


def _column(context: Context, name: str, arrays: dict[str, Plan]) -> tuple[Plan, Plan, Any]:
    """A static column's values, which of them are known, and for a text column what they stand for."""
    layout = context.inputs[0].layout
    if name in layout.categorical:
        codes, texts = merged_codes(context, context.table.cells(name))
        return codes, codes >= 0, texts
    if name in layout.dates:
        values = arrays[f"dates/{layout.dates.index(name)}"]
    else:
        (values,) = by_rows(context, lambda rows: [rows[:, 0]], context.table.numbers([name]))
    return values, ~values.map(np.isnan), None


def _series_at(context: Context, row: int) -> str:
    if context.pipeline.source.series is None:
        return "the series"
    codes, names = series_values(context)
    return f"series {quoted(series_text(names[int(codes.item(row))].as_py()))}"
