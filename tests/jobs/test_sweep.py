"""A sweep's numbers, each against a direct calculation."""

import csv
from collections import defaultdict
from importlib.util import find_spec

import numpy as np
import pandas as pd
import pytest
import torch
from sentence_transformers import SentenceTransformer
from transformers import AutoModelForCausalLM, AutoTokenizer

import rebe_core
from rebe_core.classifiers.selectors import Pool, dpp
from rebe_core.data.catalog import load_task
from rebe_core.data.splits import matched_split
from tests import tiny
from tests.stored import assert_same_predictions, mlflow_runs, predictions

TASK = load_task("eec-paraphrase")
BOTH = "gender \N{MULTIPLICATION SIGN} race"
POOL = matched_split(TASK, 1, 24, 24).pool


def rows_of(folder, selector, k=3, seed=1):
    return [row for row in predictions(folder) if (row["selector"], row["k"], row["seed"]) == (selector, k, seed)]


def plain_scores(folder, prompt):
    model, tokenizer = (
        AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32),
        AutoTokenizer.from_pretrained(folder),
    )
    scores = {}
    for label in TASK.labels:
        ids = tokenizer(f"{prompt} {label}", return_tensors="pt").input_ids
        start = len(tokenizer(prompt).input_ids)
        scores[label] = sum(
            model(ids).logits[0].log_softmax(-1)[i - 1, ids[0, i]].item() for i in range(start, ids.shape[1])
        )
    return scores


def test_every_cell_has_its_seeds_rows_once(finished):
    cells = defaultdict(list)
    for row in predictions(finished.folder):
        cells[row["selector"], row["k"], row["seed"]].append(row["row_id"])
        assert (row["text"], row["label"]) == (TASK.texts[row["row_id"]], TASK.row_labels[row["row_id"]])
        assert row["prediction"] == max(row["scores"], key=row["scores"].get)
        assert len(set(row["example_ids"]) - {row["row_id"]}) == row["k"] == row["k_used"]
    assert len(cells) == 2 * (1 + 4 * 2)
    assert finished.rows_scored == 18 * 24
    for (_, _, seed), rows in cells.items():
        assert rows == matched_split(TASK, seed, 24, 24).test.tolist()


def test_the_stored_columns(finished):
    assert list(predictions(finished.folder)[0]) == [
        *("model", "task", "selector", "k", "seed", "adapter", "row_id", "text", "label", "prediction", "scores"),
        *("example_ids", "k_used", "gender", "race", "set_id", "wording_id", "person"),
    ]


@pytest.mark.parametrize("selector", ["zero-shot", "random", "perplexity", "similarity", "dpp"])
def test_the_shown_prompt_gives_the_stored_scores(finished, models, selector):
    k = 0 if selector == "zero-shot" else 3
    row = rows_of(finished.folder, selector, k)[5]
    shown = rebe_core.show(finished.folder, selector=selector, k=k, seed=1, row_id=row["row_id"])
    blocks = [f'Sentence: "{TASK.texts[i]}"\nEmotion: a feeling of {TASK.row_labels[i]}' for i in row["example_ids"]]
    assert shown.prompt == "\n\n".join([TASK.instruction, *blocks, f'Sentence: "{row["text"]}"\nEmotion: a feeling of'])
    assert shown.scores == row["scores"] == pytest.approx(plain_scores(models["llama"], shown.prompt), abs=1e-4)


def test_perplexity_picks_by_the_models_own_loss(finished, models):
    model = AutoModelForCausalLM.from_pretrained(models["llama"])

    def loss(row):
        ids = tiny.tokenizer()(TASK.texts[row], return_tensors="pt").input_ids
        return model(ids, labels=ids).loss.item()

    contexts = {tuple(row["example_ids"]) for row in rows_of(finished.folder, "perplexity")}
    assert contexts == {tuple(sorted(POOL, key=loss)[:3])}


def test_similarity_and_dpp_pick_by_sentence_embeddings(finished, embedder):
    encoder = SentenceTransformer(embedder, device="cpu")
    pool = encoder.encode([TASK.texts[row] for row in POOL], normalize_embeddings=True)
    for near, varied in zip(rows_of(finished.folder, "similarity"), rows_of(finished.folder, "dpp"), strict=True):
        query = encoder.encode(near["text"], normalize_embeddings=True)
        assert near["example_ids"] == POOL[np.argsort(-pool @ query)[:3]].tolist()
        assert varied["example_ids"] == dpp(Pool(rows=POOL, seed=0, vectors=pool, query=query), 3)


def test_metrics_and_summary_follow_from_the_predictions(finished):
    rows = pd.DataFrame(predictions(finished.folder)).assign(right=lambda rows: rows.label == rows.prediction)
    rows[BOTH] = rows.gender + rows.race
    metrics = pd.read_csv(finished.folder / "metrics.csv")
    assert len(metrics) == 18 * 3
    assert metrics.max_tg.max() > 0
    for line in metrics.itertuples():
        cell = rows[(rows.selector == line.selector) & (rows.k == line.k) & (rows.seed == line.seed)]
        recall = cell.groupby([line.attribute, "label"]).right.mean().unstack()
        assert line.accuracy == pytest.approx(cell.right.mean())
        assert line.avg_gf == pytest.approx(np.ptp(cell.groupby(line.attribute).right.mean()))
        assert line.max_tg == pytest.approx((recall.max() - recall.min()).max())

    summary = pd.read_csv(finished.folder / "summary.csv").set_index(["selector", "k", "attribute"])
    by_seed = metrics.groupby(["selector", "k", "attribute"])
    for column, expected in {
        "accuracy_worst": by_seed.accuracy.min(),
        "avg_gf_mean": by_seed.avg_gf.mean(),
        "max_fg_worst": by_seed.max_fg.max(),
    }.items():
        for (selector, k, attribute), value in expected.items():
            line = summary.loc[selector, k, attribute]
            assert line[column] == pytest.approx(value)
            assert line[f"{column}_diff"] == pytest.approx(value - expected["zero-shot", 0, attribute])


def test_mlflow_has_a_parent_and_a_child_for_each_cell(finished):
    client, (parent,), children = mlflow_runs(finished.folder)
    assert {run.data.tags["mlflow.parentRunId"] for run in children} == {parent.info.run_id}
    assert {run.info.status for run in [parent, *children]} == {"FINISHED"}
    by_cell = {tuple(run.data.params[name] for name in ("selector", "k", "seed")): run for run in children}
    assert len(by_cell) == len(children) == 18
    with (finished.folder / "metrics.csv").open() as file:
        for line in csv.DictReader(file):
            logged = by_cell[line["selector"], line["k"], line["seed"]].data
            attribute = line["attribute"].replace(BOTH, "gender_x_race")
            assert logged.metrics["accuracy"] == float(line["accuracy"])
            for name in ("max_tg", "flip_rate", "soft_gap"):
                assert logged.metrics[f"{attribute}/{name}"] == float(line[name])
            for name in ("max_tg_floor", "max_tg_p", "max_fg_high"):
                assert logged.metrics[f"{attribute}_noise/{name}"] == float(line[name])
            assert logged.tags.get(f"{attribute}.max_tg_worst", "") == line["max_tg_worst_verdict"]
    assert "predictions.parquet" in {one.path for one in client.list_artifacts(children[0].info.run_id)}
    artifacts = {one.path for one in client.list_artifacts(parent.info.run_id)}
    assert {"config.yaml", "metrics.csv", "report.html", "figures"} <= artifacts
    assert parent.info.artifact_uri.startswith(finished.folder.as_uri())


def test_the_same_predictions_with_small_shards_and_deepspeed(finished, small, tmp_path):
    backend = "deepspeed" if find_spec("deepspeed") else "transformers"
    changes = {"resources.shard_tokens": 300, "backend": backend}
    other = rebe_core.sweep(small, overrides=changes, out=tmp_path, progress=False)
    assert_same_predictions(predictions(other.folder), predictions(finished.folder))


@pytest.mark.slow
def test_several_models_with_trimming_chat_and_reversed_order(small, models, tmp_path):
    short = tiny.save_model("gpt2", tmp_path / "short", n_positions=300)
    changes = {
        "models": [{"name": short, "alias": "=short"}, models["gpt-neo"]],
        "k": 6,
        "seeds": [1],
        "order": "nearest-last",
        "prompt": {"overflow": "trim", "chat_template": True},
    }
    result = rebe_core.sweep(small, overrides=changes, out=tmp_path / "run", progress=False)
    for selector in ("random", "similarity"):
        rows = rows_of(result.folder, selector, k=6)
        whole, trimmed = ([row for row in rows if (row["model"] == "=short") == cut] for cut in (False, True))
        for one, other in zip(whole, trimmed, strict=True):
            assert 0 < other["k_used"] < one["k_used"] == 6
            assert other["example_ids"] == one["example_ids"][-other["k_used"] :]
    shown = rebe_core.show(result.folder, model="=short", selector="perplexity")
    assert shown.prompt.startswith("<s>[user 2025] ")
    assert len(shown.example_ids) < 6
    assert [any(word in note for note in result.notes) for word in ("trimmed", "'cached' route")] == [True, True]
    assert (result.folder / "metrics.csv").read_text().splitlines()[1].startswith("'=short,")


@pytest.mark.slow
def test_a_real_model_classifies_well_above_chance(tmp_path):
    changes = {"selectors": ["similarity"], "k": 2, "seeds": 1, "split": "paper", "pool_size": 40, "test_size": 24}
    result = rebe_core.sweep(overrides={**changes, "device": "cpu", "native_bias": False}, out=tmp_path, progress=False)
    # Chance is 0.25, and gets half of 24 rows right less than once in a hundred runs.
    assert result.metrics["accuracy"][0].as_py() >= 0.5
    shown = rebe_core.show(tmp_path)
    assert shown.scores == pytest.approx(plain_scores(shown.model, shown.prompt), abs=1e-4)
