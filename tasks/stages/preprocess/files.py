"""Preprocess the parts that the cache lacks: a few rows here, to learn the columns, and then a task for each part."""

import threading
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from batchloom.core.cancellation import stop_if_cancelled
from batchloom.core.columns import arrow
from batchloom.core.columns.arrow import ArrowArray, ArrowTable
from batchloom.core.columns.blocks import Layout
from batchloom.core.columns.kinds import Kind
from batchloom.core.columns.names import find_column, list_of
from batchloom.core.columns.values import as_text, read_as
from batchloom.core.errors import InputError
from batchloom.core.expressions.calling import FunctionCall
from batchloom.core.expressions.code import Code
from batchloom.core.expressions.replay import Replay, Step, steps_of
from batchloom.core.expressions.rows import EntryRows
from batchloom.core.history.entries import HistoryEntry, with_history
from batchloom.core.limits import MAX_SKIPPED_ROWS
from batchloom.core.settings import Pipeline, Source
from batchloom.core.settings.derived import needs_order, ruled_columns, sees_only_the_past
from batchloom.core.wording import listed, quoted
from batchloom.storage import sources
from batchloom.storage.cache import find_or_build
from batchloom.storage.cache.parsed import ParsedInput, facts_of_blocks, store_block
from batchloom.storage.fs.base import Folder
from batchloom.storage.groups import Draft, Facts, Group, digest
from batchloom.storage.sources.tables import Converter
from batchloom.tasks.context import Context
from batchloom.tasks.facts import as_json
from batchloom.tasks.source.survey import Sizes
from batchloom.tasks.source.types import common_names, type_change
from batchloom.tasks.stages.preprocess.history_columns import before_history, with_history_columns
from batchloom.tasks.stages.preprocess.slices import BlockOfFiles, slices_of, to_convert, with_roles
from batchloom.tasks.table.lookups import budget_of, obtain_lookups, read_lookup
from batchloom.tasks.table.parsed_files import too_many_skipped

_COPIES_OF_A_BLOCK = 6
_FIRST_ROWS, _SAMPLE_ROWS = 4096, 256
_LOADING = threading.Lock()


@dataclass
class _Entries:
    """The entries, as all tasks share them. A process loads the joined tables and the functions once."""

    steps: list[Step]
    kinds: dict[str, Kind]
    lookups: dict[int, Group]
    codes: dict[int, Code]
    calls: dict[int, FunctionCall]
    in_order: bool
    sizes: Sizes
    forced: bool
    _replay: Replay | None = None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_replay": None}

    def replay(self, rows: EntryRows) -> bool:
        return self.loaded()(self.steps, rows)

    def loaded(self) -> Replay:
        with _LOADING:
            if self._replay is None:
                lookups = {position: read_lookup(group) for position, group in self.lookups.items()}
                self._replay = Replay(lookups, {at: code.load() for at, code in self.codes.items()}, self.calls)
        return self._replay


class _Schema(NamedTuple):
    """The columns that the entries make of files with the same columns, and their roles."""

    convert: Converter
    made: set[str]
    row_bytes: int
    """The size of a row of the columns that they add."""
    history: Facts | None


@dataclass(frozen=True)
class _Task:
    parsed: list[BlockOfFiles]
    folder: Folder
    source: Source
    schemas: dict[Layout, _Schema]
    most_rows: int


def compute(context: Context, folders: Sequence[Sequence[Folder]]) -> int:
    """Fill these folders, which go by file and part. A file that is done has none. Gives the number of new blocks."""
    pipeline, sizes, lookups = context.pipeline, context.sizes, obtain_lookups(context, context.forced)
    codes = {each.position: each.code for each in context.surveyed[0].ingredients if each.code}
    calls = {at: FunctionCall(at, pipeline.preprocess[at], is_checked=True, zones=context.types.zones) for at in codes}
    steps, kinds = steps_of(pipeline.preprocess, pipeline.source.time), context.types.kinds
    work = _Entries(steps, kinds, lookups, codes, calls, needs_order(pipeline), sizes, context.forced)

    roles = {each.found.subset: each.found.roles or each.found.source for each in context.surveyed}
    roles = {subset: roles[subset].model_copy(update={"timezone": context.types.zone}) for subset in roles}
    files = [(parsed, wanted) for parsed, wanted in zip(context.files, folders, strict=True) if wanted]
    if context.types.changed:
        _refuse_changed_rows(work, context.files, roles["train"], context.types.changed)
    schemas = _schemas(context, work, roles, [(parsed.layout, parsed.subset) for parsed, _ in files])

    tasks: dict[str, _Task] = {}
    for parsed, wanted in files:
        schema = schemas[parsed.layout, parsed.subset]
        most_rows = max(1, sizes.block_bytes // schema.row_bytes)
        for part, folder in zip(parsed.parts, wanted, strict=True):
            task = tasks.setdefault(folder.location, _Task([], folder, roles[parsed.subset], {}, most_rows))
            task.schemas[parsed.layout] = schema
            # Files that come twice are taken the first time.
            blocks = _blocks_of(replace(parsed, parts=(part,)))
            task.parsed.extend(each for each in blocks if each.block.number >= len(task.parsed))
    joined = sum(group.facts["size"] for group in lookups.values())
    # Raised by as much as leaves room in the budget for the joined tables.
    task_bytes = int(_COPIES_OF_A_BLOCK * sizes.block_bytes / (1 - joined / budget_of(context)))
    built = context.executor.map("preprocessing", _run, work, list(tasks.values()), task_bytes)
    del work
    sources.release_memory()
    return sum(built)


def _schemas(
    context: Context, work: _Entries, roles: dict[str, Source], wanted: list[tuple[Layout, str]]
) -> dict[tuple[Layout, str], _Schema]:
    """The schema for each `wanted` pair of a layout and a subset."""
    alike: dict[tuple[Layout, str], list[ParsedInput]] = {}
    for parsed in context.files:
        alike.setdefault((parsed.layout, parsed.subset), []).append(parsed)
    found = {key: _schema(context.pipeline, work, alike[key], roles[key[1]]) for key in dict.fromkeys(wanted)}
    if all(found.values()):
        return {key: schema for key, schema in found.items() if schema}
    # No row of these files reaches a function, so another file has to show which columns it gives.
    if not any(_schema(context.pipeline, work, files, roles[subset]) for (_, subset), files in alike.items()):
        raise InputError(
            "No row is left for the function of [[preprocess]] to be called with.\n"
            "Check each `where` before it. A condition on a missing value is not true."
        )
    return _schemas(context, work, roles, wanted)


def _schema(pipeline: Pipeline, work: _Entries, files: list[ParsedInput], source: Source) -> _Schema | None:
    """Run the entries on these files' first rows, until some are left. None if no row reaches a function."""
    schema, entries = None, [HistoryEntry.of(*each) for each in enumerate(pipeline.history)]
    for parsed, rows in _first_rows(work, files, source):
        is_complete = work.replay(rows)
        rows.faults.settle(source.on_bad_row)
        if not is_complete:
            continue
        chosen = rows.take(np.flatnonzero(rows.kept)[:_SAMPLE_ROWS]).columns
        sample, history = pa.table({name: arrow.whole(column) for name, column in chosen.items()}), None
        whole = with_history_columns(sample, entries, rows)
        convert = _converter(pipeline, work, entries, whole, parsed, rows.source)
        if entries:
            layout, history = before_history(convert.layout, pipeline, entries, work.steps, work.loaded().lookups, rows)
            convert = replace(convert, layout=layout)
        used = rows.made & (convert.wanted | {name for step in work.steps for name in step.reads})
        size = sum(sample[name].nbytes for name in used) // max(1, len(sample))
        schema = _Schema(convert, rows.made, max(size, 8 * len(used), 1), history)
        if len(sample):
            convert.check(sample, parsed.input.name)
            break
    return schema


def _first_rows(work: _Entries, files: list[ParsedInput], source: Source) -> Iterator[tuple[ParsedInput, EntryRows]]:
    for parsed in files:
        for _, rows in slices_of(_blocks_of(parsed), work.kinds, work.kinds, source, _FIRST_ROWS):
            stop_if_cancelled()
            yield parsed, rows


def _blocks_of(parsed: ParsedInput) -> list[BlockOfFiles]:
    return [BlockOfFiles(((0, parsed.input.name), *parsed.sharers), parsed.layout, block) for block in parsed.blocks]


def _converter(
    pipeline: Pipeline,
    work: _Entries,
    history: list[HistoryEntry],
    sample: ArrowTable,
    parsed: ParsedInput,
    source: Source,
) -> Converter:
    """Give the columns their roles. One that gives the answer away is a feature only where it is named as one."""
    input, spare = replace(parsed.input, settings={}), [*parsed.layout.withheld]
    spare += filter(None, (find_column(str(step.entry.as_of), sample.column_names) for step in work.steps if step.time))
    convert = Converter.of(sample, input, source, spare)
    if sees_only_the_past(pipeline):  # the inputs end before the answer, so they cannot give it away
        return convert
    layout, answers, ruled = convert.layout, convert.layout.answers, ruled_columns(pipeline)
    sharing = with_history(work.steps, work.loaded().lookups, history, answers).sharing(sample.column_names, answers)
    leaking = [name for name in sharing if name not in answers and find_column(name, ruled) is None]
    if source.features is None and leaking and set(map(list_of, layout.columns)) <= {*leaking, *answers}:
        raise InputError(
            f"Every column that could be a feature would give the answer away: {listed(list(map(quoted, leaking)))}.\n"
            "List in source.features those that are known when a prediction is made."
        )
    convert = Converter.of(sample, input, source, {*spare, *leaking})
    lost = set(map(list_of, layout.columns)) - set(map(list_of, convert.layout.columns))
    return replace(convert, layout=replace(convert.layout, withheld=tuple(name for name in leaking if name in lost)))


def _refuse_changed_rows(work: _Entries, files: list[ParsedInput], source: Source, before: dict[str, Kind]) -> None:
    """Refuse new types under which the entries make other values of the first rows that fit the old types."""
    for _, now in _first_rows(work, files, source):
        changed = {name: kind for name, kind in before.items() if name in now.kinds}
        for name, kind in changed.items():
            now.kept = now.kept & ~read_as(now.columns[name], kind, now.source)[1]
        if now.kept.any():
            was = replace(now, columns=dict(now.columns), kinds=now.kinds | changed, made=set())
            work.replay(was)
            work.replay(now)
            differing = (not _spelt(was, name).equals(_spelt(now, name)) for name in was.made & now.made)
            if (was.kept != now.kept).any() or any(differing):
                raise type_change({name: (kind, work.kinds[name]) for name, kind in changed.items()})
            return


def _spelt(rows: EntryRows, name: str) -> ArrowArray:
    column = arrow.whole(rows.columns[name].filter(arrow.from_numpy(rows.kept)))
    return as_text(column) if arrow.is_number(column.type) else column


def _run(work: _Entries, task: _Task) -> int:
    draft = Draft(task.folder, work.sizes.chunk_bytes)
    blocks = [each.block for each in task.parsed]
    converters = {
        layout: replace(schema.convert, layout=to_convert(schema.convert.layout, blocks, schema.made, task.source))
        for layout, schema in task.schemas.items()
    }
    wanted = {name for layout in converters for name in common_names(layout.carried, work.kinds).values()}
    wanted |= {name for convert in converters.values() for name in convert.wanted}

    def build() -> Facts:
        found: list[Facts] = []
        for layout, rows in slices_of(task.parsed, work.kinds, wanted, task.source, task.most_rows):
            stop_if_cancelled()
            work.replay(rows)
            block = with_roles(rows, converters[layout], work.in_order)
            counts = np.bincount(rows.left_out_by, minlength=work.steps[-1].position + 2 if work.steps else 1)[1:]
            left_out_by = rows.left_out_by.astype(np.min_scalar_type(len(counts)))
            more = {"left_out_by": left_out_by} if counts.any() else {}
            facts = store_block(draft, len(found), block, work.sizes.hashed_row_bytes, more)
            facts |= {"left_out": counts.tolist(), "joins": rows.joins, "unmatched_keys": rows.unmatched_keys}
            found.append(facts | {"overwriting": rows.overwriting})
            if sum(len(block["skipped"]) for block in found) > MAX_SKIPPED_ROWS:
                raise too_many_skipped(rows.faults.file, found)
        layouts = {layout: schema.convert.block_layout for layout, schema in task.schemas.items()}
        convert, *_, history = next(iter(task.schemas.values()))
        return facts_of_blocks(found) | {
            "spelt_as_asked": True,
            "in_file": task.parsed[0].layout.in_file if work.calls else (),
            "layouts": {digest(as_json(given)): as_json(layout) for given, layout in layouts.items()},
            # Where nested lists are the only feature, the layout does not name their column.
            "examples": convert.example_shape and list_of(convert.layout.numbers[0]),
            "history": history,
            "unread": {position: call.unread for position, call in work.calls.items()},
            "by_code": [name for call in work.calls.values() for name in call.added],
        }

    part, built = find_or_build(draft, build, work.forced)
    return len(part.facts["blocks"]) * built
