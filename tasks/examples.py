"""The examples, as the stages so far have left them.

An example's id is its source row, or under [window] the position in the timeline at which it starts.
"""

from functools import cached_property

import numpy as np

from batchloom.core.errors import InputError
from batchloom.core.kernels.indexing import Index, Mask, offsets_of
from batchloom.core.settings.derived import first_target
from batchloom.core.transforms.encoding import FIRST_CODE
from batchloom.core.wording import listed, quoted
from batchloom.plans import ordering
from batchloom.plans.plan import Plan, constant, counting, repeated, split
from batchloom.tasks.context import Context
from batchloom.tasks.facts import SubsetSizes, facts_of

EXAMPLES = ("catalog", "window", "holdout")
"""The stages that say which examples there are, and in which subset."""
PLANS = (*EXAMPLES, "split_by_label", "shuffle", "partition")
"""`EXAMPLES`, and the stages that put the train examples in order before they are balanced."""


class Examples:
    """Ids, labels and other arrays by example. Each is remembered, since a look-up costs as much as a sort."""

    def __init__(self, context: Context) -> None:
        self._context, self._planner, self._entries = context, context.planner, context.entries
        self._window = context.pipeline.window
        self.classes: list[str] = context.schema.classes or []
        self._has_codes = context.schema.coded_label is not None and "encode" in self._entries
        self.ordered_by = next((name for name in ("balance", "partition", "shuffle") if name in self._entries), None)
        self._known_ids: dict[Plan, Plan] = {}
        self._plans: dict[tuple[str, str], Plan] = {}
        self._along: dict[str, Plan] = {}
        self._taken: dict[tuple[str, Plan, int], Plan] = {}

    def all(self) -> Plan:
        """The ids of all the examples, before they are divided."""
        return self._plan("window", "starts") if self._window else self._complete_rows

    def subset(self, name: str) -> Plan:
        """The ids of a subset's examples, in source order."""
        return self._known(self._subset(name))

    def _subset(self, name: str) -> Plan:
        return self._plan("holdout", name) if "holdout" in self._entries else self.all()

    def unknown_labels(self, subsets: list[str]) -> int:
        """How many examples of these subsets are left out because the vocabulary lacks their label."""
        return sum(len(self._subset(name)) - len(self.subset(name)) for name in subsets)

    def train_order(self) -> Plan:
        """The train ids in the order that the stages so far have given them, one worker after another."""
        return self._known(self._plan(self.ordered_by, "order")) if self.ordered_by else self.subset("train")

    def shares(self, plan: Plan) -> list[Plan]:
        """Cut a plan that is in the `train_order` into each worker's share."""
        entry = self._entries.get("balance") or self._entries.get("partition")
        if entry is None:
            return [plan]
        sizes = np.diff(entry.read("workers"))
        if self._has_codes:
            workers = split(self._is_known(self._plan("partition", "order")), sizes)
            sizes = np.array([self._planner.count(share) for share in workers])
        return split(plan, sizes)

    def train_rows(self) -> Plan:
        """A mask of the source rows on which statistics may be fitted."""
        if "holdout" in self._entries:
            return self._plan("holdout", "train_rows")
        usable = self._plan("catalog", "usable")
        return usable if self._window else usable & self._plan("catalog", "answered")

    def rows(self, ids: Plan) -> Plan:
        return self.of("row", ids) if self._window else ids

    def labels(self, ids: Plan) -> Plan:
        return self.of("label", ids)

    def of(self, name: str, ids: Plan, later: int = 0) -> Plan:
        """An array of the catalog at each example's row. For a window that is its first target, plus `later` rows."""
        if (key := (name, ids, later)) not in self._taken:
            places = ids + (first_target(self._window) + later) if self._window else ids
            self._taken[key] = ordering.take(self._planner, self.along(name), places)
        return self._taken[key]

    def of_rising(self, name: str, ids: Plan) -> Plan:
        """As `of`, for ids that rise and a result that is read once."""
        return self.along(name).at(ids + first_target(self._window) if self._window else ids)

    def along(self, name: str) -> Plan:
        """An array of the catalog, or `row`, by source row, or under [window] by position in the timeline."""
        if name not in self._along:
            self._along[name] = self._planner.hold(self._read_along(name))
        return self._along[name]

    def class_counts(self, ids: Plan) -> Index:
        return self._planner.tally(self.labels(ids), len(self.classes))

    def class_counts_in(self, subset: str) -> Index:
        if "holdout" not in self._entries:
            return self.class_counts(self.subset(subset))
        return np.array(facts_of(self._entries["holdout"], SubsetSizes).class_counts[subset], np.int64)

    def class_names(self, which: Mask) -> str:
        return listed([quoted(self.classes[code]) for code in np.flatnonzero(which)])

    @property
    def timeline(self) -> Plan:
        """The source row at each position."""
        is_stored = "timeline" in self._entries["window"]
        return self._plan("window", "timeline") if is_stored else counting(self._context.schema.rows)

    def _known(self, ids: Plan) -> Plan:
        """The ids without those whose label the vocabulary lacks, where a label is encoded as codes."""
        if self._has_codes and ids not in self._known_ids:
            self._known_ids[ids] = self._planner.select(ids, self._is_known(ids))
        return self._known_ids.get(ids, ids)

    def _is_known(self, ids: Plan) -> Plan:
        return self.labels(ids) >= FIRST_CODE["codes"]

    def _plan(self, stage: str, name: str) -> Plan:
        if (stage, name) not in self._plans:
            self._plans[stage, name] = self._context.plan(stage, name)
        return self._plans[stage, name]

    def _read_along(self, name: str) -> Plan:
        """Where the source has no series or no time, all rows are of one series, and their numbers are their times."""
        planner, is_there = self._planner, name in self._context.catalog
        if name == "label" and self._has_codes:
            return ordering.take(planner, self._context.plan("encode", name), self.timeline)
        if self._window and name in ("row", "time") and not is_there:
            return self.timeline
        if not is_there:
            count = len(self.timeline) if self._window else self._context.schema.rows
            return counting(count) if name == "time" else constant(count, np.int8(0))
        by_row = self._context.plan("catalog", name)
        if name == "label" and len(self.classes) < 128 and by_row.dtype != np.int8:
            by_row = by_row.having(np.asarray, np.int8)
        if self._window and name == "series":  # the timeline is the usable rows, grouped by it
            return repeated(offsets_of(planner.tally(by_row.where(self._plan("catalog", "usable")))))
        return ordering.take(planner, by_row, self.timeline) if self._window else by_row

    @cached_property
    def _complete_rows(self) -> Plan:
        is_complete = self._context.plan("catalog", "usable") & self._context.plan("catalog", "answered")
        if not (count := self._planner.count(is_complete)):
            raise InputError("No row has its label and targets.\nCheck source.label, source.target and source.missing.")
        return self._planner.hold(counting(count)) if count == len(is_complete) else self._planner.nonzero(is_complete)
