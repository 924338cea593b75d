"""One run of a pipeline, a stage at a time. The Prefect flow and `run_untracked` differ only in who retries."""

import time
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from functools import partial
from typing import cast

from batchloom.core.change import Change
from batchloom.core.doubts import Remark, stop_on_doubts, warnings_among
from batchloom.core.errors import DamagedError, InputError
from batchloom.core.settings import Pipeline
from batchloom.core.wording import nearest, quoted
from batchloom.storage.cache import Cache
from batchloom.storage.cache.fingerprints import SourceChangedError
from batchloom.storage.cache.origins import Origins
from batchloom.storage.cache.parsed import ParsedInput
from batchloom.storage.fs import open_folder, open_private
from batchloom.storage.fs.base import Folder
from batchloom.storage.groups import METADATA, Group
from batchloom.storage.versions import Store
from batchloom.tasks.context import Context, Notes, Setup, Sizes
from batchloom.tasks.engine.events import Observer, Result, StageReport
from batchloom.tasks.engine.housekeeping import Housekeeper
from batchloom.tasks.engine.preflight import preflight, with_result, without_spooled_names
from batchloom.tasks.engine.publishing import OvertakenError, hold_warnings, obtain_version, publish
from batchloom.tasks.engine.setting_up import set_up, with_types
from batchloom.tasks.graph import Graph, of_fold
from batchloom.tasks.runtime import retries
from batchloom.tasks.runtime.choose import Executors
from batchloom.tasks.runtime.executor import Executor
from batchloom.tasks.source.survey import one_file_of_each_subset
from batchloom.tasks.stage import AnyStage, Stage, StageOutput, VersionStage


class Runner:
    """Call `execute` for each of `graph.names` in turn, again after a transient failure, and then `result`."""

    def __init__(
        self,
        pipeline: Pipeline,
        force: Collection[str] = (),
        observers: Sequence[Observer] = (),
        sizes: Sizes | None = None,
        clock: Callable[[], float] = time.time,
    ) -> None:
        """Check a pipeline, whose locations are absolute. `force` computes stages, and their dependents, again."""
        self._began = time.perf_counter()
        self.graph, self.observers = Graph(pipeline), list(observers)
        stages = self.graph.stages
        for name in set(force) - set(stages):
            offer = nearest(name, [stage.name for stage in stages.values()])
            raise InputError(f"This pipeline has no stage {quoted(name)} to force. {offer}")
        force = {label for label, stage in stages.items() if label in force or stage.name in force}
        self._sizes = sizes or Sizes()
        self._asked = pipeline
        self.pipeline = pipeline = with_result(pipeline)
        with without_spooled_names(pipeline):
            look = partial(preflight, pipeline, self._sizes)
            retries.patiently("The first look at the data", pipeline.run.retries, look)
        self.cache = Cache(open_private(pipeline.run.cache))
        self.store = Store(open_folder(str(pipeline.output.path)))
        self.attempts: Counter[str] = Counter()
        self.change: Change | None = None

        self._clock, self._housekeeper = clock, Housekeeper(pipeline, clock)
        self._forced = {name for name in self.graph.names if {name, *self.graph.ancestors(name)} & set(force)}
        self._executors = Executors(pipeline, partial(one_file_of_each_subset, pipeline))
        self._setup: Setup
        self._newest: str | None
        self._outputs: dict[str, StageOutput] = {}
        self._reports: dict[str, StageReport] = {}
        self._seconds: defaultdict[str, float] = defaultdict(float)
        self._attempt_began = self._began
        self._warnings: list[str] = []
        self._wrote_a_fold = False

    @property
    def entries(self) -> dict[str, Group]:
        return {name: output for name, output in self._outputs.items() if isinstance(output, Group)}

    @property
    def version(self) -> Group:
        """What the last stage has published."""
        return self.entries[self.graph.names[-1]]

    def execute(self, name: str) -> StageReport:
        """One attempt at one stage."""
        self.attempts[name] += 1
        for observer in self.observers:
            observer.started(name, self.attempts[name])
        self._attempt_began = time.perf_counter()
        try:
            with self._housekeeper.attempt(), without_spooled_names(self.pipeline):
                report, notes = self._attempt_until_not_overtaken(name)
        except Exception as error:
            self._seconds[name] += time.perf_counter() - self._attempt_began
            if isinstance(error, SourceChangedError):
                self._reports = {}  # every key is of the file as it was, so the next attempt begins at the first stage
            for observer in self.observers:
                observer.failed(name, self.attempts[name], error)
            raise

        self._reports[name] = report
        for warning in warnings_among(notes.remarks, self.pipeline.accept):
            # A fold does not repeat its version, nor the version its folds.
            if not (self.graph.folds and warning in self._warnings):
                self._warn(name, of_fold(self.graph.stages[name].fold, warning))
        for observer in self.observers:
            observer.finished(report)
        return report

    def result(self) -> Result:
        seconds = round(time.perf_counter() - self._began, 3)
        version, stages = self._setup.keys[self.graph.names[-1]], list(self._reports.values())
        return Result(str(self.store.folder), version, seconds, self._warnings, stages, self.change)

    def _attempt_until_not_overtaken(self, name: str) -> tuple[StageReport, Notes]:
        """Attempt the stage. A run that another has overtaken starts again, from the sources as they are now."""
        while True:
            try:
                for earlier in self.graph.names[len(self._reports) : self.graph.names.index(name)]:
                    self._reports[earlier], _ = self._attempt(earlier)
                return self._attempt(name)
            except OvertakenError:
                self.pipeline, self._reports = with_result(self._asked), {}

    def _attempt(self, name: str) -> tuple[StageReport, Notes]:
        if not self._reports:
            self._housekeeper.with_room(partial(self._set_up, name))
        report, notes = self._housekeeper.with_room(partial(self._mending_the_cache, name))
        return (report, notes) if self._reports else self._with_types(name, report, notes)

    def _set_up(self, first_stage: str) -> None:
        """Survey the files and derive the keys.

        Each attempt at the first stage does, since a file may have changed.
        """
        self.cache.claim()
        self._newest = self.store.newest()
        self._setup = set_up(self.pipeline, self.cache, self._executor(first_stage), self._sizes, bool(self._forced))
        self._housekeeper.begin(self._setup)

    def _with_types(self, first_stage: str, report: StageReport, notes: Notes) -> tuple[StageReport, Notes]:
        """Settle the columns' types after parsing, and parse again if some block took a column of text for numbers.

        Also where all was cached: another run may have parsed the files since this one was set up.
        """
        while True:
            parsed = cast(list[ParsedInput], self._outputs[first_stage])
            before, self._setup = self._setup, with_types(self._setup, self._executor(first_stage), parsed)
            if self._setup.keys != before.keys:
                self._housekeeper.begin(self._setup)
            if self._setup.surveyed is before.surveyed:
                return report, notes
            _, notes = self._housekeeper.with_room(partial(self._mending_the_cache, first_stage))

    def _mending_the_cache(self, name: str) -> tuple[StageReport, Notes]:
        """Run the stage, and compute again any entry that it finds damaged. A flipped bit shows only when read."""
        try:
            return self._run(name, name in self._forced)
        except DamagedError as error:
            damaged = self._unseal_damaged(name)
            if not damaged:
                raise
            if "damage-mended" not in self.pipeline.accept:
                self._warn(name, f"The cache was damaged, and is being mended: {error}")
        for earlier in damaged:
            report, _ = self._run(earlier, forced=False)
            self._reports[earlier] = replace(report, seconds=self._reports[earlier].seconds)
        return self._run(name, name in self._forced)

    def _unseal_damaged(self, reader: str) -> list[str]:
        used = [(name, group) for name in self._reports for group in _groups_of(self._outputs[name])]
        groups = [group for _, group in used]
        sound = self._executor(reader).map("checking", lambda _, group: group.is_sound(), None, groups)
        damaged = [each for each, is_sound in zip(used, sound, strict=True) if not is_sound]
        for _, group in damaged:
            group.folder.remove(METADATA)
        return list(dict.fromkeys(name for name, _ in damaged))

    def _run(self, name: str, forced: bool) -> tuple[StageReport, Notes]:
        stage = self.graph.stages[name]
        with self.cache.scratch(self._housekeeper.token) as scratch:
            context = self._context(stage, scratch, forced)
            try:
                if isinstance(stage, VersionStage):
                    computed = self._write(stage, context)
                else:
                    self._outputs[name], computed = stage.obtain(context)
            except InputError as error:
                if stage.fold is None or type(error) is not InputError:
                    raise
                raise InputError(of_fold(stage.fold, str(error))) from None
        remarks = context.notes.remarks
        stop_on_doubts([Remark(doubt, of_fold(stage.fold, text)) for doubt, text in remarks], self.pipeline.accept)
        if name == self.graph.names[-1]:
            remarks += [Remark("not-cleaned", each) for each in self._housekeeper.finish()]
        return self._report(name, computed, context.notes), context.notes

    def _write(self, stage: VersionStage, context: Context) -> bool:
        """Write a fold, or write and publish the version itself. Gives whether it had to be computed."""
        version = context.keys[stage.name]
        was_newest = self.store.is_up_to_date(version)
        if context.forced or not was_newest:
            self._housekeeper.hold_version(version)
        self._outputs[stage.label], computed = obtain_version(stage, context)
        if stage.fold is not None:
            self._wrote_a_fold |= computed
            return computed
        stop_on_doubts(context.notes.remarks, self.pipeline.accept)
        if (computed or self._wrote_a_fold) and was_newest and not context.forced:
            context.remark("damage-mended", f"Version {version} was damaged or missing, and has been written again.")
        if computed and context.memo:
            context.memo.save(self.cache.folder / Origins(self.cache, self.store).memo_of(version))
        if not self.store.is_up_to_date(version):
            self._housekeeper.confirm_version(version)
            reports = [*self._reports.values(), self._report(stage.name, computed, context.notes)]
            self.change = publish(context, version, self.version, reports, self._clock(), self._newest)
        context.notes.remarks += [Remark("held-version", each) for each in hold_warnings(self.store, version)]
        return computed

    def _context(self, stage: AnyStage, scratch: Folder, forced: bool) -> Context:
        files: list[ParsedInput] = []
        inputs, entries, reads = files, {}, self.graph.reads(stage.label)
        for label in self.graph.names[: self.graph.names.index(stage.label)]:
            earlier, output = self.graph.stages[label], self._outputs[label]
            if not isinstance(output, Group):
                files = inputs = [parsed for parsed in output if parsed.rows]
                continue
            if isinstance(earlier, Stage) and earlier.as_inputs:
                inputs = earlier.as_inputs(output, inputs)
            if label in reads:
                # A stage sees the results of its own fold under their plain names.
                entries[earlier.name if earlier.fold == stage.fold else label] = output
        setup, executor = vars(stage.seen(self._setup)), self._executor(stage.label)
        return Context(
            **setup,
            executor=executor,
            scratch=scratch,
            forced=forced,
            inputs=inputs,
            files=files,
            entries=entries,
            fold=stage.fold,
        )

    def _report(self, name: str, computed: bool, notes: Notes) -> StageReport:
        seconds = round(self._seconds[name] + time.perf_counter() - self._attempt_began, 3)
        reused = notes.blocks_reused if computed else notes.blocks
        return StageReport(
            name, "computed" if computed else "cached", self.attempts[name], seconds, notes.blocks, reused
        )

    def _executor(self, name: str) -> Executor:
        def progress(step: str, done: int, total: int) -> None:
            for observer in self.observers:
                observer.progressed(name, step, done, total)

        return self._executors.reporting_to(progress)

    def _warn(self, name: str, message: str) -> None:
        self._warnings.append(message)
        for observer in self.observers:
            observer.warned(name, message)


def run_untracked(runner: Runner) -> Result:
    for name in runner.graph.names:
        retries.patiently(name, runner.pipeline.run.retries, partial(runner.execute, name))
    return runner.result()


def _groups_of(output: StageOutput) -> list[Group]:
    if isinstance(output, Group):
        return [output]
    # Files may share a part.
    return list({id(part): part for parsed in output for part in parsed.added or parsed.parts}.values())
