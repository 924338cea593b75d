"""annbatch as its documentation advises: the zarrs engine, sharded storage, no DataLoader, no compression.

    loader_annbatch.py FOLDER BATCH_SIZE [CHUNK_SIZE PRELOAD_CHUNKS]

Without the last two it tries several, and prints the fastest. It prints JSON.
"""

import json
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
import zarr
from annbatch import Loader

# Each holds about as many rows in memory as batchloom does, but for annbatch's own default, which comes first.
SETTINGS = [(512, 32), (512, 256), (4096, 32), (8192, 16)]

zarr.config.set({"codec_pipeline.path": "zarrs.ZarrsCodecPipeline"})
folder, batch_size = Path(sys.argv[1]), int(sys.argv[2])
obs = pd.DataFrame({"label": np.load(folder / "label.npy")})


def stored(chunk_size):
    path = folder / f"annbatch-{chunk_size}.zarr"
    if not path.exists():
        x, unfinished = np.load(folder / "x.npy", mmap_mode="r"), path.with_suffix(".unfinished")
        layout = {"chunks": (chunk_size, x.shape[1]), "shards": (1 << 20, x.shape[1]), "compressors": None}
        zarr.create_array(unfinished, shape=x.shape, dtype=x.dtype, overwrite=True, **layout)[:] = x
        unfinished.rename(path)
    return zarr.open_array(path, mode="r")


def seconds(chunk_size, preload):
    """After a first batch, so that nothing is compiled or imported within the epoch."""
    loader = Loader(batch_size=batch_size, chunk_size=chunk_size, preload_nchunks=preload, shuffle=True, to=None)
    loader.add_dataset(stored(chunk_size), obs)
    next(iter(loader))
    clock, cpu = time.perf_counter(), time.process_time()
    rows = sum(len(batch["X"]) for batch in loader)
    assert rows == len(obs)
    return time.perf_counter() - clock, time.process_time() - cpu


tried = [tuple(map(int, sys.argv[3:5]))] if len(sys.argv) > 3 else SETTINGS
best, settings = min((seconds(*settings), settings) for settings in tried)
print(json.dumps({"seconds": best, "settings": settings}))
