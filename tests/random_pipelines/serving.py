"""A saved transform, given the raw rows, must make the stored inputs bit for bit."""

import numpy as np

from tests.random_pipelines.expected import INPUTS
from tests.random_pipelines.rows import Example


def check_serving(expected, transform, records):
    """`records`: the rows of the source, as its files have them."""
    rows = expected.rows
    subsets = [name for name in expected.batches if name != "test" or not rows.case.held_out]
    batches = [batch for name in subsets for batch in expected.batches[name]]
    served = transform.fields([records[number] for number in rows.in_range], dense=True)
    assert served.keys() == batches[0].keys() & set(INPUTS)
    if rows.window:
        assert {each for batch in batches for each in _bits(batch)} <= set(_bits(served))
        if not rows.case.held_out:
            _check_latest(expected, transform.latest([records[number] for number in rows.in_range]))
        return
    stored = {row: bits for batch in batches for row, bits in zip(batch["row"].tolist(), _bits(batch), strict=True)}
    # A row that `where` leaves out is served, and so is filled forward from.
    if not any("where" in entry for entry in rows.case.tables.get("preprocess", ())):
        assert stored.items() <= dict(zip(rows.in_range, _bits(served), strict=True)).items()
    complete = [number for number in stored if all(rows.rows[number][name] is not None for name in rows.inputs)]
    for number in {*complete[:5], *(run[0] for run in rows.runs if run[0] in stored)}:
        assert _bits({name: own[None] for name, own in transform.one(records[number]).items()}) == [stored[number]]


def _check_latest(expected, served):
    rows, stored = expected.rows, expected.data.latest()
    assert (_bits(served), expected.ids_of(served)) == (_bits(stored), expected.ids_of(stored))
    window = {"step": 1, "target_length": 1} | rows.window
    for place, (series, _) in enumerate(expected.ids_of(stored)):
        runs = [run for run in rows.runs if rows.rows[run[0]]["series"] == series]
        run, end = [(run, end) for run in runs for end, at in enumerate(run) if _has_target(rows, rows.rows[at])][-1]
        inputs = [end - back * window["step"] for back in reversed(range(window["length"]))]
        targets = run[end + window["horizon"] :: window["step"]][: window["target_length"]]
        wanted = expected.inputs_of(Example(tuple(run[at] if at >= 0 else None for at in inputs), tuple(targets)))
        for name in wanted.keys() - {"target"}:
            expected.compare(name, stored[name][place], wanted[name])


def _has_target(rows, row):
    if not rows.targets:
        return "future" not in rows.case.source or row["label"] is not None
    return (any if rows.window.get("missing_targets") == "mask" else all)(
        row[name] is not None for name in rows.targets
    )


def _bits(fields):
    """Of each example's inputs. A NaN has many bit patterns."""
    arrays = [np.where(own != own, np.nan, own) for own in (fields[name] for name in INPUTS if name in fields)]
    return [b"".join(own.tobytes() for own in example) for example in zip(*arrays, strict=True)]
