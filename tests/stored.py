"""Reading a run folder as a user would."""

import numpy as np
import pyarrow.parquet as pq
from mlflow import MlflowClient

CELL = ("model", "selector", "k", "seed")


def predictions(folder):
    order = [(name, "ascending") for name in (*CELL, "adapter", "row_id")]
    return pq.read_table(folder / "predictions").sort_by(order).to_pylist()


def assert_same_predictions(found, expected):
    def without_scores(rows):
        return [{**row, "scores": None} for row in rows]

    assert without_scores(found) == without_scores(expected)
    scores = [[list(row["scores"].values()) for row in rows] for rows in (found, expected)]
    np.testing.assert_allclose(*scores, atol=1e-4, rtol=0)


def mlflow_runs(uri):
    """The client, the parent runs and the child runs."""
    client = MlflowClient(uri if isinstance(uri, str) else f"sqlite:///{uri}/mlflow.db")
    runs = client.search_runs([client.get_experiment_by_name("rebe").experiment_id])
    parents = [run for run in runs if "mlflow.parentRunId" not in run.data.tags]
    return client, parents, [run for run in runs if "mlflow.parentRunId" in run.data.tags]
