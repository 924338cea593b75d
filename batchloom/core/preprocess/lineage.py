"""Which columns are made from which, as far as the expressions tell."""

from collections.abc import Collection, Mapping, Sequence

from batchloom.core.preprocess.joining import Lookup
from batchloom.core.preprocess.replay import Step
from batchloom.core.tables.names import column_key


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
        used = [
            name
            for name in makes
            if column_key(name) in needed or (spared is not None and column_key(name) not in spared)
        ]
        if step.entry.call:
            spared = unread[step.position] if spared is None else spared & unread[step.position]
        if used or step.entry.call or (filters and step.entry.where):
            needed = needed - set(map(column_key, makes)) | set(map(column_key, step.reads))
            found.append((step, used))
    return found[::-1]


def giving_away(steps: Sequence[Step], columns: Sequence[str], answers: Collection[str]) -> list[str]:
    """The columns that an answer is made from, and those that are made from these or from an answer."""
    origins: dict[str, set[str]] = {}

    def origins_of(names: Collection[str]) -> set[str]:
        return {origin for key in map(column_key, names) for origin in origins.get(key, {key})}

    for step in steps:
        if step.derives and step.expression:
            origins[column_key(step.derives)] = origins_of(step.expression.columns)
    of_answers = origins_of(answers)
    return [name for name in columns if name not in answers and origins_of([name]) & of_answers]
