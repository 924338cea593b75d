"""Small stores whose every value tells which source row it came from."""

from pathlib import Path

import numpy as np

from batchloom.storage.fs import open_folder
from batchloom.storage.versions import Store
from batchloom.tasks.context import Sizes
from tests.support import run, write_csv

SMALL_CHUNKS = Sizes(chunk_bytes=400)
WINDOW = {"length": 4, "step": 2, "horizon": 3, "target_length": 2}


def cycle(count, classes="aaaabbc"):
    return [classes[row % len(classes)] for row in range(count)]


def table(folder, labels, sizes=SMALL_CHUNKS, **tables):
    """Row r has the features (r, -r) and the target r / 2."""
    rows = np.arange(len(labels))
    path = write_csv(folder / "table.csv", up=rows, down=-rows, half=rows / 2, kind=labels)
    return run(folder, sizes, source={"path": path, "label": "kind", "target": "half"}, **tables)


def sparse(folder, labels, sizes=SMALL_CHUNKS, **tables):
    """Labels are digits. Row r holds r + 1 in its first r % 5 columns."""
    lines = [
        " ".join([label, *(f"{column + 1}:{row + 1}" for column in range(row % 5))]) for row, label in enumerate(labels)
    ]
    (folder / "rows.libsvm").write_text("\n".join(lines))
    return run(folder, sizes, source={"path": folder / "rows.libsvm"}, **tables)


def series(folder, labels, sizes=SMALL_CHUNKS, **tables):
    """Row r has the features (-r, r), and the second is the target."""
    rows = np.arange(len(labels))
    path = write_csv(folder / "series.csv", tick=rows, down=-rows, up=rows, kind=labels)
    return run(folder, sizes, source={"path": path, "time": "tick", "target": "up", "label": "kind"}, **tables)


def path_in(published, name):
    return Path(published.result.store, published.result.version, name)


def overwrite(published, path, changes):
    """Change values of an array, with checksums that hold."""
    array = Store(open_folder(published.result.store)).open(published.result.version).array(path)
    values = array.read()
    for position, value in changes.items():
        values[position] = value
    array.write(values)


def flip_a_bit(path):
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)
