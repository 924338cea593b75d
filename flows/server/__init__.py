"""A Prefect server of our own, on loopback: a temporary one for a run, or a whole one with the UI."""

import errno
import os
import socket
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from batchloom.core.errors import InputError
from batchloom.flows.server.children import Child
from batchloom.flows.server.discovery import LOOPBACK, announced, announced_apis, api_on, keep_on_this_machine, ping

DEFAULT_PORT = 4200

_NO_TELEMETRY = {"PREFECT_SERVER_ANALYTICS_ENABLED": "false"}
_TEMPORARY = {
    "PREFECT_API_BLOCKS_REGISTER_ON_START": "false",
    "PREFECT_MEMOIZE_BLOCK_AUTO_REGISTRATION": "false",
}
_WHOLE = {
    "PREFECT_UI_ENABLED": "true",
    # The default, a minute, is how long the first scheduled run could be late.
    "PREFECT_SERVER_SERVICES_SCHEDULER_LOOP_SECONDS": "10",
    "PREFECT_SERVER_UI_SHOW_PROMOTIONAL_CONTENT": "false",
}


class PrefectServer(Child):
    """A server that starts in the background. All use one database, so each shows the same runs."""

    name, patience = "Prefect's server", 5
    fix = "If its database is at fault, set PREFECT_HOME to a new folder."

    def __init__(self, port: int = 0, temporary: bool = False) -> None:
        keep_on_this_machine()
        self._was_ready = False
        with _listening(port) as listener:
            self.port: int = listener.getsockname()[1]
            self.api = api_on(self.port)
            self.ui = f"http://{LOOPBACK}:{self.port}"
            defaults = _NO_TELEMETRY | (_TEMPORARY if temporary else _WHOLE)
            environment = {name: value for name, value in defaults.items() if name not in os.environ}
            # Relative, so that the UI also works as localhost, and through a tunnel to another port.
            environment |= {"PREFECT_API_URL": self.api, "PREFECT_UI_API_URL": "/api"}
            kind = "temporary" if temporary else "whole"
            super().__init__(f"{__name__}.main", listener.fileno(), [kind], environment)

    def wait_until_ready(self) -> None:
        while True:
            self.check()
            with suppress(OSError):
                ping(self.api, seconds=5)
                self._was_ready = True
                return

    def stop(self) -> None:
        if not self._was_ready:
            self.patience = 0  # one that is still starting has nothing to save, and would finish its start first
        super().stop()


@contextmanager
def whole_server(port: int) -> Iterator[PrefectServer]:
    """Start a server with the UI and the scheduler. While it is up, `batchloom run` uses it."""
    server = PrefectServer(port)
    try:
        server.wait_until_ready()
        with announced(server.port):
            yield server
    finally:
        server.stop()


def _listening(port: int) -> socket.socket:
    try:
        return socket.create_server((LOOPBACK, port))
    except OSError as error:
        if api_on(port) in announced_apis():
            raise InputError(
                f"Port {port} is in use by another batchloom, whose UI is at http://{LOOPBACK}:{port}.\n"
                f"Share its server with PREFECT_API_URL={api_on(port)}, or give another --port."
            ) from None
        cause = "is in use" if error.errno == errno.EADDRINUSE else f"cannot be used: {os.strerror(error.errno or 0)}"
        raise InputError(f"Port {port} {cause}.\nGive another, as in --port {DEFAULT_PORT + 1}.") from None
