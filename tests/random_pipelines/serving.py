"""A saved transform, given the raw rows, must make the stored inputs bit for bit."""

import numpy as np
import pytest

from batchloom import InputError
from tests.random_pipelines.expected import INPUTS
from tests.random_pipelines.files import as_records
from tests.random_pipelines.rows import Example


def can_serve(rows):
    """Serving sees no label, weight or test file, so it cannot follow where those decide what a row's past is."""
    case = rows.case
    if "sparse" in case.topics or not set(rows.new_classes) <= set(rows.classes):
        return False
    if "history" in case.topics and (case.held_out or {"resample", "range"} <= case.topics):
        return False
    return not any(row["is_bad"] for row in rows.given)


def check_serving(expected, transform):
    rows, case = expected.rows, expected.case
    records, inside = as_records(case, rows.given), set(rows.in_range)
    subsets = [name for name in expected.batches if name != "test" or not case.held_out]
    batches = [batch for name in subsets for batch in expected.batches[name]]
    past = [records[number] for number in rows.unrepeated if number not in inside] if "history" in case.topics else []
    fills_forward = any(case.rule(name)["on_missing"] == "forward" for name in rows.inputs)
    if past and fills_forward:  # serving fills from the rows before `since` too, which a run leaves out
        return
    served = transform.fields([records[number] for number in rows.in_range], dense=True, past=past or None)
    assert served.keys() == batches[0].keys() & set(INPUTS)
    if rows.window or expected.has_steps:
        assert {each for batch in batches for each in _bits(batch)} <= set(_bits(served))
        # Without a target the last label ends the past, and serving takes every label that it is given for known.
        waits_for_labels = {"label_delay", "future"} <= case.source.keys() and not rows.targets
        if rows.window and not (case.held_out or past or waits_for_labels):
            _check_latest(expected, transform.latest([records[number] for number in rows.in_range]))
        return
    stored = {row: bits for batch in batches for row, bits in zip(batch["row"].tolist(), _bits(batch), strict=True)}
    # A row that `where` leaves out is served, and so is filled forward from.
    has_where = any("where" in entry for entry in case.tables.get("preprocess", ()))
    if not (has_where and fills_forward):
        assert stored.items() <= dict(zip(rows.in_range, _bits(served), strict=True)).items()
    by_number = {row["row"]: row for row in rows.rows}
    complete = [number for number in stored if all(by_number[number][name] is not None for name in rows.inputs)]
    if "history" in case.topics:
        _check_live(rows, transform, records, {number: stored[number] for number in complete})
        return
    for number in {*complete[:5], *(rows.rows[run[0]]["row"] for run in rows.runs)} & stored.keys():
        if any(by_number[number][name] is None and case.rule(name)["on_missing"] == "forward" for name in rows.inputs):
            with pytest.raises(InputError, match='"forward" takes from an earlier row'):
                transform.one(records[number])
        else:
            assert _bits_of_one(transform.one(records[number])) == stored[number]


def _check_live(rows, transform, records, stored):
    """The last rows come one at a time, in the order of their time."""
    numbers = sorted(rows.unrepeated, key=lambda number: rows.given[number]["when"])
    live = transform.live([records[number] for number in numbers[:-20]])
    for number in numbers[-20:]:
        try:
            found = _bits_of_one(live.one(records[number]))
        except InputError as error:
            if number in stored or '"forward"' not in str(error):
                raise
            live.update([records[number]])
            continue
        assert found == stored.get(number, found), number


def _check_latest(expected, served):
    rows, stored = expected.rows, expected.data.latest()
    assert (_bits(served), expected.ids_of(served)) == (_bits(stored), expected.ids_of(stored))
    window = {"step": 1, "target_length": 1} | rows.window
    for place, (series, _) in enumerate(expected.ids_of(stored)):
        runs = [run for run in rows.runs if rows.rows[run[0]]["series"] == series]
        ends = [(run, end) for run in runs for end, at in enumerate(run) if _has_target(rows, rows.rows[at])]
        run, end = ends[-1] if ends else (runs[0], -1)
        inputs = [end - back * window["step"] for back in reversed(range(window["length"]))]
        targets = run[end + window["horizon"] :: window["step"]][: window["target_length"]]
        wanted = expected.inputs_of(Example(tuple(run[at] if at >= 0 else None for at in inputs), tuple(targets)))
        for name in wanted.keys() - {"target"}:
            expected.compare(name, stored[name][place], wanted[name])


def _has_target(rows, row):
    if not rows.targets:
        return "future" not in rows.case.source or rows.has_its_label(row)
    return (any if rows.window.get("missing_targets") == "mask" else all)(
        row[name] is not None for name in rows.targets
    )


def _bits_of_one(fields):
    return _bits({name: values[None] for name, values in fields.items()})[0]


def _bits(fields):
    """Of each example's inputs. A NaN has many bit patterns."""
    arrays = [np.where(own != own, np.nan, own) for own in (fields[name] for name in INPUTS if name in fields)]
    return [b"".join(own.tobytes() for own in example) for example in zip(*arrays, strict=True)]
