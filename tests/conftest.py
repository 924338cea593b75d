import atexit
import os
import shutil
import sys
import tempfile
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from tests.support.postgres import postgres, postgres_server  # noqa: F401
from tests.support.projects import new_project, project  # noqa: F401
from tests.support.servers import cluster, prefix, s3, s3_session  # noqa: F401
from tests.support.services import browser, page, prefect_server, with_prefect_server  # noqa: F401

# Before Prefect is imported: the tests must not find, or write to, the developer's own server.
for name in [name for name in os.environ if name.startswith("PREFECT_")]:
    del os.environ[name]
os.environ["PREFECT_HOME"] = tempfile.mkdtemp(prefix="prefect-home-")
atexit.register(shutil.rmtree, os.environ["PREFECT_HOME"], ignore_errors=True)

os.environ.update(PREFECT_SERVER_ANALYTICS_ENABLED="false", DO_NOT_TRACK="1", AWS_EC2_METADATA_DISABLED="true")

SHARED_DATA = Path(__file__).resolve().parents[2] / "shared" / "data"
SYSTEM_FIXTURES = {"postgres_server", "prefect_server", "s3_session", "cluster", "browser"}


def pytest_configure(config):
    """The random cases are the same in every run, unless `--hypothesis-seed` asks for others."""
    is_fixed = config.getoption("--hypothesis-seed") is None
    settings.register_profile(
        "seeded", derandomize=is_fixed, deadline=None, database=None, suppress_health_check=list(HealthCheck)
    )
    settings.load_profile("seeded")


@pytest.hookimpl(tryfirst=True)  # before `-m` chooses
def pytest_collection_modifyitems(items):
    for item in items:
        # The mark is for a test that asks for its server only as it runs.
        if SYSTEM_FIXTURES & set(item.fixturenames) or with_prefect_server.mark in item.iter_markers():
            item.add_marker(pytest.mark.system)


@pytest.fixture(params=[0, float("inf")], ids=["compiled", "in NumPy"])
def with_and_without_loops(request, monkeypatch):
    monkeypatch.setattr("batchloom.core.kernels.compiler.COMPILER.worth_bytes", request.param)


@pytest.fixture(scope="session")
def shared_data():
    if not SHARED_DATA.is_dir():
        pytest.skip("needs the public data files in ../shared/data, which are not part of the repository")
    return SHARED_DATA


@pytest.fixture(scope="session")
def answers(shared_data):
    import json

    return json.loads((shared_data / "answers.json").read_text())["files"]


@pytest.fixture
def short_cut(monkeypatch):
    """Files are known by their size and times at once, also where the tests' folder lies in memory."""
    monkeypatch.setattr("batchloom.storage.cache.fingerprints._SETTLE_SECONDS", -1)
    monkeypatch.setattr("batchloom.storage.cache.fingerprints._never_flushed", set)


@pytest.fixture(autouse=True)
def _forget_the_accelerator():
    """It belongs to the whole process, and changes a loader's length. The manual's snippets make one too."""
    yield
    if state := sys.modules.get("accelerate.state"):
        state.AcceleratorState._reset_state(reset_partial_state=True)
        state.GradientState._reset_state()
