"""Small files are parsed a bundle at a time, into one entry of the cache. Those that are alike share a block."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field

from batchloom.core.cancellation import stop_if_cancelled
from batchloom.core.columns.blocks import Layout
from batchloom.core.kernels.rows import Rows, to_arrays
from batchloom.core.limits import MAX_SKIPPED_ROWS
from batchloom.storage import sources
from batchloom.storage.cache import find_or_build
from batchloom.storage.cache.fingerprints import SourceChangedError, content_hash
from batchloom.storage.cache.parsed import facts_of_blocks, store_block
from batchloom.storage.fs.base import Folder
from batchloom.storage.groups import Draft, Facts, Group
from batchloom.tasks.facts import as_json
from batchloom.tasks.sizes import Sizes
from batchloom.tasks.stages.ingest.bounds import ValueBounds
from batchloom.tasks.survey import Surveyed
from batchloom.tasks.table.parsed_files import too_many_skipped


def obtain_bundle(files: list[Surveyed], folder: Folder, sizes: Sizes, forced: bool) -> tuple[Group, bool]:
    """Its facts are `blocks`, the distinct `layouts`, and `files`: for each its layout, blocks and shared rows."""
    draft = _FewPacks(folder, sizes.chunk_bytes, pack_bytes=sizes.block_bytes)
    return find_or_build(draft, lambda: _parse(files, draft, sizes), forced)


def _parse(files: list[Surveyed], draft: Draft, sizes: Sizes) -> Facts:
    layouts: dict[Layout, int] = {}
    blocks: list[Facts] = []
    places, skipped = [], 0
    scans = sources.scan_each([each.found.input for each in files], files[0].found.source, sizes.block_bytes)
    for each in files:
        stop_if_cancelled()
        start = len(blocks)
        with _as_hashed(each):
            scan = next(scans)
            bounds = ValueBounds.of(each.found, scan.layout)
            for block in (block for part in scan.parts for block in part() if len(block)):
                bounds.check(block)
                blocks.append(store_block(draft, len(blocks), block))
                if block.skipped and (skipped := skipped + len(block.skipped)) > MAX_SKIPPED_ROWS:
                    raise too_many_skipped(each.found.input.name, blocks[start:])
        places.append([layouts.setdefault(scan.layout, len(layouts)), start, len(blocks), scan.shared_rows])
    return facts_of_blocks(blocks) | {"layouts": list(map(as_json, layouts)), "files": places}


@contextmanager
def _as_hashed(surveyed: Surveyed) -> Iterator[None]:
    """What was read from a changing file must not be cached under its old hash, nor be called bad input."""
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
