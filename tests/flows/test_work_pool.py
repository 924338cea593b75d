import re
from pathlib import Path

from tests.support.services import batchloom_command, with_prefect_server

pytestmark = with_prefect_server


def test_the_documented_deployment_runs_on_a_work_pool(prefect_server, project):
    from prefect.workers.process import ProcessWorker

    manual = (Path(__file__).parents[2] / "docs" / "scheduling.md").read_text()
    example = re.search(r"## On a work pool.*?```python\n(.*?)```", manual, re.DOTALL)[1]
    template = ProcessWorker.get_default_base_job_template()
    prefect_server.call("/work_pools/", {"name": "data", "type": "process", "base_job_template": template})
    with prefect_server.configured():
        exec(example.replace("/srv/pipelines/payments.toml", str(project.path)), {})
    deployment = prefect_server.call("/deployments/name/prepare/payments")
    prefect_server.call(f"/deployments/{deployment['id']}/create_flow_run", {})

    arguments = ("worker", "start", "--pool", "data", "--run-once")
    worker = batchloom_command(
        *arguments, program=("-m", "prefect"), cwd=project.folder, PREFECT_API_URL=prefect_server.url
    )

    runs = prefect_server.runs(project.name)
    assert [(run["state_name"], run["work_pool_name"]) for run in runs] == [("Completed", "data")], worker.err
    assert (project.store / "zarr.json").exists()
