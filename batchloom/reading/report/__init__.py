"""One self-contained HTML page about a version. It is made from the store alone, and from bounded samples of it."""

from importlib.resources import files

import jinja2

from batchloom.core.wording import printable
from batchloom.reading.report import (
    classes,
    columns,
    examples,
    folds,
    histories,
    overview,
    rare,
    series,
    times,
    versions,
)
from batchloom.reading.report.drawing import drawing_style
from batchloom.reading.report.samples import sample_subsets
from batchloom.reading.version import Version, explained


def render(version: Version) -> str:
    with explained(version.store, version.name), drawing_style():
        history = version.store.history()
        entry = next((entry for entry in history if entry["version"] == version.name), {})
        samples = sample_subsets(version)
        plots = [
            folds.side_by_side(version),
            classes.class_mix(version),
            classes.along_the_batches(version),
            classes.worker_shares(version),
            times.time_line(version),
            rare.over_time(version),
            series.lengths_and_holes(version),
            histories.lengths(version),
            series.windows(version),
            examples.images(version),
            columns.distributions(version, samples),
            columns.by_class(version),
            columns.text_columns(version),
            columns.targets(version),
            columns.sparsity(version, samples),
            *versions.over_the_versions(version),
            times.stage_times(entry),
        ]
        tables = [folds.table(version), histories.samples(version), *overview.tables(version, history)]
    environment = jinja2.Environment(
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: value if hasattr(value, "__html__") else printable(value),
    )
    return environment.from_string((files(__name__) / "page.html").read_text("utf-8")).render(
        name=str(version.store.folder).rpartition("/")[2],
        version=version.name if version.fold_number is None else f"{version.name}, fold {version.fold_number}",
        published=overview.moment(entry["published"]) if entry else None,
        figures=overview.key_figures(version),
        change=entry.get("change"),
        warnings=version.facts["warnings"],
        plots=[plot for plot in plots if plot],
        tables=[table for table in tables if table.rows],
    )
