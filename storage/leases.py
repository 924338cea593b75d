"""Expiring leases on the named things in a cache or a store, so that none is removed while a run uses it.

The leases on one place are one JSON object that changes atomically, which object storage can do as well as a disk.
"""

import os
import secrets
import socket
import threading
import time
import weakref
from collections.abc import Callable, Iterator, Set
from contextlib import contextmanager, suppress
from functools import cache

from batchloom.storage.fs.space import is_lack_of_room
from batchloom.storage.groups import Facts, digest

LEASE_SECONDS = 120.0

_RENEWALS_PER_TERM = 4
_POLL_SECONDS = 0.1

Ledger = Callable[[Callable[[Facts], Facts]], object]
"""Applies a change to the leases, by their tokens, atomically. It may call the change more than once."""


class Lease:
    """Renewed in the background until it is released or forgotten. That of a killed process lapses."""

    def __init__(self, ledger: Ledger, seconds: float = LEASE_SECONDS, removes: bool = False) -> None:
        self.token = secrets.token_hex(16)
        self.names: Set[str] = frozenset()
        self._ledger, self._seconds, self._removes = ledger, seconds, removes
        self._lock = threading.Lock()
        self._released: threading.Event | None = None

    def hold(self, names: Set[str]) -> None:
        """Hold these from now on, and no others. Any that is being removed is waited for."""
        while self.take(names) != names:
            time.sleep(_POLL_SECONDS)

    def take(self, names: Set[str]) -> Set[str]:
        """Take the names that are free now. Runs share a name with each other, and a remover shares it with nobody."""

        def with_mine(leases: Facts) -> Facts:
            others = self._others(leases)
            rivals = (lease for lease in others.values() if self._removes or lease["removes"])
            self.names = names - {name for lease in rivals for name in lease["names"]}
            return others | {
                self.token: {"names": sorted(self.names), "removes": self._removes} | signed(self._seconds)
            }

        with self._lock:
            if self._released is None:
                self._released = threading.Event()
                keep_renewing(self.renew, self._released, self._seconds)
            self._ledger(with_mine)
            return self.names

    def renew(self) -> None:
        def extended(leases: Facts) -> Facts:
            mine = leases.get(self.token)
            return leases | {self.token: mine | {"expires": time.time() + self._seconds}} if mine else leases

        with self._lock:
            self._ledger(extended)

    def release(self) -> None:
        with self._lock:
            if self._released is not None:
                self._released.set()
                self._released, self.names = None, frozenset()
                self._ledger(self._others)

    def _others(self, leases: Facts) -> Facts:
        live = {token: lease for token, lease in leases.items() if token != self.token and is_live(lease)}
        return {token: lease for token, lease in live.items() if {"names", "removes"} <= lease.keys()}


@contextmanager
def removing(ledger: Ledger, unused: Callable[[], Set[str]]) -> Iterator[Set[str]]:
    """Gives the unused names that nobody holds. A run that wants one waits until the block ends."""
    lease = Lease(ledger, removes=True)
    try:
        if names := unused():
            with _despite_a_full_disk():
                lease.take(names)
        # A whole run may have come and gone since the first look.
        yield lease.names and lease.names & unused()
    finally:
        with _despite_a_full_disk():
            lease.release()


@contextmanager
def _despite_a_full_disk() -> Iterator[None]:
    """Removing is the way out of it. The others' leases were read, and no run can take a new one either."""
    try:
        yield
    except OSError as error:
        if not is_lack_of_room(error):
            raise


def keep_renewing(renew: Callable[[], None], released: threading.Event, seconds: float) -> None:
    """Call a lease's method in the background, until the lease is released or nothing else refers to it."""
    weakly = weakref.WeakMethod(renew)

    def loop() -> None:
        while not released.wait(seconds / _RENEWALS_PER_TERM) and (method := weakly()):
            # The next renewal still comes in time.
            with suppress(Exception):
                method()
            del method

    threading.Thread(target=loop, name="batchloom lease", daemon=True).start()


def signed(seconds: float) -> Facts:
    """The end of a lease that begins now, and the process that holds it."""
    return {"expires": time.time() + seconds, "machine": _machine(), "process": os.getpid()}


def is_live(lease: Facts) -> bool:
    import psutil  # here, since a loader only signs

    try:
        if lease["expires"] < time.time():
            return False
        if lease["machine"] != _machine():
            return True
        return bool(psutil.Process(lease["process"]).status() != psutil.STATUS_ZOMBIE)
    except psutil.AccessDenied:
        return True
    except (psutil.NoSuchProcess, KeyError, TypeError, ValueError):
        return False


@cache
def _machine() -> str:
    """Within which a process id means one process. Containers can share a host name and not their ids."""
    marks = [socket.gethostname()]
    with suppress(OSError), open("/proc/sys/kernel/random/boot_id") as boot:
        marks += [boot.read(), os.readlink("/proc/self/ns/pid")]
    return digest(marks)[:16]
