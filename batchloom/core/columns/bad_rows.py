"""Bad rows: where they are, and whether they stop the run or are left out."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from batchloom.core.columns.blocks import Offsets, SkippedRow
from batchloom.core.doubts import Remark
from batchloom.core.errors import InputError
from batchloom.core.kernels.indexing import Index, Mask
from batchloom.core.wording import quoted

_LONGEST_VALUE = 60


class BadRowError(InputError):
    """An error that `on_bad_row = "skip"` would avoid."""

    def __init__(self, message: str, found: dict[int, tuple[str | None, str, str]] | None = None) -> None:
        """`found` has all the bad rows so far, as `Faults` has them."""
        super().__init__(message)
        self.found = found or {}


def shown(value: object, longest: int = _LONGEST_VALUE) -> str:
    """A value from a file, short enough for a message."""
    text = str(value)
    return quoted(text if len(text) <= longest else text[:longest] + "…")


@dataclass
class Faults:
    """The bad rows of one block."""

    file: str
    unit: str
    """What the file is counted in: "line" or "row"."""
    find_numbers: Callable[[], Index]
    """Gives each row's line or row number, from 1. It is only called once a row is bad."""
    has_short_years: bool = False
    """Whether some years have two digits. Only the whole column can tell whether their century is in doubt."""
    offsets: dict[str, Offsets] = field(default_factory=dict)
    found: dict[int, tuple[str | None, str, str]] = field(default_factory=dict)
    remarks: list[Remark] = field(default_factory=list)
    files: dict[int, str] = field(default_factory=dict)
    """Where the rows come from several files, each file is listed by the position of its first row."""

    @classmethod
    def of_rows(cls, file: str, first_row: int, count: int) -> "Faults":
        return cls(file, "row", lambda: np.arange(first_row + 1, first_row + count + 1))

    @cached_property
    def _numbers(self) -> Index:
        return self.find_numbers()

    def add(self, position: int, column: str | None, cause: str, fix: str) -> None:
        """Note a bad row. Only its first fault is told, and `fix` is continued with ", or set source.on_bad_row"."""
        self.found.setdefault(position, (column, cause, fix))

    def add_values(self, bad: Mask, column: str, values: Sequence[object], fault: str, fix: str) -> None:
        for position in np.flatnonzero(bad).tolist():
            if position not in self.found:
                self.add(position, column, f"{shown(values[position])} {fault}", fix)

    def remark(self, name: str, message: str) -> None:
        """Note a doubt or a warning, which is told after the file's name."""
        self.remarks.append(Remark(name, message))

    def mask(self, count: int) -> Mask:
        bad = np.zeros(count, bool)
        bad[list(self.found)] = True
        return bad

    def place(self, position: int, column: str | None = None) -> str:
        file = self.files[max(at for at in self.files if at <= position)] if self.files else self.file
        place = f"{file}, {self.unit} {self._numbers[position]:,}"
        return place if column is None else f"{place}, column {quoted(column)}"

    def settle(self, on_bad_row: str) -> tuple[SkippedRow, ...]:
        """The rows to leave out, or an error for the first of them."""
        if self.found and on_bad_row == "error":
            column, cause, fix = self.found[first := min(self.found)]
            raise BadRowError(
                f'{self.place(first, column)}: {cause}.\n{fix}, or set source.on_bad_row = "skip".', self.found
            )
        return tuple(
            SkippedRow(position, int(self._numbers[position]), f"column {quoted(column)}: {cause}" if column else cause)
            for position, (column, cause, _) in sorted(self.found.items())
        )

    def missing_value(self, position: int, column: str | None) -> InputError:
        return InputError(
            f'{self.place(position, column)}: a value is missing, and source.on_missing is "error".\n'
            'Fill it in, or set source.on_missing to "keep", "drop", "mean" or "forward".'
        )
