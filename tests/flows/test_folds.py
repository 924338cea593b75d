"""Folds on a real Prefect server."""

import batchloom
from tests.support.services import with_prefect_server

pytestmark = with_prefect_server


def test_the_folds_are_branches_side_by_side(prefect_server, project):
    project.write("[holdout]\ntest = 0.25\nfolds = 2\n[normalize]\n")
    batchloom.run(project.path)
    flow_run = prefect_server.runs(project.name)[0]
    tasks = prefect_server.tasks(flow_run, 11)
    names = {task["id"]: name for name, task in tasks.items()}
    parents = {
        name: {names[each["id"]] for inputs in task["task_inputs"].values() for each in inputs}
        for name, task in tasks.items()
    }
    wanted = {"ingest": set(), "catalog": {"ingest"}}
    for fold in ("", "[0]", "[1]"):
        wanted |= {f"holdout{fold}": {"holdout" if fold else "catalog"}, f"normalize{fold}": {f"holdout{fold}"}}
        wanted[f"write{fold}"] = {f"normalize{fold}"}
    wanted["write"] |= {"write[0]", "write[1]"}
    assert parents == wanted
    assert prefect_server.artifacts(flow_run)
