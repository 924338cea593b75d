"""A real `dask scheduler` with two `dask worker` processes."""

import pickle
import re
import shutil
import subprocess
import sys
import threading
import traceback
from http.server import BaseHTTPRequestHandler
from pathlib import Path

import dask
import numpy as np
import pytest
from distributed import Client

import batchloom
from batchloom import BatchloomError, InputError
from batchloom.storage.fs import open_folder
from batchloom.tasks.context import Sizes
from batchloom.tasks.engine.events import Observer
from batchloom.tasks.engine.runner import Runner, run_untracked
from batchloom.tasks.runtime import retries
from batchloom.tasks.runtime.cluster import Cluster, ClusterExecutor
from batchloom.tasks.runtime.executor import Executor
from batchloom.tasks.runtime.workers import Capacity
from tests.support import cluster_tasks, pipeline_in, run
from tests.support.fault_site import MEMORY, SIZES, WORKLOADS, write_source
from tests.support.loopback import HOST, DaskCluster, free_ports
from tests.support.s3_proxy import Instead, refusal
from tests.support.servers import over_http, with_servers
from tests.support.services import eventually

pytestmark = with_servers


def pool_on(cluster, progress=lambda *_: None, budget=None):
    workers = [Capacity(threads, 2**30) for threads in cluster.client.nthreads().values()]
    return ClusterExecutor.of(Cluster(cluster.address), workers, budget, Executor(1, 2**30, progress))


def tasks_run_by(cluster):
    """Counted once the cluster is idle: a task that an earlier failure has called off may still be ending."""
    eventually(lambda: cluster.client.run_on_scheduler(lambda dask_scheduler: not dask_scheduler.tasks))
    eventually(lambda: all(cluster.client.run(lambda dask_worker: not dask_worker.state.tasks).values()))
    return sum(cluster.client.run(lambda dask_worker: dask_worker.state.executed_count).values())


@pytest.fixture
def dense(tmp_path):
    return write_source("dense", open_folder(tmp_path / "source"))


def quickly():
    return dask.config.set({"distributed.comm.timeouts.connect": "2s"})


@pytest.mark.parametrize("workload", WORKLOADS)
def test_threads_the_cluster_and_the_cluster_on_s3_give_the_same_bits(cluster, s3, prefix, tmp_path, workload):
    tables = write_source(workload, open_folder(tmp_path / "source")) | {"partition": {"workers": 2}}
    on_threads = run(tmp_path / "threads", SIZES, **tables).arrays()

    options, tasks_before = {"scheduler": cluster.address, "memory": MEMORY}, tasks_run_by(cluster)
    assert run(tmp_path / "cluster", SIZES, **tables, run=options).arrays() == on_threads
    assert tasks_run_by(cluster) > tasks_before + 10

    tables |= write_source(workload, prefix / "source") | {"output": {"path": f"{prefix}/out.zarr"}}
    s3.requests.clear()
    on_s3 = run(tmp_path, SIZES, **tables, run=options | {"cache": f"{prefix}/cache"})
    features = [request for request in s3.requests if re.search(r"/x(/data)?/c\.|/to\d+/", request.path)]
    assert on_s3.arrays() == on_threads

    assert {request.user for request in features if request.method == "PUT"} == {"worker"}
    # The driver looks at one sample of the rows, to choose the codec.
    assert len([request for request in features if request.user == "driver" and "/c." in request.path]) <= 2
    assert (prefix / "cache" / "scratch").sizes() == {}


def test_an_active_client_is_used_and_left_open(cluster, tmp_path, dense):
    tasks_before = tasks_run_by(cluster)
    with Client(cluster.address) as client:
        batchloom.run(dense | {"output": {"path": tmp_path / "o"}, "run": {"cache": tmp_path / "c"}}, tracked=False)
        assert client.submit(abs, -1).result() == 1
    assert tasks_run_by(cluster) > tasks_before + 3


def test_a_run_on_threads_imports_neither_distributed_nor_s3(tmp_path, dense):
    script = (
        f"import sys, batchloom; batchloom.run({dense!r}, settings={{'output.path': 'o'}}, tracked=False);"
        "print(sorted({'distributed', 's3fs', 'botocore'} & sys.modules.keys()))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True).strip() == "[]"


def test_tasks_objects_and_graphs_grow_no_faster_than_the_data(cluster, tmp_path, monkeypatch):
    get, graph_bytes = Client.get, []
    monkeypatch.setattr(Client, "get", lambda *a, **k: (graph_bytes.append(len(pickle.dumps(a[1]))), get(*a, **k))[1])

    def costs(rows):
        np.save(tmp_path / f"{rows}.npy", np.random.default_rng(0).random((rows, 64), np.float32))
        graph_bytes.clear()
        before, options = tasks_run_by(cluster), {"scheduler": cluster.address, "memory": "1MB"}
        sizes, source = Sizes(1 << 18, 1 << 15, fan_out=6), {"path": tmp_path / f"{rows}.npy"}
        run(tmp_path / str(rows), sizes, source=source, shuffle={}, run=options)
        return np.array(
            [tasks_run_by(cluster) - before, len(open_folder(tmp_path / str(rows)).sizes()), sum(graph_bytes)]
        )

    # Both plan on the cluster, and take two passes of the mover. A square cost would be 9 times as large.
    small, large = costs(13_000), costs(39_000)
    assert (large <= 4 * small).all(), (small, large)
    assert max(graph_bytes) < 33_000 * 8 / 2  # far less than the row numbers alone


def test_results_keep_their_order_and_progress_reaches_the_end(cluster):
    told = []
    executor = pool_on(cluster, lambda *progress: told.append(progress))
    assert executor.map("powers", pow, 2, range(30)) == [2**number for number in range(30)]
    assert (told[0], told[-1]) == (("powers", 0, 30), ("powers", 30, 30))
    on_threads = executor.here.reduce("pairs", pow, cluster_tasks.pair, 2, range(11))
    assert executor.reduce("pairs", pow, cluster_tasks.pair, 2, range(11)) == on_threads


def test_a_task_that_fails_stops_those_that_are_running(cluster, tmp_path):
    with pytest.raises(InputError, match="bad row"):
        pool_on(cluster).map("parsing", cluster_tasks.fail_or_run_for_ever, tmp_path, [True, False])
    eventually((tmp_path / "stopped").exists)


def test_a_worker_that_dies_in_a_task_costs_only_that_task(cluster, tmp_path):
    assert pool_on(cluster).map("dying", cluster_tasks.die_once, tmp_path, range(12)) == list(range(12))
    assert (tmp_path / "died").exists()
    cluster.wait_for_workers(2)


def test_a_bad_row_on_a_worker_is_the_same_error_as_on_threads(cluster, tmp_path):
    (tmp_path / "a.csv").write_text("a,b\n" + "1,2\n" * 50_000 + "1,2,3\n")
    errors = []
    for options in ({}, {"scheduler": cluster.address}):
        with pytest.raises(InputError, match="line 50,002") as caught:
            run(tmp_path, source={"path": tmp_path / "a.csv"}, run=options)
        errors.append(str(caught.value))
    assert errors[0] == errors[1]


def test_workers_that_do_not_see_the_cache_are_refused_before_any_work(cluster, tmp_path, dense):
    before = tasks_run_by(cluster)
    with pytest.raises(InputError, match=r"worker at tcp://.* cannot use run\.cache, memory://private"):
        run(tmp_path, **dense, run={"scheduler": cluster.address, "cache": "memory://private"})
    assert tasks_run_by(cluster) == before


@pytest.mark.parametrize(
    ("denied", "words"), [("out.zarr", "cannot use output.path"), ("source", "cannot read the source")]
)
def test_workers_without_access_are_refused(cluster, s3, prefix, tmp_path, denied, words):
    def interfere(request):
        return Instead(refusal(403, "AccessDenied")) if request.user == "worker" and denied in request.path else None

    s3.interfere = interfere
    tables = write_source("dense", prefix / "source") | {"output": {"path": f"{prefix}/out.zarr"}}
    with pytest.raises(InputError, match=f"{words}.*\nGive the workers the same credentials"):
        run(tmp_path, **tables, run={"scheduler": cluster.address})
    assert (prefix / "out.zarr").sizes() == {}


def test_an_address_where_nothing_listens_is_named(tmp_path, dense):
    address = f"tcp://{HOST}:{free_ports(1)[0]}"
    with quickly(), pytest.raises(InputError, match=f"no answer from the Dask scheduler at {address}"):
        run(tmp_path, **dense, run={"scheduler": address})


def test_the_secrets_of_a_url_reach_no_file_log_or_error(cluster, tmp_path):
    content, broken = b"a,b\n" + b"1,2\n" * 100, threading.Event()

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            allowed = self.path.endswith("?signature=s3cret") and self.headers["Authorization"]
            first, last = map(int, re.findall(r"\d+", self.headers.get("Range", f"0-{len(content)}")))
            self.send_response(403 if not allowed else 500 if broken.is_set() and self.command == "GET" else 200)
            self.send_header("Content-Length", str(len(content[first : last + 1])))
            self.end_headers()
            self.wfile.write(content[first : last + 1] if self.command == "GET" else b"")

        do_HEAD = do_GET

        def log_message(self, *_):
            pass

    class Breaking(Observer):
        def started(self, stage, attempt):
            broken.set()

    with over_http(Handler) as base:
        source = {"path": f"{base}/a.csv?signature=s3cret"}
        options = {"scheduler": cluster.address, "retries": 0}
        assert run(tmp_path, source=source, run=options).x().shape == (100, 2)
        with pytest.raises(BatchloomError, match=r"ingest failed: 500.*/a\.csv") as caught:
            run_untracked(Runner(pipeline_in(tmp_path, source=source, run=options), observers=[Breaking()]))

    assert "/a.csv" in cluster.logs()
    stored = b"".join(bytes(path) + path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())
    told = "".join(traceback.format_exception(caught.value)) + cluster.logs() + stored.decode("latin-1")
    assert not re.search("hunter2|s3cret", told)


def test_a_cluster_that_cannot_work_says_why_and_never_hangs(tmp_path, dense):
    """One cluster of its own goes through every state, since each worker takes seconds to start."""
    with DaskCluster(tmp_path, workers=0) as own:
        options = {"scheduler": own.address, "retries": 0}
        with quickly(), pytest.raises(InputError, match="No worker has joined"):
            run(tmp_path, **dense, run=options)

        changed = tmp_path / "another checkout"
        shutil.copytree(Path(batchloom.__file__).parent, changed / "batchloom")
        with (changed / "batchloom/tasks/shuffle.py").open("a") as file:
            file.write("# changed\n")
        stranger = own.add_worker("--no-nanny", PYTHONPATH=str(changed))
        own.wait_for_workers(1)
        with pytest.raises(InputError, match=r"worker at tcp://\S+ has batchloom \S+ \(code \w+\), and this run has"):
            run(tmp_path, **dense, run=options)
        with pytest.raises(InputError, match="worker that joined late has batchloom"):
            pool_on(own).map("powers", pow, 2, [1])
        stranger.kill()
        own.wait_for_workers(0)

        worker = own.add_worker("--no-nanny", "--nthreads", "4")
        own.wait_for_workers(1)
        for task_bytes, most in ((600, 1), (500, 2)):
            assert max(pool_on(own, budget=1000).map("s", cluster_tasks.company, None, range(8), task_bytes)) == most

        executor = pool_on(own)
        with quickly(), pytest.raises(ConnectionError, match="no workers left") as caught:
            executor.map("dying", cluster_tasks.die_once, tmp_path, range(12))
        assert retries.is_transient(caught.value)
        assert worker.wait() != 0

        threading.Timer(1, own.scheduler.kill).start()
        with quickly(), pytest.raises(OSError, match=r"lost or restarted|Timed out") as caught:
            executor.map("powers", pow, 2, range(12))
        assert retries.is_transient(caught.value)
