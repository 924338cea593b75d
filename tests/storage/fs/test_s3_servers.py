"""Servers that differ from S3, and places that need options of their own."""

import io
import json
import re

import numpy as np
import pytest
import zarr

import batchloom
from batchloom import BatchloomError, InputError
from batchloom.storage.fs import open_folder
from batchloom.tasks.runtime import retries
from tests.support import TINY, run, write_csv
from tests.support.loopback import HOST
from tests.support.s3_proxy import Instead, refusal
from tests.support.servers import with_servers

pytestmark = with_servers

SECRET = "hunter2-secret"


@pytest.fixture
def server(s3, monkeypatch):
    """Makes the server treat conditions in another way."""
    return lambda conditions: monkeypatch.setattr(s3, "conditions", conditions)


def run_into(prefix, tmp_path, rows=4, **output):
    source = {"path": write_csv(tmp_path / "in.csv", a=range(rows))}
    return run(tmp_path, source=source, output={"path": f"{prefix}/out.zarr", **output}).result


@pytest.mark.parametrize("ignored", ["If-Match", "If-None-Match"])
def test_a_server_that_ignores_a_condition_is_refused_before_any_parsing(server, prefix, tmp_path, ignored):
    server(lambda header, value: None if header == ignored.lower() else value)
    with pytest.raises(InputError, match=f"ignores {ignored}, .*\nUpgrade it.*only_writer = true"):
        run_into(prefix, tmp_path)
    assert prefix.sizes() == {}
    assert not (tmp_path / ".batchloom/ingest").exists()
    assert run_into(prefix, tmp_path, storage_options={"only_writer": True}).version


def test_a_server_that_rejects_every_etag_is_refused_without_blaming_other_writers(server, s3, prefix):
    server(lambda header, value: '"another"' if header == "if-match" else value)
    with pytest.raises(InputError, match="rejects If-Match with an object's own ETag"):
        prefix.update("root", lambda _: b"new")
    assert len(s3.requests) < 10


def test_a_server_that_takes_only_unquoted_etags_gets_them_and_loses_no_update(server, prefix, tmp_path):
    server(lambda header, value: value if value == "*" else '"another"' if '"' in value else f'"{value}"')
    versions = [run_into(prefix, tmp_path, rows).version for rows in (4, 5)]
    assert batchloom.open(f"{prefix}/out.zarr").version == versions[1]

    def change(content):
        if content == b"first":
            prefix.write("root", b"rival")
        return content + b"+mine"

    prefix.write("root", b"first")
    prefix.update("root", change)
    assert prefix.read("root") == b"rival+mine"


def test_the_conditions_of_a_place_are_tested_once(s3, prefix):
    prefix.update("root", lambda _: b"first")
    s3.requests.clear()
    prefix.update("root", lambda _: b"second")
    assert ([request.method for request in s3.requests], prefix.children()) == (["GET", "PUT"], ["root"])


def test_a_key_that_may_not_be_deleted_is_not_retried_and_names_the_permission(s3, prefix):
    reply = b"<DeleteResult><Error><Key>x</Key><Code>AccessDenied</Code></Error></DeleteResult>"
    s3.interfere = lambda request: Instead((200, reply)) if request.method == "POST" else None
    with pytest.raises(BatchloomError, match=r"^write failed: x was not .*s3:DeleteObject.*\nCheck the permissions"):
        retries.patiently("write", 3, lambda: prefix.remove("x"))


def publish(prefix, name, content):
    """Readable without credentials."""
    with prefix._reaching(name) as (files, path):
        files.pipe_file(path, content, ACL="public-read")


@pytest.mark.parametrize("on_a_cluster", [False, True], ids=["threads", "cluster"])
def test_each_place_is_reached_with_its_own_options_which_are_kept_nowhere(s3, prefix, tmp_path, request, on_a_cluster):
    cluster = request.getfixturevalue("cluster") if on_a_cluster else None
    rows = "\n".join(map(str, range(200))).encode()
    publish(prefix, "raw/train.csv", b"a\n" + rows)
    publish(prefix, "raw/test.csv", b"a\n1\n2\n")
    plain = {"source": {"path": f"{prefix}/raw/train.csv"}, "holdout": {"test": {"path": f"{prefix}/raw/test.csv"}}}
    version = run(tmp_path, TINY, **plain).result.version

    s3.requests.clear()
    result = run(
        tmp_path,
        TINY,
        source=plain["source"] | {"storage_options": {"anon": True}},
        holdout=plain["holdout"],
        output={"path": f"{prefix}/out.zarr", "storage_options": {"key": "observer", "secret": SECRET}},
        run={"cache": f"{prefix}/cache", "storage_options": {"key": "victim", "secret": SECRET}}
        | ({"scheduler": cluster.address} if cluster else {}),
    ).result
    # The test's own look at the result comes last, and goes by the environment.
    requests = s3.requests[: max(at for at, each in enumerate(s3.requests) if each.user != "driver") + 1]
    users = {place: {each.user for each in requests if f"/{place}" in each.path} for place in ("raw", "out", "cache")}
    assert users == {"raw": {""}, "out": {"observer"}, "cache": {"victim"}}
    assert (result.version, result.store) == (version, f"{prefix}/out.zarr")

    names = [name for name in prefix.sizes() if name.endswith(".json")]
    kept = [json.dumps(result.to_json()), cluster.logs() if cluster else "", *map(str, map(prefix.read, names))]
    assert not re.search(f"{SECRET}|{SECRET.encode().hex()}|storage.options", "".join(kept))


@pytest.mark.parametrize("kind", ["npy", "zarr"])
def test_arrays_and_their_label_files_are_read_with_the_sources_options(s3, prefix, tmp_path, kind):
    x = np.arange(12.0).reshape(4, 3)
    for name, values in (("x.npy", x), ("y.npy", np.arange(4))):
        np.save(content := io.BytesIO(), values)
        prefix.write(name, content.getvalue())
    zarr.create_array(f"{prefix}/x.zarr", data=x)
    s3.requests.clear()
    options = {"key": "observer", "secret": SECRET, "endpoint_url": f"http://{HOST}:{s3.port}"}
    source = {"path": f"{prefix}/x.{kind}", "label": f"{prefix}/y.npy", "storage_options": options}
    np.testing.assert_array_equal(run(tmp_path, source=source).x(), x)
    assert {request.user for request in s3.requests} == {"observer"}


def test_an_error_shows_no_option(s3, prefix, tmp_path):
    s3.interfere = lambda request: Instead(refusal(403, f"Wrong{SECRET}"))
    with pytest.raises(BatchloomError) as caught:
        run_into(prefix, tmp_path, storage_options={"key": "observer", "secret": SECRET})
    assert f"{prefix}/out.zarr" in str(caught.value)
    assert not re.search(f"{SECRET}|storage-options", str(caught.value))


@pytest.mark.parametrize(
    ("options", "message"),
    [({"secert": SECRET}, "storage_options of s3://.* are refused: .*secert"), (SECRET, "must be a table")],
)
def test_wrong_options_are_named_and_not_shown(prefix, tmp_path, options, message):
    with pytest.raises(InputError, match=message) as caught:
        run_into(prefix, tmp_path, storage_options=options)
    assert SECRET not in str(caught.value)


def test_options_for_a_local_path_are_refused(tmp_path):
    with pytest.raises(InputError, match=r"output\.storage_options has no effect unless output\.path is a URL"):
        run_into(open_folder(tmp_path), tmp_path, storage_options={"anon": True})
