"""Logging to MLflow."""

import rebe_core
from tests.stored import mlflow_runs


def test_a_run_that_a_repeated_request_created_twice_is_removed(copied):
    client, (parent,), (child, *_) = mlflow_runs(copied)
    kept = ("mlflow.parentRunId", "rebe.cell", "rebe.kind")
    client.create_run(child.info.experiment_id, tags={name: child.data.tags[name] for name in kept})
    mine = client.create_run(child.info.experiment_id, tags={"mlflow.parentRunId": parent.info.run_id})
    rebe_core.log(copied)
    children = {run.info.run_id for run in mlflow_runs(copied)[2]}
    assert (len(children), {child.info.run_id, mine.info.run_id} < children) == (19, True)
