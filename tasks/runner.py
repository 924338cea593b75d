"""One run of a pipeline, a stage at a time. The Prefect flow and `run_untracked` differ only in who retries."""

import time
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial

from batchloom.core.change import Change
from batchloom.core.errors import DamagedError, InputError
from batchloom.core.settings import Pipeline
from batchloom.core.settings.checks import check_form
from batchloom.core.settings.derived import holdout_by
from batchloom.core.wording import nearest, quoted
from batchloom.storage.cache import Cache, find_or_build
from batchloom.storage.cache.parsed import ParsedInput
from batchloom.storage.fs import open_folder
from batchloom.storage.groups import METADATA, Draft, Facts, Group
from batchloom.storage.versions import Store
from batchloom.tasks.context import Context, Notes, Sizes
from batchloom.tasks.events import Observer, Result, StageReport
from batchloom.tasks.graph import STAGES, Graph
from batchloom.tasks.lifecycle import drift
from batchloom.tasks.lifecycle.housekeeping import Clock, Housekeeper
from batchloom.tasks.lifecycle.stability import moved_examples_warning
from batchloom.tasks.preflight import preflight
from batchloom.tasks.runtime import retries
from batchloom.tasks.runtime.choose import Pools
from batchloom.tasks.runtime.executor import Pool
from batchloom.tasks.stages import ingest


class Runner:
    """Call `execute` for each of `graph.names` in turn, again after a transient failure, and then `result`."""

    def __init__(
        self,
        pipeline: Pipeline,
        force: Collection[str] = (),
        observers: Sequence[Observer] = (),
        sizes: Sizes | None = None,
        clock: Clock = time.time,
    ) -> None:
        """The pipeline's locations are absolute. A forced stage is computed again, as is all that depends on it."""
        self._began = time.perf_counter()
        self.pipeline, self.graph, self.observers = pipeline, Graph(pipeline), list(observers)
        for name in set(force) - set(self.graph.names):
            raise InputError(f"This pipeline has no stage {quoted(name)} to force. {nearest(name, self.graph.names)}")
        self._sizes = sizes or Sizes()
        retries.patiently("The first look at the data", pipeline.run.retries, partial(preflight, pipeline, self._sizes))
        self.cache = Cache(open_folder(pipeline.run.cache))
        self.store = Store(open_folder(str(pipeline.output.path)))
        self.keys: dict[str, str] = {}
        self.entries: dict[str, Group] = {}
        self.attempts: Counter[str] = Counter()
        self.change: Change | None = None

        self._clock, self._housekeeper = clock, Housekeeper(pipeline, clock)
        self._forced = {name for name in self.graph.names if {name, *self.graph.ancestors(name)} & set(force)}
        self._pools = Pools(pipeline)
        self._surveyed: list[ingest.Surveyed] = []
        self._inputs: list[ParsedInput] = []
        self._reports: dict[str, StageReport] = {}
        self._seconds: defaultdict[str, float] = defaultdict(float)
        self._warnings: list[str] = []

    def execute(self, name: str) -> StageReport:
        """One attempt at one stage."""
        self.attempts[name] += 1
        for observer in self.observers:
            observer.started(name, self.attempts[name])
        began = time.perf_counter()
        try:
            with self._housekeeper.attempt():
                computed, notes = self._mending_the_cache(name)
                if name == "write":
                    self._publish(notes, computed, time.perf_counter() - began)
                    notes.warnings += self._housekeeper.finish()
        except Exception as error:
            for observer in self.observers:
                observer.failed(name, self.attempts[name], error)
            raise
        finally:
            self._seconds[name] += time.perf_counter() - began

        for warning in notes.warnings:
            self._warn(name, warning)
        blocks = notes.blocks if name == "ingest" else max(1, notes.blocks)
        report = self._reports[name] = StageReport(
            name=name,
            state="computed" if computed else "cached",
            attempts=self.attempts[name],
            seconds=round(self._seconds[name], 3),
            blocks=blocks,
            blocks_reused=notes.blocks_reused if computed else blocks,
        )
        for observer in self.observers:
            observer.finished(report)
        return report

    def result(self) -> Result:
        seconds = round(time.perf_counter() - self._began, 3)
        stages = list(self._reports.values())
        return Result(str(self.store.folder), self.keys["write"], seconds, self._warnings, stages, self.change)

    def _mending_the_cache(self, name: str) -> tuple[bool, Notes]:
        """A flipped bit shows only when a later stage reads it. Its entry is then computed again, in the same run."""
        try:
            return self._run(name, name in self._forced)
        except DamagedError as error:
            damaged = self._unseal_damaged()
            if not damaged:
                raise
            self._warn(name, f"The cache was damaged, and is being mended: {error}")
        for earlier in damaged:
            _, notes = self._run(earlier, forced=False)
            self._reports[earlier] = replace(
                self._reports[earlier], state="computed", blocks_reused=notes.blocks_reused
            )
        return self._run(name, name in self._forced)

    def _unseal_damaged(self) -> list[str]:
        used = [("ingest", part) for parsed in self._inputs for part in parsed.parts]
        used += [(name, entry) for name, entry in self.entries.items() if name != "write"]
        sound = self._pool("ingest").map("checking", _is_sound, None, [group for _, group in used])
        damaged = [each for each, is_sound in zip(used, sound, strict=True) if not is_sound]
        for _, group in damaged:
            group.folder.remove(METADATA)
        return list(dict.fromkeys(name for name, _ in damaged))

    def _run(self, name: str, forced: bool) -> tuple[bool, Notes]:
        if name == "ingest":
            return self._ingest(forced)
        is_published = name == "write" and self.store.latest() == self.keys[name]
        if name == "write":
            if forced or not is_published:
                self._housekeeper.hold_version(self.keys[name])
            draft = Draft(self.store.folder / self.keys[name], self._sizes.chunk_bytes, durable=True)
        else:
            draft = Draft(self.cache.entry(name, self.keys[name]), self._sizes.chunk_bytes)
        notes = Notes()

        def build() -> Facts:
            entries = {other: self.entries[other] for other in self.graph.reads(name) if other != "ingest"}
            with self.cache.scratch(self._housekeeper.token) as scratch:
                pool = self._pool(name)
                context = Context(
                    self.pipeline, pool, self.cache, self._sizes, scratch, forced, self._inputs, entries, notes
                )
                facts = STAGES[name].compute(context, draft)
            return {"warnings": notes.warnings, "left_out": notes.left_out, "blocks": notes.blocks} | facts

        entry, computed = find_or_build(draft, build, forced)
        self.entries[name] = entry
        if computed and is_published and not forced:
            notes.warnings.append(f"Version {self.keys[name]} was damaged or missing, and has been written again.")
        if not computed:
            notes.blocks = entry.facts["blocks"]
            # A version lists the warnings of all the stages, which have each told their own.
            notes.warnings = [] if name == "write" else entry.facts["warnings"]
        if name == "catalog":
            check_form(self.pipeline, entry.facts, "time" in entry and entry.array("time").dtype.kind == "M")
        return computed, notes

    def _ingest(self, forced: bool) -> tuple[bool, Notes]:
        if "ingest" not in self._reports:
            self.cache.claim()
        notes, pool = Notes(), self._pool("ingest")
        if "ingest" not in self._reports:
            self._surveyed = ingest.survey(self.pipeline, self.cache, pool, self._sizes)
            self.keys = self.graph.keys(ingest.key_of(self._surveyed))
            self._housekeeper.begin(self._surveyed, self.keys)
        inputs, computed = ingest.ingest(self._surveyed, self.cache, pool, self._sizes, forced, notes)
        self._inputs = [parsed for parsed in inputs if parsed.rows]
        return computed, notes

    def _publish(self, notes: Notes, computed: bool, seconds: float) -> None:
        if (latest := self.store.latest()) == self.keys["write"]:
            return
        self._housekeeper.confirm_version(self.keys["write"])
        if latest is not None:
            # A damaged last version must not stand in the way of a sound one.
            with suppress(DamagedError):
                previous = self.store.open()
                versions = previous.facts, self.entries["write"].facts
                if warning := moved_examples_warning(*versions, self._inputs, holdout_by(self.pipeline)):
                    notes.warnings.append(warning)
                self.change = drift.compare(previous, self.entries["write"])
        times = [(report.name, report.state, report.seconds) for report in self._reports.values()]
        times.append(("write", "computed" if computed else "cached", round(self._seconds["write"] + seconds, 3)))
        stages = [{"name": name, "state": state, "seconds": seconds} for name, state, seconds in times]
        details = {"stages": stages, "change": self.change and self.change.lines()}
        self.store.publish(self.keys["write"], self._clock(), details)

    def _pool(self, name: str) -> Pool:
        def progress(step: str, done: int, total: int) -> None:
            for observer in self.observers:
                observer.progressed(name, step, done, total)

        return self._pools.reporting_to(progress)

    def _warn(self, name: str, message: str) -> None:
        self._warnings.append(message)
        for observer in self.observers:
            observer.warned(name, message)


def run_untracked(runner: Runner) -> Result:
    for name in runner.graph.names:
        retries.patiently(name, runner.pipeline.run.retries, partial(runner.execute, name))
    return runner.result()


def _is_sound(_: None, group: Group) -> bool:
    return group.is_sound()
