"""What only the whole of a column can tell: whether `NA` is a value, its largest set, and a carried column's type."""

from dataclasses import replace

import numpy as np

from batchloom.core.errors import InputError
from batchloom.core.limits import MAX_CARRIED_CHARACTERS, MAX_CATEGORIES
from batchloom.core.tables.vocabulary import allows_na, are_markers
from batchloom.core.transforms.column import Column, Observed
from batchloom.core.wording import quoted
from batchloom.storage.sources.formats import FORMATS
from batchloom.tasks.context import Context
from batchloom.tasks.views.text import TextBlock, text_blocks


def observe_text(context: Context, name: str, rule: Column) -> Observed:
    from batchloom.core.transforms.codes import Items

    def look(block: TextBlock) -> tuple[int, bool, bool]:
        items = Items.of(block.values(), rule.model_copy(update={"na_is_a_value": True}))
        return items.most, allows_na(items.values), not are_markers(items.values, False).all()

    blocks = text_blocks(context.inputs, "category", name)
    if rule.encode != "multi-hot" and not look(blocks[0])[1]:
        return Observed()
    sizes, allowed, has_values = zip(*context.each(look, blocks), strict=True)
    if max(sizes) > MAX_CATEGORIES:
        raise InputError(
            f"A cell of column {quoted(name)} has {max(sizes):,} items, and the limit is {MAX_CATEGORIES:,}.\n"
            "Check its separator in [columns]."
        )
    return Observed(max(1, *sizes), all(allowed) and any(has_values))


def carried_type(context: Context, name: str) -> str:
    """The narrowest that holds every value exactly. A text file's column has no type of its own, so its values tell."""
    from batchloom.core.tables.carried import Fit, fit_of, widest

    untyped_parts = {
        id(part)
        for parsed in context.inputs
        if "decimal" in FORMATS[parsed.input.format].keys or parsed.layout.index_base_varies
        for part in parsed.parts
    }

    def look(block: TextBlock) -> Fit:
        # A row that is skipped or filtered has no value, and must not make whole numbers floats or text.
        column, stored = block.read(), block.block
        left_out = stored.array("filtered").read() > 0 if "filtered" in stored else np.zeros(len(stored), bool)
        left_out[[row["position"] for row in stored.facts["skipped"]]] = True
        kind = None if id(stored.part) in untyped_parts else block.kind
        return fit_of(replace(column, codes=column.codes[~left_out]), kind)

    dtype = widest(context.each(look, text_blocks(context.inputs, "carried", name)))
    if dtype.kind == "U" and dtype.itemsize > np.dtype(f"U{MAX_CARRIED_CHARACTERS}").itemsize:
        raise InputError(
            f"Column {quoted(name)} has a value of {dtype.itemsize // 4:,} characters, and at most "
            f"{MAX_CARRIED_CHARACTERS:,} can be carried.\nCarry an id instead, or find the text by a batch's `row`."
        )
    return str(dtype)
