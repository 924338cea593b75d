"""The distinct values of a text column: which of them mean "missing", their order, and their codes."""

import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from decimal import Decimal
from typing import Any

import numpy as np

from batchloom.core.kernels.indexing import Mask, Values

MISSING = -1
UNSEEN = -2

SURE_MARKERS = ("", "NaN", "nan", "null", "NULL", "?")
MARKERS = (*SURE_MARKERS, "NA")  # in a column of text, NA may be a value: see `means_missing`

_NUMBER = re.compile(r"[+-]?(\d+(?:\.\d*)?|\.\d+)([eE][+-]?\d{1,4})?", re.ASCII)
_FLAGS = {"false": 0, "true": 1}
_CODE = r"^[A-Z][A-Z0-9]{1,4}$"


def as_number(text: str) -> Decimal | None:
    return Decimal(text) if _NUMBER.fullmatch(text) else None


def means_missing(values: Any) -> Mask:
    """For all the distinct values of a column, as Arrow strings. `NA` among codes such as `DE` is one of them."""
    import pyarrow.compute as pc

    from batchloom.core.tables import arrow

    def among(words: Sequence[str]) -> Mask:
        return arrow.is_true(pc.is_in(values, arrow.strings(words).cast(values.type)))

    marked, is_na = among(SURE_MARKERS), among(["NA"])
    others = ~(marked | is_na)
    if is_na.any() and others.any() and arrow.is_true(pc.match_substring_regex(values, _CODE))[others].all():
        return marked
    return marked | is_na


def in_order(values: Sequence[str]) -> list[str]:
    """Sorted as numbers if all are numbers, else as text."""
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


def find_class(name: object, classes: Sequence[str]) -> int | None:
    """The code of a class, given as it is written or as the number that it is."""
    if str(name) in classes:
        return classes.index(str(name))
    number = as_number(str(name))
    matches = [code for code, text in enumerate(classes) if number is not None and as_number(text) == number]
    return matches[0] if len(matches) == 1 else None


def respelt(values: Sequence[str], vocabulary: Sequence[str]) -> list[str]:
    """Numbers and flags, which have lost their spelling, as the vocabulary writes them if it does so in one way."""
    in_doubt = {meaning(group[0]) for group in look_alikes(vocabulary, meaning)}
    spellings = {meaning(text): text for text in vocabulary if meaning(text) not in in_doubt}
    return [spellings.get(meaning(value), value) for value in values]


def codes_in(vocabulary: Sequence[str], values: Sequence[str]) -> Values:
    """A table that turns a block's codes into the vocabulary's. Its last entry serves the code -1."""
    known = dict.fromkeys(MARKERS, MISSING) | {value: code for code, value in enumerate(vocabulary)}
    return np.array([*(known.get(value, UNSEEN) for value in values), MISSING], np.int32)


def meaning(text: str) -> object:
    """The same for all the ways to write one number or one flag."""
    number = as_number(text)
    return _FLAGS.get(text.casefold(), text) if number is None else number


def class_codes(labels: Sequence[str], spellings: Sequence[tuple[str, int]]) -> Values:
    """As `codes_in`, for `source.classes`. A number or a flag matches however it is written."""
    exact = dict.fromkeys(MARKERS, MISSING) | dict(spellings)
    by_meaning: dict[object, int] = {}
    for spelling, code in spellings:
        by_meaning[meaning(spelling)] = code if by_meaning.get(meaning(spelling), code) == code else UNSEEN
    codes = (exact[label] if label in exact else by_meaning.get(meaning(label), UNSEEN) for label in labels)
    return np.array([*codes, MISSING], np.int32)
