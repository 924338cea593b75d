"""The examples, as the stages so far have left them.

An example's id is its source row, or under [window] the position in the timeline at which it starts.
"""

from functools import cached_property

import numpy as np

from batchloom.core.errors import InputError
from batchloom.core.kernels.indexing import TILE, Index, Mask, Values, ranges, steps
from batchloom.core.settings.derived import first_target
from batchloom.core.wording import listed, quoted
from batchloom.tasks.context import Context

EXAMPLES = ("catalog", "window", "holdout")
"""The stages that say which examples there are, and in which subset."""
PLANS = (*EXAMPLES, "split_by_label", "shuffle", "partition")
"""With those that put the train examples in order, before they are balanced."""


class Examples:
    def __init__(self, context: Context) -> None:
        self._entries = context.entries
        self._catalog = context.catalog
        self._window = context.pipeline.window
        self.classes: list[str] = context.schema.classes or []

    def all(self) -> Index:
        return self._all

    @cached_property
    def _all(self) -> Index:
        if self._window:
            return self._entries["window"].read("starts")
        ids = np.flatnonzero(self._catalog.read("usable") & self._catalog.read("answered"))
        if len(ids) == 0:
            raise InputError("No row has its label and targets.\nCheck source.label, source.target and source.missing.")
        return ids

    def subset(self, name: str) -> Index:
        """In source order."""
        return self._entries["holdout"].read(name) if "holdout" in self._entries else self.all()

    def train_order(self) -> Index:
        return self._entries["shuffle"].read("order") if "shuffle" in self._entries else self.subset("train")

    def shares(self) -> list[Index]:
        """What each worker gets."""
        entry = self._entries.get("balance") or self._entries.get("partition")
        if entry is None:
            return [self.train_order()]
        order = entry.read("order")
        return [order[start:stop] for start, stop in ranges(entry.read("workers"))]

    def train_rows(self) -> Mask:
        """By source row: those that statistics may be fitted on."""
        if "holdout" in self._entries:
            return self._entries["holdout"].read("train_rows")
        usable = self._catalog.read("usable")
        return usable if self._window else usable & self._catalog.read("answered")

    def rows(self, ids: Index) -> Index:
        return self.timeline.take(ids + first_target(self._window)) if self._window else ids

    def last_rows(self, ids: Index) -> Index:
        """Of each window's inputs."""
        assert self._window is not None
        return self.timeline.take(ids + first_target(self._window) - self._window.horizon)

    def labels(self, ids: Index) -> Values:
        return self._label_by_row.take(self.rows(ids))

    def class_counts(self, ids: Index) -> Index:
        counts = np.zeros(len(self.classes), np.int64)
        for start, stop in steps(len(ids), max(TILE, len(counts))):
            counts += np.bincount(self.labels(ids[start:stop]), minlength=len(counts))
        return counts

    def class_names(self, which: Mask) -> str:
        return listed([quoted(self.classes[code]) for code in np.flatnonzero(which)])

    @cached_property
    def timeline(self) -> Index:
        """The source row at each position."""
        return self._entries["window"].read("timeline")

    @cached_property
    def _label_by_row(self) -> Values:
        labels = self._catalog.read("label")
        return labels.astype(np.int8) if len(self.classes) < 128 else labels
