"""The steps of `[resample]` as a table, for what comes after them: `[[history]]`, and forecasts that are fed back."""

from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from batchloom.core.columns import arrow
from batchloom.core.columns.arrow import ArrowTable
from batchloom.core.columns.blocks import COUNTER, ISO, Layout
from batchloom.core.columns.coding import as_dictionary
from batchloom.core.columns.names import column_key, column_keys
from batchloom.core.errors import InputError
from batchloom.core.kernels.clock import from_local
from batchloom.core.kernels.indexing import Index
from batchloom.core.transforms.computed import key_columns
from batchloom.reading.serving.given import named_table, time_column, with_empty
from batchloom.reading.serving.new_rows import on_grid, place, warn
from batchloom.storage.recipe import Recipe


def step_table(data: Any, recipe: Recipe) -> tuple[ArrowTable, Index]:
    """Resample the data to a table of steps. Also returns each step's first row in the data, or -1."""
    table, kept, (roles, layout) = named_table(data, recipe), None, _layouts(recipe)
    if recipe.preprocessing:
        inputs = [name for name in (*layout.numbers, *layout.categorical, *layout.dates) if name not in roles.answers]
        server, places = recipe.preprocessing.server, [*layout.series_columns, *layout.time]
        table, kept = server(table, inputs, placing=places, answers=roles.answers, filters=True, warn=warn)
    rows = place(with_empty(table, roles.answers), layout, recipe, kept)
    if not rows.kept.any() or (layout.series and not rows.names):
        raise InputError("No row has its series and its time.\nGive both, as the source does.")
    # The time counts as known ahead, so that rows which have no target yet stay.
    steps = on_grid(rows, replace(roles, future=roles.future or roles.time), recipe)
    ((names, numbers),) = steps.block.numbers
    columns = {name: arrow.from_numpy(values, np.isnan(values)) for name, values in zip(names, numbers.T, strict=True)}
    columns |= {name: arrow.whole(as_dictionary(text)) for name, text in steps.block.texts.items()}
    for name, dates in steps.dates.items():
        zone = recipe.zones.get(name) if recipe.history.get("kinds", {}).get(name) == "zoned" else None
        columns[name] = time_column(from_local(dates, zone), zone)
    for name, values in key_columns(arrow.strings(steps.names), layout.series_columns).items():
        columns[name] = values.take(arrow.from_numpy(steps.series))
    assert steps.time is not None
    return pa.table(columns | {layout.time_key: time_column(steps.time, recipe.grid.zone)}), steps.origins


def recipe_of_steps(recipe: Recipe) -> Recipe:
    """The recipe that takes a `step_table`, which has been through `[[preprocess]]` and `[resample]`."""
    layout, history, entries = _layouts(recipe)[1], recipe.history, recipe.preprocessing
    is_dated = isinstance(recipe.saved["resample"]["every"], str)
    input = recipe.saved["input"] | {"time_format": ISO if is_dated else COUNTER}
    input["layout"] = input["layout"] | {"time": [layout.time_key]}
    if entries and history:
        names = [*layout.numbers, *layout.targets, *layout.categorical, *layout.dates, *layout.series_columns]
        columns = [[name, history["kinds"].get(name, "other")] for name in (*names, layout.time_key)]
        source = {"timezone": recipe.grid.zone}
        saved = entries.saved | {"entries": [], "columns": columns, "source": source, "history": history | {"id": []}}
        entries = replace(entries, saved=saved, joined={}, functions={})
    changes = {"resample": None, "input": input, "source": recipe.saved["source"] | {"missing": []}}
    changes["timing"] = (timing := recipe.saved.get("timing")) and timing | {"horizon_joins": None, "is_regular": False}
    return replace(recipe, saved=recipe.saved | changes, preprocessing=entries if history else None)


def _layouts(recipe: Recipe) -> tuple[Layout, Layout]:
    """The roles that `[resample]` went by, and the same for only the columns that serving needs."""
    roles = Layout.from_json(recipe.history["early"]) if recipe.history else recipe.layout
    read = recipe.history.get("kinds", ())
    needed = column_keys([*recipe.columns, *read, *roles.answers])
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
