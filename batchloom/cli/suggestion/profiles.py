"""What each column of a sample holds, and whether it only names or numbers the rows."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from batchloom.core.columns import arrow, dates, matrix
from batchloom.core.columns.arrow import ArrowArray, ArrowTable
from batchloom.core.columns.names import column_key, find_columns
from batchloom.core.columns.numbers import MAYBE_NO_VALUE, number_markers, parse_numbers, present, without_markers
from batchloom.core.kernels.indexing import Values
from batchloom.core.settings import Source

Content = Literal[
    "whole number", "number", "flag", "date", "time of day", "text", "list", "list of text", "empty", "other"
]

_NO_FEATURES = (pa.types.is_binary, pa.types.is_fixed_size_binary, pa.types.is_nested, pa.types.is_duration)
_MOST_WORDS = 5
_MOST_SHARE_OF_WORDS = 0.1
_MOST_SHARE_OF_BAD_VALUES = 0.02
_FIRST_VALUES = 100
_MAY_BE_PRIVATE = re.compile(r"@|\d.*\d.*\d.*\d.*\d|.{16}|[A-Z][a-z]+ [A-Z][a-z]", re.DOTALL)  # a marker is written out
_ID = re.compile(
    r".*id|.*(zip|postal|post)[ _]?code|zip|sku|isbn|iban|ssn|(tele)?phone"
    r"|(.*[ _.])?(account|acct|card|cc|customer|invoice|order|phone|policy|ticket)[ _.]?(no\.?|nr|nbr|num(ber)?|key)"
)
_WORD_THAT_ENDS_IN_ID = re.compile(
    r"(.*[ _.])?(\w*(paid|valid|acid|grid|quid|oid)|aid|[bklm]id|humid|solid|fluid|rapid|hybrid|lipid|covid|arid)"
)
_MAY_BE_ID = re.compile(r"(.*[ _.])?(no\.?|nr|nbr|number|key|code|ref(erence)?)")
_ROW_NUMBER = re.compile(r"no\.?|nr\.?|s\.?no\.?|#|idx|index|level_0|row[ _]?(number|num|no|names?)?|\.\.\.1")
_MAY_NUMBER_ROWS = re.compile(
    r"x|n|i|num(ber)?|obs(ervation)?|rec(ord)?|case|sample|order|seq|line|(serial|s[lr]\.?)[ _]?(no\.?|number)?"
)
_WRITTEN_INDEX = re.compile(r"unnamed: \d+(\.\d+)*")  # pandas' name for an index that was saved and read again
_FEWEST_ROWS = 10
_ROWS_BEYOND_CHANCE = 100
_DIGITS_OF_A_SERIAL, _DIGITS_OF_A_CARD = 9, 13


@dataclass(frozen=True, eq=False)
class Profile:
    name: str
    kind: Content
    example: str = ""
    """One of the column's values. It may be private, so it is never shown."""
    form: str = ""
    """The shape of lists, or the type of what cannot be read."""
    distinct: int = 0
    rows: int = 0
    """How many rows have a value."""
    values: Values = field(default_factory=lambda: np.empty(0))
    """The column's numbers or dates, in the order of the rows."""
    spellings: frozenset[str] = frozenset()
    """Some of the values of a column of text."""
    words: tuple[str, ...] = ()
    """The few words among numbers or dates, which probably mark a missing value."""
    has_bad_values: bool = False
    """Whether unreadable values are rare, but too many different ones to be markers."""
    is_unnamed: bool = False
    usual_name: str | None = None
    """What a column without a name would be called, in a table whose layout is well known."""

    @property
    def key(self) -> str:
        return column_key(self.usual_name or self.name)

    @property
    def holds_numbers(self) -> bool:
        return self.kind in ("whole number", "number")

    @property
    def is_plain(self) -> bool:
        """Whether each row has a single value, which can be written as text."""
        return self.kind not in ("list", "list of text", "empty", "other")

    @property
    def is_unique(self) -> bool:
        return self.distinct > 0.9 * self.rows

    @property
    def rises(self) -> bool:
        return len(self.values) > 0 and bool(np.sum(self.values[1:] <= self.values[:-1]) < 0.1 * len(self.values))

    def repeats(self, most: int) -> bool:
        return self.kind in ("text", "whole number", "flag") and self.distinct <= min(most, max(2, self.rows // 2))

    def lies_within(self, low: int, high: int) -> bool:
        return self.kind == "whole number" and low <= self.values.min() and self.values.max() <= high

    @property
    def is_named_as_an_id(self) -> bool:
        if self.kind not in ("text", "whole number"):
            return False
        if _ID.fullmatch(self.key):
            return not _WORD_THAT_ENDS_IN_ID.fullmatch(self.key)
        may_be = _MAY_BE_ID.fullmatch(self.key) is not None and not self.numbers_the_rows(is_first=False)
        return may_be and self.is_unique and self.rows >= _FEWEST_ROWS

    @property
    def looks_like_an_id(self) -> bool:
        """Whether the column holds long whole numbers, all of one length. An amount has several lengths, or rises."""
        if self.kind != "whole number" or self.distinct < _FEWEST_ROWS or self.values.min() < 1:
            return False
        fewest, most = np.log10([self.values.min(), self.values.max()]).astype(int) + 1
        if fewest >= _DIGITS_OF_A_CARD:
            return bool(most - fewest <= 3)
        return bool(fewest == most >= _DIGITS_OF_A_SERIAL and self.is_unique and not self.rises)

    def numbers_the_rows(self, is_first: bool) -> bool:
        if _WRITTEN_INDEX.fullmatch(self.key):
            return self.name.endswith(" 0") or self.kind == "whole number"
        if self.kind != "whole number":
            return False
        if _ROW_NUMBER.fullmatch(self.key):
            return self.distinct == self.rows or self.rises
        # A measurement with so little room would repeat a value. Rows may have been shuffled, and some removed.
        if self.distinct == self.rows >= _ROWS_BEYOND_CHANCE and np.ptp(self.values) < 3 * self.rows:
            return True
        may_count = (is_first or _MAY_NUMBER_ROWS.fullmatch(self.key)) and self.rows >= _FEWEST_ROWS
        return bool(may_count and self.values[0] in (0, 1) and (np.diff(self.values) == 1).all())


def profiles(samples: Sequence[ArrowTable], source: Source) -> list[Profile]:
    """Describe the first sample's columns, from their values in all the samples."""
    names = samples[0].column_names
    places = [find_columns(names, sample.column_names) for sample in samples]
    if source.decimal is None and _has_decimal_commas(samples[0]):
        source = source.model_copy(update={"decimal": ","})
    found = []
    for position, (name, at_each) in enumerate(zip(names, zip(*places, strict=True), strict=True)):
        parts = [sample.column(at) for sample, at in zip(samples, at_each, strict=True) if at is not None]
        found.append(replace(_profile(name, parts, source), is_unnamed=name == str(position)))
    return found


def _has_decimal_commas(sample: ArrowTable) -> bool:
    """Whether a sample mostly has decimal commas. Then 1.234 in another column is more than a thousand."""
    texts = [column for column in sample.slice(0, _FIRST_VALUES).columns[:200] if pa.types.is_string(column.type)]
    commas, points = (
        sum(pc.sum(pc.match_substring_regex(text, rf"^[-+]?\d+[{mark}]\d\d?$")).as_py() or 0 for text in texts)
        for mark in ",."
    )
    return commas > points


def _profile(name: str, parts: list[ArrowArray], source: Source) -> Profile:
    is_category = any(pa.types.is_dictionary(part.type) and matrix.is_text(part.type) for part in parts)
    parts = [arrow.whole(part) for part in parts if part.null_count < len(part)]
    if not parts:
        return Profile(name, "empty")
    if any(matrix.is_list(part.type) for part in parts):
        return _of_lists(name, pa.concat_arrays([part for part in parts if part.type == parts[0].type]))
    for arrow_type in {part.type for part in parts}:
        if isinstance(arrow_type, pa.BaseExtensionType) or any(test(arrow_type) for test in _NO_FEATURES):
            return Profile(name, "other", form=str(arrow_type))
    text = present(pa.concat_arrays([part.cast(pa.string()) for part in parts]), source).drop_null()
    profile = _of_text(name, pc.dictionary_encode(text), source)
    return replace(profile, kind="text", words=()) if is_category and profile.holds_numbers else profile


def _of_lists(name: str, lists: ArrowArray) -> Profile:
    if matrix.is_text_list(lists.type):
        items = arrow.whole(lists.flatten())
        return Profile(name, "list of text", distinct=pc.count_distinct(items).as_py(), rows=len(lists))
    if not matrix.holds_numbers(lists.type):
        return Profile(name, "other", form=str(lists.type))
    shape = matrix.list_shape(lists)
    if not all(shape) or matrix.list_rows(lists, int(np.prod(shape)))[1].any():
        return Profile(name, "other", form="lists of several lengths")
    return Profile(name, "list", form=f"shape {shape}", distinct=len(lists), rows=len(lists) - lists.null_count)


def _of_text(name: str, encoded: ArrowArray, source: Source) -> Profile:
    """Profile a column from its values as text. Only the distinct ones are parsed."""
    distinct, codes = encoded.dictionary, arrow.to_numpy(encoded.indices)
    first = distinct[:_FIRST_VALUES].to_pylist()
    if all(re.fullmatch(r"[,;|\s]+", value) for value in first):
        return Profile(name, "empty", "".join(first[:1]))
    profile = Profile(name, "text", first[0], distinct=len(distinct), rows=len(codes), spellings=frozenset(first))
    if {value.casefold() for value in first} <= {"true", "false"}:
        return replace(profile, kind="flag", values=np.array([value.casefold() == "true" for value in first])[codes])

    for read in (_numbers, _dates):
        # The first values spare a column of text the whole of a slow search.
        if np.isnan(read(distinct[:_FIRST_VALUES], source)).sum() > min(2 * _MOST_WORDS, len(first) - 1):
            continue
        values = read(distinct, source)
        unread = np.isnan(values)
        words = distinct.filter(arrow.from_numpy(unread))[: _MOST_WORDS + 1].to_pylist()
        share = float(unread[codes].mean())
        are_no_markers = len(words) > _MOST_WORDS or any(map(_MAY_BE_PRIVATE.search, words))
        if are_no_markers and share <= _MOST_SHARE_OF_BAD_VALUES and unread.mean() < 0.5:
            profile = replace(profile, has_bad_values=True)
        elif not are_no_markers and _mark_missing_values(words, share, len(distinct)):
            profile = replace(profile, words=tuple(words))
        else:
            continue
        values = values[codes[~unread[codes]]]
        profile = replace(profile, example=distinct[int(unread.argmin())].as_py(), distinct=int((~unread).sum()))
        if read is _dates:
            return replace(profile, kind="date", rows=len(values), values=values)
        values = values[np.isfinite(without_markers(values, number_markers(source)))]
        kind: Content = "whole number" if np.array_equal(values, values.round()) else "number"
        return replace(profile, kind=kind if len(values) else "empty", rows=len(values), values=values)
    is_clock = pc.match_substring_regex(distinct, r"^\d\d?(:\d\d|\.\d\d\.\d\d|:\d\d:\d\d(\.\d+)?)( ?[AaPp][Mm])?$")
    return profile if is_clock.false_count else replace(profile, kind="time of day")


def _numbers(text: ArrowArray, source: Source) -> Values:
    """Parse numbers by the decimal mark that reads the most of them. What is no number becomes NaN."""
    readings = []
    for decimal in dict.fromkeys([source.decimal, ".", ","]):
        numbers, bad = parse_numbers(text, source.model_copy(update={"decimal": decimal}))
        readings.append(np.where(arrow.is_null(numbers), np.nan, arrow.to_numpy(numbers)))
        if not bad.any():
            break
    return min(readings, key=lambda values: np.isnan(values).sum())


def _dates(text: ArrowArray, source: Source) -> Values:
    return min(dates.usual_readings(text).values(), key=lambda values: np.isnat(values).sum())


def _mark_missing_values(words: list[str], share: float, distinct: int) -> bool:
    """Whether a column is numbers or dates in spite of these words. Among a few numbers, "3+" is one more class."""
    others = [word for word in words if not MAYBE_NO_VALUE.fullmatch(word)]
    are_rare = share <= _MOST_SHARE_OF_WORDS and distinct > 3 * _MOST_WORDS
    return len(words) <= _MOST_WORDS and (not others or are_rare)
