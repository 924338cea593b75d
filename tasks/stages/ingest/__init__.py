"""Parse each source file into the cache once, in parts, so that a new file costs only itself."""

from collections import defaultdict
from collections.abc import Iterator

from batchloom.core.kernels.compiler import COMPILER
from batchloom.core.settings import Source
from batchloom.storage import sources
from batchloom.storage.cache.origins import Origins
from batchloom.storage.cache.parsed import ParsedInput
from batchloom.storage.groups import Group, digest
from batchloom.storage.sources.reader import Input, KnownPart, Scan
from batchloom.tasks.context import Context, Setup
from batchloom.tasks.estimate import Estimate
from batchloom.tasks.source.survey import PARSED, Surveyed, as_surveyed, key_of
from batchloom.tasks.stage import FileStage
from batchloom.tasks.stages.ingest.parsing import (
    Bundle,
    PartOfFile,
    bounded_label,
    parse_all,
    scan_file,
)
from batchloom.tasks.stages.ingest.volume import check_parsing, counted_volume, estimated_volume, file_bytes
from batchloom.tasks.table.parsed_files import (
    bundle_folder,
    bundles_of,
    find_parsed,
    finish_in,
    in_bundles,
    remarks_of,
)

_BLOCKS_HELD_BY_A_PARSER = 8
_WIDE = 10  # columns of numbers
_BYTES_PER_COLUMN = 7000  # Arrow's, however few the rows


def ingest(context: Context, known: list[ParsedInput | None]) -> list[ParsedInput]:
    cache, sizes, notes = context.cache, context.sizes, context.notes
    new = [each for each, parsed in zip(context.surveyed, known, strict=True) if parsed is None]
    check_parsing(cache.folder, [each.entry(cache) for each in new if each.place == 0], _with_sources(new))
    alone, bundles = [each for each in new if not each.bundle], bundles_of(new)
    scans = context.executor.map("scanning", scan_file, sizes, [each.found for each in alone])
    tasks: list[PartOfFile | Bundle] = list(_parts(context, alone, scans))
    tasks += [Bundle(files, bundle_folder(cache, files)) for files in bundles.values()]
    columns = max((len(scan.layout.columns) for scan in scans), default=0)
    task_bytes = _BLOCKS_HELD_BY_A_PARSER * sizes.block_bytes + _BYTES_PER_COLUMN * columns
    wide = (each.found.input for each, scan in zip(alone, scans, strict=True) if len(scan.layout.numbers) >= _WIDE)
    COMPILER.expect_numbers(sum(file_bytes(input) for input in wide))
    with as_surveyed(alone, cache, context.executor, sizes):
        outcomes = parse_all(context, tasks, task_bytes) if tasks else []
    sources.release_memory()

    groups = (outcome.group for outcome in outcomes)
    single = [
        finish_in(each.entry(cache), each, scan.layout, [next(groups) for _ in scan.parts])
        for each, scan in zip(alone, scans, strict=True)
    ]
    fresh = iter(single), in_bundles(dict(zip(bundles, groups, strict=True)), [each for each in new if each.bundle])
    inputs = [parsed or next(fresh[bool(each.bundle)]) for each, parsed in zip(context.surveyed, known, strict=True)]
    notes.blocks = sum(len(parsed.blocks) for parsed in inputs)
    notes.blocks_reused = notes.blocks - sum(outcome.blocks_built for outcome in outcomes)
    for parsed in inputs:
        notes.remarks += remarks_of(parsed)
        if not parsed.rows:
            context.remark("empty-file", f"{parsed.input.name} has no rows.")
    return inputs


def _parts(context: Context, files: list[Surveyed], scans: list[Scan]) -> Iterator[PartOfFile]:
    """A text file that has grown looks for each part in the entries that earlier runs made of the same path."""
    cache, origins, keys = context.cache, Origins(context.cache, context.store), defaultdict[str, list[str]](list)
    recorded = filter(None, map(origins.read, origins.own_names() if files and not context.forced else ()))
    for origin in sorted(recorded, key=lambda origin: -origin.time):
        for input in origin.inputs:
            keys[input["path"]].append(input["key"])
    for each, scan in zip(files, scans, strict=True):
        found, label = each.found, bounded_label(each.found, scan.layout)
        entries = [cache.entry(PARSED, key) for key in dict.fromkeys(keys[found.input.name]) if key != each.key]
        for at, part in enumerate(scan.parts):
            fingerprint = key_of(found, part.fingerprint, context.sizes) if isinstance(part, KnownPart) else None
            earlier = tuple(entry / at for entry in entries if fingerprint)
            yield PartOfFile(found, part, label, each.entry(cache) / at, fingerprint, earlier)


def _with_sources(surveyed: list[Surveyed]) -> list[tuple[Input, Source]]:
    return [(each.found.input, each.found.source) for each in surveyed]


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
