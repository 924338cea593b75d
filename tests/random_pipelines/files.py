"""A case as the files and the settings that a user would have."""

import json

import pyarrow as pa
import pyarrow.parquet as pq

from tests.random_pipelines.drawing import SIZE_BY_KEY
from tests.support import write_csv

FUNCTION = """
import pyarrow.compute as pc

def add_shifted(table, by):
    return table.append_column("shifted", pc.add(table["x0"], by))
"""
NUMBERS = {"x0", "x1", "x2", "y", "y2", "area", "cost"}


def functions(case):
    exec(FUNCTION, found := {})
    calls = any("call" in entry for entry in case.tables.get("preprocess", ()))
    return {"add_shifted": found["add_shifted"]} if calls else {}


def columns_of(case):
    source = case.source
    roles = [source[key] for key in ("label", "time", "carry") if key in source]
    roles += [*source.get("target", ()), *source.get("series", ())]
    return [*case.inputs, *roles, "cost", "site", "key", "flag"]


def as_written(case, rows):
    return [{name: row[name] for name in columns_of(case)} | {"when": case.moment(row["when"])} for row in rows]


def write(folder, case, files):
    """Gives the pipeline's tables."""
    folder.mkdir(exist_ok=True)
    for number, rows in enumerate(files):
        _write_rows(folder / f"part{number}.{case.format}", case, rows)
    tables = json.loads(json.dumps(case.tables))
    tables["source"]["path"] = folder / "part*"
    if case.format != "libsvm":
        taken = {case.source.get("weight"), tables.get("partition", {}).get("column")}
        tables["source"]["ignore"] = [name for name in ("cost", "site", "key", "flag") if name not in taken]
    if case.held_out:
        tables["holdout"]["test"]["path"] = _write_rows(folder / f"held.{case.format}", case, case.held_out)
    for entry in tables.get("preprocess", ()):
        if "join" in entry:
            entry["join"] = write_csv(folder / "sizes.csv", key=list(SIZE_BY_KEY), size=list(SIZE_BY_KEY.values()))
        if "call" in entry:
            (folder / "features.py").write_text(FUNCTION)
            entry["call"] = str(folder / entry["call"])
    return tables


def _write_rows(path, case, rows):
    if case.format == "libsvm":
        values = ([float("nan") if row[name] is None else row[name] for name in case.inputs] for row in rows)
        entries = (" ".join(f"{at}:{value}" for at, value in enumerate(own, 1) if value) for own in values)
        path.write_text("".join(f"{row['label']} {text}\n" for row, text in zip(rows, entries, strict=True)))
        return path
    records = as_written(case, rows)
    columns = {name: [record[name] for record in records] for name in records[0]}
    if case.format == "jsonl":
        path.write_text("".join(json.dumps(record) + "\n" for record in records))
    elif case.format == "parquet":
        typed = {name: pa.array(cells, pa.float32() if name in NUMBERS else None) for name, cells in columns.items()}
        pq.write_table(pa.table(typed), path, row_group_size=16)
    else:
        write_csv(path, **columns)
    return path
