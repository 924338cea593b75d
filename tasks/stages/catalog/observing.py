"""What only the whole of a column can tell: whether `NA` is a value, its largest set, and a carried column's type."""

import numpy as np

from batchloom.core.columns.kinds import Tally, dtype_for
from batchloom.core.columns.names import column_key
from batchloom.core.columns.vocabulary import allows_na, are_markers
from batchloom.core.errors import InputError
from batchloom.core.limits import MAX_CARRIED_CHARACTERS, MAX_CATEGORIES
from batchloom.core.transforms.column import Column, Observed
from batchloom.core.wording import quoted
from batchloom.plans.plan import Plan
from batchloom.storage.cache.parsed import StoredBlock
from batchloom.storage.cache.table import Cells, Table
from batchloom.tasks.context import Context

_EXACT_DIGITS = 15  # of a whole number in a float


def observe_text(context: Context, name: str, rule: Column) -> Observed:
    from batchloom.core.transforms.codes import Items

    def look(block: Cells) -> tuple[int, bool, bool]:
        items = Items.of(block.values(), rule.model_copy(update={"na_is_a_value": True}))
        return items.most, allows_na(items.values), not are_markers(items.values, False).all()

    blocks = context.table.cells(name)
    if rule.encode != "multi-hot" and not look(blocks[0])[1]:
        return Observed()
    sizes, allowed, has_values = zip(*context.each(look, blocks), strict=True)
    if max(sizes) > MAX_CATEGORIES:
        raise InputError(
            f"A cell of column {quoted(name)} has {max(sizes):,} items, and the limit is {MAX_CATEGORIES:,}.\n"
            "Check its separator in [columns]."
        )
    return Observed(max(1, *sizes), all(allowed) and any(has_values))


def carried_type(context: Context, name: str, asked: Plan) -> str:
    """The narrowest that holds the value of every row that is `asked` for exactly."""
    kind, blocks = context.table.kind(name), context.table.cells(name)
    is_long = kind.endswith(",0)")  # a database exports its ids as decimals of 38 digits
    dtype = "int64" if is_long else dtype_for(kind)
    may_lack = is_long or any(own.missing for own in context.table.tallies(name))
    if dtype and not (may_lack and np.dtype(dtype).kind in "biu"):
        return dtype

    def look(block: Cells) -> tuple[int, bool]:
        import pyarrow.compute as pc

        from batchloom.core.columns import arrow
        from batchloom.core.columns.values import TYPES, cast_if_all_fit

        cells, is_asked = block.read(), asked[block.rows].read()
        lengths = np.append(arrow.to_numpy(pc.utf8_length(cells.values)), 0)
        overflows = is_long and cast_if_all_fit(cells.values, TYPES["integer"]) is None
        lacks = np.append(are_markers(cells.values, False), True) | overflows
        return int(lengths[cells.codes[is_asked]].max(initial=1)), bool(lacks[cells.codes[is_asked]].any())

    lengths, lacks = zip(*context.each(look, blocks), strict=True)
    if dtype and not any(lacks):
        return dtype
    if dtype and max(lengths) <= _EXACT_DIGITS:
        return "float64"
    if max(lengths) > MAX_CARRIED_CHARACTERS:
        raise InputError(
            f"Column {quoted(name)} has a value of {max(lengths):,} characters, and at most "
            f"{MAX_CARRIED_CHARACTERS:,} can be carried.\nCarry an id instead, or find the text by a batch's `row`."
        )
    return f"<U{max(lengths)}"


def doubt_units(context: Context) -> None:
    """Amounts are not converted, so those in two currencies would be taken for one."""
    firsts: dict[str, tuple[str, int]] = {}
    table = Table.of(context.files)
    ends = np.cumsum([parsed.rows for parsed in context.files])
    for start, block in table.all_blocks():
        for name, unit in ((name, Tally(*own).unit) for name, own in block.facts["tallies"].items()):
            if unit and (first := firsts.setdefault(column_key(name), (unit, start)))[0] != unit:
                one, other = (context.files[at].input.name for at in np.searchsorted(ends, [first[1], start], "right"))
                context.remark(
                    "mixed-units",
                    f"Column {quoted(name)} has {first[0]} in {one}, and {unit} in {other}. "
                    "The signs are dropped, and the amounts are not converted: write them in one unit.",
                )
    for name in (name for name, (unit, _) in firsts.items() if unit == "%"):
        as_parsed = Table([span[:1] for span in table.spans])  # an entry may scale the column
        for start in (start for start, block in as_parsed.blocks() if _lacks_percent_signs(block, name, context)):
            files = np.searchsorted(ends, [firsts[name][1], start], "right")
            one, other = (context.files[at].input.name for at in files)
            found = f"Column {quoted(name)} has % in {one}, and numbers above 1 without it in {other}."
            context.remark("mixed-units", f"{found} 5% is read as 0.05, and 5 as 5: write them in one unit.")


def _lacks_percent_signs(block: StoredBlock, name: str, context: Context) -> bool:
    from batchloom.core.columns import arrow
    from batchloom.core.columns.numbers import may_lack_percent_signs

    tally = block.tally(name)
    if (tally and tally.unit) or (column := block.columns([name])[name]) is None or not arrow.is_number(column.type):
        return False
    return bool(may_lack_percent_signs(column, context.pipeline.source).any())
