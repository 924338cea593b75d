"""How a command ends: one message and a status, and a traceback only for a bug."""

import os
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NoReturn

from batchloom.core.errors import BatchloomError, InputError

FAILED, BAD_INPUT, INTERRUPTED, TERMINATED = 1, 2, 130, 143


class _Terminated(KeyboardInterrupt):
    """SIGTERM is taken as Ctrl-C, so that what systemd or a container stops is stopped in order."""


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


def exit_at_once(interrupt: KeyboardInterrupt) -> NoReturn:
    """Without Python's wait for threads: Prefect's can go on calling a server for a minute."""
    status = _acknowledge(interrupt)
    sys.stdout.flush()
    os._exit(status)


def _terminate(*_: object) -> None:
    raise _Terminated


def _acknowledge(interrupt: KeyboardInterrupt) -> int:
    print("\ninterrupted" if sys.stderr.isatty() else "interrupted", file=sys.stderr, flush=True)
    return TERMINATED if isinstance(interrupt, _Terminated) else INTERRUPTED


def _fail(message: str, status: int) -> NoReturn:
    from batchloom.cli.display.terminal import print_error

    print_error(message)
    sys.exit(status)
