"""Processes that end with the one that started them, even if that is killed, and that do not get its Ctrl-C."""

import os
import re
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress

_TAIL_BYTES = 1 << 16


class Child:
    """`python -m module`, whose first step is `follow_parent`."""

    def __init__(
        self, module: str, arguments: Sequence[str], environment: Mapping[str, str], descriptors: Sequence[int] = ()
    ) -> None:
        self._log = tempfile.TemporaryFile("a+b")  # noqa: SIM115  # closed by stop
        self._process = subprocess.Popen(
            [sys.executable, "-m", module, *arguments],
            stdin=subprocess.PIPE,
            stdout=self._log,
            stderr=self._log,
            # Neither it nor a run that it starts may take a random.py in the working directory for the module.
            env={**os.environ, "PYTHONSAFEPATH": "1", **environment},
            pass_fds=descriptors,
            start_new_session=True,
        )

    def has_ended(self) -> bool:
        return self._process.poll() is not None

    def last_words(self) -> str:
        """The cause, where it has ended."""
        return self.last_error() or f"exit status {self._process.returncode}"

    def last_error(self) -> str | None:
        """The last of its lines that names one."""
        self._log.seek(max(0, self._log.seek(0, os.SEEK_END) - _TAIL_BYTES))
        lines = self._log.read().decode(errors="replace").splitlines()
        errors = [line.strip(" |") for line in lines if re.match(r"[ |]*[\w.]*(Error|Exception)\b.*:", line)]
        return errors[-1].rstrip(".") if errors else None

    def stop(self, patience: float) -> None:
        """Ask it to end, and after `patience` seconds end it, with all that it has started."""
        assert self._process.stdin is not None
        try:
            self._process.terminate()
            with suppress(subprocess.TimeoutExpired):
                self._process.wait(patience)
        finally:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self._process.pid, signal.SIGKILL)
            self._process.wait()
            self._process.stdin.close()
            self._log.close()


def follow_parent(patience: float) -> None:
    """In a child: its standard input is a pipe that closes when the parent ends."""

    def watch() -> None:
        os.read(0, 1)
        os.kill(os.getpid(), signal.SIGTERM)
        time.sleep(patience)
        os.killpg(0, signal.SIGKILL)

    threading.Thread(target=watch, daemon=True).start()
