"""The `future` of the latest windows, where it follows from the time and the series and so needs no rows."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from batchloom.core.columns import arrow
from batchloom.core.columns.blocks import Coded, series_text
from batchloom.core.kernels.clock import to_local
from batchloom.core.kernels.filling import filled_forward
from batchloom.core.kernels.indexing import Values
from batchloom.core.kernels.rows import dense
from batchloom.core.settings.forecast import Resample
from batchloom.core.transforms.latest import told_of
from batchloom.core.transforms.resampling import Resampler, without_markers
from batchloom.core.wording import quoted
from batchloom.reading.serving.new_rows import slots_of, warn
from batchloom.storage.recipe import Recipe


def with_future(batch: dict[str, Values], names: Sequence[str], recipe: Recipe) -> dict[str, Values]:
    """Without the series that a joined table has nothing for. `names`: what the batch's `series` counts along."""
    window, layout, series = recipe.window, recipe.layout, batch["series"]
    assert window is not None
    # From a window's length before, for what is filled forward.
    steps = np.arange(-window.length, (window.target_length - 1) * window.step + 1)
    time = recipe.clock.later(batch["time"][:, None], series[:, None], steps).ravel()
    time, owners = time.view("M8[us]") if recipe.timing["is_dated"] else time, np.repeat(series, len(steps))
    keys = Coded(owners, arrow.strings(names)) if names else None
    found = recipe.computed(
        keys, time, [name for name in layout.future if name not in layout.time or name in layout.numbers], recipe.zones
    )
    starts = np.tile(steps == steps[0], len(series))

    texts = {name: own.values for name, own in found.texts.items()}
    resampler = Resampler.of(
        recipe.resample or Resample(every=1), layout, found.numbers.names, texts, list(found.dates)
    )
    codes = [without_markers(own.values)[own.codes] for own in found.texts.values()]
    filled = resampler.unpacked(
        resampler.filled(resampler.packed(found.numbers.rows, codes, [*found.dates.values()]), starts)
    )
    coded = {name: replace(own, kind=found.texts[name].kind) for name, own in filled[1].items()}
    dates = filled[2] | {name: to_local(time, recipe.grid.zone) for name in layout.time if name in layout.dates}
    fields = [field for field in recipe.inputs if field.alignment == "future"]
    slots, recipe = slots_of(
        found._replace(numbers=found.numbers._replace(rows=filled[0]), texts=coded).block, dates, recipe, fields
    )

    for name, rows in slots.items():
        untouched = recipe.encodings[name].slots_unless(["forward"], recipe.on_missing)
        scaled = dense(recipe.transforms[name](filled_forward(rows, starts, untouched), owners))
        batch[name] = scaled.reshape(len(series), len(steps), scaled.shape[1])[:, window.length :: window.step]
    lacking = np.zeros(len(series), bool)
    for position in found.unmatched.keys() & recipe.timing["horizon_joins"]:
        lacking |= found.unmatched[position][len(steps) - 1 :: len(steps)]

    def name_of(number: int) -> str:
        return quoted(series_text(names[number])) if names else "the only one"

    for warning in told_of(
        series[lacking], "Left out {} for which a joined table has no row for the last step ahead", name_of
    ):
        warn(warning)
    return {name: values[~lacking] for name, values in batch.items()}
