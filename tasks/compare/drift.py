"""How a new version differs from the last, so that drift in the data is seen on the night that it comes."""

import numpy as np

from batchloom.core.change import Arrivals, Change, Moved, class_counts
from batchloom.storage.groups import Group
from batchloom.tasks.compare.baseline import Baseline
from batchloom.tasks.compare.columns import Columns, Shifts
from batchloom.tasks.compare.new_rows import NewRows
from batchloom.tasks.context import Context
from batchloom.tasks.facts import Checked, facts_of


def compare(context: Context, previous: Group, current: Group) -> Change:
    versions, baseline = (previous.facts, current.facts), Baseline(previous)
    rows_before, rows = (sum(source["rows"] for source in facts["sources"]) for facts in versions)
    counts = [class_counts(facts) for facts in versions]
    return Change(
        baseline.name,
        rows_before,
        rows,
        *_new_and_lost(*([name for name in own if own[name]] for own in counts)),
        *_new_and_lost(*(facts["features"] or [] for facts in versions)),
        _moved(Columns.of_train(previous), Columns.of_train(current)),
        _new_rows(context, baseline),
        {name: [counts[0].get(name, 0), counts[1].get(name, 0)] for name in counts[0] | counts[1]},
    )


def _new_and_lost(previous: list[str], current: list[str]) -> tuple[list[str], list[str]]:
    before, now = dict.fromkeys(previous), dict.fromkeys(current)
    return [name for name in now if name not in before], [name for name in before if name not in now]


def _moved(before: Columns, now: Columns) -> list[Moved]:
    if before.kind != now.kind:
        return []
    # A sparse column without an entry is all zeros. Any other column must be in both to be compared.
    keys = (np.union1d if now.kind.is_sparse else np.intersect1d)(before.keys, now.keys)
    return Shifts(before.at(keys), now.at(keys)).furthest()


def _new_rows(context: Context, baseline: Baseline) -> Arrivals:
    checked = facts_of(context.entries["check"], Checked) if "check" in context.entries else None
    if checked and checked.new_rows and checked.against == baseline.name:
        return checked.new_rows
    return NewRows(context, baseline).summary()
