import numpy as np
import pytest

from tests.support import write_csv


@pytest.fixture
def labelled(tmp_path):
    """Makes a source with classes of the given sizes, sorted by class, whose one feature is the row number."""

    def source(*sizes):
        labels = np.repeat(np.arange(len(sizes)), sizes)
        path = write_csv(tmp_path / "labelled.csv", number=np.arange(len(labels)), kind=labels)
        return {"path": path, "label": "kind"}

    return source


@pytest.fixture
def table(tmp_path):
    """Makes a source from columns."""
    return lambda **columns: {"path": write_csv(tmp_path / "table.csv", **columns)}
