"""How a column is found by its name."""

import re
import unicodedata
from collections.abc import Collection, Iterable, Sequence
from functools import cache, lru_cache

_LIST_ITEM = re.compile(r"(.*)\[\d+\]", re.DOTALL)


@lru_cache(1 << 16)
def column_key(name: str) -> str:
    """The key that columns are compared by. Names that differ only in spaces, case or Unicode form have the same."""
    return " ".join(unicodedata.normalize("NFKC", name).split()).casefold()


def column_keys(names: Iterable[str]) -> set[str]:
    return set(map(column_key, names))


def find_columns(wanted: Sequence[str], names: Sequence[str]) -> list[int | None]:
    """The position of each wanted column among `names`. An exact match comes before a loose one."""
    exact = {name: position for position, name in enumerate(names)}
    loose = {} if exact.keys() >= set(wanted) else {column_key(name): at for at, name in enumerate(names)}
    return [exact[name] if name in exact else loose.get(column_key(name)) for name in wanted]


def find_column(wanted: str, names: Iterable[str]) -> str | None:
    """A column's name as `names` spell it, or None."""
    if wanted in (names := list(names)):
        return wanted
    return {column_key(name): name for name in names}.get(column_key(wanted))


def list_of(name: str) -> str:
    """The column that an item such as `pixels[3]` belongs to. Any other name stands for itself."""
    item = _LIST_ITEM.fullmatch(name)
    return item[1] if item else name


def matches(pattern: str, name: str) -> bool:
    """Whether a name matches a pattern, in which `*` stands for any text."""
    return _compiled(pattern).fullmatch(column_key(name)) is not None


def keys_for(names: Sequence[str], keys: Collection[str]) -> dict[str, str]:
    """The key of `[columns]` that applies to each name, where one does: the name itself, else the longest pattern."""
    if not keys:
        return {}
    loose = {column_key(key): key for key in keys}
    patterns = sorted((key for key in keys if "*" in key), key=lambda key: (-len(key), key))
    found = {}
    for name in names:
        named = (each if each in keys else loose.get(column_key(each)) for each in (name, list_of(name)))
        if key := next(filter(None, named), None) or next((each for each in patterns if matches(each, name)), None):
            found[name] = key
    return found


@cache
def _compiled(pattern: str) -> re.Pattern[str]:
    return re.compile(".*".join(map(re.escape, column_key(pattern).split("*"))), re.DOTALL)
