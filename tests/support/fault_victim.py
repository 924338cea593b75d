"""A run in a process of its own, which halts at a chosen system call or S3 request so that a fault can strike there."""

import errno
import faulthandler
import itertools
import multiprocessing
import os
import re
import signal
import sys
import threading
import traceback
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from multiprocessing.connection import Connection, wait
from typing import Any

import psutil

from batchloom.core.errors import BatchloomError, InputError
from batchloom.core.settings import Pipeline
from batchloom.storage.pipeline_file import load_pipeline
from batchloom.tasks.engine.housekeeping import clean
from batchloom.tasks.engine.runner import Runner, run_untracked
from tests.support.fault_site import SIZES
from tests.support.fault_workloads import Tables

HUNG_SECONDS = 180

_SHOW_STACKS_AND_END = signal.SIGUSR1
_FILE_EVENTS = ("open", "os.rename", "os.link", "os.remove", "os.mkdir", "os.rmdir", "os.listdir", "shutil.rmtree")

# Forking from a process that has imported everything saves seconds for each of hundreds of runs.
_processes = multiprocessing.get_context("forkserver")
_processes.set_forkserver_preload(["tests.support.fault_imports"])
_reaping = threading.Lock()  # an exit status can be read only once, and starting any process looks at those of all


Job = Callable[[Pipeline], object]


def runs(pipeline: Pipeline) -> object:
    return run_untracked(Runner(pipeline, sizes=SIZES))


def cleans(pipeline: Pipeline) -> object:
    return clean(pipeline, SIZES)


@dataclass(frozen=True)
class Moment:
    number: int
    among: str = ""
    """A pattern for the paths whose operations are counted."""
    again_after: int = 0
    """So many operations later, it halts once more."""


class HungError(Exception):
    pass


@dataclass(frozen=True)
class Ending:
    status: int
    """As the command would exit, or the negated number of the signal that killed it."""
    detail: Any = None
    """The run's result, or its error."""
    paths: tuple[str, ...] = ()
    """Of each operation on a file."""


class Victim:
    def __init__(
        self, tables: Tables, environment: Mapping[str, str], halt_at: Moment | None = None, job: Job = runs
    ) -> None:
        self._connection, theirs = _processes.Pipe()
        self._process = _processes.Process(target=_live, args=(theirs, tables, environment, halt_at, job))
        self._process.daemon = True
        with _reaping:
            self._process.start()
        theirs.close()
        self._ending: Ending | None = None
        self._receive(HUNG_SECONDS)  # it has its own process group by now

    def halts(self) -> bool:
        """Wait for the chosen operation. False if the run ends before it."""
        return self._receive(HUNG_SECONDS) == "halted"

    def go_on(self, failing_with: int | None = None) -> None:
        """ENOSPC lasts for all later writes. Any other error number fails the one operation."""
        with suppress(BrokenPipeError):  # it has ended without the halted thread, and `ending` says how
            self._connection.send(failing_with)

    def signal(self, number: int) -> None:
        os.killpg(self._process.pid, number)

    def mapped_files(self) -> list[str]:
        return [each.path for each in psutil.Process(self._process.pid).memory_maps()]

    def is_running(self, after: float = 0) -> bool:
        return self._ending is None and not self._connection.poll(after)

    def ending(self, patience: float = HUNG_SECONDS) -> Ending:
        while self._ending is None and self._receive(patience):
            pass
        if not wait([self._process.sentinel], patience):
            self._give_up(patience)
        with _reaping:
            return self._ending or Ending(self._process.exitcode)

    def end(self) -> None:
        """A trial that fails may leave it halted."""
        if not wait([self._process.sentinel], 0):
            self._process.kill()

    def left_processes(self) -> bool:
        with suppress(ProcessLookupError):
            self.signal(0)
            return True
        return False

    def _receive(self, patience: float) -> object:
        if not self._connection.poll(patience):
            self._give_up(patience)
        try:
            message = self._connection.recv()
        except (EOFError, ConnectionResetError):
            return None
        if isinstance(message, Ending):
            self._ending = message
        return message

    def _give_up(self, patience: float) -> None:
        os.kill(self._process.pid, _SHOW_STACKS_AND_END)
        wait([self._process.sentinel], patience)
        self._process.kill()
        raise HungError(f"the process did not end within {patience} s; its threads' stacks are on standard error")


def _live(parent: Connection, tables: Tables, environment: Mapping[str, str], halt_at: Moment | None, job: Job) -> None:
    os.setpgid(0, 0)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    faulthandler.register(_SHOW_STACKS_AND_END, chain=True)
    os.environ.update(environment)
    pipeline = load_pipeline(tables)
    disk = _Disk(parent, halt_at, os.path.dirname(pipeline.run.cache))
    parent.send("started")
    try:
        sys.addaudithook(disk.hear)
        status, detail = 0, job(pipeline)
        signal.signal(signal.SIGINT, signal.SIG_IGN)
    except KeyboardInterrupt:
        status, detail = 130, None
    except BatchloomError as error:
        status, detail = 2 if isinstance(error, InputError) else 1, str(error)
    except OSError as error:
        # A run retries, and words what remains. The command line prints any other job's error as it is.
        status, detail = (70, traceback.format_exc()) if job is runs else (1, str(error))
    except BaseException:
        status, detail = 70, traceback.format_exc()
    parent.send(Ending(status, detail, tuple(disk.paths)))


class _Disk:
    """Python announces each system call on a file to audit hooks, and an error that a hook raises is the call's."""

    def __init__(self, parent: Connection, halt_at: Moment | None, folder: str) -> None:
        self.paths: list[str] = []
        self._numbers = itertools.count()
        self._parent, self._halt_at, self._folder = parent, halt_at, folder
        self._full, self._halting = threading.Event(), threading.Lock()

    def hear(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event not in _FILE_EVENTS or not str(arguments[0]).startswith(self._folder):
            return
        self.paths.append(path := str(arguments[0]))
        moment = self._halt_at
        if moment and re.search(moment.among, path) and next(self._numbers) - moment.number in (0, moment.again_after):
            with self._halting:
                self._parent.send("halted")
                number = self._parent.recv()
            if number == errno.ENOSPC:
                self._full.set()
            elif number:
                raise OSError(number, os.strerror(number), arguments[0])
        if self._full.is_set() and event == "open" and arguments[2] & os.O_CREAT:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), arguments[0])
