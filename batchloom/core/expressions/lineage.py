"""Which columns are made from which, as far as the expressions tell."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from batchloom.core.columns.names import column_key
from batchloom.core.expressions.joining import Lookup
from batchloom.core.expressions.replay import Step


def needed_steps(
    steps: Sequence[Step],
    lookups: Mapping[int, Lookup],
    unread: Sequence[set[str]],
    wanted: Collection[str],
    filters: bool,
) -> list[tuple[Step, list[str]]]:
    """The steps that the wanted columns depend on, each with those of its columns that are needed.

    A function always runs, and needs all that comes before it but its `unread` columns, which go by entry.
    """
    needed, found = set(map(column_key, wanted)), []
    spared: set[str] | None = None
    for step in reversed(steps):
        makes = step.makes(lookups)
        needed |= set() if spared is None else set(map(column_key, makes)) - spared
        used = [name for name in makes if column_key(name) in needed]
        if step.entry.call:
            spared = unread[step.position] if spared is None else spared & unread[step.position]
        if used or step.entry.call or (filters and step.entry.where):
            needed = needed - set(map(column_key, makes)) | set(map(column_key, step.reads))
            found.append((step, used))
    return found[::-1]


@dataclass
class Lineage:
    made: dict[str, set[str]] = field(default_factory=dict)
    """For each derived column, the given columns that it is made from. All go by `column_key`."""

    @classmethod
    def of(cls, steps: Sequence[Step]) -> "Lineage":
        origins = cls()
        for step in steps:
            if step.derives and step.expression:
                origins.add(step.derives, step.expression.columns)
        return origins

    def add(self, name: str, reads: Iterable[str]) -> None:
        self.made[column_key(name)] = self._of(reads)

    def sharing(self, columns: Iterable[str], answers: Iterable[str]) -> list[str]:
        """The columns that are an answer, that an answer is made from, or that are made from any of these."""
        of_answers = self._of(answers)
        return [name for name in columns if self._of([name]) & of_answers]

    def _of(self, names: Iterable[str]) -> set[str]:
        return {origin for key in map(column_key, names) for origin in self.made.get(key, {key})}
