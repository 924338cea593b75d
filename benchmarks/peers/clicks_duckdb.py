"""Hold out, scale the logarithms, code by falling train count and shuffle with DuckDB, into uncompressed Parquet."""

import sys

import duckdb

source, output = sys.argv[1:]
counts, texts = [f"count{at}" for at in range(13)], [f"text{at}" for at in range(26)]
database = duckdb.connect(config={"temp_directory": f"{output}/spilled"})
database.execute(
    "create view clicks as select *, hash(file_index, file_row_number) as draw, draw % 10 > 0 as train "
    f"from '{source}/*.parquet'"
)
moments = ", ".join(f"avg(ln(1 + {name})), stddev_pop(ln(1 + {name}))" for name in counts)
(fitted,) = database.execute(f"select {moments} from clicks where train").fetchall()
for name in texts:
    database.execute(
        f"create table {name}s as select {name}, (1 + row_number() over (order by count(*) desc, {name}))::int as code "
        f"from clicks where train and {name} is not null group by {name}"
    )

columns = [
    f"((ln(1 + {name}) - {mean}) / {deviation})::float as {name}"
    for name, mean, deviation in zip(counts, fitted[::2], fitted[1::2], strict=True)
]
columns += [f"coalesce({name}s.code, (clicks.{name} is not null)::int) as {name}" for name in texts]
joins = " ".join(f"left join {name}s using ({name})" for name in texts)
database.execute("set disabled_optimizers = 'join_order'")
for subset, rows in (("train", "train"), ("test", "not train")):
    query = f"select {', '.join(columns)}, label from clicks {joins} where {rows} order by draw"
    database.execute(
        f"copy ({query}) to '{output}/{subset}.parquet' (compression uncompressed, dictionary_size_limit 0)"
    )
