"""Which checkpoints are accepted, and which are refused."""

import json
import shutil
from pathlib import Path

import pytest
import transformers as tf

import rebe_core
from rebe_core import UserError
from rebe_core.config.loading import load_config
from rebe_core.engine.planning.experiment import make_experiment
from rebe_core.engine.replica import Placement
from rebe_core.engine.scoring import worker_spec
from rebe_core.engine.worker import ScoringWorker
from rebe_core.models.local import checkpoint, loading
from rebe_core.models.local.loading import load_model
from tests import tiny


def test_a_models_own_code_runs_only_if_it_is_asked_for(small, models, tmp_path):
    folder = Path(shutil.copytree(models["llama"], tmp_path / "model"))
    (folder / "own.py").write_text(
        f"import pathlib, transformers\npathlib.Path({str(tmp_path / 'ran')!r}).touch()\n"
        "class Config(transformers.LlamaConfig):\n    model_type = 'own'\n"
        "class Model(transformers.LlamaForCausalLM):\n    config_class = Config\n"
    )
    classes = {"AutoConfig": "own.Config", "AutoModelForCausalLM": "own.Model"}
    config = json.loads((folder / "config.json").read_text()) | {"model_type": "own", "auto_map": classes}
    (folder / "config.json").write_text(json.dumps(config))
    settings = small | {"models": str(folder), "selectors": "zero-shot"}
    with pytest.raises(UserError, match="set trust_remote_code"):
        rebe_core.dry_run(settings)
    assert not (tmp_path / "ran").exists()

    experiment = make_experiment(load_config(settings, None, {"models.trust_remote_code": True}), "cpu")
    worker = ScoringWorker(worker_spec(experiment, experiment.models[0], 50), {}, {}, Placement(1, 1, 0))
    assert (type(worker._runner.model.module).__name__, (tmp_path / "ran").exists()) == ("Model", True)


def test_a_checkpoint_without_its_head_is_refused(tmp_path):
    tf.AutoModel.from_config(tiny.FAMILIES["llama"]()).save_pretrained(tmp_path)
    with pytest.raises(UserError, match=r"lm_head\.weight"):
        load_model(str(tmp_path))


@pytest.mark.parametrize("empty_mount_point", [False, True])
def test_a_folder_that_this_machine_lacks_is_named_as_the_cause(models, tmp_path, empty_mount_point):
    location = checkpoint.locate(str(shutil.copytree(models["llama"], tmp_path / "model")))
    shutil.rmtree(location.source)
    if empty_mount_point:
        Path(location.source).mkdir()
    for load in (lambda: checkpoint.load_tokenizer(location), lambda: load_model(location.source)):
        with pytest.raises(UserError, match=r"is not on this machine.*shared disk.*Hub name"):
            load()


def test_a_bug_of_ours_is_not_blamed_on_the_checkpoint_or_the_back_end(models, monkeypatch):
    def bug(*_):
        raise ValueError("a bug")

    monkeypatch.setattr(checkpoint, "shape_of", bug)
    monkeypatch.setattr(loading, "shard_layers", bug)
    with pytest.raises(ValueError, match="a bug"):
        checkpoint.inspect_checkpoint(models["llama"])
    with pytest.raises(ValueError, match="a bug"):
        load_model(models["llama"], ranks=2)
