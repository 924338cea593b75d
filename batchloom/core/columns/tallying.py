"""The kind of a column within one block. In a text format, its values decide."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from batchloom.core.columns import arrow
from batchloom.core.columns.arrow import ArrowArray
from batchloom.core.columns.kinds import TIMES, Tally
from batchloom.core.columns.numbers import FIRST_FEW, numbers_in, present, unit_in
from batchloom.core.columns.values import EXACT_INTEGERS, TYPES, cast_if_all_fit, exact_integers, kind_of
from batchloom.core.columns.vocabulary import means_missing
from batchloom.core.kernels.indexing import Values
from batchloom.core.settings import Source

Typed = tuple[Tally, ArrowArray | None]
"""A column's tally, and its values in the type of that kind, or None for text."""


def tally(column: ArrowArray, source: Source, is_untyped: bool, counts: Values | None = None) -> Typed:
    """Tally a column. If it holds a dictionary's values, `counts` says how many rows have each."""
    if column.type != pa.string():
        found = _of_typed(column, is_untyped)
    elif not is_untyped:
        found = _of_words(present(column, source)), None
    else:
        found = _of_text(column, source, counts)
    counted, values = found
    if values is None:
        return counted._replace(missing=column.null_count), None
    if counts is not None:
        rows = int(counts[~arrow.is_null(values)].sum())
        counted = counted._replace(numbers=rows if counted.numbers else 0, words=rows if counted.words else 0)
    return counted._replace(missing=values.null_count), values


def by_its_start(text: ArrowArray, source: Source) -> Tally | None:
    """A quick tally of a column whose first values show it to be text, or else None. Its counts are rough."""
    first, _ = _of_text(text[:FIRST_FEW], source, None)
    if first.kind == "digits":
        return Tally("digits", numbers=len(text))
    return Tally("text", words=len(text)) if first.kind in ("text", "codes") else None


def _of_typed(column: ArrowArray, is_untyped: bool) -> Typed:
    is_whole = False
    if pa.types.is_floating(column.type):
        column = arrow.with_nulls(column, np.isnan(arrow.to_numpy(column)) & ~arrow.is_null(column))
        if (is_whole := _are_whole(column)) and is_untyped:
            column = column.cast(pa.int64(), safe=False)
    count, kind = len(column) - column.null_count, kind_of(column.type)
    if is_untyped and not count:
        return Tally("empty"), pa.nulls(len(column))
    if kind in TIMES:
        return Tally(kind, words=count), column
    has_negatives = pa.types.is_signed_integer(column.type) and (pc.min(column).as_py() or 0) < 0
    return Tally(kind, numbers=count, has_negatives=has_negatives, is_whole=is_whole), column


def _of_text(column: ArrowArray, source: Source, counts: Values | None) -> Typed:
    # Most columns are read as they are written. Spaces and markers cost two more passes.
    text = arrow.with_nulls(column, np.diff(arrow.text_and_offsets(column)[1]) == 0)
    if found := _by_a_cast(text, source) or _by_a_cast(text := present(column, source), source):
        return found
    numbers, are_words = numbers_in(text, source)
    if not are_words.any():
        counted, values = _of_numbers(text, numbers)
        has_no_values = numbers.null_count > text.null_count
        return counted._replace(unit=unit_in(text), lost_spelling=counted.lost_spelling or has_no_values), values
    weights = np.ones(len(text), np.int64) if counts is None else counts
    counted = _of_words(arrow.with_nulls(text, ~are_words))
    count = int(weights[~np.isnan(arrow.to_numpy(numbers)) & ~arrow.is_null(numbers)].sum())
    return Tally("text" if count else counted.kind, count, int(weights[are_words].sum())), None


def _by_a_cast(text: ArrowArray, source: Source) -> Typed | None:
    if not (count := len(text) - text.null_count):
        return Tally("empty"), pa.nulls(len(text))
    is_digits = pc.ascii_is_decimal(text[:FIRST_FEW]).false_count == 0 and pc.ascii_is_decimal(text).false_count == 0
    if is_digits and not _has_leading_zeros(text) and (integers := cast_if_all_fit(text, pa.int64())) is not None:
        return Tally("integer", numbers=count), integers
    if (numbers := cast_if_all_fit(text, pa.float64())) is not None:
        has_points = source.decimal == "," and pc.match_substring(text, ".").true_count
        return None if has_points else _of_numbers(text, numbers)
    # Arrow takes 0 and 1 for flags too.
    if (flags := cast_if_all_fit(text, pa.bool_())) is not None and not pc.ascii_is_decimal(text).true_count:
        return Tally("flag", numbers=count, lost_spelling=True), flags
    for kind in TIMES:
        if (times := cast_if_all_fit(text, TYPES[kind])) is not None:
            return Tally(kind, words=count, lost_spelling=True), times
    return None


def _of_words(words: ArrowArray) -> Tally:
    if words.null_count == len(words):
        return Tally("empty")
    # The first few tell quickly that a column is not one of codes.
    some = words.drop_null()
    are_codes = all(
        not means_missing(pa.concat_arrays([arrow.strings(["NA"]), part]))[0] for part in (some[:FIRST_FEW], some)
    )
    return Tally("codes" if are_codes else "text", words=len(some))


def _of_numbers(text: ArrowArray, numbers: ArrowArray) -> Typed:
    unknown = np.isnan(arrow.to_numpy(numbers)) & ~arrow.is_null(numbers)
    text, numbers = arrow.with_nulls(text, unknown), arrow.with_nulls(numbers, unknown)
    if _has_leading_zeros(text):
        return Tally("digits", numbers=len(text) - text.null_count), None
    floats = np.where(arrow.is_null(numbers), 0, arrow.to_numpy(numbers))
    if (is_long := np.abs(floats) >= EXACT_INTEGERS).any():
        # As a float, such an id would lose its last digits.
        is_id = is_long & arrow.is_true(pc.match_substring_regex(text, r"^[-+]?\d+(\.0)?$"))
        are_whole = (is_id | (~is_long & (floats == np.trunc(floats)))).all()
        casts = (exact_integers(text, numbers, TYPES[kind]) for kind in ("integer", "unsigned"))
        exact = next((each for each in casts if each is not None), None) if are_whole else numbers
        if exact is None or (is_id & ((floats > 2.0**64) | (floats < -(2.0**63)))).any():
            return Tally("digits", numbers=len(text) - text.null_count), None
        numbers = exact
    counted, values = _of_typed(numbers, is_untyped=True)
    is_plain = counted.kind in ("integer", "unsigned") and values is not None and values.cast(pa.string()).equals(text)
    return counted._replace(lost_spelling=counted.kind != "empty" and not is_plain), values


def _are_whole(numbers: ArrowArray) -> bool:
    """Whether all of them are whole, and small enough to be exact."""
    for some in (numbers[:FIRST_FEW], numbers):
        values = arrow.to_numpy(some)
        if not ((values == np.trunc(values)) & (np.abs(values) < EXACT_INTEGERS) | arrow.is_null(some)).all():
            return False
    return True


def _has_leading_zeros(text: ArrowArray) -> bool:
    """Whether any text is digits that begin with a zero, as 007 is."""
    characters, offsets = arrow.text_and_offsets(text)
    if not len(characters):
        return False
    suspect = (characters.take(offsets[:-1], mode="clip") == ord("0")) & (np.diff(offsets) > 1)
    return bool(suspect.any() and pc.ascii_is_decimal(text.filter(arrow.from_numpy(suspect))).true_count)
