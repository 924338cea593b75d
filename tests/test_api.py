import numpy as np
import pytest

import batchloom
from tests.support import Published
from tests.support.services import with_prefect_server


def test_a_file_a_dict_and_a_pipeline_give_the_same_version(project, monkeypatch):
    monkeypatch.chdir(project.folder)
    project.write("[shuffle]\n")
    tables = {"source": {"path": "data/*.csv", "label": "kind"}, "shuffle": {}}
    pipelines = (project.path, str(project.path), tables, batchloom.Pipeline(**tables))
    assert len({batchloom.run(each, tracked=False).version for each in pipelines}) == 1


def test_a_forced_stage_is_computed_again_with_what_depends_on_it(project):
    batchloom.run(project.path, tracked=False)
    assert Published(batchloom.run(project.path, force="balance", tracked=False)).computed == ["balance", "write"]


def test_an_error_in_data_from_python_names_no_file(project, monkeypatch):
    monkeypatch.chdir(project.folder)
    with pytest.raises(batchloom.InputError, match=r'^the data, row 2, column "label": .*one-hot'):
        batchloom.run({"output": {"path": project.store}}, data=(np.eye(2), [[0, 1], [1, 1]]), tracked=False)


@with_prefect_server
def test_a_tracked_run_on_data_in_memory_is_named_for_its_output(prefect_server, project, monkeypatch):
    monkeypatch.chdir(project.folder)
    x = np.arange(40.0).reshape(20, 2)
    result = batchloom.run({"output": {"path": project.store}}, data=(x, np.arange(20) % 2))
    assert Published(result).x().tolist() == x.tolist()
    assert [run["state_name"] for run in prefect_server.runs(project.name)] == ["Completed"]


@pytest.mark.parametrize(
    ("schedule", "complaint"),
    [
        ({}, "cron or schedule.interval must be given"),
        ({"cron": "@daily", "interval": "1h"}, "not both"),
        ({"cron": "61 * * * *"}, r'schedule.cron = "61 \* \* \* \*".*bad minute'),
        ({"cron": "0 0 30 2 *"}, "bad day-of-month"),
        ({"cron": "0 0 2 * * *"}, "five fields"),
        ({"interval": "often"}, "a duration such as"),
        ({"interval": "0s"}, "a second or more"),
        ({"cron": "0 2 * * *", "timezone": "Europe/Berlim"}, 'Did you mean "Europe/Berlin"'),
        ({"cron": "0 2 * * *", "timezone": "../x"}, "name of a time zone"),
    ],
)
def test_a_bad_schedule_is_refused(schedule, complaint):
    with pytest.raises(batchloom.InputError, match=complaint):
        batchloom.Pipeline(schedule=schedule)


def test_a_schedule_changes_no_version(project):
    before = batchloom.run(project.path, tracked=False)
    assert batchloom.run(project.path, settings={"schedule.cron": "@daily"}, tracked=False).version == before.version
