"""The one type that a column has, from what all its blocks hold."""

import re
from collections.abc import Iterable
from typing import NamedTuple

Kind = str
"""One of `NUMBERS`, `TIMES` and `TEXTS`; `decimal(10,2)` and the like; `empty`; or `other`, as for lists."""

NUMBERS = ("flag", "integer", "unsigned", "float32", "number")
TIMES = ("date", "time", "zoned")  # zoned: times with an offset, in UTC
TEXTS = (
    "text",
    "codes",  # such as DE and FR, among which NA is a value
    "digits",  # numbers whose spelling would be lost, such as 007
    "mixed",  # mostly numbers, but not only
)
DTYPES = {
    "flag": "bool",
    "integer": "int64",
    "unsigned": "uint64",
    "float32": "float32",
    "number": "float64",
    "empty": "float64",
}
DECIMAL = re.compile(r"decimal\((\d+),(\d+)\)")

_MOST_DECIMAL_DIGITS = 38


class Tally(NamedTuple):
    """What one block holds of one column."""

    kind: Kind
    numbers: int = 0
    words: int = 0
    """The values that are neither numbers nor missing."""
    missing: int = 0
    has_negatives: bool = False
    lost_spelling: bool = False
    """Whether the block holds the values of its text, and could not write that text again."""
    unit: str | None = None
    """The currency or the percent sign that was dropped."""
    is_whole: bool = False
    """Whether these are floats of a typed format without a fraction, as pandas makes of integers beside a gap."""


def common_kind(tallies: Iterable[Tally]) -> Kind:
    """A column's kind, which is the same however its rows are cut into blocks."""
    filled = [tally for tally in tallies if tally.kind != "empty"]
    kinds = {tally.kind for tally in filled}
    numbers, words = sum(tally.numbers for tally in filled), sum(tally.words for tally in filled)
    if "other" in kinds:
        return "other"
    if len(kinds) <= 1 and not (numbers and words):
        return next(iter(kinds), "empty")
    if words:
        return "time" if kinds == {"date", "time"} else "mixed" if numbers > words else "text"
    if "digits" in kinds:
        return "digits"
    if "integer" in kinds and all(tally.is_whole or tally.kind in ("flag", "integer") for tally in filled):
        return "integer"
    if kinds <= {"flag", "integer", "unsigned"}:
        return "digits" if any(tally.has_negatives for tally in filled) else "unsigned"
    if all(decimals := [DECIMAL.fullmatch(kind) for kind in kinds]):
        return f"decimal({_MOST_DECIMAL_DIGITS},{max(int(each[2]) for each in decimals if each)})"
    return "number"


def type_name(kind: Kind) -> str:
    """The word for a kind in `columns.NAME.type`."""
    if kind in TEXTS or kind in TIMES:
        return "text" if kind in TEXTS else "time"
    return {"unsigned": "integer", "float32": "number"}.get(kind, kind)


def holds(kind: Kind, other: Kind) -> bool:
    """Whether every value of the other kind is one of this kind too."""
    if other in (kind, "empty") or (kind in TEXTS and other != "other"):
        return True
    if kind in NUMBERS and other in NUMBERS:
        return kind == "number" or (kind, other) == ("integer", "flag")
    return (kind, other) == ("time", "date")


def dtype_for(kind: Kind) -> str | None:
    """NumPy's type for the values of a kind, or None if they go as text."""
    if kind in TIMES:
        return "datetime64[us]"
    return "float64" if DECIMAL.fullmatch(kind) else DTYPES.get(kind)
