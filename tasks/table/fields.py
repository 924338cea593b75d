"""The fields of the examples, and for each what has been fitted so far."""

from dataclasses import replace
from functools import cached_property

import numpy as np

from batchloom.core.kernels.calendar import CALENDAR_FEATURES
from batchloom.core.kernels.indexing import Values
from batchloom.core.transforms.column import Column, columns_of
from batchloom.core.transforms.encoding import Encoding, encoding_for
from batchloom.core.transforms.fields import Field, fields_of
from batchloom.core.transforms.transform import Transform
from batchloom.tasks.context import Context
from batchloom.tasks.facts import Vocabularies, facts_of

_LEAVES_UNCHANGED = {"center": 0.0, "scale": 1.0, "fill": 0.0}


class Fields:
    def __init__(self, context: Context, dtype: str = "float64") -> None:
        """Only `write` gives `output.dtype`, since all is fitted in float64."""
        self._context, schema = context, context.schema
        self.rules: dict[str, Column] = columns_of(context.pipeline, schema.layout, schema.observed)
        self.all = fields_of(
            context.pipeline, schema.layout, schema.features, self.rules, schema.carried, dtype, schema.time_dtype
        )
        self.x = self.all[0]
        used = {name for field in self.all if field.is_input or field.is_fitted for name in field.columns}
        self.rules = {name: rule for name, rule in self.rules.items() if name in used}
        self._encodings: dict[str, Encoding] = {}

    @cached_property
    def vocabularies(self) -> Vocabularies:
        entry = self._context.entries.get("encode")
        return facts_of(entry, Vocabularies) if entry else Vocabularies({}, {}, [])

    def encoding(self, field: Field) -> Encoding | None:
        """None where the features have no names."""
        if field.kind != "targets" and not self._context.schema.features:
            return None
        if field.name not in self._encodings:
            known = self._context.basis.recipe.names(field.name) if self._context.basis else ()
            self._encodings[field.name] = encoding_for(field, self.rules, self.vocabularies.hot, known)
        return self._encodings[field.name]

    def has_calendar(self, field: Field) -> bool:
        window = self._context.pipeline.window
        return field == self.x and window is not None and window.calendar

    def names(self, field: Field) -> list[str] | None:
        """Along its last axis."""
        encoding = self.encoding(field)
        return [*encoding.features, *(CALENDAR_FEATURES if self.has_calendar(field) else ())] if encoding else None

    @cached_property
    def normalizer(self) -> dict[str, Values]:
        """Empty where nothing was fitted. The features of `window.calendar` come last, and pass unchanged."""
        entry = self._context.entries.get("normalize")
        arrays = entry.read_group("normalizer") if entry else {}
        if self.has_calendar(self.x):
            for name in arrays.keys() & _LEAVES_UNCHANGED:
                arrays[name] = np.append(arrays[name], [_LEAVES_UNCHANGED[name]] * len(CALENDAR_FEATURES))
        return arrays

    def transform(self, field: Field) -> Transform:
        compress = self._context.pipeline.compress
        transform = Transform.of(field, self.normalizer, self.encoding(field), compress.threshold if compress else None)
        if transform.by_series:
            return replace(transform, by_series=transform.by_series.for_series(series_ids(self._context)))
        return transform


def series_ids(context: Context) -> Values:
    """Under [window], for each series of the catalog: the place of its name, which is what a batch holds."""
    catalog = context.catalog
    return catalog.read("series_ids") if "series_ids" in catalog else np.zeros(len(context.schema.subsets), np.int32)
