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
from batchloom.core.transforms.column import FUNCTIONS, LOWEST_INPUT, Column
from batchloom.core.transforms.encoding import FIRST_CODE
from batchloom.core.transforms.fields import Field
from batchloom.core.transforms.scales import Quantiles
from batchloom.core.transforms.transform import Transform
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
    """Under `[[history]]` it is given a record that has been through all the entries."""

    def __init__(self, recipe: Recipe) -> None:
        if recipe.window:
            raise InputError(
                "An example of this store is a window of several rows.\nGive them to `fields` or `latest`."
            )
        if not recipe.columns:
            raise InputError("This store's features have no names.\nCall the transform on an array of one row.")
        self._fields = {own.name: _FieldReader(recipe, own) for own in recipe.inputs}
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
        try:
            record = self._entries(record) if self._entries else record
            return {name: read(record) for name, read in self._fields.items()} or None
        except (KeyError, NotPlainError, InputError):
            return None


class _FieldReader:
    def __init__(self, recipe: Recipe, field: Field) -> None:
        self._recipe, self._plain, self._is_coded = recipe, PlainValues(recipe), field.kind == "codes"
        self._encoding, self._transform = recipe.encodings[field.name], recipe.transforms[field.name]
        self._cast, self._zeros = Transform(field.dtype), array("d", [0]) * len(self._encoding.features)
        self._feature_of_slot = dict(zip(*(own.tolist() for own in self._encoding.kept_slots), strict=True))
        self._all_missing = self._row_of_missing_values()
        self._columns = [(name, self._put(name), self._when_missing(name)) for name in field.columns]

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
        if self._is_coded:
            return values.astype(self._transform.dtype)
        if self._transform.threshold is not None:
            values[np.abs(values) <= self._transform.threshold] = 0
        return dense(self._cast(values))

    def _row_of_missing_values(self) -> list[float]:
        slots = np.full((1, self._encoding.slot_count), np.nan)
        for name, rule in self._encoding.hot.items():
            slots[:, self._encoding.slots[name]] = UNSEEN if rule.encode == "multi-hot" else np.nan
        exact = replace(self._transform, dtype="float64", threshold=None)
        return list(dense(exact(self._encoding.finish(slots)))[0].tolist())

    def _rule(self, name: str) -> Column:
        return self._recipe.rules.get(name) or Column(on_missing=self._recipe.on_missing)

    def _places(self, name: str) -> list[int]:
        if name in self._encoding.places:
            return list(self._encoding.places[name].tolist())
        return [self._feature_of_slot[self._encoding.slots[name].start]]

    def _when_missing(self, name: str) -> list[tuple[int, float]] | None:
        """Its features' places and values. None where the caller gets a warning or an error."""
        rule, places = self._rule(name), self._places(name)
        is_silent = rule.is_coded or rule.encode == "multi-hot" or name in self._recipe.of_history
        if rule.on_missing in ("drop", "error") or (rule.on_missing == "keep" and not is_silent):
            return None
        if rule.flag_missing:
            places.append(self._feature_of_slot[self._encoding.slots[name].stop])
        return [(place, self._all_missing[place]) for place in places if self._all_missing[place] or not rule.is_hot]

    def _put(self, name: str) -> Put:
        rule, places = self._rule(name), self._places(name)
        if rule.encode is None:
            return self._put_number(rule, places[0])
        if rule.encode == "calendar":
            return self._put_date(rule, places)
        return self._put_code(name, rule, places[0]) if rule.is_coded else self._put_ones(name, rule, places)

    def _put_number(self, rule: Column, place: int) -> Put:
        fitted, number = self._transform, self._plain.number
        center = 0.0 if fitted.center is None else float(fitted.center[place])
        scale = 1.0 if fitted.scale is None else float(fitted.scale[place])
        steps = _steps(rule, fitted.quantiles, place)

        def put(value: Any, row: "array[float]") -> None:
            value = number(value)
            for step in steps:
                value = step(value)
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

    def _put_code(self, name: str, rule: Column, place: int) -> Put:
        find, first = self._plain.finder(name, rule), FIRST_CODE[str(rule.encode)]

        def put(value: Any, row: "array[float]") -> None:
            row[place] = first + find(value)

        return put

    def _put_ones(self, name: str, rule: Column, places: list[int]) -> Put:
        find, items = self._plain.finder(name, rule), self._plain.items

        def put(value: Any, row: "array[float]") -> None:
            for item in items(value, rule.separator) if rule.encode == "multi-hot" else (value,):
                if (found := find(item)) >= 0:
                    row[places[found]] = 1

        return put


def _steps(rule: Column, quantiles: Quantiles | None, place: int) -> list[Callable[[float], float]]:
    """What is done to a number before it is centred and scaled."""
    steps: list[Callable[[float], float]] = []
    if rule.clip:
        low, high = rule.clip
        steps.append(lambda value: low if value <= low else high if value >= high else value)
    if rule.apply:
        function, lowest = FUNCTIONS[rule.apply], float(LOWEST_INPUT[rule.apply])

        def apply(value: float) -> float:
            if value < lowest:
                raise NotPlainError
            return float(function(value))  # NumPy's own, whose last bit may differ from that of `math`

        steps.append(apply)
    if quantiles and place in quantiles.features:
        steps.append(quantiles.to_normal_of_one(place))
    return steps
