"""Weka's ARFF files, with dense or sparse rows."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from batchloom.core.columns import arrow
from batchloom.core.columns.arrow import ArrowArray, ArrowTable
from batchloom.core.columns.bad_rows import Faults
from batchloom.core.columns.blocks import Block
from batchloom.core.columns.names import column_key
from batchloom.core.columns.roles import distinct_names
from batchloom.core.errors import InputError
from batchloom.core.kernels.indexing import Mask, Values
from batchloom.core.settings import Source
from batchloom.core.wording import counted
from batchloom.storage.sources.reader import SAMPLE_CELLS, Input, Opened, Part
from batchloom.storage.sources.tables import Converter, as_sample, opened_table
from batchloom.storage.sources.text import doubts
from batchloom.storage.sources.text.header import is_figure
from batchloom.storage.sources.text.pieces import Piece, TextFile
from batchloom.storage.sources.text.records import count_lines

_HEAD_BYTES = 1 << 20
_BYTES_PER_VALUE = 32  # while it is split: its text, its row, its column and its place
_QUOTED = r"""'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*\""""
_WORD = rf"""(?:{_QUOTED}|[^\s,'"]+)"""
_ATTRIBUTE = re.compile(rf"(?im)^\s*@attribute\s+({_QUOTED}|[^\s{{]+)\s*(?:\{{\s*({_QUOTED}|[^,}}]*)([^\n]*)|(\w*))")
_DATA = re.compile(rb"(?i)(?:\A|[\r\n])[ \t]*@data[^\r\n]*(?:\r\n?|\n|\Z)")


def open_input(input: Input, source: Source) -> Opened | None:
    if not input.files[0].size:
        return None
    rows = _Arff.of(input, source)
    return opened_table(rows.head(SAMPLE_CELLS), input, source, rows.parts)


def sample(input: Input, source: Source, cells: int = SAMPLE_CELLS) -> ArrowTable | None:
    return as_sample(_Arff.of(input, source).head(cells), input) if input.files[0].size else None


@dataclass(frozen=True)
class _Arff:
    body: TextFile
    names: list[str]
    defaults: list[str]
    """What a sparse row means by leaving a column out: 0, or the first value that is declared."""
    categories: list[int]
    """The nominal attributes whose values would pass for numbers. They are given as dictionaries, which do not."""
    convert: Converter | None = None

    @classmethod
    def of(cls, input: Input, source: Source) -> "_Arff":
        file = TextFile.detect(input.location, source.encoding)
        text, _ = file.head(8 * _HEAD_BYTES, 1)
        data = _DATA.search(text)
        header = file.decode(text[: data.end()], 1).decode().replace("\r", "\n") if data else ""
        if not data or not (attributes := _ATTRIBUTE.findall(header)):
            raise InputError(f"{input.name} has no @attribute lines with @data below them.\nCheck that it is ARFF.")
        if re.search(r"(?im)^@(frequency|equallength)\s", header):
            raise InputError(
                f"{input.name} is a .tsf file of the Monash archive.\nSave it as CSV, with a row for each step."
            )
        if any(kind.lower() == "relational" for *_, kind in attributes):
            raise InputError(f"{input.name} has a relational attribute.\nSave it with one value for each attribute.")
        names = _unquoted(arrow.strings([name for name, *_ in attributes])).to_pylist()
        body = replace(file, start=file.start + data.end(), line=1 + count_lines(text[: data.end()]))
        names = distinct_names([name or "?" for name in names])
        targets = {column_key(str(column)) for column in source.target}
        categories = [
            position
            for position, (name, (_, first, rest, _)) in enumerate(zip(names, attributes, strict=True))
            if _is_numbered(f"{first}{rest}".partition("}")[0]) and not targets & {column_key(name), str(position)}
        ]
        return cls(body, names, [first or "0" for _, first, *_ in attributes], categories)

    def head(self, cells: int) -> ArrowTable:
        text, _ = self.body.head(_HEAD_BYTES, 100)
        lines = [line for line in text.splitlines() if line.strip()[:1] not in b"%"]
        first = b"\n".join(lines[: max(100, cells // len(self.names))])
        return self.table(Piece(self.body.decode(first, self.body.line), self.body.line))[0]

    def parts(self, convert: Converter, block_bytes: int) -> Iterable[Part]:
        text, _ = self.body.head(_HEAD_BYTES, 100)
        growth = max(1, _BYTES_PER_VALUE * len(self.names) * count_lines(text) / max(1, len(text)))
        return self.body.parts(replace(self, convert=convert), int(block_bytes / growth) or 1)

    def __call__(self, piece: Piece) -> Block:
        assert self.convert is not None
        table, faults = self.table(piece)
        is_open = piece.is_last and not piece.text.endswith((b"}", b"'"))
        if is_open and (cut := doubts.of_the_end(piece.text, b"," if b"," in piece.text else b" ", ["?"])):
            faults.remark("cut-file", cut)
        return self.convert(table, faults)

    def table(self, piece: Piece) -> tuple[ArrowTable, Faults]:
        text = re.sub(rb"\r\n?", b"\n", piece.text)
        lines = pc.split_pattern(arrow.slices(text, np.array([0, len(text)])), "\n").flatten()
        lines = pc.utf8_trim_whitespace(pc.replace_substring_regex(lines, r"^\s*%.*|\s%[^'\",]*$", ""))
        filled = np.flatnonzero(arrow.to_numpy(pc.binary_length(lines)))
        faults = Faults(self.body.name, "line", lambda: piece.line + filled)
        lines, width = lines.take(arrow.from_numpy(filled)), len(self.names)
        is_sparse = arrow.is_true(pc.match_substring_regex(lines, r"^\{.*\}$"))
        if is_sparse.any():
            lines = pc.replace_substring_regex(lines, r"^\{(.*)\}$", r"\1")
        # Weka also takes a comma at the end of a row, and spaces in place of all commas.
        lines = pc.replace_substring_regex(lines, ",$", "")
        is_spaced = arrow.is_true(pc.match_substring_regex(lines, rf"^{_WORD}(?:\s+{_WORD})+$")) & ~is_sparse
        if width > 1 and is_spaced.any():
            with_commas = pc.utf8_rtrim(pc.replace_substring_regex(lines, rf"({_WORD})\s*", r"\1,"), ",")
            lines = pc.if_else(arrow.from_numpy(is_spaced), with_commas, lines)
        if b"'" in text or b'"' in text:
            marked = pc.replace_substring_regex(lines, rf"(\s*(?:\d+\s+)?(?:{_QUOTED})\s*|[^,]*)(?:,|$)", "\\1\x1f")
            rows = pc.split_pattern(pc.replace_substring_regex(marked, "\x1f$", ""), "\x1f")
        else:
            rows = pc.split_pattern(lines, ",")
        offsets = arrow.to_numpy(rows.offsets)
        fields, row_of = pc.utf8_trim_whitespace(rows.flatten()), np.repeat(np.arange(len(rows)), np.diff(offsets))
        column_of = np.arange(len(fields)) - offsets[row_of]
        if is_sparse.any():
            fields, column_of = _sparse_entries(fields, column_of, is_sparse[row_of], width)
        for row in np.flatnonzero((np.diff(offsets) != width) & ~is_sparse).tolist():
            cause = f"the row has {counted(int(offsets[row + 1] - offsets[row]), 'value')}, and the file has {width:,}"
            faults.add(row, None, f"{cause} attributes", "Fix the row")
        for row in np.unique(row_of[column_of >= width]).tolist():
            faults.add(row, None, f"an entry is not an index below {width:,} and a value", "Fix the row")

        values = _unquoted(pa.concat_arrays([arrow.strings([each.strip() for each in self.defaults]), fields]))
        places = np.repeat(np.arange(width)[:, None], len(rows), axis=1)
        placed = np.flatnonzero((column_of >= 0) & (column_of < width))
        places[column_of[placed], row_of[placed]] = width + placed
        columns = [values.take(arrow.from_numpy(column)) for column in places]
        for position in self.categories:
            columns[position] = pc.dictionary_encode(columns[position])
        return pa.table(columns, names=self.names), faults


def _is_numbered(declared: str) -> bool:
    """Whether nominal values are numbers, as in {1,2,30}. With {0,1}, the number is all that an encoding gives."""
    values = {value.strip(" \t'\"") for value in declared.split(",")}
    return all(map(is_figure, values)) and not values <= {"0", "1"}


def _sparse_entries(fields: ArrowArray, column_of: Values, among: Mask, width: int) -> tuple[ArrowArray, Values]:
    """The values and the columns of entries such as `3 red`. An entry of another form gets the column `width`."""
    entries = pc.extract_regex(fields, r"^(?P<index>\d{1,9})\s+(?P<value>.+)")
    indices, values = entries.flatten()
    columns = np.where(arrow.is_null(entries), width, arrow.to_numpy(indices.cast(pa.int64())))
    columns[arrow.to_numpy(pc.binary_length(fields)) == 0] = -1  # the row {}
    return pc.if_else(arrow.from_numpy(among), values, fields), np.where(among, columns, column_of)


def _unquoted(values: ArrowArray) -> ArrowArray:
    values = arrow.with_nulls(values, arrow.is_true(pc.is_in(values, value_set=arrow.strings(["?"]))))
    is_quoted = pc.match_substring_regex(values, r"""^(?:'.*'|".*")$""")
    if not is_quoted.true_count:
        return values
    inside = pc.replace_substring_regex(pc.utf8_slice_codeunits(values, 1, -1), r"\\(.)", r"\1")
    return pc.if_else(is_quoted, inside, values)
