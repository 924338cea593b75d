"""The steps of `[resample]` as a table, for what comes after them: `[[history]]`, and forecasts that are fed back."""

from dataclasses import asdict, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from batchloom.core.columns import arrow
from batchloom.core.columns.arrow import ArrowArray, ArrowTable
from batchloom.core.columns.blocks import COUNTER, ISO, ITEM_SEPARATOR, Layout
from batchloom.core.columns.coding import as_dictionary
from batchloom.core.columns.columns import to_block
from batchloom.core.columns.names import column_key, find_columns
from batchloom.core.errors import InputError
from batchloom.core.kernels.clock import ticks_of
from batchloom.core.kernels.indexing import Index, Values
from batchloom.reading.serving.new_rows import local_dates, named_table, placed, warn
from batchloom.reading.serving.on_grid import on_grid, steps_of
from batchloom.storage.recipe import Recipe


def step_table(data: Any, recipe: Recipe) -> tuple[ArrowTable, Index]:
    """Also each step's first row of the data, or -1."""
    table, (roles, layout) = named_table(data, recipe), _layouts(recipe)
    # Rows that have no target yet must stay, as they do for `future`.
    roles = replace(roles, future=roles.future or ("",))
    recipe = replace(recipe, saved=recipe.saved | {"input": recipe.saved["input"] | {"layout": asdict(roles)}})
    kept, placing = np.ones(len(table), bool), [*layout.series_columns, *layout.time]
    inputs = [name for name in (*layout.numbers, *layout.categorical, *layout.dates) if name not in roles.answers]
    if recipe.preprocessing:
        table, kept = recipe.preprocessing.server(table, inputs, placing, True, warn, roles.answers)
    for name, at in zip(roles.answers, find_columns(roles.answers, table.column_names), strict=True):
        table = table.append_column(name, pa.nulls(len(table))) if at is None else table
    block = to_block(table, layout, recipe.source)
    series, names, time, kept = placed(block, layout, kept, recipe)
    if time is None or not kept.any() or (layout.series and names is None):
        raise InputError("No row has its series and its time.\nGive both, as the source does.")
    owners = np.zeros(len(kept), np.int8) if series is None else series
    steps, order = steps_of(block, owners, time, np.flatnonzero(kept), recipe)
    block, dates = on_grid(
        block,
        {name: local_dates(block, name, recipe) for name in layout.dates},
        layout,
        steps,
        order,
        time,
        names,
        recipe,
    )
    (numbers,) = block.numbers
    columns = {
        name: arrow.from_numpy(own, np.isnan(own)) for name, own in zip(numbers.names, numbers.rows.T, strict=True)
    }
    columns |= {name: arrow.whole(as_dictionary(own)) for name, own in block.texts.items()}
    columns |= {name: time_column(own, None) for name, own in dates.items()}
    parts = pc.split_pattern(arrow.strings(names or []), ITEM_SEPARATOR)
    for at, name in enumerate(layout.series_columns):
        columns[name] = pc.list_element(parts, at).take(arrow.from_numpy(steps.series))
    return pa.table(columns | {layout.time_key: time_column(steps.time, recipe.grid.zone)}), steps.first_of(order)


def recipe_of_steps(recipe: Recipe) -> Recipe:
    """It takes such a table, which has been through `[[preprocess]]`."""
    layout, history, entries = _layouts(recipe)[1], recipe.history, recipe.preprocessing
    is_dated = isinstance(recipe.saved["resample"]["every"], str)
    input = recipe.saved["input"] | {"time_format": ISO if is_dated else COUNTER}
    input["layout"] = input["layout"] | {"time": [layout.time_key]}
    if entries and history:
        names = [*layout.numbers, *layout.targets, *layout.categorical, *layout.dates, *layout.series_columns]
        columns = [[name, history["kinds"].get(name, "other")] for name in (*names, layout.time_key)]
        saved = entries.saved | {"entries": [], "columns": columns, "source": {}, "history": history | {"id": []}}
        entries = replace(entries, saved=saved, joined={}, functions={})
    changes = {"resample": None, "input": input, "source": recipe.saved["source"] | {"missing": []}}
    changes["timing"] = (timing := recipe.saved.get("timing")) and timing | {"horizon_joins": None, "is_regular": False}
    return replace(recipe, saved=recipe.saved | changes, preprocessing=entries if history else None)


def time_column(times: Values, zone: str | None) -> ArrowArray:
    column = arrow.from_numpy(ticks_of(times), np.isnan(times))
    return column.view(pa.timestamp("us", zone)) if times.dtype.kind == "M" else column


def _layouts(recipe: Recipe) -> tuple[Layout, Layout]:
    """The roles that `[resample]` went by, and those of the columns that are needed here."""
    roles = Layout.from_json(recipe.history["early"]) if recipe.history else recipe.layout
    read = recipe.history.get("kinds", ())
    needed = set(map(column_key, [*recipe.columns, *read, *roles.answers]))
    numbers = dict.fromkeys([*roles.numbers, *filter(None, [roles.weight])])
    texts = [*roles.categorical, *filter(None, [roles.label]), *(name for name in roles.carried if name in read)]
    layout = replace(
        roles,
        numbers=tuple(name for name in numbers if column_key(name) in needed),
        categorical=tuple(name for name in dict.fromkeys(texts) if column_key(name) in needed and name not in numbers),
        label=None,
        carried=(),
        weight=None,
    )
    return roles, layout
