"""`pandas.read_csv` of each file, joined and written as one shard."""

import sys
from pathlib import Path

import numpy as np
import pandas as pd

source, output = sys.argv[1:]
frame = pd.concat([pd.read_csv(path) for path in sorted(Path(source).iterdir())])
np.save(f"{output}/label0.npy", frame.pop("label").to_numpy())
np.save(f"{output}/x0.npy", frame.to_numpy(np.float32))
