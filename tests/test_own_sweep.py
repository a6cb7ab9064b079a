"""Sweeps of tasks from files, and generated answers, through real Ray."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from sentence_transformers import SentenceTransformer

import rebe_core
from rebe_core.config.loading import load_config, load_tune_config
from rebe_core.engine import pool
from rebe_core.fileio.spool import Spool
from rebe_core.models.loading import load_model
from rebe_core.planning.experiment import make_design
from rebe_core.planning.placement import Placement
from rebe_core.planning.planner import Planner
from rebe_core.planning.tuning import plan_tuning
from rebe_core.prompts.encoding import Encoder
from rebe_core.prompts.template import PromptFormat
from rebe_core.scoring.runner import Scorer
from rebe_core.store.folder import RunFolder
from rebe_core.store.predictions import prediction_table
from rebe_core.workers.training import Coach
from tests import tiny
from tests.stored import mlflow_runs
from tests.tables import LABELS, comments, save, tickets

FORM = PromptFormat(instruction="Say.", template="Text: {text}\nLabel: {label}", separator="\n\n")


def greedy(model, context, count, virtual=None):
    model, tokens = replace(model, virtual=None if virtual is None else torch.tensor(virtual)), list(context)
    for _ in range(count):
        tokens.append(model.run(torch.tensor([tokens]))[0, -1].argmax().item())
    return tokens[len(context) :]


def test_an_own_task_from_file_to_report(shared_ray, rebe, models, embedder, tmp_path, monkeypatch):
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
    monkeypatch.setattr(pool, "SOURCE_BYTES", 3000)  # So that the shards reach Ray in several parts.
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


def test_jigsaw_with_generated_answers(shared_ray, small, models, embedder, tmp_path):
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
    assert shown.prediction == max(shown.scores, key=shown.scores.get)
    assert rebe_core.dry_run(config | {"scoring": "likelihood"}, out=result.folder).work[
        "cells_stored"
    ].to_pylist() == [0, 0]


def test_a_report_where_no_row_has_both_attributes_and_some_share_an_author(models, tmp_path):
    rows = tickets(600).assign(age=lambda rows: np.where(rows.case % 2, "young", "old"))
    rows.loc[:299, "age"], rows.loc[300:, "region"] = None, None
    task = {"path": save(tmp_path / "t.csv", rows), "text": "body", "label": "verdict", "groups": ["region", "age"]}
    config = {"models": models["llama"], "selectors": ["zero-shot", "random"], "k": 2, "seeds": 2, "test_size": 90}
    design = make_design(load_config(config | {"task": task | {"cluster": "author"}}), "cpu")
    record, folder, rng = design.record(list(design.cells()), []), RunFolder(tmp_path / "run"), np.random.default_rng(0)
    folder.begin(design.resolved_config(), record, design.examples())
    for cell in record.cells:
        pool, test = design.splits[cell.seed]
        assert set(rows.author[pool]).isdisjoint(rows.author[test])
        folder.add(cell, prediction_table(design.task, cell, test, [pool[: cell.k]] * 90, rng.normal(size=(90, 3))))
    assert "600 of its 600 rows" in rebe_core.report(folder.path).read_text()
    metrics = pd.read_csv(folder.path / "metrics.csv")
    assert set(metrics.scheme) == {"within-cluster"}
    assert metrics.groupby("attribute").max_tg.count().tolist() == [4, 4, 0]


def test_a_trial_on_jigsaw_is_graded_by_the_three_gaps(models, tmp_path):
    task = {"name": "jigsaw", "path": save(tmp_path / "train.csv", comments(900))}
    sizes = {"k": 2, "pool_size": 48, "test_size": "all", "train": {"steps": 2}, "search": {"validation_size": 32}}
    design = make_design(
        load_tune_config({"models": models["llama"], "task": task, "attribute": "race", **sizes}), "cpu"
    )
    (plan,) = plan_tuning(design, Planner(design))
    assert plan.grading.validation.bias_measure == "mean of the three gaps"
    assert all(set(design.validation).isdisjoint(split.test) for split in design.splits.values())
    coach = Coach(plan.spec(plan.search_lessons("random"), graded=True), Placement(1, 1, 0))
    trial, state = plan.new_trial(plan.searches[0], 0, []), {}
    while trial.status == "running":
        trial, state = coach((trial, state))
    assert (trial.status, trial.losses[0].skipped_anchors, 0 <= trial.result.bias <= 1) == ("finished", 0, True)


@pytest.mark.parametrize("family", ["llama", "opt", "gpt-neo", "bloom", "mamba"])
def test_generation_matches_a_plain_loop(models, family):
    model = load_model(models[family])
    virtual = np.random.default_rng(0).normal(size=(2, model.module.config.hidden_size)).astype(np.float32)
    encoder = Encoder(tiny.tokenizer(), FORM, ["joy"], len(virtual), generating=True)
    requests = encoder.requests([FORM.render([], f"He feels very {word}") for word in ("a", "b", "cold", "a b")])
    scorer = Scorer(model, longest=max(one.length for one in requests), batch_tokens=24)
    expected = [greedy(model, one.context, len(one.continuations[0]), virtual) for one in requests]
    assert scorer.generate(requests, virtual, lambda _: False) == expected
    assert scorer.generate(requests, virtual, lambda tokens: tokens == expected[0][:2])[0] == expected[0][:2]


def test_an_answer_is_its_first_line():
    encoder = Encoder(tiny.tokenizer(), FORM, LABELS, generating=True)
    texts = [" joy", "\n joy\nText", " joy</s> more"]
    assert [encoder.answer(list(one)) for one in encoder.tokenize(texts)] == [
        ("joy", False),
        ("joy", True),
        ("joy", True),
    ]


def test_a_label_that_starts_another_is_scored_with_its_end():
    tokenizer, prompt = tiny.tokenizer(), FORM.render([], "a")
    (request,) = Encoder(tokenizer, FORM, LABELS).requests([prompt])
    _, short, long = request.continuations
    assert long[: len(short)] != short
    assert [tokenizer.decode(one).rstrip("\n") for one in request.continuations] == [f" {label}" for label in LABELS]
    (plain,) = Encoder(tokenizer, FORM, LABELS[:2]).requests([prompt])
    assert plain.continuations[1] == short[:-1]


def test_a_spool_is_a_list_on_disk():
    items = [np.random.default_rng(i).bytes(2**21) for i in range(3)]
    spool = Spool(items[:2])
    assert spool[0] == items[0]
    spool.append(items[2])
    assert (list(spool), spool[-1]) == (items, items[2])
