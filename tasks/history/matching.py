"""Which of this run's rows the last version's sources had, and under which number."""

from collections import defaultdict
from collections.abc import Callable, Hashable
from contextlib import suppress

import numpy as np

from batchloom.core.errors import DamagedError
from batchloom.core.kernels.indexing import Index, Values, changes, offsets_of, positions_within, ramps, stable_order
from batchloom.storage.cache.fingerprints import content_hash
from batchloom.storage.cache.parsed import ParsedInput
from batchloom.storage.groups import Facts
from batchloom.tasks.context import Context
from batchloom.tasks.history.baseline import Baseline
from batchloom.tasks.history.row_hashes import row_hashes

NEW = -1

_DISTINCT_SHARE = 0.9  # of the rows, from which on two that are equal are taken for the same one


def earlier_rows(context: Context, baseline: Baseline) -> Index:
    """For each row, its number in the last version, or `NEW`.

    A file is known if it has the same content, or has grown at its end. The rows of any other are compared with those
    of the files that are gone or changed, where the cache still has these. Else they count as new.
    """
    sources, inputs = baseline.version.facts["sources"], context.files
    old_starts, starts = offsets_of([each["rows"] for each in sources]), offsets_of([each.rows for each in inputs])
    earlier, pairs = np.full(starts[-1], NEW, np.int64), _same_files(sources, inputs)
    for new, old in pairs.items():
        count = min(inputs[new].rows, sources[old]["rows"])
        earlier[starts[new] : starts[new] + count] = np.arange(old_starts[old], old_starts[old] + count)

    others = [number for number in range(len(inputs)) if number not in pairs]
    gone = sorted(set(range(len(sources))) - set(pairs.values()))
    if others and gone and (old_blocks := baseline.blocks(context.cache, gone)):
        with suppress(DamagedError):
            before = row_hashes(context, old_blocks)
            now = row_hashes(context, [block for new in others for block in inputs[new].blocks])
            old_rows, rows = (ramps(at[own], np.diff(at)[own]) for at, own in ((old_starts, gone), (starts, others)))
            earlier[rows] = np.append(old_rows, NEW)[same_rows(before, now)]
    return earlier


def same_rows(before: Values, now: Values) -> Index:
    """For each hash of `now`, the position of the same row in `before`, or `NEW`. Each is matched at most once."""
    places, count = np.full(len(now), NEW, np.int64), min(len(before), len(now))
    order = stable_order(before)
    ordered = before[order]
    if np.count_nonzero(changes(ordered)) < _DISTINCT_SHARE * len(before):
        # Rows of few values are equal by chance, so only a common beginning counts.
        common = np.append(before[:count] != now[:count], True).argmax()
        places[:common] = np.arange(common)
        return places
    own_order = stable_order(now)
    wanted = now[own_order]
    repeats = positions_within(np.diff(np.append(np.flatnonzero(changes(wanted)), len(wanted))))
    at = np.searchsorted(ordered, wanted) + repeats
    found = (at < len(ordered)) & (ordered.take(at, mode="clip") == wanted)
    places[own_order[found]] = order[at[found]]
    return places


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
