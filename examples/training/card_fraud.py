"""The Fraud Detection Handbook's model, served over HTTP with labels a week late. Needs scikit-learn and pandas.

python examples/training/card_fraud.py card_transactions.parquet
"""

import json
import sys
import tempfile
import threading
import tomllib
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import average_precision_score, roc_auc_score

import batchloom

WEEK, TEST_FROM, SERVED = pd.Timedelta(days=7), pd.Timestamp("2018-08-08"), 2000

path = Path(sys.argv[1]).resolve()
pipeline = tomllib.loads(Path(__file__).with_suffix(".toml").read_text())
with tempfile.TemporaryDirectory() as folder:
    pipeline["source"]["path"] = path
    places = {"output": {"path": f"{folder}/cards.zarr"}, "run": {"cache": f"{folder}/cache"}}
    data = batchloom.open(batchloom.run(pipeline | places, tracked=False).store)
    (train,), transform = data.loader("train", batch_size=100_000), data.transform
model = LogisticRegression(tol=1e-8).fit(train["x"].astype(float), train["label"])

payments = pd.read_parquet(path)
time = payments["TX_DATETIME"]
test = payments[time >= TEST_FROM]
scores = model.predict_proba(transform(test, past=payments[time < TEST_FROM]))[:, 1]

# The book leaves out a card once a fraud on it is known.
frauds = payments[(payments["TX_FRAUD"] == 1) & (time >= "2018-07-25")]
known_from = frauds.groupby("CUSTOMER_ID")["TX_DATETIME"].min().dt.floor("D") + WEEK + pd.Timedelta(days=1)
counts = ~(test["TX_DATETIME"] >= known_from.reindex(test["CUSTOMER_ID"]).to_numpy())
truth = test["TX_FRAUD"][counts]
auc, precision = roc_auc_score(truth, scores[counts]), average_precision_score(truth, scores[counts])
print(f"{len(transform.features)} features, {len(truth):,} test payments: ", end="")
print(f"AUC {auc:.3f}, average precision {precision:.3f}")

# When the service starts, the last week's payments have no label yet.
past = payments[time < TEST_FROM]
live = transform.live(past.assign(TX_FRAUD=past["TX_FRAUD"].where(time <= TEST_FROM - WEEK)))


class Service(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        try:
            if self.path == "/labels":
                status, answer = 200, live.update(body)
            else:
                status, answer = 200, model.predict_proba(live.one(body)["x"][None])[0, 1].item()
        except batchloom.InputError as error:
            status, answer = 400, str(error)
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(answer).encode())

    def log_message(self, *_: object) -> None:
        pass


def post(route: str, body: object) -> float:
    connection = HTTPConnection(*server.server_address)
    connection.request("POST", route, json.dumps(body))
    return json.load(connection.getresponse())


server = ThreadingHTTPServer(("127.0.0.1", 0), Service)
threading.Thread(target=server.serve_forever, daemon=True).start()
served, told = [], time.searchsorted(TEST_FROM - WEEK, "right")
for payment in test.head(SERVED).drop(columns="TX_FRAUD").to_dict("records"):
    if (due := time.searchsorted(payment["TX_DATETIME"] - WEEK, "right")) > told:
        post("/labels", payments[["TRANSACTION_ID", "TX_FRAUD"]][told:due].to_dict("records"))
        told = due
    served.append(post("/score", payment | {"TX_DATETIME": payment["TX_DATETIME"].isoformat()}))
server.shutdown()
print(f"Served {len(served):,} payments. The scores differ by at most {np.abs(served - scores[:SERVED]).max():.0e}.")
