"""Parse each source file into the cache once, in parts, so that a new file costs only itself."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace
from functools import partial

from batchloom.core.cancellation import stop_if_cancelled
from batchloom.core.errors import InputError
from batchloom.core.settings import Pipeline, Source
from batchloom.core.settings.derived import held_out_files, source_to_read
from batchloom.core.tables.blocks import Layout
from batchloom.core.urls import without_secrets
from batchloom.storage import sources
from batchloom.storage.cache import Cache, find_or_build
from batchloom.storage.cache.fingerprints import check_unchanged, fingerprint, remembered
from batchloom.storage.cache.parsed import ParsedInput, store_block
from batchloom.storage.fs.base import Folder
from batchloom.storage.groups import Draft, Facts, Group, digest
from batchloom.storage.sources.formats import FORMATS
from batchloom.storage.sources.reader import File, Input, Part, Scan
from batchloom.tasks.context import Notes, Sizes
from batchloom.tasks.runtime.executor import Pool
from batchloom.tasks.stages.ingest.volume import check_parsing

VERSION = 2

_BLOCKS_HELD_BY_A_PARSER = 8
_BYTES_PER_COLUMN = 7000  # Arrow's, however few the rows


@dataclass(frozen=True)
class Found:
    """An input, with the settings that it is read by."""

    input: Input
    subset: str
    source: Source


@dataclass(frozen=True)
class Surveyed:
    """An input that is known by its content."""

    found: Found
    hash: str
    key: str


def find(pipeline: Pipeline) -> list[Found]:
    """The source's inputs, then those of the subsets that come as files of their own."""
    by_subset = {"train": source_to_read(pipeline)}
    for subset, files in held_out_files(pipeline).items():
        by_subset[subset] = by_subset["train"].model_copy(update=files.model_dump(exclude_defaults=True))
    excluded = [str(pipeline.output.path), pipeline.run.cache]
    found = [
        Found(_as_steps(input) if pipeline.window and not source.time else input, subset, source)
        for subset, source in by_subset.items()
        for input in sources.find_inputs(source, excluded)
    ]
    _refuse_shared_files(found)
    return found


def _as_steps(input: Input) -> Input:
    """Where row order is the time, a text file's empty row is a step without values."""
    is_text = "skip_rows" in FORMATS[input.format].keys
    return replace(input, settings={**input.settings, "rows_are_steps": True}) if is_text else input


def survey(pipeline: Pipeline, cache: Cache, pool: Pool, sizes: Sizes) -> list[Surveyed]:
    found = find(pipeline)
    hashes = _remembered(cache, [file for each in found for file in each.input.files])
    new = [file for file, known in hashes.items() if known is None]
    hashes |= zip(new, pool.map("hashing", fingerprint, cache, new), strict=True)
    return [_surveyed(each, hashes, sizes) for each in found]


def was_scanned(found: Found, cache: Cache, sizes: Sizes) -> bool:
    """Whether it has been read as it is now, with these settings. No byte of it is read to tell."""
    hashes = _remembered(cache, found.input.files)
    if None in hashes.values():
        return False
    return Group.find(cache.entry("ingest", _surveyed(found, hashes, sizes).key) / "scan") is not None


def _remembered(cache: Cache, files: Sequence[File]) -> dict[File, str | None]:
    return dict(zip(files, cache.folder.overlapping(partial(remembered, cache), files), strict=True))


def _surveyed(found: Found, hashes: dict[File, str | None], sizes: Sizes) -> Surveyed:
    own = [str(hashes[file]) for file in found.input.files]
    content = own[0] if len(own) == 1 else f"xxh3-128:{digest(own)}"
    key = digest([VERSION, content, found.input.format, found.input.settings, sizes.block_bytes, sizes.chunk_bytes])
    return Surveyed(found, content, key)


def key_of(surveyed: list[Surveyed]) -> str:
    return digest([(each.found.subset, each.key) for each in surveyed])


def find_parsed(cache: Cache, surveyed: Surveyed) -> ParsedInput | None:
    """The input's cache entry, if all of it is there."""
    folder = cache.entry("ingest", surveyed.key)
    if not (scan := Group.find(folder / "scan")):
        return None
    found = folder.overlapping(Group.find, [folder / number for number in range(scan.facts["parts"])])
    parts = [part for part in found if part]
    return (
        _parsed(surveyed, Layout.from_json(scan.facts["layout"]), parts) if len(parts) == scan.facts["parts"] else None
    )


def ingest(
    surveyed: list[Surveyed], cache: Cache, pool: Pool, sizes: Sizes, forced: bool, notes: Notes
) -> tuple[list[ParsedInput], bool]:
    """Every input parsed, and whether any had to be."""
    known = dict(enumerate(cache.folder.overlapping(lambda one: None if forced else find_parsed(cache, one), surveyed)))
    new = [number for number, parsed in known.items() if parsed is None]
    check_parsing(
        cache.folder,
        [cache.entry("ingest", surveyed[number].key) for number in new],
        [(surveyed[number].found.input, surveyed[number].found.source) for number in new],
    )
    scans = pool.map("scanning", _scan, sizes, [surveyed[number].found for number in new])
    tasks = [
        _Parse(part, surveyed[number].found.input, cache.entry("ingest", surveyed[number].key) / position, forced)
        for number, scan in zip(new, scans, strict=True)
        for position, part in enumerate(scan.parts)
    ]
    columns = max((len(scan.layout.columns) for scan in scans), default=0)
    task_bytes = _BLOCKS_HELD_BY_A_PARSER * sizes.block_bytes + _BYTES_PER_COLUMN * columns
    outcomes = pool.map("parsing", _parse, sizes, tasks, task_bytes)
    sources.release_memory()

    parts = (part for part, _ in outcomes)
    for number, scan in zip(new, scans, strict=True):
        folder = cache.entry("ingest", surveyed[number].key) / "scan"
        with folder.locked():
            Draft(folder).seal({"layout": asdict(scan.layout), "parts": len(scan.parts)})
        known[number] = _parsed(surveyed[number], scan.layout, [next(parts) for _ in scan.parts])

    inputs = [parsed for parsed in known.values() if parsed is not None]
    notes.blocks = sum(len(parsed.blocks) for parsed in inputs)
    notes.blocks_reused = notes.blocks - sum(len(part.facts["blocks"]) for part, built in outcomes if built)
    notes.warnings += [f"{without_secrets(parsed.input.location)} has no rows." for parsed in inputs if not parsed.rows]
    for parsed in inputs:
        own = dict.fromkeys(warning for block in parsed.blocks for warning in block.facts["warnings"])
        notes.warnings += [f"{parsed.input.name}: {warning}" for warning in own]
    return inputs, bool(new)


@dataclass(frozen=True)
class _Parse:
    part: Part
    input: Input
    folder: Folder
    forced: bool


def _scan(sizes: Sizes, found: Found) -> Scan:
    with _at_rest(found.input):
        return sources.scan(found.input, found.source, sizes.block_bytes)


def _parse(sizes: Sizes, task: _Parse) -> tuple[Group, bool]:
    draft = Draft(task.folder, sizes.chunk_bytes)

    def build() -> Facts:
        blocks: list[Facts] = []
        with _at_rest(task.input):
            for block in task.part():
                stop_if_cancelled()
                if len(block):
                    blocks.append(store_block(draft, len(blocks), block))
        return {"blocks": blocks}

    return find_or_build(draft, build, task.forced)


@contextmanager
def _at_rest(input: Input) -> Iterator[None]:
    """What was read from a changing file must not be cached under its old hash, nor be called bad input."""
    try:
        yield
    finally:
        for file in input.files:
            check_unchanged(file)


def _parsed(surveyed: Surveyed, layout: Layout, parts: list[Group]) -> ParsedInput:
    return ParsedInput(surveyed.found.input, surveyed.found.subset, surveyed.hash, layout, tuple(parts))


def _refuse_shared_files(found: list[Found]) -> None:
    users: dict[str, list[Found]] = defaultdict(list)
    for each in found:
        for other in users[each.input.location]:
            if sources.examples_in(other.input, other.source) == sources.examples_in(each.input, each.source):
                raise InputError(
                    f"{each.input.name} is in both the {other.subset} and the {each.subset} files, "
                    "which would leak it.\nNarrow one of the paths."
                )
        users[each.input.location].append(each)
