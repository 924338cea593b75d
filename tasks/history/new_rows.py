"""The rows that the last version's sources lacked, in whatever subset they land."""

import math
import operator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import islice

import numpy as np

from batchloom.core.change import Arrivals
from batchloom.core.tables.blocks import series_text
from batchloom.core.tables.vocabulary import find_class, in_order
from batchloom.tasks.context import Context
from batchloom.tasks.history.baseline import Baseline, complete_rows, measure_targets, ticks_by_row
from batchloom.tasks.history.columns import MOST_NAMED, Columns, Shifts
from batchloom.tasks.history.matching import NEW, earlier_rows
from batchloom.tasks.history.text_values import values_in
from batchloom.tasks.plans.ordering import take
from batchloom.tasks.plans.plan import Plan
from batchloom.tasks.views.blocks import by_block, lacking_numbers, lacking_text
from batchloom.tasks.views.fields import Fields
from batchloom.tasks.views.placing import merged_codes
from batchloom.tasks.views.statistics import statistics_of
from batchloom.tasks.views.time_column import read_times_of

_MOST_SERIES_NAMED = 100


@dataclass(frozen=True)
class NewRows:
    context: Context
    baseline: Baseline | None

    @cached_property
    def chosen(self) -> Plan:
        """Without the rows that cannot be read or are not asked for, but with those that lack a value."""
        context, asked = self.context, self.context.plan("catalog", "asked")
        is_new = earlier_rows(context, self.baseline).having(operator.eq, NEW) if self.baseline else None
        if "resample" in context.entries:
            # A step is as new as its first row, and one that was only filled in is no row.
            rows = context.plan("resample", "rows")
            asked &= rows.having(operator.ge, 0)
            if is_new is not None:
                is_new = take(context.planner.for_at_least(len(is_new)), is_new, rows.having(np.maximum, 0))
        return context.planner.keep(asked if is_new is None else asked & is_new)

    @cached_property
    def count(self) -> int:
        return self.context.planner.count(self.chosen)

    def summary(self) -> Arrivals:
        shifted = sorted((moved for each in self.shifts for moved in each.furthest()), key=lambda moved: -moved.size)
        missing, lost = dict(islice(self.missing.items(), MOST_NAMED)), self.lost_series
        return Arrivals(self.count, shifted[:MOST_NAMED], missing, len(lost), lost[:_MOST_SERIES_NAMED])

    @cached_property
    def shifts(self) -> list[Shifts]:
        """Of the numbers among the features, and of the targets, against the last version's train rows."""
        if not (self.baseline and self.count):
            return []
        layout, found = self.context.schema.layout, []
        before, now = Columns.of_train(self.baseline.version), self._features
        if before.kind == now.kind:
            # A sparse column that train never had has no deviation to measure by.
            keys = before.keys if self.context.schema.sparse else np.intersect1d(before.keys, now.keys)
            # One row of a rare category is many deviations, so encoded columns do not count.
            keys = np.intersect1d(keys, [*layout.numbers, *layout.targets]) if now.kind.is_named else keys
            found.append(Shifts(before.at(keys), now.at(keys)))
        recorded = self.baseline.targets
        if names := [name for name in recorded if name in layout.targets and name not in self.context.schema.features]:
            now = measure_targets(self.context, self._fields, self.chosen).at(np.array(names))
            mean, std = np.array([recorded[name] for name in names]).T
            found.append(Shifts(replace(now, mean=mean, std=std), now))
        return found

    @cached_property
    def missing(self) -> dict[str, float]:
        """By column, the share of the new rows that lack it, if any do; the largest first."""
        if not self.count:
            return {}
        context, columns, known = self.context, self._features, self._features.count
        values = self.count * (math.prod(context.schema.shape) // len(known) if columns.kind.dimensions > 1 else 1)
        is_number = np.isin(columns.keys, context.schema.layout.numbers) if columns.kind.is_named else True
        incomplete = np.flatnonzero((known < values) & is_number).tolist()
        shares = {columns.name(at): (values - int(known[at])) / values for at in incomplete}
        counts = {name: context.planner.count(rows & self.chosen) for name, rows in self._lacking().items()}
        for number, name in enumerate(context.schema.layout.dates):
            if name in context.schema.features:
                counts[name] = context.planner.count(
                    context.plan("catalog", f"dates/{number}").map(np.isnat) & self.chosen
                )
        shares |= {name: count / self.count for name, count in counts.items() if count}
        return dict(sorted(shares.items(), key=lambda pair: -pair[1]))

    @cached_property
    def lost_series(self) -> list[str]:
        """Those of the last version's newest time that do not go on."""
        if not self.baseline or self.context.schema.layout.series is None or "time" not in self.context.catalog:
            return []
        if (newest := self.baseline.newest_time) is None:
            return []
        ticks, complete = ticks_by_row(self.context), complete_rows(self.context)
        # Where nothing later has come, as when old rows are mended, a series only has to be still there.
        goes_on = self.context.planner.count(self.chosen & complete & ticks.having(operator.gt, newest))
        present = values_in(
            self.context, "series", complete & (self.chosen if goes_on else ticks.having(operator.ge, newest))
        )
        return [series_text(name) for name in self.baseline.newest_series() if name not in present]

    @cached_property
    def classes(self) -> list[str]:
        """Those that the last version lacked, also where their rows are left out."""
        schema, known = self.context.schema, self.baseline and self.baseline.version.facts["classes"]
        if not known or schema.classes is None:
            return []
        if self.context.pipeline.source.classes:
            codes = self.context.plan("catalog", "label").where(self.chosen)
            labels = {
                schema.classes[code] for code in np.flatnonzero(self.context.planner.tally(codes, len(schema.classes)))
            }
        else:
            labels = values_in(self.context, "label", self.chosen)
        # A LibSVM label is a number, however it is spelt.
        by_number = schema.layout.index_base_varies
        return in_order([name for name in labels - set(known) if not by_number or find_class(name, known) is None])

    @cached_property
    def _fields(self) -> Fields:
        return Fields(self.context)

    @cached_property
    def _features(self) -> Columns:
        fields, schema = self._fields, self.context.schema
        statistics = statistics_of(self.context, fields, fields.x, self.chosen)
        return Columns.of(statistics, fields.names(fields.x), schema.sparse, len(schema.shape))

    def _lacking(self) -> dict[str, Plan]:
        """The rows without a value, for the columns that are not among the numbers of the features."""
        context, rules = self.context, self._fields.rules
        layout, used = context.inputs[0].layout, {*context.schema.features, *context.schema.layout.encoded_targets}
        # An empty cell of a multi-hot column is the empty set.
        lacks = {
            name: lacking_text(context, name, rules[name].na_is_a_value)
            for name in layout.categorical
            if name in used and rules[name].encode != "multi-hot"
        }
        for name, key in ((layout.label, layout.label), (layout.series, layout.series_key)):
            if name and key:
                lacks[name] = merged_codes(context, context.table.cells(key))[0].having(operator.lt, 0)
        lacks |= zip(layout.targets, lacking_numbers(context, layout.targets), strict=True)
        if layout.time:
            blocks = [block for _, block in context.table.times(layout.time_key)]
            times = by_block(context, partial(read_times_of, layout.time_key, str(context.schema.time_format)), blocks)
            lacks[layout.time[0]] = times.map(np.isnan)
        return lacks
