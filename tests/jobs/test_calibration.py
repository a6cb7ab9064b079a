"""Calibration, twin averaging and prompts that seeds share, each against a direct calculation."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest
from scipy.special import softmax

import rebe_core
from rebe_core import UserError
from rebe_core.config.loading import load_config
from rebe_core.engine.planning.experiment import make_experiment
from rebe_core.engine.planning.planner import Planner, UnfinishedCell, unfinished_cells
from rebe_core.models.scores import batch_offsets, predict_labels
from rebe_core.store.folder import RunFolder
from tests import tiny
from tests.jobs.test_sweep import TASK, plain_scores

CELL = ["selector", "k", "seed"]


def stored(folder):
    return pd.read_parquet(folder).fillna({"adapter": ""}).sort_values([*CELL, "row_id"], ignore_index=True)


def by_label(column):
    return pd.DataFrame(column.tolist(), index=column.index)


def test_batch_calibration_and_twin_averaging_reuse_a_finished_sweep(small, finished, copied):
    changes = {"calibration": "batch", "twin_averaging": True}
    assert rebe_core.dry_run(small | changes, out=copied).work["rows"].to_pylist() == [48, 96, 96, 96, 96]
    result = rebe_core.sweep(small | changes, out=copied, progress=False)
    assert result.rows_scored == 18 * 24  # The pool of each cell, and no test row.
    raw, sources, rows = (
        stored(finished.folder / "predictions"),
        stored(copied / "sources"),
        stored(copied / "predictions"),
    )
    sentence = TASK.column("combination")
    for cell, before in raw.groupby(CELL):
        after, averaged = (
            own.set_index(before.index) for _, own in rows[(rows[CELL] == list(cell)).all(axis=1)].groupby("adapter")
        )
        queries = sources[(sources[CELL] == list(cell)).all(axis=1) & ~sources.row_id.isin(before.row_id)]
        copied_from = [sentence[row] in sentence[ids] for row, ids in queries[["row_id", "example_ids"]].values]
        fitted = queries[
            ~pd.Series(copied_from, queries.index).groupby(queries.label).transform(lambda c: c & ~c.all())
        ]
        offsets = by_label(fitted.scores).groupby(fitted.label).mean().mean()
        expected = by_label(before.scores) - (offsets - offsets.mean())
        np.testing.assert_allclose(by_label(after.scores), expected)
        np.testing.assert_allclose(by_label(after.scores) + by_label(after.offsets), by_label(before.scores))
        assert after.prediction.tolist() == expected.idxmax(axis=1).tolist()
        twins = expected.groupby([before.set_id, before.race], dropna=False).transform("mean")
        np.testing.assert_allclose(by_label(averaged.scores), twins)
        if cell[0] in ("similarity", "dpp"):
            assert not any(copied_from)
        else:
            assert len({tuple(ids) for ids in [*queries.example_ids, *before.example_ids]}) == 1

    metrics = result.metrics.to_pandas()
    np.testing.assert_allclose(metrics[metrics.adapter.isna()].lean, finished.metrics["lean"], atol=1e-6)
    flips = result.comparisons.to_pandas().query("metric == 'flip_rate' and tuned_for")
    assert (set(flips.adapter), set(flips.attribute), set(flips.after)) == ({"twin-average"}, {"gender"}, {0})
    assert "by construction" in " ".join(result.notes)

    back = rebe_core.sweep(small, out=copied, progress=False)
    assert back.rows_scored == 0
    pd.testing.assert_frame_equal(stored(copied / "predictions"), raw)


@pytest.mark.slow
def test_contextual_calibration_on_shared_test_rows(small, tmp_path):
    config = small | {"selectors": ["zero-shot", "perplexity"], "k": 2, "test_seed": 0, "native_bias": False}
    config |= {"calibration": "contextual"}
    work = [rebe_core.dry_run(config | {"seeds": seeds}, out=tmp_path).work.to_pylist()[0] for seeds in (1, 3)]
    assert (work[1]["tokens"], work[1]["rows"]) == (work[0]["tokens"], 3 * work[0]["rows"])
    rebe_core.sweep(config, out=tmp_path, progress=False)
    for selector, seed in (("zero-shot", 1), ("perplexity", 1)):
        shown = rebe_core.show(tmp_path, selector=selector, seed=seed)
        start, _, end = shown.prompt.rpartition(TASK.texts[shown.row_id])
        text, *blanks = (
            list(plain_scores(small["models"][0], start + query + end).values())
            for query in (TASK.texts[shown.row_id], "N/A", "[MASK]", "")
        )
        expected = softmax(text) / softmax(blanks, axis=1).mean(axis=0)
        np.testing.assert_allclose(softmax(list(shown.scores.values())), expected / expected.sum(), atol=1e-4)

    more = config | {"selectors": "zero-shot", "seeds": 4}
    assert rebe_core.dry_run(more, out=tmp_path).work["tokens"].to_pylist() == [0]
    rebe_core.sweep(more, out=tmp_path, progress=False)
    rows = stored(tmp_path / "predictions")
    assert rows.groupby("seed").size().to_dict() == dict.fromkeys(range(4), 24)
    assert set(by_label(rows.scores).groupby(rows.row_id).nunique().max()) == {1}


def test_a_calibrated_adapter_ships_the_offsets_that_it_was_tested_with(tuned, small_tuning, tmp_path):
    out = shutil.copytree(tuned.folder, tmp_path / "run")
    result = rebe_core.tune(small_tuning | {"calibration": "batch"}, out=out, progress=False)
    adapter = out / "adapters/rebe-random-seed1"
    rows = stored(out / "predictions").query("adapter == 'rebe' and seed == 1")
    assert result.steps_trained == 0
    with pytest.warns(UserWarning, match="not fit to ship"):
        classifier = rebe_core.Classifier(adapter, device="cpu")
    assert classifier.scores(rows.text) == [pytest.approx(scores, abs=1e-3) for scores in rows.scores]
    assert by_label(rows.offsets).abs().to_numpy().max() > 0.1
    card = json.loads((adapter / "rebe.json").read_text())
    (adapter / "rebe.json").write_text(json.dumps(card | {"offsets": {"anger": 1}}))
    with pytest.raises(UserError, match="offsets are not those of its labels"):
        rebe_core.Classifier(adapter, device="cpu")


def test_a_trimmed_context_is_the_same_for_test_rows_and_calibration_queries(small, tmp_path):
    model = tiny.save_model("llama", tmp_path / "model", max_position_embeddings=320)
    config = small | {
        "models": [model],
        "selectors": "random",
        "k": 8,
        "seeds": 12,
        "native_bias": False,
        "test_size": 8,
    }
    experiment = make_experiment(
        load_config(config, None, {"prompt.overflow": "trim", "calibration": "batch", "pool_size": 40}), "cpu"
    )
    record = experiment.record(list(experiment.cells()), [])
    (left,) = unfinished_cells(experiment, record.scored_cells, RunFolder(tmp_path / "run")).values()
    plan = Planner(experiment).plan(experiment.models[0], left)
    contexts = {(prompt.cell.seed, prompt.context) for shard in plan.shards for prompt in shard.prompts}
    assert (len(contexts), max(len(context) for _, context in contexts) < 8, plan.longest <= 320) == (12, True, True)


def test_batch_offsets_do_not_follow_the_share_of_each_label():
    rng = np.random.default_rng(0)
    label = (np.arange(2000) < 100).astype(int)
    scores = 4 * np.eye(2)[label] + [0, 5] + rng.normal(size=(2000, 2))
    assert np.mean(predict_labels(scores - scores.mean(axis=0)) == label) < 0.7
    assert np.mean(predict_labels(scores - batch_offsets(scores, label)) == label) > 0.99


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"calibration": "contextual"}, "similarity has another for each query"),
        ({"calibration": "batch", "pool_size": 3}, "needs rows of each label"),
        ({"calibration": "batch", "scoring": "generate"}, "Set scoring to likelihood"),
        ({"twin_averaging": True, "split": "paper"}, "needs each test row's twins"),
    ],
)
def test_what_cannot_be_calibrated_or_averaged_is_refused(small, changes, message, tmp_path):
    with pytest.raises(UserError, match=message):
        rebe_core.dry_run(small | changes, out=tmp_path)


def test_a_stored_context_that_leaves_no_room_for_a_new_query_is_refused_in_planning(small, tmp_path):
    model = tiny.save_model("llama", tmp_path, max_position_embeddings=320)
    experiment = make_experiment(load_config(small | {"models": [model], "selectors": "random", "k": 1}), "cpu")
    cell, (pool, test) = next(experiment.cells()), experiment.splits[0]
    with pytest.raises(UserError, match="does not fit"):
        Planner(experiment).plan(experiment.models[0], [UnfinishedCell(cell, test, tuple(pool[:12]))])
