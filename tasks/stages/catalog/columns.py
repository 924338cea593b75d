"""What only all the files together tell of the columns: which are features, their shape, their types and units."""

import math
from typing import NamedTuple

import numpy as np

from batchloom.core.columns.kinds import TIMES, Tally, dtype_for
from batchloom.core.columns.names import column_key, find_columns, list_of
from batchloom.core.columns.vocabulary import allows_na, are_markers
from batchloom.core.errors import InputError
from batchloom.core.kernels.clock import to_local
from batchloom.core.limits import MAX_CARRIED_CHARACTERS, MAX_CATEGORIES
from batchloom.core.settings.columns import toml_key
from batchloom.core.settings.derived import has_a_horizon, past_targets_are_features
from batchloom.core.settings.history import length_of
from batchloom.core.transforms.column import Column, Observed
from batchloom.core.wording import quoted
from batchloom.plans.plan import Plan
from batchloom.storage.cache.parsed import ParsedInput, StoredBlock
from batchloom.storage.cache.table import Cells, Table
from batchloom.storage.groups import CsrArray
from batchloom.tasks.context import Context
from batchloom.tasks.table.blocks import file_at
from batchloom.tasks.table.times import read_time

_EXACT_DIGITS = 15  # of a whole number in a float


def feature_columns(context: Context) -> tuple[str, ...]:
    """The features in the first file's order and spelling, or none where they have no names."""
    first, *others = context.inputs
    for other in others:
        _check_columns(first, other)
        _check_columns(other, first)
    layout = first.layout
    targets = {*layout.targets, *layout.encoded_targets}
    wanted = {*layout.numbers, *layout.dates, *(name for name in layout.categorical if name not in targets)}
    unnamed = not wanted and math.prod(context.table.examples()[0].shape[1:]) > 0
    if past_targets_are_features(context.pipeline) and not unnamed:
        wanted |= targets
    if not wanted and not unnamed and not layout.index_base_varies:
        raise InputError(
            f"{first.input.name} has no column left to be a feature.\nCheck source.ignore, or list source.features."
        )
    window = context.pipeline.window
    if not has_a_horizon(context.pipeline) and (answers := wanted & {layout.label, *layout.targets}):
        found = f"Column {quoted(min(answers))} is both a feature and what is predicted, so it gives the answer away."
        fix = "Take it out of source.features, source.categorical and [columns]"
        if window is None:
            raise InputError(f"{found}\n{fix}.")
        context.remark("label-as-feature", f"{found} {fix}, or raise window.horizon.")
    elif layout.label in wanted and length_of(delay := context.pipeline.source.label_delay):
        context.remark(
            "label-as-feature",
            f"The label {quoted(layout.label)} is a feature, and a window's last rows may not have theirs yet, by "
            f"source.label_delay = {quoted(delay)}. Aggregate it in [[history]] instead, which keeps to that delay.",
        )
    return tuple(name for name in layout.columns if name in wanted)


class Form(NamedTuple):
    """What the parsed numbers of a row are like."""

    sparse: bool
    dtype: str
    shape: tuple[int, ...]
    index_base: int


def feature_form(context: Context) -> Form:
    first, table = context.inputs[0], context.table
    examples = {start: block.x for start, block in table.blocks(lambda block: 0 not in block.x.shape[1:])}
    like, varies = next(iter(examples.values())), first.layout.index_base_varies
    unlike = [parsed.input.name for parsed in context.inputs if parsed.layout.index_base_varies != varies]
    unlike += [
        file_at(context, at) for at, x in examples.items() if isinstance(x, CsrArray) != isinstance(like, CsrArray)
    ]
    if unlike:
        raise InputError(f"{unlike[0]} and {first.input.name} are different kinds of data.\nNarrow the path.")
    for start, x in examples.items():
        if not varies and x.shape[1:] != like.shape[1:]:
            raise InputError(
                f"{file_at(context, start)} has examples of shape {x.shape[1:]}, and {first.input.name} of shape "
                f"{like.shape[1:]}.\nAll the files of a source must agree."
            )
    shape, index_base = _numbering(context) if varies else (like.shape[1:], 0)
    dtypes = {x.dtype for x in examples.values()}
    if first.layout.numbers:
        shape, dtypes = (len(first.layout.numbers),), {table.numbers(first.layout.numbers).dtype}
    return Form(isinstance(like, CsrArray), np.result_type(*dtypes).name, shape, index_base)


def _numbering(context: Context) -> tuple[tuple[int], int]:
    """The shape and the first index of LibSVM files."""
    source = context.pipeline.source
    from_zero = [parsed.input for parsed in context.inputs if any(b.facts["uses_index_zero"] for b in parsed.blocks)]
    if from_zero and source.index_base == 1:
        raise InputError(f"{from_zero[0].name} uses index 0, but source.index_base = 1.\nSet it to 0, or remove it.")
    base = int(not from_zero) if source.index_base is None else source.index_base
    ends = [max(block.x.shape[1] for block in parsed.blocks) for parsed in context.inputs]
    width = max(1, max(ends) - base)
    if source.n_features is not None and width > source.n_features:
        widest = context.inputs[ends.index(max(ends))].input
        raise InputError(
            f"{widest.name} uses index {max(ends) - 1:,}, but source.n_features = {source.n_features}.\n"
            f"Raise it to {width}, or remove it."
        )
    return (source.n_features or width,), base


def _check_columns(holder: ParsedInput, other: ParsedInput) -> None:
    for role in ("numbers", "categorical", "targets", "dates", "carried"):
        wanted = getattr(holder.layout, role)
        for name, position in zip(wanted, find_columns(wanted, getattr(other.layout, role)), strict=True):
            if position is None and list_of(name) in other.layout.empty_lists:
                raise InputError(
                    f"Column {quoted(list_of(name))} holds lists in {holder.input.name}, but only nulls or empty "
                    f"lists in {other.input.name}.\n"
                    "Save it there as lists of a fixed size, leave that file out, or add the column to source.ignore."
                )
            if position is None:
                raise InputError(
                    f"Column {quoted(name)} is in {holder.input.name} but not in {other.input.name}.\n"
                    "Add it there, or list the columns that all files have in source.features."
                )


def read_dates(context: Context, number: int) -> tuple[Plan, Observed]:
    """A column with calendar parts, as local clocks show it."""
    dates, reading, zone, *_ = read_time(context, date=number)
    assert dates is not None
    if dates.dtype.kind != "M":
        name = context.inputs[0].layout.dates[number]
        raise InputError(
            f"Column {quoted(name)} holds no dates, so it has no calendar parts.\n"
            f'If it counts seconds since 1970, give columns.{toml_key(name)} time_format = "unix".'
        )
    return dates.having(to_local, zone), Observed(reading=reading, zone=zone)


def observe_text(context: Context, name: str, rule: Column) -> Observed:
    """The most items in a cell of a text column, and whether `NA` is a value there."""
    from batchloom.core.transforms.codes import Items

    def look(block: Cells) -> tuple[int, bool, bool]:
        items = Items.of(block.values(), rule.model_copy(update={"na_is_a_value": True}))
        return items.most, allows_na(items.values), not are_markers(items.values, False).all()

    blocks = context.table.cells(name)
    if rule.encode != "multi-hot" and not look(blocks[0])[1]:
        return Observed(hashes_moments=rule.encode == "hash" and context.table.kind(name) in TIMES)
    sizes, allowed, has_values = zip(*context.each(look, blocks), strict=True)
    if max(sizes) > MAX_CATEGORIES:
        raise InputError(
            f"A cell of column {quoted(name)} has {max(sizes):,} items, and the limit is {MAX_CATEGORIES:,}.\n"
            "Check its separator in [columns]."
        )
    return Observed(max(1, *sizes), all(allowed) and any(has_values))


def carried_type(context: Context, name: str, asked: Plan) -> str:
    """The narrowest type that holds the value of every row that is `asked` for exactly."""
    kind, blocks = context.table.kind(name), context.table.cells(name)
    is_long = kind.endswith(",0)")  # a database exports its ids as decimals of 38 digits
    dtype = "int64" if is_long else dtype_for(kind)
    may_lack = is_long or any(tally.missing for tally in context.table.tallies(name))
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
    """Amounts are not converted, so those in two currencies would be taken for one. So would 1.200 and 1,2."""
    firsts: dict[str, tuple[str, int]] = {}
    table, ends = Table.of(context.files), np.cumsum([parsed.rows for parsed in context.files])

    def files_at(*rows: int) -> list[str]:
        return [context.files[at].input.name for at in np.searchsorted(ends, rows, "right")]

    blocks = table.all_blocks()
    names = files_at(*(start for start, _ in blocks))
    marks = [
        (name, b.facts["decimal"], b.facts["has_unsure_points"]) for name, (_, b) in zip(names, blocks, strict=True)
    ]
    if any(entry.join for entry in context.pipeline.preprocess):
        # Imported here since it brings in Arrow.
        from batchloom.tasks.table.lookups import obtain_lookups

        marks += [mark for lookup in obtain_lookups(context).values() for mark in lookup.facts["marks"]]
    commas = [file for file, decimal, _ in marks if decimal == ","]
    for file in (file for file, _, has_unsure_points in marks if commas and has_unsure_points):
        context.remark(
            "mixed-units",
            f"{commas[0]} has decimal commas, and in {file} a number such as 1.200 would be read as 1.2. If the point "
            'separates thousands there, set source.decimal = ",", for a joined table in its entry.',
        )
    for start, block in blocks:
        for name, unit in ((name, Tally(*figures).unit) for name, figures in block.facts["tallies"].items()):
            if unit and (first := firsts.setdefault(column_key(name), (unit, start)))[0] != unit:
                one, other = files_at(first[1], start)
                context.remark(
                    "mixed-units",
                    f"Column {quoted(name)} has {first[0]} in {one}, and {unit} in {other}. "
                    "The signs are dropped, and the amounts are not converted: write them in one unit.",
                )
    for name in (name for name, (unit, _) in firsts.items() if unit == "%"):
        as_parsed = Table([span[:1] for span in table.spans])  # an entry may scale the column
        for start in (start for start, block in as_parsed.blocks() if _lacks_percent_signs(block, name, context)):
            one, other = files_at(firsts[name][1], start)
            found = f"Column {quoted(name)} has % in {one}, and numbers above 1 without it in {other}."
            context.remark("mixed-units", f"{found} 5% is read as 0.05, and 5 as 5: write them in one unit.")


def _lacks_percent_signs(block: StoredBlock, name: str, context: Context) -> bool:
    from batchloom.core.columns import arrow
    from batchloom.core.columns.numbers import may_lack_percent_signs

    tally = block.tally(name)
    if (tally and tally.unit) or (column := block.columns([name])[name]) is None or not arrow.is_number(column.type):
        return False
    return bool(may_lack_percent_signs(column, context.pipeline.source).any())
