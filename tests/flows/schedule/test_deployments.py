from batchloom.storage.pipeline_file import load_pipeline
from tests.support.services import Command, eventually, with_prefect_server

pytestmark = with_prefect_server


def test_serve_uses_a_given_server_and_its_runner_does_not_outlive_a_kill(prefect_server, project):
    with Command("serve", project.path, PREFECT_API_URL=prefect_server.url) as command:
        command.says(f"UI is at {prefect_server.ui}\n")
        assert len(command.descendants()) == 1
        command.process.kill()
        assert eventually(lambda: not command.survivors())
    deployment = prefect_server.call(f"/deployments/name/prepare/{project.name}")
    assert deployment["parameters"] == {"pipeline": str(project.path)}


def test_a_run_that_was_killed_with_its_server_does_not_block_later_ones(prefect_server, project):
    from batchloom.flows.schedule.runner import deployment, end_orphans

    def begin():
        run = prefect_server.call(f"/deployments/{deployment_id}/create_flow_run", {})
        return prefect_server.call(f"/flow_runs/{run['id']}/set_state", {"state": {"type": "PENDING"}})["state"]["type"]

    with prefect_server.configured():
        deployment_id = deployment(str(project.path), load_pipeline(project.path)).apply()
        assert [begin(), begin()] == ["PENDING", "CANCELLED"]
        end_orphans(deployment_id)
    assert begin() == "PENDING"
