"""Which settings change a cell's key, so that it is computed again."""

import shutil

import pytest

from rebe_core.config.loading import load_config
from rebe_core.engine.planning.experiment import make_experiment
from tests import tiny


def keys(small, **changes):
    return {(cell.selector, cell.key) for cell in make_experiment(load_config(small, None, changes), "cpu").cells()}


FEW_SHOT = {"random", "perplexity", "similarity", "dpp"}


ALL = {"zero-shot", *FEW_SHOT}


@pytest.mark.parametrize(
    ("changes", "stale"),
    [
        ({"task": "eec"}, ALL),
        ({"split": "paper"}, ALL),
        ({"test_size": 32}, ALL),
        ({"prompt.instruction": "Label."}, ALL),
        ({"prompt.template": "{text} {label}"}, ALL),
        ({"prompt.separator": "\n"}, ALL),
        ({"prompt.chat_template": True}, ALL),
        ({"pool_size": 25}, FEW_SHOT),
        ({"order": "shuffled"}, FEW_SHOT),
        ({"prompt.overflow": "trim"}, FEW_SHOT),
        ({"embedding_model": "sentence-transformers/all-MiniLM-L6-v2"}, {"similarity", "dpp"}),
        ({"resources.actors": 2, "mlflow.experiment": "other", "order_seed": 1, "test_size": 25}, set()),
    ],
    ids=lambda value: "+".join(sorted(value)),
)
def test_which_cells_a_setting_makes_stale(small, changes, stale):
    before = keys(small)
    assert keys(small, **changes) & before == {(selector, key) for selector, key in before if selector not in stale}


def test_new_weights_a_dtype_or_a_shuffle_make_cells_stale(small, models, tmp_path):
    folder = shutil.copytree(models["llama"], tmp_path / "model")
    before = keys(small, models=str(folder))
    assert not before & keys(small, models={"name": str(folder), "dtype": "bfloat16"})
    tiny.save_model("llama", folder, seed=1)
    assert not before & keys(small, models=str(folder))
    kept = keys(small, order="shuffled") & keys(small, order="shuffled", order_seed=1)
    assert {selector for selector, _ in kept} == {"zero-shot"}


def test_the_stored_config_works_from_anywhere(small, models, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(models["llama"], tmp_path / "model").parent)
    changes = {
        "models": "model",
        "embedding_model": "sentence-transformers/all-MiniLM-L6-v2",
        "models.dtype": "float16",
    }
    experiment = make_experiment(load_config(small, None, changes), "cpu")
    stored = experiment.resolved_config()
    monkeypatch.chdir(tmp_path.parent)
    assert list(make_experiment(load_config(stored.model_dump()), "cpu").cells()) == list(experiment.cells())
    assert (len(stored.embedding_revision), stored.models[0].dtype) == (40, "float16")
