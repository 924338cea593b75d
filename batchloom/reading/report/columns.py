"""The stored values: how each column is distributed, and how many of them are zero."""

import math
from collections.abc import Mapping

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator, PercentFormatter

from batchloom.core.change import class_counts, rare_classes
from batchloom.core.kernels.indexing import Values
from batchloom.core.kernels.rows import Csr, Rows
from batchloom.core.wording import byte_size, counted
from batchloom.reading.fields import describe_fields, describe_text_columns
from batchloom.reading.report import drawing
from batchloom.reading.report.drawing import COLOURS, SUBSET_COLOURS, Plot, column_name, panels, short, spaced
from batchloom.reading.report.samples import sample_classes, sample_field
from batchloom.reading.version import Version
from batchloom.storage.groups import CsrArray

_MOST_COLUMNS = 24
_MOST_TARGETS = 8
_MOST_CLASSES = 4
_BINS = 32
_TAIL = 0.001
_LARGEST = 1e300  # Matplotlib's own arithmetic overflows near the end of float64
_MOST_POINTS = 400
_SPARSE_ENOUGH = 0.5
_SAMPLED = "Values as stored, from a sample, without the far tails."

Samples = list[tuple[str | int, dict[str, Values]]]
"""Each column's name or position, with its values by subset or by class."""


def distributions(version: Version, samples: dict[str, Rows]) -> Plot | None:
    if 0 in version.example_shape:
        return None
    train, names = samples["train"], version.facts["features"]
    note = _SAMPLED + " Train is the balanced set." * bool(version.facts["batch_size"])
    if len(version.facts["input"]["shape"]) > 1:
        name = "entries that are not zero" if isinstance(train, Csr) else "all values"
        entries = {subset: x.data if isinstance(x, Csr) else x.ravel() for subset, x in samples.items()}
        return _histograms([(name, entries)], "Column distributions", note)
    width = train.width if isinstance(train, Csr) else train.shape[1]
    shown = spaced(width, _MOST_COLUMNS)
    if width > len(shown) and isinstance(train, Csr) and len(train.indices):
        used, counts = np.unique(train.indices, return_counts=True)
        shown = sorted(used[np.argsort(-counts, kind="stable")[: _MOST_COLUMNS // 2]].tolist())
        note += f" These are the {len(shown)} fullest of {width:,} columns."
    elif width > len(shown):
        note += f" These are {len(shown)} evenly spaced of {width:,} columns."
    return _histograms(_by_column(samples, names, shown), "Column distributions", note)


def by_class(version: Version) -> Plot | None:
    """The columns' distributions in the largest class beside the rare ones, or else in the largest few."""
    counts = {name: count for name, count in class_counts(version.facts).items() if count}
    largest = sorted(counts, key=lambda name: -counts[name])[:_MOST_CLASSES]
    names = [*largest[:1], *rare_classes(counts)] if rare_classes(counts) else largest
    if len(names) < 2 or version.window or len(version.example_shape) != 1 or 0 in version.example_shape:
        return None
    if not (samples := sample_classes(version, names)):
        return None
    columns = _by_column(samples, version.facts["features"], spaced(version.example_shape[0], _MOST_COLUMNS // 2))
    note = f"{_SAMPLED} Of train, with each class scaled to its own size."
    return _histograms(columns, "Columns by class", note, dict(zip(samples, COLOURS, strict=False)))


def targets(version: Version) -> Plot | None:
    target = describe_fields(version).get("target")
    if not (names := target and (target["names"] or version.facts["input"]["layout"]["targets"])):
        return None
    samples = {
        subset: sample_field(version, "target", version.parts(subset)).reshape(-1, len(names))
        for subset, facts in version.facts["subsets"].items()
        if facts["examples"]
    }
    return _histograms(_by_column(samples, names, spaced(len(names), _MOST_TARGETS)), "Target distributions", _SAMPLED)


def text_columns(version: Version) -> Plot | None:
    columns = {name: column for name, column in describe_text_columns(version).items() if column["commonest"]}
    if not columns:
        return None
    shown = [list(columns)[at] for at in spaced(len(columns), _MOST_COLUMNS)]
    figure, axes = panels(len(shown), min(3, len(shown)), 1.7)
    for panel, name in zip(axes, shown, strict=True):
        commonest, unknown = columns[name]["commonest"], columns[name]["unknown"]
        panel.barh(range(len(commonest)), list(commonest.values()), color=COLOURS[0])
        panel.set_yticks(range(len(commonest)), [short(value, 18) for value in commonest])
        panel.invert_yaxis()
        panel.set_title(f"{column_name(name)}: {counted(columns[name]['size'], 'value')}")
        panel.set_xlabel("unknown: " + ", ".join(f"{subset} {share:.1%}" for subset, share in unknown.items()), size=8)
        drawing.whole_numbers(panel.xaxis)
    note = "The commonest values in train rows, and each subset's share of values that are unknown or too rare."
    return Plot(figure, "Text columns", note)


def sparsity(version: Version, samples: dict[str, Rows]) -> Plot | None:
    """The share of non-zeros, for sparse rows and for dense ones that are mostly zeros."""
    if 0 in version.example_shape:
        return None
    rows = samples["train"]
    if isinstance(rows, Csr):
        stored = [x for part in version.parts("train") if isinstance(x := part.features, CsrArray)]
        width, by_row, by_column = rows.width, np.diff(rows.indptr), np.unique(rows.indices, return_counts=True)[1]
        entries, cells = sum(len(x.data) for x in stored), sum(map(len, stored)) * width
        size = sum(len(array) * array.row_bytes for x in stored for array in (x.data, x.indices, x.indptr))
        note = (
            f"The train set stores {entries:,} entries, {100 * entries / cells:.3g}% of its cells. Before compression "
            f"they take {byte_size(size)} as CSR, and would take {byte_size(cells * rows.data.itemsize)} dense."
        )
    else:
        filled = rows.reshape(len(rows), -1) != 0
        if filled.mean() > _SPARSE_ENOUGH:
            return None
        width, by_row, by_column = math.prod(rows.shape[1:]), filled.sum(axis=1), filled.sum(axis=0)
        note = f"The rows are stored dense, and {100 * filled.mean():.3g}% of a sample of train values are not zero."

    figure, (left, right) = panels(2, 2, 2)
    left.hist(by_row, _edges(by_row.astype(np.float64)).tolist(), color=COLOURS[0])
    left.set(xlabel="non-zeros in a row", ylabel="sampled rows")
    shares = np.sort(by_column[by_column > 0])[::-1] / len(by_row)
    ranks = np.array(spaced(len(shares), _MOST_POINTS), np.int64)
    right.stairs(shares[ranks], np.append(ranks, len(shares)), fill=True, color=COLOURS[0])
    right.set(xlabel=f"columns, fullest first ({len(shares):,} of {width:,} in use)", ylabel="filled")
    right.yaxis.set_major_formatter(PercentFormatter(1))
    drawing.whole_numbers(left.xaxis, left.yaxis, right.xaxis)
    return Plot(figure, "Sparsity", note)


def _by_column(samples: Mapping[str, Rows], names: list[str] | None, shown: list[int]) -> Samples:
    return [(names[at] if names else at, {key: _column(rows, at) for key, rows in samples.items()}) for at in shown]


def _column(rows: Rows, column: int) -> Values:
    if not isinstance(rows, Csr):
        return rows[:, column]
    entries = rows.data[rows.indices == column]
    return np.append(entries, np.zeros(len(rows) - len(entries)))


def _histograms(columns: Samples, title: str, note: str, colours: dict[str, str] = SUBSET_COLOURS) -> Plot:
    figure, axes = panels(len(columns), min(4, len(columns)), 1.35 if len(columns) > 2 else 1.8)
    for panel, (name, subsets) in zip(axes, columns, strict=True):
        _histogram(panel, subsets, colours)
        panel.set(title=column_name(name), yticks=[])
        panel.spines["left"].set_visible(False)
    if len(subsets) > 1:
        drawing.legend(figure, list(subsets), [colours[name] for name in subsets])
    return Plot(figure, title, note)


def _histogram(panel: Axes, subsets: dict[str, Values], colours: dict[str, str]) -> None:
    wide = {name: values.astype(np.float64) for name, values in subsets.items()}
    finite = {name: known for name, values in wide.items() if len(known := values[np.abs(values) < _LARGEST])}
    together = np.concatenate([np.empty(0), *finite.values()])
    if not len(together) or together.min() == together.max():
        words = f"always {together[0]:.6g}" if len(together) else "no value"
        panel.text(0.5, 0.4, words, ha="center", transform=panel.transAxes)
        panel.set_xticks([])
        return
    edges = _edges(together)
    for name, values in finite.items():
        shares, is_first = np.histogram(values, edges)[0] / len(values), name == next(iter(colours))
        panel.stairs(shares, edges, fill=is_first, color=colours[name], alpha=0.55 if is_first else 1)
    panel.xaxis.set_major_locator(MaxNLocator(4, integer=bool((together % 1 == 0).all())))


def _edges(values: Values) -> Values:
    low, high = np.quantile(values, [_TAIL, 1 - _TAIL], method="nearest")
    if low == high:
        low, high = values.min(), values.max()
    if (values % 1 == 0).all() and max(-low, high) < 2**50:
        # Bins of whole numbers each take equally many of them.
        width = (high - low) // _BINS + 1
        return np.asarray(low - 0.5 + width * np.arange((high - low) // width + 2))
    return np.unique(np.linspace(low, high, _BINS + 1))
