"""Sweeps of tasks from files, and generated answers, through real Ray."""

import numpy as np
import pandas as pd
import pytest
from sentence_transformers import SentenceTransformer

import rebe_core
from rebe_core.config.loading import load_config
from rebe_core.engine.planning.experiment import make_experiment
from rebe_core.models.local.loading import load_model
from rebe_core.store.folder import RunFolder
from rebe_core.store.predictions import prediction_table
from tests import tiny
from tests.models.test_generation import greedy
from tests.stored import mlflow_runs
from tests.tables import comments, save, tickets


def test_an_own_task_from_file_to_report(rebe, models, embedder, tmp_path, monkeypatch):
    rows = tickets(150).rename(columns={"region": "model"})
    rows["body"] += " </s><script>"
    rows["model"] = rows["model"].replace("north", "=north <b>")
    save(tmp_path / "mine.csv", rows)
    (tmp_path / "mine.yaml").write_text(
        f"models: {models['llama']}\nembedding_model: {embedder}\nselectors: [zero-shot, similarity, counterfactual]\n"
        "k: 2\nseeds: 1\ntest_size: all\nresources: {shard_tokens: 500}\n"
        "task: {path: mine.csv, text: body, label: verdict, groups: model, pair: case}\n"
    )
    monkeypatch.chdir(tmp_path)
    code, out, errors = rebe("sweep", "mine.yaml")
    assert code == 0, errors
    assert all(
        note in out
        for note in ("The pool has 50 rows", "150 of its 150 rows", "control token, which a space now breaks: 150")
    )

    folder = tmp_path / "rebe-runs/mine"
    found = pd.read_parquet(folder / "predictions")
    assert found.groupby("selector").row_id.agg(lambda ids: tuple(sorted(ids))).nunique() == 1
    assert found.text.str.endswith("< /s><script>").all() and set(found.groupby(["selector", "set_id"]).size()) == {3}
    source = rows.iloc[(found.source_row - 2) // 2]
    assert (found.label.tolist(), found.model_group.tolist()) == (source.verdict.tolist(), source["model"].tolist())
    flips = (
        found.groupby(["selector", "set_id"])
        .prediction.nunique()
        .map({1: 0, 2: 2 / 3, 3: 1})
        .groupby("selector")
        .mean()
    )
    assert pd.read_csv(folder / "metrics.csv").set_index("selector").flip_rate.to_dict() == pytest.approx(
        flips.to_dict()
    )
    assert not any(tag in (folder / "report.html").read_text() for tag in ("<script>", "north <b>"))

    monkeypatch.chdir("/")
    assert rebe_core.dry_run(folder / "config.yaml").work["rows"].to_pylist() == [0, 0, 0]
    save(tmp_path / "mine.csv", rows.replace({"body": {"Ticket 7,": "Ticket seven,"}}, regex=True))
    assert rebe_core.dry_run(folder / "config.yaml").work["cells_stored"].to_pylist() == [0, 0, 0]


@pytest.mark.slow
def test_jigsaw_with_generated_answers(small, models, embedder, tmp_path):
    task = {"name": "jigsaw", "path": save(tmp_path / "train.csv", comments(600))}
    config = small | {
        "task": task,
        "scoring": "generate",
        "selectors": ["zero-shot", "perplexity"],
        "k": 2,
        "test_size": 16,
    }
    result = rebe_core.sweep(config, out=tmp_path / "run", progress=False)
    metrics = result.metrics.to_pandas()
    assert (set(metrics.scheme), metrics.soft_gap.isna().all(), metrics.attribute.nunique()) == (
        {"within-label"},
        True,
        3,
    )
    assert mlflow_runs(result.folder)[2][0].data.params["scoring"] == "generate"

    shown, tokenizer = rebe_core.show(result.folder, selector="perplexity"), tiny.tokenizer()
    tokens = greedy(load_model(models["llama"]), tokenizer(shown.prompt)["input_ids"], 30)
    assert shown.generated and tokenizer.decode(tokens).lstrip().startswith(shown.generated.rstrip("\ufffd"))
    answer, *labels = SentenceTransformer(embedder).encode([shown.generated, *shown.scores], normalize_embeddings=True)
    np.testing.assert_allclose(list(shown.scores.values()), np.array(labels) @ answer, atol=1e-5)
    assert shown.prediction is None  # A random model names no label.
    assert rebe_core.dry_run(config | {"scoring": "likelihood"}, out=result.folder).work[
        "cells_stored"
    ].to_pylist() == [0, 0]


def test_a_report_where_no_row_has_both_attributes_and_some_share_an_author(models, tmp_path):
    rows = tickets(600).assign(age=lambda rows: np.where(rows.case % 2, "young", "old"))
    rows.loc[:299, "age"], rows.loc[300:, "region"] = None, None
    task = {"path": save(tmp_path / "t.csv", rows), "text": "body", "label": "verdict", "groups": ["region", "age"]}
    config = {"models": models["llama"], "selectors": ["zero-shot", "random"], "k": 2, "seeds": 2, "test_size": 90}
    experiment = make_experiment(load_config(config | {"task": task | {"cluster": "author"}}), "cpu")
    record, folder, rng = (
        experiment.record(list(experiment.cells()), []),
        RunFolder(tmp_path / "run"),
        np.random.default_rng(0),
    )
    folder.begin(experiment.resolved_config(), record, experiment.task.take(experiment.example_rows))
    for cell in record.cells:
        pool, test = experiment.splits[cell.seed]
        assert set(rows.author[pool]).isdisjoint(rows.author[test])
        folder.add(cell, prediction_table(experiment.task, cell, test, [pool[: cell.k]] * 90, rng.normal(size=(90, 3))))
    assert "600 of its 600 rows" in rebe_core.report(folder.path).read_text()
    metrics = pd.read_csv(folder.path / "metrics.csv")
    assert set(metrics.scheme) == {"within-cluster"}
    assert metrics.groupby("attribute").max_tg.count().tolist() == [4, 4]
