"""Reading a run folder as a user would."""

from contextlib import suppress

import numpy as np
import pyarrow.parquet as pq
import ray
from mlflow import MlflowClient
from ray._private import state

from benchmarks.local_cluster import wait_until

CELL = ("model", "selector", "k", "seed")


def predictions(folder):
    order = [(name, "ascending") for name in (*CELL, "adapter", "row_id")]
    return pq.read_table(folder / "predictions").sort_by(order).to_pylist()


def assert_same_predictions(found, expected, atol=1e-4):
    def without_scores(rows):
        return [{**row, "scores": None} for row in rows]

    assert without_scores(found) == without_scores(expected)
    scores = [[list(row["scores"].values()) for row in rows] for rows in (found, expected)]
    np.testing.assert_allclose(*scores, atol=atol, rtol=0)


def mlflow_runs(uri):
    """The client, the parent runs and the child runs."""
    client = MlflowClient(uri if isinstance(uri, str) else f"sqlite:///{uri}/mlflow.db")
    runs = client.search_runs([client.get_experiment_by_name("rebe").experiment_id])
    parents = [run for run in runs if "mlflow.parentRunId" not in run.data.tags]
    return client, parents, [run for run in runs if "mlflow.parentRunId" in run.data.tags]


def assert_nothing_is_held():
    def held():
        ours = ("ModelActor", "Pipeline", "TrainingActor", "Rank")
        actors = [one for one in state.actors().values() if any(name in one["ActorClassName"] for name in ours)]
        groups = ray.util.placement_group_table().values()
        return [one for one in actors if one["State"] != "DEAD"] + [one for one in groups if one["state"] != "REMOVED"]

    with suppress(TimeoutError):
        wait_until(lambda: not held(), seconds=30)
    assert not held(), held()
