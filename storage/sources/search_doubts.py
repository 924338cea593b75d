"""Doubts about a search for files: it has mixed train with test, or has passed over data for its name."""

import os
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress

from batchloom.core.doubts import Remark
from batchloom.core.errors import InputError
from batchloom.core.settings import Source
from batchloom.core.urls import without_secrets
from batchloom.core.wording import quoted
from batchloom.storage.sources.files import stat_file
from batchloom.storage.sources.formats import FORMATS, format_of
from batchloom.storage.sources.reader import Input, Match

_NAMED = re.compile(
    r"(?i:(?P<train>train(ing)?|trn)|(?P<validation>valid(ation)?|e?val|dev|holdout)|(?P<test>test(ing)?|tst))"
    r"(?i:_?(?:set|data))?(?![a-z])"
)
_JUDGED_OF_A_KIND = 10
_JUDGED_CELLS = 1000
_NEVER_TABLES = re.compile(r".*(\.(toml|md|rst|py|ipynb|sh|ya?ml|ini|html|pdf|svg|names)|/[A-Z_]+)")
_OTHER_IMAGES = (".heic", ".heif", ".jxl", ".jp2", ".tga", ".exr", ".hdr", ".dcm", ".dng", ".cr2", ".nef", ".psd")


def divided(matches: Iterable[Match]) -> dict[str, list[str]]:
    """The folders or files of each subset, where a search has found some for train and for at least one other.

    The names must start alike, as seg_train and seg_test do, so that latest.csv beside train.csv is no test set.
    """
    by_start: defaultdict[str, defaultdict[str, dict[str, None]]] = defaultdict(lambda: defaultdict(dict))
    for root, location in ((match.root, match.location) for match in matches if match.root):
        for found in _NAMED.finditer(location, len(root)):
            start = location[location.rfind("/", 0, found.start()) + 1 : found.start()]
            path = location[: found.end()] + location[found.end() :].partition("/")[0]
            by_start[re.sub(r"\d", "", start.lower())][str(found.lastgroup)][path] = None
    subsets: defaultdict[str, list[str]] = defaultdict(list)
    for alike in by_start.values():
        for subset, paths in alike.items() if "train" in alike and len(alike) > 1 else ():
            subsets[subset] += paths
    return {subset: subsets[subset] for subset in ("train", "validation", "test") if subset in subsets}


def mixed_subsets(inputs: Sequence[Input]) -> Iterator[Remark]:
    """A doubt if the inputs of the source itself are divided, since its held-out rows would be trained on."""
    matches = (Match(location, root=input.root) for input in inputs for location in input.matches)
    if firsts := {subset: quoted(without_secrets(paths[0])) for subset, paths in divided(matches).items()}:
        train = firsts.pop("train")
        held_out = " and ".join(f"holdout.{subset} = {{ path = {path} }}" for subset, path in firsts.items())
        yield Remark(
            "mixed-subsets",
            f"source.path has {' and '.join(firsts.values())} beside {train}, and held-out rows would be trained on. "
            f"Give only the train files as source.path, and set {held_out}.",
        )


def some_of_each_kind(locations: Iterable[str]) -> tuple[str, ...]:
    """The first and the last few locations with each ending, since there may be one beside each data file."""
    by_ending = defaultdict(list)
    for location in dict.fromkeys(locations):
        by_ending[_ending(location)].append(location)
    few = (each for alike in by_ending.values() for each in (*alike[:_JUDGED_OF_A_KIND], *alike[-_JUDGED_OF_A_KIND:]))
    return tuple(dict.fromkeys(few))


def unread_files(first: Input, source: Source, read: Collection[str]) -> Iterator[Remark]:
    """A doubt for each file that was passed over and holds what the first input does. `read` has the run's files."""
    for location in first.passed_over:
        if location not in read and _is_like(location, first, source):
            yield Remark(
                "unread-data",
                f"{without_secrets(location)} holds data too, but a search passes over a file of that name. "
                "Add it to source.path, or name or save it as the others.",
            )


def are_one_table(names: Sequence[str], others: Sequence[str]) -> bool:
    """Whether most columns are the same. Without a header, only their number can tell."""
    if all(map(str.isdigit, others)):
        return len(names) == len(others) > 1
    shared = set(map(str.casefold, names)) & set(map(str.casefold, others))
    return 2 * len(shared) > max(len(names), len(others))


def _is_like(location: str, first: Input, source: Source) -> bool:
    if first.format == "images":
        return _ending(location) in _OTHER_IMAGES or format_of(Match(location)) == "images"
    if not FORMATS[first.format].is_table:
        return _ending(location) == _ending(first.location) not in ("", ".txt")
    if _NEVER_TABLES.fullmatch(without_secrets(location)):
        return False
    with suppress(InputError):
        other = Input(location, format_of(Match(location)), (stat_file(location),))
        form = FORMATS[other.format]
        table = form.reader.sample(other, source, _JUDGED_CELLS) if form.is_table else None
        # One record with the columns for keys describes them, unless the data is such records.
        if table is not None and table.num_rows > (not first.format.startswith("json")):
            read = FORMATS[first.format].reader.sample(first, source, _JUDGED_CELLS)
            names = [name for name in read.column_names if name not in first.settings.get("hive", ())] if read else []
            return are_one_table(names, table.column_names)
    return False


def _ending(location: str) -> str:
    return os.path.splitext(without_secrets(location))[1].lower()
