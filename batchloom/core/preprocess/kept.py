"""A block whose columns have no roles yet. It is kept as it was written, with the numbers that its text stands for."""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from batchloom.core.kernels.indexing import Index, Mask, Values
from batchloom.core.preprocess.kinds import TIMES, Kind, Tally, common_kind
from batchloom.core.preprocess.spelling import plain_numbers
from batchloom.core.preprocess.values import TYPES, cast_if_all_fit, kind_of, numbers_in, without_given_markers
from batchloom.core.settings import Source
from batchloom.core.tables import arrow
from batchloom.core.tables.arrow import ArrowArray, ArrowTable
from batchloom.core.tables.bad_rows import Faults
from batchloom.core.tables.blocks import Block
from batchloom.core.tables.numbers import parse_numbers, present
from batchloom.core.tables.vocabulary import means_missing

_LARGEST_INTEGER = 2.0**63
_SPELLING_BYTES = 2


@dataclass(frozen=True, kw_only=True)
class KeptBlock(Block):
    """Its `x` holds nothing, and has the size of its columns for the estimates of a run's needs."""

    written: dict[str, ArrowArray]
    parsed: dict[str, ArrowArray]
    """The columns of text that hold only numbers here, or only times."""
    plain: dict[str, Mask]
    """Of some of those: the values that are plain numbers."""
    tallies: dict[str, Tally]
    lines: Index
    unit: str
    decimal: str | None


def keep(table: ArrowTable, untyped: Collection[str], source: Source, faults: Faults, width: int) -> KeptBlock:
    """In the `untyped` columns, text may stand for numbers and times. `width` counts each item of a list."""
    skipped, bad = faults.settle(source.on_bad_row), faults.mask(len(table))
    written, parsed, plain, tallies = {}, {}, {}, {}
    for name, column in zip(table.column_names, table.columns, strict=True):
        written[name] = column = without_given_markers(arrow.with_nulls(arrow.whole(column), bad), source)
        found = None
        if name in untyped and column.type == pa.string():
            numbers, has_marks = plain_numbers(column, source.decimal)
            plain[name] = ~np.isnan(numbers)
            found = _of_plain(column, numbers, has_marks, source)
        tallies[name], values = found or tally(column, source, name in untyped)
        if values is not None:
            parsed[name] = values
    spelt = {name for name in parsed.keys() & plain.keys() if 2 * np.count_nonzero(plain[name]) > len(table)}
    stored = [*(written[name] for name in written.keys() - spelt), *parsed.values()]
    size = sum(column.get_total_buffer_size() for column in stored) + _SPELLING_BYTES * len(table) * len(spelt)
    value = np.zeros((), f"V{max(1, size // max(1, len(table) * width))}")
    return KeptBlock(
        np.broadcast_to(value, (len(table), width)),
        skipped=skipped,
        remarks=tuple(faults.remarks),
        written=written,
        parsed=parsed,
        plain=plain,
        tallies=tallies,
        lines=faults.find_numbers(),
        unit=faults.unit,
        decimal=source.decimal,
    )


def tally(column: ArrowArray, source: Source, is_untyped: bool) -> tuple[Tally, ArrowArray | None]:
    """Also the values that its text stands for, unless it is text indeed."""
    count = len(column) - column.null_count
    if column.type != pa.string():
        kind = kind_of(column.type) if count or not is_untyped else "empty"
        return (Tally(kind, words=count) if kind in TIMES else Tally(kind, numbers=count)), None
    if not is_untyped:
        return _of_words(present(column, source), numbers=0), None

    # Most columns are read as they are written. Spaces and markers cost two more passes.
    text = arrow.with_nulls(column, np.diff(arrow.text_and_offsets(column)[1]) == 0)
    if found := _by_a_cast(text, source) or _by_a_cast(text := present(column, source), source):
        return found
    numbers, words = numbers_in(text, source)
    if words.any():
        return _of_words(arrow.with_nulls(text, ~words), _count(numbers)), None
    return _of_numbers(text, numbers)


def _of_plain(text: ArrowArray, numbers: Values, has_marks: bool, source: Source) -> tuple[Tally, ArrowArray] | None:
    """As `tally`, where most values are plain numbers and the rest are other numbers or missing."""
    is_odd = np.isnan(numbers)
    if 2 * len(odd := np.flatnonzero(is_odd)) >= len(text):
        return None
    own = Tally("number" if has_marks else "integer", numbers=len(text) - len(odd))
    texts = text.take(arrow.from_numpy(odd))
    rest, others = tally(texts, source, True) if len(odd) else (Tally("empty"), None)
    if rest.kind not in ("empty", "integer", "number", "digits"):
        return None
    kind, numbers[odd] = common_kind([own, rest]), 0
    numbers = numbers.astype(np.int64) if kind == "integer" else numbers
    if rest.numbers:
        if rest.kind == "integer" != kind:
            others = parse_numbers(texts, source)[0]  # which keeps the sign of -0
        numbers[odd], is_odd[odd] = arrow.to_numpy(others), arrow.is_null(others)
    return Tally(kind, numbers=own.numbers + rest.numbers), arrow.from_numpy(numbers, is_odd)


def _by_a_cast(text: ArrowArray, source: Source) -> tuple[Tally, ArrowArray | None] | None:
    if not (count := len(text) - text.null_count):
        return Tally("empty"), None
    if (numbers := cast_if_all_fit(text, pa.float64())) is not None:
        has_points = source.decimal == "," and pc.match_substring(text, ".").true_count
        return None if has_points else _of_numbers(text, numbers)
    # Arrow takes 0 and 1 for flags too.
    if (flags := cast_if_all_fit(text, pa.bool_())) is not None and not pc.ascii_is_decimal(text).true_count:
        return Tally("flag", numbers=count), flags
    for kind in TIMES:
        if (times := cast_if_all_fit(text, TYPES[kind])) is not None:
            return Tally(kind, words=count), times
    return None


def _count(numbers: ArrowArray) -> int:
    return int(np.count_nonzero(~np.isnan(arrow.to_numpy(numbers)) & ~arrow.is_null(numbers)))


def _of_words(words: ArrowArray, numbers: int) -> Tally:
    if words.null_count == len(words):
        return Tally("empty")
    # The first few tell quickly that a column is not one of codes.
    some = words.drop_null()
    are_codes = not numbers and all(_keeps_na(values) for values in (some[:20], some))
    return Tally("codes" if are_codes else "text", numbers, len(some))


def _keeps_na(words: ArrowArray) -> bool:
    return not means_missing(pa.concat_arrays([arrow.strings(["NA"]), words]))[0]


def _of_numbers(text: ArrowArray, numbers: ArrowArray) -> tuple[Tally, ArrowArray]:
    values = arrow.to_numpy(numbers)
    unknown = np.isnan(values) & ~arrow.is_null(numbers)
    text, numbers = arrow.with_nulls(text, unknown), arrow.with_nulls(numbers, unknown)
    count = len(numbers) - numbers.null_count
    kind: Kind = "number"
    if not count:
        kind = "empty"
    elif _loses_digits(text, values):
        kind = "digits"
    elif (integers := cast_if_all_fit(text, pa.int64())) is not None:
        kind, numbers = "integer", integers
    return Tally(kind, numbers=count), numbers


def _loses_digits(text: ArrowArray, values: Values) -> bool:
    """As a number, 007 would lose its zeros, and an id of 20 digits its last ones."""
    characters, offsets = arrow.text_and_offsets(text)
    first, second = (characters.take(offsets[:-1] + place, mode="clip") for place in (0, 1))
    suspect = ((first == ord("0")) & (second >= ord("0")) & (np.diff(offsets) > 1)) | (abs(values) >= _LARGEST_INTEGER)
    return bool(suspect.any() and pc.ascii_is_decimal(text.filter(arrow.from_numpy(suspect))).true_count)
