"""Tasks for the tests of the cluster, in a module that its workers can import."""

import os
import signal
import threading
import time

from batchloom.core.cancellation import stop_if_cancelled
from batchloom.core.errors import InputError

_inside = set()


def pair(left, right):
    return left, right


def fail_or_run_for_ever(folder, fails):
    if fails:
        while not (folder / "running").exists():
            time.sleep(0.01)
        raise InputError("a bad row")
    (folder / "running").touch()
    try:
        while True:
            stop_if_cancelled()
            time.sleep(0.01)
    finally:
        (folder / "stopped").touch()


def die_once(folder, number):
    if number == 5 and not (folder / "died").exists():
        (folder / "died").touch()
        os.kill(os.getpid(), signal.SIGKILL)
    return number


def company(_, __):
    """How many tasks run in this process at once."""
    _inside.add(threading.get_ident())
    time.sleep(0.2)
    count = len(_inside)
    _inside.remove(threading.get_ident())
    return count


def run_pipeline(tables):
    import batchloom

    return batchloom.run(tables, tracked=False).version
