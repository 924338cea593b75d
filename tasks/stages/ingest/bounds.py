"""Refuse a column of ids as the label at its first block, and not after all is parsed."""

from dataclasses import dataclass

from batchloom.core.columns.blocks import Block, Layout
from batchloom.core.columns.vocabulary import MARKERS
from batchloom.core.limits import MAX_CLASSES, too_many_classes
from batchloom.tasks.survey import Found


@dataclass(frozen=True)
class ValueBounds:
    label: str | None

    @classmethod
    def of(cls, found: Found, layout: Layout) -> "ValueBounds":
        # The values of the rows that are left out do not count.
        return cls(None if found.source.on_missing == "drop" or found.roles else layout.label)

    def check(self, block: Block) -> None:
        if self.label in block.texts and len(block.texts[self.label].values) > MAX_CLASSES + len(MARKERS):
            raise too_many_classes(self.label)
