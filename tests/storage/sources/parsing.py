"""Read a source with the readers alone, and join its blocks into plain values."""

import io
import pickle
import zipfile
from dataclasses import dataclass

import numpy as np
import pytest

from batchloom import InputError
from batchloom.core.columns.blocks import Block, Layout
from batchloom.core.doubts import DOUBTS
from batchloom.core.kernels.rows import Csr
from batchloom.storage import sources
from batchloom.storage.pipeline_file import load_pipeline


def source_of(path, **settings):
    return load_pipeline({"source": {"path": path, **settings}}).source


def parse(path, block_bytes=200, **settings):
    return parse_source(source_of(path, **settings), block_bytes)


def parse_source(source, block_bytes=200):
    blocks, layout, parts = [], Layout(), 0
    for input in sources.find_inputs(source):
        sources.peek(input, source)
        scan = sources.scan(input, source, block_bytes)
        layout, parts = scan.layout, parts + len(scan.parts)
        blocks += [block for part in scan.parts for block in pickle.loads(pickle.dumps(part))()]
    return Parsed(layout, blocks, parts)


def refusal(path, **settings):
    """The message, which always has a line for the cause and one for the fix."""
    with pytest.raises(InputError) as caught:
        parse(path, **settings)
    assert len(str(caught.value).splitlines()) == 2
    return str(caught.value)


def saved(folder, content, name="data.csv"):
    path = folder / name
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def zipped(members):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return file.getvalue()


def as_workbook(options=None, **sheets):
    """Each sheet is its rows, or a function that is given the workbook and the sheet."""
    import xlsxwriter

    file = io.BytesIO()
    options = {"in_memory": True, "default_date_format": "yyyy-mm-dd hh:mm", **(options or {})}
    with xlsxwriter.Workbook(file, options) as book:
        for name, rows in sheets.items():
            sheet = book.add_worksheet(name)
            for number, row in enumerate(rows(book, sheet) or () if callable(rows) else rows):
                sheet.write_row(number, 0, row)
    return file.getvalue()


def texts(coded):
    values = [*coded.values.to_pylist(), None]
    return [values[code] for code in coded.codes]


@dataclass
class Parsed:
    layout: Layout
    blocks: list[Block]
    parts: int

    @property
    def x(self):
        if not isinstance(self.blocks[0].x, Csr):
            names = self.layout.numbers
            return np.concatenate([block.matrix(names) if names else block.x for block in self.blocks])
        width = max(block.x.width for block in self.blocks)
        return np.array([[row.get(column, 0) for column in range(width)] for row in self.entries])

    @property
    def entries(self):
        """Each sparse row as a dict, in the order of its entries."""
        rows = (block.x.slice(row, row + 1) for block in self.blocks for row in range(len(block)))
        return [dict(zip(row.indices.tolist(), row.data.tolist(), strict=True)) for row in rows]

    @property
    def target(self):
        return np.concatenate([block.matrix(self.layout.targets) for block in self.blocks])

    @property
    def labels(self):
        return [text for block in self.blocks for text in texts(block.texts[self.layout.label])]

    @property
    def series(self):
        return [text for block in self.blocks for text in texts(block.texts[self.layout.series_key])]

    @property
    def warnings(self):
        return list(dict.fromkeys(remark.message for block in self.blocks for remark in block.remarks))

    @property
    def doubts(self):
        return {name: message for block in self.blocks for name, message in block.remarks if name in DOUBTS}

    @property
    def skipped(self):
        """Row number, line and reason."""
        firsts = np.cumsum([0, *map(len, self.blocks)]).tolist()
        return [
            (first + row.position, row.line, row.reason)
            for first, block in zip(firsts, self.blocks, strict=False)
            for row in block.skipped
        ]
