"""Single values that parsing would leave as they are, so that they can be used without it."""

import datetime
import math
import re
import unicodedata
from collections.abc import Callable, Sequence
from typing import Any
from zoneinfo import ZoneInfo

import xxhash

from batchloom.core.columns.kinds import DECIMAL, NUMBERS, TEXTS, TIMES, Kind
from batchloom.core.columns.numbers import markers_in_any_width
from batchloom.core.columns.vocabulary import MARKERS
from batchloom.core.settings import Source
from batchloom.core.transforms.column import Column
from batchloom.storage.recipe import Recipe

_ISO = re.compile(r"\d{4}-\d\d-\d\d([T ]\d\d:\d\d(:\d\d(\.\d{1,6})?)?(Z|[+-]\d\d:[0-5]\d)?)?", re.ASCII)
_WHOLE = re.compile(r"0|-?[1-9]\d*", re.ASCII)
_LARGEST_EXACT = 2**53


class NotPlainError(Exception):
    """The value needs the parser, or calls for a warning or an error."""


class PlainValues:
    def __init__(self, source: Source) -> None:
        self._numbers_missing = frozenset(markers_in_any_width(source))
        self._texts_missing = frozenset((*MARKERS, *(str(marker).strip() for marker in source.missing)))

    def number(self, value: Any) -> float:
        is_exact = (isinstance(value, float) and math.isfinite(value)) or (
            isinstance(value, int) and abs(value) <= _LARGEST_EXACT
        )
        if not is_exact or value in self._numbers_missing:
            raise NotPlainError
        return float(value)

    def may_be_a_marker(self, value: Any) -> bool:
        if isinstance(value, str):
            return not self._is_plain(value)
        return value is not None and (not isinstance(value, int | float) or value in self._numbers_missing)

    def reader_of(self, kind: Kind) -> Callable[[Any], Any]:
        """A function that gives a value of this kind as an entry sees it."""
        moment = self.moments(Column())

        def read(value: Any) -> Any:
            if kind == "date":
                return value if type(value) is datetime.date else moment(value).date()
            if kind in TIMES:
                return moment(value).replace(tzinfo=datetime.UTC if kind == "zoned" else None)
            if kind in TEXTS or kind == "flag":
                if isinstance(value, bool) if kind == "flag" else isinstance(value, str) and self._is_plain(value):
                    return value
            elif (number := self.number(value)).is_integer() or kind != "integer":
                return int(number) if kind == "integer" else number
            raise NotPlainError

        return read

    def moments(self, rule: Column) -> Callable[[Any], datetime.datetime]:
        """A function that reads a column's dates, in the local time of its zone."""
        zone: datetime.tzinfo = datetime.UTC
        if rule.zone:
            is_fixed = rule.zone[0] in "+-"
            zone = (datetime.datetime.strptime(rule.zone, "%z").tzinfo or zone) if is_fixed else ZoneInfo(rule.zone)

        def read(value: Any) -> datetime.datetime:
            try:
                if type(value) is str and not rule.time_format and value not in self._texts_missing:
                    value = datetime.datetime.fromisoformat(value) if _ISO.fullmatch(value) else None
                if type(value) is not datetime.datetime:
                    raise NotPlainError
                return value.astimezone(zone) if value.tzinfo else value
            except (ValueError, OverflowError):
                raise NotPlainError from None

        return read

    def finder(self, recipe: Recipe, name: str) -> Callable[[Any], int]:
        """A function that gives a value's bucket, or its place in the column's vocabulary, or -1."""
        is_hashed, buckets = recipe.rules[name].encode == "hash", recipe.rules[name].buckets or 1
        known = {} if is_hashed else {text: at for at, text in enumerate(recipe.vocabularies[name].to_pylist())}
        kind = recipe.source.kinds.get(name)
        spells_numbers_plainly = kind not in ("flag", "digits") and (is_hashed or not recipe.spellings(name))
        has_other_spellings = kind in TIMES or recipe.rules[name].hashes_moments or DECIMAL.fullmatch(kind or "")

        def find(value: Any) -> int:
            if type(value) is int and spells_numbers_plainly:
                value = str(value)
            elif type(value) is bool and kind == "flag" and name not in recipe.spelt:
                value = "true" if value else "false"
            elif (
                not isinstance(value, str)
                or (kind in NUMBERS and value not in known and not _WHOLE.fullmatch(value))
                or (kind == "flag" and value not in known)
            ):
                raise NotPlainError
            if value in known:
                return known[value]
            if has_other_spellings or not self._is_plain(value):
                raise NotPlainError
            return xxhash.xxh3_64_intdigest(value.encode()) % buckets if is_hashed else -1

        return find

    def items(self, value: Any, separator: str | None) -> Sequence[Any]:
        """The items in a cell of a multi-hot column."""
        if isinstance(value, str) and not value:
            return ()
        if isinstance(value, str) and self._is_plain(value) and value[0] != "[":
            return value.split(separator) if separator else [value]
        if isinstance(value, list | tuple) and all(
            isinstance(item, str) and not (separator and separator in item) for item in value
        ):
            return value
        raise NotPlainError

    def _is_plain(self, text: str) -> bool:
        if text in self._texts_missing or not text.isprintable() or text != text.strip():
            return False
        may_be_a_marker = self._numbers_missing and text[0] in "+-.,0123456789iInN"
        return not may_be_a_marker and unicodedata.is_normalized("NFC", text)
