"""What a version records for the next run to be compared with, when its sources and its cache may be gone."""

import json
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import compress
from typing import Any

import numpy as np

from batchloom.core.columns.names import column_key, list_of
from batchloom.core.columns.vocabulary import means_missing
from batchloom.core.kernels.clock import ticks_of
from batchloom.core.kernels.indexing import Index, distinct, grouped, offsets_of
from batchloom.core.settings.division import Fold
from batchloom.plans.matching import NEW
from batchloom.plans.ordering import mark, take
from batchloom.plans.plan import Plan, as_plan, constant, counting, joined
from batchloom.plans.planner import Planner
from batchloom.storage.cache.fingerprints import content_hash
from batchloom.storage.cache.parsed import ParsedInput
from batchloom.storage.cache.table import Cells
from batchloom.storage.groups import Draft, Facts, Group, digest
from batchloom.tasks.compare.shifts import Measures
from batchloom.tasks.context import Context, Notes, Setup
from batchloom.tasks.facts import OUTSIDE_RANGE, REPEATED, facts_of
from batchloom.tasks.source.survey import PARSED, PREPROCESSED
from batchloom.tasks.table.blocks import file_codes, series_are_files
from batchloom.tasks.table.fields import Fields
from batchloom.tasks.table.identity import prepared_values, without_repeats
from batchloom.tasks.table.statistics import statistics_of

KNOWN = "known"
"""The group with each row's `hashes`, and with what a holdout by chance records."""

_SERIES = "baseline/series"
_BLOCKS_AT_A_TIME = 32  # each may hold all the values


@dataclass(frozen=True)
class Baseline:
    """The last version, as far as a run is compared with it."""

    version: Group

    @classmethod
    def of(cls, setup: Setup) -> "Baseline | None":
        return cls(setup.last) if setup.last else None

    @property
    def name(self) -> str:
        return self.version.folder.location.rpartition("/")[2]

    @property
    def source_rows(self) -> int:
        return int(sum(source["rows"] for source in self.version.facts["sources"]))

    @property
    def rows(self) -> int:
        """How many rows lay within the range of time, without repeats."""
        return self.source_rows - _outside_or_repeated(self.version.facts["left_out"])

    @property
    def newest_time(self) -> float | None:
        """The newest time of a complete row: in microseconds since 1970, or in the unit of a counter."""
        newest: float | None = self.recorded.get("newest_time")
        return newest

    @property
    def targets(self) -> dict[str, list[float]]:
        """The train mean, deviation and least value of each target that is no feature. Format 2 lacks the last."""
        return {name: [*figures, np.nan][:3] for name, figures in self.recorded.get("targets", {}).items()}

    def newest_series(self) -> list[str]:
        """The series with a row at the newest time."""
        return list(json.loads(self.version.read(_SERIES).tobytes())) if _SERIES in self.version else []

    def hashes(self, planner: Planner) -> Plan | None:
        """The hash of each row's prepared values. None for an older format, and where they are damaged."""
        with suppress(KeyError), self.version.ignoring_damage():
            array = self.version.array(f"{KNOWN}/hashes")
            planner.for_at_least(len(array)).map(len, hashes := as_plan(array))  # damage shows only when they are read
            return hashes
        return None

    def known_parts(self) -> tuple[Plan, Plan]:
        """The keys of the rows or series that a holdout by chance has divided, and their parts."""
        arrays = {name: as_plan(self.version.array(path)) for name, path in _known_in(self.version).items()}
        keys, parts = arrays.get("keys", arrays["hashes"])[: len(arrays["parts"])], arrays["parts"]
        if "gone_keys" not in arrays:
            return keys, parts
        return joined([keys, arrays["gone_keys"]]), joined([parts, arrays["gone_parts"]])

    def rows_by_file(self, context: Context) -> Plan:
        """For each source row, its number in this version, or `NEW`, for when no hashes can be compared.

        Rows are then known only by their file: one with the same content, or one that has grown at its end.
        """
        sources = self.version.facts["sources"]
        starts = offsets_of([each["rows"] for each in sources]).tolist()
        numbered = list(enumerate(sources))[::-1]
        by_hash, by_path = ({each[key]: at for at, each in numbered} for key in ("hash", "path"))
        found = []
        for parsed in context.files:
            old = by_path.get(parsed.input.name)
            if old is None or not _starts_with(parsed, sources[old]):
                old = by_hash.get(parsed.hash)
            count = sources[old]["rows"] if old is not None and _starts_with(parsed, sources[old]) else 0
            found += [counting(count) + starts[old or 0], constant(parsed.rows - count, np.int64(NEW))]
        return joined(found)

    @property
    def recorded(self) -> Facts:
        """What `record_baseline` stored. It is empty for a version of format 1 that lacks it."""
        return dict(self.version.facts.get("baseline", {}))


def data_key(setup: Setup) -> str:
    """A key of all the rows, as they are parsed and preprocessed."""
    return digest([setup.keys.get(stage) for stage in (PARSED, PREPROCESSED)])


def record_baseline(context: Context, fields: Fields, draft: Draft) -> Facts:
    """Record what the next run is compared with, and give the attributes for that. A fold records nothing."""
    if isinstance(context.pipeline.holdout, Fold):
        return {}
    layout, newest, planner = context.schema.layout, None, context.planner
    if "time" in context.catalog:
        ticks = ticks_by_row(context)
        newest = newest_time(context, ticks)
        if layout.series is not None:
            series = values_in(context, "series", complete_rows(context) & ticks.equals(newest))
            # Not an attribute, which every reader would have to load.
            context.put(draft, _SERIES, np.frombuffer(json.dumps(sorted(series)).encode(), np.uint8))
    recorded = {
        "newest_time": newest,
        "targets": _target_figures(context, fields),
        "asked": planner.count(asked := context.plan("catalog", "asked")),
        "unanswered": planner.count(asked & ~context.plan("catalog", "answered")),
        "columns": sorted(read_columns(context)),
    }
    subsets_key = context.subsets_from and context.subsets_from.key
    return {"baseline": recorded, "data_key": data_key(context), "subsets_key": subsets_key}


def known_arrays(context: Context) -> dict[str, Plan]:
    """What a version records of each row, by the paths of the arrays."""
    if isinstance(context.pipeline.holdout, Fold):
        return {}
    paths = _known_in(context.entries["holdout"]).values() if "holdout" in context.entries else ()
    return {f"{KNOWN}/hashes": row_hashes(context)} | {path: context.plan("holdout", path) for path in paths}


def row_hashes(context: Context) -> Plan:
    return without_repeats(context, prepared_values(context))


def read_columns(context: Context) -> set[str]:
    """The columns that the first file's rows are known by, where they have no id."""
    block = context.table.blocks(lambda block: False)[0].block
    tables = (*block.matrices.values(), *(block.facts[table] for table in ("texts", "typed", "times")))
    return {column_key(list_of(name)) for names in tables for name in names}


def rows_in(planner: Planner, version: Group, subsets: Sequence[str], count: int, numbers: Plan | None = None) -> Plan:
    """A mask of the `count` source rows that are examples of these subsets. `numbers` renumber the version's rows."""
    known = version.facts["subsets"]
    paths = [f"{name}/{at}/row" for name in subsets if name in known for at in range(len(known[name]["workers"]))]
    if not paths:
        return constant(count, False)
    rows = joined([as_plan(version.array(path)) for path in paths])
    planner = planner.for_at_least(len(rows))
    if numbers is not None:
        rows = take(planner, numbers, planner.make(_below(len(numbers)), rows))
    return mark(planner, planner.make(_below(count), rows), count)


def measure_targets(context: Context, fields: Fields, chosen: Plan | None = None) -> Measures:
    field = next(field for field in fields.all if field.kind == "targets")
    return Measures.of(statistics_of(context, fields, field, chosen), fields.names(field), False, 1)


def rows_in_range(context: Context) -> int:
    """How many rows lie within the range of time, without repeats."""
    outside = sum(_outside_or_repeated(facts_of(entry, Notes).left_out) for entry in context.entries.values())
    return sum(parsed.rows for parsed in context.files) - outside


def ticks_by_row(context: Context) -> Plan:
    return context.plan("catalog", "time").map(ticks_of)


def complete_rows(context: Context) -> Plan:
    """A mask of the usable rows that have their label and targets.

    Held-out files have other times, and are left out.
    """
    complete = context.plan("catalog", "usable") & context.plan("catalog", "answered")
    count = context.schema.subsets["train"][1]
    return complete if count == len(complete) else joined([complete[:count], constant(len(complete) - count, False)])


def newest_time(context: Context, ticks: Plan) -> float | None:
    ends = context.planner.extremes(ticks, complete_rows(context) & ticks.map(np.isfinite))
    return ends[1].item() if len(ends) else None


def _known_in(group: Group) -> dict[str, str]:
    return {path.removeprefix(f"{KNOWN}/"): path for path in group.manifest["arrays"] if path.startswith(f"{KNOWN}/")}


def _outside_or_repeated(left_out: dict[str, int]) -> int:
    return sum(count for reason, count in left_out.items() if reason == OUTSIDE_RANGE or reason.startswith(REPEATED))


def _starts_with(parsed: ParsedInput, source: Facts) -> bool:
    """Whether a file is the recorded one, or that one with rows appended."""
    file, *others = parsed.input.files
    if parsed.hash == source["hash"]:
        return bool(parsed.rows == source["rows"])
    has_grown = not others and file.size > source["bytes"] and parsed.rows >= source["rows"]
    return bool(has_grown and content_hash(file, source["bytes"]) == source["hash"])


def _below(count: int) -> Callable[[Index], Index]:
    return lambda rows: rows[(rows >= 0) & (rows < count)]


def _target_figures(context: Context, fields: Fields) -> dict[str, list[float]]:
    if not (names := set(context.schema.layout.targets) - set(context.schema.features)):
        return {}
    columns = measure_targets(context, fields)
    rows = zip(columns.keys.tolist(), np.column_stack([columns.mean, columns.std, columns.least]), strict=True)
    return {name: figures.tolist() for name, figures in rows if name in names and np.isfinite(figures).all()}


def values_in(context: Context, column: str, chosen: Plan) -> set[str]:
    """The distinct labels or series of the chosen rows, without the values that mean missing."""
    import pyarrow as pa

    from batchloom.core.columns import arrow

    if column == "series" and series_are_files(context):
        codes, names = file_codes(context)
        return set(compress(names.to_pylist(), context.planner.tally(codes.where(chosen), len(names))))

    def used(block: Cells) -> object:
        values, codes = block.values(), distinct(block.codes()[chosen[block.rows].read()])
        codes = codes[codes >= 0]
        return values.take(arrow.from_numpy(codes[~means_missing(values)[codes]]))

    layout, found = context.inputs[0].layout, list[Any]()
    blocks = context.table.cells(layout.series_key if column == "series" else str(layout.label))
    for some in grouped([block for block in blocks if chosen[block.rows].read().any()], _BLOCKS_AT_A_TIME):
        found = [pa.concat_arrays([*found, *context.each(used, some)]).unique()]
    return set(found[0].to_pylist()) if found else set()
