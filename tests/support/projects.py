"""A small pipeline file with its data, for tests of whole runs."""

import uuid

import numpy as np
import pytest

from tests.support import write_csv


class Project:
    """A pipeline file with a name that no other test's has, and its data."""

    def __init__(self, folder):
        self.folder, self.name = folder, f"p{uuid.uuid4().hex[:8]}"
        self.path, self.store = folder / f"{self.name}.toml", folder / f"{self.name}.zarr"
        (folder / "data").mkdir()
        self.add_file(1)
        self.write()

    def write(self, tables="[holdout]\ntest = 0.25\n[partition]\nworkers = 2\n[balance]\nbatch_size = 10\n"):
        self.path.write_text(f'[source]\npath = "data/*.csv"\nlabel = "kind"\n{tables}')

    def add_file(self, number, kinds=("calm", "storm")):
        """80 rows: 60 of the first kind, and 20 of the second."""
        rows = np.arange(80)
        kind = [kinds[int(row % 4 == 3)] for row in rows]
        whole = write_csv(self.folder / "new.csv", wind=rows + 100 * number, rain=rows % 7, kind=kind)
        whole.replace(self.folder / "data" / f"{number}.csv")


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path)


@pytest.fixture(scope="module")
def new_project(tmp_path_factory):
    return lambda: Project(tmp_path_factory.mktemp("project"))
