"""Other versions of Prefect, and the process that batchloom is called in."""

import json
import re
import sqlite3
import sys
from contextlib import closing, contextmanager
from http.server import BaseHTTPRequestHandler
from pathlib import Path

import pytest

import batchloom
from tests.support.servers import over_http
from tests.support.services import Command, PrefectApi, batchloom_command

ROOT = Path(__file__).parents[2]

# Prints how many runs' objects are still held, after each of four runs.
REPEATED = """
import gc, ssl, sys, batchloom
from batchloom.tasks.engine.runner import Runner

for _ in range(4):
    batchloom.run(sys.argv[1])
    gc.collect()
    print(sum(type(each) in (Runner, ssl.SSLContext) for each in gc.get_objects()))
"""


@contextmanager
def server_of_version(version):
    class Answers(BaseHTTPRequestHandler):
        def do_GET(self):
            body = json.dumps(version if self.path.endswith("/admin/version") else True).encode()
            self.send_response(200)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

    with over_http(Answers) as address:
        yield f"{address}/api"


@pytest.mark.system
@pytest.mark.parametrize(("name", "needed"), [("run", "3.6.14"), ("serve", "3.6.22")])
def test_a_server_that_is_too_old_is_refused_before_any_work(project, name, needed):
    with server_of_version("3.4.25") as api:
        command = batchloom_command(name, project.path, PREFECT_API_URL=api)
    assert command.status == 1
    assert re.search(rf"error: The server at \S+ runs Prefect 3\.4\.25, and batchloom needs {needed}", command.err)
    assert "hunter2" not in command.err
    assert not project.store.exists()


@pytest.mark.system
def test_versions_are_compared_as_numbers_and_prefects_own_setting_turns_the_check_off():
    from prefect.settings import temporary_settings

    from batchloom.flows.internals import TO_RUN, require_version

    def is_usable(version, is_checked=True):
        with (
            server_of_version(version) as api,
            temporary_settings({"api.url": api, "client.server_version_check_enabled": is_checked}),
        ):
            try:
                require_version(TO_RUN)
            except batchloom.BatchloomError:
                return False
        return True

    assert [is_usable(each) for each in ("2.20.16", "3.6.9", "3.6.14", "3.10.0rc1")] == [False, False, True, True]
    assert is_usable("3.6.9", is_checked=False)


def older_database(path):
    """Its bytes. Prefect 3.4 had this revision."""
    with closing(sqlite3.connect(path)) as database:
        database.executescript(
            "pragma journal_mode = wal; create table alembic_version (version_num text primary key);"
            "insert into alembic_version values ('9e83011d1f2a');"
        )
    return path.read_bytes()


@pytest.mark.system
def test_an_older_prefects_database_is_left_alone_and_runs_are_recorded_beside_it(project, tmp_path):
    before = older_database(tmp_path / "prefect.db")
    run = batchloom_command("run", project.path, PREFECT_HOME=tmp_path)
    assert run.status == 0, run.err
    with Command("ui", "--port", 0, PREFECT_HOME=tmp_path) as ui:
        api = PrefectApi(ui.says(r"is at (http://[\d.:]+)")[1])
        assert [each["state_name"] for each in api.runs(project.name)] == ["Completed"]
    assert f"warning: {tmp_path / 'prefect.db'} belongs to another version of Prefect" in ui.err
    assert (tmp_path / "prefect.db").read_bytes() == before


@pytest.mark.system
def test_an_older_database_that_the_user_has_named_is_refused(project, tmp_path):
    before = older_database(tmp_path / "mine.db")
    url = f"sqlite+aiosqlite:///{tmp_path}/mine.db"
    run = batchloom_command("run", project.path, PREFECT_HOME=tmp_path, PREFECT_SERVER_DATABASE_CONNECTION_URL=url)
    assert run.status == 1
    assert "error: The database in Prefect's settings belongs to another version" in run.err
    assert (tmp_path / "mine.db").read_bytes() == before


@pytest.mark.system
def test_runs_on_a_temporary_server_leave_nothing_behind_in_the_process(project, tmp_path):
    project.write("")
    command = batchloom_command(project.path, program=("-c", REPEATED), PREFECT_HOME=tmp_path / "prefect")
    assert command.status == 0, command.err
    _, second, _, fourth = map(int, command.out.split())
    assert fourth <= second


def test_a_prefect_that_has_moved_an_internal_is_named_with_the_way_back(monkeypatch):
    from batchloom.flows.internals import server_app

    monkeypatch.setitem(sys.modules, "prefect.server.api.server", None)
    with pytest.raises(batchloom.BatchloomError, match=r"cannot use the server of Prefect 3\..*\n.*pip install"):
        server_app(temporary=True)


def test_one_file_has_all_of_prefects_internals():
    internal = re.compile(
        r"import .*SettingsContext|\b(alembic|prefect\.(_[a-z]|server|events|logging|utilities|\w+_engine))"
    )
    assert [path.name for path in (ROOT / "flows").rglob("*.py") if internal.search(path.read_text())] == [
        "internals.py"
    ]
