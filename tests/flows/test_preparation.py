"""The flow on a real server, called by `batchloom.run` and directly."""

import asyncio
import datetime
import errno
import functools
import logging
import re
import socket
import threading
import time

import pytest

import batchloom
from batchloom.storage.fs.local import LocalFolder
from batchloom.storage.groups import Group
from batchloom.storage.versions import Store
from tests.support import Published
from tests.support.servers import files_over_http
from tests.support.services import batchloom_command, eventually, with_prefect_server

pytestmark = with_prefect_server

TABLE = "[holdout]\ntest = 0.25\n[split_by_label]\n[shuffle]\n[partition]\nworkers = 2\n[balance]\nbatch_size = 10\n"
TABLE += "[normalize]\n[compress]\n"
TABLE_STAGES = "ingest catalog holdout split_by_label shuffle partition balance normalize compress write"
EVERY_STAGE = pytest.mark.parametrize(
    ("tables", "stages"),
    [(TABLE, TABLE_STAGES.split()), ("[window]\nlength = 4\n", ["ingest", "catalog", "window", "write"])],
    ids=["table", "windows"],
)


@pytest.fixture
def prepare(prefect_server):
    from batchloom.flows import prepare

    with prefect_server.configured():
        yield prepare


@pytest.fixture(params=["run", "prepare"])
def run(request, prefect_server):
    return batchloom.run if request.param == "run" else request.getfixturevalue("prepare")


def before_each_write(monkeypatch, action):
    """`action` is given the stage that the object belongs to."""
    write = LocalFolder.write

    def wrapped(folder, name, *pieces, **options):
        path = f"{folder.location}/{name}"
        if in_cache := re.search(rf"\.batchloom/({TABLE_STAGES.replace(' ', '|')}|window)/", path):
            action(in_cache[1])
        elif ".zarr/" in path and "/train/" in path:
            action("write")
        write(folder, name, *pieces, **options)

    monkeypatch.setattr(LocalFolder, "write", wrapped)


def states(tasks):
    return {name: task["state_name"] for name, task in tasks.items()}


@EVERY_STAGE
def test_every_stage_of_a_rerun_is_cached_in_prefects_api(prefect_server, project, run, tables, stages):
    project.write(tables)
    first, second = run(project.path), run(project.path)

    assert [(stage.name, stage.state) for stage in first.stages] == [(name, "computed") for name in stages]
    assert [(stage.name, stage.state) for stage in second.stages] == [(name, "cached") for name in stages]
    runs = prefect_server.runs(project.name)
    assert [each["state_name"] for each in runs] == ["Completed", "Completed"]
    assert states(prefect_server.tasks(runs[0], len(stages))) == dict.fromkeys(stages, "Completed")
    assert states(prefect_server.tasks(runs[1], len(stages))) == dict.fromkeys(stages, "Cached")


@EVERY_STAGE
def test_an_io_error_in_any_stage_costs_one_attempt_and_changes_nothing(
    prefect_server, project, new_project, run, monkeypatch, tables, stages
):
    undisturbed = new_project()
    undisturbed.write(tables)
    expected = Published(batchloom.run(undisturbed.path, tracked=False))
    spared = set()

    def fail_once(stage):
        if stage not in spared:
            spared.add(stage)
            raise OSError(errno.EIO, "Input/output error")

    project.write(tables)
    before_each_write(monkeypatch, fail_once)
    monkeypatch.setattr("batchloom.tasks.runtime.retries._FIRST_DELAY", 0.01)
    result = run(project.path)

    assert [(stage.name, stage.state, stage.attempts) for stage in result.stages] == [
        (n, "computed", 2) for n in stages
    ]
    assert Published(result).arrays() == expected.arrays()
    tasks = prefect_server.tasks(prefect_server.runs(project.name)[0], len(stages))
    assert {name: task["run_count"] for name, task in tasks.items()} == dict.fromkeys(stages, 2)
    history = functools.partial(prefect_server.call, f"/task_run_states/?task_run_id={tasks['write']['id']}")
    assert eventually(lambda: {"AwaitingRetry", "Retrying"} <= {state["name"] for state in history()})


def test_a_lasting_io_error_ends_the_run_after_its_retries(prefect_server, project, run, monkeypatch):
    def fail(stage):
        if stage == "holdout":
            raise OSError(errno.EIO, "Input/output error")

    before_each_write(monkeypatch, fail)
    monkeypatch.setattr("batchloom.tasks.runtime.retries._FIRST_DELAY", 0.01)
    with pytest.raises(batchloom.BatchloomError, match=r"holdout failed after 2 attempts.*Input/output error"):
        run(project.path, settings={"run.retries": 1})

    (recorded,) = prefect_server.runs(project.name)
    assert recorded["state_name"] == "Failed"
    tasks = prefect_server.tasks(recorded, 3)
    assert states(tasks) == {"ingest": "Completed", "catalog": "Completed", "holdout": "Failed"}
    assert tasks["holdout"]["run_count"] == 2


def test_bad_data_is_not_retried_and_its_cause_is_shown_without_a_traceback(prefect_server, project, run):
    good = run(project.path)
    (project.folder / "data" / "2.csv").write_text("wind,rain,kind\n1,2,calm\n3,4,calm\n5,oops,storm\n")
    with pytest.raises(batchloom.InputError, match="oops"):
        run(project.path)

    failed = prefect_server.runs(project.name)[1]
    assert failed["state_name"] == "Failed"
    assert re.search(r"2\.csv.*oops", failed["state"]["message"])
    assert prefect_server.tasks(failed, 1)["ingest"]["run_count"] == 1
    logs = prefect_server.logs(failed)
    assert (logging.ERROR, failed["state"]["message"]) in logs
    assert not any("Traceback" in message for _, message in logs)
    assert Store(LocalFolder(str(project.store))).latest() == good.version


def test_a_bug_keeps_its_type_and_traceback(prefect_server, project, run, monkeypatch):
    before_each_write(monkeypatch, lambda stage: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        run(project.path)
    logs = prefect_server.logs(prefect_server.runs(project.name)[0])
    assert any("Traceback" in message and "ZeroDivisionError" in message for _, message in logs)


def test_the_graph_has_the_stages_dependencies(prefect_server, project):
    project.write(TABLE)
    batchloom.run(project.path)
    tasks = prefect_server.tasks(prefect_server.runs(project.name)[0], 10)
    names = {task["id"]: name for name, task in tasks.items()}
    parents = {
        name: {names[each["id"]] for inputs in task["task_inputs"].values() for each in inputs}
        for name, task in tasks.items()
    }
    assert parents == {
        "ingest": set(),
        "catalog": {"ingest"},
        "holdout": {"catalog"},
        "split_by_label": {"holdout"},
        "shuffle": {"holdout"},
        "partition": {"shuffle"},
        "balance": {"split_by_label", "partition"},
        "normalize": {"holdout"},
        "compress": {"normalize"},
        "write": {"balance", "compress"},
    }


def test_a_deleted_result_is_not_reported_as_cached(prefect_server, project, run):
    run(project.path)
    LocalFolder(str(project.store)).remove()
    run(project.path, force=["balance"])
    tasks = states(prefect_server.tasks(prefect_server.runs(project.name)[1], 8))
    assert {name for name, state in tasks.items() if state == "Completed"} == {"balance", "write"}


def test_warnings_are_in_the_runs_logs(prefect_server, project, run):
    (project.folder / "data" / "2.csv").write_text("wind,rain,kind\n1,,calm\n")
    (warning,) = run(project.path).warnings
    assert (logging.WARNING, warning) in prefect_server.logs(prefect_server.runs(project.name)[0])


def test_a_long_stage_shows_its_progress_while_it_runs(prefect_server, project, run, monkeypatch):
    for number in range(2, 9):
        project.add_file(number)
    seen = []

    def linger_until_progress_shows(stage):
        if stage == "ingest" and not seen:
            (recorded,) = eventually(lambda: prefect_server.runs(project.name))
            time.sleep(0.1)
            if (bar := prefect_server.artifacts(recorded).get("progress")) and ": " in bar["description"]:
                seen.append(bar)

    before_each_write(monkeypatch, linger_until_progress_shows)
    monkeypatch.setattr("batchloom.flows.stage_tasks._SECONDS_TO_FIRST_UPDATE", 0.1)
    run(project.path, settings={"run.threads": 1})

    assert 0 <= seen[0]["data"] < 100
    assert seen[0]["description"].startswith("ingest: ")
    assert prefect_server.call(f"/artifacts/{seen[0]['id']}")["data"] == 100


def test_a_bar_is_full_only_once_its_stage_is_done(project, prepare, monkeypatch):
    for number in range(2, 9):
        project.add_file(number)
    shown = []
    monkeypatch.setattr("batchloom.flows.stage_tasks._SECONDS_TO_FIRST_UPDATE", 0.001)
    before_each_write(monkeypatch, lambda stage: time.sleep(0.01))
    monkeypatch.setattr("batchloom.flows.stage_tasks.update_progress_artifact", lambda _, *bar: shown.append(bar))
    prepare(project.path)

    full = [description for percent, description in shown if percent == 100]
    assert [description for description in full if description.startswith("ingest: ")] == ["ingest: done"]


def test_each_stage_does_its_work_while_its_task_is_running(prefect_server, project, run, monkeypatch):
    writes = []
    before_each_write(monkeypatch, lambda stage: writes.append((stage, datetime.datetime.now(datetime.UTC))))
    result = run(project.path)

    tasks = prefect_server.tasks(prefect_server.runs(project.name)[0], len(result.stages))
    assert {stage for stage, _ in writes} == set(tasks)
    for stage, moment in writes:
        began, ended = (datetime.datetime.fromisoformat(tasks[stage][edge]) for edge in ("start_time", "end_time"))
        assert began <= moment <= ended
    assert all(tasks[stage.name]["total_run_time"] >= stage.seconds - 0.001 for stage in result.stages)


def test_a_stage_goes_on_while_the_server_does_not_answer(project, prepare, monkeypatch):
    for number in range(2, 9):
        project.add_file(number)
    asked, written = threading.Event(), threading.Event()
    monkeypatch.setattr("batchloom.flows.stage_tasks._SECONDS_TO_FIRST_UPDATE", 0.01)
    monkeypatch.setattr("batchloom.flows.stage_tasks._SECONDS_FOR_THE_LAST_UPDATE", 0)
    monkeypatch.setattr("batchloom.flows.stage_tasks.is_cancelled", lambda: asked.set() or not written.wait(60))
    before_each_write(monkeypatch, lambda stage: written.set() if stage == "write" else asked.wait(60))
    prepare(project.path)
    assert asked.is_set()


def test_ctrl_c_in_a_stage_ends_the_run_and_reaches_the_caller(prefect_server, project, run, monkeypatch):
    def interrupt(stage):
        if stage == "catalog":
            raise KeyboardInterrupt

    before_each_write(monkeypatch, interrupt)
    with pytest.raises(KeyboardInterrupt):
        run(project.path)
    (recorded,) = prefect_server.runs(project.name)
    assert recorded["state_name"] == ("Cancelled" if run is batchloom.run else "Crashed")
    assert states(prefect_server.tasks(recorded, 2)) == {"ingest": "Completed", "catalog": "Cancelled"}


def test_it_runs_in_a_thread_and_within_an_event_loop_as_in_a_notebook(prefect_server, project):
    async def cell():
        return batchloom.run(project.path).version, (await asyncio.to_thread(batchloom.run, project.path)).version

    project.write("")
    assert len(set(asyncio.run(cell()))) == 1
    assert [each["state_name"] for each in prefect_server.runs(project.name)] == ["Completed", "Completed"]


def test_a_server_that_fails_at_the_end_leaves_the_version_published_and_says_so(prefect_server, project, monkeypatch):
    from prefect.client.orchestration import SyncPrefectClient

    def refuse(*_, **__):
        raise RuntimeError("502 Bad Gateway")

    project.write("")
    monkeypatch.setattr(
        "batchloom.flows.preparation.publish_artifacts",
        lambda *_: monkeypatch.setattr(SyncPrefectClient, "set_flow_run_state", refuse),
    )
    with pytest.raises(batchloom.BatchloomError, match=r"502 Bad Gateway\.\nVersion \w+ is published all the same"):
        batchloom.run(project.path)


def test_a_run_that_prefect_cannot_record_is_an_error_that_says_so(prefect_server, project, monkeypatch):
    from prefect.client.orchestration import SyncPrefectClient

    def refuse(*_, **__):
        raise RuntimeError("401 Unauthorized")

    monkeypatch.setattr(SyncPrefectClient, "create_flow_run", refuse)
    with pytest.raises(batchloom.BatchloomError, match=r"could not record the run: 401 Unauthorized\.\n.*--untracked"):
        batchloom.run(project.path)


def test_it_is_a_subflow_of_a_users_flow(prefect_server, project, prepare, run):
    from prefect import flow

    @flow(flow_run_name=f"train-{project.name}")
    def train():
        return run(project.path).version

    assert train() == Store(LocalFolder(str(project.store))).latest()
    (parent,), (child,) = prefect_server.runs(f"train-{project.name}"), prefect_server.runs(project.name)
    assert prefect_server.call(f"/task_runs/{child['parent_task_run_id']}")["flow_run_id"] == parent["id"]


def test_no_secret_of_a_url_reaches_prefect(prefect_server, project, prepare):
    with files_over_http(project.folder / "data") as base:
        places = {"output": {"path": project.store}, "run": {"cache": project.folder / "cache", "retries": 0}}
        tables = {"source": {"path": f"{base}/1.csv?signature=hunter3", "label": "kind"}, **places}
        batchloom.run(tables)
        prepare.with_options(retries=0)(batchloom.Pipeline(**tables))
        with pytest.raises(batchloom.BatchloomError):
            prepare(tables, {"source.path": f"{base}/absent.csv?signature=hunter3"})

    runs = prefect_server.runs(project.name)
    assert [each["state_name"] for each in runs] == ["Completed", "Completed", "Failed"]
    everything = "".join(map(prefect_server.all_about, runs, (3, 3, 0)))
    assert "/absent.csv" in everything
    assert "hunter" not in everything


def test_a_bugs_traceback_loses_the_secrets_of_its_urls(prefect_server, project, monkeypatch):
    def fail(stage):
        raise LookupError("no route") from KeyError(f"https://ann:hunter2@{stage}.invalid/a.csv?signature=hunter3")

    before_each_write(monkeypatch, fail)
    with pytest.raises(LookupError):
        batchloom.run(project.path)
    everything = prefect_server.all_about(prefect_server.runs(project.name)[0], 1)
    assert "https://ingest.invalid/a.csv" in everything
    assert "hunter" not in everything


def test_prepare_takes_the_arguments_that_run_takes(project, prepare):
    batchloom.run(project.path, tracked=False)
    assert Published(prepare(project.path, settings=None, force="balance")).computed == ["balance", "write"]


def test_parameters_past_the_servers_limit_are_recorded_in_short(prefect_server, project):
    paths = ["./" * 500 + "data/1.csv"] * 600
    project.write("")
    batchloom.run(project.path, settings={"source.path": paths})
    shown = prefect_server.runs(project.name)[0]["parameters"]["settings"]["source.path"]
    assert shown == [*paths[:200], "and 400 more"]


def test_a_parameter_that_json_cannot_hold_is_refused_by_batchloom_and_not_by_prefect(project, prepare):
    with pytest.raises(batchloom.InputError, match="seed"):
        prepare(project.path, {"seed": float("inf")})


def cancel(prefect_server, project):
    (run,) = eventually(lambda: [run for run in prefect_server.runs(project.name) if run["state_type"] == "RUNNING"])
    prefect_server.call(f"/flow_runs/{run['id']}/set_state", {"state": {"type": "CANCELLING"}})


def test_a_run_that_is_cancelled_in_the_ui_stops(prefect_server, project, run, monkeypatch):
    from prefect.exceptions import CancelledRun

    for number in range(2, 60):
        project.add_file(number)
    cancel_once = functools.cache(lambda: cancel(prefect_server, project))
    before_each_write(monkeypatch, lambda stage: (cancel_once(), time.sleep(0.03)))
    monkeypatch.setattr("batchloom.flows.stage_tasks._SECONDS_TO_FIRST_UPDATE", 0.1)
    with pytest.raises(
        batchloom.BatchloomError if run is batchloom.run else CancelledRun, match="cancelled in Prefect"
    ):
        run(project.path, settings={"run.threads": 1})

    (recorded,) = prefect_server.runs(project.name)
    assert recorded["state_name"] == "Cancelled"
    assert states(prefect_server.tasks(recorded, 1)) == {"ingest": "Cancelled"}
    assert not project.store.exists()


def test_a_run_that_is_cancelled_too_late_says_what_it_published(prefect_server, project, monkeypatch):
    project.write("")
    monkeypatch.setattr("batchloom.flows.preparation.publish_artifacts", lambda *_: cancel(prefect_server, project))
    with pytest.raises(batchloom.BatchloomError, match=r"had ended already\.\nVersion \w+ is the newest"):
        batchloom.run(project.path)
    assert prefect_server.runs(project.name)[0]["state_name"] == "Cancelled"


def test_a_published_run_does_not_fail_for_its_artifacts(prefect_server, project, prepare, monkeypatch):
    array = Group.array

    def unreadable(group, path):
        if path.startswith("statistics/") and Store(LocalFolder(str(project.store))).latest():
            raise OSError(errno.EIO, "Input/output error")
        return array(group, path)

    project.write("")
    monkeypatch.setattr(Group, "array", unreadable)
    prepare(project.path)
    logs = prefect_server.logs(prefect_server.runs(project.name)[0])
    assert any(level == logging.WARNING and "artifact could not be stored" in message for level, message in logs)


def test_the_tasks_of_each_run_of_a_process_go_to_that_runs_server(prefect_server, project, monkeypatch):
    from prefect.events import clients

    project.write("")
    batchloom.run(project.path)
    connect, asked = clients.websocket_connect, []
    monkeypatch.setattr(clients, "websocket_connect", lambda url, **more: asked.append(url) or connect(url, **more))
    monkeypatch.setenv("PREFECT_API_URL", prefect_server.url.replace("127.0.0.1", "localhost"))
    batchloom.run(project.path)
    prefect_server.tasks(prefect_server.runs(project.name)[1], 3)
    assert [url.partition("/api")[0] for url in asked] == [
        prefect_server.ui.replace("http://127.0.0.1", "ws://localhost")
    ]


def test_neither_a_proxy_nor_default_retries_in_the_environment_disturb_a_run(prefect_server, project):
    (project.folder / "data" / "2.csv").write_text("wind,rain,kind\n1,2,calm\n3,4,calm\n5,oops,storm\n")
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        proxy = {"http_proxy": f"http://127.0.0.1:{closed.getsockname()[1]}", "no_proxy": "example.invalid"}
        command = batchloom_command("run", project.path, **proxy, PREFECT_FLOW_DEFAULT_RETRIES=1)
    assert (command.status, command.err.count("oops")) == (2, 1), command.err
    (recorded,) = prefect_server.runs(project.name)
    assert (recorded["run_count"], states(prefect_server.tasks(recorded, 1))) == (1, {"ingest": "Failed"})
