"""How a column is found by its name."""

import unicodedata
from collections.abc import Sequence


def column_key(name: str) -> str:
    """Names that differ only in spaces, letter case or Unicode form are the same column."""
    return " ".join(unicodedata.normalize("NFKC", name).split()).casefold()


def find_columns(wanted: Sequence[str], names: Sequence[str]) -> list[int | None]:
    """The position of each wanted column among `names`. An exact match comes before a loose one."""
    exact = {name: position for position, name in enumerate(names)}
    loose = {column_key(name): position for position, name in enumerate(names)}
    return [exact[name] if name in exact else loose.get(column_key(name)) for name in wanted]
