"""Prefect, a Dask cluster and S3 in one run."""

from contextlib import nullcontext

import pytest
from distributed import Client

import batchloom
from batchloom.storage.fs import open_folder
from tests.support import Published, run
from tests.support.fault_site import write_source
from tests.support.loopback import SECRET_KEY
from tests.support.s3_proxy import Instead, refusal
from tests.support.servers import files_over_http, with_servers

pytestmark = with_servers


@pytest.fixture(params=["run.scheduler", "an active client"])
def places(request, cluster, prefix, project):
    """The tables that put a run on the cluster and on S3."""
    by_address = request.param == "run.scheduler"
    options = {"cache": f"{prefix}/cache"} | ({"scheduler": cluster.address} if by_address else {})
    with nullcontext() if by_address else Client(cluster.address):
        yield {"output": {"path": f"{prefix}/{project.name}.zarr"}, "run": options}


def test_it_gives_the_arrays_of_threads_and_tells_prefect_no_secret(prefect_server, s3, prefix, project, places):
    on_threads = run(project.folder, **write_source("dense", open_folder(project.folder / "source")))
    result = batchloom.run(write_source("dense", prefix / "source") | places)

    assert {request.user for request in s3.requests if request.method == "PUT" and "/x/c." in request.path} == {
        "worker"
    }
    assert Published(result).arrays() == on_threads.arrays()
    (recorded,) = prefect_server.runs(project.name)
    tasks = prefect_server.tasks(recorded, len(result.stages))
    assert {task["state_name"] for task in tasks.values()} == {recorded["state_name"]} == {"Completed"}
    assert result.version in prefect_server.artifacts(recorded)[f"{project.name}-version"]["description"]
    assert SECRET_KEY not in prefect_server.all_about(recorded, len(tasks))


def test_a_failure_on_a_worker_is_retried_and_told_without_a_secret(prefect_server, s3, project, places, monkeypatch):
    def interfere(request):
        fails = request.user == "worker" and request.method == "PUT" and "/ingest/" in request.path
        return Instead(refusal(503, "ServiceUnavailable")) if fails else None

    s3.interfere = interfere
    monkeypatch.setattr("batchloom.tasks.runtime.retries._FIRST_DELAY", 0.01)
    with files_over_http(project.folder / "data") as base:
        tables = places | {"source": {"path": f"{base}/1.csv?signature=hunter3", "label": "kind"}}
        with pytest.raises(batchloom.BatchloomError, match=r"ingest failed after 2 attempts: .*ServiceUnavailable"):
            batchloom.run(tables, settings={"run.retries": 1})

    (recorded,) = prefect_server.runs(project.name)
    assert (recorded["state_name"], prefect_server.tasks(recorded, 1)["ingest"]["run_count"]) == ("Failed", 2)
    assert recorded["parameters"]["pipeline"]["source"]["path"].endswith("/1.csv")
    everything = prefect_server.all_about(recorded, 1)
    assert [secret for secret in ("hunter", SECRET_KEY) if secret in everything] == []
