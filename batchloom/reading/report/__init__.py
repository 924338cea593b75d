"""One self-contained HTML page about a version. It is made from the store alone, and from bounded samples of it."""

import os
from contextlib import suppress
from importlib.resources import files
from pathlib import Path

import jinja2

from batchloom.core.errors import InputError
from batchloom.core.urls import absolute, is_url, without_secrets
from batchloom.core.wording import printable
from batchloom.reading.report import classes, columns, examples, overview, times, versions
from batchloom.reading.report.drawing import drawing_style
from batchloom.reading.report.samples import sample_subsets
from batchloom.reading.tables import moment
from batchloom.reading.version import Version, explained
from batchloom.storage.fs import open_folder

_MARK = " · batchloom report</title>".encode()
_HEAD_BYTES = 4096


def write_report(version: Version, out: str | None) -> str:
    """Write the page to a path or URL, and return that without its secrets. Only an earlier report is replaced."""
    out = out or f"{_store_name(version).removesuffix('.zarr')}-report.html"
    place, shown = absolute(out, os.getcwd()), without_secrets(out)
    if os.path.isdir(place) or place.endswith("/"):
        raise InputError(f"{shown} is a folder.\nGive --out the name of a file, such as report.html in it.")
    folder, file = os.path.split(place)
    head = b""
    if is_url(place):
        with suppress(FileNotFoundError):
            head = open_folder(folder).read(file)[:_HEAD_BYTES]
    elif os.path.isfile(place):
        with open(place, "rb") as existing:
            head = existing.read(_HEAD_BYTES)
    if head and _MARK not in head:
        raise InputError(f"{shown} exists and is not a report, so it is left as it is.\nGive another --out.")
    page = render(version).encode()
    if is_url(place):
        open_folder(folder).write(file, page)
    else:
        os.makedirs(folder, exist_ok=True)
        Path(place).write_bytes(page)  # not by a rename, since it may be a link or a pipe
    return shown


def render(version: Version) -> str:
    environment = jinja2.Environment(
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: value if hasattr(value, "__html__") else printable(value),
    )
    with explained(version.store, version.name), drawing_style():
        entry = next((entry for entry in version.store.history() if entry["version"] == version.name), {})
        samples = sample_subsets(version)
        plots = [
            times.folds(version),
            classes.class_mix(version),
            classes.along_the_batches(version),
            classes.worker_shares(version),
            times.time_line(version),
            times.rare_classes(version),
            times.series(version),
            examples.history_lengths(version),
            examples.windows(version),
            examples.images(version),
            columns.distributions(version, samples),
            columns.by_class(version),
            columns.text_columns(version),
            columns.targets(version),
            columns.sparsity(version, samples),
            *versions.over_the_versions(version),
            versions.stage_times(entry.get("stages")),
        ]
        return environment.from_string((files(__name__) / "page.html").read_text("utf-8")).render(
            name=_store_name(version),
            version=version.name if version.fold_number is None else f"{version.name}, fold {version.fold_number}",
            published=moment(entry["published"]) if entry else None,
            figures=overview.key_figures(version),
            change=entry.get("change"),
            warnings=version.facts["warnings"],
            plots=filter(None, plots),
            tables=overview.titled_tables(version),
        )


def _store_name(version: Version) -> str:
    return str(version.store.folder).rpartition("/")[2]
