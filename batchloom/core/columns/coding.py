"""Labels, ids and categories of any type, as codes into their distinct values."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from batchloom.core.columns import arrow
from batchloom.core.columns.arrow import ArrowArray
from batchloom.core.columns.bad_rows import Faults, shown
from batchloom.core.columns.blocks import ITEM_SEPARATOR, Coded
from batchloom.core.columns.kinds import Kind
from batchloom.core.columns.matrix import list_lengths
from batchloom.core.columns.numbers import (
    given_markers,
    is_of_format_2,
    number_markers,
    parse_numbers,
    without_markers,
    without_no_values,
)
from batchloom.core.columns.values import (
    EXACT_INTEGERS,
    as_text,
    kind_of,
    read_as,
    with_plain_spaces,
    without_zero_fractions,
)
from batchloom.core.columns.vocabulary import MISSING, UNSEEN, are_among, are_markers, codes_of_classes
from batchloom.core.errors import InputError
from batchloom.core.kernels.indexing import Values, offsets_of
from batchloom.core.settings import Source, spellings_of
from batchloom.core.wording import quoted

_PLAIN = r"(?i)^([-+]?[\d.,]+(e[-+]?\d+)?|true|false)$"  # without a unit: the class 100% is not the class 1


def to_coded(column: ArrowArray, source: Source) -> Coded:
    """Code a column of any type. Only its distinct values are turned into text."""
    codes, values = _encoded(column.cast(pa.float32()) if pa.types.is_float16(column.type) else column)
    spelled = as_text(values)
    missing = are_among(spelled, ["", *given_markers(source)])
    spelled = with_plain_spaces(spelled, source)
    if numbers := number_markers(source):
        parsed, _ = parse_numbers(spelled, source)
        missing |= np.isin(arrow.to_numpy(parsed), numbers) & ~arrow.is_null(parsed)
    if pa.types.is_floating(column.type):
        missing |= np.isnan(without_markers(arrow.to_numpy(values), numbers))
    if not missing.any() and (pa.types.is_integer(column.type) or spelled.equals(values)):
        return Coded(codes, spelled, kind_of(column.type))
    return renamed_codes(codes, arrow.with_nulls(spelled, missing), kind_of(column.type))


def as_dictionary(cells: Coded) -> ArrowArray:
    codes = cells.codes.astype(np.int32, copy=False)
    return pa.DictionaryArray.from_arrays(
        arrow.from_numpy(codes, codes < 0), cells.values.cast(pa.string()), safe=False
    )


def by_value(text: ArrowArray, kind: Kind, source: Source) -> ArrowArray:
    """Trimmed text, with whole numbers and flags named as `7` and `true`. All else stays as it is written."""
    is_plain = arrow.is_true(pc.match_substring_regex(text, _PLAIN))
    values, _ = read_as(arrow.with_nulls(text, ~is_plain), "flag" if kind == "flag" else "number", source)
    if kind == "flag":
        return pc.coalesce(values.cast(pa.string()), text)
    numbers, is_known = arrow.to_numpy(values), ~arrow.is_null(values)
    is_long = is_known & (np.abs(numbers) >= EXACT_INTEGERS)
    whole = as_text(arrow.with_nulls(values, is_long | (numbers != np.trunc(numbers))))
    return pc.coalesce(whole, without_zero_fractions(arrow.with_nulls(text, ~is_long)), text)


def named_by_value(cells: Coded, kind: Kind, source: Source) -> Coded:
    """Name a column's whole numbers and flags by their value. If no name changes, `cells` itself comes back."""
    text = cells.values if is_of_format_2(source) else without_no_values(cells.values)
    names = by_value(text, kind, source)
    return cells if names.equals(cells.values) else renamed_codes(cells.codes, names, cells.kind)


def renamed_codes(codes: Values, names: ArrowArray, kind: Kind) -> Coded:
    """Give codes new names. Those whose names are equal become one, and one whose name is null becomes missing."""
    recoded, merged = _encoded(names)
    return Coded(np.append(recoded, np.int32(MISSING)).take(codes), merged, kind)


def _encoded(column: ArrowArray) -> tuple[Values, ArrowArray]:
    """Each row's code, and the distinct values in the order in which they come, or in which a dictionary has them."""
    if pa.types.is_dictionary(column.type):
        codes, is_used = _codes(column), np.zeros(len(column.dictionary) + 1, bool)
        is_used[codes] = True
        used = np.flatnonzero(is_used[:-1])
        table = np.full(len(is_used), MISSING, np.int32)
        table[used], values = _encoded(column.dictionary.take(arrow.from_numpy(used)))
        return codes if len(values) == len(column.dictionary) else table.take(codes), values
    encoded = pc.dictionary_encode(column)
    return _codes(encoded), encoded.dictionary


def joined_blocks(blocks: Sequence[Coded]) -> Coded:
    """Several blocks of one column as one."""
    if len(blocks) == 1:
        return blocks[0]
    encoded = pa.concat_arrays([block.values for block in blocks]).dictionary_encode()
    tables = np.split(arrow.to_numpy(encoded.indices), np.cumsum([len(block.values) for block in blocks])[:-1])
    codes = [np.append(table, np.int32(MISSING)).take(block.codes) for table, block in zip(tables, blocks, strict=True)]
    return Coded(np.concatenate(codes), encoded.dictionary)


def joined_key(parts: Sequence[Coded]) -> Coded:
    """Several columns as one, which is missing where any of them is."""
    key = parts[0]
    for part in parts[1:]:
        known = ~np.logical_or(*(np.append(are_markers(each.values, True), True)[each.codes] for each in (key, part)))
        pairs = arrow.from_numpy(key.codes.astype(np.int64) * len(part.values) + part.codes)
        encoded = pc.dictionary_encode(arrow.with_nulls(pairs, ~known))
        places = np.divmod(arrow.to_numpy(encoded.dictionary), max(1, len(part.values)))
        texts = (each.values.take(arrow.from_numpy(at)) for each, at in zip((key, part), places, strict=True))
        values = pc.binary_join_element_wise(*texts, arrow.strings([ITEM_SEPARATOR])[0])
        key = Coded(_codes(encoded), values, f"{key.kind}{ITEM_SEPARATOR}{part.kind}")
    return key


def joined_items(lists: ArrowArray) -> ArrowArray:
    """Each list as one text, so that a column of sets is coded like any other."""
    items = as_text(arrow.whole(lists.flatten())).fill_null(arrow.strings([""])[0])
    spelled = pa.ListArray.from_arrays(arrow.from_numpy(offsets_of(list_lengths(lists)).astype(np.int32)), items)
    return pc.binary_join(spelled, arrow.strings([ITEM_SEPARATOR])[0])


def without_list_marks(cells: ArrowArray) -> ArrowArray:
    """Join the items of the cells that spell a list as pandas, NumPy or JSON does: `['red', 'big']`."""
    item = r"""(?:'((?:\\.|[^'\\])*)'|"((?:\\.|[^"\\])*)"|([^\s,'"\[\]][^,'"\[\]]*))"""
    is_list = pc.match_substring_regex(cells, rf"^\s*\[\s*(?:{item}\s*,?\s*)*\]\s*$")
    if not is_list.true_count:
        return cells
    inside = pc.replace_substring_regex(cells, r"(?s)^\s*\[\s*(.*)\]\s*$", r"\1")
    items = pc.replace_substring_regex(inside, rf"{item}\s*,?\s*", rf"\1\2\3{ITEM_SEPARATOR}")
    items = pc.replace_substring_regex(pc.utf8_rtrim(items, ITEM_SEPARATOR), r"""\\(['"\\])""", r"\1")
    return pc.if_else(is_list, items, cells)


def refuse_other_labels(label: Coded, name: str, source: Source, faults: Faults) -> None:
    """Mark a row as bad if `source.classes` does not list its label."""
    if source.classes is None:
        return
    written = label.values.to_pylist()
    is_other = codes_of_classes(written, spellings_of(source.classes)) == UNSEEN
    for row in np.flatnonzero(is_other[label.codes]).tolist():
        faults.add(row, name, f"{shown(written[label.codes[row]])} is not a class", "Add it to source.classes")


def lost_zeros(name: str) -> InputError:
    return InputError(
        f"Column {quoted(name)} holds numbers, and in the source it is text, with ids such as 007 or 1.10.\n"
        f"Give it as it is written: in pandas, read the file with dtype={{{quoted(name)}: str}}."
    )


def warn_of_lost_digits(name: str, column: ArrowArray, faults: Faults) -> None:
    if pa.types.is_floating(column.type):
        values = arrow.to_numpy(column)[~arrow.is_null(column)]
        if (np.abs(values[np.isfinite(values)]) > 2.0 ** (np.finfo(values.dtype).nmant + 1)).any():
            faults.remark(
                "rounded-values",
                f"column {quoted(name)} holds ids as {values.dtype}, which cannot tell numbers this large apart. "
                "Save them as integers or as text.",
            )


def _codes(encoded: ArrowArray) -> Values:
    codes = arrow.to_numpy(encoded.indices)
    # MISSING has all its bits set.
    return codes | -arrow.is_null(encoded.indices).view(np.int8) if encoded.null_count else codes
