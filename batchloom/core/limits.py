"""Bounds on input, set above real use, so that a wrong file is refused quickly and never fills the memory."""

MAX_LINE_BYTES = 32 << 20
MAX_COLUMNS = 200_000
MAX_CLASSES = 1_000_000
MAX_CATEGORIES = 10_000

MAX_EXAMPLE_BYTES = 256 << 20
MAX_CHUNK_BYTES = 1 << 30  # a Zarr chunk can only be unpacked whole

MAX_UNPACKING_RATIO = 500
ALWAYS_UNPACKED_BYTES = 256 << 20  # the ratio counts from here on: a small file may well be all zeros
