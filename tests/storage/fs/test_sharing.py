"""An object that another folder has already is linked, or copied on the server."""

import errno
import os

import pytest

from tests.storage.fs.test_folders import folder  # noqa: F401
from tests.support.s3_proxy import Instead, refusal
from tests.support.servers import with_servers


@pytest.fixture
def old(folder):  # noqa: F811
    (folder / "old").write("x/c.0", b"content-tail")
    return folder / "old"


@pytest.fixture
def new(folder):  # noqa: F811
    return folder / "new"


def test_a_shared_object_outlives_its_twin_and_a_new_content_of_it(old, new):
    for _ in range(2):
        assert new.share("x/c.0", old, b"con", memoryview(b"tent"), b"", b"-tail")
    old.write("x/c.0", b"other")
    assert new.read("x/c.0") == b"content-tail"
    old.remove()
    assert new.sizes() == {"x/c.0": 12}


@pytest.mark.parametrize(
    "content", [b"cOntent-tail", b"content-taiL", b"content", b"content-tail-tail", b"-tail", b"l"]
)
def test_other_bytes_are_not_shared(old, new, content):
    assert not new.share("x/c.0", old, content)
    assert not new.share("x/c.1", old, content)
    assert new.sizes() == {}


@pytest.mark.parametrize("folder", ["disk"], indirect=True)
def test_a_disk_shares_by_hard_links_where_it_has_them(old, new, monkeypatch):
    assert new.share("x/c.0", old, b"content-tail")
    assert os.path.samefile(f"{old}/x/c.0", f"{new}/x/c.0")

    def refuse(*_):
        raise OSError(errno.EPERM, "Operation not permitted")

    monkeypatch.setattr(os, "link", refuse)
    assert not (new / "other").share("x/c.0", old, b"content-tail")


@with_servers
def test_s3_shares_without_sending_the_content_either_way(s3, prefix):
    (prefix / "old").write("c.0", b"content")
    s3.requests.clear()
    assert (prefix / "new").share("c.0", prefix / "old", b"content")
    assert [request.method for request in s3.requests] == ["HEAD", "PUT"]
    s3.interfere = lambda request: Instead(refusal(403, "AccessDenied")) if request.method == "PUT" else None
    assert not (prefix / "other").share("c.0", prefix / "old", b"content")
