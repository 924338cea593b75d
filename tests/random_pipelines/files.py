"""A case as the files and the settings that a user would have."""

import csv
import json
import sqlite3
from contextlib import closing

import pyarrow as pa
import pyarrow.parquet as pq

from tests.random_pipelines.case import CORRECTED_SIZE, SIZES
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
    roles = [*["label"] * case.has_label, *source["time"], *source.get("target", ()), *source.get("series", ())]
    return ["id", *case.inputs, *roles, "cost", "site", "key", "flag"]


def as_records(case, rows):
    """As a program would have the rows: long, and with each value in its type."""
    records = []
    for row in rows:
        typed = {name: None if row[name] is None else kind(row[name]) for name, kind in (("qty", int), ("vip", bool))}
        record = row | typed | case.clock.written(row["when"]) | ({"cost": -1.0} if row["is_bad"] else {})
        if "unpivot" in case.topics and not case.clock.has_dates:
            record["when"] = f"d_{row['when']}"
        if isinstance(case.source.get("classes"), dict) and row["label"] == "0" and row["spelling"] == 1:
            record["label"] = "zero"
        records.append({name: record[name] for name in columns_of(case)})
    return records


def write(folder, case, files):
    """Gives the pipeline's tables."""
    folder.mkdir(exist_ok=True)
    tables = json.loads(json.dumps(case.tables))
    source = tables["source"]
    if case.format == "sqlite":
        _write_database(folder / "rows.db", _lines(case, [row for rows in files for row in rows]))
        source["database"] = f"sqlite:///{folder}/rows.db"
    else:
        for number, rows in enumerate(files):
            _write_rows(folder / f"part{number}.{case.format}", case, rows)
    if "query" in source:
        source["query"] = source["query"].replace("'part", f"'{folder}/part")
    else:
        source["path"] = folder / source["path"]
    if case.held_out:
        test = tables["holdout"]["test"]
        test["path"] = _write_rows(folder / test["path"], case, case.held_out)
    for entry in tables.get("preprocess", ()):
        if "join" in entry:
            entry["join"] = write_csv(folder / entry["join"], **_joined_table(case, entry))
        if "call" in entry:
            (folder / "features.py").write_text(FUNCTION)
            entry["call"] = str(folder / entry["call"])
    return tables


def _joined_table(case, entry):
    if "as_of" in entry:
        columns = {name: [row[name] for row in case.rates] for name in ("rate", *["key"] * ("on" in entry))}
        return columns | {"valid_from": [case.clock.written(row["when"])["when"] for row in case.rates]}
    keys, sizes = zip(*SIZES, *[CORRECTED_SIZE] * ("on_repeat" in entry), strict=True)
    return {"key": keys, "size": sizes} | ({"note": ["unread"] * len(keys)} if "source" in entry else {})


def _lines(case, rows):
    """What a file has: under `unpivot`, a line for each series, with a column for each time."""
    records = as_records(case, rows)
    if "unpivot" not in case.topics:
        return records
    cells = dict.fromkeys(
        when for _, when in sorted({(a["when"], b["when"]) for a, b in zip(rows, records, strict=True)})
    )
    lines = {}
    for record in records:
        when, value = record.pop("when"), record.pop("y")
        lines.setdefault(record["id"], record | cells)[when] = value
    return list(lines.values())


def _write_rows(path, case, rows):
    if case.format == "libsvm":
        path.write_text("".join(_libsvm_line(case, row) for row in rows))
        return path
    lines = _lines(case, rows)
    if case.format == "jsonl":
        path.write_text("".join(json.dumps(line) + "\n" for line in lines))
    elif case.format == "parquet":
        columns = {name: [line[name] for line in lines] for name in lines[0]}
        kinds = dict.fromkeys(columns.keys() - (set(columns_of(case)) - NUMBERS), pa.float32())
        table = pa.table({name: pa.array(cells, kinds.get(name)) for name, cells in columns.items()})
        pq.write_table(table, path, row_group_size=16)
    else:
        _write_text(path, case, lines, {row["id"]: row["spelling"] for row in rows})
    return path


def _libsvm_line(case, row):
    values = ["oops" if row["is_bad"] else "nan" if row[name] is None else row[name] for name in case.inputs]
    entries = (f"{at}:{value}" for at, value in enumerate(values, case.source.get("index_base", 1)) if value)
    return f"{row['label']} {' '.join(entries)}\n"


def _write_text(path, case, lines, spellings):
    source = case.source
    dialect = {"delimiter": source.get("delimiter", ",")}
    dialect |= {"quoting": csv.QUOTE_NONE, "quotechar": None} if "quoting" in source else {}
    dialect |= {"doublequote": False, "escapechar": source["escape"]} if "escape" in source else {}
    with open(path, "w", newline="", encoding=source.get("encoding", "utf-8")) as file:
        file.write("Exported last night\n" * source.get("skip_rows", 0))
        writer = csv.writer(file, **dialect)
        writer.writerows([list(lines[0])] * ("header" not in source))
        writer.writerows([["-"] * len(lines[0])] * ("header_rows" in source))
        for line in lines:
            writer.writerow(_as_text(case, name, value, spellings[line["id"]]) for name, value in line.items())


def _as_text(case, name, value, spelling):
    """`spelling`: which of three ways to write a value this line has."""
    source = case.source
    if value is None:
        return source.get("missing", "") if name in NUMBERS and spelling else ""
    if name == "vip":
        return (str.lower, str.upper, str.title)[spelling](str(value))
    has_whole_labels = "types" in case.topics and not isinstance(source.get("classes"), dict)
    if (name == "qty" or (name == "label" and has_whole_labels)) and spelling == 2:
        value = float(value)
    return str(value).replace(".", source.get("decimal", ".")) if isinstance(value, float) else value


def _write_database(path, lines):
    path.unlink(missing_ok=True)
    with closing(sqlite3.connect(path)) as database, database:
        database.execute(f"create table rows ({', '.join(map(json.dumps, lines[0]))})")
        marks = ", ".join("?" * len(lines[0]))
        database.executemany(f"insert into rows values ({marks})", [list(line.values()) for line in lines])
