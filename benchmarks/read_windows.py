"""batchloom's half of the reading that `peers/windows_numpy.py` does."""

import json
import sys
from itertools import islice

import batchloom

BATCH = 256

store, wanted = sys.argv[1:]
loader = batchloom.open(store).loader("train", batch_size=BATCH, drop_last=False)
read, products = 0, 0.0
for batch in islice(loader, int(wanted) // BATCH):
    x = batch["x"]
    read, products = read + len(x), products + float(x[:, -1, 0] @ batch["target"])
print(json.dumps({"batches": len(loader), "read": read, "shape": x.shape, "mean product": products / read}))
