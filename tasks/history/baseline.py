"""What a version records for the next run to be compared with, when its sources may be gone."""

import json
import operator
from contextlib import suppress
from dataclasses import asdict, dataclass

import numpy as np

from batchloom.core.errors import DamagedError
from batchloom.core.kernels.clock import ticks_of
from batchloom.core.kernels.indexing import offsets_of, overlaps
from batchloom.core.settings.division import Fold
from batchloom.core.tables.blocks import Layout
from batchloom.storage.cache import Cache
from batchloom.storage.cache.table import Table
from batchloom.storage.groups import Draft, Facts, Group
from batchloom.tasks.context import Context, Notes, Setup
from batchloom.tasks.facts import OUTSIDE_RANGE, facts_of
from batchloom.tasks.history.columns import Columns
from batchloom.tasks.history.row_hashes import Stretch, stretches_of
from batchloom.tasks.history.text_values import values_in
from batchloom.tasks.plans.plan import Plan, constant, joined
from batchloom.tasks.views.fields import Fields
from batchloom.tasks.views.statistics import statistics_of

_SERIES = "baseline/series"


@dataclass(frozen=True)
class Baseline:
    version: Group

    @classmethod
    def of(cls, setup: Setup) -> "Baseline | None":
        """The version that was published last, also while a rollback holds another as the latest."""
        # A damaged last version must not stand in the way of a sound one.
        with suppress(DamagedError):
            return cls(setup.store.open(name)) if (name := setup.store.newest()) else None
        return None

    @property
    def name(self) -> str:
        return self.version.folder.location.rpartition("/")[2]

    @property
    def rows(self) -> int:
        """Within the range of time."""
        facts = self.version.facts
        return int(sum(source["rows"] for source in facts["sources"]) - facts["left_out"].get(OUTSIDE_RANGE, 0))

    @property
    def newest_time(self) -> float | None:
        """In microseconds since 1970, or as the counter has it."""
        newest: float | None = self._recorded.get("newest_time")
        return newest

    @property
    def targets(self) -> dict[str, list[float]]:
        """The train mean and deviation of each target that is no feature."""
        return dict(self._recorded.get("targets", {}))

    def newest_series(self) -> list[str]:
        """Those with a row at the newest time."""
        return list(json.loads(self.version.read(_SERIES).tobytes())) if _SERIES in self.version else []

    def stretches(self, cache: Cache, rows: list[tuple[int, int]]) -> list[Stretch]:
        """These ranges of its source's rows, as they were parsed. None at all if the cache has lost any."""
        with suppress(DamagedError, KeyError):
            spans, layout = self._recorded["spans"], Layout.from_json(self._recorded["layout"])
            offsets = offsets_of([count for count, *_ in spans])
            wanted = [each for start, stop in rows for each in overlaps(offsets, start, stop)]
            names = list(dict.fromkeys(name for number, _, _ in wanted for name in spans[number][1:]))
            groups = dict(
                zip(names, cache.folder.overlapping(lambda name: Group.open(cache.folder / name), names), strict=True)
            )
            tables = ((Table([tuple(groups[name] for name in spans[number][1:])]), own) for number, *own in wanted)
            return [stretch for table, own in tables for stretch in stretches_of(table, layout, *own)]
        return []

    @property
    def _recorded(self) -> Facts:
        """Empty for a version of format 1 that does not record it."""
        return dict(self.version.facts.get("baseline", {}))


def record_baseline(context: Context, fields: Fields, draft: Draft) -> Facts:
    """Gives the attribute `baseline`, which a fold has no need of."""
    if isinstance(context.pipeline.holdout, Fold):
        return {}
    layout, newest = context.schema.layout, None
    if "time" in context.catalog:
        ticks = ticks_by_row(context)
        newest = newest_time(context, ticks)
        if layout.series is not None:
            series = values_in(context, "series", complete_rows(context) & ticks.having(operator.eq, newest))
            # Not an attribute, which every reader would have to load.
            context.put(draft, _SERIES, np.frombuffer(json.dumps(sorted(series)).encode(), np.uint8))
    table, inside = Table.of(context.files), f"{context.cache.folder.location}/"
    sizes = np.diff(table.offsets).tolist()
    spans = [
        [size, *(group.folder.location.removeprefix(inside) for group in span)]
        for size, span in zip(sizes, table.spans, strict=True)
    ]
    parsed = {"spans": spans, "layout": asdict(context.files[0].layout)}
    return {"baseline": {"newest_time": newest, "targets": _of_targets(context, fields), **parsed}}


def measure_targets(context: Context, fields: Fields, chosen: Plan | None = None) -> Columns:
    field = next(field for field in fields.all if field.kind == "targets")
    return Columns.of(statistics_of(context, fields, field, chosen), fields.names(field), False, 1)


def _of_targets(context: Context, fields: Fields) -> dict[str, list[float]]:
    if not (names := set(context.schema.layout.targets) - set(context.schema.features)):
        return {}
    columns = measure_targets(context, fields)
    pairs = zip(columns.keys.tolist(), np.column_stack([columns.mean, columns.std]), strict=True)
    return {name: pair.tolist() for name, pair in pairs if name in names and np.isfinite(pair).all()}


def rows_in_range(context: Context) -> int:
    outside = sum(facts_of(entry, Notes).left_out.get(OUTSIDE_RANGE, 0) for entry in context.entries.values())
    return sum(parsed.rows for parsed in context.files) - outside


def ticks_by_row(context: Context) -> Plan:
    return context.plan("catalog", "time").map(ticks_of)


def complete_rows(context: Context) -> Plan:
    """The source's rows that are kept, and have their label and targets. Held-out files have times of their own."""
    complete, count = (
        context.plan("catalog", "usable") & context.plan("catalog", "answered"),
        context.schema.subsets["train"][1],
    )
    return joined([complete[:count], constant(len(complete) - count, False)])


def newest_time(context: Context, ticks: Plan) -> float | None:
    ends = context.planner.extremes(ticks, complete_rows(context) & ticks.map(np.isfinite))
    return ends[1].item() if len(ends) else None
