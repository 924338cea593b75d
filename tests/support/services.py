"""Real services for tests: the command in a process of its own, one Prefect server for a session, and a browser."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import time
import urllib.request
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from urllib.error import HTTPError

import psutil
import pytest

PATIENCE = 300  # seconds; generous, since only a failing test waits it out

# Tests that use a session's servers run in one worker, so that each server starts once.
with_prefect_server = pytest.mark.xdist_group("servers")


def eventually(condition, what=""):
    """The first true value of `condition()`."""
    deadline = time.monotonic() + PATIENCE
    while not (value := condition()):
        assert time.monotonic() < deadline, f"waited in vain for {what or condition}"
        time.sleep(0.1)
    return value


class Command:
    """`batchloom ...` as a terminal runs it: in a process group of its own, all of which gets a Ctrl-C."""

    def __init__(self, *arguments, cwd=None, program=("-m", "batchloom"), **environment):
        self._files = [tempfile.TemporaryFile("a+") for _ in range(2)]  # noqa: SIM115
        self.process = subprocess.Popen(
            [sys.executable, *program, *map(str, arguments)],
            cwd=cwd,
            env=os.environ | {name: str(value) for name, value in environment.items()},
            stdin=subprocess.DEVNULL,
            stdout=self._files[0],
            stderr=self._files[1],
            start_new_session=True,
            # A shell leaves SIGINT ignored in what it runs in the background.
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        )
        self._seen = set()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        if self.process.poll() is None:
            self.descendants()
            self.process.terminate()
            with suppress(subprocess.TimeoutExpired):
                self.process.wait(60)
            self.process.kill()
        for process in self.survivors():
            with suppress(psutil.NoSuchProcess):
                process.kill()

    @property
    def out(self):
        return self._read(0)

    @property
    def err(self):
        return self._read(1)

    def _read(self, number):
        return os.pread(self._files[number].fileno(), 1 << 24, 0).decode(errors="replace")

    def says(self, pattern):
        """Wait for a match on either stream."""

        def found():
            has_ended = self.process.poll() is not None
            match = re.search(pattern, self.out + self.err)
            assert match or not has_ended, f"it ended without saying {pattern!r}:\n{self.out}{self.err}"
            return match

        return eventually(found, pattern)

    def descendants(self):
        """Also remembered, for `survivors`."""
        with suppress(psutil.NoSuchProcess):
            self._seen |= set(psutil.Process(self.process.pid).children(recursive=True))
        return self._seen

    def survivors(self):
        return [process for process in self._seen if _is_alive(process)]

    def press_ctrl_c(self):
        self.descendants()
        os.killpg(self.process.pid, signal.SIGINT)

    def wait(self):
        return self.process.wait(PATIENCE)


def _is_alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def batchloom_command(*arguments, **options):
    """The command, once it has ended."""
    with Command(*arguments, **options) as command:
        command.status = command.wait()
    return command


def _send_logs():
    """Or this process would hold them back for two seconds."""
    if handlers := sys.modules.get("prefect.logging.handlers"):
        handlers.APILogHandler().flush()


class PrefectApi:
    """A server, as seen through its REST API."""

    def __init__(self, ui):
        self.ui, self.url = ui, f"{ui}/api"

    def configured(self):
        """A block within which Prefect's settings name this server."""
        from prefect.context import SettingsContext, get_settings_context

        return SettingsContext(profile=get_settings_context().profile, settings=self._settings)

    @cached_property
    def _settings(self):
        from prefect.settings import PREFECT_API_URL, temporary_settings

        with temporary_settings({PREFECT_API_URL: self.url}) as settings:
            return settings

    def call(self, path, body=None):
        content = None if body is None else json.dumps(body).encode()
        request = urllib.request.Request(self.url + path, content, {"Content-Type": "application/json"})
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))

        def answer():
            try:
                with opener.open(request, timeout=PATIENCE) as reply:
                    return reply.read() or b"null"
            except HTTPError as error:
                if error.code != 503:  # its database is busy: Prefect's own client also asks again
                    raise

        return json.loads(eventually(answer, path))

    def runs(self, name):
        """Oldest first."""
        wanted = {"flow_runs": {"name": {"any_": [name]}}, "sort": "EXPECTED_START_TIME_ASC"}
        return self.call("/flow_runs/filter", wanted)

    def tasks(self, run, count):
        """By name, once `count` of them have ended."""
        final = {"state": {"type": {"any_": ["COMPLETED", "FAILED", "CANCELLED", "CRASHED"]}}}

        def recorded():
            tasks = self.call("/task_runs/filter", {"flow_runs": {"id": {"any_": [run["id"]]}}, "task_runs": final})
            return len(tasks) >= count and {task["name"]: task for task in tasks}

        return eventually(recorded, f"{count} tasks")

    def artifacts(self, run):
        found = self.call("/artifacts/filter", {"artifacts": {"flow_run_id": {"any_": [run["id"]]}}})
        return {artifact["key"] or artifact["type"]: artifact for artifact in found}

    def logs(self, run):
        """As (level, message), once the run's last line has come."""
        _send_logs()

        def whole():
            logs = self.call("/logs/filter", {"logs": {"flow_run_id": {"any_": [run["id"]]}}})
            is_whole = any("Finished in state" in log["message"] and not log["task_run_id"] for log in logs)
            return is_whole and [(log["level"], log["message"]) for log in logs]

        return eventually(whole, "the logs")

    def all_about(self, run, tasks):
        """As text, once `tasks` of its tasks have ended. The database's own bytes come too, for what no query shows."""
        told = [run, tasks and self.tasks(run, tasks), self.logs(run), self.artifacts(run)]
        files = Path(os.environ["PREFECT_HOME"]).glob("prefect.db*")
        return json.dumps(told) + "".join(file.read_text("latin-1") for file in files)


@pytest.fixture(scope="session")
def prefect_server():
    """`batchloom ui`, which every tracked run of the session then finds. Mark the test `with_prefect_server`."""
    with Command("ui", "--port", 0) as command:
        yield PrefectApi(command.says(r"is at (http://\S+)\n")[1])
        _send_logs()


@pytest.fixture(scope="module")
def browser():
    """Playwright's handle on the Chromium that is on the PATH."""
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    if chromium is None:
        pytest.skip("needs chromium on the PATH")
    from playwright.sync_api import sync_playwright

    # No name but loopback's resolves, so that neither the browser nor a page reaches another machine.
    flags = ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", "--no-proxy-server", "--disable-quic"]
    with sync_playwright() as playwright:
        launched = playwright.chromium.launch(executable_path=chromium, args=flags, timeout=PATIENCE * 1000)
        yield launched
        launched.close()


@pytest.fixture
def page(browser):
    opened = browser.new_page(viewport={"width": 1400, "height": 900})
    opened.set_default_timeout(PATIENCE * 1000)
    yield opened
    opened.close()
