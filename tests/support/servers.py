"""Servers on loopback: S3 and a Dask cluster for a session, and HTTP. WEED=/path/to/weed takes SeaweedFS for moto."""

import os
import secrets
import threading
from contextlib import contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest

from batchloom.storage.fs import open_folder
from batchloom.storage.fs.remote import file_system
from tests.support.loopback import BUCKET, HOST, DaskCluster, s3_environment
from tests.support.s3_proxy import proxied_s3
from tests.support.services import with_prefect_server

with_servers = with_prefect_server  # some tests need all three


@contextmanager
def over_http(handler):
    """The address, with a login whose password is hunter2."""
    with ThreadingHTTPServer((HOST, 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield f"http://ann:hunter2@{HOST}:{server.server_port}"
        finally:
            server.shutdown()


def files_over_http(folder):
    return over_http(partial(SimpleHTTPRequestHandler, directory=folder))


@pytest.fixture(scope="session")
def s3_session(tmp_path_factory):
    with (
        proxied_s3(tmp_path_factory.mktemp("s3"), os.environ.get("WEED")) as proxy,
        pytest.MonkeyPatch.context() as patch,
    ):
        for name, value in s3_environment(proxy.port, "driver").items():
            patch.setenv(name, value)
        yield proxy


@pytest.fixture
def s3(s3_session):
    """The proxy in front of the server."""
    s3_session.requests.clear()
    yield s3_session
    s3_session.interfere = lambda request: None


@pytest.fixture
def prefix(s3):
    bucket = BUCKET
    if "WEED" not in os.environ:
        # moto goes through all the keys of a bucket for each listing.
        bucket = f"{BUCKET}-{secrets.token_hex(4)}"
        file_system(f"s3://{bucket}")[0].call_s3("create_bucket", Bucket=bucket)
        s3.requests.clear()
    return open_folder(f"s3://{bucket}/{secrets.token_hex(4)}")


@pytest.fixture(scope="session")
def cluster(tmp_path_factory, s3_session):
    with DaskCluster(tmp_path_factory.mktemp("dask"), s3_environment(s3_session.port, "worker")) as started:
        yield started
