"""Write a version and publish it. A published one only has its damaged objects replaced: no value ever changes."""

from contextlib import suppress
from dataclasses import dataclass, replace

from batchloom.core.change import LEAST_SHIFT, Change
from batchloom.core.errors import BatchloomError, DamagedError
from batchloom.core.kernels.indexing import grouped
from batchloom.storage.arrays import Array
from batchloom.storage.folds import is_in_a_fold
from batchloom.storage.groups import Group
from batchloom.storage.versions import Store
from batchloom.storage.versions.root import names_in
from batchloom.tasks.compare import drift
from batchloom.tasks.compare.baseline import Baseline
from batchloom.tasks.compare.drift import moved_examples_warning, renumbering_warning
from batchloom.tasks.context import Context
from batchloom.tasks.engine.events import StageReport
from batchloom.tasks.stage import VersionStage

_CHUNKS_PER_TASK = 64


def publish(
    context: Context, name: str, version: Group, reports: list[StageReport], now: float, after: str | None
) -> Change | None:
    """Publish the version, and give how it differs from the last. `after` was the newest when the run began."""
    change = None
    if baseline := Baseline.of(context):
        # A damaged last version must not stand in the way of a sound one.
        with suppress(DamagedError):
            if warning := moved_examples_warning(context, baseline, version):
                context.remark("moved-examples", warning)
            if warning := renumbering_warning(context.pipeline, baseline.version, version):
                context.remark("renumbered", warning)
            change = drift.compare(context, baseline.version, version)
    stages = [{"name": report.name, "state": report.state, "seconds": report.seconds} for report in reports]

    def refuse_if_overtaken(newest: str | None) -> None:
        if newest != after:
            raise OvertakenError

    context.store.publish(
        name, now, {"stages": stages, "change": change and change.lines(LEAST_SHIFT)}, refuse_if_overtaken
    )
    return change


class OvertakenError(Exception):
    """Another run has published since this one began, so this one's data may be older, and its new codes taken."""


def hold_warnings(store: Store, version: str) -> list[str]:
    """Warn of a rollback's hold. That happens in every run, so that a hold is not forgotten."""
    if (held := store.held()) in (None, version):
        return []
    return [
        f"Version {version} is published beside {held}, which a rollback holds as the latest. "
        f"`batchloom rollback {store.folder} --release` ends the hold."
    ]


@dataclass(frozen=True)
class _ChunkPairs:
    """Some chunks of an array, as it was published and as it has been computed again."""

    path: str
    published: Array
    again: Array
    numbers: list[int]

    def rows(self, number: int) -> tuple[int, int]:
        size = self.published.chunk_rows
        return number * size, min(len(self.published), (number + 1) * size)


def obtain_version(stage: VersionStage, context: Context) -> tuple[Group, bool]:
    """Find or write the version. Under force, a published one is written again to scratch, and compared."""
    name = context.keys[stage.name]
    if not context.forced or name not in names_in(context.store.history()):
        return stage.obtain(context)
    try:
        published = Group.open(stage.draft(context).folder)
    except DamagedError:
        return stage.obtain(context)
    again, _ = stage.obtain(replace(context, store=Store(context.scratch / "again")))

    # A fold is compared by its own stage.
    forms = [
        {
            path: (array["shape"], array["dtype"])
            for path, array in each.manifest["arrays"].items()
            if not is_in_a_fold(path)
        }
        for each in (published, again)
    ]
    for path in sorted(forms[0].keys() | forms[1].keys()):
        if forms[0].get(path) != forms[1].get(path):
            raise _differs(path)
    tasks = [
        _ChunkPairs(path, published.array(path), again.array(path), list(numbers))
        for path in forms[0]
        for numbers in grouped(range(published.array(path).chunk_count), _CHUNKS_PER_TASK)
    ]
    # All is compared before anything is replaced, so that no version is a mix of two results.
    damaged = [chunks for chunks in context.executor.map("comparing", _damaged, None, tasks) if chunks.numbers]
    context.executor.map("mending", _replace, None, damaged)
    published.write_metadata()
    published.folder.flush(published.object_names())
    return published, True


def _damaged(_: None, chunks: _ChunkPairs) -> _ChunkPairs:
    numbers = []
    for number in chunks.numbers:
        wanted = chunks.again.read(*chunks.rows(number))
        try:
            if chunks.published.read(*chunks.rows(number)).tobytes() != wanted.tobytes():
                raise _differs(chunks.path)
        except DamagedError:
            numbers.append(number)
    return replace(chunks, numbers=numbers)


def _replace(_: None, chunks: _ChunkPairs) -> None:
    for start, stop in map(chunks.rows, chunks.numbers):
        chunks.published.write(chunks.again.read(start, stop), start)


def _differs(path: str) -> BatchloomError:
    return BatchloomError(
        f"Computed again, {path} differs from that of the published version, which is left as it is.\n"
        "A function or a library gives other values than it did. To publish them as a new version, change the seed."
    )
