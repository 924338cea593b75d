"""A small store that gains a version each night, and the commands on it."""

import json
from dataclasses import dataclass

import numpy as np
import zarr
from click.testing import CliRunner

from batchloom.cli import main
from tests.support import run, write_csv


def command(*arguments):
    return CliRunner().invoke(main, list(map(str, arguments)))


@dataclass
class Nights:
    folder: object
    store: object

    def run(self, night, **output):
        """The data of night n has 4 + n rows."""
        rows = np.arange(4 + night)
        source = {"path": write_csv(self.folder / "in.csv", a=rows, y=rows % 2), "label": "y"}
        return run(self.folder, source=source, output={"path": str(self.store), **output}).result

    def publish(self, count):
        return [self.run(night).version for night in range(count)]

    @property
    def attributes(self):
        """As plain Zarr reads them."""
        return dict(zarr.open_group(str(self.store), mode="r").attrs)

    @property
    def listed(self):
        return [entry["version"] for entry in self.attributes["history"]]

    def edit(self, **attributes):
        root = json.loads((self.store / "zarr.json").read_text())
        root["attributes"] |= attributes
        (self.store / "zarr.json").write_text(json.dumps(root))
