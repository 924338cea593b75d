"""The files that the cache lacks: a first block here, to learn the columns, and then a task for each part."""

import threading
from dataclasses import dataclass, field, replace
from typing import Any

from batchloom.core.cancellation import stop_if_cancelled
from batchloom.core.doubts import Remark
from batchloom.core.errors import DamagedError, InputError
from batchloom.core.limits import MAX_SKIPPED_ROWS
from batchloom.core.preprocess.calling import Call
from batchloom.core.preprocess.code import Code
from batchloom.core.preprocess.kinds import Kind
from batchloom.core.preprocess.lineage import giving_away
from batchloom.core.preprocess.replay import Replay, Step, steps_of
from batchloom.core.preprocess.rows import Rows
from batchloom.core.settings import Source
from batchloom.core.settings.derived import sees_only_the_past
from batchloom.core.tables.arrow import ArrowTable
from batchloom.core.tables.blocks import Layout
from batchloom.core.tables.names import find_columns, list_of
from batchloom.core.wording import listed, quoted
from batchloom.storage import sources
from batchloom.storage.cache import find_or_build
from batchloom.storage.cache.kept import KeptColumns
from batchloom.storage.cache.parsed import ParsedInput, StoredBlock, store_block
from batchloom.storage.fs.base import Folder
from batchloom.storage.groups import Draft, Facts, Group
from batchloom.storage.sources.tables import Converter
from batchloom.storage.sources.without_roles import spare_columns
from batchloom.tasks.context import Context
from batchloom.tasks.stages.preprocess.blocks import columns_of, loans_for, rows_of, sample_of, with_roles
from batchloom.tasks.survey import PARSED, Found
from batchloom.tasks.views.lookups import budget_of, obtain_lookups, read_lookup
from batchloom.tasks.views.parsed_files import finish_in, too_many_skipped
from batchloom.tasks.views.preprocessed import column_kinds

_COPIES_OF_A_BLOCK = 6
_SAMPLE_ROWS = 256
_LOADING = threading.Lock()


@dataclass
class _Work:
    """What the tasks share. A process loads the joined tables and the functions once, for all its threads."""

    steps: list[Step]
    kinds: dict[str, Kind]
    lookups: dict[int, Group]
    codes: dict[int, Code]
    calls: dict[int, Call]
    in_order: bool
    chunk_bytes: int
    forced: bool
    named: list[str] | None
    """The columns that have rules. None where the inputs end before the answer, so that they cannot give it away."""
    asked: set[str] = field(default_factory=set)
    _replay: Replay | None = None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"asked": set(), "_replay": None}

    def replayed(self, kept: KeptColumns, file: str, source: Source) -> tuple[Rows, bool]:
        with _LOADING:
            if self._replay is None:
                lookups = {position: read_lookup(group) for position, group in self.lookups.items()}
                self._replay = Replay(lookups, {at: code.load() for at, code in self.codes.items()}, self.calls)
        rows = rows_of(kept, file, self.kinds, source)
        return rows, self._replay(self.steps, rows)


@dataclass(frozen=True)
class _Task:
    kept: Group
    folder: Folder
    file: str
    convert: Converter


def compute(
    context: Context,
    known: list[ParsedInput | None],
    found: list[ParsedInput | None],
    folders: list[Folder],
    in_order: bool,
) -> tuple[list[ParsedInput], int]:
    """Also the number of blocks that were built."""
    pipeline, surveyed, kept = context.pipeline, context.surveyed, [each for each in found if each]
    if None in found:
        raise DamagedError(str(context.cache.entry(PARSED, surveyed[found.index(None)].key)), "is missing")
    lookups = obtain_lookups(context, context.forced)
    for each in surveyed[0].ingredients:
        context.notes.remarks += [
            Remark(*own).after(each.name) for own in (lookups[each.position].facts["remarks"] if each.files else ())
        ]
    codes = {each.position: each.code for each in surveyed[0].ingredients if each.code}
    kinds, steps = column_kinds(pipeline, kept), steps_of(pipeline.preprocess)
    calls = {position: Call(position, pipeline.preprocess[position], is_checked=True) for position in codes}
    named = None if sees_only_the_past(pipeline) else list(pipeline.columns)
    work = _Work(steps, kinds, lookups, codes, calls, in_order, context.sizes.chunk_bytes, context.forced, named)

    new = [number for number, parsed in enumerate(known) if parsed is None]
    files = [(each.found, parsed) for each, parsed in zip(surveyed, kept, strict=True)]
    converters = _converters(work, files, [number for number in new if kept[number].rows])
    tasks = [
        _Task(part, folders[number] / position, kept[number].input.name, convert)
        for number, convert in converters.items()
        for position, part in enumerate(kept[number].parts)
    ]
    outcomes = context.executor.map("preprocessing", _run, work, tasks, _task_bytes(context, tasks, lookups))
    del work
    sources.release_memory()

    parts, done = (part for part, _ in outcomes), list(known)
    for number in new:
        convert = converters.get(number)
        own = [next(parts) for _ in kept[number].parts] if convert else []
        done[number] = finish_in(folders[number], surveyed[number], convert.block_layout if convert else Layout(), own)
    return [each for each in done if each], sum(built for _, built in outcomes)


def _converters(work: _Work, files: list[tuple[Found, ParsedInput]], wanted: list[int]) -> dict[int, Converter]:
    """Files with the same columns and settings share one, which the first block with a row left decides."""
    keys = [(parsed.layout, found.subset) for found, parsed in files]
    alike: dict[object, list[tuple[Found, ParsedInput]]] = {}
    for key, file in zip(keys, files, strict=True):
        alike.setdefault(key, []).append(file)
    converters = {key: _converter(work, alike[key]) for key in dict.fromkeys(keys[number] for number in wanted)}
    if all(converters.values()):
        return {number: convert for number in wanted if (convert := converters[keys[number]])}
    # No row of these files reaches a function, so another file has to show which columns it gives.
    if not any(_converter(work, each) for each in alike.values()):
        raise InputError(
            "No row is left for the function of [[preprocess]] to be called with.\n"
            "Check each `where` before it. A condition on a missing value is not true."
        )
    return _converters(work, files, wanted)


def _converter(work: _Work, files: list[tuple[Found, ParsedInput]]) -> Converter | None:
    convert = None
    for found, parsed in files:
        for block in parsed.blocks:
            stop_if_cancelled()
            kept = columns_of(block, work.kinds, set(work.kinds))
            rows, is_complete = work.replayed(kept, parsed.input.name, found.roles or found.source)
            rows.faults.settle(rows.source.on_bad_row)
            if is_complete:
                sample = sample_of(rows, _SAMPLE_ROWS)
                convert = _with_roles(work, sample, parsed, rows.source)
                if len(sample):
                    convert.check(sample, parsed.input.name)
                    return convert
    return convert


def _with_roles(work: _Work, sample: ArrowTable, parsed: ParsedInput, source: Source) -> Converter:
    """What gives the answer away is a feature only where it is named as one."""
    input, spare = replace(parsed.input, settings={}), spare_columns(parsed.layout)
    convert = Converter.of(sample, input, source, spare)
    if work.named is None:
        return convert
    layout = convert.layout
    answers = {*filter(None, [layout.label]), *map(list_of, layout.targets), *layout.encoded_targets}
    telling = giving_away(work.steps, sample.column_names, answers)
    telling = [name for name, at in zip(telling, find_columns(telling, work.named), strict=True) if at is None]
    if source.features is None and telling and set(map(list_of, layout.columns)) <= {*telling, *answers}:
        raise InputError(
            f"Every column that could be a feature would give the answer away: {listed(list(map(quoted, telling)))}.\n"
            "List in source.features those that are known when a prediction is made."
        )
    convert = Converter.of(sample, input, source, {*spare, *telling})
    lost = set(map(list_of, layout.columns)) - set(map(list_of, convert.layout.columns))
    return replace(convert, layout=replace(convert.layout, withheld=tuple(name for name in telling if name in lost)))


def _task_bytes(context: Context, tasks: list[_Task], lookups: dict[int, Group]) -> int:
    """Raised by as much as leaves room in the budget for the joined tables."""
    blocks = (task.kept.manifest["bytes"] / max(1, len(task.kept.facts["blocks"])) for task in tasks)
    joined = sum(group.facts["size"] for group in lookups.values())
    return int(_COPIES_OF_A_BLOCK * max(blocks, default=0) / (1 - joined / budget_of(context)))


def _run(work: _Work, task: _Task) -> tuple[Group, int]:
    draft = Draft(task.folder, work.chunk_bytes)
    entries = range(work.steps[-1].position + 1)

    def build() -> Facts:
        blocks: list[Facts] = []
        for number in range(len(task.kept.facts["blocks"])):
            stop_if_cancelled()
            kept = columns_of(StoredBlock(task.kept, number), work.kinds, work.asked)
            rows, _ = work.replayed(kept, task.file, task.convert.source)
            loans = loans_for(rows, kept, task.convert)
            block = with_roles(rows, task.convert, loans, work.in_order)
            facts = store_block(
                draft,
                number,
                block,
                {"filtered": rows.failed} if rows.filtered.any() else {},
                loans,
            )
            facts["counts"] = [rows.counts.get(position, 0) for position in entries]
            facts["met"] = [rows.met.get(position, 0) for position in entries]
            facts["unmatched"] = [rows.unmatched.get(position) for position in entries]
            blocks.append(facts)
            if sum(len(block["skipped"]) for block in blocks) > MAX_SKIPPED_ROWS:
                raise too_many_skipped(task.file, blocks)
        # Where nested lists are the only feature, the layout does not name their column.
        unread = {position: call.unread for position, call in work.calls.items()}
        by_code = [name for call in work.calls.values() for name in call.added]
        examples = task.convert.example_shape and list_of(task.convert.layout.numbers[0])
        return {"blocks": blocks, "examples": examples, "unread": unread, "by_code": by_code}

    part, built = find_or_build(draft, build, work.forced)
    return part, len(part.facts["blocks"]) * built
