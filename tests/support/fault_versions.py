"""The faults that strike what a store keeps: its checks, tags, holds, root and shared chunks."""

import errno
import signal
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import batchloom
from batchloom.core.settings import Pipeline
from batchloom.storage.groups import METADATA
from tests.support.fault_kinds import (
    ANYWHERE,
    ON_A_DISK,
    ON_THREADS,
    Kind,
    LostError,
    Trial,
    WrongError,
    flip_in_place,
    flipped,
)
from tests.support.fault_site import TOMORROW, TONIGHT, Site
from tests.support.fault_victim import Ending, Job, Moment, runs

_TAG = "prod"
_OPERATIONS_OF_A_COMMAND = 14


def _pins(version: str, by_tag: bool, pipeline: Pipeline) -> str:
    store = str(pipeline.output.path)
    return batchloom.tag(store, _TAG, version) if by_tag else batchloom.rollback(store, version)


def _repairs(pipeline: Pipeline) -> object:
    return batchloom.repair(str(pipeline.output.path))


def _state(site: Site) -> tuple[object, ...]:
    return site.published(), site.store.latest(), site.store.held(), site.store.tags()


def _struck(trial: Trial, job: Job, operations: int) -> Ending | None:
    """Killed, or with an error from one call. None if it ended first."""
    victim = trial.start(halt_at=Moment(trial.random.randrange(operations)), job=job)
    if not victim.halts():
        victim.ending()
        return None
    number = trial.random.choice([None, None, errno.EIO, errno.ENOSPC])
    victim.go_on(number) if number else victim.signal(signal.SIGKILL)
    if (ending := victim.ending()).status not in (0, 1, 2, -signal.SIGKILL):
        raise LostError(f"it ended with status {ending.status}: {ending.detail}")
    return ending


@contextmanager
def _unpinned_afterwards(site: Site) -> Iterator[None]:
    try:
        yield
    finally:
        site.store.release()
        if site.store.tags():
            site.store.untag(_TAG)


def bad_night(trial: Trial) -> bool:
    """A run that must fail its check is struck, and then run again."""
    before = _state(trial.site)
    trial.tables = {"check": {"min_rows": 1_000_000}}
    struck = _struck(trial, runs, trial.site.operations // 2)
    ending = trial.start().ending()
    if ending.status != 2 or "fails [check]" not in ending.detail or _state(trial.site) != before:
        raise WrongError(f"a bad night ended with status {ending.status}, and left {_state(trial.site)} for {before}")
    trial.tables, trial.interrupted = {}, True
    return struck is not None


def pinned_during_a_run(trial: Trial, by_tag: bool) -> bool:
    """The version that the run is about to prune. Either the command is refused, or the version outlives two runs."""
    site, oldest = trial.site, trial.site.published()[0]
    if not (victim := trial.halted_run(within=1.2, after=trial.random.choice([0, 0.8]))):
        return False
    with _unpinned_afterwards(site):
        command = trial.start(user="observer", job=partial(_pins, oldest, by_tag))
        command.is_running(after=trial.random.choice([0, 0.05, 2]))
        trial.go_on(victim)
        trial.succeeds(victim)
        if (ending := command.ending()).status:
            if "has no version" not in ending.detail or oldest in site.published():
                raise LostError(f"the command ended with status {ending.status}: {ending.detail}")
            return True
        trial.succeeds(trial.start(TOMORROW))
        trial.outcomes = [(TONIGHT, TOMORROW)]
        pinned = site.store.tags().get(_TAG) if by_tag else site.store.root()["latest"]
        if pinned != oldest or oldest not in site.published() or site.fault_in(oldest):
            raise LostError(f"{oldest} was pinned, and the store has {_state(site)}")
    return True


def struck_command(trial: Trial) -> bool:
    """A tag or a rollback is all there or not at all."""
    site, by_tag = trial.site, trial.random.random() < 0.5
    before, published = _state(site), site.published()
    after = (published, before[1], None, {_TAG: published[0]}) if by_tag else (published, *[published[0]] * 2, {})
    with _unpinned_afterwards(site):
        ending = _struck(trial, partial(_pins, published[0], by_tag), _OPERATIONS_OF_A_COMMAND)
        if _state(site) not in ([before, after] if ending and ending.status else [after]):
            raise WrongError(f"the command ended with {ending}, and left {_state(site)} for {before}")
    trial.interrupted = True
    return ending is not None


def damaged_root(trial: Trial) -> bool:
    """`repair` is struck too, and then run again."""
    folder, chance = trial.site.store.folder, trial.random
    before, root = _state(trial.site), folder.read(METADATA)
    spoilt = chance.choice([None, root[: chance.randrange(len(root))], flipped(root, chance)])
    folder.remove(METADATA) if spoilt is None else folder.write(METADATA, spoilt)
    if not trial.on_s3:
        _struck(trial, _repairs, 2 * _OPERATIONS_OF_A_COMMAND)
    trial.succeeds(trial.start(job=_repairs))
    if sorted(trial.site.published()) != sorted(before[0]):
        raise LostError(f"repair made {_state(trial.site)} of {before}, from {spoilt!r}")
    # Without a history the order is a guess from the files' times, and `repair` says so.
    if trial.site.published() != before[0]:
        trial.site.store.publish(before[0][-1])
    trial.interrupted = True
    return True


def damaged_shared_chunk(trial: Trial) -> bool:
    """The next version must not inherit it. It has struck if that version shares other chunks."""
    site = trial.site
    newest = Path(site.store.folder.location, str(site.store.newest()))
    chunk = trial.random.choice(sorted(newest.glob("train/*/x/c.*")))
    sound = chunk.read_bytes()
    trial.random.choice([partial(flip_in_place, chunk, trial.random), partial(chunk.write_bytes, sound[:-9])])()
    try:
        trial.succeeds(trial.start())
        if fault := site.fault_in(site.version_after(TONIGHT)):
            raise WrongError(fault)
    finally:
        chunk.write_bytes(sound)
    return any(path.stat().st_nlink > 1 for path in newest.rglob("c.*"))


OF_VERSIONS = {
    "bad night struck": Kind(bad_night, ON_A_DISK),
    "tag during a run": Kind(partial(pinned_during_a_run, by_tag=True), ANYWHERE),
    "rollback during a run": Kind(partial(pinned_during_a_run, by_tag=False), ANYWHERE),
    "tag or rollback struck": Kind(struck_command, ON_THREADS),
    "root damaged, repair": Kind(damaged_root, ANYWHERE, spares_readers=False),
    "linked chunk damaged": Kind(damaged_shared_chunk, ON_A_DISK, ("nightly",), spares_readers=False),
}
