"""What the entries mean for one table: their keys and delays, and whether they would give an answer away."""

from collections.abc import Collection, Sequence
from typing import Any

from batchloom.core.columns.blocks import Layout
from batchloom.core.columns.names import column_key
from batchloom.core.expressions.errors import EntryError
from batchloom.core.expressions.lineage import Origins
from batchloom.core.expressions.replay import Step
from batchloom.core.history.entries import Entry
from batchloom.core.settings.history import History, in_key, length_of
from batchloom.core.wording import quoted


def with_history(steps: Sequence[Step], entries: Sequence[Entry], answers: Collection[str]) -> Origins:
    """What each column is made from. An aggregate holds nothing of the row that gets it, unless it is `current`."""
    origins, predicted = Origins.of(steps), set(map(column_key, answers))
    for entry in entries:
        for each in entry.aggregates:
            for name in each.names:
                origins.add(name, entry.arguments[each.argument].reads if entry.frames[0].current else ())
                origins.made[column_key(name)] |= predicted & {column_key(name)}
        for name, expression in entry.derived.items():
            origins.add(name, expression.columns)
    return origins


def resolve(
    histories: Sequence[History], label_delay: float | str | None, steps: Sequence[Step], layout: Layout
) -> dict[str, Any]:
    """Gives the entries as JSON, each with its key and its delay, and refuses any that would give an answer away.

    `answers`: the columns that tell of their row's label or target. `telling`: by entry, whether it spreads any.
    """
    entries = [Entry.of(*each) for each in enumerate(histories)]
    made = {column_key(name) for entry in entries for name in entry.makes}
    for name in (name for name in (*layout.time, *layout.series_columns) if column_key(name) in made):
        raise EntryError(f"[[history]] makes {quoted(name)}, and needs it as the time or the series.\nRename it.")
    labels = [layout.label] if layout.label else []
    origins = with_history(steps, entries, answers := layout.answers)
    parts_of_answers, carriers = _needed_by(answers, entries), set[str]()
    saved, telling = [], []
    for entry, settings in zip(entries, histories, strict=True):
        delay = settings.delay
        for each in entry.aggregates:
            reads = entry.arguments[each.argument].reads
            found = origins.sharing(reads, answers)
            if found and settings.current and parts_of_answers.isdisjoint(map(column_key, each.names)):
                raise EntryError(
                    f"{entry.place}: {each.names[0]} reads {quoted(found[0])}, and with current = true it would give "
                    "each row's answer away.\nRemove current, or move this aggregate to an entry without it."
                )
            if (found := origins.sharing(reads, labels)) and not settings.current:
                delay = _delay_of_labels(entry, settings, label_delay, found[0])
        for name in origins.sharing(entry.by, answers):
            raise EntryError(f"{entry.place}: by = {quoted(name)} would give each row's answer away.\nRemove it.")
        telling.append(bool(origins.sharing(entry.sweeps, answers) or carriers & set(map(column_key, entry.sweeps))))
        if telling[-1] or carriers & set(map(column_key, entry.reads)):
            carriers |= set(map(column_key, entry.makes))
        by = layout.series_columns if settings.by is None else settings.by
        saved.append(settings.model_copy(update={"by": by, "delay": delay}))
    read = [*(name for step in steps for name in step.reads), *(name for entry in entries for name in entry.reads)]
    of_answers = sorted(set(map(column_key, origins.sharing([*read, *answers], answers))))
    return {"entries": in_key(saved), "answers": of_answers, "telling": telling}


def _needed_by(names: Collection[str], entries: Sequence[Entry]) -> set[str]:
    """These columns, and those that the entries derive them from."""
    needed = set(map(column_key, names))
    for name, expression in reversed([each for entry in entries for each in entry.derived.items()]):
        needed |= set(map(column_key, expression.columns)) if column_key(name) in needed else set()
    return needed


def _delay_of_labels(entry: Entry, settings: History, label_delay: float | str | None, column: str) -> Any:
    if settings.delay is None and label_delay is None:
        raise EntryError(
            f"{entry.place} reads the label, by way of {quoted(column)}, and labels are seldom known at once.\n"
            'Set source.label_delay to how long one takes, as in "7d", or to "0s".'
        )
    for _, _, delay in settings.windows:
        if delay is not None and length_of(delay) < length_of(label_delay):
            raise EntryError(
                f"{entry.place} reads labels after delay = {quoted(delay)}, and they are known only after "
                f"source.label_delay = {quoted(label_delay)}.\nRaise the delay, or remove it."
            )
    return label_delay if settings.delay is None else settings.delay
