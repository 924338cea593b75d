"""The words and numbers that probably stand for a missing value."""

import re
from itertools import chain, repeat

import numpy as np

from batchloom.cli.suggestion.profiles import Profile
from batchloom.cli.suggestion.proposal import Proposal
from batchloom.core.columns.numbers import NO_VALUE
from batchloom.core.kernels.indexing import Values
from batchloom.core.wording import listed, quoted

_SENTINEL = re.compile(r"-?99+(\.9+)?|-[1-9]00+|-32768|32767|65535|-2147483648|2147483647|-?1e\+[23]\d")
_FEWEST_OTHER_VALUES = 5


def propose(proposal: Proposal, measured: list[Profile], named: list[Profile]) -> None:
    """Add markers to `source.missing`. That holds for every column, so one that is a value elsewhere is only offered.

    `measured` are the columns that are read as numbers or dates, and `named` those of classes and ids.
    """
    by_marker: dict[str | float, list[str]] = {}
    for column in measured:
        for marker in chain[str | float](column.words, sentinels(column)):
            by_marker.setdefault(marker, []).append(column.name)
    sure = {}
    for marker, names in by_marker.items():
        if rival := _where_it_is_a_value(marker, [each for each in measured if each.name not in names], named):
            reason = f"{_reason({marker: names})}, but is a value in {quoted(rival)}"
            proposal.hints.append(("missing", [marker], reason))
            if isinstance(marker, str):
                proposal.add("ignore", [name for name in names if name not in proposal.source.get("ignore", ())])
        else:
            sure[marker] = names
    if sure:
        proposal.add("missing", list(sure))
        proposal.reasons["missing"] = _reason(sure)
    spoilt = [column.name for column in measured if column.has_bad_values]
    if spoilt and "on_bad_row" not in proposal.source:
        proposal.source["on_bad_row"] = "skip"
        proposal.reasons["on_bad_row"] = f"a few values of {_names(spoilt)} cannot be read"


def _reason(markers: dict[str | float, list[str]]) -> str:
    with_words = [name for marker, names in markers.items() if isinstance(marker, str) for name in names]
    reasons = [f"there are such words among the values of {_names(with_words)}"] if with_words else []
    numbers = [marker for marker in markers if not isinstance(marker, str)]
    reasons += [f"{number} lies far from all other values of {_names(markers[number])}" for number in numbers]
    return "; ".join(reasons[:4])


def _names(names: list[str]) -> str:
    return listed(list(map(quoted, dict.fromkeys(names))), most=4)


def sentinels(column: Profile) -> list[float]:
    """Round numbers or nines at an end of the range, which no measurement comes near."""
    if not column.holds_numbers:
        return []
    values, counts = np.unique(column.values, return_counts=True)
    found = []
    for is_low in (True, False):
        # A file may have two, such as -9999 for "absent" and -999 for "too low".
        for depth in (2, 1):
            outer, rest = (np.s_[:depth], np.s_[depth:]) if is_low else (np.s_[-depth:], np.s_[:-depth])
            are_apart = map(_stands_apart, values[outer], counts[outer], repeat(values[rest]))
            if len(values[rest]) >= _FEWEST_OTHER_VALUES and all(are_apart):
                found += values[outer].tolist()
                values, counts = values[rest], counts[rest]
                break
    return [int(value) if value % 1 == 0 and abs(value) < 2**53 else value for value in found]


def _stands_apart(value: float, count: int, others: Values) -> bool:
    if not _SENTINEL.fullmatch(f"{value:.12g}") or (count == 1 and "999" not in f"{value:.12g}".replace(".", "")):
        return False
    spread = others[-1] - others[0]
    if value > others[-1]:
        return bool(value - others[-1] > 3 * spread)
    return bool(others[0] - value > spread or value < 0 <= others[0])


def _where_it_is_a_value(marker: str | float, measured: list[Profile], named: list[Profile]) -> str | None:
    if isinstance(marker, str):
        rivals = [column for column in named if marker in column.spellings and not NO_VALUE.fullmatch(marker)]
    else:
        having = [column for column in (*named, *measured) if column.holds_numbers and marker in column.values]
        rivals = [column for column in having if column in named or column.values.min() < marker < column.values.max()]
    return rivals[0].name if rivals else None
