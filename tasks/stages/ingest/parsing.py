"""The tasks of `ingest`. Each fills one group of the cache: with a part of a file, or with a bundle of small files."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import NamedTuple

from batchloom.core.cancellation import stop_if_cancelled
from batchloom.core.columns.blocks import Block, Layout
from batchloom.core.columns.vocabulary import MARKERS
from batchloom.core.errors import DamagedError
from batchloom.core.kernels.rows import Rows, to_arrays
from batchloom.core.limits import MAX_CLASSES, MAX_SKIPPED_ROWS, too_many_classes
from batchloom.storage import sources
from batchloom.storage.cache import find_or_build
from batchloom.storage.cache.fingerprints import SourceChangedError, check_unchanged, content_hash
from batchloom.storage.cache.parsed import facts_of_blocks, store_block
from batchloom.storage.fs.base import Folder
from batchloom.storage.groups import Draft, Facts, Group
from batchloom.storage.sources.reader import Input, Part, Scan
from batchloom.tasks.context import Context
from batchloom.tasks.facts import as_json
from batchloom.tasks.source.survey import Found, Sizes, Surveyed
from batchloom.tasks.table.parsed_files import too_many_skipped


class Outcome(NamedTuple):
    group: Group
    blocks_built: int
    file: str
    """The first of its files that has a bad row, if any has."""


@dataclass(frozen=True)
class PartOfFile:
    found: Found
    part: Part
    label: str | None
    """As `bounded_label` gives it."""
    folder: Folder
    fingerprint: str | None
    earlier: tuple[Folder, ...]
    """Where the same part of a text file may lie, parsed before that file grew."""

    def __call__(self, sizes: Sizes, forced: bool) -> Outcome:
        draft, blocks, input = Draft(self.folder, sizes.chunk_bytes), list[Facts](), self.found.input

        def build() -> Facts:
            for folder in self.earlier:
                # Another run may remove it meanwhile.
                with suppress(DamagedError, FileNotFoundError):
                    earlier = Group.open(folder)
                    if earlier.facts.get("fingerprint") == self.fingerprint and earlier.is_sound():
                        draft.copy(earlier)
                        return earlier.facts
            with _at_rest(input):
                _store(self.part(), draft, blocks, input, self.label, sizes)
            return facts_of_blocks(blocks) | {"fingerprint": self.fingerprint}

        return Outcome(find_or_build(draft, build, forced)[0], len(blocks), input.name)


@dataclass(frozen=True)
class Bundle:
    """Its facts are `blocks`, the distinct `layouts`, and `files`: for each its layout, blocks and shared rows."""

    files: list[Surveyed]
    folder: Folder

    def __call__(self, sizes: Sizes, forced: bool) -> Outcome:
        draft, blocks = _FewPacks(self.folder, sizes.chunk_bytes, pack_bytes=sizes.block_bytes), list[Facts]()
        inputs = [each.found.input for each in self.files]

        def build() -> Facts:
            layouts, places = dict[Layout, int](), []
            scans = sources.scan_each(inputs, self.files[0].found.source, sizes.block_bytes)
            for each, input in zip(self.files, inputs, strict=True):
                start = len(blocks)
                with _at_rest(input), _as_hashed(each):
                    scan = next(scans)
                    parsed = (block for part in scan.parts for block in part())
                    _store(parsed, draft, blocks, input, bounded_label(each.found, scan.layout), sizes)
                places.append([layouts.setdefault(scan.layout, len(layouts)), start, len(blocks), scan.shared_rows])
            return facts_of_blocks(blocks) | {"layouts": list(map(as_json, layouts)), "files": places}

        group, _ = find_or_build(draft, build, forced)
        by_file = (group.facts["blocks"][start:stop] for _, start, stop, _ in group.facts["files"])
        first = next((input for input, some in zip(inputs, by_file, strict=True) if _count_skipped(some)), inputs[0])
        return Outcome(group, len(blocks), first.name)


def scan_file(sizes: Sizes, found: Found) -> Scan:
    with _at_rest(found.input):
        return sources.scan(found.input, found.source, sizes.block_bytes)


def bounded_label(found: Found, layout: Layout) -> str | None:
    """The label, unless rows may still be left out. A column of ids is then refused at its first block."""
    return None if found.source.on_missing == "drop" or found.roles else layout.label


def parse_all(context: Context, tasks: list[PartOfFile | Bundle], task_bytes: int) -> list[Outcome]:
    return context.executor.reduce("parsing", _parse, _joined, (context.sizes, context.forced), tasks, task_bytes)[0]


def _parse(shared: tuple[Sizes, bool], task: PartOfFile | Bundle) -> tuple[list[Outcome], int]:
    """Also gives the number of bad rows."""
    return [outcome := task(*shared)], _count_skipped(outcome.group.facts["blocks"])


def _joined(first: tuple[list[Outcome], int], second: tuple[list[Outcome], int]) -> tuple[list[Outcome], int]:
    """Bad rows are counted as the parts come in, since each one is listed in memory."""
    outcomes = first[0] + second[0]
    if (skipped := first[1] + second[1]) > MAX_SKIPPED_ROWS:
        earliest = next(outcome for outcome in outcomes if _count_skipped(outcome.group.facts["blocks"]))
        raise too_many_skipped(earliest.file, earliest.group.facts["blocks"])
    return outcomes, skipped


def _count_skipped(blocks: list[Facts]) -> int:
    return sum(len(block["skipped"]) for block in blocks)


def _store(
    parsed: Iterable[Block], draft: Draft, blocks: list[Facts], input: Input, label: str | None, sizes: Sizes
) -> None:
    """Appends the facts of each block to `blocks`."""
    start = len(blocks)
    for block in filter(len, parsed):
        stop_if_cancelled()
        if label in block.texts and len(block.texts[label].values) > MAX_CLASSES + len(MARKERS):
            raise too_many_classes(label)
        blocks.append(store_block(draft, len(blocks), block, sizes.hashed_row_bytes))
        if block.skipped and _count_skipped(blocks) > MAX_SKIPPED_ROWS:
            raise too_many_skipped(input.name, blocks[start:])


@contextmanager
def _at_rest(input: Input) -> Iterator[None]:
    """What was read from a changing file must not be cached under its old hash, nor be called bad input."""
    try:
        yield
    finally:
        for file in input.files:
            check_unchanged(file)


@contextmanager
def _as_hashed(surveyed: Surveyed) -> Iterator[None]:
    """A small file is hashed again too, since an edit may leave its times as they were."""
    try:
        yield
    finally:
        if content_hash(file := surveyed.found.input.files[0]) != surveyed.hash:
            raise SourceChangedError(file.location)


@dataclass
class _FewPacks(Draft):
    """Blocks wait until they fill a pack, since a file on a disk takes 4 KiB however little it holds."""

    pack_bytes: int = 0
    _waiting: dict[str, Rows] = field(default_factory=dict)
    _waiting_bytes: int = 0
    _packs: int = 0

    def pack(self, number: int, arrays: Mapping[str, Rows]) -> None:
        self._waiting |= arrays
        self._waiting_bytes += sum(values.nbytes for rows in arrays.values() for values in to_arrays(rows))
        if self._waiting_bytes >= self.pack_bytes:
            self._write_waiting()

    def seal(self, facts: Facts) -> Group:
        if self._waiting:
            self._write_waiting()
        return super().seal(facts)

    def _write_waiting(self) -> None:
        super().pack(self._packs, self._waiting)
        self._waiting, self._waiting_bytes, self._packs = {}, 0, self._packs + 1
