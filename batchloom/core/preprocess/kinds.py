"""The one type that a column has for the entries, from what all its blocks hold."""

from collections.abc import Iterable
from typing import Literal, NamedTuple

Kind = Literal[
    "empty",
    "flag",
    "integer",
    "float32",
    "number",
    "date",
    "time",
    "zoned",  # times with an offset, in UTC
    "text",
    "codes",  # text such as DE and FR, among which NA is a value
    "digits",  # numbers whose spelling would be lost, such as 007: ids, so text
    "mixed",  # mostly numbers, but not only: text
    "other",  # lists and the like, which stay as they are
]

NUMBERS: tuple[Kind, ...] = ("flag", "integer", "float32", "number")
TIMES: tuple[Kind, ...] = ("date", "time", "zoned")
TEXTS: tuple[Kind, ...] = ("text", "codes", "digits", "mixed")


class Tally(NamedTuple):
    """What one block holds of one column."""

    kind: Kind
    numbers: int = 0
    words: int = 0
    """The values that are neither numbers nor missing."""


def common_kind(tallies: Iterable[Tally]) -> Kind:
    """The same however the rows are cut into blocks."""
    filled = [tally for tally in tallies if tally.kind != "empty"]
    kinds = {tally.kind for tally in filled}
    numbers, words = sum(tally.numbers for tally in filled), sum(tally.words for tally in filled)
    if "other" in kinds:
        return "other"
    if len(kinds) <= 1 and not (numbers and words):
        return next(iter(kinds), "empty")
    if not words:
        return "digits" if "digits" in kinds else "number"
    return "time" if kinds == {"date", "time"} else "mixed" if numbers > words else "text"
