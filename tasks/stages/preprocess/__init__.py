"""Join, derive, filter and call, and then give the columns their roles: file by file, from what `ingest` has kept."""

import math
from functools import cache
from importlib import metadata

from batchloom.core.settings import Pipeline, Source
from batchloom.core.settings.derived import sees_only_the_past, source_to_read
from batchloom.core.settings.preprocess import split_call
from batchloom.core.wording import quoted
from batchloom.storage.cache.parsed import ParsedInput
from batchloom.storage.fs.base import Folder
from batchloom.storage.groups import Group, digest
from batchloom.tasks.context import Context, Setup
from batchloom.tasks.estimate import Estimate
from batchloom.tasks.stage import FileStage
from batchloom.tasks.survey import PARSED, PREPROCESS_VERSION, PREPROCESSED, Surveyed
from batchloom.tasks.views.parsed_files import find_in, find_parsed, remarks_of
from batchloom.tasks.views.preprocessed import column_kinds

_VALUE_BYTES = 8


def needs_order(pipeline: Pipeline) -> bool:
    """Whether rows depend on their neighbours, so that one that is left out must still say which run it ends."""
    fills = [pipeline.source.on_missing, *(rule.on_missing for rule in pipeline.columns.values())]
    return pipeline.window is not None or "forward" in fills


def file_key(pipeline: Pipeline, file: Surveyed) -> str:
    own = [
        _entries(pipeline),
        _roles(file.found.roles or file.found.source),
        needs_order(pipeline),
        _withheld_by(pipeline),
    ]
    return digest([PREPROCESS_VERSION, _libraries(), file.key, own, [each.key for each in file.ingredients]])


@cache
def _libraries() -> list[str]:
    """Another release of DuckDB or Arrow may evaluate an entry differently."""
    return [metadata.version(name) for name in ("duckdb", "pyarrow")]


def _entries(pipeline: Pipeline) -> object:
    """Without locations, which the ingredients stand for, and with the order of what is derived."""
    return [
        [list((entry.derive or {}).items()), entry.where, split_call(entry.call or "")[1], entry.args, entry.on]
        for entry in pipeline.preprocess
    ]


def _withheld_by(pipeline: Pipeline) -> object:
    return [sees_only_the_past(pipeline), sorted(pipeline.columns)]


def _roles(source: Source) -> object:
    settings = source.model_dump(mode="json", exclude_defaults=True, exclude={"path", "on_missing"})
    return [settings, source.on_missing == "error"]


def _settings(pipeline: Pipeline) -> object:
    reading = [entry.source for entry in pipeline.preprocess]
    return [_entries(pipeline), reading, _roles(source_to_read(pipeline)), needs_order(pipeline)]


def _folders(setup: Setup, kept: list[ParsedInput | None]) -> list[Folder]:
    """A new file may change a column's type for all, so each set of types has a folder in a file's entry."""
    kinds = digest(column_kinds(setup.pipeline, filter(None, kept)))
    return [setup.cache.entry(PREPROCESSED, file_key(setup.pipeline, each)) / kinds for each in setup.surveyed]


def _find_each(setup: Setup) -> list[ParsedInput | None]:
    files = zip(_folders(setup, find_parsed(setup)), setup.surveyed, strict=True)
    return setup.cache.folder.overlapping(lambda each: find_in(*each), files)


def preprocess(context: Context, known: list[ParsedInput | None]) -> list[ParsedInput]:
    inputs, built = [each for each in known if each], 0
    if None in known:
        # Imported here since it brings in Arrow, which an unchanged run does without.
        from batchloom.tasks.stages.preprocess.files import compute

        kept = find_parsed(context)
        inputs, built = compute(context, known, kept, _folders(context, kept), needs_order(context.pipeline))
    context.notes.blocks = sum(len(parsed.blocks) for parsed in inputs)
    context.notes.blocks_reused = context.notes.blocks - built
    context.notes.remarks += [remark for parsed in inputs for remark in remarks_of(parsed)]
    if first := next((parsed for parsed in inputs if parsed.rows), None):
        _doubt_answers_from_code(context, first)
    return inputs


def _doubt_answers_from_code(context: Context, parsed: ParsedInput) -> None:
    """What a function makes an answer from cannot be seen, so those columns may still be features."""
    pipeline, layout = context.pipeline, parsed.layout
    is_listed = pipeline.source.features is not None and "*" not in pipeline.source.features
    for name in () if is_listed or sees_only_the_past(pipeline) else parsed.parts[0].facts["by_code"]:
        if name in (layout.label, *layout.targets, *layout.encoded_targets):
            context.remark(
                "answer-from-code",
                f"Column {quoted(name)} is predicted and comes from a function, so the columns that it is made from "
                "may be features, and give it away. List the features in source.features.",
            )


def _refine(estimate: Estimate, setup: Setup, _: Group | None) -> None:
    known = _find_each(setup)
    firsts = [block for parsed in known if parsed for block in parsed.blocks[:1]]
    widths = [len(parsed.layout.columns) for parsed in find_parsed(setup) if parsed and parsed.rows]
    if firsts:
        estimate.values = math.prod(firsts[0].x.shape[1:])
        value_bytes, written_bytes = firsts[0].x.dtype.itemsize, firsts[0].array("x").row_bytes
    else:
        entries = setup.pipeline.preprocess
        derived = sum(len(entry.derive or ()) for entry in entries)
        estimate.values, estimate.may_widen = max(widths, default=estimate.values) + derived, True
        # Features that no entry changes are borrowed, and a function changes all.
        written = estimate.values if any(entry.call for entry in entries) else derived
        value_bytes, written_bytes = _VALUE_BYTES, int(written * _VALUE_BYTES)
    estimate.parsed_bytes = estimate.rows * estimate.values * value_bytes
    estimate.cache_bytes += max(0, estimate.rows - sum(parsed.rows for parsed in known if parsed)) * written_bytes


class _Stage(FileStage):
    def cache_keys(self, setup: Setup) -> list[str]:
        return [*self.file_keys(setup), *(each.key for each in setup.surveyed[0].ingredients)]


STAGE = _Stage(
    name=PREPROCESSED,
    reads=(PARSED,),
    wanted=lambda pipeline: pipeline.preprocess,
    settings=_settings,
    file_keys=lambda setup: [file_key(setup.pipeline, each) for each in setup.surveyed],
    find_each=_find_each,
    compute=preprocess,
    refine=_refine,
    needs=lambda estimate, pipeline: None,
)
