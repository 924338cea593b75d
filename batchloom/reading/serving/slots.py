"""New rows in the slots of a store's input fields."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from batchloom.core.columns import arrow
from batchloom.core.columns.bad_rows import BadRowError
from batchloom.core.columns.blocks import Block, Coded
from batchloom.core.columns.coding import lost_zeros, renamed_codes
from batchloom.core.columns.kinds import DECIMAL, NUMBERS, TIMES
from batchloom.core.columns.vocabulary import MISSING, as_decimal, meaning, moment
from batchloom.core.errors import InputError
from batchloom.core.kernels.indexing import Mask, Values, offsets_of
from batchloom.core.kernels.rows import Csr, Rows, dense
from batchloom.core.transforms.codes import look_up, places_in
from batchloom.core.transforms.fields import Field
from batchloom.core.wording import counted, listed, quoted
from batchloom.reading.serving.new_rows import warn
from batchloom.storage.recipe import Recipe

_MISSING_TO_PANDAS = ("None", "NA", "N/A", "n/a", "#N/A", "<NA>")


def slots_of(
    block: Block, dates: dict[str, Values], recipe: Recipe, fields: Sequence[Field]
) -> tuple[dict[str, Rows], Recipe]:
    """The slots of these fields, and a recipe that has room for the block's largest set."""
    if not recipe.columns:
        return {"x": block.x}, recipe
    rules, wanted = recipe.rules, {name for field in fields for name in field.columns}
    columns = [name for name in recipe.columns if name in wanted]
    numbers = [name for name in columns if name not in rules or rules[name].encode is None]
    codes = {
        name: _codes(name, block.texts[name], recipe)
        for name in columns
        if name in rules and rules[name].encode not in (None, "calendar")
    }
    recipe, x = recipe.with_room_for({name: items.shape[1] for name, items in codes.items()}), block.matrix(numbers)
    for at, name in enumerate(numbers):
        if name in rules and rules[name].apply and (outside := rules[name].outside_domain(x[:, at])).any():
            error = rules[name].domain_error(f"the data, row {outside.argmax() + 1:,}", name, x[outside.argmax(), at])
            cause, rows = f"{rules[name].apply} is not defined for", np.flatnonzero(outside).tolist()
            raise BadRowError(str(error), {row: (name, f"{cause} {x[row, at]:g}", "Fix the value") for row in rows})

    slots: dict[str, Rows] = {}
    for field in fields:
        encoding = recipe.encodings[field.name]
        out = np.empty((len(block), encoding.slot_count), encoding.slot_dtype(x.dtype))
        out[:, encoding.number_slots] = block.matrix(encoding.numbers)
        slots[field.name] = encoding.finish(out, codes, dates)
    return slots, recipe


def lacking(slots: dict[str, Rows], recipe: Recipe, policy: str) -> Mask:
    """The rows that lack a value in a column whose `on_missing` is `policy`: keep, drop, error or forward."""
    x, found = slots["x"], np.zeros(len(slots["x"]), bool)
    if not recipe.columns:
        if policy != recipe.on_missing:
            return found
        if isinstance(x, Csr):
            return np.diff(offsets_of(np.isnan(x.data))[x.indptr]) > 0
        return np.asarray(np.isnan(x).any(axis=tuple(range(1, x.ndim))))
    # A missing code that is kept becomes 0, which is no NaN, so nothing need be said of it.
    for field in (field for field in recipe.inputs if (field.kind, policy) != ("codes", "keep")):
        if field.alignment == "past" and (unknown := np.isnan(dense(slots[field.name]))).any():
            encoding = recipe.encodings[field.name]
            unknown[:, encoding.slots_unless([policy], recipe.on_missing)] = False
            for name in recipe.of_history & encoding.slots.keys() if policy == "keep" else ():
                unknown[:, encoding.slots[name].start] = False
            found |= unknown.any(axis=1)
    return found


def report_missing(rows: Mask, policy: str) -> None:
    if rows.any():
        found = f"Values are missing in {counted(int(rows.sum()), 'row')}, first in row {rows.argmax():,}"
        if policy == "error":
            raise InputError(f'{found}, and the store was made with on_missing = "error".\nFill them in.')
        if policy == "forward":
            warn(f"{found}. They get the train mean, since no earlier row has them: give such rows as past=….")
        else:
            warn(f'{found}. They stay NaN, since the store was made with on_missing = "{policy}".')


def _codes(name: str, cells: Coded, recipe: Recipe) -> Values:
    rule, vocabulary = recipe.rules[name], recipe.vocabularies.get(name)
    is_spelt = cells.kind not in NUMBERS  # pandas reads a file's 250.10 and 007 as the numbers 250.1 and 7
    if rule.encode == "hash" and not is_spelt and len(cells.values) and recipe.source.kinds.get(name) == "digits":
        raise lost_zeros(name)
    is_as_written = name in recipe.spelt or recipe.source.kinds.get(name) not in ("flag", "integer")
    may_differ = vocabulary is not None and not is_spelt and is_as_written
    if may_differ and ((spellings := recipe.spellings(name)) or cells.kind == "flag"):
        meant = [(meaning(text), text) for text in cells.values.to_pylist()]
        spelt = [spellings.get(value, str(value) if cells.kind == "flag" else text) for value, text in meant]
        cells = replace(cells, values=arrow.strings(spelt))
    codes = look_up(_in_source_type(name, cells, recipe), rule, vocabulary)
    lost = [quoted(word) for word in _MISSING_TO_PANDAS if word in recipe.hot.get(name, ())]
    if lost and (codes == MISSING).any():
        warn(
            f"Column {quoted(name)} has missing values, and training knew {listed(lost)} as a category. "
            "If pandas has taken it for missing, read the file with keep_default_na=False."
        )
    return codes


def _in_source_type(name: str, cells: Coded, recipe: Recipe) -> Coded:
    """Decimals and times as the source spells them. JSON has neither type, and gives a float or text in their place."""
    kind, vocabulary = recipe.source.kinds.get(name, ""), recipe.vocabularies.get(name)
    if decimal := DECIMAL.fullmatch(kind):
        names = [as_decimal(text, int(decimal[2])) for text in cells.values.to_pylist()]
    elif kind in TIMES and vocabulary is not None:
        found = zip(cells.values.to_pylist(), places_in(vocabulary, cells.values.cast(vocabulary.type)), strict=True)
        names = [text if place >= 0 else recipe.moments(name).get(moment(text), text) for text, place in found]
    else:
        return cells
    return renamed_codes(cells.codes, arrow.strings(names), cells.kind)
