import pytest

from batchloom.storage.fs import open_folder
from batchloom.storage.versions import Store

A, B, C = "a" * 12, "b" * 12, "c" * 12


@pytest.fixture
def store(tmp_path):
    return Store(open_folder(tmp_path / "out.zarr"))


def test_the_format_is_raised_with_the_version_that_needs_it_and_never_lowered(store):
    seen = []
    for version, needed in ((A, 1), (B, 2), (C, 1)):
        store.publish(version, format=needed)
        seen.append((store.latest(), store.root()["batchloom_format"]))
    assert seen == [(A, 1), (B, 2), (C, 2)]
