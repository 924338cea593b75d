"""The rows that the last version lacked, or had with other prepared values, in whatever subset they land."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import compress, islice

import numpy as np

from batchloom.core.change import Arrivals
from batchloom.core.columns.blocks import series_text
from batchloom.core.columns.names import keys_for
from batchloom.core.columns.vocabulary import find_class, in_order
from batchloom.core.kernels.indexing import Mask
from batchloom.core.settings.before_entries import names_in
from batchloom.core.settings.comparing import KEEPING_SUBSETS, changed_settings
from batchloom.core.settings.forecast import FORWARD
from batchloom.plans.matching import NEW, common_start, earlier_places, equals
from batchloom.plans.ordering import take
from batchloom.plans.plan import Plan, constant, counting, joined
from batchloom.storage.cache.parsed import StoredBlock
from batchloom.tasks.compare.baseline import (
    Baseline,
    complete_rows,
    measure_targets,
    row_hashes,
    ticks_by_row,
    values_in,
)
from batchloom.tasks.compare.shifts import MOST_NAMED, Measures, Shifts
from batchloom.tasks.context import Context
from batchloom.tasks.table.blocks import by_block, lacking_numbers, lacking_text, merged_codes
from batchloom.tasks.table.fields import Fields
from batchloom.tasks.table.identity import has_few_rows
from batchloom.tasks.table.left_out import left_out_by_where
from batchloom.tasks.table.placing import first_source_rows
from batchloom.tasks.table.statistics import statistics_of
from batchloom.tasks.table.times import read_times_of

_MOST_SERIES_NAMED = 100


@dataclass(frozen=True)
class NewRows:
    context: Context
    baseline: Baseline | None

    @cached_property
    def chosen(self) -> Plan:
        """A mask of the new rows. Bad and filtered rows do not count, and rows that lack a value do."""
        context, asked = self.context, self.context.plan("catalog", "asked")
        if "resample" in context.entries:  # a step that was only filled in is no row
            asked &= ~context.plan("resample", "added")
        return context.planner.keep(asked & self._is_new)

    @cached_property
    def count(self) -> int:
        return self.context.planner.count(self.chosen)

    @cached_property
    def start(self) -> int:
        """The first new row. Most nights only append, so a pass from here on is short."""
        return self.context.planner.first(self.chosen) or 0

    @cached_property
    def measured(self) -> int:
        """How many new rows are measured: all but those after their series' last target, which only have `future`."""
        return self.context.planner.count(self._measured)

    @cached_property
    def is_edited(self) -> bool:
        """Whether settings have changed that decide which rows and classes there are."""
        settings = self.baseline and self.baseline.version.facts["pipeline"]
        return bool(settings and changed_settings(settings, self.context.pipeline, KEEPING_SUBSETS))

    def summary(self) -> Arrivals:
        shifted = sorted((moved for each in self.shifts for moved in each.furthest()), key=lambda moved: -moved.size)
        missing, lost = dict(islice(self.missing.items(), MOST_NAMED)), self.lost_series
        return Arrivals(self.count, shifted[:MOST_NAMED], missing, len(lost), lost[:_MOST_SERIES_NAMED])

    @cached_property
    def shifts(self) -> list[Shifts]:
        """How far the new rows' numeric features and targets lie from the last version's train rows."""
        if not (self.baseline and self.measured):
            return []
        layout, found = self.context.schema.layout, []
        before, now = Measures.of_train(self.baseline.version), self._features
        applied = {name: rule.apply for name, rule in self._fields.rules.items()}
        if before.is_like(now):
            # A sparse column that train never had has no deviation to measure by.
            keys = before.keys if self.context.schema.sparse else np.intersect1d(before.keys, now.keys)
            # One row of a rare category is many deviations, so encoded columns do not count.
            keys = np.intersect1d(keys, [*layout.numbers, *layout.targets]) if now.is_named else keys
            found.append(Shifts(before.at(keys), now.at(keys), applied))
        recorded = self.baseline.targets
        if names := [name for name in recorded if name in layout.targets and name not in self.context.schema.features]:
            now = measure_targets(self.context, self._fields, self._measured).at(np.array(names))
            mean, std, least = np.array([recorded[name] for name in names]).T
            before = replace(now, count=np.full(len(names), self.baseline.rows), mean=mean, std=std, least=least)
            found.append(Shifts(before, now, applied))
        return found

    @cached_property
    def missing(self) -> dict[str, float]:
        """By column, the share of the new rows that lack it, if any do; the largest first."""
        if not self.measured:
            return {}
        context, columns, known = self.context, self._features, self._features.count
        values = self.measured * (math.prod(context.schema.shape) // len(known) if columns.dimensions > 1 else 1)
        is_number = np.isin(columns.keys, context.schema.layout.numbers) if columns.is_named else True
        incomplete = np.flatnonzero((known < values) & is_number).tolist()
        shares = {columns.name(at): (values - int(known[at])) / values for at in incomplete}
        counts = {
            name: context.planner.count((rows & self._measured)[self.start :]) for name, rows in self._lacking().items()
        }
        for number, name in enumerate(context.schema.layout.dates):
            if name in context.schema.features:
                is_missing = context.plan("catalog", f"dates/{number}").map(np.isnat)
                counts[name] = context.planner.count(is_missing & self._measured)
        shares |= {name: count / self.measured for name, count in counts.items() if count}
        return dict(sorted(shares.items(), key=lambda pair: -pair[1]))

    def usually_missing(self, name: str) -> float:
        """The share of the last version's rows that lacked a column."""
        if not self.baseline:
            return 0
        facts, layout, recorded = self.baseline.version.facts, self.context.schema.layout, self.baseline.recorded
        if not self.context.schema.features and name not in self.answers:
            before = Measures.of_train(self.baseline.version)
            known = (count for at, count in enumerate(before.count) if before.name(at) == name)
            return float(1 - next(known, 0) / max(1, before.count.max(initial=0)))
        role = "series" if name == layout.series else "time" if name in layout.time else None
        lacking = facts["missing"].get(name, 0), facts["left_out"].get(f"rows without a {role}", 0)
        unanswered = recorded.get("unanswered", 0) if name in self.answers else 0
        return float(max(*lacking, unanswered) / recorded.get("asked", self.baseline.rows))

    @property
    def answers(self) -> set[str]:
        layout = self.context.schema.layout
        return {*filter(None, [layout.label]), *layout.targets, *layout.encoded_targets}

    def filtered_missing(self) -> Iterator[tuple[str, int, int, float]]:
        """Where a `where` drops most new rows, look for a missing value as the cause.

        Yields each column that the entries read, how many of how many new rows lack it, and the share of the other
        rows that do.
        """
        if not (self.baseline and self.context.pipeline.preprocess):
            return
        context = replace(self.context, inputs=self.context.files)
        planner, is_filtered = context.planner, left_out_by_where(context)
        if self.context.rows_are_steps:  # a version records its steps, and the rows behind them by their files
            is_new = self.baseline.rows_by_file(context).equals(NEW)
        else:
            is_new = self._is_new & (self.chosen | is_filtered)
        if 2 * planner.count(is_new & is_filtered) <= (count := planner.count(is_new)):
            return
        blocks = [block for _, block in context.table.blocks(lambda block: False)]
        entries = context.pipeline.preprocess
        texts = [text for entry in entries for text in (entry.where or "", *(entry.derive or {}).values())]
        for name in dict.fromkeys(name for text in texts for name in names_in(text)):
            if blocks[0].tally(name):
                lacks = by_block(context, partial(_lacks, name), blocks)
                new = planner.count(lacks & is_new)
                yield name, new, count, (planner.count(lacks) - new) / max(1, len(lacks) - count)

    def filled_missing(self) -> Iterator[tuple[str, int, int, float]]:
        """As `filtered_missing`, for the columns that `[resample]` fills forward. A step goes by its first row."""
        if not (self.baseline and (wanted := self.context.pipeline.resample)):
            return
        context = replace(self.context, inputs=self.context.files)
        layout, firsts = context.inputs[0].layout, first_source_rows(self.context)
        planner = context.planner.for_at_least(max(len(firsts), len(context.table)))
        is_old = (firsts >= 0) & ~self.chosen
        for name, key in keys_for([*layout.numbers, *layout.categorical], wanted.fill).items():
            if wanted.fill[key] == FORWARD:
                is_text = name in layout.categorical
                of_rows = lacking_text(context, name, True) if is_text else lacking_numbers(context, [name])[0]
                lacks = take(planner, of_rows, firsts.having(np.maximum, 0))
                usual = planner.count(lacks & is_old) / max(1, planner.count(is_old))
                if count := planner.count(lacks & self._measured):
                    yield name, count, self.measured, usual

    @cached_property
    def lost_series(self) -> list[str]:
        """The series that had a row at the last version's newest time, and do not go on."""
        if not self.baseline or self.context.schema.layout.series is None or "time" not in self.context.catalog:
            return []
        if (newest := self.baseline.newest_time) is None:
            return []
        ticks, complete = ticks_by_row(self.context), complete_rows(self.context)
        # Where nothing later has come, as when old rows are mended, a series only has to be still there.
        goes_on = self.context.planner.count(self.chosen & complete & (ticks > newest))
        latest = self.chosen if goes_on else ticks >= newest
        present = values_in(self.context, "series", complete & latest)
        return [series_text(name) for name in self.baseline.newest_series() if name not in present]

    @cached_property
    def classes(self) -> list[str]:
        """The classes that the last version lacked, also where their rows are left out."""
        schema, known = self.context.schema, self.baseline and self.baseline.version.facts["classes"]
        if not known or schema.classes is None:
            return []
        if self.context.pipeline.source.classes:
            codes = self.context.plan("catalog", "label").where(self.chosen)
            labels = set(compress(schema.classes, self.context.planner.tally(codes, len(schema.classes))))
        else:
            labels = values_in(self.context, "label", self.chosen)
        # A LibSVM label is a number, however it is spelt.
        by_number = schema.layout.index_base_varies
        return in_order([name for name in labels - set(known) if not by_number or find_class(name, known) is None])

    @cached_property
    def _is_new(self) -> Plan:
        context, baseline = self.context, self.baseline
        if baseline is None:
            return constant(context.schema.rows, True)
        if (before := baseline.hashes(context.planner)) is None:
            is_new = baseline.rows_by_file(context).equals(NEW)
            if "resample" not in context.entries:
                return is_new
            first_rows = first_source_rows(context).having(np.maximum, 0)
            return take(context.planner.for_at_least(len(is_new)), is_new, first_rows)
        planner, now = context.planner.for_at_least(len(before)), row_hashes(context)
        common = common_start(planner, before, now)
        places = earlier_places(planner, before[common:], now[common:])
        is_new = planner.keep(joined([constant(common, False), places.equals(NEW)]))
        # If old rows are gone and few rows are distinct, a new row equals an old one only by chance.
        found = equals(planner, now[common:]) if len(now) - planner.count(is_new) < len(before) else None
        if found and has_few_rows(planner, found, len(now) - common):
            return counting(len(now)) >= common
        return is_new

    @cached_property
    def _measured(self) -> Plan:
        ahead = self.context.plan_if_present("catalog", "ahead")
        return self.chosen if ahead is None else self.context.planner.keep(self.chosen & ~ahead)

    @cached_property
    def _fields(self) -> Fields:
        return Fields(self.context)

    @cached_property
    def _features(self) -> Measures:
        fields, schema = self._fields, self.context.schema
        statistics = statistics_of(self.context, fields, fields.x, self._measured)
        return Measures.of(statistics, fields.names(fields.x), schema.sparse, len(schema.shape))

    def _lacking(self) -> dict[str, Plan]:
        """The rows without a value, for the columns that are not among the numbers of the features."""
        context, rules = self.context, self._fields.rules
        layout, used = context.inputs[0].layout, {*context.schema.missing, *context.schema.layout.encoded_targets}
        # An empty cell of a multi-hot column is the empty set.
        lacks = {
            name: lacking_text(context, name, rules[name].na_is_a_value)
            for name in layout.categorical
            if name in used and rules[name].encode != "multi-hot"
        }
        for name, key in ((layout.label, layout.label), (layout.series, layout.series_key)):
            if name and key:
                lacks[name] = merged_codes(context, context.table.cells(key))[0] < 0
        lacks |= zip(layout.targets, lacking_numbers(context, layout.targets), strict=True)
        if layout.time:
            blocks = [block for _, block in context.table.times(layout.time_key)]
            read = partial(read_times_of, layout.time_key, str(context.schema.time_format))
            lacks[layout.time[0]] = by_block(context, lambda block: np.isnan(read(block)), blocks)
        return lacks


def _lacks(name: str, block: StoredBlock) -> Mask:
    from batchloom.core.columns import arrow

    column = block.columns([name])[name]
    return np.ones(len(block), bool) if column is None else arrow.is_null(column)
