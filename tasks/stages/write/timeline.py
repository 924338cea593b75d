"""The timeline as it is stored: with rows of zeros before each run, where windows may be padded."""

import operator
from functools import cached_property

import numpy as np

from batchloom.core.settings import Window
from batchloom.core.settings.derived import cuts_targets, padding_of
from batchloom.core.transforms.fields import Field
from batchloom.core.transforms.scales import SERIES_TABLES
from batchloom.core.transforms.transform import FITTED
from batchloom.plans.ordering import take
from batchloom.plans.plan import Plan
from batchloom.plans.timeline import padded, padding_shifts
from batchloom.tasks.context import Context
from batchloom.tasks.examples import Examples
from batchloom.tasks.mover.rows import Readable, with_zeros
from batchloom.tasks.table.fields import Fields


class StoredTimeline:
    def __init__(self, context: Context, fields: Fields, examples: Examples, window: Window) -> None:
        self._context, self._fields, self._examples, self.window = context, fields, examples, window
        self._runs, self._padding = context.plan("window", "runs"), padding_of(window)
        self.latest = context.plan("window", "latest/starts")

    @cached_property
    def order(self) -> Plan:
        context = self._context
        return padded(context.planner, self._examples.timeline, self._runs, self._padding, nothing=context.schema.rows)

    def starts(self, ids: Plan) -> Plan:
        """Where these windows start in `order`."""
        if not self._padding:
            return ids
        starts = ids.map(operator.add, take(self._context.planner, self._shifts, ids + self._padding))
        return starts.map(operator.add, self._context.plan("window", "latest/late")) if ids is self.latest else starts

    @cached_property
    def _shifts(self) -> Plan:
        return padding_shifts(self._context.planner, self._runs, self._padding)

    def source(self, rows: Readable, shape: tuple[int, ...]) -> Readable:
        """The rows that `order` counts along, of which the last may be the zeros of the padding."""
        return with_zeros(rows, shape) if self._padding else rows

    def path_of(self, field: Field) -> str | None:
        """The array that the loader cuts a field from. None where its examples are written out."""
        if self.window.materialize or field.alignment == "series" or (field.alignment == "row" and field.kind != "id"):
            return None
        if field.kind in ("targets", "known") and not cuts_targets(self._context.pipeline):
            return None
        return self._fields.x.timeline if field.kind == "targets" and self._equals_x(field) else field.timeline

    def _equals_x(self, targets: Field) -> bool:
        """Whether the targets' timeline is that of `x`, as where every column is predicted and scaled alike."""
        fields, x = self._fields, self._fields.x
        are_alike = x.dtype == targets.dtype and fields.names(x) == fields.names(targets)
        if self.window.missing_targets == "mask" or not are_alike:
            return False
        names = {*FITTED, *(f"series_{name}" for name in SERIES_TABLES)} - {"fill", "series_fill"}
        arrays = [[fields.normalizer.get(field.prefix + name, np.empty(0)) for field in (x, targets)] for name in names]
        return all(np.array_equal(of_x, other, equal_nan=True) for of_x, other in arrays)
