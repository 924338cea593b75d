"""All that turns raw rows into a version's fields, from the JSON that a transform is saved as."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from batchloom.core.kernels.indexing import Values
from batchloom.core.settings import SourceToRead, Window
from batchloom.core.settings.columns import Rule
from batchloom.core.settings.types import recorded
from batchloom.core.tables.blocks import Layout
from batchloom.core.tables.vocabulary import unusual_spellings
from batchloom.core.transforms.column import Column
from batchloom.core.transforms.encoding import FIRST_CODE, Encoding, encoding_for
from batchloom.core.transforms.fields import Field, recorded_fields
from batchloom.core.transforms.transform import Transform
from batchloom.reading.version import Version
from batchloom.storage.groups import Facts

FORMATS = (1, 2)

# The others are about files, or are in the layout.
_SOURCE_KEYS = ("missing", "on_missing", "decimal", "time_format", "century_start")


def cardinalities(fields: Sequence[Field], facts: Facts) -> dict[str, int]:
    coded = dict.fromkeys(name for field in fields if field.kind == "codes" for name in field.columns)
    return {
        name: facts["text_columns"][name]["size"] + FIRST_CODE[facts["input"]["rules"][name]["encode"]]
        for name in coded
    }


@dataclass(frozen=True, repr=False)
class Recipe:
    saved: Facts
    large: Mapping[str, Any]
    """The vocabularies of codes, as Arrow strings. In a file they are lists among the rest."""

    @classmethod
    def of(cls, version: Version) -> "Recipe":
        facts, pipeline = version.facts, version.facts["pipeline"]
        saved: Facts = {
            "batchloom_transform": facts.get("format", 1),
            "version": version.name,
            **{key: facts[key] for key in ("classes", "features", "input", "fields", "text_columns") if key in facts},
            "source": {key: value for key, value in pipeline["source"].items() if key in _SOURCE_KEYS},
            "window": pipeline.get("window"),
            "threshold": pipeline.get("compress", {}).get("threshold"),
            "dtype": pipeline["output"]["dtype"],
            "normalizer": {name: _as_json(array) for name, array in version.group.read_group("normalizer").items()},
        }
        rules = facts["input"].get("rules", {})
        return cls(saved, {name: version.vocabulary(name) for name in rules if rules[name].get("encode") == "codes"})

    @classmethod
    def from_json(cls, saved: Facts) -> "Recipe":
        lists = saved.get("vocabularies", {})
        return cls(
            {key: saved[key] for key in saved if key != "vocabularies"},
            {name: _as_arrow(lists[name]) for name in lists},
        )

    def to_json(self) -> Facts:
        return self.saved | (
            {"vocabularies": {name: own.to_pylist() for name, own in self.large.items()}} if self.large else {}
        )

    def with_room_for(self, items: Mapping[str, int]) -> "Recipe":
        """For sets that have more items than any in the source had."""
        wider = {name: count for name, count in items.items() if count > self.rules[name].most_items}
        if not wider:
            return self
        rules = dict(self.saved["input"]["rules"])
        rules |= {name: rules[name] | {"most_items": count} for name, count in wider.items()}
        return Recipe(self.saved | {"input": self.saved["input"] | {"rules": rules}}, self.large)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.saved, self.large)

    @cached_property
    def fields(self) -> list[Field]:
        return recorded_fields(self.saved, self.saved["dtype"])

    @cached_property
    def inputs(self) -> list[Field]:
        return [field for field in self.fields if field.is_input]

    @cached_property
    def layout(self) -> Layout:
        return Layout.from_json(self.saved["input"]["layout"])

    @cached_property
    def columns(self) -> tuple[str, ...]:
        """That the inputs are made from, in the source's order. Empty where the features have no names."""
        return tuple((self.saved["input"]["encoding"] or {}).get("columns", ()))

    @cached_property
    def hot(self) -> dict[str, list[str]]:
        return dict((self.saved["input"]["encoding"] or {}).get("vocabularies", {}))

    @cached_property
    def vocabularies(self) -> dict[str, Any]:
        """All of them, as Arrow strings."""
        return {name: _as_arrow(values) for name, values in self.hot.items()} | dict(self.large)

    def spellings(self, column: str) -> dict[object, str]:
        if column not in self._spellings:
            self._spellings[column] = unusual_spellings(self.vocabularies[column])
        return self._spellings[column]

    @cached_property
    def _spellings(self) -> dict[str, dict[object, str]]:
        return {}

    @cached_property
    def rules(self) -> dict[str, Column]:
        # Release 0.1.0 recorded none, and its only ones were those of source.categorical.
        categorical = {"encode": "one-hot", "min_count": 0, "on_missing": self.saved["source"]["on_missing"]}
        rules = {name: categorical | {"na_is_a_value": "NA" in values} for name, values in self.hot.items()}
        return {name: recorded(Column, rule) for name, rule in self.saved["input"].get("rules", rules).items()}

    @cached_property
    def source(self) -> SourceToRead:
        """As the parser needs it. Missing values are judged afterwards, each column by its own setting."""
        parsed = {
            name: recorded(Rule, {"encode": rule.encode, "time_format": rule.time_format or _certain(rule.reading)})
            for name, rule in self.rules.items()
        }
        return recorded(SourceToRead, self.saved["source"] | {"on_missing": "keep", "columns": parsed})

    @property
    def on_missing(self) -> str:
        return str(self.saved["source"]["on_missing"])

    @cached_property
    def fills_forward(self) -> bool:
        return "forward" in (self.on_missing, *(rule.on_missing for rule in self.rules.values()))

    @cached_property
    def window(self) -> Window | None:
        return recorded(Window, self.saved["window"]) if self.saved["window"] else None

    @cached_property
    def encodings(self) -> dict[str, Encoding]:
        """By field, but for features without names."""
        fields = [field for field in self.fields if field.kind == "targets" or (field.is_input and self.columns)]
        return {each.name: encoding_for(each.columns, self.rules, self.hot, each.kind == "targets") for each in fields}

    @cached_property
    def normalizer(self) -> dict[str, Values]:
        saved = self.saved["normalizer"]
        return {name: np.array(saved[name], np.int64 if name.endswith("columns") else np.float64) for name in saved}

    @cached_property
    def transforms(self) -> dict[str, Transform]:
        return {
            field.name: Transform.of(field, self.normalizer, self.encodings.get(field.name), self.saved["threshold"])
            for field in self.fields
            if field.is_input or field.is_fitted
        }


def _certain(reading: str | None) -> str | None:
    """A few new dates often cannot tell the day from the month, so they are read as the source's were."""
    return reading if reading and reading.endswith("-first") else None


def _as_json(array: Values) -> Any:
    """JSON has no NaN, and NumPy reads a null as one."""
    return np.where(np.isnan(array), np.array(None), array).tolist()


def _as_arrow(texts: list[str]) -> Any:
    import pyarrow as pa

    from batchloom.core.tables import arrow

    return arrow.strings(texts).cast(pa.large_string())
