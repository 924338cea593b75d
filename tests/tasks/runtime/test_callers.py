"""A run that is started from inside Dask."""

import asyncio

import pytest
from distributed import Client

from batchloom import InputError
from tests.support import run, write_csv
from tests.support.cluster_tasks import run_pipeline
from tests.support.loopback import HOST, DaskCluster
from tests.support.servers import with_servers

pytestmark = with_servers

ONE_THREAD = {"n_workers": 1, "threads_per_worker": 1, "processes": False, "protocol": "tcp://", "host": HOST}
ONE_THREAD |= {"dashboard_address": f"{HOST}:0", "worker_dashboard_address": f"{HOST}:0"}


@pytest.fixture
def tables(tmp_path):
    source = {"path": str(write_csv(tmp_path / "in.csv", a=range(9)))}
    return {"source": source, "output": {"path": str(tmp_path / "o.zarr")}, "run": {"cache": str(tmp_path / "c")}}


@pytest.fixture
def version(tmp_path, tables):
    return run(tmp_path, source=tables["source"]).result.version


def test_a_run_inside_the_only_thread_of_the_active_client_ends(tables, version):
    with Client(**ONE_THREAD) as client:
        assert client.submit(run_pipeline, tables).result(timeout=120) == version
        assert client.submit(abs, -1).result(timeout=120) == 1


def test_a_run_inside_the_only_thread_of_the_scheduler_that_it_names_ends(tmp_path, tables, version):
    with DaskCluster(tmp_path, workers=1) as cluster:
        tables["run"]["scheduler"] = cluster.address
        assert cluster.client.submit(run_pipeline, tables).result(timeout=120) == version


def test_an_asynchronous_client_is_refused_on_its_loop_and_used_from_a_thread(tables, version):
    async def main():
        async with Client(**ONE_THREAD, asynchronous=True) as client:
            with pytest.raises(InputError, match=r"asynchronous.*\n.*asyncio\.to_thread\(batchloom\.run"):
                run_pipeline(tables)
            made = await asyncio.to_thread(run_pipeline, tables)
            return made, client.cluster.workers[0].state.executed_count > 0

    assert asyncio.run(main()) == (version, True)
