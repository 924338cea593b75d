import os
import subprocess
import sys

import numpy as np
import pytest
import zarr

import batchloom
from batchloom import BatchloomError, DamagedError, InputError
from batchloom.storage.fs import open_folder
from batchloom.storage.fs.remote import file_system
from tests.support import run
from tests.support.fault_site import WORKLOADS, write_source
from tests.support.s3_proxy import Instead, refusal
from tests.support.servers import with_servers

pytestmark = with_servers


def run_on(prefix, tmp_path, source, **options):
    places = {"output": {"path": f"{prefix}/out.zarr"}, "run": {"cache": f"{prefix}/cache", **options}}
    return run(tmp_path, source=source, **places)


@pytest.fixture
def source(prefix):
    return write_source("dense", prefix / "source")["source"]


@pytest.fixture(autouse=True)
def _prompt_retries(monkeypatch):
    monkeypatch.setattr("batchloom.tasks.runtime.retries._FIRST_DELAY", 0.01)


def failing(s3, times, instead, where):
    """Gives the list of the failures that are still to come."""
    pending = [instead] * times
    s3.interfere = lambda request: pending.pop() if pending and where(request) else None
    return pending


def test_an_object_costs_one_request_to_write_and_one_to_read(s3, prefix):
    prefix.write("a/b", b"content")
    prefix.read("a/b")
    assert [request.method for request in s3.requests] == ["PUT", "GET"]


def test_listings_and_removal_go_past_the_first_page(s3, prefix, monkeypatch):
    monkeypatch.setattr("batchloom.storage.fs.s3._KEYS_PER_DELETE", 100)
    page = 1000 if "WEED" in os.environ else 100
    names = [f"{number:04}" for number in range(page + 3)]
    prefix.overlapping(lambda name: prefix.write(name, b""), names)
    assert prefix.children() == sorted(prefix.sizes()) == names
    assert any("continuation-token" in request.path for request in s3.requests)
    prefix.remove()
    assert prefix.sizes() == {}


def test_a_folder_made_in_a_console_is_empty(prefix):
    files, path = file_system(prefix.location)
    bucket, key, _ = files.split_path(path)
    files.call_s3("put_object", Bucket=bucket, Key=f"{key}/")
    assert (prefix.children(), prefix.sizes()) == ([], {})


def test_a_key_that_a_bulk_delete_skips_is_an_error(s3, prefix):
    reply = b"<DeleteResult><Error><Key>x</Key><Code>InternalError</Code></Error></DeleteResult>"
    failing(s3, 1, Instead((200, reply)), lambda request: request.method == "POST")
    with pytest.raises(OSError, match="x was not deleted: InternalError"):
        prefix.remove("x")


@pytest.mark.parametrize("before", [None, b"a"])
def test_an_update_that_loses_a_race_starts_again(prefix, before):
    seen = []

    def change(content):
        seen.append(content)
        if len(seen) == 1:
            prefix.write("root", b"rival")
        return (content or b"") + b"+mine"

    if before:
        prefix.write("root", before)
    assert prefix.update("root", change)
    assert (seen, prefix.read("root")) == ([before, b"rival"], b"rival+mine")


def test_a_server_without_conditional_writes_is_refused(s3, prefix):
    failing(s3, 1, Instead(refusal(501, "NotImplemented")), lambda request: request.method == "PUT")
    with pytest.raises(InputError, match="has no conditional writes"):
        prefix.update("root", lambda _: b"new")


def test_a_missing_bucket_is_named_and_not_created(s3, tmp_path, source):
    with pytest.raises(InputError, match=r"The bucket of s3://mistyped/out\.zarr does not exist"):
        run_on(open_folder("s3://mistyped"), tmp_path, source)
    assert not [request for request in s3.requests if request.method == "PUT" and "mistyped" in request.path]


def test_credentials_in_the_url_are_refused_and_not_shown(s3, tmp_path):
    with pytest.raises(InputError, match="AWS_ACCESS_KEY_ID") as caught:
        run(tmp_path, source={"path": "s3://AKIA:wJal/rXU@data/a.csv"})
    assert "rXU" not in str(caught.value)


def test_absent_credentials_are_one_clear_error(prefix):
    environment = {name: value for name, value in os.environ.items() if "ACCESS_KEY" not in name}
    command = [sys.executable, "-m", "batchloom", "inspect", prefix.location]
    ended = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert ended.returncode == 2
    assert "needs credentials" in ended.stderr
    assert "Traceback" not in ended.stderr


@pytest.mark.parametrize(
    ("status", "code", "method", "part", "stage"),
    [
        (500, "InternalError", "PUT", "/cache/ingest/", "ingest"),
        (503, "ServiceUnavailable", "PUT", "/train/0/x/c.0", "write"),
    ],
)
def test_a_server_error_is_retried_within_the_run(s3, prefix, tmp_path, source, status, code, method, part, stage):
    undisturbed = run(tmp_path, source=source)
    failing(s3, 1, Instead(refusal(status, code)), lambda request: request.method == method and part in request.path)
    published = run_on(prefix, tmp_path, source)
    assert published.stages[stage].attempts == 2
    assert published.arrays() == undisturbed.arrays()


@pytest.mark.parametrize("instead", [Instead(refusal(500, "InternalError")), Instead()], ids=["500", "hang-up"])
def test_a_source_that_cannot_be_fetched_is_not_called_bad_data(s3, prefix, tmp_path, source, instead):
    failing(s3, 1000, instead, lambda request: request.method == "GET" and request.path.endswith(".parquet"))
    with pytest.raises(BatchloomError, match=r"failed: .*source/rows/0\.parquet") as caught:
        run_on(prefix, tmp_path, source, retries=0)
    assert not isinstance(caught.value, InputError)


def test_a_refusal_is_not_retried(s3, prefix, tmp_path, source):
    denied = Instead(refusal(403, "AccessDenied"))
    failing(s3, 1000, denied, lambda request: request.method == "PUT" and "/catalog/" in request.path)
    with pytest.raises(BatchloomError, match=r"catalog failed: .*AccessDenied.*\nCheck the permissions"):
        run_on(prefix, tmp_path, source)


def test_a_pointer_whose_reply_was_lost_is_published_once(s3, prefix, tmp_path, source):
    def switches_the_pointer(request):
        is_sealed = any(r.method == "PUT" and r.path.count("/") == 5 and "out.zarr" in r.path for r in s3.requests)
        return is_sealed and request.method == "PUT" and request.path.endswith("out.zarr/zarr.json")

    lost = Instead(refusal(500, "InternalError"), reaches_the_server=True)
    pending = failing(s3, 2, lost, switches_the_pointer)
    version = run_on(prefix, tmp_path, source).result.version
    history = zarr.open_group(f"{prefix}/out.zarr", mode="r").attrs["history"]
    assert (pending, [entry["version"] for entry in history]) == ([], [version])


def test_an_unchanged_run_reads_no_chunk_and_writes_nothing_to_the_store(s3, prefix, tmp_path, source):
    run_on(prefix, tmp_path, source)
    s3.requests.clear()
    assert run_on(prefix, tmp_path, source).computed == []
    assert not [request for request in s3.requests if "/c." in request.path]
    assert not [request for request in s3.requests if request.method == "PUT" and "out.zarr" in request.path]


def as_lists(batch):
    return {name: (rows.toarray() if hasattr(rows, "toarray") else rows).tolist() for name, rows in batch.items()}


@pytest.mark.parametrize("workload", WORKLOADS)
def test_a_store_on_s3_gives_the_batches_of_one_on_a_disk_and_resumes(s3, prefix, tmp_path, workload):
    tables = write_source(workload, open_folder(tmp_path / "source"))
    if workload == "windowed":
        tables["window"] = {"length": 4}
    local = run(tmp_path, **tables).result
    run(tmp_path, **tables, output={"path": f"{prefix}/out.zarr"})
    expected = [as_lists(batch) for batch in batchloom.open(local.store).loader(batch_size=12, epoch=1)]

    s3.requests.clear()
    data = batchloom.open(f"{prefix}/out.zarr")
    stopped, resumed = (data.loader(batch_size=12, epoch=1) for _ in range(2))
    batches = iter(stopped)
    first = [next(batches) for _ in range(3)]
    resumed.load_state_dict(stopped.state_dict())
    assert data.version == local.version
    assert [as_lists(batch) for batch in (*first, *resumed)] == expected
    assert {request.method for request in s3.requests if "/reader-" not in request.path} == {"GET"}
    assert len([request for request in s3.requests if "/c." in request.path]) < len(expected)


def test_a_chunk_that_is_gone_from_s3_is_an_error_to_the_loader(prefix, tmp_path, source):
    version = run(tmp_path, source=source, output={"path": f"{prefix}/out.zarr"}).result.version
    prefix.remove(f"out.zarr/{version}/train/0/x/c.0.0")
    with pytest.raises(DamagedError, match=r"train/0/x/c\.0\.0 is missing"):
        list(batchloom.open(f"{prefix}/out.zarr").loader(batch_size=12))


def test_a_zarr_array_on_s3_is_a_source(prefix, tmp_path):
    x = np.arange(60, dtype=np.float32).reshape(20, 3)
    zarr.create_array(f"{prefix}/x.zarr", data=x, chunks=(8, 3))
    np.testing.assert_array_equal(run(tmp_path, source={"path": f"{prefix}/x.zarr"}).x(), x)
