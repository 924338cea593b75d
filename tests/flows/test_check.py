"""A failed check is a red run, on which an automation can act."""

import pytest

import batchloom
from tests.support.services import with_prefect_server

pytestmark = with_prefect_server


def test_the_check_has_a_task_and_an_artifact_whether_it_passes_or_fails(prefect_server, project):
    project.write("[check]\nnew_classes = false\nmin_rows = 2\n")
    batchloom.run(project.path)
    project.add_file(2, kinds=("calm", "<b>[x](y)"))
    with pytest.raises(batchloom.CheckError, match="1 new class"):
        batchloom.run(project.path)
    batchloom.run(project.path, settings={"check": None})

    passed, failed, accepted = prefect_server.runs(project.name)
    assert [run["state_name"] for run in (passed, failed, accepted)] == ["Completed", "Failed", "Completed"]
    tasks = {name: (task["state_name"], task["run_count"]) for name, task in prefect_server.tasks(failed, 3).items()}
    assert tasks == {"ingest": ("Completed", 1), "catalog": ("Completed", 1), "check": ("Failed", 1)}
    good, bad = (prefect_server.artifacts(run)[f"{project.name}-check"] for run in (passed, failed))
    assert (good["description"], bad["description"]) == ("Passed 1 check", "Failed 1 of 3 checks")
    assert "<b>[x]" not in bad["data"]
    assert '| FAILED | check.new_classes = false | 1 new class: "<b>[x](y)" |' in bad["data"].replace("\\", "")
    assert "80 new rows" in prefect_server.artifacts(accepted)[f"{project.name}-change"]["data"]
