"""Under `window.events`: how long the windows' histories are, and a few of them in the source's own values."""

import numpy as np

from batchloom.core.kernels.indexing import Index, Values
from batchloom.core.transforms.encoding import NO_VALUE_CODES
from batchloom.reading.report.drawing import SUBSET_COLOURS, Plot, legend, panels, short, spread, whole_numbers
from batchloom.reading.report.overview import Table
from batchloom.reading.version import Part, Version
from batchloom.reading.windows import windows_of

_MEASURED = 500
_SHOWN = 6
_LAST_EVENTS = 10
_MOST_BINS = 50


def lengths(version: Version) -> Plot | None:
    window = version.window
    if not (window and window.events and window.min_length is not None):
        return None
    firsts = {name: version.parts(name)[0] for name in version.facts["subsets"]}
    found = {name: _read(version, part, "mask", _MEASURED).sum(axis=1) for name, part in firsts.items() if len(part)}
    figure, (panel,) = panels(1, 1, 1.9)
    edges = np.linspace(0.5, window.length + 0.5, min(window.length, _MOST_BINS) + 1)
    for name, own in found.items():
        panel.stairs(100 * np.histogram(own, edges)[0] / len(own), edges, color=SUBSET_COLOURS[name])
    panel.set(xlabel="events in a window", ylabel="% of windows")
    whole_numbers(panel.xaxis)
    legend(figure, list(found), [SUBSET_COLOURS[name] for name in found])
    means = ", ".join(f"{name} {own.mean():.1f}" for name, own in found.items())
    return Plot.of(figure, "History lengths", f"Of up to {_MEASURED} windows a subset. The mean length: {means}.")


def samples(version: Version) -> Table:
    """Of the coded label, or else of the first column with codes."""
    columns = next((field.columns for field in version.fields if field.name == "codes"), ())
    named = [name for name in columns if version.facts["input"]["rules"][name]["encode"] == "codes"]
    if not (version.window and version.window.events and named):
        return Table("Sample histories", [], [])
    column, part = version.coded_label or named[0], version.parts("train")[0]
    codes = _read(version, part, "codes", _SHOWN)[..., columns.index(column)]
    is_real = (
        _read(version, part, "mask", _SHOWN) if version.window.min_length is not None else np.ones(codes.shape, bool)
    )
    labels = _read(version, part, "label", _SHOWN)[:, None] if version.coded_label else codes[:, :0]
    vocabulary = version.vocabulary(column, int(max(codes.max(), labels.max(initial=0))))

    def texts(own: Index) -> str:
        first = len(NO_VALUE_CODES)
        values = (NO_VALUE_CODES[code] if code < first else vocabulary[code - first].as_py() for code in own.tolist())
        return " → ".join(short(value, 20) for value in values)

    rows = [
        [texts(own[real][-_LAST_EVENTS:]), texts(label), f"{real.sum():,}"]
        for own, real, label in zip(codes, is_real, labels, strict=True)
    ]
    note = f"The last {_LAST_EVENTS} events of a few train windows."
    return Table("Sample histories", [column, "next" * bool(version.coded_label), "events"], rows, 2, note)


def _read(version: Version, part: Part, field: str, count: int) -> Values:
    """Of examples that are spread over the part."""
    chosen, cut = spread(len(part), count), windows_of(version, [field]).get(field)
    array = part.array("start" if cut else field)
    values = np.concatenate([array.read(at, at + 1) for at in chosen])
    return cut.cut(values) if cut else values
