"""The files of a run: which they are, and the content that each is known by."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial

from batchloom.core.errors import InputError
from batchloom.core.expressions.code import Code
from batchloom.core.secrets import stretched, values_of_variables
from batchloom.core.settings import Pipeline, Source
from batchloom.core.settings.before_entries import OF_READING, joined_source, source_before_entries
from batchloom.core.settings.derived import has_entries, held_out_files, source_to_read
from batchloom.core.settings.preprocess import entry_name
from batchloom.core.urls import is_url, without_secrets
from batchloom.core.wording import nearest, quoted
from batchloom.storage import sources
from batchloom.storage.arrays import CHUNK_BYTES
from batchloom.storage.cache import Cache
from batchloom.storage.cache.fingerprints import (
    SourceChangedError,
    content_hash,
    fingerprint,
    may_change_unseen,
    remembered,
)
from batchloom.storage.fs import open_folder
from batchloom.storage.fs.base import Folder
from batchloom.storage.groups import METADATA, Group, digest
from batchloom.storage.sources.code import read_code
from batchloom.storage.sources.formats import FORMATS
from batchloom.storage.sources.reader import BLOCK_BYTES, File, Input
from batchloom.tasks.runtime.executor import Executor
from batchloom.tasks.source.json_keys import with_all_keys

PARSED, SCAN = "ingest", "scan"  # the kind of cache entry, and the group in each that lists its parts
PREPROCESSED = "preprocess"

_PARSER_VERSION = 17  # raised when a change of code changes what a file is parsed to
PREPROCESS_VERSION = 11  # raised when it changes what the entries make of a file, or of a joined table

_SMALL_FILE_BYTES = 64 << 10
_FEWEST_FILES_TO_BUNDLE = 200
_USUAL_BUNDLE = 64
_LARGEST_BUNDLE = 4 * _USUAL_BUNDLE


@dataclass(frozen=True)
class Sizes:
    """How data is cut. None of it follows from the memory budget, which is why results do not depend on that."""

    block_bytes: int = BLOCK_BYTES
    """The size of a parsed block, and of a tile of the statistics."""
    chunk_bytes: int = CHUNK_BYTES
    fan_out: int = 256
    """The most buckets that one pass of the mover scatters to."""
    hashed_row_bytes: int = 96
    """From this width on the cache keeps a row's hash, which then takes little room and saves the most work."""


@dataclass(frozen=True)
class Found:
    """An input, with the settings that it is read by."""

    input: Input
    subset: str
    source: Source
    roles: Source | None = None
    """Under `[[preprocess]]`, all of `[source]`, as it applies to the columns that the entries leave."""


@dataclass(frozen=True)
class Ingredient:
    """What an entry of `[[preprocess]]` reads besides the rows: a table to join, or the file of a function."""

    position: int
    name: str
    hash: str
    key: str
    files: tuple["Surveyed", ...] = ()
    code: Code | None = None


@dataclass(frozen=True)
class Surveyed:
    """An input that is known by its content."""

    found: Found
    hash: str
    key: str
    ingredients: tuple[Ingredient, ...] = ()
    bundle: str | None = None
    """For one of many small files, the key of the entry that it shares with its neighbours."""
    place: int = 0
    """The file's position among those of its bundle."""

    def entry(self, cache: Cache) -> Folder:
        """The cache entry that keeps the file once it is parsed."""
        return cache.entry(PARSED, self.bundle or self.key)


def find(pipeline: Pipeline, spelt: tuple[str, ...] = (), cache: Cache | None = None) -> list[Found]:
    """The source's inputs, then those of the subsets that come as files of their own."""
    found = []
    roles = source_to_read(pipeline)
    source = source_before_entries(pipeline) if has_entries(pipeline) else roles
    for subset, files in {"train": None, **held_out_files(pipeline)}.items():
        changes = {"spelt": spelt} | (files.model_dump(exclude_defaults=True) if files else {})
        of_subset = roles.model_copy(update=changes) if has_entries(pipeline) else None
        found += _find(pipeline, subset, source.model_copy(update=changes), of_subset)
    if pipeline.window and not pipeline.source.time:
        found = [replace(each, input=_as_steps(each.input)) for each in found]
    # A joined table may lie among the source's files.
    joined = {each.input.location for each in all_joined(pipeline)}
    found = [each for each in found if each.input.location not in joined] or found
    _refuse_shared_files(found)
    cache = cache or Cache(open_folder(pipeline.run.cache), read_only=True)
    inputs = with_all_keys([each.input for each in found], source, cache)
    return [replace(each, input=input) for each, input in zip(found, inputs, strict=True)]


def find_joined(pipeline: Pipeline, position: int) -> list[Found]:
    """The files of the table that an entry joins. Their subset is the entry's name."""
    entry = pipeline.preprocess[position]
    if entry.join is None:
        return []
    try:
        for key in sorted(entry.source.keys() - {*OF_READING, "ignore"}):
            raise InputError(
                f"source.{key} is not a setting of a joined table.\n{nearest(key, ['ignore', *OF_READING])}"
            )
        source = joined_source(pipeline, position)
        return _find(pipeline, entry_name(position), source, source)
    except InputError as error:
        raise InputError(f"{entry_name(position)}: {error}") from None


def _find(pipeline: Pipeline, subset: str, source: Source, roles: Source | None) -> list[Found]:
    inputs = sources.find_inputs(source, [str(pipeline.output.path), pipeline.run.cache])
    for input in inputs if roles else ():
        if FORMATS[input.format].holds_arrays or "columns" not in FORMATS[input.format].keys:
            raise InputError(
                f"[[{'preprocess' if pipeline.preprocess else 'history'}]] needs tables with columns, and the format "
                f"of {input.name} is {quoted(input.format)}.\n"
                "Remove it, or give the rows as CSV, Parquet or a data frame."
            )
    return [Found(input, subset, source, roles) for input in inputs]


def one_file_of_each_subset(pipeline: Pipeline) -> list[File]:
    return list({found.subset: found.input.files[0] for found in find(pipeline)}.values())


def _as_steps(input: Input) -> Input:
    """Keep a text file's empty rows: where the order of the rows is the time, each is a step without values."""
    is_text = "skip_rows" in FORMATS[input.format].keys
    return replace(input, settings={**input.settings, "rows_are_steps": True}) if is_text else input


def survey(
    pipeline: Pipeline, cache: Cache, executor: Executor, sizes: Sizes, spelt: tuple[str, ...]
) -> list[Surveyed]:
    """Find and hash the source's files. `spelt` names the columns to parse as they are written."""
    found = find(pipeline, spelt, cache)
    small = {at: each for at, each in enumerate(found) if _is_small(each)}
    small = small if len(small) >= _FEWEST_FILES_TO_BUNDLE else {}
    others = [each for at, each in enumerate(found) if at not in small]
    single, bundled = iter(_one_by_one(others, cache, executor, sizes)), _bundled(small, sizes)
    joined = all_joined(pipeline)
    hashes = _remembered(cache, [file for each in joined for file in each.input.files])
    # Here, since a joined table may lie beside the pipeline, where no worker can see it.
    hashes |= _hashed(cache, executor.here, [file for file, known in hashes.items() if known is None])
    ingredients = _ingredients(pipeline, joined, hashes, sizes)
    return [replace(next(bundled if at in small else single), ingredients=ingredients) for at in range(len(found))]


def _is_small(found: Found) -> bool:
    file, *others = found.input.files
    return not (others or file.members or is_url(file.location)) and file.size <= _SMALL_FILE_BYTES


def _bundled(small: dict[int, Found], sizes: Sizes) -> Iterator[Surveyed]:
    """Group small files into bundles.

    One ends where a file's key says so, and not at a count, so that a new file changes only its own bundle.
    """
    bundles: list[list[Surveyed]] = []
    has_ended = True
    for at, found in small.items():
        # Such a file is hashed as quickly as a note of its hash would be read.
        each = _surveyed(found, {file: content_hash(file) for file in found.input.files}, sizes)
        before = small.get(at - 1)
        if has_ended or not before or (found.subset, found.input.format) != (before.subset, before.input.format):
            bundles.append([])
        bundles[-1].append(each)
        has_ended = int(each.key, 16) % _USUAL_BUNDLE == 0 or len(bundles[-1]) == _LARGEST_BUNDLE
    for bundle in bundles:
        key = digest([each.key for each in bundle])
        yield from (replace(each, bundle=key, place=place) for place, each in enumerate(bundle))


def _one_by_one(found: list[Found], cache: Cache, executor: Executor, sizes: Sizes) -> list[Surveyed]:
    hashes = _remembered(cache, [file for each in found for file in each.input.files])
    new = [file for file, known in hashes.items() if known is None]
    doubted = [each for each in found if any(map(may_change_unseen, each.input.files))]
    scanned = cache.folder.overlapping(lambda each: is_scanned(_surveyed(each, hashes, sizes), cache), doubted)
    # What will be parsed is hashed, whatever is remembered of it.
    new += [file for each, is_done in zip(doubted, scanned, strict=True) if not is_done for file in each.input.files]
    hashes |= _hashed(cache, executor, new)
    return [_surveyed(each, hashes, sizes) for each in found]


def as_remembered(pipeline: Pipeline, found: Found, cache: Cache, sizes: Sizes) -> Surveyed | None:
    """What `survey` would give for one input, from remembered hashes. None where a file would have to be read."""
    joined = all_joined(pipeline)
    hashes = _remembered(cache, [file for each in (found, *joined) for file in each.input.files])
    if None in hashes.values():
        return None
    return replace(_surveyed(found, hashes, sizes), ingredients=_ingredients(pipeline, joined, hashes, sizes))


def _ingredients(
    pipeline: Pipeline, joined: list[Found], hashes: dict[File, str | None], sizes: Sizes
) -> tuple[Ingredient, ...]:
    ingredients = []
    for at, entry in enumerate(pipeline.preprocess):
        if entry.call:
            code = read_code(entry.call, entry_name(at))
            secrets = list(map(stretched, values_of_variables(entry.args, entry_name(at))))
            content = digest([code.text, code.imports])
            ingredients.append(Ingredient(at, code.file, content, digest([content, code.package, secrets]), code=code))
        elif entry.join:
            files = tuple(_surveyed(each, hashes, sizes) for each in joined if each.subset == entry_name(at))
            how = [entry.on_repeat, entry.as_of and [entry.as_of, pipeline.source.time, pipeline.source.time_format]]
            key = digest([PREPROCESS_VERSION, [each.key for each in files], entry.on, entry.source, *how])
            content = digest([each.hash for each in files])
            ingredients.append(Ingredient(at, without_secrets(entry.join), content, key, files))
    return tuple(ingredients)


def all_joined(pipeline: Pipeline) -> list[Found]:
    return [each for position in range(len(pipeline.preprocess)) for each in find_joined(pipeline, position)]


@contextmanager
def as_surveyed(surveyed: list[Surveyed], cache: Cache, executor: Executor, sizes: Sizes) -> Iterator[None]:
    """Guard a parse: what it made stays in the cache only if the files still have the hashes that name it."""

    def check() -> None:
        doubted = [each for each in surveyed if any(map(may_change_unseen, each.found.input.files))]
        hashes = _hashed(cache, executor, [file for each in doubted for file in each.found.input.files])
        changed = [each for each in doubted if _surveyed(each.found, hashes, sizes).hash != each.hash]
        for entry in (each.entry(cache) for each in changed):
            for part in entry.children():
                (entry / part).remove(METADATA)
        if changed:
            raise SourceChangedError(changed[0].found.input.location)

    try:
        yield
    except InputError:
        check()
        raise
    check()


def is_scanned(file: Surveyed | None, cache: Cache) -> bool:
    """Whether a file has been read as it is now, with these settings."""
    return file is not None and Group.find(file.entry(cache) / SCAN) is not None


def _hashed(cache: Cache, executor: Executor, files: list[File]) -> dict[File, str | None]:
    distinct = list(dict.fromkeys(files))
    return dict(zip(distinct, executor.map("hashing", fingerprint, cache, distinct), strict=True))


def _remembered(cache: Cache, files: Sequence[File]) -> dict[File, str | None]:
    return dict(zip(files, cache.folder.overlapping(partial(remembered, cache), files), strict=True))


def _surveyed(found: Found, hashes: dict[File, str | None], sizes: Sizes) -> Surveyed:
    """An input with its hash and its key. A file whose hash is None gets a key that no entry has."""
    parts = [str(hashes[file]) for file in found.input.files]
    content = parts[0] if len(parts) == 1 else f"xxh3-128:{digest(parts)}"
    return Surveyed(found, content, key_of(found, content, sizes))


def key_of(found: Found, content: str, sizes: Sizes) -> str:
    """The cache key of what a file, or a part of one, is parsed to."""
    input = found.input
    return digest([_PARSER_VERSION, content, input.format, input.settings, sizes.block_bytes, sizes.chunk_bytes])


def _refuse_shared_files(found: list[Found]) -> None:
    users: dict[str, list[Found]] = defaultdict(list)
    for each in found:
        for location in each.input.matches:
            for other in users[location]:
                if sources.examples_in(other.input, other.source) == sources.examples_in(each.input, each.source):
                    raise InputError(
                        f"{without_secrets(location)} is in both the {other.subset} and the {each.subset} files, "
                        "which would leak it.\nNarrow one of the paths."
                    )
            users[location].append(each)
