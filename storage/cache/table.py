"""The rows of all the files as one table of named, typed columns. It is all that the stages know of parsed data."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np

from batchloom.core.columns.blocks import Coded
from batchloom.core.columns.kinds import NUMBERS, Kind, Tally, common_kind
from batchloom.core.columns.names import find_columns
from batchloom.core.columns.vocabulary import are_markers
from batchloom.core.kernels.indexing import Values
from batchloom.core.kernels.stretches import Stretch, stretches_of
from batchloom.storage.arrays import Array
from batchloom.storage.cache.matrix import Matrix, MatrixPiece
from batchloom.storage.cache.parsed import ParsedInput, StoredBlock
from batchloom.storage.groups import Facts, Group

Span = tuple[Group, ...]
"""Consecutive rows: the part that `ingest` has parsed, then the columns that each later stage has added to it."""


@dataclass(frozen=True)
class Cells:
    """One column of one block."""

    block: StoredBlock
    name: str
    start: int
    """Its first row in the table."""
    flags_as_digits: bool = False

    def __len__(self) -> int:
        return len(self.block)

    @property
    def rows(self) -> slice:
        return slice(self.start, self.start + len(self.block))

    @property
    def value_count(self) -> int:
        return len(self.block.array(f"{self.block.find('texts', self.name)}/offsets")) - 1

    def values(self) -> Any:
        """The distinct ones, as Arrow strings."""
        import pyarrow.compute as pc

        values = self.block.values(self.name)
        if self.flags_as_digits:
            return pc.replace_substring(pc.replace_substring(values, "true", "1"), "false", "0")
        return values

    def codes(self) -> Values:
        return self.block.codes(self.name).read()

    def read(self) -> Coded:
        """As text, whatever its type."""
        if self.block.find("texts", self.name):
            return Coded(self.codes(), self.values())
        import pyarrow as pa

        from batchloom.core.columns.coding import to_coded
        from batchloom.core.settings import Source

        cells = to_coded(self.exact(), Source())
        return Coded(cells.codes, cells.values.cast(pa.large_string()))

    def exact(self) -> Any:
        return self.block.columns([self.name])[self.name]

    def lacking(self, na_is_a_value: bool) -> Values:
        """The rows without a value."""
        if (path := self.block.find("texts", self.name)) in self.block.facts["unmarked"]:
            return self.codes() < 0
        if not path and (tally := self.block.tally(self.name)) and tally.kind in NUMBERS and not tally.missing:
            return np.zeros(len(self), bool)
        cells = self.read()
        return np.append(are_markers(cells.values, na_is_a_value), True).take(cells.codes)


class Placed(NamedTuple):
    start: int
    block: StoredBlock


@dataclass(frozen=True)
class Table:
    """A column lies in the last group of each span that has it, and each group has blocks of its own lengths."""

    spans: Sequence[Span]
    kept: Mapping[str, Kind] = field(default_factory=dict)
    """The kinds that the source's columns keep from the last version, where their values alone would give others."""
    history: Group | None = None
    """More columns, in blocks that heed no span's ends."""

    @classmethod
    def of(cls, inputs: Iterable[ParsedInput], kept: Mapping[str, Kind] = {}) -> "Table":
        # Inputs that share a part follow each other, and the first of them stands for all.
        firsts = [each for each in inputs if each.rows and (each.numbers is None or 0 in each.numbers)]
        spans = [span for each in firsts for span in zip(each.parts, *filter(None, [each.added]), strict=True)]
        return cls(spans, kept, firsts[0].history if firsts else None)

    def __len__(self) -> int:
        return self.offsets[-1]

    @cached_property
    def offsets(self) -> list[int]:
        """Where the spans start, and where the last one ends."""
        return [0, *accumulate(sum(block["rows"] for block in span[0].facts["blocks"]) for span in self.spans)]

    @cached_property
    def _layers(self) -> list[list[list[Placed]]]:
        """By span: the blocks of each group, the last group first."""
        spans = zip(self.spans, self.offsets, strict=False)
        return [
            [list(_placed(group, start)) for group in reversed(span)]
            for span, start in spans
            if span[0].facts["blocks"]
        ]

    @cached_property
    def _of_history(self) -> list[Placed]:
        return list(_placed(self.history, 0)) if self.history else []

    def blocks(self, has: Callable[[StoredBlock], object] | None = None) -> list[Placed]:
        """End to end, of each span's last group that `has` something, or else of its first."""
        if has and self._of_history and has(self._of_history[0].block):
            return self._of_history
        return [
            each
            for layers in self._layers
            for each in next((layer for layer in layers if not has or has(layer[0].block)), layers[-1])
        ]

    def all_blocks(self) -> list[Placed]:
        return [each for layers in self._layers for layer in reversed(layers) for each in layer] + self._of_history

    def examples(self) -> list[Any]:
        """Each block's array or sparse rows, where the features have no names."""
        return [block.x for _, block in self.blocks(lambda block: 0 not in block.x.shape[1:])]

    def numbers(self, names: Sequence[str], places: Sequence[int] | None = None, width: int | None = None) -> Matrix:
        """These columns side by side, or at these places in rows of some width."""
        wanted = dict(zip(names, range(len(names)) if places is None else places, strict=True))
        pieces, known = [], dict[object, tuple[dict[str, list[Stretch]], dict[str, int]]]()
        made = {name for _, block in self._of_history[:1] for columns in block.matrices.values() for name in columns}
        of_history, of_spans = (
            {name: at for name, at in wanted.items() if (name in made) == is_made} for is_made in (1, 0)
        )
        for left, layers in [(of_history, [self._of_history]), *((of_spans, layer) for layer in self._layers)]:
            for blocks in layers:
                for start, block in blocks if left else ():
                    matrices = block.matrices
                    if (key := (id(left), *matrices, *map(id, matrices.values()))) not in known:
                        known[key] = _stretches(left, matrices, block.part.facts.get("spelt_as_asked", False))
                    found, rest = known[key]
                    pieces += [
                        MatrixPiece(start, block.array(path), tuple(stretches), block.facts["missing"].get(path, []))
                        for path, stretches in found.items()
                    ]
                left = left and rest
            assert not left, left
        return Matrix(pieces, (len(self), len(names) if width is None else width))

    def cells(self, name: str) -> list[Cells]:
        """A column of names or of exact values."""
        blocks = self.blocks(lambda block: block.find("texts", name) or block.find("typed", name))
        # What is a flag in one file is 1 and 0 in a column that has numbers in another.
        has_numbers = self.kind(name) in ("integer", "number")
        return [
            Cells(block, name, start, has_numbers and (block.tally(name) or Tally("")).kind == "flag")
            for start, block in blocks
        ]

    def exact_numbers(self, name: str) -> list[Array]:
        """Each block's array of a column's exact values, in the shape (rows, 1). Empty unless all are plain numbers."""
        found = [(each.block, each.block.find("typed", name) or "") for each in self.cells(name)]
        are_numbers = all(path.startswith("numbers") and not block.find("texts", name) for block, path in found)
        return [block.array(path) for block, path in found] if are_numbers else []

    def times(self, name: str) -> list[Placed]:
        return self.blocks(lambda block: block.find("times", name) is not None)

    def tallies(self, name: str) -> list[Tally]:
        return [tally for _, block in self.blocks(lambda block: block.tally(name)) if (tally := block.tally(name))]

    def kind(self, name: str) -> Kind:
        is_added = any(layer[0].block.tally(name) for layers in self._layers for layer in layers[:-1])
        return self.kept[name] if name in self.kept and not is_added else common_kind(self.tallies(name))

    def skipped(self, inputs: Sequence[ParsedInput]) -> list[Facts]:
        """The bad rows, in order. `inputs`: the table's."""
        ends = np.cumsum([parsed.rows for parsed in inputs])
        found = {}
        for start, block in reversed(self.all_blocks()):
            for row in block.facts["skipped"]:
                number = start + row["position"]
                name = inputs[int(np.searchsorted(ends, number, "right"))].input.name
                file = "/".join(filter(None, [name, row.get("file")]))
                found[number] = {"file": file, "line": row["line"], "row": number, "reason": row["reason"]}
        return [found[number] for number in sorted(found)]


def _placed(group: Group, start: int) -> Iterator[Placed]:
    for number, facts in enumerate(group.facts["blocks"]):
        yield Placed(start, StoredBlock(group, number))
        start += facts["rows"]


def _stretches(
    wanted: dict[str, int], matrices: dict[str, list[str]], is_exact: bool
) -> tuple[dict[str, list[Stretch]], dict[str, int]]:
    """By array, where its wanted columns go. Also the columns that none of the arrays has."""
    held = [(path, at) for path, names in matrices.items() for at in range(len(names))]
    pairs, rest = dict[str, list[tuple[int, int]]](), {}
    names = [name for columns in matrices.values() for name in columns]
    for (name, place), at in zip(wanted.items(), find_columns(list(wanted), names), strict=True):
        if at is None or (is_exact and names[at] != name):
            rest[name] = place
        else:
            pairs.setdefault(held[at][0], []).append((place, held[at][1]))
    return {path: stretches_of(*np.array(moves).T) for path, moves in pairs.items()}, rest
