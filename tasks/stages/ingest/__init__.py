"""Parse each source file into the cache once, in parts, so that a new file costs only itself."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from batchloom.core.cancellation import stop_if_cancelled
from batchloom.core.columns.blocks import Block as Block
from batchloom.core.limits import MAX_SKIPPED_ROWS
from batchloom.core.settings import Source
from batchloom.storage import sources
from batchloom.storage.cache import find_or_build
from batchloom.storage.cache.fingerprints import check_unchanged
from batchloom.storage.cache.parsed import ParsedInput, facts_of_blocks, store_block
from batchloom.storage.fs.base import Folder
from batchloom.storage.groups import Draft, Facts, Group, digest
from batchloom.storage.sources.reader import Input, Part, Scan
from batchloom.tasks.context import Context, Setup, Sizes
from batchloom.tasks.estimate import Estimate
from batchloom.tasks.stage import FileStage
from batchloom.tasks.stages.ingest.bounds import ValueBounds
from batchloom.tasks.stages.ingest.bundles import obtain_bundle
from batchloom.tasks.stages.ingest.grown import Precedent, Precedents
from batchloom.tasks.stages.ingest.volume import check_parsing, counted_volume, estimated_volume
from batchloom.tasks.survey import PARSED, Found, Surveyed, as_surveyed
from batchloom.tasks.table.parsed_files import (
    bundle_folder,
    bundles_of,
    find_parsed,
    finish_in,
    in_bundles,
    remarks_of,
    too_many_skipped,
)

_BLOCKS_HELD_BY_A_PARSER = 8
_BYTES_PER_COLUMN = 7000  # Arrow's, however few the rows


def ingest(context: Context, known: list[ParsedInput | None]) -> list[ParsedInput]:
    cache, notes = context.cache, context.notes
    new = [each for each, parsed in zip(context.surveyed, known, strict=True) if parsed is None]
    check_parsing(cache.folder, [each.entry(cache) for each in new if each.place == 0], _with_sources(new))
    single, built = _parse_each(context, [each for each in new if not each.bundle])
    bundled, built_in_bundles = _parse_bundles(context, [each for each in new if each.bundle])
    sources.release_memory()
    inputs = [
        parsed or next(bundled if each.bundle else single) for each, parsed in zip(context.surveyed, known, strict=True)
    ]

    notes.blocks = sum(len(parsed.blocks) for parsed in inputs)
    notes.blocks_reused = notes.blocks - built - built_in_bundles
    for parsed in inputs:
        notes.remarks += remarks_of(parsed)
        if not parsed.rows:
            context.remark("empty-file", f"{parsed.input.name} has no rows.")
    return inputs


def _parse_each(context: Context, new: list[Surveyed]) -> tuple[Iterator[ParsedInput], int]:
    """Also the number of blocks that were built."""
    cache, sizes = context.cache, context.sizes
    scans = context.executor.map("scanning", _scan, sizes, [each.found for each in new])
    precedents = Precedents(context, wanted=bool(new) and not context.forced)
    tasks = [
        _Parse(
            part,
            each.found.input,
            each.entry(cache) / position,
            context.forced,
            ValueBounds.of(each.found, scan.layout),
            precedents.of(each, position, part),
        )
        for each, scan in zip(new, scans, strict=True)
        for position, part in enumerate(scan.parts)
    ]
    columns = max((len(scan.layout.columns) for scan in scans), default=0)
    task_bytes = _BLOCKS_HELD_BY_A_PARSER * sizes.block_bytes + _BYTES_PER_COLUMN * columns
    with as_surveyed(new, cache, context.executor, sizes):
        outcomes = context.executor.reduce("parsing", _parse, _joined, sizes, tasks, task_bytes) if tasks else []
    parts, fresh = (outcome.part for outcome in outcomes), []
    for each, scan in zip(new, scans, strict=True):
        fresh.append(finish_in(each.entry(cache), each, scan.layout, [next(parts) for _ in scan.parts]))
    return iter(fresh), sum(outcome.blocks_built for outcome in outcomes)


def _parse_bundles(context: Context, new: list[Surveyed]) -> tuple[Iterator[ParsedInput], int]:
    bundles, sizes = bundles_of(new), context.sizes
    tasks = [(files, bundle_folder(context.cache, files), context.forced) for files in bundles.values()]
    task_bytes = _BLOCKS_HELD_BY_A_PARSER * sizes.block_bytes
    outcomes = context.executor.reduce("parsing", _parse_bundle, _joined, sizes, tasks, task_bytes) if tasks else []
    groups = {key: outcome.part for key, outcome in zip(bundles, outcomes, strict=True)}
    return in_bundles(groups, new), sum(outcome.blocks_built for outcome in outcomes)


def _refine(estimate: Estimate, setup: Setup, _: Group | None) -> None:
    known = find_parsed(setup)
    new = [each for each, parsed in zip(setup.surveyed, known, strict=True) if parsed is None]
    unparsed = estimated_volume(_with_sources(new))
    volume = sum((counted_volume(parsed) for parsed in known if parsed), unparsed)
    estimate.files_to_parse, estimate.rows_estimated = len(new), volume.guessed
    estimate.rows, estimate.values, estimate.sparse = volume.rows, volume.values / max(1, volume.rows), volume.sparse
    estimate.parsed_bytes = volume.parsed_bytes
    estimate.cache_bytes = estimate.moved_bytes = unparsed.parsed_bytes


class _Stage(FileStage):
    def key(self, setup: Setup, keys_read: list[str]) -> str:
        own = super().key(setup, keys_read)
        return digest([own, setup.types.kept]) if setup.types.kept else own

    def cache_keys(self, setup: Setup) -> list[str]:
        return [each.bundle or each.key for each in setup.surveyed]


STAGE = _Stage(
    name=PARSED,
    file_keys=lambda setup: [each.key for each in setup.surveyed],
    find_each=find_parsed,
    compute=ingest,
    refine=_refine,
    needs=lambda estimate, pipeline: None,
)


@dataclass(frozen=True)
class _Outcome:
    part: Group
    blocks_built: int
    skipped: int
    file: str


@dataclass(frozen=True)
class _Parse:
    part: Part
    input: Input
    folder: Folder
    forced: bool
    bounds: ValueBounds
    precedent: Precedent


def _scan(sizes: Sizes, found: Found) -> Scan:
    with _at_rest(found.input):
        return sources.scan(found.input, found.source, sizes.block_bytes)


def _parse(sizes: Sizes, task: _Parse) -> list[_Outcome]:
    draft = Draft(task.folder, sizes.chunk_bytes)
    blocks: list[Facts] = []

    def build() -> Facts:
        if copied := task.precedent.copy_to(draft):
            return copied
        skipped = 0
        with _at_rest(task.input):
            for block in task.part():
                stop_if_cancelled()
                if len(block):
                    task.bounds.check(block)
                    blocks.append(store_block(draft, len(blocks), block))
                    if (skipped := skipped + len(block.skipped)) > MAX_SKIPPED_ROWS:
                        raise too_many_skipped(task.input.name, blocks)
        return facts_of_blocks(blocks) | {"fingerprint": task.precedent.fingerprint}

    part, _ = find_or_build(draft, build, task.forced)
    return [_Outcome(part, len(blocks), sum(len(block["skipped"]) for block in part.facts["blocks"]), task.input.name)]


def _parse_bundle(sizes: Sizes, task: tuple[list[Surveyed], Folder, bool]) -> list[_Outcome]:
    files, folder, forced = task
    part, is_built = obtain_bundle(files, folder, sizes, forced)
    blocks = part.facts["blocks"]
    skipped = [sum(len(block["skipped"]) for block in blocks[start:stop]) for _, start, stop, _ in part.facts["files"]]
    first = next((each for each, count in zip(files, skipped, strict=True) if count), files[0])
    return [_Outcome(part, len(blocks) * is_built, sum(skipped), first.found.input.name)]


def _joined(first: list[_Outcome], second: list[_Outcome]) -> list[_Outcome]:
    """Skipped rows are counted as the parts come in, since each one is listed in memory."""
    outcomes = first + second
    if sum(outcome.skipped for outcome in outcomes) > MAX_SKIPPED_ROWS:
        earliest = next(outcome for outcome in outcomes if outcome.skipped)
        raise too_many_skipped(earliest.file, earliest.part.facts["blocks"])
    return outcomes


def _with_sources(surveyed: list[Surveyed]) -> list[tuple[Input, Source]]:
    return [(each.found.input, each.found.source) for each in surveyed]


@contextmanager
def _at_rest(input: Input) -> Iterator[None]:
    """What was read from a changing file must not be cached under its old hash, nor be called bad input."""
    try:
        yield
    finally:
        for file in input.files:
            check_unchanged(file)
