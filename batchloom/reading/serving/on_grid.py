"""New rows on the grid of `[resample]`, as the source's were put on it."""

from dataclasses import replace

import numpy as np

from batchloom.core.kernels.indexing import Index, Values
from batchloom.core.tables.blocks import Block, Coded, Layout, Numbers, without_examples
from batchloom.core.transforms import resampling
from batchloom.core.transforms.grid import Grid
from batchloom.storage.recipe import Recipe

ANSWERED = ""  # among a block's texts: whether a row has its answer, where that is no number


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

    matrices = tuple(Numbers(names, numbers(values, names)) for names, values in block.numbers)
    if targets := [name for name in layout.targets if any(name in own.names for own in block.numbers)]:
        newest = time[order][~np.isnan(block.matrix(targets)[order]).all(axis=1)].max(initial=grid.time.min())
        for names, values in matrices:
            own = [at for at, name in enumerate(names) if name in targets]
            values[:, own] = resampling.without_invented_targets(values[:, own], grid, newest)
    texts = {name: text(name, block.texts[name]) for name in layout.categorical}
    if ANSWERED in block.texts and recipe.text_answer:
        texts[ANSWERED] = text(recipe.text_answer, block.texts[ANSWERED])
    dates = {
        name: grid.time if layout.time == (name,) else resampling.resampled_dates(own[order], grid, ways[name])
        for name, own in dates.items()
    }
    return Block(without_examples(len(grid.time)), matrices, texts), dates
