"""Run pipelines without Prefect, and read what they wrote with plain zarr."""

import csv
from dataclasses import dataclass

import numpy as np
import zarr
from scipy.sparse import csr_array

from batchloom.storage.pipeline_file import load_pipeline
from batchloom.tasks.context import Sizes
from batchloom.tasks.engine.events import Result
from batchloom.tasks.engine.runner import Runner, run_untracked

TINY = Sizes(block_bytes=300, chunk_bytes=120, fan_out=3)


def write_csv(path, **columns):
    with open(path, "w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file)
        writer.writerow(columns)
        writer.writerows(
            zip(*(np.asarray(c).tolist() if isinstance(c, np.ndarray) else c for c in columns.values()), strict=True)
        )
    return path


def pipeline_in(folder, **tables):
    """A pipeline whose cache and output are in `folder`."""
    tables["output"] = {"path": folder / "out.zarr", **tables.get("output", {})}
    tables["run"] = {"cache": folder / ".batchloom", **tables.get("run", {})}
    return load_pipeline(tables)


def run(folder, sizes=None, force=(), **tables):
    return Published(run_untracked(Runner(pipeline_in(folder, **tables), force, sizes=sizes)))


@dataclass
class Published:
    result: Result

    def __post_init__(self):
        self.version = zarr.open_group(self.result.store, mode="r")[self.result.version]
        self.attrs = dict(self.version.attrs)
        self.warnings = "\n".join(self.result.warnings)
        self.stages = {stage.name: stage for stage in self.result.stages}
        self.computed = [stage.name for stage in self.result.stages if stage.state == "computed"]

    def __getitem__(self, path):
        group, _, name = path.rpartition("/")
        if name == "target" and name in self.attrs["timelines"]:
            return self._cut_targets(group)
        node = self.version[path]
        if isinstance(node, zarr.Array):
            return node[...]
        return csr_array(tuple(node[part][...] for part in ("data", "indices", "indptr")), shape=node.attrs["shape"])

    def _cut_targets(self, group):
        window, timeline = self.attrs["pipeline"]["window"], self[self.attrs["timelines"]["target"]]
        first = (window["length"] - 1) * window["step"] + window["horizon"]
        rows = self[f"{group}/start"][:, None] + first + np.arange(window["target_length"]) * window["step"]
        targets = timeline[rows]
        return targets.squeeze(tuple(axis for axis in range(1, targets.ndim) if targets.shape[axis] == 1))

    def workers(self, name, subset="train"):
        """One array of each worker."""
        return [self[f"{subset}/{worker}/{name}"] for worker in range(len(self.version[subset]))]

    def x(self, group="train/0"):
        """Dense features, whichever way they are stored."""
        if "x" in self.version[group]:
            x = self[f"{group}/x"]
            return x if isinstance(x, np.ndarray) else x.toarray()
        window, timeline = self.attrs["pipeline"]["window"], self["timeline"]
        reach = window["length"] * window["step"]
        windows = [timeline[start : start + reach : window["step"]] for start in self[f"{group}/start"]]
        return np.array(windows, timeline.dtype).reshape(-1, window["length"], *timeline.shape[1:])

    def batches(self, name, worker=0):
        return np.split(self[f"train/{worker}/{name}"], self[f"train/{worker}/offsets"][1:-1])

    def arrays(self, but=()):
        """Every array's type, shape and bytes, for comparisons bit for bit."""
        members = [each for each in self.version.members(max_depth=None) if not each[0].startswith(but)]
        return {path: (a.dtype, a.shape, a[...].tobytes()) for path, a in members if isinstance(a, zarr.Array)}
