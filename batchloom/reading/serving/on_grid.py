"""New rows on the grid of `[resample]`."""

from dataclasses import replace

import numpy as np

from batchloom.core.columns import arrow
from batchloom.core.columns.blocks import Block, Layout, Numbers
from batchloom.core.kernels.clock import to_local
from batchloom.core.kernels.indexing import Index, Values, offsets_of
from batchloom.core.transforms.computed import Columns
from batchloom.core.transforms.resampling import Resampler, goes_on, has_sums, horizon_of, without_markers
from batchloom.core.transforms.steps import Ruler, Steps, is_unfinished
from batchloom.storage.recipe import Recipe


def steps_of(block: Block, series: Values, time: Values, rows: Index, recipe: Recipe) -> tuple[Steps, Index]:
    """Of these rows. Also those of them that the steps have, in their order."""
    wanted, grid, layout, is_new = recipe.resample, recipe.grid, recipe.layout, not recipe.source.is_of_format_2
    assert wanted is not None
    answered = rows
    if targets := [name for name in layout.targets if any(name in own.names for own in block.numbers)]:
        answered = rows[~np.isnan(block.matrix(targets)[rows]).all(axis=1)]
    numbers = grid.numbers(time)
    newest = numbers[answered].max(initial=numbers[rows].min())
    if is_new and has_sums(wanted) and is_unfinished(grid, newest, lambda each: each(time[answered])):
        newest -= 1
        rows = rows if layout.future else rows[numbers[rows] <= newest]
    order = rows[np.lexsort((time[rows], series[rows]))]
    offsets, ordered = offsets_of(np.bincount(series[order])), time[order]
    ends, extent = (
        (ordered[offsets[:-1]], ordered[offsets[1:] - 1]),
        (is_new and goes_on(wanted, layout), horizon_of(recipe.window)),
    )
    ruler = Ruler.of(wanted, grid, *ends, np.full(len(offsets) - 1, newest), *extent)
    return ruler.all_steps(series[order], ordered), order


def on_grid(
    block: Block,
    dates: dict[str, Values],
    layout: Layout,
    steps: Steps,
    order: Index,
    time: Values,
    series: list[str] | None,
    recipe: Recipe,
) -> tuple[Block, dict[str, Values]]:
    """The numbers, the targets and the categories, and the dates by their names."""
    assert recipe.resample is not None
    names = [name for own in block.numbers for name in own.names]
    texts = {name: block.texts[name] for name in (*layout.categorical, recipe.text_answer or "") if name in block.texts}
    others = [name for name in dates if layout.time != (name,)]
    values = {name: own.values for name, own in texts.items()}
    resampler = Resampler.of(recipe.resample, recipe.layout, names, values, others, recipe.source.is_of_format_2)
    codes = [without_markers(own.values)[own.codes[order]] for own in texts.values()]
    rows = resampler.packed(block.matrix(names)[order], codes, [dates[name][order] for name in others])
    numbers, coded, found = resampler.unpacked(resampler(rows, steps)[0])
    coded = {name: replace(own, kind=texts[name].kind) for name, own in coded.items()}
    made = Columns(Numbers(tuple(names), numbers), coded, found)
    if recipe.preprocessing and not recipe.source.is_of_format_2:
        keys = None if series is None else arrow.strings(series)
        recipe.computed.put(made, recipe.resample, steps, time[order], keys, recipe.zones)
    return made.block, {
        name: found[name] if name in found else to_local(steps.time, recipe.grid.zone) for name in dates
    }
