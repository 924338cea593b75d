import pytest

from tests.support import run
from tests.support.preprocessing import write_project


@pytest.fixture
def tables(tmp_path):
    return write_project(tmp_path)


@pytest.fixture
def on_text(tmp_path):
    """Runs entries on a CSV file with this text."""

    def published(text, *entries, sizes=None, tables={}, **source):  # noqa: B006
        (path := tmp_path / "rows.csv").write_text(text)
        output = {"dtype": "float64"}
        return run(tmp_path, sizes, source={"path": path, **source}, preprocess=entries, output=output, **tables)

    return published
