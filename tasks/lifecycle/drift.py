"""How a new version differs from the last, so that drift in the data is seen on the night that it comes."""

import numpy as np

from batchloom.core.change import Arrivals, Change, Moved
from batchloom.storage.groups import Facts, Group
from batchloom.tasks.context import Context
from batchloom.tasks.facts import Checked, facts_of
from batchloom.tasks.history.baseline import Baseline
from batchloom.tasks.history.columns import Columns, Shifts
from batchloom.tasks.history.new_rows import NewRows


def compare(context: Context, previous: Group, current: Group) -> Change:
    versions, baseline = (previous.facts, current.facts), Baseline(previous)
    rows_before, rows = (sum(source["rows"] for source in facts["sources"]) for facts in versions)
    return Change(
        baseline.name,
        rows_before,
        rows,
        *_new_and_lost("classes", *versions),
        *_new_and_lost("features", *versions),
        _moved(Columns.of_train(previous), Columns.of_train(current)),
        _new_rows(context, baseline),
    )


def _new_and_lost(key: str, previous: Facts, current: Facts) -> tuple[list[str], list[str]]:
    before, now = dict.fromkeys(previous[key] or ()), dict.fromkeys(current[key] or ())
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
