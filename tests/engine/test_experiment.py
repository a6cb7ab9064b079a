"""From a config to each model's prompt and texts, and what a stored config means when it is used again."""

import shutil
from pathlib import Path

import pytest
import yaml
from transformers import AutoTokenizer

import rebe_core
from rebe_core import UserError
from rebe_core.classifiers import selectors
from rebe_core.config.loading import load_config, load_tune_config
from rebe_core.engine.planning.experiment import make_experiment
from rebe_core.engine.planning.resolved_model import check_same_setup
from rebe_core.store.folder import RunFolder
from tests.tables import save, tickets

RELEASED = yaml.safe_load((Path(__file__).parents[1] / "formats/1/config.yaml").read_text())
TICKETS = {"text": "body", "label": "verdict", "groups": "region"}


@pytest.fixture
def task(tmp_path):
    return TICKETS | {"path": save(tmp_path / "tickets.csv", tickets())}


def experiment(config, device="cpu", **changes):
    return make_experiment(load_config(config, None, changes), device)


def prompt(config, **changes):
    return experiment(config, **changes).models[0].record.prompt


def test_a_stored_config_gives_another_task_its_own_prompt(small, task):
    assert prompt(experiment(small).resolved_config().model_dump(), task=task) == prompt(small, task=task)


@pytest.mark.parametrize(
    "instruction", ["Give each text one of these labels: refund or other.", RELEASED["prompt"]["instruction"]]
)
def test_an_instruction_that_resembles_a_default_is_used_as_written(small, task, instruction):
    own = {"instruction": instruction, "template": "Text: {text}\nLabel: {label}"}
    found = prompt(small, task=task, prompt=own)
    assert (found.instruction, found.template) == (own["instruction"], own["template"])


def test_the_prompts_instruction_stands_above_the_tasks_even_if_they_were_equal(small, task):
    both = small | {"task": task | {"instruction": "Mine."}, "prompt": {"instruction": "Mine."}}
    assert prompt(both, **{"task.instruction": "Other."}).instruction == "Mine."


def test_another_model_changes_neither_texts_nor_keys(small, models, task, tmp_path):
    other = shutil.copytree(models["llama"], tmp_path / "other")
    tokenizer = AutoTokenizer.from_pretrained(other)
    tokenizer.add_special_tokens({"additional_special_tokens": ["thanks"]})
    tokenizer.save_pretrained(other)
    alone, both = (experiment(small, task=task, models=[models["llama"], *more]) for more in ([], [str(other)]))
    assert {cell.key for cell in alone.cells()} < {cell.key for cell in both.cells()}
    assert [model.task.texts[0].split()[-1] for model in both.models] == ["thanks", "hanks"]


def test_auto_must_mean_what_it_meant_for_the_stored_work(small):
    auto = small | {"device": "auto"}
    stored = {model.title: model.record for model in experiment(auto, "cuda", backend="transformers").models}
    for device, message in [
        ("cpu", "'device: auto' gives cpu"),
        ("cuda", "'backend: auto' gives cuda, float16 and deep"),
    ]:
        here = experiment(auto, device)
        with pytest.raises(UserError, match=f"on cuda in float16 with transformers. Here {message}"):
            check_same_setup(here.config, here.models, stored)
    asked = experiment(small)
    check_same_setup(asked.config, asked.models, stored)


def test_an_unfinished_tuning_remembers_its_device(small_tuning, tmp_path):
    auto = small_tuning | {"device": "auto"}
    on_gpu, folder = make_experiment(load_tune_config(auto), "cuda"), RunFolder(tmp_path)
    folder.begin_search(on_gpu.resolved_config(), {model.title: model.record for model in on_gpu.models})
    assert folder.stored_models() == {}  # There is nothing to lose yet.
    (tmp_path / "tuning/0.safetensors").touch()
    assert [model.device for model in folder.stored_models().values()] == ["cuda"]


def test_a_new_selector_needs_only_its_entry(small, monkeypatch):
    last = selectors.Selector(lambda pool, k: pool.rows[-k:].tolist())
    monkeypatch.setitem(selectors.SELECTORS, "last", last)
    assert rebe_core.dry_run(small, overrides={"selectors": "last"}).work["rows"].to_pylist() == [96]
    made = experiment(small, selectors="last")
    assert made.select("last", 2, 0).shared == made.splits[0].pool[-2:].tolist()
