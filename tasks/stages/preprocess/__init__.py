"""Join, derive, filter and call, and then give the columns their roles: file by file, from what `ingest` has kept."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from importlib import metadata

from batchloom.core.columns.blocks import Layout
from batchloom.core.doubts import Remark
from batchloom.core.errors import DamagedError
from batchloom.core.settings import Pipeline
from batchloom.core.settings.declared import keyed_part, only_if
from batchloom.core.settings.derived import has_entries, needs_order, ruled_columns, sees_only_the_past, source_to_read
from batchloom.core.wording import quoted
from batchloom.storage.cache.parsed import ParsedInput
from batchloom.storage.cache.table import Table
from batchloom.storage.fs.base import Folder
from batchloom.storage.groups import Group, digest
from batchloom.tasks.context import Context, Setup
from batchloom.tasks.estimate import Estimate
from batchloom.tasks.facts import as_json
from batchloom.tasks.source.survey import PARSED, PREPROCESS_VERSION, PREPROCESSED, Surveyed
from batchloom.tasks.source.types import last_types, typing_key
from batchloom.tasks.stage import FileStage
from batchloom.tasks.table.parsed_files import find_parsed

_VALUE_BYTES = 8
_SETTINGS = (
    "preprocess",
    "history",  # its columns take their roles here, with all the others
    only_if(lambda pipeline: pipeline.history, "source.label_delay", "source.id", "[resample]", "[window]"),
    "source.time",
    "source.time_format",
    "source.features",
    source_to_read,
    needs_order,
    sees_only_the_past,
    ruled_columns,
)


def file_keys(pipeline: Pipeline, files: Sequence[Surveyed], by_entry: bool = False) -> list[str]:
    """Each file's key under these settings.

    With `by_entry`, bundled files get the key of the entry that they share.
    """
    shared = [
        PREPROCESS_VERSION,
        _libraries(),
        keyed_part(pipeline, _SETTINGS),
        [each.key for each in files[0].ingredients],
    ]
    roles = {each.found.subset: each.found.roles or each.found.source for each in files}
    of_subset = {
        subset: digest([shared, source.model_dump(mode="json", exclude_defaults=True, exclude={"path"})])
        for subset, source in roles.items()
    }
    return [digest([of_subset[each.found.subset], (by_entry and each.bundle) or each.key]) for each in files]


@cache
def _libraries() -> list[str]:
    """The versions of DuckDB and Arrow, since another release may evaluate an entry differently."""
    return [metadata.version(name) for name in ("duckdb", "pyarrow")]


def _entry_keys(setup: Setup) -> list[str]:
    return file_keys(setup.pipeline, setup.surveyed, by_entry=True)


def _folders(setup: Setup, files: Sequence[ParsedInput | None]) -> list[list[Folder]]:
    """A folder for each part of each file. The types name it too, since a new file may change them for all."""
    # Until all the files are parsed, a plan expects the types to stay.
    types = setup.types if setup.types.kinds else last_types(setup.pipeline, setup.last)
    kinds = digest([types.kinds, types.zone, types.zones])
    entries = (setup.cache.entry(PREPROCESSED, key) / kinds for key in _entry_keys(setup))
    return [
        [entry / at for at in range(len(each.parts) if each and each.rows else 0)]
        for entry, each in zip(entries, files, strict=True)
    ]


def _find_each(setup: Setup) -> list[ParsedInput | None]:
    return _with_added(setup, find_parsed(setup))


def _with_added(setup: Setup, files: Sequence[ParsedInput | None]) -> list[ParsedInput | None]:
    """The files with the columns that the cache has of this stage, or None for one of which a part is missing."""
    folders = _folders(setup, files)
    distinct = {folder.location: folder for parts in folders for folder in parts}
    groups = dict(zip(distinct, setup.cache.folder.overlapping(Group.find, distinct.values()), strict=True))
    names = {layout: digest(as_json(layout)) for layout in {parsed.layout for parsed in files if parsed}}
    found: list[ParsedInput | None] = []
    for parsed, parts in zip(files, folders, strict=True):
        added = tuple(filter(None, (groups[folder.location] for folder in parts)))
        layout = Layout.from_json(added[0].facts["layouts"][names[parsed.layout]]) if parsed and added else Layout()
        found.append(replace(parsed, layout=layout, added=added) if parsed and len(added) == len(parts) else None)
    return found


def preprocess(context: Context, known: list[ParsedInput | None]) -> list[ParsedInput]:
    built = 0
    if None in known:
        # Imported here since it brings in Arrow, which an unchanged run does without.
        from batchloom.tasks.stages.preprocess.files import compute

        files = _all_there(context, find_parsed(context), PARSED)
        folders = zip(_folders(context, files), known, strict=True)
        built = compute(context, [[] if is_done else parts for parts, is_done in folders if parts])
        known = _with_added(context, files)
    inputs = _all_there(context, known, PREPROCESSED)
    parts = {id(part): part for parsed in inputs for part in parsed.added}.values()
    context.notes.blocks = sum(len(part.facts["blocks"]) for part in parts)
    context.notes.blocks_reused = context.notes.blocks - built
    for each in context.surveyed[0].ingredients:
        if each.files and (lookup := Group.find(context.cache.entry(PREPROCESSED, each.key))):
            context.notes.remarks += [Remark(*remark).after(each.name) for remark in lookup.facts["remarks"]]
    found = (Remark(*remark) for part in parts for block in part.facts["blocks"] for remark in block["remarks"])
    context.notes.remarks += [remark.after("Once preprocessed") for remark in dict.fromkeys(found)]
    if first := next((parsed for parsed in inputs if parsed.rows), None):
        _doubt_answers_from_code(context, first)
    return inputs


def _all_there(setup: Setup, files: list[ParsedInput | None], kind: str) -> list[ParsedInput]:
    if None in files:
        raise DamagedError(str(setup.cache.folder / kind), "lacks an entry that was there a moment ago")
    return [each for each in files if each]


def _doubt_answers_from_code(context: Context, parsed: ParsedInput) -> None:
    """Doubt an answer that a function makes. Its inputs cannot be seen, so they may still be features."""
    pipeline, layout = context.pipeline, parsed.layout
    is_listed = pipeline.source.features is not None and "*" not in pipeline.source.features
    for name in () if is_listed or sees_only_the_past(pipeline) else parsed.added[0].facts["by_code"]:
        if name in (layout.label, *layout.targets, *layout.encoded_targets):
            context.remark(
                "answer-from-code",
                f"Column {quoted(name)} is predicted and comes from a function, so the columns that it is made from "
                "may be features, and give it away. List the features in source.features.",
            )


def _refine(estimate: Estimate, setup: Setup, _: Group | None) -> None:
    known = [parsed for parsed in _find_each(setup) if parsed and parsed.rows]
    if known:
        table, layout = Table.of(known[:1]), known[0].layout
        estimate.values = len(layout.numbers) or math.prod(table.examples()[0].shape[1:])
        row_bytes = sum(span[-1].manifest["bytes"] for span in table.spans) / len(table)
    else:
        entries = setup.pipeline.preprocess
        derived = sum(len(entry.derive or ()) for entry in entries)
        estimate.values += derived
        estimate.may_add_columns = any(entry.join or entry.call for entry in entries)
        row_bytes = _VALUE_BYTES * (estimate.values if any(entry.call for entry in entries) else derived)
    estimate.parsed_bytes += estimate.rows * row_bytes
    estimate.cache_bytes += max(0, estimate.rows - sum(parsed.rows for parsed in known)) * row_bytes


class _PreprocessStage(FileStage):
    def cache_keys(self, setup: Setup) -> list[str]:
        return [*_entry_keys(setup), *(each.key for each in setup.surveyed[0].ingredients)]


STAGE = _PreprocessStage(
    name=PREPROCESSED,
    reads=(PARSED,),
    wanted=has_entries,
    settings=_SETTINGS,
    unkeyed=("fit", typing_key),  # for the types, which name a folder within an entry
    file_keys=lambda setup: file_keys(setup.pipeline, setup.surveyed),
    find_each=_find_each,
    compute=preprocess,
    refine=_refine,
    needs=lambda estimate, pipeline: None,
)
