"""JSON records may leave a key out, and so may a whole file. All the files of a source get the same columns."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from batchloom.core.errors import DamagedError
from batchloom.core.settings import Source
from batchloom.storage import sources
from batchloom.storage.cache import FINGERPRINTS, Cache
from batchloom.storage.cache.fingerprints import is_settled
from batchloom.storage.groups import Draft, Group, digest
from batchloom.storage.sources.reader import Input

_seen: dict[str, list[str]] = {}  # a run looks for its files several times


def keys_memo(paths: Sequence[str]) -> str:
    """The cache entry that spares the next run a look into each file."""
    return f"{FINGERPRINTS}/{digest(['keys', *paths])}"


def with_all_keys(inputs: list[Input], source: Source, cache: Cache) -> list[Input]:
    """Give the setting `keys` to each JSON file that lacks some. One that shares none with the first is other data."""
    files = {at: input for at, input in enumerate(inputs) if input.format in ("json", "jsonl")}
    if len(files) < 2 or source.unpivot:
        return inputs
    memo, known, noted = cache.folder / keys_memo(source.path), {}, {}
    with suppress(DamagedError):
        known = dict(Group.open(memo).facts["keys"])
    keys: dict[int, list[str]] = {}
    for at, input in files.items():
        file = input.files[0]
        name = digest([input.name, file.size, file.stamp, source.encoding])
        if (found := known.get(name) or _seen.get(name)) is None:
            found = [] if (head := sources.sample(input, source)) is None else head.column_names
        if is_settled(file):
            noted[name] = _seen[name] = found
        if found and (not keys or set(found) & set(next(iter(keys.values())))):
            keys[at] = found
    if noted != known and not cache.read_only:
        with suppress(FileNotFoundError), memo.locked():  # housekeeping may remove it: it is only a short cut
            Draft(memo).seal({"keys": noted})
    every = dict.fromkeys(key for found in keys.values() for key in found)
    # A null where other files have an object makes no column.
    objects = {key[:end] for key in every for end, letter in enumerate(key) if letter == "."}
    objects -= {key for found in keys.values() for key in objects & set(found) if _has_parts(key, found)}
    wanted = [key for key in every if key not in objects]
    return [
        replace(input, settings=input.settings | {"keys": wanted}) if {*keys.get(at, wanted)} != {*wanted} else input
        for at, input in enumerate(inputs)
    ]


def _has_parts(key: str, keys: list[str]) -> bool:
    return any(other.startswith(f"{key}.") for other in keys)
