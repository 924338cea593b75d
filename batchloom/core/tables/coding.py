"""Labels, ids and categories of any type, as codes into their distinct values."""

import unicodedata
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from batchloom.core.kernels.indexing import Values, offsets_of
from batchloom.core.kernels.text_table import TextTable
from batchloom.core.settings import Source, spellings_of
from batchloom.core.tables import arrow
from batchloom.core.tables.arrow import ArrowArray, ArrowType
from batchloom.core.tables.bad_rows import Faults, shown
from batchloom.core.tables.blocks import ITEM_SEPARATOR, Coded, Kind
from batchloom.core.tables.numbers import given_markers, number_markers, parse_numbers, without_markers
from batchloom.core.tables.vocabulary import MISSING, UNSEEN, are_among, are_markers, codes_of_classes
from batchloom.core.wording import quoted

_LARGEST_INTEGER = 2.0**63
_FEWEST_FOR_A_TABLE = 4096  # texts, which Arrow hashes in the time that it takes to set one up


def to_coded(column: ArrowArray, source: Source) -> Coded:
    """Only the distinct values are turned into text."""
    codes, values = _encoded(column.cast(pa.float32()) if pa.types.is_float16(column.type) else column)
    spelled = as_text(values)
    missing = are_among(spelled, ["", *given_markers(source)])
    if numbers := number_markers(source):
        parsed, _ = parse_numbers(spelled, source)
        missing |= np.isin(arrow.to_numpy(parsed), numbers) & ~arrow.is_null(parsed)
    if pa.types.is_floating(column.type):
        missing |= np.isnan(without_markers(arrow.to_numpy(values), numbers))
    if not missing.any() and (pa.types.is_integer(column.type) or spelled.equals(values)):
        return Coded(codes, spelled, _kind_of(column.type))
    recoded, merged = _encoded(arrow.with_nulls(spelled, missing))
    return Coded(np.append(recoded, np.int32(MISSING)).take(codes), merged, _kind_of(column.type))


def _encoded(column: ArrowArray) -> tuple[Values, ArrowArray]:
    """Each row's code, and the distinct values in the order in which they come, or in which a dictionary has them."""
    if pa.types.is_dictionary(column.type):
        codes, is_used = _codes(column), np.zeros(len(column.dictionary) + 1, bool)
        is_used[codes] = True
        used = np.flatnonzero(is_used[:-1])
        table = np.full(len(is_used), MISSING, np.int32)
        table[used], values = _encoded(column.dictionary.take(arrow.from_numpy(used)))
        return codes if len(values) == len(column.dictionary) else table.take(codes), values
    if (
        pa.types.is_string(column.type)
        and len(column) >= _FEWEST_FOR_A_TABLE
        and (texts := TextTable.if_it_pays(len(column)))
    ):
        codes = texts.add(*arrow.text_and_offsets(column), arrow.is_null(column))
        text, offsets = texts.text_and_offsets
        return codes, arrow.slices(text.copy(), offsets)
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
        texts = (each.values.take(arrow.from_numpy(own)) for each, own in zip((key, part), places, strict=True))
        values = pc.binary_join_element_wise(*texts, arrow.strings([ITEM_SEPARATOR])[0])
        key = Coded(_codes(encoded), values, f"{key.kind}{ITEM_SEPARATOR}{part.kind}")
    return key


def joined_items(lists: ArrowArray) -> ArrowArray:
    """Each list as one text, so that a column of sets is coded like any other."""
    items = as_text(arrow.whole(lists.flatten())).fill_null(arrow.strings([""])[0])
    sizes = np.where(arrow.is_null(lists), 0, arrow.to_numpy(pc.list_value_length(lists)))
    spelled = pa.ListArray.from_arrays(arrow.from_numpy(offsets_of(sizes).astype(np.int32)), items)
    return pc.binary_join(spelled, arrow.strings([ITEM_SEPARATOR])[0])


def refuse_other_labels(label: Coded, name: str, source: Source, faults: Faults) -> None:
    """A label that `source.classes` does not list makes a bad row."""
    if source.classes is None:
        return
    written = label.values.to_pylist()
    is_other = codes_of_classes(written, spellings_of(source.classes)) == UNSEEN
    for row in np.flatnonzero(is_other[label.codes]).tolist():
        faults.add(row, name, f"{shown(written[label.codes[row]])} is not a class", "Add it to source.classes")


def warn_of_lost_digits(name: str, column: ArrowArray, faults: Faults) -> None:
    if pa.types.is_floating(column.type):
        values = arrow.to_numpy(column)[~arrow.is_null(column)]
        if (np.abs(values[np.isfinite(values)]) > 2.0 ** (np.finfo(values.dtype).nmant + 1)).any():
            faults.remark(
                "rounded-values",
                f"column {quoted(name)} holds ids as {values.dtype}, which cannot tell numbers this large apart. "
                "Save them as integers or as text.",
            )


def as_text(values: ArrowArray) -> ArrowArray:
    text = values.cast(pa.string())
    content, _ = arrow.text_and_offsets(text)
    is_plain = content.view(np.int8).min(initial=127) > ord(" ")  # ASCII without spaces, as most ids are
    text = text if is_plain else pc.utf8_trim_whitespace(text)
    if pa.types.is_floating(values.type):
        # An id is the same as a float and as an integer, and Arrow would write 1e+10.
        numbers = arrow.to_numpy(values).astype(np.float64)
        is_whole = (np.abs(numbers) < _LARGEST_INTEGER) & (numbers == np.trunc(numbers)) & ~arrow.is_null(values)
        integers = arrow.from_numpy(np.where(is_whole, numbers, 0).astype(np.int64))
        return pc.if_else(arrow.from_numpy(is_whole), integers.cast(pa.string()), text)
    if is_plain or pc.string_is_ascii(text).false_count == 0:
        return text
    # An accent may be stored with its letter or after it, and nobody can see which.
    return arrow.strings([unicodedata.normalize("NFC", value or "") for value in text.to_pylist()])


def _kind_of(kind: ArrowType) -> Kind:
    if pa.types.is_decimal(kind):
        return "float64" if kind.scale else "integer"  # databases export their ids as decimals
    if pa.types.is_floating(kind):
        return "float32" if kind in (pa.float16(), pa.float32()) else "float64"
    if pa.types.is_timestamp(kind) or pa.types.is_date(kind):
        return "time"
    return "integer" if pa.types.is_integer(kind) else "flag" if pa.types.is_boolean(kind) else "text"


def _codes(encoded: ArrowArray) -> Values:
    codes = arrow.to_numpy(encoded.indices)
    # MISSING has all its bits set.
    return codes | -arrow.is_null(encoded.indices).view(np.int8) if encoded.null_count else codes
