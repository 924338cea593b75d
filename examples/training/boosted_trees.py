"""Train XGBoost on the demo's fraud pipeline, and score a file with it. Needs XGBoost.

batchloom demo
python examples/training/boosted_trees.py demo/cards.toml demo/data/cards-5.csv scores.csv
"""

import sys

import pyarrow as pa
import xgboost
from pyarrow import csv

import batchloom
from batchloom import trees

pipeline, new_file, out = sys.argv[1:]
data = batchloom.open(batchloom.run(pipeline, tracked=False).store)
settings = {"objective": "binary:logistic", "eval_metric": "auc", "max_depth": 3}
model = xgboost.train(settings, trees.xgboost(data, "train"), 30)
print(model.eval(trees.xgboost(data, "test"), "test"))

# Only the scores are held, so the file may be larger than memory.
batches = data.transform.batches(new_file, 65_536, on_bad_row="skip")
scores = pa.concat_tables(data.to_frame(batch, model.inplace_predict(trees.matrix(batch))) for batch in batches)
csv.write_csv(scores, out)
print(f"Wrote {len(scores):,} rows of {', '.join(scores.column_names)} to {out}")
