"""The faults. Each strikes one run at a random moment, and says whether it really struck."""

import errno
import itertools
import os
import random
import re
import signal
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from batchloom.storage.cache import SCRATCH
from batchloom.tasks.graph import STAGES
from tests.support.fault_site import TOMORROW, TONIGHT, Night, Site, restore
from tests.support.fault_victim import Ending, Job, Moment, Victim, cleans, runs
from tests.support.fault_workloads import Tables
from tests.support.loopback import DaskCluster, s3_environment
from tests.support.s3_proxy import Instead, Request, S3Proxy, refusal

_CTRL_C_SECONDS = 10
_MANIFEST = re.compile(r"(ingest/\w+/\w+|(?!ingest)\w+/\w+)/zarr\.json")
_CHUNK = re.compile(r".*/c(\.\d+)+")

Spoil = Callable[[Path, random.Random], None]


class LostError(Exception):
    """A run failed that should not have, or a published version went."""


class WrongError(Exception):
    """A run gave or did something other than what is promised."""


@dataclass
class Trial:
    site: Site
    random: random.Random
    proxy: S3Proxy | None
    cluster: DaskCluster | None
    outcomes: list[tuple[Night, ...]] = field(default_factory=lambda: [(TONIGHT,)])
    """In the end, the store must be as after undisturbed runs of the nights of one of these."""
    interrupted: bool = False
    """Whether the run's version is still to be made."""
    tables: Tables = field(default_factory=dict)
    """In place of the site's."""
    _released: threading.Event = field(default_factory=threading.Event)
    replies: list[Instead] = field(default_factory=list)
    _victims: list[Victim] = field(default_factory=list)

    @property
    def on_s3(self) -> bool:
        return self.site.folder.location.startswith("s3://")

    def start(
        self, night: Night = TONIGHT, user: str = "victim", halt_at: Moment | None = None, job: Job = runs
    ) -> Victim:
        environment = s3_environment(self.proxy.port, user) if self.on_s3 else {}
        self._victims.append(Victim(self.site.tables(night) | self.tables, environment, halt_at, job))
        return self._victims[-1]

    def halted_run(self, within: float = 1, after: float = 0) -> Victim | None:
        """A run with one thread halted at a random operation, or None if it ended before that."""
        moment = int(self.site.operations * self.random.uniform(after, within))
        if not self.on_s3:
            victim = self.start(halt_at=Moment(moment))
            if victim.halts():
                return victim
        else:
            halted, numbers = threading.Event(), itertools.count()

            def interfere(request: Request) -> Instead | None:
                if request.user not in ("victim", "worker"):
                    return None
                if next(numbers) == moment:
                    halted.set()
                    self._released.wait()
                try:
                    return self.replies.pop()
                except IndexError:
                    return None

            self.proxy.interfere = interfere
            victim, deadline = self.start(), time.monotonic() + 180
            while victim.is_running() and time.monotonic() < deadline:
                if halted.wait(0.01):
                    return victim
            self._released.set()
        self.succeeds(victim)
        return None

    def halted_among(self, pattern: str, again_after: int = 0) -> Victim | None:
        """The same, at an operation on such a path."""
        count = sum(re.search(pattern, path) is not None for path in self.site.paths)
        victim = self.start(halt_at=Moment(self.random.randrange(max(1, count)), pattern, again_after))
        if victim.halts():
            return victim
        self.succeeds(victim)
        return None

    def go_on(self, victim: Victim, *replies: Instead) -> None:
        """On S3, the next requests get these replies."""
        self.replies += replies
        self._released.set() if self.on_s3 else victim.go_on()

    def release(self) -> None:
        if self.on_s3:
            self.proxy.interfere = lambda request: None
        self._released.set()
        for victim in self._victims:
            victim.end()

    def succeeds(self, victim: Victim) -> Ending:
        if (ending := victim.ending()).status != 0:
            raise LostError(f"the run ended with status {ending.status}: {ending.detail}")
        return ending


def sigkill(trial: Trial) -> bool:
    if not (victim := trial.halted_run()):
        return False
    if trial.random.random() < 0.5:  # inside an operation, not only before one
        trial.go_on(victim)
        time.sleep(trial.random.uniform(0, 0.002))
    if victim.is_running():
        victim.signal(signal.SIGKILL)
    trial.interrupted = True
    return victim.ending().status == -signal.SIGKILL


def ctrl_c(trial: Trial) -> bool:
    if not (victim := trial.halted_run()):
        return False
    victim.signal(signal.SIGINT)
    trial.go_on(victim)
    ending = victim.ending(_CTRL_C_SECONDS)
    if ending.status not in (0, 130) or victim.left_processes():
        raise WrongError(f"Ctrl-C left a process, or ended the run with status {ending.status}: {ending.detail}")
    trial.interrupted = True
    return ending.status == 130


def worker_killed(trial: Trial) -> bool:
    process_ids = trial.cluster.process_ids()
    if not (victim := trial.halted_run(within=0.8)):
        return False
    trial.go_on(victim)
    struck = False
    while not struck and victim.is_running(after=0.002):
        struck = trial.cluster.kill_a_busy_worker(process_ids)
    trial.succeeds(victim)
    trial.cluster.wait_for_workers(2)
    return struck


def io_error(trial: Trial) -> bool:
    if not (victim := trial.halted_run()):
        return False
    victim.go_on(trial.random.choice([errno.EIO, errno.ESTALE, errno.ETIMEDOUT]))
    trial.succeeds(victim)
    return True


def s3_errors(trial: Trial) -> bool:
    """Three requests in a row fail, each before or after the server has carried it out."""
    if not (victim := trial.halted_run(within=0.9)):
        return False
    replies = trial.random.sample([refusal(500, "InternalError"), refusal(503, "ServiceUnavailable"), None], 3)
    trial.go_on(victim, *(Instead(reply, trial.random.random() < 0.5) for reply in replies))
    trial.succeeds(victim)
    return not trial.replies


def full_disk(trial: Trial) -> bool:
    if not (victim := trial.halted_run()):
        return False
    victim.go_on(errno.ENOSPC)
    ending = victim.ending()
    if ending.status and (ending.status != 1 or "No space left" not in ending.detail):
        raise WrongError(f"a full disk ended the run with status {ending.status}: {ending.detail}")
    trial.interrupted = True
    return ending.status == 1


def damage(trial: Trial, spoil: Callable[[bytes, random.Random], bytes | None]) -> bool:
    """To a chunk or a manifest, before a run or during it. It has struck if the run had to write the object again."""
    cache = trial.site.cache
    restore(cache, trial.site.tonights_cache)
    pattern = trial.random.choice([_MANIFEST, _CHUNK, _CHUNK])
    name = _cache_object(trial, pattern)
    during = pattern is _CHUNK and trial.random.random() < 0.5
    if during and not (victim := trial.halted_run(within=0.4)):
        return False
    try:
        sound = cache.read(name)
        spoilt = spoil(sound, trial.random)
        cache.remove(name) if spoilt is None else cache.write(name, spoilt)
    finally:
        if during:
            trial.go_on(victim)
    trial.succeeds(victim if during else trial.start())
    return name in cache.sizes() and cache.read(name) == sound


def damage_to_a_stage(trial: Trial) -> bool:
    """To what any stage of the same run has left in the cache."""
    if not (victim := trial.halted_run(after=0.3)):
        return False
    cache = Path(trial.site.cache.location)
    names = [name for name in trial.site.cache.sizes() if _CHUNK.fullmatch(name) and name.split("/")[0] in STAGES]
    return _spoil_and_go_on(trial, victim, [cache / name for name in names], _delete, _truncate, flip_in_place)


def damage_to_scratch(trial: Trial) -> bool:
    """To a plan on disk, or to rows that the mover has put aside."""
    if not (victim := trial.halted_among(rf"/{SCRATCH}/.*/")):
        return False
    scratch = trial.site.cache / SCRATCH
    files = [Path(scratch.location, name) for name, size in scratch.sizes().items() if size]
    return _spoil_and_go_on(trial, victim, files, _delete, _truncate, flip_in_place)


def damage_to_a_mapping(trial: Trial, spoil: Spoil) -> bool:
    if not (victim := trial.halted_among(r"out\.zarr/.*/(x|timeline)/")):
        return False
    mapped = [Path(path) for path in victim.mapped_files() if path.startswith(trial.site.cache.location)]
    return _spoil_and_go_on(trial, victim, mapped, spoil)


def _spoil_and_go_on(trial: Trial, victim: Victim, files: list[Path], *spoils: Spoil) -> bool:
    struck = False
    # The run's other thread goes on, and may be done with the file.
    with suppress(FileNotFoundError, IndexError):
        trial.random.choice(spoils)(trial.random.choice(sorted(files)), trial.random)
        struck = True
    trial.go_on(victim)
    # A mapped file that is cut short ends the process, as a kill does.
    trial.succeeds(trial.start() if victim.ending().status == -signal.SIGBUS else victim)
    return struck


def _delete(path: Path, _: random.Random) -> None:
    path.unlink()


def _cache_object(trial: Trial, pattern: re.Pattern[str]) -> str:
    """One that tonight's run has made."""
    new = trial.site.cache.sizes().keys() - trial.site.last_nights_cache.keys()
    return trial.random.choice(sorted(name for name in new if name.split("/")[0] in STAGES and pattern.fullmatch(name)))


def _truncate(path: Path, random: random.Random) -> None:
    os.truncate(path, random.choice([0, random.randrange(path.stat().st_size)]))


def flip_in_place(path: Path, random: random.Random) -> None:
    with path.open("r+b") as file:
        os.pwrite(file.fileno(), flipped(file.read(), random), 0)


def flipped(content: bytes, random: random.Random) -> bytes:
    changed = bytearray(content)
    changed[random.randrange(len(changed))] ^= 1 << random.randrange(8)
    return bytes(changed)


def rival(trial: Trial, job: Job) -> bool:
    """A second run or `clean`, on the same cache and output, of the same night or the next."""
    if not (victim := trial.halted_run()):
        return False
    night = trial.random.choice([TONIGHT, TOMORROW, TOMORROW])
    other = trial.start(night, "observer", job=job)
    # Sometimes it has the field to itself for a while, unless it has to wait for a lock.
    other.is_running(after=trial.random.choice([0, 0.05, 2]))
    trial.go_on(victim)
    trial.succeeds(victim), trial.succeeds(other)
    if job is runs and night != TONIGHT:
        trial.outcomes = [(TONIGHT, night), (night, TONIGHT)]
    return True


@dataclass(frozen=True)
class Kind:
    strike: Callable[[Trial], bool]
    venues: tuple[str, ...]
    """One for each fault of a whole campaign. Threads on a disk are ten times quicker than S3, and come most often."""
    workloads: tuple[str, ...] = ()
    """Where it needs one of these."""
    spares_readers: bool = True
    """False for damage to the store itself, which a reader is rightly told of."""


_MAPPED = ("dense", "nightly")
_WITH_PLANS_ON_DISK = ("dense", "sparse", "windowed", "nightly", "ids", "exports")

ON_THREADS = ("threads",) * 30
ON_A_DISK = ("threads", "cluster", *["threads"] * 33)
ANYWHERE = (*ON_A_DISK, "threads on S3", *["threads"] * 7)

OF_RUNS = {
    "SIGKILL": Kind(sigkill, (*ANYWHERE, "cluster on S3")),
    "Ctrl-C": Kind(ctrl_c, ANYWHERE),
    "worker killed": Kind(worker_killed, (*["cluster"] * 4, "cluster on S3")),
    "I/O error": Kind(io_error, ON_A_DISK),
    "S3 500, 503, hang-up": Kind(s3_errors, (*["threads on S3"] * 4, "cluster on S3")),
    "full disk": Kind(full_disk, ON_A_DISK),
    "cache object deleted": Kind(partial(damage, spoil=lambda content, _: None), ANYWHERE),
    "cache object cut short": Kind(partial(damage, spoil=lambda c, random: c[: random.randrange(len(c))]), ANYWHERE),
    "cache bit flipped": Kind(partial(damage, spoil=flipped), ANYWHERE),
    "stage's output damaged": Kind(damage_to_a_stage, ON_A_DISK),
    "plan on disk damaged": Kind(damage_to_scratch, ON_THREADS, _WITH_PLANS_ON_DISK),
    "mapped file deleted": Kind(partial(damage_to_a_mapping, spoil=_delete), ON_THREADS, _MAPPED),
    "mapped file cut short": Kind(partial(damage_to_a_mapping, spoil=_truncate), ON_THREADS, _MAPPED),
    "mapped file changed": Kind(partial(damage_to_a_mapping, spoil=flip_in_place), ON_THREADS, _MAPPED),
    "two runs at once": Kind(partial(rival, job=runs), ANYWHERE),
    "clean during a run": Kind(partial(rival, job=cleans), ANYWHERE),
}
