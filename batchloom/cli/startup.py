"""Imports make many objects and no garbage, and Python's search for it takes a tenth of their time."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def starting_up() -> Iterator[None]:
    """No garbage is collected in this block until `has_started`."""
    gc.disable()
    try:
        yield
    finally:
        has_started()


def has_started() -> None:
    if not gc.isenabled():
        gc.freeze()
        gc.enable()
