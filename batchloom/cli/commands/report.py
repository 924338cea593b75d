"""batchloom report"""

import os
from contextlib import suppress
from pathlib import Path

import click

from batchloom.cli import options
from batchloom.core.errors import InputError
from batchloom.core.urls import absolute, is_url, without_secrets

_MARK = " · batchloom report</title>".encode()
_HEAD_BYTES = 4096


@click.command(short_help="Write an HTML page with plots of a store.")
@options.store
@click.option("--out", metavar="FILE", help="A path or URL to write it to.  [default: NAME-report.html, here]")
@options.version()
@click.option("--fold", type=int, metavar="N", help="Show this fold of it, counted from 0.")
def report(store: str, out: str | None, name: str | None, fold: int | None) -> None:
    """Write one self-contained HTML page about STORE: class mix, workers, columns, time line and more."""
    from batchloom.cli.display.terminal import say
    from batchloom.reading.version import Version
    from batchloom.storage.fs import open_folder

    version = Version.open(store, name) if fold is None else Version.open(store, name).fold(fold)
    default = f"{str(version.store.folder).rpartition('/')[2].removesuffix('.zarr')}-report.html"
    place, shown = absolute(out or default, os.getcwd()), without_secrets(out or default)
    if os.path.isdir(place) or place.endswith("/"):
        raise InputError(f"{shown} is a folder.\nGive --out the name of a file, such as report.html in it.")
    # Only an earlier report is replaced.
    if (head := _head(place)) and _MARK not in head:
        raise InputError(f"{shown} exists and is not a report, so it is left as it is.\nGive another --out.")

    from batchloom.reading.report import render

    page, (folder, file) = render(version).encode(), os.path.split(place)
    if is_url(place):
        open_folder(folder).write(file, page)
    else:
        os.makedirs(folder, exist_ok=True)
        Path(place).write_bytes(page)  # not by a rename, since it may be a link or a pipe
    say(f"Wrote {shown}")


def _head(place: str) -> bytes:
    from batchloom.storage.fs import open_folder

    if is_url(place):
        folder, file = os.path.split(place)
        with suppress(FileNotFoundError):
            return open_folder(folder).read(file)[:_HEAD_BYTES]
    elif os.path.isfile(place):
        with open(place, "rb") as existing:
            return existing.read(_HEAD_BYTES)
    return b""
