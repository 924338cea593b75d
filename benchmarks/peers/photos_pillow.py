"""Open and resize each photo with Pillow, on threads, into one array."""

import os
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from PIL import Image

source, output = sys.argv[1:]
paths = sorted(Path(source).glob("*/*.jpg"))
x = np.empty((len(paths), 96, 96, 3), np.uint8)


def read(at: int) -> None:
    with Image.open(paths[at]) as image:
        x[at] = image.resize((96, 96))


with ThreadPoolExecutor(os.cpu_count()) as threads:
    list(threads.map(read, range(len(paths))))
np.save(f"{output}/train-x.npy", x)
np.save(f"{output}/train-label.npy", np.unique([path.parent.name for path in paths], return_inverse=True)[1])
