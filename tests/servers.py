"""One S3 server and one Dask cluster for a session, both on loopback. WEED=/path/to/weed takes SeaweedFS for moto."""

import os
import secrets

import pytest

from batchloom.storage.folders import open_folder
from benchmarks.loopback import BUCKET, DaskCluster, s3_environment
from benchmarks.s3_proxy import proxied_s3

with_servers = pytest.mark.xdist_group("s3 and dask")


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
    return open_folder(f"s3://{BUCKET}/{secrets.token_hex(4)}")


@pytest.fixture(scope="session")
def cluster(tmp_path_factory, s3_session):
    with DaskCluster(tmp_path_factory.mktemp("dask"), s3_environment(s3_session.port, "worker")) as started:
        yield started
