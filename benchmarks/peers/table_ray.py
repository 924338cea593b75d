"""Shuffle, standardize and write four shards with Ray Data."""

import os
import sys
import tempfile
from pathlib import Path

# A single node, which keeps Ray's servers on loopback. It must be set before the import.
os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"
# Without this file in the home folder, Ray probes cloud metadata addresses, even with its usage statistics off.
home = tempfile.TemporaryDirectory()
os.environ["HOME"] = home.name
Path(home.name, "ray_bootstrap_config.yaml").write_text("max_workers: 0\n")

import ray  # noqa: E402
from ray.data.preprocessors import StandardScaler  # noqa: E402

source, output = sys.argv[1:]
ray.init(address="local", include_dashboard=False, log_to_driver=False)
data = ray.data.read_parquet(source).materialize()
features = [name for name in data.columns() if name != "label"]
scaled = StandardScaler(features).fit_transform(data)
scaled.random_shuffle(seed=0).repartition(4).write_parquet(output, compression=None, use_dictionary=False)
