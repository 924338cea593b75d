"""Whether an example may have changed its subset since the last version, which spoils a comparison of models."""

import operator
from collections.abc import Iterator
from functools import partial

from batchloom.core.kernels.indexing import Index
from batchloom.core.settings import HELD_OUT, TIME_RANGE, Pipeline, Source, Window
from batchloom.core.settings.derived import holdout_by
from batchloom.core.settings.division import Holdout
from batchloom.core.settings.types import Table
from batchloom.core.wording import counted
from batchloom.storage.cache.fingerprints import content_hash
from batchloom.storage.folds import folds_of
from batchloom.storage.groups import Facts, Group
from batchloom.tasks.context import Context
from batchloom.tasks.history.baseline import Baseline
from batchloom.tasks.history.matching import NEW, earlier_rows
from batchloom.tasks.history.row_hashes import row_digest
from batchloom.tasks.plans.ordering import mark, take
from batchloom.tasks.plans.plan import Plan, as_plan, constant, joined
from batchloom.tasks.plans.planner import Planner

# Any other setting that moves an example is found by its effect, and is not named.
_DECIDING: dict[str, tuple[type[Table], tuple[str, ...]]] = {
    "holdout": (Holdout, ("validation", "test", "by", "folds", "stratify")),
    "window": (Window, ("length", "step", "horizon", "target_length", "stride", "max_gap", "sort")),
    "source": (Source, ("label", "target", "time", "series", "missing", "on_missing", "header", "skip_rows", "sheet")),
}
_DECIDING_WHERE_ROWS_ARE_LEFT_OUT = ("features", "ignore", "categorical")


def moved_examples_warning(context: Context, previous: Group, current: Group) -> str | None:
    if not (_divides(previous.facts) and _divides(current.facts)):
        return None
    pairs = [(previous, current), *zip(folds_of(previous), folds_of(current), strict=False)]
    if changed := next(_changed_settings(previous.facts, current.facts), None):
        cause = f"{changed} changed"
    elif (earlier := _rows_kept_in_range(context, previous)) is not None:
        if not (count := max(_newly_held_out(context, *pair, earlier) for pair in pairs)):
            return None
        cause = f"the range of time holds other rows: {_now_held_out(count)}"
    elif not _only_appended(previous.facts, context):
        if all(_holds_out_later_times(before.facts, now.facts) for before, now in pairs):
            return None
        cause = "the source changed other than by rows added at its end"
    elif count := max(_newly_held_out(context, *pair) for pair in pairs):
        stratifies = current.facts["pipeline"]["holdout"].get("stratify") and _by(current.facts) == "series"
        cause = "holdout.stratify divides all the series anew" if stratifies else "the rows are read differently"
        cause += f": {_now_held_out(count)}"
    else:
        return None
    return (
        f"Examples may have moved between train, validation and test since the last version, because {cause}. "
        "A model trained on that version may have seen this one's held-out examples."
    )


def _now_held_out(count: int) -> str:
    return f"{counted(count, 'train example is', 'train examples are')} now held out"


def _rows_kept_in_range(context: Context, previous: Group) -> Plan | None:
    """Each row's number in the last version, where a range is set: old files then come and go by design."""
    if all(getattr(context.pipeline.source, key) is None for key in TIME_RANGE):
        return None
    earlier = earlier_rows(context, Baseline(previous))
    return earlier if context.planner.for_at_least(len(earlier)).count(earlier.having(operator.ne, NEW)) else None


def _divides(version: Facts) -> bool:
    return any(_setting(version, "holdout", key) not in (0, None, "files") for key in (*HELD_OUT, "folds"))


def _changed_settings(previous: Facts, current: Facts) -> Iterator[str]:
    deciding = [(table, key) for table, (_, keys) in _DECIDING.items() for key in keys]
    if any(map(_lost_rows_to_features, (previous, current))):
        deciding += [("source", key) for key in _DECIDING_WHERE_ROWS_ARE_LEFT_OUT]
    changed = [
        (table, key) for table, key in deciding if _setting(previous, table, key) != _setting(current, table, key)
    ]
    # A default of `by` follows other settings, and then they are the cause.
    is_set = any("by" in version["pipeline"]["holdout"] for version in (previous, current))
    yield from (f"{table}.{key}" for table, key in changed if key != "by" or is_set or len(changed) == 1)
    if _by(current) != "time" and previous["pipeline"]["seed"] != current["pipeline"]["seed"]:
        yield "the seed"


def _lost_rows_to_features(version: Facts) -> bool:
    return bool(version["skipped"] or (version["missing"] and version["pipeline"]["source"]["on_missing"] == "drop"))


def _setting(version: Facts, table: str, key: str) -> object:
    """As it took effect. A version by an earlier release lacks the settings that came later."""
    if key == "by":
        return _by(version)
    if table not in version["pipeline"]:
        return None
    value = version["pipeline"][table].get(key, _DECIDING[table][0].model_fields[key].default)
    return "files" if isinstance(value, dict) and "path" in value else value


def _by(version: Facts) -> str:
    tables = version["pipeline"]
    holdout = {key: value for key, value in tables["holdout"].items() if key in Holdout.model_fields}
    source = {key: tables["source"][key] for key in ("label", "series", "time") if key in tables["source"]}
    return holdout_by(Pipeline(holdout=holdout, source=source, window={"length": 1} if "window" in tables else None))


def _holds_out_later_times(previous: Facts, current: Facts) -> bool:
    """Then it does not matter what else has changed, as when old files are deleted."""
    before, now = previous.get("time_line"), current["time_line"]
    if _by(current) != "time" or not (before and now) or not before["unit"] == now["unit"] != "row":
        return False
    last_train = before["subsets"]["train"]["last"]
    return all(now["subsets"][name]["first"] > last_train for name in HELD_OUT if name in now["subsets"])


def _only_appended(previous: Facts, context: Context) -> bool:
    sources = [source for source in previous["sources"] if source["subset"] == "train"]
    now = [parsed for parsed in context.files if parsed.subset == "train"]
    if len(now) >= len(sources):
        is_same = [(old["hash"], old["rows"]) == (new.hash, new.rows) for old, new in zip(sources, now, strict=False)]
        last, grown = sources[-1], now[len(sources) - 1]
        may_have_grown = all(is_same[:-1]) and last["hash"] != grown.hash
        if all(is_same) or (may_have_grown and last["hash"] == content_hash(grown.input.files[0], last["bytes"])):
            return True
    return previous.get("row_digest") == row_digest(context, sum(source["rows"] for source in sources))


def _newly_held_out(context: Context, previous: Group, current: Group, earlier: Plan | None = None) -> int:
    """The examples that `current` holds out and `previous` trained on.

    `earlier`: each row's number in `previous`, where the two do not number their rows alike.
    """
    count = sum(source["rows"] for source in previous.facts["sources"] if source["subset"] == "train")
    planner = context.planner.for_at_least(max(count, 0 if earlier is None else len(earlier)))
    held_out = _has_rows(planner, current, HELD_OUT, count, earlier)
    is_new = held_out & ~_has_rows(planner, previous, HELD_OUT, count)
    return planner.count(is_new) and planner.count(is_new & _has_rows(planner, previous, ("train",), count))


def _has_rows(
    planner: Planner, version: Group, subsets: tuple[str, ...], below: int, renumbered: Plan | None = None
) -> Plan:
    """For each row up to `below`, whether it is an example of these subsets."""
    known = version.facts["subsets"]
    paths = [
        f"{name}/{worker}/row" for name in subsets if name in known for worker in range(len(known[name]["workers"]))
    ]
    if not paths:
        return constant(below, False)
    rows = joined([as_plan(version.array(path)) for path in paths])
    planner = planner.for_at_least(len(rows))
    if renumbered is not None:
        rows = take(planner, renumbered, planner.make(partial(_between, len(renumbered)), rows))
    return mark(planner, planner.make(partial(_between, below), rows), below)


def _between(below: int, rows: Index) -> Index:
    return rows[(rows >= 0) & (rows < below)]
