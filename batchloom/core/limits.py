"""Bounds on input, set above real use, so that a wrong file is refused quickly and never fills the memory."""

from batchloom.core.errors import InputError
from batchloom.core.wording import quoted

MAX_LINE_BYTES = 32 << 20
MAX_COLUMNS = 200_000
MAX_CLASSES = 1_000_000
MAX_CATEGORIES = 10_000
MAX_CARRIED_CHARACTERS = 1024  # every value takes as much room as the longest
MAX_EXPRESSION_CHARACTERS = 10_000
MAX_MADE_ITEMS = 10_000  # of a list or a text that a function in an expression makes from a number
MAX_SKIPPED_ROWS = 100_000

MAX_EXAMPLE_BYTES = 256 << 20
MAX_CHUNK_BYTES = 1 << 30  # a Zarr chunk can only be decompressed whole

MAX_UNPACKING_RATIO = 500
ALWAYS_UNPACKED_BYTES = 256 << 20  # the ratio counts from here on: a small file may well be all zeros


def too_many_classes(label: str) -> InputError:
    return InputError(
        f"Column {quoted(label)} has too many classes: the limit is {MAX_CLASSES:,}.\n"
        "If it is a number to predict, make it source.target."
    )


def too_many_categories(column: str) -> InputError:
    return InputError(
        f"Column {quoted(column)} has too many categories for one-hot encoding: the limit is {MAX_CATEGORIES:,}.\n"
        'In [columns], give it encode = "codes" or "hash", or a min_count. If it identifies rows, use source.carry.'
    )
