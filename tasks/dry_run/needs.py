"""The disk and memory that a run needs: arithmetic on the plans that are cached, and estimates in place of the rest."""

import math
from dataclasses import dataclass

import numpy as np

from batchloom.core.settings import Pipeline
from batchloom.core.settings.derived import held_out, past_targets_are_features, shuffles, span_of
from batchloom.core.strategies import RESAMPLING
from batchloom.storage.groups import Facts, Group
from batchloom.tasks.mover.sweep import MOST_SWEEPS, sweeps_needed
from batchloom.tasks.stages.ingest.volume import Volume

_INDEX_BYTES = 8
_PLAN_BYTES = 40  # of the driver's memory, for each example that is written
_WORKING_COPIES = 2  # the mover holds rows that fit, and about as much again in its tasks
_ONE_INDEX_A_ROW = {"catalog", "window", "holdout", "split_by_label", "shuffle", "partition", "balance", "compress"}


@dataclass(frozen=True)
class Needs:
    rows: int
    examples: int
    """As stored: in all groups, repeats included."""
    cache_bytes: int
    store_bytes: int
    """Before compression."""
    scratch_bytes: int
    """In the cache, and given back as the version is written."""
    data_memory: int
    plan_memory: int
    rows_estimated: bool
    estimated: bool
    """Whether the number of examples is."""
    may_oversample: bool
    may_widen: bool
    """Whether oversampling, or one-hot encoding, adds an amount that is not yet known."""


def needs_of(
    pipeline: Pipeline,
    parsed: Volume,
    unparsed: Volume,
    cached: dict[str, Group],
    to_run: set[str],
    last_version: Facts | None,
    budget: int,
) -> Needs:
    source = parsed + unparsed
    examples, counted, may_grow = _examples(pipeline, source.rows, cached, last_version)
    catalog, window = cached.get("catalog"), pipeline.window
    values = source.values / max(1, source.rows)
    if catalog and not source.sparse:
        values = math.prod(catalog.facts["shape"])
    elif past_targets_are_features(pipeline):
        values += len(pipeline.source.target)
    values += 2 * bool(window and window.calendar)
    if "compress" in cached:
        values = float(cached["compress"].read("sizes").mean())

    item_bytes = np.dtype(pipeline.output.dtype).itemsize
    is_sparse = source.sparse or pipeline.compress is not None
    row_bytes = values * (item_bytes + 4) + _INDEX_BYTES if is_sparse else values * item_bytes
    if window and not window.materialize:
        x_bytes = source.rows * row_bytes + examples * _INDEX_BYTES
    else:
        x_bytes = examples * row_bytes * (window.length if window else 1)
    targets = len(pipeline.source.target) * (window.target_length if window else 1)
    beside_bytes = examples * (targets * item_bytes + _INDEX_BYTES * (1 + (pipeline.source.label is not None)))

    writes = "write" in to_run
    reorders = bool(shuffles(pipeline) or pipeline.balance or pipeline.split_by_label)
    sweeps = sweeps_needed(source.rows, source.rows * row_bytes, is_sparse, budget)
    scatters = reorders and (pipeline.run.scheduler is not None or sweeps > MOST_SWEEPS)
    scratch = source.rows * (row_bytes + _INDEX_BYTES) * (scatters + bool(window and window.materialize))
    in_flight = _WORKING_COPIES * max(source.parsed_bytes, x_bytes) if to_run - {"ingest"} else unparsed.parsed_bytes
    return Needs(
        rows=round(source.rows),
        examples=round(examples),
        cache_bytes=round(unparsed.parsed_bytes + source.rows * _INDEX_BYTES * len(to_run & _ONE_INDEX_A_ROW)),
        store_bytes=round(x_bytes + beside_bytes) * writes,
        scratch_bytes=round(scratch) * writes,
        data_memory=round(min(budget, in_flight)),
        plan_memory=round(max(examples, source.rows) * _PLAN_BYTES) * bool(to_run),
        rows_estimated=source.guessed,
        estimated=source.guessed or not counted,
        may_oversample=may_grow,
        may_widen=bool(pipeline.source.categorical) and not catalog,
    )


def _examples(
    pipeline: Pipeline, rows: float, cached: dict[str, Group], last_version: Facts | None
) -> tuple[float, bool, bool]:
    """Their number, whether it is counted, and whether it leaves out an unknown growth."""
    train: float
    if "holdout" in cached:
        subsets = cached["holdout"].facts["examples"]
        train, spared = subsets["train"], sum(subsets.values()) - subsets["train"]
    else:
        if "window" in cached:
            total = cached["window"].facts["windows"]
        elif "catalog" in cached and not pipeline.window:
            total = np.count_nonzero(cached["catalog"].read("usable") & cached["catalog"].read("answered"))
        else:
            total = max(0, rows - span_of(pipeline.window)) // pipeline.window.stride + 1 if pipeline.window else rows
        shares = [cut for cut in held_out(pipeline).values() if isinstance(cut, float)]
        train, spared = total * (1 - sum(shares)), total * sum(shares)
    deciding = ("catalog", *(name for name in ("window", "holdout") if getattr(pipeline, name)))
    counted, may_grow, written = all(name in cached for name in deciding), False, train

    if "balance" in cached:
        written = len(cached["balance"].array("order"))
    elif (balance := pipeline.balance) and balance.strategy in RESAMPLING:
        if balance.batches:
            written = balance.batches * balance.batch_size * (pipeline.partition.workers if pipeline.partition else 1)
        else:
            growth = _last_growth(pipeline, last_version)
            written, counted, may_grow = train * (growth or 1), False, not growth and balance.strategy == "oversample"
    return written + spared + train * bool(pipeline.split_by_label), counted, may_grow


def _last_growth(pipeline: Pipeline, version: Facts | None) -> float | None:
    """By how much the same resampling changed the train set of the last version."""
    before = version and version["pipeline"].get("balance")
    if not (version and before and pipeline.balance) or before.get("batches"):
        return None
    if (before["strategy"], before["mix"]) != (pipeline.balance.strategy, pipeline.balance.mix):
        return None
    return float(sum(version["subsets"]["train"]["workers"]) / version["subsets"]["train"]["examples"])
