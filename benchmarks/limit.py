"""The least that any tool must do: decode the input once and write as many bytes as the output has, on every core."""

import os
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet

source, output, output_bytes = Path(sys.argv[1]), Path(sys.argv[2]), int(sys.argv[3])
files = sorted(source.iterdir())
piece = os.urandom(1 << 20)


def decode_and_write(path: Path) -> None:
    if path.suffix == ".parquet":
        for _ in pyarrow.parquet.ParquetFile(path, pre_buffer=False).iter_batches(use_threads=False):
            pass
    elif path.suffix == ".csv":
        pyarrow.csv.read_csv(path, pyarrow.csv.ReadOptions(use_threads=False))
    else:
        # Every token as a number, which is the fastest that a library parses this text.
        with path.open("rb") as file:
            while text := file.read(4 << 20) + file.readline():
                tokens = pa.py_buffer(text.translate(bytes.maketrans(b" :", b"\n\n")))
                reading = pyarrow.csv.ReadOptions(column_names=["n"], use_threads=False)
                pyarrow.csv.read_csv(
                    tokens, reading, convert_options=pyarrow.csv.ConvertOptions(column_types={"n": "f8"})
                )
    with (output / path.stem).open("wb") as file:
        whole, rest = divmod(output_bytes // len(files), len(piece))
        file.writelines([*[piece] * whole, piece[:rest]])


with ThreadPoolExecutor(os.cpu_count()) as threads:
    list(threads.map(decode_and_write, files))
