"""Time series: their lengths and holes, and a few train windows as the model gets them."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import PercentFormatter

from batchloom.core.columns.blocks import series_text
from batchloom.core.kernels.indexing import Index, Values
from batchloom.core.settings import Window
from batchloom.core.wording import counted
from batchloom.reading.folds import as_date
from batchloom.reading.report.drawing import COLOURS, Plot, column_name, legend, panels, short, spread, whole_numbers
from batchloom.reading.report.examples import label_of
from batchloom.reading.version import Part, Version
from batchloom.reading.windows import windows_of
from batchloom.storage.texts import read_texts

_WINDOWS = 6
_MOST_LINES = 4
_MOST_POINTS = 500
_HORIZON_COLOUR = "#eef1f4"


def lengths_and_holes(version: Version) -> Plot | None:
    found = (version.facts.get("time_line") or {}).get("series")
    if not found or (count := sum(found["lengths"]["counts"])) < 2:
        return None
    are_events = bool(version.window and version.window.events)
    titles = {"lengths": "Steps from first row to last", "hole_shares": "Share of those steps without a row"}
    titles = {"lengths": "Events in a series"} if are_events else titles
    figure, axes = panels(len(titles), len(titles), 1.9)
    for panel, (name, title) in zip(axes, titles.items(), strict=True):
        counts = found[name]["counts"]
        panel.stairs(counts, np.linspace(0, found[name]["top"], len(counts) + 1), fill=True, color=COLOURS[0])
        panel.set(title=title, ylabel="series")
        whole_numbers(panel.yaxis)
    whole_numbers(axes[0].xaxis)
    if are_events:
        return Plot.of(
            figure, "Series", f"{count:,} series of {found['shortest']:,} to {found['lengths']['top']:,} events."
        )
    axes[1].xaxis.set_major_formatter(PercentFormatter(1))

    note = f"{count:,} series of {found['shortest']:,} to {found['lengths']['top']:,} steps. "
    if not found["holes"]:
        return Plot.of(figure, "Series", f"{note}Every step has a row.")
    worst = [(_series_name(version, number), share) for number, share in found["most_holes"]]
    named = "; ".join(f"{name} ({share:.1%})" for name, share in worst if name)
    note += f"{found['holes']:,} of {counted(found['steps'], 'step')} have no row in the source"
    return Plot.of(figure, "Series", f"{note}, most of all in {named}." if named else f"{note}.")


def windows(version: Version) -> Plot | None:
    if (window := version.window) is None:
        return None
    part = version.parts("train")[0]
    chosen = np.array(spread(len(part), _WINDOWS))
    shown = _read(version, window, part, chosen)
    features = list(version.facts["features"] or range(shown["x"].shape[-1]))
    targets = list(version.facts["input"]["layout"]["targets"]) if "target" in shown else []
    known: list[object] = next((own["names"] for own in version.facts.get("fields", ()) if own["name"] == "future"), [])
    names = _telling_columns(shown["x"], features, [*targets, *known[:1]])
    if not names:
        return None
    is_scaled = "normalizer/scale" in version.group
    names = names if is_scaled else names[:1]  # unscaled columns cannot share an axis
    is_apart = bool(targets) and is_scaled != ("normalizer/target_scale" in version.group)

    figure, axes = panels(len(chosen), 3, 1.9, sharex=True)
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
        panel.set_title(_title(version, part, int(chosen[number]), shown, number))
        whole_numbers(panel.xaxis)
    legend(figure, [column_name(name) for name in names], COLOURS)
    note = _note(window, len(names), len({*features, *targets}))
    return Plot.of(
        figure,
        "Sample windows",
        note + " Dotted values are known ahead." * bool(known) + " The targets have the right-hand axis." * is_apart,
    )


def _read(version: Version, window: Window, part: Part, chosen: Index) -> dict[str, Values]:
    """`x`, `target` and `future` as (windows, steps, columns), with NaN where they are masked, and any ids."""
    wanted = {"x", "mask", "future", "target", "target_mask"} | {
        field.name for field in version.fields if field.kind == "id"
    }
    wanted &= {field.name for field in version.fields if field.kind != "carried"}

    def stored(name: str) -> Values:
        return np.concatenate([part.array(name).read(at, at + 1) for at in chosen])

    shown = {name: own.cut(stored("start")) for name, own in windows_of(version, wanted).items()}
    shown |= {name: stored(name) for name in wanted - shown.keys()}
    steps = window.target_length
    for name, mask, length in (("x", "mask", window.length), ("target", "target_mask", steps), ("future", "", steps)):
        if name in shown:
            values = shown[name].reshape(len(chosen), length, shown[name][0].size // length).astype(np.float64)
            shown[name] = (
                np.where(shown[mask].reshape(len(chosen), length, -1), values, np.nan) if mask in shown else values
            )
    return shown


def _telling_columns(x: Values, features: list[object], targets: list[object]) -> list[object]:
    """The targets first, then columns that are not flat."""
    varies = (np.fmax.reduce(x, axis=1) > np.fmin.reduce(x, axis=1)).any(axis=0)
    others = [features[column] for column in np.argsort(~varies, kind="stable")[: 2 * _MOST_LINES]]
    return list(dict.fromkeys([*targets, *others]))[:_MOST_LINES]


def _line(panel: Axes, steps: Values, values: Values, colour: str, style: str) -> None:
    points = spread(len(steps), _MOST_POINTS)
    marker = "." if len(points) < 13 else ""
    panel.plot(steps[points], values[points], color=colour, linestyle=style, linewidth=1.2, marker=marker)


def _title(version: Version, part: Part, at: int, shown: dict[str, Values], number: int) -> str:
    row, time = part.array("row").read(at, at + 1)[0], version.facts["input"]["layout"]["time"]
    if "time" not in shown or not time:
        moment = f"row {row:,}"
    elif version.facts["timing"]["is_dated"]:
        moment = as_date(shown["time"][number] / 1e6, version)
    else:
        moment = f"{short(column_name(time[0]), 14)} {shown['time'][number]:,.12g}"
    series = _series_name(version, int(shown["series"][number])) if "series" in shown else ""
    return " · ".join(filter(None, [short(series, 22), moment, label_of(version, part, at, 12)]))


def _note(window: Window, drawn: int, columns: int) -> str:
    return (
        f"Train windows as stored, with their last input row at 0: {drawn} of {counted(columns, 'column')}. "
        f"The grey span is the horizon of {counted(window.target_length, 'row')}, and a title says where it begins."
    )


def _series_name(version: Version, number: int) -> str:
    if "series/text" not in version.group:
        return ""
    return series_text(read_texts(version.group, "series", number + 1)[number].as_py())
