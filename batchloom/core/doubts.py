"""What a run may have to say of the data. A doubt stops it, a warning is printed, and `accept` lifts either."""

from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

from batchloom.core.errors import InputError
from batchloom.core.wording import quoted

DOUBTS = (
    "absent-class",
    "answer-from-code",
    "blank-line",
    "changing-static",
    "cut-file",
    "early-examples",
    "empty-subset",
    "forward-fill-leak",
    "joined-files",
    "label-as-feature",
    "literal-secret",
    "look-alike-categories",
    "look-alike-classes",
    "lost-rows",
    "many-classes",
    "mix-weights",
    "mixed-offsets",
    "mixed-subsets",
    "mixed-units",
    "na-as-missing",
    "nested-classes",
    "overlapping-files",
    "regular-gaps",
    "rounded-values",
    "serial-dates",
    "shared-rows",
    "shared-series",
    "spelt-numbers",
    "stray-quote",
    "stray-times",
    "twice-balanced",
    "two-digit-years",
    "uncalculated-formulas",
    "unmatched-rows",
    "unread-data",
)
"""A doubt says that something is probably a mistake, though it may be meant."""

WARNINGS = (
    "bad-rows",
    "damage-mended",
    "empty-column",
    "empty-file",
    "gaps",
    "held-version",
    "look-alike-values",
    "missing-values",
    "moved-examples",
    "new-classes",
    "new-columns",
    "not-cleaned",
    "renumbered",
    "repeated-examples",
    "sparse-range",
    "uneven-workers",
    "untrained-class",
)
"""A warning says that the data is right, but something is worth knowing."""


class Remark(NamedTuple):
    """A doubt or a warning. The message has the evidence and the fix."""

    name: str
    message: str

    def after(self, place: str) -> "Remark":
        return Remark(self.name, f"{place}: {self.message}")


class DoubtError(InputError):
    def __init__(self, message: str, doubts: Sequence[Remark] = ()) -> None:
        super().__init__(message)
        self.doubts = tuple(doubts)


_MOST_OF_A_NAME = 3


def warnings_among(remarks: Iterable[Remark], accepted: Collection[str]) -> list[str]:
    return [message for name, message in remarks if name not in DOUBTS and name not in accepted]


def stop_on_doubts(remarks: Iterable[Remark], accepted: Collection[str]) -> None:
    """Raise one error for all the doubts that are not accepted."""
    by_name: dict[str, list[Remark]] = {}
    for remark in dict.fromkeys(remarks):
        assert remark.name in DOUBTS or remark.name in WARNINGS, remark.name
        if remark.name in DOUBTS and remark.name not in accepted:
            by_name.setdefault(remark.name, []).append(remark)
    lines = []
    for name, alike in by_name.items():
        lines += [f"{message} [{name}]" for _, message in alike[:_MOST_OF_A_NAME]]
        if (more := len(alike) - _MOST_OF_A_NAME) > 0:
            lines.append(f"There are {more:,} more like these.")
    if lines:
        line = f"accept = {quoted([*accepted, *by_name])}"
        lines.append(f"If that is meant, write this before the pipeline's first table: {line}")
        raise DoubtError("\n".join(lines), [doubt for alike in by_name.values() for doubt in alike])
