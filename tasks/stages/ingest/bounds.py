"""Refuse a column of ids as a label or a category at its first block, and not after all is parsed."""

from dataclasses import dataclass

from batchloom.core.limits import MAX_CATEGORIES, MAX_CLASSES, too_many_categories, too_many_classes
from batchloom.core.tables.blocks import Block, Layout
from batchloom.core.tables.names import find_columns
from batchloom.core.tables.vocabulary import MARKERS
from batchloom.tasks.survey import Found


@dataclass(frozen=True)
class ValueBounds:
    label: str | None = None
    categorical: tuple[str, ...] = ()
    """The columns that get a feature for every value."""

    @classmethod
    def of(cls, found: Found, layout: Layout) -> "ValueBounds":
        if found.source.on_missing == "drop" or found.roles:
            return cls()  # the values of the rows that are left out do not count
        named = [str(column) for column in found.source.categorical] if found.subset == "train" else []
        places = [place for place in find_columns(named, layout.categorical) if place is not None]
        return cls(layout.label, tuple(layout.categorical[place] for place in places))

    def check(self, block: Block) -> None:
        if self.label in block.texts and len(block.texts[self.label].values) > MAX_CLASSES + len(MARKERS):
            raise too_many_classes(self.label)
        for name in self.categorical:
            if len(block.texts[name].values) > MAX_CATEGORIES + len(MARKERS):
                raise too_many_categories(name)
