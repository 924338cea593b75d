"""LibSVM and SVMlight files: a label and then `index:value` pairs on each line."""

import re
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from batchloom.core.columns import arrow
from batchloom.core.columns.arrow import ArrowArray, ArrowType
from batchloom.core.columns.bad_rows import Faults, shown
from batchloom.core.columns.blocks import Block, Layout
from batchloom.core.columns.columns import to_block
from batchloom.core.columns.numbers import NUMBER
from batchloom.core.columns.roles import columns_in
from batchloom.core.errors import InputError
from batchloom.core.kernels.compiler import COMPILER
from batchloom.core.kernels.indexing import Index, Values, offsets_of
from batchloom.core.kernels.rows import Csr, index_dtype
from batchloom.core.settings import Source
from batchloom.core.wording import quoted
from batchloom.storage.sources.reader import Input, Opened
from batchloom.storage.sources.tables import checked_examples
from batchloom.storage.sources.text import doubts
from batchloom.storage.sources.text.pieces import Piece, TextFile
from batchloom.storage.sources.text.records import count_lines, line_breaks

_FIRST_FIELD = "0"
_QUERY_FIELD = "qid"
_STEP_BYTES = 512 << 10  # the arrays that are made of so much text stay in the CPU's cache
_INDEX_LIMIT = 2**63 - 1
_COMMENT = re.compile(rb"#[^\r\n]*")
_QUERY = re.compile(rb"qid:(?<=[ \t]qid:)\d+(?![^\s])")
_WORD = re.compile(rb"[^\0- ]+")
_PAIR = re.compile(rb"0*(\d{1,19}):%b" % NUMBER.encode())
_PLACEHOLDER = b"0"
_TENS = np.array([float(10**power) for power in range(19)])


def open_input(input: Input, source: Source) -> Opened:
    parser = _Parser(input.name, _layout(source, input.name), source.model_copy(update={"path": ()}))
    return Opened(parser.layout, partial(TextFile.detect(input.location, source.encoding).parts, parser))


def first_lines(input: Input) -> list[list[bytes]]:
    """The first words of each of the first lines."""
    head, _ = TextFile.detect(input.location).head(64 << 10, 2)
    return [words for line in _without_comments(head).splitlines() if (words := line.split(maxsplit=2))]


def _layout(source: Source, file: str) -> Layout:
    for key, columns in (("label", () if source.label is None else (source.label,)), ("target", source.target)):
        if columns not in ((), (0,), (_FIRST_FIELD,)):
            raise InputError(
                f"source.{key} = {quoted(columns[-1])} is not in {file}: LibSVM has only its first field to offer.\n"
                "That is the label as it is. Set source.target = 0 to make it a number to predict."
            )
    for key, columns in (("series", columns_in(source, "series")), ("carry", source.carry)):
        if columns not in ((), (_QUERY_FIELD,)):
            raise InputError(
                f"source.{key} = {quoted(columns[-1] if len(columns) == 1 else columns)} is not in {file}.\n"
                f"LibSVM has only {quoted(_QUERY_FIELD)} to offer, the query of a line."
            )
    targets = (_FIRST_FIELD,) if source.target else ()
    return Layout(
        columns=targets,
        targets=targets,
        label=_FIRST_FIELD if source.label is not None or not targets else None,
        series=_QUERY_FIELD if columns_in(source, "series") else None,
        carried=(_QUERY_FIELD,) if source.carry else (),
        index_base_varies=True,
    )


@dataclass(frozen=True)
class _Lines:
    labels: ArrowArray
    lines: Index
    sizes: Index
    indices: Index
    values: Values


@dataclass(frozen=True)
class _Parser:
    file: str
    layout: Layout
    source: Source

    def __call__(self, piece: Piece) -> Block:
        steps: list[_Lines] = []
        queries: list[ArrowArray] = []
        faults = Faults(self.file, "line", lambda: np.concatenate([rows.lines for rows in steps]))
        start, line = 0, piece.line
        while start < len(piece.text):
            stop = piece.text.find(b"\n", start + _STEP_BYTES) + 1 or len(piece.text)
            written = _without_comments(piece.text[start:stop])
            text = _QUERY.sub(b"", written) if b"q" in written else written
            try:
                steps.append(_parse(text, line))
            except ValueError:
                first_row = sum(len(rows.lines) for rows in steps)
                steps.append(_parse(_without_bad_lines(text, first_row, faults), line))
                stop = len(piece.text) if self.source.on_bad_row == "error" else stop
            if self.layout.series or self.layout.carried:
                queries.append(_queries(written, steps[-1].lines - line))
            start, line = stop, line + count_lines(text)

        labels = pa.table([pa.concat_arrays([rows.labels for rows in steps])], names=[_FIRST_FIELD])
        if queries:
            labels = labels.append_column(_QUERY_FIELD, pa.concat_arrays(queries))
            for row in np.flatnonzero(arrow.is_null(arrow.whole(labels[_QUERY_FIELD]))).tolist():
                faults.add(row, None, 'the line has no query, such as "qid:7"', "Add it after the label")
        if piece.is_last and (cut := _cut(piece.text)):
            faults.remark("cut-file", cut)
        block = to_block(labels, self.layout, self.source, faults, untyped=[_QUERY_FIELD])
        width = max(int(rows.indices.max(initial=-1)) for rows in steps) + 1
        indices = np.concatenate([rows.indices for rows in steps], dtype=index_dtype(width))
        values = np.concatenate([rows.values for rows in steps])
        x = Csr(values, indices, offsets_of(np.concatenate([rows.sizes for rows in steps])), width)
        uses_index_zero = bool(width and indices.min() == 0)
        return replace(block, x=checked_examples(x, self.source, faults), uses_index_zero=uses_index_zero)


def _cut(text: bytes) -> str | None:
    """A doubt if the file looks cut. The label comes first, so a cut inside it leaves a row without pairs."""
    *others, last = _without_comments(text[-_STEP_BYTES:]).split(b"\n")
    if last.strip() and b":" not in last and len(others) > 3 and all(b":" in line for line in others[1:]):
        return doubts.cut_at(last.decode(errors="replace"))
    return doubts.of_the_end(text, b":", ())


def _without_comments(text: bytes) -> bytes:
    # A space is left, or a lone CR before a comment and an LF after it would become one line break.
    return _COMMENT.sub(b" ", text) if b"#" in text else text


def _queries(text: bytes, rows: Index) -> ArrowArray:
    """The number after `qid:` on each of these lines, or a null."""
    lines = arrow.slices(text, np.concatenate([[0], line_breaks(text) + 1, [len(text)]])).take(arrow.from_numpy(rows))
    return pc.struct_field(pc.extract_regex(lines, r"[ \t]qid:0*(?P<query>\d{1,18})(?:\s|$)"), [0]).cast(pa.int64())


def _parse(text: bytes, first_line: int) -> _Lines:
    """Parse lines into labels and sorted pairs, or raise ValueError if any line is bad."""
    rows = (COMPILER.loops(len(text)) and _split_by_a_loop(text)) or _split(text)
    return _Lines(rows.labels, rows.lines + first_line, rows.sizes, *_sorted(rows.indices, rows.values, rows.sizes))


def _split_by_a_loop(text: bytes) -> _Lines | None:
    from batchloom.core.kernels import loops

    characters = np.frombuffer(text if text.endswith(b"\n") else text + b"\n", np.uint8)
    pairs = np.count_nonzero(characters == ord(":"))
    rows, left = np.empty((count_lines(text) + 1, 4), np.int64), np.empty(1 + 3 * pairs, np.int64)
    indices, values = np.empty(pairs, np.int64), np.empty(pairs)
    if (count := loops.read_libsvm(characters, _TENS, rows, indices, values, left)) < 0:
        return None
    if left[0]:
        entries, starts, stops = left[1:].reshape(-1, 3)[: left[0]].T
        values[entries] = _numbers(text, starts, stops, pa.float64())
    lines, sizes, starts, stops = rows[:count].T
    return _Lines(_between(text, starts, stops).drop_null(), lines, sizes, indices, values)


def _split(text: bytes) -> _Lines:
    characters = np.frombuffer(text, np.uint8)
    in_word = np.zeros(len(text) + 2, bool)
    np.greater(characters, ord(" "), out=in_word[1:-1])
    edges = np.flatnonzero(in_word[1:] != in_word[:-1])
    starts, stops = edges[::2], edges[1::2]

    first_words = np.append(0, np.searchsorted(starts, line_breaks(text)))
    word_counts = np.diff(first_words, append=len(starts))
    lines = np.flatnonzero(word_counts)
    label_words = first_words[lines]
    is_pair = np.ones(len(starts), bool)
    is_pair[label_words] = False
    pair_starts, pair_stops = starts[is_pair], stops[is_pair]

    colons = np.flatnonzero(characters == ord(":"))
    if len(colons) != len(pair_starts) or (colons <= pair_starts).any() or (colons >= pair_stops).any():
        raise ValueError("not one colon in each pair")
    # Arrow would take -0 and 0x10 for indices, and nan(1) for a value.
    if b"," in text or b"(" in text or (characters[pair_starts] == ord("-")).any() or _has_hexadecimal(text):
        _refuse_odd_lines(text)
    indices = _numbers(text, pair_starts, colons, pa.int64())
    if indices.max(initial=0) >= _INDEX_LIMIT:
        raise ValueError("an index is too large")
    values = _numbers(text, colons + 1, pair_stops, pa.float64())
    sizes = word_counts[lines] - 1
    labels = _between(text, starts[label_words], stops[label_words]).drop_null()
    return _Lines(labels, lines, sizes, indices, values)


def _has_hexadecimal(text: bytes) -> bool:
    return (b"x" in text and b"0x" in text) or (b"X" in text and b"0X" in text)


def _refuse_odd_lines(text: bytes) -> None:
    if any(_fault(words) for line in text.splitlines() if (words := _WORD.findall(line))):
        raise ValueError("a line is bad")


def _between(text: bytes, starts: Index, stops: Index) -> ArrowArray:
    """The strings text[start:stop] without a copy: every second item, with a null for what lies between."""
    offsets = np.zeros(2 * len(starts) + 1, np.int32)
    offsets[:-1:2], offsets[1::2], offsets[-1] = starts, stops, len(text)
    every_second = np.full(len(starts) // 4 + 1, 0b01010101, np.uint8)
    return pa.Array.from_buffers(pa.string(), 2 * len(starts), list(map(pa.py_buffer, (every_second, offsets, text))))


def _numbers(text: bytes, starts: Index, stops: Index, type: ArrowType) -> Values:
    return arrow.to_numpy(_between(text, starts, stops).cast(type))[::2].copy()


def _sorted(indices: Index, values: Values, sizes: Index) -> tuple[Index, Values]:
    same_row = np.ones(len(indices) + 1, bool)
    same_row[offsets_of(sizes)] = False
    same_row = same_row[1:-1]
    if not ((indices[1:] <= indices[:-1]) & same_row).any():
        return indices, values
    order = np.lexsort((indices, np.repeat(np.arange(len(sizes)), sizes)))
    indices = indices[order]
    if ((indices[1:] == indices[:-1]) & same_row).any():
        raise ValueError("an index occurs twice")
    return indices, values[order]


def _without_bad_lines(text: bytes, row: int, faults: Faults) -> bytes:
    lines = text.splitlines()
    for number, line in enumerate(lines):
        if words := _WORD.findall(line):
            if cause := _fault(words):
                faults.add(row, None, cause, "Fix the line")
                lines[number] = _PLACEHOLDER
            row += 1
    return b"\n".join(lines)


def _fault(words: list[bytes]) -> str | None:
    label, *pairs = words
    if b":" in label:
        return f"the line starts with {shown(label.decode())}, not with a label"
    if b"," in label:
        return f"{shown(label.decode())} is several labels, and an example has one"
    seen = set()
    for word in pairs:
        pair = _PAIR.fullmatch(word)
        if not pair or int(pair[1]) >= _INDEX_LIMIT:
            return f"{shown(word.decode())} is not a pair of an index and a number, such as 7:0.5"
        if (index := int(pair[1])) in seen:
            return f"index {index} occurs twice"
        seen.add(index)
    return None
