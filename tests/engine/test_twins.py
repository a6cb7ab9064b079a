"""Finding names on Ray."""

import pandas as pd

from rebe_core.config.loading import load_config
from rebe_core.data.catalog import load_task
from rebe_core.engine.executor import open_executor
from rebe_core.engine.twins import JobTwins
from rebe_core.progress import Progress
from rebe_core.store.folder import RunFolder


def test_an_actor_finds_the_names_that_this_process_does(shared_ray, tmp_path, monkeypatch):
    texts = [f"{name} fixed pump {i} in Leeds." for i, name in enumerate(["Susan Orvane", "Rahul Korvel"] * 3)]
    task = {"path": pd.DataFrame({"text": texts}), "labels": ["a", "b"], "twins": ["gender", "race"]}
    config = load_config({"task": task, "resources": {"executor": "ray"}, "device": "cpu"})
    here = load_task(config.task)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    with open_executor(config.resources, "cpu") as executor, Progress(False) as bar:
        folder = RunFolder(tmp_path / "run")
        twins = JobTwins(folder=folder, executor=executor, resources=config.resources, bar=bar, dry=False)
        there = load_task(config.task, twins)
    assert (there.rows, len(there.rows)) == (here.rows, 6 * 6)
