"""A few train examples as the model gets them: images, windows, and histories of events."""

import numpy as np
from matplotlib.axes import Axes

from batchloom.core.kernels.indexing import Index, Values
from batchloom.core.kernels.rows import Csr, Rows
from batchloom.core.settings import Window
from batchloom.core.transforms.encoding import NO_VALUE_CODES
from batchloom.core.wording import counted
from batchloom.reading.report import drawing
from batchloom.reading.report.drawing import COLOURS, SUBSET_COLOURS, Plot, column_name, panels, short, spaced
from batchloom.reading.report.samples import sample_examples
from batchloom.reading.report.times import series_name
from batchloom.reading.summary import as_date
from batchloom.reading.tables import TextTable
from batchloom.reading.version import Version

_LAST_EVENTS = 10
_IMAGES_IN_A_ROW = 10
_MOST_PIXELS = 128  # along a side
_MOST_IMAGE_VALUES = 1 << 26
_WINDOWS = 6
_MOST_LINES = 4
_MOST_POINTS = 500
_HORIZON_COLOUR = "#eef1f4"
_MEASURED_HISTORIES = 500
_MOST_BINS = 50


def images(version: Version) -> Plot | None:
    shape = tuple(version.facts["input"]["shape"])
    if version.window or len(shape) not in (2, 3) or np.prod(shape) > _MOST_IMAGE_VALUES:
        return None
    part = version.parts("train")[0]
    chosen = spaced(len(part), 2 * _IMAGES_IN_A_ROW)
    figure, axes = panels(len(chosen), _IMAGES_IN_A_ROW, 1.1)
    for panel, at in zip(axes, chosen, strict=True):
        picture = _picture(part.features.read(at, at + 1), shape)
        panel.imshow(picture, cmap="gray", vmin=0, vmax=1, interpolation="none")
        if version.classes:
            panel.set_title(short(version.classes[part.array("label").read(at, at + 1)[0]], 12), loc="center")
        panel.set_axis_off()
    return Plot(figure, "Sample images", "Train examples as stored, each stretched from its lowest to its highest.")


def _picture(row: Rows, shape: tuple[int, ...]) -> Values:
    if isinstance(row, Csr):
        example = np.zeros(shape, row.data.dtype)
        example.flat[row.indices] = row.data
    else:
        example = row.reshape(shape)
    if example.ndim == 3:
        channels_last = np.moveaxis(example, 0, -1) if example.shape[0] < example.shape[-1] else example
        example = channels_last[..., :3] if channels_last.shape[-1] in (3, 4) else channels_last[..., 0]
    step = -(-max(example.shape[:2]) // _MOST_PIXELS)
    pixels = np.nan_to_num(example[::step, ::step].astype(np.float64), posinf=0, neginf=0)
    return np.asarray((pixels - pixels.min()) / (np.ptp(pixels) or 1))


def windows(version: Version) -> Plot | None:
    if (window := version.window) is None:
        return None
    shown = _sample_windows(version, window)
    features = list(version.facts["features"] or range(shown["x"].shape[-1]))
    targets = list(version.facts["input"]["layout"]["targets"]) if "target" in shown else []
    known = {field["name"]: field["names"] for field in version.facts.get("fields", ())}.get("future", [])
    names = _telling_columns(shown["x"], features, [*targets, *known[:1]])
    if not names:
        return None
    is_scaled = "normalizer/scale" in version.group
    names = names if is_scaled else names[:1]  # unscaled columns cannot share an axis
    is_apart = bool(targets) and is_scaled != ("normalizer/target_scale" in version.group)

    figure, axes = panels(len(shown["x"]), 3, 1.9, sharex=True)
    past = (np.arange(window.length) - window.length + 1) * window.step
    ahead = window.horizon + np.arange(window.target_length) * window.step
    for number, panel in enumerate(axes):
        of_targets = panel.twinx() if is_apart else panel
        for name, colour in zip(names, COLOURS, strict=False):
            if name in features:
                _line(panel, past, shown["x"][number, :, features.index(name)], colour, "-")
            if name in targets:
                _line(of_targets, ahead, shown["target"][number, :, targets.index(name)], colour, "--")
            elif name in known:
                _line(panel, ahead, shown["future"][number, :, known.index(name)], colour, ":")
        panel.axvspan(ahead[0] - 0.5, ahead[-1] + 0.5, color=_HORIZON_COLOUR, zorder=0)
        panel.set_title(_title(version, {name: values[number] for name, values in shown.items()}))
        drawing.whole_numbers(panel.xaxis)
    drawing.legend(figure, list(map(column_name, names)), COLOURS)
    note = (
        "Train windows as stored, with their last input row at 0: "
        f"{len(names)} of {counted(len({*features, *targets}), 'column')}. "
        f"The grey span is the horizon of {counted(window.target_length, 'row')}, and a title says where it begins."
    )
    note += " Dotted values are known ahead." * bool(known) + " The targets have the right-hand axis." * is_apart
    return Plot(figure, "Sample windows", note)


def _sample_windows(version: Version, window: Window) -> dict[str, Values]:
    """Sample `x`, `target` and `future` as (windows, steps, columns), NaN where masked, and the fields for titles."""
    drawn = ("x", "mask", "future", "target", "target_mask", "label", "row", "series", "time")
    fields = [field.name for field in version.fields if field.name in drawn and field.kind != "carried"]
    shown, steps = sample_examples(version, version.parts("train")[0], fields, _WINDOWS), window.target_length
    for name, mask, length in (("x", "mask", window.length), ("target", "target_mask", steps), ("future", "", steps)):
        if name in shown:
            shape = len(shown[name]), length
            shown[name] = shown[name].reshape(*shape, shown[name][0].size // length).astype(np.float64)
            if mask in shown:
                shown[name] = np.where(shown[mask].reshape(*shape, -1), shown[name], np.nan)
    return shown


def _telling_columns(x: Values, features: list[object], targets: list[object]) -> list[object]:
    """The columns worth drawing: the targets first, and then those that are not flat."""
    varies = (np.fmax.reduce(x, axis=1) > np.fmin.reduce(x, axis=1)).any(axis=0)
    others = [features[column] for column in np.argsort(~varies, kind="stable")[: 2 * _MOST_LINES]]
    return list(dict.fromkeys([*targets, *others]))[:_MOST_LINES]


def _line(panel: Axes, steps: Values, values: Values, colour: str, style: str) -> None:
    points = spaced(len(steps), _MOST_POINTS)
    marker = "." if len(points) < 13 else ""
    panel.plot(steps[points], values[points], color=colour, linestyle=style, linewidth=1.2, marker=marker)


def _title(version: Version, example: dict[str, Values]) -> str:
    time = version.facts["input"]["layout"]["time"]
    if "time" not in example or not time:
        moment = f"row {example['row']:,}"
    elif version.facts["timing"]["is_dated"]:
        moment = as_date(float(example["time"]) / 1e6, version)
    else:
        moment = f"{short(column_name(time[0]), 14)} {example['time']:,.12g}"
    series = series_name(version, int(example["series"])) if "series" in example else ""
    label = version.classes[int(example["label"])] if version.classes else ""
    return " · ".join(filter(None, [short(series, 22), moment, short(label, 12)]))


def history_lengths(version: Version) -> Plot | None:
    window = version.window
    if not (window and window.events and window.min_length is not None):
        return None
    figure, (panel,) = panels(1, 1, 1.9)
    edges, means = np.linspace(0.5, window.length + 0.5, min(window.length, _MOST_BINS) + 1), {}
    for subset in version.facts["subsets"]:
        if len(part := version.parts(subset)[0]):
            lengths = sample_examples(version, part, ["mask"], _MEASURED_HISTORIES)["mask"].sum(axis=1)
            panel.stairs(100 * np.histogram(lengths, edges)[0] / len(lengths), edges, color=SUBSET_COLOURS[subset])
            means[subset] = f"{subset} {lengths.mean():.1f}"
    panel.set(xlabel="events in a window", ylabel="% of windows")
    drawing.whole_numbers(panel.xaxis)
    drawing.legend(figure, list(means), [SUBSET_COLOURS[subset] for subset in means])
    note = f"Of up to {_MEASURED_HISTORIES} windows a subset. The mean length: {', '.join(means.values())}."
    return Plot(figure, "History lengths", note)


def histories(version: Version) -> TextTable:
    """A table of sample windows of events: the last values of the coded label, or else of the first coded column."""
    columns = next((field.columns for field in version.fields if field.name == "codes"), ())
    coded = [name for name in columns if version.facts["input"]["rules"][name]["encode"] == "codes"]
    if not ((window := version.window) and window.events and coded):
        return TextTable((), ())
    column = version.coded_label or coded[0]
    fields = ["codes"] + ["mask"] * (window.min_length is not None) + ["label"] * bool(version.coded_label)
    shown = sample_examples(version, version.parts("train")[0], fields, _WINDOWS)
    codes = shown["codes"][..., columns.index(column)]
    labels = shown["label"][:, None] if version.coded_label else codes[:, :0]
    vocabulary, first = version.vocabulary(column, int(max(codes.max(), labels.max(initial=0)))), len(NO_VALUE_CODES)

    def spelt(events: Index) -> str:
        values = (NO_VALUE_CODES[code] if code < first else vocabulary[code - first].as_py() for code in events)
        return " → ".join(short(value, 20) for value in values)

    rows = [
        (spelt(events[is_real][-_LAST_EVENTS:]), spelt(label), int(is_real.sum()))
        for events, is_real, label in zip(codes, shown.get("mask", np.ones(codes.shape, bool)), labels, strict=True)
    ]
    return TextTable((column, "next" * bool(version.coded_label), "events"), rows, 2)
