"""Parsed blocks at rest in the cache."""

import math
import sys
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any, cast

import numpy as np

from batchloom.core.kernels.indexing import Mask, Values, offsets_of
from batchloom.core.kernels.rows import Csr, Rows, dense
from batchloom.core.kernels.stretches import Stretch, place_columns
from batchloom.core.tables.blocks import Block, Coded, Layout
from batchloom.core.tables.vocabulary import are_markers
from batchloom.storage.arrays import Array
from batchloom.storage.cache.borrowing import Dense, Loan, SideBySide, own_stretches
from batchloom.storage.groups import CsrArray, Draft, Facts, Group
from batchloom.storage.sources.reader import Input
from batchloom.storage.texts import read_texts, text_arrays


@dataclass(frozen=True)
class StoredBlock:
    part: Group
    number: int

    def __len__(self) -> int:
        return int(self.facts["rows"])

    @property
    def facts(self) -> Facts:
        """`rows`, `times` and `dates` (their readings), `kinds`, `remarks`, `skipped` and `uses_index_zero`.

        Where features are borrowed, `pieces` has the stretches of each array that holds some.
        `unmarked` lists the text columns without a value such as `NA`, which may mean "missing".
        """
        facts: Facts = self.part.facts["blocks"][self.number]
        return facts

    @property
    def x(self) -> Dense | CsrArray:
        if not (pieces := self.facts.get("pieces")):
            return self.part.rows(f"{self.number}/x")
        stretches = tuple(tuple(Stretch(*each) for each in own) for own in pieces.values())
        return SideBySide(tuple(map(self.array, pieces)), stretches)

    def numbers(self, name: str) -> Dense:
        """`x`, where it is dense, or `target`."""
        return cast(Dense, self.x) if name == "x" else self.array(name)

    def to_compare(self, start: int = 0, stop: int | None = None) -> Rows:
        """Its features, with zeros for the rows that `where` left out, whose values are nobody's concern."""
        rows = self.x.read(start, stop)
        if "filtered" in self:
            dense(rows)[self.array("filtered").read(start, stop) > 0] = 0
        return rows

    def __contains__(self, name: str) -> bool:
        return f"{self.number}/{name}" in self.part

    def array(self, name: str) -> Array:
        """`target`; `<column>/codes`; and where values are missing, `incomplete` by row and `missing` by column."""
        return self.part.array(f"{self.number}/{name}")

    def values(self, column: str) -> Any:
        """The distinct values of `label`, `series`, `category<i>` or `carried<i>`, as Arrow strings."""
        return read_texts(self.part, f"{self.number}/{column}")

    def time(self, reading: str) -> Values:
        return self.array(f"time{self.facts['times'].index(reading)}").read()


@dataclass(frozen=True)
class ParsedInput:
    input: Input
    subset: str
    hash: str
    layout: Layout
    parts: tuple[Group, ...]
    numbers: range | None = None
    """Its blocks, where it shares one part with other inputs."""

    @property
    def blocks(self) -> list[StoredBlock]:
        return [
            StoredBlock(part, number)
            for part in self.parts
            for number in (range(len(part.facts["blocks"])) if self.numbers is None else self.numbers)
        ]

    @property
    def rows(self) -> int:
        return sum(map(len, self.blocks))


def store_block(
    draft: Draft, number: int, block: Block, more: Mapping[str, Values] = {}, loans: Sequence[Loan] = ()
) -> Facts:
    """As one pack, with any `more` arrays that belong to it. Its `x` lacks the features that the `loans` have."""
    pieces = _pieces(block, loans)
    arrays: dict[str, Rows] = {"x": block.x, **_missing_values(block, loans, more.get("filtered")), **more}
    if block.target is not None:
        own = [block.x.dtype] if "x" in pieces or not loans else []
        arrays["target"] = _as_narrow_as(np.result_type(*own, *(loan.array.dtype for loan in loans)), block.target)
    text_columns = {"label": block.label, "series": block.series}
    text_columns |= {f"category{position}": column for position, column in enumerate(block.categories)}
    text_columns |= {f"carried{position}": column for position, column in enumerate(block.carried)}
    coded = {name: column for name, column in text_columns.items() if column is not None}
    for name, column in coded.items():
        arrays |= {f"{name}/{part}": values for part, values in _coded_arrays(column).items()}
    for column_number, readings in enumerate(block.dates):
        arrays |= {f"date{column_number}-{position}": dates for position, dates in enumerate(readings.values())}
    if block.weight is not None:
        arrays["weight"] = block.weight
    arrays |= {f"time{position}": time for position, time in enumerate(block.times.values())}
    draft.pack(number, {f"{number}/{name}": rows for name, rows in arrays.items()})
    for position, loan in enumerate(loans):
        draft.borrow(f"{number}/borrowed{position}", loan.array)
    return ({"pieces": pieces} if loans else {}) | {
        "rows": len(block),
        "times": list(block.times),
        "dates": [list(readings) for readings in block.dates],
        "kinds": {name: column.kind for name, column in coded.items()},
        "unmarked": [name for name, column in coded.items() if not are_markers(column.values, False).any()],
        "largest": _largest(block, loans),
        "remarks": list(block.remarks),
        "skipped": [asdict(row) for row in block.skipped],
        "has_short_years": block.has_short_years,
        "uses_index_zero": bool(block.uses_index_zero),
    }


def _pieces(block: Block, loans: Sequence[Loan]) -> dict[str, list[Stretch]]:
    """Empty unless features are borrowed."""
    pieces = {f"borrowed{position}": loan.stretches for position, loan in enumerate(loans)}
    if loans and block.x.shape[1]:
        pieces["x"] = own_stretches(loans, block.x.shape[1])
    return pieces


def _as_narrow_as(features: np.dtype[Any], target: Values) -> Values:
    """Past targets become features, and should not widen float32 ones where nothing is lost."""
    if features != np.float32:
        return target
    with np.errstate(over="ignore"):
        narrow = target.astype(np.float32)
    return narrow if np.array_equal(narrow, target, equal_nan=True) else target


def _coded_arrays(column: Coded) -> dict[str, Values]:
    return {
        "codes": column.codes.astype(np.min_scalar_type(-len(column.values) - 1), copy=False),
        **text_arrays(column.values),
    }


def _largest(block: Block, loans: Sequence[Loan]) -> float | None:
    """A bound on the magnitude of numbers that are wider than float32, which a narrower output may round."""
    arrays = [block.x.data if isinstance(block.x, Csr) else block.x, *([] if block.target is None else [block.target])]
    wide = [values for values in arrays if values.size and not np.can_cast(values.dtype, np.float32)]
    ends = [float(reduce.reduce(values, axis=None)) for values in wide for reduce in (np.fmin, np.fmax)]
    ends += [loan.largest for loan in loans]
    return max((min(abs(end), sys.float_info.max) for end in ends if not math.isnan(end)), default=None)


def _missing_values(block: Block, loans: Sequence[Loan], filtered: Values | None) -> dict[str, Values]:
    values = block.x.data if isinstance(block.x, Csr) else block.x
    borrowed = [(loan.scanned.unknown, loan.stretches) for loan in loans if loan.scanned.unknown is not None]
    if not borrowed and not (values.dtype.kind == "f" and np.isnan(values.min(initial=0))):
        return {}
    unknown: Mask = np.isnan(values)
    if loans:
        borrowed.append((unknown, own_stretches(loans, values.shape[1])))
        unknown = np.zeros((len(block), values.shape[1] + sum(loan.width for loan in loans)), bool)
        for own, stretches in borrowed:
            place_columns(own, stretches, unknown)
    if isinstance(block.x, Csr):
        by_row = np.diff(offsets_of(unknown)[block.x.indptr])
        return {"incomplete": by_row > 0, "missing": by_row.sum(keepdims=True)}
    unknown = unknown.reshape(len(block), math.prod(unknown.shape[1:]))
    unknown[[row.position for row in block.skipped]] = False
    if filtered is not None:
        unknown[filtered > 0] = False
    return {"incomplete": unknown.any(axis=1), "missing": unknown.sum(axis=0)}


def skipped_rows(inputs: list[ParsedInput]) -> list[Facts]:
    skipped, start = [], 0
    for parsed in inputs:
        for block in parsed.blocks:
            for row in block.facts["skipped"]:
                file = "/".join(filter(None, [parsed.input.name, row.get("file")]))
                skipped.append(
                    {"file": file, "line": row["line"], "row": start + row["position"], "reason": row["reason"]}
                )
            start += len(block)
    return skipped
