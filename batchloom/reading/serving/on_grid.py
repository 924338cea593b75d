"""New rows on the grid of `[resample]`, as the source's were put on it."""

from dataclasses import replace

import numpy as np

from batchloom.core.kernels.indexing import Index, Values
from batchloom.core.kernels.rows import dense
from batchloom.core.tables.blocks import Block, Coded, Layout
from batchloom.core.transforms import resampling
from batchloom.core.transforms.grid import Grid
from batchloom.storage.recipe import Recipe


def on_grid(
    block: Block, dates: dict[str, Values], layout: Layout, grid: Grid, order: Index, time: Values, recipe: Recipe
) -> tuple[Block, dict[str, Values]]:
    """The numbers, the targets and the categories, and the dates by their names. `order`: the grid's rows."""
    assert recipe.resample is not None
    ways = resampling.ways_of(recipe.resample, recipe.layout)

    def numbers(values: Values, names: tuple[str, ...]) -> Values:
        return resampling.resampled_numbers(values[order], grid, [ways[name] for name in names])

    def text(name: str, cells: Coded) -> Coded:
        return resampling.resampled_text(replace(cells, codes=cells.codes[order]), grid, ways[name])

    x, target = numbers(dense(block.x), layout.numbers), None
    if block.target is not None:
        newest = time[order][~np.isnan(block.target[order]).all(axis=1)].max(initial=grid.time.min())
        target = resampling.without_invented_targets(numbers(block.target, layout.targets), grid, newest)
        past = [at for at, name in enumerate(layout.numbers) if name in layout.targets]
        x[:, past] = resampling.without_invented_targets(x[:, past], grid, newest)
    categories = tuple(map(text, layout.categorical, block.categories))
    label = text(recipe.text_answer, block.label) if recipe.text_answer and block.label else None
    dates = {
        name: grid.time if layout.time == (name,) else resampling.resampled_dates(own[order], grid, ways[name])
        for name, own in dates.items()
    }
    return replace(block, x=x, target=target, label=label, categories=categories), dates
