import errno
import json
import os
import pty
import re
import signal
import socket
import subprocess
import sys
from contextlib import suppress

import pytest
from click.testing import CliRunner

import batchloom
from batchloom.cli import main
from batchloom.storage.fs.local import LocalFolder
from tests.support.services import Command, batchloom_command, eventually, with_prefect_server

# The command, on a disk that hangs in the holdout stage.
HANGING = """
import sys, time
import batchloom
from batchloom.cli import main
import batchloom
from batchloom.storage.fs.local import LocalFolder

def write(folder, name, *pieces, write=LocalFolder.write, **options):
    if "/holdout/" in folder.location:
        print("hanging", file=sys.stderr, flush=True)
        while True:
            time.sleep(0.1)
    write(folder, name, *pieces, **options)

LocalFolder.write = write
main()
"""


def invoke(*arguments):
    return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)


def imported_by(*arguments):
    command = batchloom_command(*arguments, program=("-X", "importtime", "-m", "batchloom"))
    assert command.status == 0
    return command.out, set(re.findall(r"\| +(\w+)$", command.err, re.MULTILINE))


def test_help_lists_every_command_and_loads_nothing_slow():
    out, modules = imported_by("--help")
    listed = re.findall(r"^  (\w+) ", out.partition("Commands:")[2], re.MULTILINE)
    assert " ".join(listed) == "demo init plan run serve ui clean inspect rows verify report diff tag rollback repair"
    assert "click" in modules
    assert not modules & {"numpy", "pydantic", "pyarrow", "prefect", "rich"}


def test_an_untracked_run_does_not_load_prefect(project):
    out, modules = imported_by("run", project.path, "--untracked")
    assert out.startswith("Published version")
    assert "prefect" not in modules


def test_json_is_alone_on_standard_output(project):
    shown = invoke("run", project.path, "--untracked", "--json", "--set", "holdout.test=0.5")
    result = json.loads(shown.stdout)
    assert result["store"] == str(project.store)
    assert (project.store / result["version"]).is_dir()
    assert list(result["stages"][0]) == ["name", "state", "attempts", "seconds", "blocks", "blocks_reused"]
    assert re.findall(r"^  (\w+) +computed", shown.stderr, re.MULTILINE) == [s["name"] for s in result["stages"]]


def test_the_summary_tells_what_was_published_and_what_changed(project):
    first = invoke("run", project.path, "--untracked").stdout
    assert re.search(r"train +60 examples, balanced to 100 in batches of 10, over 2 workers", first)
    assert invoke("run", project.path, "--untracked").stdout.startswith("Up to date")
    project.add_file(2, kinds=("calm", "[red]hail\x1b[2J"))
    changed = invoke("run", project.path, "--untracked").output
    assert "160 rows (+80)" in changed
    assert "[red]hail" in changed
    assert "\x1b" not in changed


def test_a_terminal_gets_bars(project):
    ours, theirs = pty.openpty()
    command = [sys.executable, "-m", "batchloom", "run", project.path, "--untracked"]
    with subprocess.Popen(command, stdout=theirs, stderr=theirs, env=os.environ | {"TERM": "xterm"}) as process:
        os.close(theirs)
        shown = b""
        with suppress(OSError):
            while piece := os.read(ours, 1 << 16):
                shown += piece
    os.close(ours)
    assert process.returncode == 0
    assert "━" in shown.decode()
    assert b"\x1b[?25h" in shown  # the cursor is back


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        (["--set", "source.path=absent.csv"], "absent.csv"),
        (["--set", "balance.batchsize=3"], 'Did you mean "batch_size"?'),
        (["--set", "source.label=kinds"], 'Did you mean "kind"?'),
        (["--force", "balanse"], 'Did you mean "balance"?'),
        (["--set", "seed"], "is not KEY=VALUE"),
    ],
)
def test_bad_input_is_refused_before_any_server_starts(project, monkeypatch, options, complaint):
    monkeypatch.setattr(subprocess, "Popen", None)
    shown = invoke("run", project.path, *options)
    first, *others = shown.stderr.splitlines()
    assert (shown.exit_code, shown.stdout) == (2, "")
    assert first.startswith("error: ")
    assert all(line.startswith(" " * 7) for line in others)
    assert complaint in shown.stderr


def test_a_full_disk_is_status_1(project, monkeypatch):
    def full(*_, **__):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(LocalFolder, "write", full)
    shown = invoke("run", project.path, "--untracked")
    assert shown.exit_code == 1
    assert re.match(r"error: .*No space left", shown.stderr)


def test_a_server_that_does_not_answer_is_told_before_the_work(project):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        command = batchloom_command(
            "run", project.path, PREFECT_API_URL=f"http://127.0.0.1:{closed.getsockname()[1]}/api"
        )
    assert command.status == 1
    assert command.err.startswith("error: No Prefect server answers at")
    assert not project.store.exists()


@with_prefect_server
def test_bad_data_in_a_tracked_run_is_one_message(prefect_server, project):
    (project.folder / "data" / "2.csv").write_text("wind,rain,kind\n1,2,calm\n3,4,calm\n5,oops,storm\n")
    command = batchloom_command("run", project.path)
    assert command.status == 2
    assert command.err.count("oops") == 1
    assert "Traceback" not in command.err
    assert "temporary server" not in command.err
    assert [run["state_name"] for run in prefect_server.runs(project.name)] == ["Failed"]


@with_prefect_server
def test_ctrl_c_is_recorded_as_cancelled(prefect_server, project):
    with Command("run", project.path, program=("-c", HANGING)) as command:
        command.says("hanging")
        (run,) = eventually(lambda: prefect_server.runs(project.name))
        prefect_server.tasks(run, 2)
        command.press_ctrl_c()
        assert command.wait() == 130
    assert command.err.endswith("hanging\ninterrupted\n")
    assert eventually(lambda: prefect_server.runs(project.name)[0]["state_name"] == "Cancelled")


@pytest.mark.system
def test_ctrl_c_ends_a_run_whose_server_hangs(project):
    program = HANGING.replace("main()", "import batchloom.cli.process as exits; exits._SECONDS_TO_END = 1; main()")
    with Command("run", project.path, program=("-c", program), PREFECT_HOME=project.folder / "prefect") as command:
        command.says("hanging")
        (server,) = command.descendants()
        server.suspend()
        command.press_ctrl_c()
        assert command.wait() == 130
    assert command.err.endswith("hanging\ninterrupted\n")


@pytest.mark.system
@pytest.mark.parametrize(("number", "status"), [(signal.SIGINT, 130), (signal.SIGTERM, 143), (signal.SIGKILL, -9)])
def test_no_signal_leaves_the_temporary_server_behind(project, number, status):
    with Command("run", project.path, program=("-c", HANGING), PREFECT_HOME=project.folder / "prefect") as command:
        command.says("hanging")
        assert command.descendants()
        os.killpg(command.process.pid, number)
        assert command.wait() == status
        assert eventually(lambda: not command.survivors()) if number == signal.SIGKILL else not command.survivors()
    assert "Traceback" not in command.err


def test_serve_refuses_a_bad_schedule_a_shared_output_and_a_busy_port(project, new_project):
    other = new_project()
    other.write('[schedule]\ncron = "every night"\n')
    shown = invoke("serve", project.path, other.path)
    assert shown.exit_code == 2
    assert f'{other.path}: schedule.cron = "every night"' in shown.stderr

    other.write(f'[output]\npath = "{project.store}"\n')
    assert "both write to" in invoke("serve", project.path, other.path).stderr

    with socket.create_server(("127.0.0.1", 0)) as busy:
        port = busy.getsockname()[1]
        shown = invoke("serve", project.path, "--port", port)
    assert shown.exit_code == 2
    assert f"error: Port {port} is in use." in shown.stderr


@pytest.mark.slow
def test_the_demo_goes_through_every_stage_without_a_warning_and_keeps_edits(tmp_path):
    shown = invoke("demo", tmp_path / "demo", "--untracked")
    assert shown.exit_code == 0
    stages = "ingest catalog window holdout split_by_label shuffle partition balance normalize compress write"
    stages += " preprocess resample encode check"
    assert set(re.findall(r"^  (\w+) +computed", shown.stderr, re.MULTILINE)) == set(stages.split())
    assert "warning" not in shown.stderr
    assert re.search(r"^north +100 +2024-12-31 +\d+", shown.stdout, re.MULTILINE)
    assert re.search(r"other fields +codes \(user, merchant\), weight, id", shown.stdout)
    assert 'check.max_shift = 3: "amount" is off by' in shown.stderr
    cards = batchloom.open(tmp_path / "demo" / "cards.zarr")
    assert (list(cards.cardinalities), sum(cards.class_counts("test").values())) == (
        ["user", "merchant"],
        pytest.approx(4000, abs=4),
    )

    payments = tmp_path / "demo" / "payments.toml"
    payments.write_text(payments.read_text().replace("batch_size = 96", "batch_size = 60"))
    again = invoke("demo", tmp_path / "demo", "--untracked")
    bad_night = "ingest preprocess catalog holdout encode normalize"
    computed = re.findall(r"^  (\w+) +computed", again.stderr, re.MULTILINE)
    assert computed == ["balance", "check", "write", *bad_night.split()]


def test_the_demo_leaves_a_folder_of_other_files_alone(tmp_path):
    (tmp_path / "weather.toml").write_text("mine")
    assert invoke("demo", tmp_path).exit_code == 2
    assert [path.name for path in tmp_path.iterdir()] == ["weather.toml"]


@pytest.mark.parametrize("command", ["inspect", "verify", "report"])
def test_a_pipeline_file_in_place_of_a_store_is_pointed_to_its_store(project, command):
    refused = invoke(command, project.path)
    assert refused.exit_code == 2
    assert "is a pipeline file" in refused.stderr
    assert str(project.store) in refused.stderr
