"""A version's change against the one before it."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from batchloom.core.wording import counted, listed, quoted

_MOST_LINES = 3  # of the columns that have shifted in the new rows
_MOST_CLASSES, _MOST_RARE = 5, 4
LEAST_SHIFT = 0.1  # in deviations: less is every night's noise


@dataclass(frozen=True)
class Moved:
    """A column's raw values in the last version's train rows, and now."""

    column: str
    mean_before: float
    mean: float
    std_before: float
    std: float
    shift: float | None
    """How far the mean or the deviation moved, whichever is more. None where there is no deviation to measure by."""

    @property
    def size(self) -> float:
        return math.inf if self.shift is None else self.shift

    def figures(self) -> str:
        return f"mean {_from_to(self.mean_before, self.mean)}, std {_from_to(self.std_before, self.std)}"


@dataclass(frozen=True)
class Arrivals:
    """The rows that the last version lacked, or had with other values."""

    rows: int
    shifted: list[Moved]
    """The few columns that lie furthest from the last version's train rows, in the deviations of those."""
    missing: dict[str, float]
    """The few columns that the new rows lack most often, each with its share of those rows."""
    lost_series: int
    """How many series of the last version's newest time the new rows lack."""
    lost_series_names: list[str]
    """The names of the first few of those series."""

    def lines(self, least_shift: float = 0) -> list[str]:
        lines = [counted(self.rows, "new row")] if self.rows else []
        for each in [each for each in self.shifted if each.size >= least_shift][:_MOST_LINES]:
            how = "is no longer constant" if each.shift is None else f"is off by {rounded(each.shift)} std"
            lines.append(f"In the new rows, {quoted(each.column)} {how}: {each.figures()}")
        if self.missing:
            shares = [f"{quoted(name)} {percent(share)}" for name, share in self.missing.items()]
            lines.append(f"Missing in the new rows: {listed(shares)}")
        if self.lost_series:
            lines.append(f"Series that have stopped: {some_of(self.lost_series_names, self.lost_series)}")
        return lines


@dataclass(frozen=True)
class Change:
    previous: str
    rows_before: int
    rows: int
    new_classes: list[str]
    lost_classes: list[str]
    new_columns: list[str]
    lost_columns: list[str]
    moved: list[Moved]
    """The few that moved most among all the train rows, in the last version's deviations; the furthest first."""
    new_rows: Arrivals
    class_counts: dict[str, list[int]]
    """For each class, its examples before and now."""

    def lines(self, least_shift: float = 0) -> list[str]:
        """The change as lines of plain text, which may hold users' labels and column names."""
        growth = f"{self.rows - self.rows_before:+,}" if self.rows != self.rows_before else "as many"
        lines = [f"Against version {self.previous}: {self.rows:,} rows ({growth})"]
        lines += [f"Class {line}" for line in class_changes(self.class_counts)]
        for heading, names in (
            ("New classes", self.new_classes),
            ("Classes gone", self.lost_classes),
            ("New columns", self.new_columns),
            ("Columns gone", self.lost_columns),
        ):
            if names:
                lines.append(f"{heading}: {some_of(names, len(names))}")
        for each in (each for each in self.moved if each.size >= least_shift):
            how = "is no longer constant" if each.shift is None else f"moved by {rounded(each.shift)} std"
            lines.append(f"{quoted(each.column)} {how}: {each.figures()}")
        return lines + self.new_rows.lines(least_shift)


@dataclass(frozen=True)
class Numbering:
    """How a list of names differs, where a model knows each name by its number."""

    new: list[str]
    lost: list[str]
    moved: dict[str, list[int]]
    """Each moved name's number in the first version, and in the second."""

    @classmethod
    def of(cls, a: Sequence[str] | None, b: Sequence[str] | None, first: int = 0) -> "Numbering":
        old, new = ({name: number for number, name in enumerate(names or (), first)} for names in (a, b))
        return cls(
            [name for name in new if name not in old],
            [name for name in old if name not in new],
            {name: [number, new[name]] for name, number in old.items() if new.get(name, number) != number},
        )

    def __bool__(self) -> bool:
        return bool(self.new or self.lost or self.moved)

    def moves(self) -> list[str]:
        return [f"{quoted(name)} {a} to {b}" for name, (a, b) in self.moved.items()]

    def lines(self) -> Iterator[str]:
        told = {"new": list(map(quoted, self.new)), "lost": list(map(quoted, self.lost)), "moved": self.moves()}
        return (f"{how}: {listed(texts)}" for how, texts in told.items() if texts)


def class_counts(version: Mapping[str, Any]) -> dict[str, int]:
    """Each class's examples in all the subsets before balancing, from a version's attributes."""
    counts = [subset["class_counts"] for subset in version["subsets"].values() if subset["class_counts"]]
    return dict(zip(version["classes"] or (), map(sum, zip(*counts, strict=True)), strict=False))


def rare_classes(counts: Mapping[str, int]) -> list[str]:
    """The largest few classes with under a tenth of the examples, and under a fifth of the largest class's."""
    limit = min(sum(counts.values()) / 10, max(counts.values(), default=0) / 5)
    return sorted((name for name in counts if 0 < counts[name] < limit), key=lambda name: -counts[name])[:_MOST_RARE]


def class_changes(counts: Mapping[str, list[int]]) -> list[str]:
    """A line for each of the few classes whose count has changed by the largest factor. New classes get none."""
    totals = [max(1, sum(pair[side] for pair in counts.values())) for side in (0, 1)]
    changed = {name: (a, b) for name, (a, b) in counts.items() if a and a != b}
    most = sorted(changed.items(), key=lambda each: (min(each[1]) + 1) / (max(each[1]) + 1))[:_MOST_CLASSES]
    return [
        f"{quoted(name)}: {a:,} to {b:,} ({b - a:+,}), {percent(a / totals[0])} to {percent(b / totals[1])}"
        for name, (a, b) in most
    ]


def percent(share: float) -> str:
    return f"{rounded(100 * share)}%"


def rounded(number: float) -> str:
    """A number to three digits, without an exponent for a large one."""
    return f"{number:,.0f}" if 100 <= number < 1e12 else f"{number:.3g}"


def some_of(names: list[str], count: int, most: int = 8) -> str:
    """List a few `names`, which are the first of `count`, and say how many more there are."""
    shown = ", ".join(map(quoted, names[:most]))
    return shown if count <= most else f"{shown} and {count - most:,} more"


def _from_to(before: float, now: float) -> str:
    """Two numbers, with as many digits as it takes to see their difference."""
    digits = next((digits for digits in range(4, 13) if f"{before:.{digits}g}" != f"{now:.{digits}g}"), None)
    return f"{before:.{digits}g} to {now:.{digits}g}" if digits else f"{now:.4g} as before"
