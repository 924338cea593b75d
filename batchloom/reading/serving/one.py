"""One record to its fields in plain Python, since for a single row the calls of Arrow and NumPy are most of the time.

Only plain, sound values are taken this way, by the same arithmetic as in `Transform`. For anything else the reader
gives None, and the caller goes the general way, which knows every spelling and every message.
"""

import math
from array import array
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from batchloom.core.columns.vocabulary import UNSEEN
from batchloom.core.errors import InputError
from batchloom.core.kernels.calendar import PERIODS, part_of_one, waves
from batchloom.core.kernels.indexing import Values
from batchloom.core.kernels.rows import dense
from batchloom.core.transforms.column import FUNCTIONS, Column
from batchloom.core.transforms.encoding import FIRST_CODE
from batchloom.core.transforms.fields import Field
from batchloom.reading.serving.plain import NotPlainError, PlainValues
from batchloom.storage.recipe import Recipe

Put = Callable[[Any, "array[float]"], None]
"""Writes what a column's value becomes into a row of zeros."""


def check_record(record: object) -> None:
    if not isinstance(record, Mapping):
        raise InputError(
            f"A record is a dict of plain values, not a {type(record).__name__}.\nGive several rows to `fields`."
        )


class RecordReader:
    """Gives a record's input fields. Under `[[history]]`, the record must have been through all the entries."""

    def __init__(self, recipe: Recipe) -> None:
        if recipe.window:
            raise InputError(
                "An example of this store is a window of several rows.\nGive them to `fields` or `latest`."
            )
        if not recipe.columns:
            raise InputError("This store's features have no names.\nCall the transform on an array of one row.")
        self._fields = {field.name: _FieldReader(recipe, field) for field in recipe.inputs}
        self._refuses_breaks = "reads_breaks_as_spaces" in recipe.saved
        self._entries: Callable[[Mapping[str, Any]], Mapping[str, Any]] | None = None
        if recipe.preprocessing and not recipe.of_history:
            # Imported here since it brings in DuckDB.
            from batchloom.reading.serving.plain_entries import PlainEntries

            try:
                self._entries = PlainEntries(recipe, recipe.preprocessing.server, recipe.columns)
            except NotPlainError:
                self._fields = {}

    def __call__(self, record: Mapping[str, Any]) -> dict[str, Values] | None:
        check_record(record)
        if self._refuses_breaks and any(isinstance(each, str) and not each.isprintable() for each in record.values()):
            return None
        try:
            record = self._entries(record) if self._entries else record
            return {name: read(record) for name, read in self._fields.items()} or None
        except (KeyError, NotPlainError, InputError):
            return None


class _FieldReader:
    def __init__(self, recipe: Recipe, field: Field) -> None:
        self._recipe, self._plain, self._field = recipe, PlainValues(recipe.source), field
        encoding, transform = recipe.encodings[field.name], recipe.transforms[field.name]
        self._encoding, self._transform, self._zeros = encoding, transform, array("d", [0]) * len(encoding.features)
        slots = np.full((1, encoding.slot_count), np.nan)
        for name in (name for name, rule in encoding.rules.items() if rule.encode == "multi-hot"):
            slots[:, encoding.slots[name]] = UNSEEN
        self._all_missing = dense(replace(transform, dtype="float64", threshold=None)(encoding.finish(slots)))[0]
        plain = Column(on_missing=recipe.on_missing)
        rules = {name: encoding.rules.get(name, plain) for name in field.columns}
        self._columns = [(name, self._put(name, rule), self._when_missing(name, rule)) for name, rule in rules.items()]

    def __call__(self, record: Mapping[str, Any]) -> Values:
        row = self._zeros[:]
        for name, put, when_missing in self._columns:
            value = record[name]
            if value is not None and not (isinstance(value, float) and math.isnan(value)):
                put(value, row)
            elif when_missing is None:
                raise NotPlainError
            else:
                for place, filled in when_missing:
                    row[place] = filled
        values = np.frombuffer(row)
        if self._field.kind == "codes":
            return values.astype(self._field.dtype)
        if self._transform.threshold is not None:
            values[np.abs(values) <= self._transform.threshold] = 0
        return self._transform.convert(values, np.empty(len(values), self._field.dtype))

    def _when_missing(self, name: str, rule: Column) -> list[tuple[int, float]] | None:
        """The places and values of a column's features where it is missing. None if that needs a warning or error."""
        is_silent = rule.is_coded or rule.encode == "multi-hot" or name in self._recipe.of_history
        if rule.on_missing in ("drop", "error", "forward") or (rule.on_missing == "keep" and not is_silent):
            return None
        slots = self._encoding.slots[name]
        places = self._encoding.features_of(slice(slots.start, slots.stop + rule.flag_missing))
        filled = zip(places.tolist(), self._all_missing[places].tolist(), strict=True)
        return [(place, value) for place, value in filled if value or not rule.is_hot]

    def _put(self, name: str, rule: Column) -> Put:
        places = self._encoding.places(name).tolist()
        if rule.encode is None:
            return self._put_number(rule, places[0])
        if rule.encode == "calendar":
            return self._put_date(rule, places)
        find, items, first = self._plain.finder(self._recipe, name), self._plain.items, FIRST_CODE.get(rule.encode, 0)

        def put_code(value: Any, row: "array[float]") -> None:
            row[places[0]] = first + find(value)

        def put_ones(value: Any, row: "array[float]") -> None:
            for item in items(value, rule.separator) if rule.encode == "multi-hot" else (value,):
                if (found := find(item)) >= 0:
                    row[places[found]] = 1

        return put_code if rule.is_coded else put_ones

    def _put_number(self, rule: Column, place: int) -> Put:
        fitted, number = self._transform, self._plain.number
        center = 0.0 if fitted.center is None else float(fitted.center[place])
        scale = 1.0 if fitted.scale is None else float(fitted.scale[place])
        (low, high), lowest = rule.clip or (-math.inf, math.inf), rule.lowest_input
        # The function is NumPy's, whose last bit may differ from that of `math`.
        steps = list(filter(None, [FUNCTIONS.get(str(rule.apply)), (fitted.quantiles or {}).get(place)]))

        def put(value: Any, row: "array[float]") -> None:
            value = number(value)
            if (value := low if value <= low else high if value >= high else value) < lowest:
                raise NotPlainError
            for step in steps:
                value = float(step(value))
            row[place] = (value - center) / scale

        return put

    def _put_date(self, rule: Column, places: list[int]) -> Put:
        moment_of = self._plain.moments(rule)
        parts = [
            (part, sine, cosine, np.transpose(waves(np.arange(PERIODS[part]), PERIODS[part])).tolist())
            for part, sine, cosine in zip(rule.parts, places[::2], places[1::2], strict=True)
        ]

        def put(value: Any, row: "array[float]") -> None:
            moment = moment_of(value)
            for part, sine, cosine, by_count in parts:
                row[sine], row[cosine] = by_count[part_of_one(moment, part)]

        return put
