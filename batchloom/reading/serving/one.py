"""One record to its slots in plain Python, since Arrow's cost for each call is most of a single row's time.

Only plain, sound values are taken this way, and the slots then go through the code that wrote the store. For anything
else the reader gives None, and the caller goes the general way, which knows every spelling and every message.
"""

import datetime
import math
import re
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import xxhash

from batchloom.core.errors import InputError
from batchloom.core.kernels.calendar import part_of_one
from batchloom.core.kernels.indexing import Values
from batchloom.core.kernels.rows import Csr
from batchloom.core.tables.vocabulary import MARKERS, UNSEEN
from batchloom.core.transforms.column import LOWEST_INPUT, Column
from batchloom.core.transforms.encoding import FIRST_CODE
from batchloom.storage.recipe import Recipe

Read = Callable[[Any], list[float]]
"""From a column's value to its slots."""

_ISO = re.compile(r"\d{4}-\d\d-\d\d([T ]\d\d:\d\d(:\d\d(\.\d{1,6})?)?(Z|[+-]\d\d:\d\d)?)?", re.ASCII)
_LARGEST_EXACT = 2**53


class _NotPlainError(Exception):
    pass


class RecordReader:
    def __init__(self, recipe: Recipe) -> None:
        if recipe.window:
            raise InputError(
                "An example of this store is a window of several rows.\nGive them to `fields` or `latest`."
            )
        if not recipe.columns:
            raise InputError("This store's features have no names.\nCall the transform on an array of one row.")
        from batchloom.core.tables.columns import markers_in_any_width

        self._recipe = recipe
        self._numbers_missing = frozenset(markers_in_any_width(recipe.source))
        self._texts_missing = frozenset((*MARKERS, *(str(marker).strip() for marker in recipe.source.missing)))
        self._fields = [
            (
                field.name,
                [(name, self._reader_of(name)) for name in field.columns],
                recipe.encodings[field.name].finish,
                recipe.transforms[field.name],
            )
            for field in recipe.inputs
        ]

    def __call__(self, record: Mapping[str, Any]) -> dict[str, Values] | None:
        if not isinstance(record, Mapping):
            raise InputError(
                f"A record is a dict of plain values, not a {type(record).__name__}.\nGive several rows to `fields`."
            )
        if self._recipe.preprocessing:
            return None
        fields = {}
        for name, readers, finish, transform in self._fields:
            slots: list[float] = []
            try:
                for column, read in readers:
                    slots += read(record[column])
            except (KeyError, _NotPlainError):
                return None
            rows = transform(finish(np.array([slots], np.float64)))
            fields[name] = _spread(rows) if isinstance(rows, Csr) else rows[0]
        return fields

    def _reader_of(self, name: str) -> Read:
        rule = self._recipe.rules.get(name) or Column(on_missing=self._recipe.saved["source"]["on_missing"])
        if rule.encode == "multi-hot":
            return self._of_sets(name, rule)
        read = (
            self._of_numbers(rule)
            if rule.encode is None
            else _of_dates(rule)
            if rule.encode == "calendar"
            else self._of_texts(name, rule)
        )
        is_told = rule.on_missing in ("drop", "error") or (rule.on_missing == "keep" and not rule.is_coded)
        missing = [math.nan] * (2 * len(rule.parts) if rule.encode == "calendar" else 1)
        flag = [0.0] * rule.flag_missing  # `Encoding.finish` sets it

        def read_or_missing(value: Any) -> list[float]:
            if value is not None:
                return read(value) + flag
            if is_told:
                raise _NotPlainError
            return missing + flag

        return read_or_missing

    def _of_numbers(self, rule: Column) -> Read:
        markers, lowest = self._numbers_missing, float(LOWEST_INPUT[rule.apply]) if rule.apply else -math.inf
        lowest = -math.inf if rule.clip and rule.clip[0] >= lowest else lowest
        if rule.clip and rule.clip[1] < lowest:
            lowest = math.inf

        def read(value: Any) -> list[float]:
            is_exact = isinstance(value, float) or (isinstance(value, int) and abs(value) <= _LARGEST_EXACT)
            if is_exact and value >= lowest and value not in markers:  # NaN is not above any bound
                return [value]
            raise _NotPlainError

        return read

    def _of_texts(self, name: str, rule: Column) -> Read:
        first = FIRST_CODE.get(str(rule.encode), 0)
        known = {} if rule.encode == "hash" else self._codes_of(name, first)
        spells_numbers_plainly = rule.encode == "hash" or not self._recipe.spellings(name)
        is_told = rule.encode == "one-hot" and rule.min_count == 0

        def read(value: Any) -> list[float]:
            if type(value) is int and spells_numbers_plainly:
                value = str(value)
            if isinstance(value, str) and value in known:
                return [known[value]]
            if is_told or not self._is_plain(value):
                raise _NotPlainError
            if rule.buckets:
                return [xxhash.xxh3_64_intdigest(value.encode()) % rule.buckets + first]
            return [first - 1 if rule.is_coded else UNSEEN]

        return read

    def _of_sets(self, name: str, rule: Column) -> Read:
        known, width = self._codes_of(name, 0), rule.most_items

        def read(value: Any) -> list[float]:
            if isinstance(value, str) and value.strip() not in self._texts_missing and not self._numbers_missing:
                value = value.split(rule.separator) if rule.separator else [value]
            items = () if value is None else value
            if not isinstance(items, list | tuple) or not all(
                isinstance(item, str) and (item in known or self._is_plain(item)) for item in items
            ):
                raise _NotPlainError
            codes: list[float] = sorted({known[item] for item in items if item in known})
            if len(codes) > width:
                raise _NotPlainError
            return codes + [UNSEEN] * (width - len(codes))

        return read

    def _codes_of(self, name: str, first: int) -> dict[str, int]:
        return {text: code for code, text in enumerate(self._recipe.vocabularies[name].to_pylist(), first)}

    def _is_plain(self, value: Any) -> bool:
        """Whether it is text that parsing would leave as it is."""
        if not (isinstance(value, str) and value.isascii() and value.isprintable() and value == value.strip()):
            return False
        return value not in self._texts_missing and not (self._numbers_missing and value[0] in "+-.0123456789iInN")


def _of_dates(rule: Column) -> Read:
    takes_text = rule.time_format is None

    def read(value: Any) -> list[float]:
        if takes_text and isinstance(value, str) and _ISO.fullmatch(value):
            try:
                value = datetime.datetime.fromisoformat(value)
            except ValueError:
                raise _NotPlainError from None
        if type(value) is not datetime.datetime:
            raise _NotPlainError
        moment = value.astimezone(datetime.UTC) if value.tzinfo else value
        return [slot for part in rule.parts for slot in [float(part_of_one(moment, part))] * 2]

    return read


def _spread(row: Csr) -> Values:
    values = np.zeros(row.width, row.dtype)
    values[row.indices] = row.data
    return values
