"""The faults that strike a loader's lease on the version that tonight's run would prune."""

import errno
import signal
from functools import partial

import xxhash

import batchloom
from batchloom.core.errors import BatchloomError
from batchloom.core.settings import Pipeline
from batchloom.reading.dataset import Dataset
from batchloom.reading.loader import Loader
from tests.support.fault_kinds import ANYWHERE, ON_THREADS, Kind, LostError, Trial, WrongError
from tests.support.fault_site import TOMORROW, TONIGHT, Site
from tests.support.fault_victim import Moment, cleans

_READS_OF_AN_EPOCH = 8  # the smallest workload has about as many
_OPERATIONS_OF_A_LEASE = 3


def _loader(data: Dataset) -> Loader:
    return data.loader(batch_size=12, dense=True)


def _first_epoch(loader: Loader) -> str:
    loader.set_epoch(0)
    return xxhash.xxh3_128_hexdigest(b"".join(batch[name].tobytes() for batch in loader for name in sorted(batch)))


def _trains(version: str, pipeline: Pipeline) -> str:
    return _first_epoch(_loader(batchloom.open(str(pipeline.output.path), version)))


def _check_pruned(site: Site, version: str) -> None:
    if version in site.published() or (site.store.folder / version).sizes():
        raise WrongError(f"no loader has {version} any more, and it was not pruned")


def opened_during_a_run(trial: Trial) -> bool:
    """A loader whose version is still published keeps it through two runs. One that is too late may be told so."""
    site, oldest = trial.site, trial.site.published()[0]
    data = batchloom.open(site.store.folder.location, oldest)
    batches = _first_epoch(_loader(data))
    if not (victim := trial.halted_run(after=trial.random.choice([0, 0.8]))):
        return False
    loader, is_in_time = _loader(data), oldest in site.published()
    trial.go_on(victim)
    trial.succeeds(victim), trial.succeeds(trial.start(TOMORROW))
    trial.outcomes = [(TONIGHT, TOMORROW)]
    try:
        if _first_epoch(loader) != batches:
            raise WrongError(f"a loader of {oldest} gave other batches after two runs")
    except BatchloomError as error:
        if is_in_time or "was pruned" not in str(error):
            raise LostError(f"a loader held {oldest}, and met this: {error}") from None
    return True


def pruning_under_a_loader(trial: Trial) -> bool:
    """A run and `clean` come and go in the middle of another process's epoch."""
    site, oldest = trial.site, trial.site.published()[0]
    batches = _first_epoch(_loader(batchloom.open(site.store.folder.location, oldest)))
    moment = Moment(trial.random.randrange(_READS_OF_AN_EPOCH), r"/train/\d+/(x|row|start|label|target)/(\w+/)?c\.")
    reader = trial.start(halt_at=moment, job=partial(_trains, oldest))
    struck = reader.halts() and any("reader-" in name for name in (site.store.folder / oldest).sizes())
    trial.succeeds(trial.start()), trial.succeeds(trial.start(job=cleans))
    reader.go_on()
    if not struck:  # it was still planning its epoch, and had no loader yet
        reader.ending()
        return False
    if trial.succeeds(reader).detail != batches:
        raise WrongError(f"a loader of {oldest} gave other batches")
    trial.succeeds(trial.start(job=cleans))
    _check_pruned(site, oldest)
    return True


def struck_loader(trial: Trial) -> bool:
    """It is killed, or cannot write or remove its lease. That costs it no batch, and keeps no version for good."""
    site, oldest = trial.site, trial.site.published()[0]
    batches = _first_epoch(_loader(batchloom.open(site.store.folder.location, oldest)))
    moment = Moment(trial.random.randrange(_OPERATIONS_OF_A_LEASE), "/reader-")
    reader = trial.start(halt_at=moment, job=partial(_trains, oldest))
    struck = reader.halts()
    if number := trial.random.choice([None, None, errno.EIO, errno.ENOSPC, errno.EACCES]):
        reader.go_on(number)
        if trial.succeeds(reader).detail != batches:
            raise WrongError(f"a loader of {oldest} gave other batches")
    elif struck:
        reader.signal(signal.SIGKILL)
    reader.ending()
    trial.succeeds(trial.start())
    _check_pruned(site, oldest)
    return struck


OF_READERS = {
    "loader during a run": Kind(opened_during_a_run, ANYWHERE),
    "pruning under a loader": Kind(pruning_under_a_loader, ON_THREADS),
    "loader struck": Kind(struck_loader, ON_THREADS),
}
