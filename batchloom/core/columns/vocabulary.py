"""The distinct values of a text column: which of them mean "missing", their order, and their codes."""

import datetime
import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from decimal import Decimal
from typing import Any

import numpy as np

from batchloom.core.columns.names import column_key
from batchloom.core.doubts import Remark
from batchloom.core.kernels.indexing import Mask, Values
from batchloom.core.wording import listed, quoted

MISSING = -1
UNSEEN = -2

SURE_MARKERS = ("", "NaN", "nan", "null", "NULL", "?")
MARKERS = (*SURE_MARKERS, "NA")  # in a column of text, NA may be a value: see `allows_na`

_NUMBER = re.compile(r"[+-]?(\d+(?:\.\d*)?|\.\d+)([eE][+-]?\d{1,4})?", re.ASCII)
_UNUSUAL = r"(?i)^(true|false|[+-]?[\d.]*[.e][\d+-]*|(\+|-?0)\d+)$"  # all but plain whole numbers
_FLAGS = {"false": 0, "true": 1}
_CODE = r"^[A-Z][A-Z0-9]{1,4}$"
_AS_TYPED = str.maketrans("\u2018\u2019\u201c\u201d\u2010\u2013\u2014", "''\"\"---")  # what a word processor replaces
_FEW_CATEGORIES = 500


def as_number(text: str) -> Decimal | None:
    return Decimal(text) if _NUMBER.fullmatch(text) else None


def are_markers(values: Any, na_is_a_value: bool) -> Mask:
    """Which of some Arrow strings mean "missing"."""
    return are_among(values, SURE_MARKERS if na_is_a_value else MARKERS)


def are_among(values: Any, few: Sequence[str]) -> Mask:
    import pyarrow.compute as pc

    from batchloom.core.columns import arrow

    # Comparing lengths is far quicker than hashing.
    _, offsets = arrow.text_and_offsets(values)
    found: Mask = offsets[1:] - offsets[:-1] <= max(len(text.encode()) for text in few)
    if len(short := np.flatnonzero(found)):
        wanted = arrow.strings(few).cast(values.type)
        found[short] = arrow.is_true(pc.is_in(values.take(arrow.from_numpy(short)), wanted))
    return found


def allows_na(values: Any) -> bool:
    """Whether `NA` may be a value among these, as it is among codes such as `DE`."""
    import pyarrow.compute as pc

    from batchloom.core.columns import arrow

    others = values.filter(arrow.from_numpy(~are_markers(values, False)))
    return all(pc.match_substring_regex(some, _CODE).false_count == 0 for some in (others[:100], others))


def means_missing(values: Any) -> Mask:
    """Which of a column's distinct values mean "missing". It takes all of them to tell whether `NA` does."""
    marked = are_markers(values, False)
    return are_markers(values, True) if not marked.all() and allows_na(values) else marked


def may_lose_na(values: Any) -> bool:
    """Whether `NA` is taken as missing among words. Among numbers, flags, or yes and no, that is all it can be."""
    if not are_among(values, ["NA"]).any() or allows_na(values):
        return False
    others = (text.casefold() for text in values[:100].to_pylist() if text not in MARKERS)
    return any(isinstance(meaning(text), str) and text not in ("yes", "no") for text in others)


def in_order(values: Sequence[str]) -> list[str]:
    """Sort the values as numbers if all are numbers, else as text."""
    numbers = {value: as_number(value) for value in values}
    return sorted(values) if None in numbers.values() else sorted(values, key=lambda value: (numbers[value], value))


def look_alikes(values: Sequence[str], meaning: Callable[[str], object]) -> list[list[str]]:
    """The sets of two or more values with the same meaning, each with its shortest spelling first."""
    groups = defaultdict(list)
    for value in values:
        groups[meaning(value)].append(value)
    return [
        sorted(group, key=lambda value: (len(value), value))
        for key, group in groups.items()
        if key is not None and len(group) > 1
    ]


def look_alike_warning(what: str, values: Sequence[str]) -> str | None:
    alike = look_alikes(values, _as_it_reads) or look_alikes(values, _if_whole)
    if not alike:
        return None
    groups = listed([" and ".join(map(quoted, group)) for group in alike], most=4)
    fix = "spell them alike in the data"
    if what == "classes":
        fix = f"list them in source.classes, as in {{ {quoted(alike[0][0])} = {quoted(alike[0])}, … }}"
    found = f"Some {what} differ only in letter case or spelling, and are kept apart: {groups}."
    return f"{found} If they are the same, {fix}."


def look_alike_categories(column: str, values: Sequence[str]) -> Remark | None:
    """A doubt if a few words look alike. Many ids, single letters and numbers well may, which is only a warning."""
    what = f"categories of {quoted(column)}"
    words = [value for value in values if len(value) > 1 and isinstance(meaning(value), str)]
    if len(values) <= _FEW_CATEGORIES and (doubt := look_alike_warning(what, words)):
        return Remark("look-alike-categories", doubt)
    warning = look_alike_warning(what, values)
    return Remark("look-alike-values", warning) if warning else None


def _as_it_reads(text: str) -> str:
    return column_key(text).translate(_AS_TYPED).rstrip(".")


def _if_whole(text: str) -> Decimal | int | None:
    """The value of a whole number or a flag. Fractions go as they are written: 250.1 and 250.10 are two diagnoses."""
    value = meaning(text)
    return None if isinstance(value, str) or (isinstance(value, Decimal) and value != value.to_integral()) else value


def find_class(name: object, classes: Sequence[str]) -> int | None:
    """The code of a class, given as it is written or as the number or the flag that it is."""
    if str(name) in classes:
        return classes.index(str(name))
    matches = [code for code, text in enumerate(classes) if meaning(text) == meaning(str(name))]
    return matches[0] if len(matches) == 1 else None


def unusual_spellings(vocabulary: Any) -> dict[object, str]:
    """The numbers and flags that a vocabulary writes in one unusual way, such as `007`, by their meaning.

    A caller's own parser may have turned such a value into a number, which has lost its spelling.
    """
    import pyarrow.compute as pc

    from batchloom.core.columns import arrow

    unusual = vocabulary.filter(pc.match_substring_regex(vocabulary, _UNUSUAL)).to_pylist()
    numbers = (meaning(text) for text in unusual)
    whole = arrow.strings(
        [str(int(n)) for n in numbers if not isinstance(n, str) and -(2**64) < n < 2**64 and n == int(n)]
    )
    rivals = vocabulary.filter(pc.is_in(vocabulary, whole.cast(vocabulary.type))).to_pylist()
    in_doubt = {meaning(group[0]) for group in look_alikes([*unusual, *rivals], meaning)}
    return {meaning(text): text for text in unusual if meaning(text) not in in_doubt}


def meaning(text: str) -> Decimal | int | str:
    """The number or the flag that a text stands for, however it is written. Other text stands for itself."""
    number = as_number(text)
    return _FLAGS.get(text.casefold(), text) if number is None else number


def moment(text: str) -> str:
    """One spelling for all the ISO texts of a time, in UTC if it has an offset. Other text stays."""
    try:
        time = datetime.datetime.fromisoformat(text)
        return str(time.astimezone(datetime.UTC) if time.tzinfo else time)
    except (ValueError, OverflowError):
        return text


def as_decimal(text: str, scale: int) -> str:
    """A number as a column of decimals spells it. Text that is no such decimal stays."""
    number = as_number(text)
    return str(number) if number is not None and (number := Decimal(f"{number:.{scale}f}")) == Decimal(text) else text


def codes_of_classes(labels: Sequence[str], spellings: Sequence[tuple[str, int]]) -> Values:
    """Each label's code under `source.classes`, then that of no label. A number or a flag matches in any spelling."""
    exact = dict.fromkeys(MARKERS, MISSING) | dict(spellings)
    by_meaning: dict[object, int] = {}
    for spelling, code in spellings:
        by_meaning[meaning(spelling)] = code if by_meaning.get(meaning(spelling), code) == code else UNSEEN
    codes = (exact[label] if label in exact else by_meaning.get(meaning(label), UNSEEN) for label in labels)
    return np.array([*codes, MISSING], np.int32)
