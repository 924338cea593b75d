"""How a new version differs from the last: drift in the data, and what would spoil a model that was trained on it.

Examples that have moved from train to a held-out subset spoil a comparison of models. A class, a code or a column with
another number breaks the model itself.
"""

import numpy as np

from batchloom.core.change import Arrivals, Change, Moved, Numbering, class_counts
from batchloom.core.settings import HELD_OUT, Pipeline
from batchloom.core.settings.comparing import KEEPING_NUMBERS, KEEPING_SUBSETS, changed_settings
from batchloom.core.settings.derived import fit_from, holdout_by
from batchloom.core.wording import counted, listed, quoted
from batchloom.plans.matching import NEW, earlier_places
from batchloom.plans.plan import Plan
from batchloom.storage.codes import differing_codes
from batchloom.storage.folds import folds_of
from batchloom.storage.groups import Facts, Group
from batchloom.tasks.compare.baseline import KNOWN, Baseline, read_columns, row_hashes, rows_in
from batchloom.tasks.compare.new_rows import NewRows
from batchloom.tasks.compare.shifts import Measures, Shifts
from batchloom.tasks.context import Context
from batchloom.tasks.facts import Checked, facts_of

_MOST_NAMED = 3


def compare(context: Context, previous: Group, current: Group) -> Change:
    versions, baseline = (previous.facts, current.facts), Baseline(previous)
    rows_before, rows = (sum(source["rows"] for source in facts["sources"]) for facts in versions)
    counts = [class_counts(facts) for facts in versions]
    present = [[name for name in by_class if by_class[name]] for by_class in counts]
    classes, columns = Numbering.of(present[0], present[1]), Numbering.of(*(facts["features"] for facts in versions))
    return Change(
        baseline.name,
        rows_before,
        rows,
        classes.new,
        classes.lost,
        columns.new,
        columns.lost,
        _moved(Measures.of_train(previous), Measures.of_train(current)),
        _new_rows(context, baseline),
        {name: [counts[0].get(name, 0), counts[1].get(name, 0)] for name in counts[0] | counts[1]},
    )


def _moved(before: Measures, now: Measures) -> list[Moved]:
    if not before.is_like(now):
        return []
    # A sparse column without an entry is all zeros. Any other column must be in both to be compared.
    keys = (np.union1d if now.is_sparse else np.intersect1d)(before.keys, now.keys)
    return Shifts(before.at(keys), now.at(keys)).furthest()


def _new_rows(context: Context, baseline: Baseline) -> Arrivals:
    checked = facts_of(context.entries["check"], Checked) if "check" in context.entries else None
    if checked and checked.new_rows and checked.against == baseline.name:
        return checked.new_rows
    return NewRows(context, baseline).summary()


def moved_examples_warning(context: Context, baseline: Baseline, current: Group) -> str | None:
    previous = baseline.version
    pairs = [(previous, current), *zip(folds_of(previous), folds_of(current), strict=False)]
    if not (_divides(previous.facts) and _divides(current.facts)):
        return None
    if not (cause := _why_rows_moved(context, baseline, pairs)):
        return None
    earlier = _earlier_rows(context, baseline)
    planner, count = context.planner.for_at_least(max(len(earlier), baseline.source_rows)), baseline.source_rows
    if not planner.count(~earlier.equals(NEW)):
        found = "Examples may have moved between train, validation and test"
    elif moved := max(
        planner.count(rows_in(planner, now, HELD_OUT, count, earlier) & rows_in(planner, before, ["train"], count))
        for before, now in pairs
    ):
        found = f"{counted(moved, 'train example is', 'train examples are')} now held out"
    else:
        return None
    return f"{found}, because {cause}. A model trained on the last version may have seen this one's held-out examples."


def _why_rows_moved(context: Context, baseline: Baseline, pairs: list[tuple[Group, Group]]) -> str | None:
    """Why rows may have changed their subsets, or None where every known row has kept its own."""
    pipeline, by = context.pipeline, holdout_by(context.pipeline)
    allowed = KEEPING_NUMBERS if by == "time" else KEEPING_SUBSETS
    if changed := changed_settings(baseline.version.facts["pipeline"], pipeline, allowed):
        return f"{listed(changed)} changed"
    if by == "time":
        is_later = all(_holds_out_later(before.facts, now.facts) for before, now in pairs)
        return None if is_later else "the cut in time comes earlier"
    if pipeline.fit and not fit_from(pipeline):
        return "fit.from = false deals them anew"
    if f"{KNOWN}/parts" not in baseline.version:
        return "the last version does not record its rows"
    is_by_values = by != "series" and not pipeline.source.id
    if is_by_values and read_columns(context) != set(baseline.recorded["columns"]):
        return "the source has other columns, and no source.id to know its rows by"
    return None


def _earlier_rows(context: Context, baseline: Baseline) -> Plan:
    """For each source row, its number in the last version. Other settings may give the same row another hash."""
    by_file = baseline.rows_by_file(context)
    are_all_found = not context.planner.count(by_file.equals(NEW))
    if are_all_found or context.rows_are_steps or (before := baseline.hashes(context.planner)) is None:
        return by_file
    by_hash = earlier_places(context.planner.for_at_least(len(before)), before, row_hashes(context))
    return context.planner.keep((~by_file.equals(NEW)).map(np.where, by_file, by_hash))


def _divides(version: Facts) -> bool:
    """Whether a version cuts held-out subsets from its source, as opposed to having none or reading them from files."""
    cuts = (version["pipeline"].get("holdout", {}).get(key) for key in (*HELD_OUT, "folds"))
    return any(cut and not (isinstance(cut, dict) and "path" in cut) for cut in cuts)


def _holds_out_later(previous: Facts, current: Facts) -> bool:
    """Whether all that is held out follows the last version's train. Then no other change can leak a train row."""
    before, now = previous.get("time_line"), current["time_line"]
    if not (before and now) or not before["unit"] == now["unit"] != "row":
        return False
    last_train = before["subsets"]["train"]["last"]
    return all(now["subsets"][name]["first"] > last_train for name in HELD_OUT if name in now["subsets"])


def renumbering_warning(pipeline: Pipeline, previous: Group, current: Group) -> str | None:
    before, now = _numbered(previous.facts), _numbered(current.facts)
    numberings = {what: Numbering.of(before.get(what), names) for what, names in now.items()}
    numberings |= {
        f"codes of {quoted(name)}": numbering for name, numbering in differing_codes(previous, current).items()
    }
    moved = [
        f"{what} ({listed(numbering.moves(), _MOST_NAMED)})"
        for what, numbering in numberings.items()
        if numbering.moved
    ]
    if not moved:
        return None
    fix = "" if pipeline.fit else " [fit] keeps them in place also when settings change."
    return (
        "These have other numbers than in the last version, so a model trained on it would misread this one: "
        f"{listed(moved)}.{fix}"
    )


def _numbered(version: Facts) -> dict[str, list[str] | None]:
    others = {f"columns of {field['name']}": field["names"] for field in version.get("fields", ())}
    return {"classes": version["classes"], "columns": version["features"], **others}
