"""A command's process: a quick start, and an end with one message and a status. Only a bug gives a traceback."""

import gc
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NoReturn

from batchloom.core.errors import BatchloomError, InputError

FAILED, BAD_INPUT, INTERRUPTED, TERMINATED = 1, 2, 130, 143
_SECONDS_TO_END = 10


class _Terminated(KeyboardInterrupt):
    """SIGTERM is taken as Ctrl-C, so that what systemd or a container stops is stopped in order."""


@contextmanager
def starting_up() -> Iterator[None]:
    """Collect no garbage until `has_started`. Imports make none, and the search for it takes a tenth of their time."""
    gc.disable()
    try:
        yield
    finally:
        has_started()


def has_started() -> None:
    if not gc.isenabled():
        gc.freeze()
        gc.enable()


@contextmanager
def plain_endings() -> Iterator[None]:
    usual = signal.signal(signal.SIGTERM, _terminate)
    try:
        yield
    except BrokenPipeError:
        raise  # as under `| head`, which click ends quietly
    except InputError as error:
        _fail(str(error), BAD_INPUT)
    except (BatchloomError, OSError) as error:
        _fail(str(error), FAILED)
    except MemoryError:
        _fail("The machine ran out of memory.\nGive a smaller run.memory, or fewer run.threads.", FAILED)
    except KeyboardInterrupt as interrupt:
        sys.exit(_acknowledge(interrupt))
    finally:
        signal.signal(signal.SIGTERM, usual)


@contextmanager
def ending_soon_after_a_signal(tidy: Callable[[], None]) -> Iterator[None]:
    """End the process soon after a signal. Prefect would go on calling a server that is away for minutes."""
    interrupts: list[KeyboardInterrupt] = []
    has_unwound = False

    def end() -> NoReturn:
        if not has_unwound:
            tidy()
            _acknowledge(interrupts[0])
        os._exit(_status(interrupts[0]))

    def interrupt(number: int, _: object) -> NoReturn:
        interrupts.append(_Terminated() if number == signal.SIGTERM else KeyboardInterrupt())
        timer = threading.Timer(_SECONDS_TO_END, end)
        timer.daemon = True
        timer.start()
        raise interrupts[-1]

    # A shell leaves Ctrl-C ignored in what it runs in the background.
    heeded = [number for number in (signal.SIGINT, signal.SIGTERM) if signal.getsignal(number) != signal.SIG_IGN]
    usual = {number: signal.signal(number, interrupt) for number in heeded}
    try:
        yield
    finally:
        for number, handler in usual.items():
            signal.signal(number, handler)
        has_unwound = True
        if interrupts:
            raise interrupts[0]  # whatever Prefect has made of it


def _terminate(*_: object) -> None:
    raise _Terminated


def _acknowledge(interrupt: KeyboardInterrupt) -> int:
    print("\ninterrupted" if sys.stderr.isatty() else "interrupted", file=sys.stderr, flush=True)
    return _status(interrupt)


def _status(interrupt: KeyboardInterrupt) -> int:
    return TERMINATED if isinstance(interrupt, _Terminated) else INTERRUPTED


def _fail(message: str, status: int) -> NoReturn:
    from batchloom.cli.display.terminal import print_error

    print_error(message)
    sys.exit(status)
