"""Blocks at rest in the cache. Each is one pack of arrays, and its facts say which column lies where."""

import math
import sys
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from batchloom.core.columns.blocks import ISO, Block, Coded, Layout, Numbers
from batchloom.core.columns.hashes import row_hashes
from batchloom.core.columns.kinds import NUMBERS, TIMES, Tally
from batchloom.core.columns.names import find_columns
from batchloom.core.columns.vocabulary import are_markers
from batchloom.core.kernels.compiler import COMPILER, WORK_PER_TEXT
from batchloom.core.kernels.indexing import Index, Values
from batchloom.core.kernels.narrowing import as_small_integers, packed, unpack
from batchloom.core.kernels.randomness import Keys
from batchloom.core.kernels.rows import Csr, Rows, to_arrays
from batchloom.storage.arrays import Array
from batchloom.storage.groups import CsrArray, Draft, Facts, Group
from batchloom.storage.sources.reader import Input
from batchloom.storage.texts import read_texts, text_arrays

_DATES = np.dtype("M8[us]")


@dataclass(frozen=True)
class PackedDates:
    content: Array
    rows: int

    def read(self, start: int = 0, stop: int | None = None) -> Values:
        return unpack(self.content.read(), np.empty(self.rows, _DATES))[start:stop]


@dataclass(frozen=True)
class StoredBlock:
    part: Group
    number: int

    def __len__(self) -> int:
        return int(self.facts["rows"])

    @property
    def facts(self) -> Facts:
        """What `store_block` gave for it."""
        facts: Facts = self.part.facts["blocks"][self.number]
        return facts

    def __contains__(self, path: str) -> bool:
        return f"{self.number}/{path}" in self.part

    def array(self, path: str) -> Array:
        return self.part.array(f"{self.number}/{path}")

    @property
    def x(self) -> Array | CsrArray:
        return self.part.rows(f"{self.number}/x")

    @property
    def matrices(self) -> dict[str, list[str]]:
        """By its path, the columns of each array of numbers. Blocks with the same columns share these lists."""
        return {path: self.part.facts["names"][at] for path, at in self.facts["numbers"].items()}

    def find(self, table: str, name: str) -> Any:
        """What one of its tables of facts has for a column, however this file spells the name. Else None."""
        known = self.facts[table]
        if name in known or self.part.facts.get("spelt_as_asked"):
            return known.get(name)
        return None if (at := find_columns([name], list(known))[0]) is None else list(known.values())[at]

    def tally(self, name: str) -> Tally | None:
        return (found := self.find("tallies", name)) and Tally(*found)

    def values(self, name: str) -> Any:
        """The distinct values of a column of text, as Arrow strings."""
        return read_texts(self.part, f"{self.number}/{self.find('texts', name)}")

    def codes(self, name: str) -> Array:
        return self.array(f"{self.find('texts', name)}/codes")

    def readings(self, name: str) -> dict[str, "Array | PackedDates"]:
        return {reading: self._values(path) for reading, path in (self.find("times", name) or {}).items()}

    def _values(self, path: str) -> "Array | PackedDates":
        return PackedDates(self.array(path), len(self)) if path.startswith("dates") else self.array(path)

    def columns(self, names: Sequence[str]) -> dict[str, Any]:
        """As Arrow columns with their exact values. Text is a dictionary."""
        from batchloom.core.columns import arrow

        found = {name: self._column(name) for name in names}
        for path, held in self.matrices.items():
            lacking = [name for name in names if found[name] is None]
            if places := {
                name: at for name, at in zip(lacking, find_columns(lacking, held), strict=True) if at is not None
            }:
                rows = self.array(path).read()
                found |= {name: arrow.from_numpy(rows[:, at], np.isnan(rows[:, at])) for name, at in places.items()}
        return found

    def _column(self, name: str) -> Any:
        from batchloom.core.columns import arrow, ipc
        from batchloom.core.columns.coding import as_dictionary
        from batchloom.core.columns.values import TYPES

        if self.find("texts", name):
            return as_dictionary(Coded(self.codes(name).read(), self.values(name)))
        if (path := self.find("typed", name)) is None or (tally := self.tally(name)) is None:
            return None
        stored = self._values(path).read()
        if path.startswith("arrow"):
            return arrow.whole(ipc.from_bytes(stored).column(0))
        stored = stored.reshape(-1)
        if tally.kind in TIMES:
            return arrow.from_numpy(stored.view(np.int64), np.isnat(stored)).cast(TYPES["time"]).cast(TYPES[tally.kind])
        return arrow.from_numpy(stored, np.isnan(stored) if tally.missing else None).cast(TYPES[tally.kind], safe=False)

    def hashes(self) -> Keys:
        """Of each row, or 0 for one that is bad or that a `where` left out, whose values are anything."""
        if "hashes" in self:
            return self.array("hashes").read()
        left_out_by = self.array("left_out_by").read() if "left_out_by" in self else None
        bad = [row["position"] for row in self.facts["skipped"]]
        return _without_left_out(row_hashes(self._in_memory()), bad, left_out_by)

    def _in_memory(self) -> Block:
        """With each column in one of its forms."""
        facts = self.facts
        times = {name: {way: own.read() for way, own in self.readings(name).items()} for name in facts["times"]}
        dated = {name for name in times if times[name]}
        texts = {name: Coded(self.codes(name).read(), self.values(name)) for name in facts["texts"].keys() - dated}
        typed = self.columns(list(facts["typed"].keys() - dated - texts.keys()))
        others = dated | texts.keys() | typed.keys()
        numbers = [
            Numbers(tuple(names), self.array(path).read())
            for path, names in self.matrices.items()
            if set(names) - others
        ]
        return Block(self.x.read(), tuple(numbers), texts, times, typed)

    def lines(self) -> Index:
        return self.array("lines").read() if "lines" in self else self.facts["line"] + np.arange(len(self))


@dataclass(frozen=True)
class ParsedInput:
    input: Input
    subset: str
    hash: str
    layout: Layout
    parts: tuple[Group, ...]
    numbers: range | None = None
    """Its blocks, where it shares one part with other inputs."""
    added: tuple[Group, ...] = ()
    """For each part, the columns that `preprocess` has made for the same rows."""
    shared_rows: int | None = None
    """Its rows, where small files share a block. That block is among the `blocks` of the first file alone."""
    sharers: tuple[tuple[int, str], ...] = ()
    """For that first file: the names of the others, each after the position of its first row."""
    history: Group | None = None
    """The columns that `history` has made, for the rows of all the inputs."""

    @property
    def blocks(self) -> list[StoredBlock]:
        return [
            StoredBlock(part, number)
            for part in self.parts
            for number in (range(len(part.facts["blocks"])) if self.numbers is None else self.numbers)
        ]

    @property
    def rows(self) -> int:
        return sum(map(len, self.blocks)) if self.shared_rows is None else self.shared_rows


def store_block(
    draft: Draft, number: int, block: Block, hashed_row_bytes: float, more: Mapping[str, Values] = {}
) -> Facts:
    """Write a block, and any `more` arrays of its rows, as one pack. Gives its facts, for `facts_of_blocks`.

    Rows of `hashed_row_bytes` or more get their `hashes`.
    """
    arrays: dict[str, Rows] = {"x": block.x, **more}
    numbers: dict[str, Sequence[str]] = {}
    texts, typed, times = dict[str, str](), dict[str, str](), dict[str, dict[str, str]]()

    def put(form: str, values: Values) -> str:
        form = "dates" if values.dtype.kind == "M" else form
        arrays[path := f"{form}{len(arrays)}"] = (
            packed(values.astype(_DATES, copy=False)) if form == "dates" else values
        )
        return path

    for matrix in block.numbers:
        numbers[put("numbers", as_small_integers(matrix.rows))] = matrix.names
    for name, cells in block.texts.items():
        texts[name] = path = f"text{len(arrays)}"
        arrays |= {f"{path}/{part}": values for part, values in _coded_arrays(cells).items()}
    for name, readings in block.times.items():
        times[name] = {reading: put("time", values) for reading, values in readings.items()}
    for name, column in block.typed.items():
        form, values = _at_rest(column, block.tallies[name])
        typed[name] = put(form, values)
        if form == "time" and name not in times:
            times[name] = {ISO: typed[name]}
        elif (
            form == "numbers"
            and not any(name in matrix.names for matrix in block.numbers)
            and not np.isinf(values).any()
        ):
            numbers[typed[name]] = [name]
    facts: Facts = {}
    if origin := block.origin:
        facts = {"line": int(origin.lines[0]), "unit": origin.unit}
        arrays |= {} if origin.lines[-1] - origin.lines[0] == len(block) - 1 else {"lines": origin.lines}
    size = sum(values.nbytes for rows in arrays.values() for values in to_arrays(rows))
    if size >= hashed_row_bytes * len(block):
        # Only here do texts count towards the compiler: at a run's end, too little would be left for it.
        COMPILER.loops(WORK_PER_TEXT * sum(len(cells.values) for cells in block.texts.values()))
        bad = [row.position for row in block.skipped]
        arrays["hashes"] = _without_left_out(row_hashes(block), bad, more.get("left_out_by"))
    draft.pack(number, {f"{number}/{path}": rows for path, rows in arrays.items()})
    measured = {path: _numbers_of(arrays[path]) for path in ("x", *numbers)}
    return facts | {
        "rows": len(block),
        "decimal": block.decimal,
        "has_unsure_points": block.has_unsure_points,
        "numbers": numbers,
        "texts": texts,
        "times": times,
        "typed": typed,
        "tallies": block.tallies,
        "unmarked": [path for name, path in texts.items() if not are_markers(block.texts[name].values, False).any()],
        "missing": {path: found for path, values in measured.items() if (found := _missing(values))},
        "largest": max(map(_largest, measured.values())),
        "remarks": list(block.remarks),
        "skipped": [asdict(row) for row in block.skipped],
        "offsets": block.offsets,
        "has_short_years": block.has_short_years,
        "uses_index_zero": bool(block.uses_index_zero),
    }


def _without_left_out(hashes: Keys, bad: list[int], left_out_by: Values | None) -> Keys:
    hashes[bad] = 0
    return hashes if left_out_by is None else hashes * (left_out_by == 0)


def facts_of_blocks(blocks: Sequence[Facts]) -> Facts:
    """The facts of a group of blocks. They list the names of a matrix's columns once, since those may be thousands."""
    names: dict[tuple[str, ...], int] = {}
    numbered = [
        block
        | {
            "numbers": {
                path: names.setdefault(tuple(columns), len(names)) for path, columns in block["numbers"].items()
            }
        }
        for block in blocks
    ]
    return {"blocks": numbered, "names": list(names)}


def _at_rest(column: Any, tally: Tally) -> tuple[str, Values]:
    """As plain numbers or times where those are exact, each integer as narrow as it can be. Else in Arrow's format."""
    from batchloom.core.columns import ipc
    from batchloom.core.columns.values import EXACT_INTEGERS, to_numpy

    if tally.kind in TIMES:
        return "time", to_numpy(column, np.dtype("M8[us]"))
    if tally.kind in ("float32", "number"):
        return "numbers", to_numpy(column, np.dtype("f4" if tally.kind == "float32" else "f8"))[:, None]
    if tally.kind in NUMBERS:
        whole = to_numpy(column, np.dtype("u8" if tally.kind == "unsigned" else "i8"))
        least, most = int(whole.min(initial=0)), int(whole.max(initial=0))
        narrow = np.min_scalar_type(min(least, -most - 1) if least < 0 else most)
        if not tally.missing:
            return "numbers", whole.astype(whole.dtype if narrow.itemsize == 8 else narrow, copy=False)[:, None]
        if max(-least, most) < EXACT_INTEGERS:
            return "numbers", to_numpy(column, np.result_type(narrow, np.float32))[:, None]
    return "arrow", ipc.to_bytes({"": column})


def _coded_arrays(column: Coded) -> dict[str, Values]:
    arrays = text_arrays(column.values)
    codes = column.codes.astype(np.min_scalar_type(-len(column.values) - 1), copy=False)
    return arrays | {"codes": codes, "offsets": arrays["offsets"].astype(np.min_scalar_type(arrays["offsets"][-1]))}


def _numbers_of(rows: Rows) -> Values:
    """The values as a matrix, which has one column where the rows have no named ones."""
    return rows.data[:, None] if isinstance(rows, Csr) else rows if rows.ndim == 2 else rows.reshape(-1, 1)


def _missing(values: Values) -> list[tuple[int, int]]:
    """The columns that have a NaN, each with their number."""
    if values.dtype.kind != "f" or not np.isnan(values.min(initial=0)):
        return []
    counts = np.count_nonzero(np.isnan(values), axis=0)
    return [(int(column), int(counts[column])) for column in np.flatnonzero(counts)]


def _largest(values: Values) -> float:
    """A bound on the magnitude of numbers that are wider than float32, which a narrower output may round."""
    if not values.size or np.can_cast(values.dtype, np.float32):
        return 0
    ends = (float(reduce.reduce(values, axis=None)) for reduce in (np.fmin, np.fmax))
    return max((min(abs(end), sys.float_info.max) for end in ends if not math.isnan(end)), default=0)
