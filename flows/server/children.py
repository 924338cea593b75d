"""Processes that end with the one that started them, even if that is killed, and that do not get its Ctrl-C."""

import importlib
import json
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

from batchloom.core.errors import BatchloomError
from batchloom.core.urls import hide_secrets

_TAIL_BYTES = 1 << 16
_ERROR, _WARNING = "batchloom error: ", "batchloom warning: "


class Child:
    """A process that calls the `main` of a module with the descriptor and the arguments."""

    name: str
    patience: int
    """The seconds that it has to end, once it is asked to or this process is killed."""
    fix: str
    """The advice for the user, if it stops without an error that is meant for them."""

    def __init__(self, module: str, descriptor: int, arguments: Sequence[str], environment: Mapping[str, str]) -> None:
        self._log = tempfile.TemporaryFile("a+b")  # noqa: SIM115  # closed by stop
        start = f"from {__name__} import _run; _run()"
        self._process = subprocess.Popen(
            [sys.executable, "-c", start, module, str(self.patience), str(descriptor), *arguments],
            stdin=subprocess.PIPE,
            stdout=self._log,
            stderr=self._log,
            # Neither it nor a run that it starts may take a random.py in the working directory for the module.
            env={**os.environ, "PYTHONSAFEPATH": "1", **environment},
            pass_fds=[descriptor],
            start_new_session=True,
        )

    def has_ended(self) -> bool:
        return self._process.poll() is not None

    def check(self) -> None:
        """Raise an error that gives the cause, if the process has ended."""
        if self.has_ended():
            cause = hide_secrets(self.last_error() or f"exit status {self._process.returncode}", "")
            raise BatchloomError("\n".join(self._told(_ERROR)) or f"{self.name} has stopped: {cause}.\n{self.fix}")

    def warnings(self) -> list[str]:
        return self._told(_WARNING)

    def last_error(self) -> str | None:
        """The last line of its output that names an error."""
        errors = [line.strip(" |") for line in self._tail() if re.match(r"[ |]*[\w.]*(Error|Exception)\b.*:", line)]
        return errors[-1].rstrip(".") if errors else None

    def _told(self, kind: str) -> list[str]:
        return [json.loads(line.removeprefix(kind)) for line in self._tail() if line.startswith(kind)]

    def _tail(self) -> list[str]:
        self._log.seek(max(0, self._log.seek(0, os.SEEK_END) - _TAIL_BYTES))
        return self._log.read().decode(errors="replace").splitlines()

    def stop(self) -> None:
        """Ask it to end, and after a while end it, with all that it has started."""
        assert self._process.stdin is not None
        try:
            self._process.terminate()
            with suppress(subprocess.TimeoutExpired):
                self._process.wait(self.patience)
        finally:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self._process.pid, signal.SIGKILL)
            self._process.wait()
            self._process.stdin.close()
            self._log.close()


def _run() -> None:
    """The child's side: it ends when the parent does, and hands the parent an error that is meant for the user."""
    module, patience, descriptor, *arguments = sys.argv[1:]

    def watch() -> None:
        os.read(0, 1)  # a pipe that closes when the parent ends
        os.kill(os.getpid(), signal.SIGTERM)
        time.sleep(float(patience))
        os.killpg(0, signal.SIGKILL)

    threading.Thread(target=watch, daemon=True).start()
    try:
        importlib.import_module(module).main(int(descriptor), *arguments)
    except BatchloomError as error:
        print(_ERROR + json.dumps(str(error)), flush=True)
        os._exit(1)  # without waiting for Prefect's threads


def warn_parent(message: str) -> None:
    print(_WARNING + json.dumps(message), flush=True)
