"""`batchloom serve` with a real server, from its start on a new database to its Ctrl-C."""

import datetime
import logging
import re
import shutil
import socket
import sqlite3
from contextlib import closing
from types import SimpleNamespace

import pytest

from batchloom.storage.fs.local import LocalFolder
from batchloom.storage.versions import Store
from tests.support.services import Command, PrefectApi, batchloom_command, eventually

pytestmark = [pytest.mark.system, pytest.mark.xdist_group("serve")]


def query(home, sql):
    with closing(sqlite3.connect(home / "prefect.db")) as database:
        return database.execute(sql).fetchall()


@pytest.fixture(scope="module")
def first_runs(tmp_path_factory, new_project):
    """Two runs at once with temporary servers, after the very first was stopped while it made the database."""
    home, projects = tmp_path_factory.mktemp("prefect") / "home", [new_project(), new_project()]
    with Command("run", new_project().path, PREFECT_HOME=home) as first:
        eventually(lambda: list(home.glob("**/*.db")), "the database")
        first.press_ctrl_c()
        first.wait()
    with (
        Command("run", projects[0].path, PREFECT_HOME=home) as one,
        Command("run", projects[1].path, PREFECT_HOME=home) as other,
    ):
        for command in (one, other):
            command.says("waiting for Prefect's temporary server")
            assert command.descendants()
        statuses = [one.wait(), other.wait()]
        survivors = one.survivors() + other.survivors()
    tasks = query(home, "select state_name, count(*) from task_run group by 1")
    return SimpleNamespace(
        home=home, projects=projects, statuses=statuses, survivors=survivors, tasks=tasks, err=one.err + other.err
    )


@pytest.fixture(scope="module")
def served(first_runs, new_project):
    scheduled, manual = new_project(), new_project()
    scheduled.write('[balance]\nbatch_size = 10\n[schedule]\ninterval = "4s"\n')
    manual.write('[balance]\nbatch_size = 10\n[schedule]\ncron = "0 2 29 2 *"\ntimezone = "Europe/Berlin"\n')
    (manual.folder / "random.py").write_text("raise SystemExit('a file in the working directory was imported')")
    options = {"program": ("-P", "-m", "batchloom"), "cwd": manual.folder, "PREFECT_HOME": first_runs.home}
    with Command("serve", scheduled.path, manual.path, "--port", 0, **options) as command:
        api = PrefectApi(command.says(r"UI is at (http://127\.0\.0\.1:\d+)\n")[1])
        yield SimpleNamespace(command=command, api=api, scheduled=scheduled, manual=manual, home=first_runs.home)


def deployment_of(api, project):
    return api.call(f"/deployments/name/prepare/{project.name}")


def start(api, project, **parameters):
    """As the UI's "Custom run" does."""
    return api.call(f"/deployments/{deployment_of(api, project)['id']}/create_flow_run", {"parameters": parameters})


def ended(api, run):
    def final():
        now = api.call(f"/flow_runs/{run['id']}")
        return now["state_type"] in ("COMPLETED", "FAILED", "CANCELLED", "CRASHED") and now

    return eventually(final, "the run's end")


def test_first_runs_at_once_record_every_task_and_leave_no_process(first_runs):
    assert first_runs.statuses == [0, 0], first_runs.err
    assert first_runs.survivors == []
    assert "Traceback" not in first_runs.err
    assert first_runs.tasks == [("Completed", 16)]
    assert not (first_runs.home / "profiles.toml").exists()


def test_a_schedule_fires_twice_and_the_second_run_parses_only_the_new_file(served):
    api, project = served.api, served.scheduled

    def with_rows(rows):
        completed = (run for run in api.runs(project.name) if run["state_name"] == "Completed")
        return next((run for run in completed if f": {rows} rows" in artifact(run, "version")), None)

    def artifact(run, topic):
        return api.artifacts(run)[f"{project.name}-{topic}"]["data"]

    # The store is watched, and the schedule paused early, so that no third run takes up the cores.
    eventually(Store(LocalFolder(str(project.store))).latest, "the first version")
    project.add_file(2)
    eventually(lambda: len(Store(LocalFolder(str(project.store))).history()) == 2, "a version with the new file")
    api.call(f"/deployments/{deployment_of(api, project)['id']}/pause_deployment", {})
    first, second = eventually(lambda: with_rows(80)), eventually(lambda: with_rows(160))

    assert first["auto_scheduled"]
    assert second["auto_scheduled"]
    assert {task["state_name"] for task in api.tasks(second, 5).values()} == {"Completed"}
    assert api.tasks(second, 5)["ingest"]["state"]["message"].endswith("2 blocks, 1 reused")
    assert "| calm | 60 | 60 |" in artifact(first, "classes")
    assert "| storm | 40 | 120 |" in artifact(second, "classes")
    assert "160 rows" in artifact(second, "change")
    served.command.says(rf"{project.name} +Completed: Version \w+ is the newest")


def test_past_runs_with_a_temporary_server_are_shown(served, first_runs):
    for project in first_runs.projects:
        (run,) = served.api.runs(project.name)
        assert f"{project.name}-version" in served.api.artifacts(run)
        assert served.api.logs(run)


def test_a_cron_schedule_keeps_its_time_zone(served):
    (schedule,) = deployment_of(served.api, served.manual)["schedules"]
    assert (schedule["schedule"]["cron"], schedule["schedule"]["timezone"]) == ("0 2 29 2 *", "Europe/Berlin")


def test_serving_goes_on_after_a_failed_run_and_takes_changed_settings(served):
    api, project = served.api, served.manual
    failed = ended(api, start(api, project, settings={"source.label": "kinds"}))
    assert failed["state_name"] == "Failed"
    assert 'Did you mean "kind"?' in failed["state"]["message"]
    served.command.says(rf"{project.name} +Failed: .*kinds")

    changed = ended(api, start(api, project, settings={"balance.mix": {"calm": 4, "storm": 1}}))
    assert "| storm | 20 | 20 |" in api.artifacts(changed)[f"{project.name}-classes"]["data"]


def test_a_runs_warnings_are_printed_once(served):
    api, project = served.api, served.manual
    (project.folder / "gaps.csv").write_text((project.folder / "data" / "1.csv").read_text() + "1,,calm\n")
    run = ended(api, start(api, project, settings={"source.path": str(project.folder / "gaps.csv")}))
    (warning,) = [message for level, message in api.logs(run) if level == logging.WARNING]
    line = f"warning: {project.name}: {warning.splitlines()[0]}"
    served.command.says(re.escape(line))

    ended(api, start(api, project, settings={"source.label": "afterwards"}))
    served.command.says("afterwards")
    assert served.command.err.count(line) == 1


def test_runs_do_not_overlap_and_one_can_be_cancelled(served):
    api, project = served.api, served.manual
    with socket.create_server(("127.0.0.1", 0)) as silent:
        silent.settimeout(300)
        stuck = start(api, project, settings={"source.path": f"http://127.0.0.1:{silent.getsockname()[1]}/a.csv"})
        with silent.accept()[0]:
            dropped = ended(api, start(api, project))
            api.call(f"/flow_runs/{stuck['id']}/set_state", {"state": {"type": "CANCELLING"}})
            assert ended(api, stuck)["state_name"] == "Cancelled"
    assert (dropped["state_name"], dropped["run_count"]) == ("Cancelled", 0)
    assert deployment_of(api, project)["global_concurrency_limit"]["active_slots"] == 0


def test_a_schedule_that_gets_no_runs_is_noticed(served):
    from prefect.client.orchestration import SyncPrefectClient

    from batchloom.flows.schedule.runner import is_left_unscheduled

    api = served.api
    flow = api.call("/flows/", {"name": "watched"})["id"]

    def deployed(name, days, **options):
        tomorrow = datetime.datetime.now(datetime.UTC) + datetime.timedelta(1)
        anchor = tomorrow + datetime.timedelta(days)
        schedules = [{"schedule": {"interval": 1000 * 86400, "anchor_date": anchor.isoformat()}}]
        return api.call("/deployments/", {"name": name, "flow_id": flow, "schedules": schedules, **options})["id"]

    # The scheduler looks 100 days ahead, so to the last two it is as if it were off.
    sound, paused, neglected = deployed("sound", 0), deployed("paused", 500, paused=True), deployed("neglected", 500)
    api.call(f"/deployments/{sound}/schedule", {})
    with SyncPrefectClient(api.url) as client:
        assert [is_left_unscheduled(client, each) for each in (sound, paused, neglected)] == [False, False, True]


def test_another_file_of_the_same_name_does_not_take_over_a_deployment(served, tmp_path):
    api, project = served.api, served.manual
    eventually(lambda: deployment_of(api, project)["last_polled"], "the runner's poll")
    namesake = shutil.copy(project.path, tmp_path)
    refused = batchloom_command("serve", namesake, PREFECT_API_URL=api.url)
    assert refused.status == 2
    assert f"{project.path} is being served" in refused.err
    assert deployment_of(api, project)["parameters"] == {"pipeline": str(project.path)}


def test_a_port_that_batchloom_holds_is_named_as_such(served):
    refused = batchloom_command("ui", "--port", served.api.ui.rpartition(":")[2], PREFECT_HOME=served.home)
    assert refused.status == 2
    assert f"another batchloom, whose UI is at {served.api.ui}" in refused.err


def test_ctrl_c_pauses_the_schedules_and_leaves_no_process(new_project, tmp_path):
    projects = new_project(), new_project()
    for project in projects:
        project.write('[schedule]\ncron = "0 2 29 2 *"\n')
    with Command("serve", *(project.path for project in projects), "--port", 0, PREFECT_HOME=tmp_path) as command:
        api = PrefectApi(command.says(r"UI is at (http://127\.0\.0\.1:\d+)")[1])
        eventually(lambda: deployment_of(api, projects[0])["last_polled"], "the runner's poll")
        command.press_ctrl_c()
        assert command.wait() == 130
        assert command.survivors() == []
    assert "Traceback" not in command.err
    assert query(tmp_path, "select paused from deployment") == [(1,), (1,)]
