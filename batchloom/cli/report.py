"""batchloom report"""

from pathlib import Path

import click

from batchloom.cli import options
from batchloom.core.errors import InputError

_MARK = " · batchloom report</title>".encode()
_HEAD_BYTES = 4096


@click.command(short_help="Write an HTML page with plots of a store.")
@options.store
@click.option("--out", metavar="FILE", help="Where to write it.  [default: NAME-report.html, here]")
@options.version()
def report(store: str, out: str | None, name: str | None) -> None:
    """Write one self-contained HTML page about STORE: class mix, workers, columns, time line and more."""
    from batchloom.cli.terminal import say
    from batchloom.reading.version import Version

    version = Version.open(store, name)
    default = f"{str(version.store.folder).rpartition('/')[2].removesuffix('.zarr')}-report.html"
    path = Path(out or default).expanduser()
    _check_place(path)

    from batchloom.reading.report import render

    page = render(version)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(page, "utf-8")
    say(f"Wrote {path}")


def _check_place(path: Path) -> None:
    """Only an earlier report is replaced."""
    if path.is_dir():
        raise InputError(f"{path} is a folder.\nGive --out the name of a file, such as {path / 'report.html'}.")
    if path.is_file() and path.stat().st_size:
        with path.open("rb") as file:
            if _MARK not in file.read(_HEAD_BYTES):
                raise InputError(f"{path} exists and is not a report, so it is left as it is.\nGive another --out.")
