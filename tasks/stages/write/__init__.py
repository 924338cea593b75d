"""Write a version of the store: the plans become arrays, and the mover brings the features to their places."""

import math
import operator
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from batchloom.core.doubts import stop_on_doubts
from batchloom.core.errors import InputError
from batchloom.core.kernels.indexing import Values
from batchloom.core.settings.comparing import as_recorded
from batchloom.core.settings.derived import cuts_targets, held_out
from batchloom.core.transforms.fields import Field, array_name, example_shape, rows_under
from batchloom.core.wording import quoted
from batchloom.plans.ordering import take
from batchloom.plans.plan import Plan, as_plan, split
from batchloom.storage.arrays import Array, chunk_rows_for
from batchloom.storage.folds import FOLDS
from batchloom.storage.groups import Draft, Facts
from batchloom.tasks.compare.baseline import known_arrays, record_baseline
from batchloom.tasks.context import Context
from batchloom.tasks.examples import PLANS, Examples
from batchloom.tasks.mover.chunks import Chunk, dense_chunks, sparse_chunks
from batchloom.tasks.mover.rows import Readable, windows_of
from batchloom.tasks.mover.scatter import check_scratch
from batchloom.tasks.source.types import typing_key
from batchloom.tasks.stage import VersionStage
from batchloom.tasks.stages.write.attributes import describe, series_arrays
from batchloom.tasks.stages.write.chunking import Sample, chunk_length, only_grows, sample_rows
from batchloom.tasks.stages.write.precision import doubt_rounding
from batchloom.tasks.stages.write.sharing import Sharing, twin_of
from batchloom.tasks.stages.write.sources import Convert, from_the_plan, rows_of
from batchloom.tasks.stages.write.space import check_writing, needs
from batchloom.tasks.stages.write.timeline import StoredTimeline
from batchloom.tasks.table.fields import Fields
from batchloom.tasks.table.left_out import left_out_by_row
from batchloom.tasks.table.preprocessed import record_preprocessing
from batchloom.tasks.table.statistics import statistics_of

_WIDE_ROW_BYTES = 128  # beside so many, compressing a label saves a twentieth of the disk and costs a tenth of an epoch
_NARROW_CHUNK_DIVISOR = 4  # labels and row numbers are read beside a chunk of the widest input, and should cost less


@dataclass(frozen=True)
class Part:
    """A group of the version, such as `train/0`."""

    path: str
    ids: Plan
    offsets: Plan | None = None


def write(context: Context, draft: Draft) -> Facts:
    draft.twin = twin_of(context, draft.folder)
    was_begun = any(name != FOLDS for name in draft.folder.children())  # the folds are written before their version
    with closing(Sharing(context, resume=was_begun and not context.forced)) as sharing:
        facts = _write(context, draft, sharing)
        sharing.finish()
    return facts


def _write(context: Context, draft: Draft, sharing: Sharing) -> Facts:
    examples = Examples(context)
    writer = _Writer(context, draft, examples, _parts(context, examples), sharing)
    fields = writer.fields
    _report_unknown_labels(context, examples)
    normalize, encode = context.entries.get("normalize"), context.entries.get("encode")
    statistics = normalize.read_group("statistics") if normalize else statistics_of(context, fields, fields.x)
    for field in (field for field in fields.all if field.is_fitted):
        doubt_rounding(context, fields, field, statistics)
    stop_on_doubts(context.notes.remarks, context.pipeline.accept)

    for field in fields.all:
        writer.field(field)
    writer.plans()
    for group, arrays in (("normalizer", fields.normalizer), ("statistics", statistics)):
        for name, values in arrays.items():
            writer.put(f"{group}/{name}", values)
    for path in encode.manifest["arrays"] if encode else ():
        if encode and path.startswith("vocabularies/"):
            writer.put(path, encode.read(path))
    for path, recorded in (series_arrays(context) | known_arrays(context)).items():
        writer.put(path, recorded)
    reasons, left_out = left_out_by_row(context)
    if left_out is not None:
        writer.put("left_out", left_out)
    sizes = {part.path: len(part.ids) for part in writer.parts}
    facts = describe(context, fields, examples, sizes, writer.timelines) | {"left_out_by_row": reasons}
    return facts | record_preprocessing(context, draft) | record_baseline(context, fields, draft)


def _report_unknown_labels(context: Context, examples: Examples) -> None:
    subsets = ["train", *held_out(context.pipeline)]
    if not (count := examples.unknown_labels(subsets)):
        return
    context.notes.leave_out("windows whose label has no code", count)
    cause = f"has a label that the vocabulary of {quoted(context.schema.coded_label)} knows"
    if not all(map(len, examples.shares(examples.train_order()))):
        raise InputError(f"No train window of a worker {cause}.\nLower its min_count, or raise its max_size.")
    for name in (name for name in subsets if not len(examples.subset(name))):
        context.remark("empty-subset", f"No {name} window {cause}. Lower its min_count, or hold out more.")


def _parts(context: Context, examples: Examples) -> list[Part]:
    parts = [Part(f"train/{worker}", ids) for worker, ids in enumerate(examples.shares(examples.train_order()))]
    if balance := context.entries.get("balance"):
        sizes = split(context.plan("balance", "sizes"), np.diff(balance.read("batches")))
        parts = [
            replace(part, offsets=context.planner.offsets(batches)) for part, batches in zip(parts, sizes, strict=True)
        ]
    parts += [Part(f"{name}/0", examples.subset(name)) for name in held_out(context.pipeline)]
    if context.pipeline.split_by_label:
        parts.append(Part("by_label", *(context.plan("split_by_label", name) for name in ("order", "offsets"))))
    return parts


class _Writer:
    def __init__(self, context: Context, draft: Draft, examples: Examples, parts: list[Part], sharing: Sharing) -> None:
        self.context, self.draft, self.examples, self.parts, self.sharing = context, draft, examples, parts, sharing
        self.window, self.codec = context.pipeline.window, context.pipeline.output.codec
        self.fields = Fields(context, context.pipeline.output.dtype)
        self.timeline = StoredTimeline(context, self.fields, examples, self.window) if self.window else None
        self.timelines: dict[str, str] = {}
        self.latest = [Part("latest", self.timeline.latest)] if self.timeline else []
        self.is_sparse = context.schema.sparse or context.pipeline.compress is not None
        self.scratch = Draft(context.scratch, context.sizes.chunk_bytes)
        # The loader shuffles by the chunks of the widest field, and reads a longer chunk of another one several times.
        inputs = [field for field in self.fields.all if field.is_input]
        self.widest = self.fields.x if self.window else max(inputs, key=self._row_bytes)

    def field(self, field: Field) -> None:
        name, timeline, narrow = array_name(field.name), self.timeline, field != self.widest
        # The last window of each series has inputs, and nothing else yet.
        is_computed = (
            self.window and field.alignment == "future" and self.context.entries["window"].facts["computes_future"]
        )
        is_latest = (field.is_input and not is_computed) or field.kind == "mask"
        parts = [*self.parts, *self.latest] if is_latest else self.parts
        if convert := from_the_plan(self.context, self.fields, self.examples, field):
            self._put_each(name, parts, convert)
            return
        source, shape = rows_of(self.context, self.fields, field)
        first, length = rows_under(self.window, field)
        stored = example_shape(field, length, shape)
        if field == self.fields.x and self.is_sparse:
            self._sparse(source, shape)
        elif timeline and (path := timeline.path_of(field)):
            self.timelines[field.name] = path
            if path == field.timeline:
                (sample,) = sample_rows(self.context, source, self.examples.timeline)
                array = self._array(path, (len(timeline.order), *shape), sample, narrow=field.kind == "id")
                self._move(timeline.source(source, shape), dense_chunks(array, timeline.order), sample)
        elif timeline and length is not None and (length > 1 or parts is not self.parts):
            ordered = self._ordered(field, timeline.source(source, shape), timeline.order, shape)
            windows = windows_of(ordered, length, timeline.window.step)
            self._dense(name, parts, windows, stored, lambda ids: timeline.starts(ids) + first, narrow)
        else:
            self._dense(name, parts, source, stored, self.examples.rows, narrow)

    def plans(self) -> None:
        if self.timeline and not self.timeline.window.materialize:
            self._put_each("start", [*self.parts, *self.latest], self.timeline.starts)
        for part in self.parts:
            if part.offsets is not None:
                self.put(f"{part.path}/offsets", part.offsets)

    def put(self, path: str, values: Plan | Values) -> None:
        array = self._array_for(path, values)
        if isinstance(values, Plan):
            self.sharing.write((array, values))
        else:
            self.context.write(array, values)

    def _row_bytes(self, field: Field) -> int:
        return math.prod(rows_of(self.context, self.fields, field)[1]) * np.dtype(field.dtype).itemsize

    def _put_each(self, name: str, parts: list[Part], convert: Convert) -> None:
        plans = zip(parts, self._of_parts(parts, convert), strict=True)
        is_slight = not self.is_sparse and self._row_bytes(self.widest) >= _WIDE_ROW_BYTES
        self.sharing.write(*((self._array_for(f"{part.path}/{name}", plan, is_slight), plan) for part, plan in plans))

    def _of_parts(self, parts: list[Part], convert: Convert) -> list[Plan]:
        """The workers come first, and are converted together."""
        of_workers = self.examples.shares(convert(self.examples.train_order()))
        return [*of_workers, *(convert(part.ids) for part in parts[len(of_workers) :])]

    def _array_for(self, path: str, values: Plan | Values, is_slight: bool = False) -> Array:
        """The first chunk decides on compression, unless the array `is_slight` beside the features."""
        shape, dtype = ((len(values),), np.int64) if isinstance(values, Plan) else (values.shape, values.dtype)
        chunk_bytes = self.context.sizes.chunk_bytes // _NARROW_CHUNK_DIVISOR
        head = as_plan(values).read(0, chunk_rows_for(shape, dtype, chunk_bytes))
        sample = Sample(head.dtype, share=1) if is_slight and head.ndim == 1 else Sample.of(head)
        return self._array(path, (len(values), *head.shape[1:]), sample, narrow=True)

    def _dense(
        self, name: str, parts: list[Part], source: Readable, shape: tuple[int, ...], to_ids: Convert, narrow: bool
    ) -> None:
        """`to_ids` turns the ids of examples into those of the source."""
        ids = self._of_parts(parts, lambda examples: self.context.planner.keep(to_ids(examples)))
        rises = not (self.window or self.examples.ordered_by)
        (sample,) = sample_rows(self.context, source, ids[0], rises)
        chunks: list[Chunk] = []
        for part, of_part in zip(parts, ids, strict=True):
            chunks += dense_chunks(self._array(f"{part.path}/{name}", (len(of_part), *shape), sample, narrow), of_part)
        self._move(source, chunks, sample)

    def _sparse(self, source: Readable, shape: tuple[int, ...]) -> None:
        compress = self.context.entries.get("compress")
        planner, by_row = self.context.planner, as_plan(compress.array("sizes")) if compress else self._row_sizes()
        by_row = planner.hold(by_row)
        of_data, of_indices = sample_rows(self.context, source, self.parts[0].ids)
        chunks: list[Chunk] = []
        for part, sizes in zip(self.parts, self._of_parts(self.parts, partial(take, planner, by_row)), strict=True):
            path, indptr = f"{part.path}/x", planner.offsets(sizes)
            self.draft.csr_group(path, len(part.ids), shape)
            self.put(f"{path}/indptr", indptr)
            data = self._array(f"{path}/data", (int(indptr.read(len(sizes))[0]),), of_data)
            codec = of_indices.codec_for(self.codec)
            indices = self.draft.array(f"{path}/indices", data.shape, of_indices.dtype, codec, data.chunk_rows)
            chunks += sparse_chunks(data, indices, indptr, part.ids)
        self._move(source, chunks, of_data, of_indices)

    def _row_sizes(self) -> Plan:
        indptr = self.context.plan("catalog", "indptr")
        return indptr[1:].map(operator.sub, indptr[:-1])

    def _move(self, source: Readable, chunks: list[Chunk], *samples: Sample) -> None:
        check_writing(chunks, samples, only_grows(self.context.pipeline))
        self.sharing.move(source, chunks)

    def _ordered(self, field: Field, source: Readable, order: Plan, shape: tuple[int, ...]) -> Array:
        """The rows in the order of the timeline, in scratch, for windows to be cut from."""
        array = self.scratch.array(field.name, (len(order), *shape), field.dtype)
        check_scratch(self.context.scratch, len(array) * array.row_bytes)
        self.context.move(source, dense_chunks(array, order))
        return array

    def _array(self, path: str, shape: tuple[int, ...], sample: Sample, narrow: bool = False) -> Array:
        usual = self.context.sizes.chunk_bytes // (_NARROW_CHUNK_DIVISOR if narrow else 1)
        chunk_rows = chunk_length(shape, sample.dtype, usual)
        return self.draft.array(path, shape, sample.dtype, sample.codec_for(self.codec), chunk_rows)


STAGE = VersionStage(
    name="write",
    compute=write,
    reads=("resample", "history", *PLANS, "balance", "encode", "fill", "normalize", "compress", "check"),
    # The seed counts even where no stage draws from it, since the loader takes it from the version.
    settings=(
        "seed",
        "columns",
        "output.dtype",
        "output.codec",
        "window.calendar",
        "window.materialize",
        cuts_targets,
        "[split_by_label]",
    ),
    unkeyed=(as_recorded, typing_key, only_grows),
    version=6,
    needs=needs,
)
