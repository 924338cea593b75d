"""A version's change against the one before it."""

from dataclasses import dataclass

from batchloom.core.wording import listed, quoted


@dataclass(frozen=True)
class Moved:
    """A column's raw train values, before and now."""

    column: str
    mean_before: float
    mean: float
    std_before: float
    std: float
    shift: float
    """How far the mean or the deviation moved, whichever is more, in the larger of the two deviations."""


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
    """The few that moved most, the furthest first."""

    def lines(self) -> list[str]:
        """As plain text, which holds users' labels and column names."""
        growth = f"{self.rows - self.rows_before:+,}" if self.rows != self.rows_before else "as many"
        lines = [f"Against version {self.previous}: {self.rows:,} rows ({growth})"]
        for heading, names in (
            ("New classes", self.new_classes),
            ("Classes gone", self.lost_classes),
            ("New columns", self.new_columns),
            ("Columns gone", self.lost_columns),
        ):
            if names:
                lines.append(f"{heading}: {listed([quoted(name) for name in names])}")
        return lines + [
            f"{quoted(each.column)} moved by {each.shift:.2g} std: "
            f"mean {_from_to(each.mean_before, each.mean)}, std {_from_to(each.std_before, each.std)}"
            for each in self.moved
        ]


def _from_to(before: float, now: float) -> str:
    """With as many digits as it takes to see the difference."""
    digits = next((digits for digits in range(4, 13) if f"{before:.{digits}g}" != f"{now:.{digits}g}"), None)
    return f"{before:.{digits}g} to {now:.{digits}g}" if digits else f"{now:.4g} as before"
