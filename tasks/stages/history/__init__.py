"""Add to each row the aggregates of its key's past."""

from dataclasses import replace

from batchloom.core.columns.blocks import Layout
from batchloom.core.columns.names import column_keys
from batchloom.core.errors import InputError
from batchloom.core.settings import Pipeline
from batchloom.core.settings.declared import only_if
from batchloom.core.settings.derived import holdout_by
from batchloom.core.settings.division import Files, LastRows
from batchloom.core.settings.history import history_name
from batchloom.storage.cache.parsed import ParsedInput
from batchloom.storage.groups import Draft, Facts, Group
from batchloom.tasks.context import Context, Setup
from batchloom.tasks.estimate import Estimate
from batchloom.tasks.stage import Stage
from batchloom.tasks.table.placing import PLACING, refuse_other_columns

_VALUE_BYTES = 8


def history(context: Context, draft: Draft) -> Facts:
    """Stores the blocks of the new columns, and describes the entries as serving needs them."""
    # Imported here since it brings in Arrow and DuckDB, which an unchanged run does without.
    from batchloom.tasks.stages.history.computing import compute

    refuse_other_columns(context)
    return compute(context, draft)


def _as_inputs(entry: Group, inputs: list[ParsedInput]) -> list[ParsedInput]:
    added, layout = replace(entry, facts=entry.facts["added"]), Layout.from_json(entry.facts["history"]["layout"])
    return [replace(parsed, layout=layout, history=added) for parsed in inputs]


def _check(pipeline: Pipeline, entry: Group) -> None:
    """Refuse a holdout that leaks: a train row sees the answers of earlier rows, so none of those may be held out."""
    holdout, by, resolved = pipeline.holdout, holdout_by(pipeline), entry.facts["history"]
    cuts = [cut for cut in (holdout.subsets.values() if holdout else ()) if not isinstance(cut, Files)]
    if not (cuts or (holdout and holdout.folds)):
        return
    series = column_keys(Layout.from_json(resolved["layout"]).series_columns)
    # Rows, and shares of a counter, are counted back from each series' own end.
    by_each_end = any(isinstance(cut, LastRows) for cut in cuts) or (
        not resolved["is_dated"] and not all(isinstance(cut, str) for cut in cuts or [0])
    )
    for position, (saved, reads_answers) in enumerate(zip(resolved["entries"], resolved["telling"], strict=True)):
        stays_in_a_series = series <= column_keys(saved["by"])
        if reads_answers and not {"time": stays_in_a_series or not by_each_end, "series": stays_in_a_series}.get(by):
            way = "the end of each series" if by == "time" else f'by = "{by}"'
            raise InputError(
                f"{history_name(position)} reads what is predicted, and with [holdout] {way}, held-out answers would "
                'reach train.\nHold out all that follows one time, as in test = "28d".'
            )


def _refine(estimate: Estimate, setup: Setup, _: Group | None) -> None:
    made = sum(len(entry.makes) for entry in setup.pipeline.history)
    estimate.values += made
    estimate.parsed_bytes += estimate.rows * made * _VALUE_BYTES


def _needs(estimate: Estimate, pipeline: Pipeline) -> None:
    size = _VALUE_BYTES * estimate.rows * sum(len(entry.makes) for entry in pipeline.history)
    estimate.cache_bytes += size
    estimate.scratch_bytes = max(estimate.scratch_bytes, 2 * size)


STAGE = Stage(
    name="history",
    compute=history,
    reads=("resample", "ingest", "preprocess"),
    wanted=lambda pipeline: pipeline.history,
    settings=(*PLACING, "history", "source.label_delay", only_if(lambda pipeline: pipeline.source.future, "window")),
    version=5,
    as_inputs=_as_inputs,
    check=_check,
    refine=_refine,
    needs=_needs,
)
