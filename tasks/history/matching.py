"""Which of this run's rows the last version's sources had, and under which number."""

import operator
from collections import defaultdict
from collections.abc import Callable, Hashable
from contextlib import suppress
from functools import partial

import numpy as np

from batchloom.core.errors import DamagedError
from batchloom.core.kernels.indexing import Index, Values, offsets_of
from batchloom.storage.cache.fingerprints import content_hash
from batchloom.storage.cache.parsed import ParsedInput
from batchloom.storage.cache.table import Table
from batchloom.storage.groups import Facts
from batchloom.tasks.context import Context
from batchloom.tasks.history.baseline import Baseline
from batchloom.tasks.history.row_hashes import row_hashes, stretches_of
from batchloom.tasks.plans.ordering import sort_by_value, spread
from batchloom.tasks.plans.plan import Plan, constant, counting, joined, split
from batchloom.tasks.plans.planner import Planner

NEW = -1

_DISTINCT_SHARE = 0.9  # of the rows, from which on two that are equal are taken for the same one


def earlier_rows(context: Context, baseline: Baseline) -> Plan:
    """For each row, its number in the last version, or `NEW`.

    A file is known if it has the same content, or has grown at its end. The rows of any other are compared with those
    of the files that are gone or changed, where the cache still has these. Else they count as new.
    """
    sources, inputs = baseline.version.facts["sources"], context.files
    old_starts, starts = offsets_of([each["rows"] for each in sources]), offsets_of([each.rows for each in inputs])
    pairs, earlier = _same_files(sources, inputs), [constant(each.rows, np.int64(NEW)) for each in inputs]
    for new, old in pairs.items():
        count = min(inputs[new].rows, sources[old]["rows"])
        earlier[new] = joined([counting(count) + int(old_starts[old]), earlier[new][count:]])

    others = [number for number in range(len(inputs)) if number not in pairs]
    gone = sorted(set(range(len(sources))) - set(pairs.values()))
    gone_rows = [(int(old_starts[old]), int(old_starts[old + 1])) for old in gone]
    if others and gone and (old_stretches := baseline.stretches(context.cache, gone_rows)):
        with suppress(DamagedError):
            planner = context.planner.for_at_least(int(max(old_starts[-1], starts[-1])))
            before = row_hashes(context, planner, old_stretches)
            table, layout = Table.of(inputs), inputs[0].layout
            stretches = [own for new in others for own in stretches_of(table, layout, *starts[new : new + 2].tolist())]
            now = row_hashes(context, planner, stretches)
            old_rows = joined([counting(sources[old]["rows"]) + int(old_starts[old]) for old in gone])
            found = split(same_rows(planner, before, old_rows, now), [inputs[new].rows for new in others])
            for new, own in zip(others, found, strict=True):
                earlier[new] = own
    return joined(earlier)


def same_rows(planner: Planner, before: Plan, numbers: Plan, now: Plan) -> Plan:
    """For each hash of `now`, the number of the same row in `before`, or `NEW`. Each is matched at most once."""
    ordered, in_order = sort_by_value(planner, before, before, numbers)
    if 1 + planner.count(ordered[1:].map(operator.ne, ordered[:-1])) < _DISTINCT_SHARE * len(before):
        # Rows of few values are equal by chance, so only a common beginning counts.
        count = min(len(before), len(now))
        differing = planner.first(before[:count].map(operator.ne, now[:count]))
        common = count if differing is None else differing
        return joined([numbers[:common], constant(len(now) - common, np.int64(NEW))])
    wanted, places = sort_by_value(planner, now, now, counting(len(now)))
    found = wanted.map(partial(_matched, ordered, in_order, wanted), counting(len(now)))
    return spread(planner, places, found, len(now))


def _matched(ordered: Plan, numbers: Plan, all_wanted: Plan, wanted: Values, places: Index) -> Index:
    """Of equal rows, the first is matched with the first, and so on."""
    at = ordered.search(wanted) + places - all_wanted.search(wanted)
    within = at.clip(max=len(ordered) - 1)
    return np.where((at == within) & (ordered.look_up(within) == wanted), numbers.look_up(within), NEW)


def _same_files(sources: list[Facts], inputs: list[ParsedInput]) -> dict[int, int]:
    """For the inputs that begin with all the rows of one of the sources, that source's number."""
    pairs: dict[int, int] = {}

    def pair(old_key: Callable[[Facts], Hashable], key: Callable[[ParsedInput], Hashable]) -> dict[int, int]:
        free, taken = defaultdict(list), set(pairs.values())
        for old in reversed(range(len(sources))):
            if old not in taken:
                free[old_key(sources[old])].append(old)
        keys = {new: key(parsed) for new, parsed in enumerate(inputs) if new not in pairs}
        return {new: free[own].pop() for new, own in keys.items() if free[own]}

    pairs |= pair(lambda old: (old["path"], old["subset"], old["hash"]), lambda p: (p.input.name, p.subset, p.hash))
    # The folders of a partitioned table hold part of its rows' values, so a file that has moved there is another.
    pairs |= pair(lambda old: old["hash"], lambda parsed: "hive" not in parsed.input.settings and parsed.hash)
    at_same_path = pair(lambda old: old["path"], lambda parsed: parsed.input.name)
    return pairs | {new: old for new, old in at_same_path.items() if _has_grown(sources[old], inputs[new])}


def _has_grown(source: Facts, parsed: ParsedInput) -> bool:
    file, *others = parsed.input.files
    return not others and file.size > source["bytes"] and content_hash(file, source["bytes"]) == source["hash"]
