"""Two real DeepSpeed ranks on CPUs, against one process."""

import sys
from contextlib import closing
from functools import partial

import numpy as np
import pytest
import ray
import torch
import transformers as tf

import rebe_core
from rebe_core.engine.on_ray.gang import Gang
from rebe_core.engine.replica import Placement
from rebe_core.fileio.spool import pack
from rebe_core.models.local.checkpoint import inspect_checkpoint
from rebe_core.models.local.loading import LanguageModel
from rebe_core.models.local.runner import score_plain
from rebe_core.prompts.request import Request
from rebe_core.store.classifiers import load_classifier
from rebe_core.store.trials import TrialStore
from tests import loaders, tiny
from tests.models.test_families import ROWS
from tests.models.test_routes import few_shot_requests
from tests.repairs.test_training import SETTINGS, batch_of
from tests.stored import assert_nothing_is_held, assert_same_predictions, predictions

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="DeepSpeed is installed on Linux only")


def saved(family, folder, dtype=torch.float32, **changes):
    """With biases that are not 0, which a wrong split would add twice."""
    model = tiny.build_model(family, **changes)
    for name, tensor in model.named_parameters():
        if name.endswith("bias"):
            torch.nn.init.normal_(tensor, std=0.2)
    model.to(dtype).save_pretrained(folder, max_shard_size="40KB")
    tiny.tokenizer().save_pretrained(folder)
    return str(folder)


class TestRanks:
    @pytest.fixture(scope="class")
    @classmethod
    def both(cls, shared_ray):
        gang = Gang(pack(loaders.measurer), Placement(1, 1, 0, ranks=2))

        def measure(folder, dtype, requests):
            request = (folder, dtype, requests, batch_of(), SETTINGS)
            answer = gang.handle(request)
            assert not isinstance(answer, Exception), answer
            return answer, loaders.measure(*request)

        yield measure
        gang.close()

    @pytest.mark.parametrize("family", [row.family for row in ROWS if row.gang])
    def test_scores_and_gradients_are_those_of_one_process(self, both, family, tmp_path):
        changes = {"sliding_window": None} if "mistral" in family else {}  # Else no label sees the virtual tokens.
        split, whole = both(saved(family, tmp_path, **changes), "float32", few_shot_requests())
        assert split["route"] == whole["route"] != "plain"
        assert np.abs(whole["gradient"]).max() > 0.01
        for name in ["scores", "tuned", "gradient", *whole.keys() & {"activations", "slopes", "repaired"}]:
            np.testing.assert_allclose(split[name], whole[name], atol=1e-4, rtol=0, err_msg=name)
        shape = inspect_checkpoint(str(tmp_path)).shape
        assert split["held"] == pytest.approx(shape.parameters - shape.split_parameters / 2, abs=400)
        assert whole["held"] - split["held"] > 7000
        assert split["fast_collectives"] == 0

    @pytest.mark.parametrize("family", ["llama", "phi3"])
    def test_a_lora_on_a_16_bit_base_is_merged_as_in_one_process(self, both, family, tmp_path):
        base = saved(family, tmp_path / "base", torch.bfloat16)
        tuned = tiny.save_lora(base, tmp_path / "lora", tiny.VOCABULARY + 3, modules_to_save=["lm_head", "norm"])
        split, whole = both(str(tmp_path / "lora"), "float32", few_shot_requests())
        expected = score_plain(LanguageModel(tuned, tuned.get_base_model()), few_shot_requests())
        np.testing.assert_allclose(split["scores"].ravel(), expected, atol=1e-4, rtol=0)
        np.testing.assert_allclose(split["gradient"], whole["gradient"], atol=1e-4, rtol=0)
        assert whole["held"] - split["held"] > 8000

    @pytest.mark.parametrize("family", ["llama", "phi3"])
    def test_a_16_bit_checkpoint_with_an_odd_width_in_float32(self, both, family, tmp_path):
        folder = saved(family, tmp_path, torch.bfloat16, intermediate_size=67, tie_word_embeddings=True)
        split, whole = both(folder, "float32", few_shot_requests())
        for name in ("scores", "activations", "repaired"):
            np.testing.assert_allclose(split[name], whole[name], atol=1e-4, rtol=0, err_msg=name)

    @pytest.mark.parametrize("family", ["llama", "mistral3"])
    def test_a_config_that_is_wrong_about_the_dtype_rounds_nothing(self, both, family, tmp_path):
        config = tf.AutoConfig.from_pretrained(saved(family, tmp_path))
        config.dtype = config.get_text_config().dtype = "bfloat16"
        config.save_pretrained(tmp_path)
        split, whole = both(str(tmp_path), "float32", few_shot_requests())
        np.testing.assert_allclose(split["scores"], whole["scores"], atol=1e-4, rtol=0)

    def test_experts_in_bfloat16(self, both, tmp_path):
        split, whole = both(saved("qwen2_moe", tmp_path, torch.bfloat16), "bfloat16", few_shot_requests())
        assert split["route"] == "packed"
        assert np.abs(split["scores"] - whole["scores"]).mean() < 0.05

    def test_bfloat16_keeps_the_rotary_frequencies_at_1000_tokens(self, both, tmp_path):
        """With them rounded, as DeepSpeed's inference engine leaves them, the error is several times this bound."""
        rng = np.random.default_rng(0)
        context = tuple(rng.integers(tiny.VOCABULARY, size=1000).tolist())
        requests = [Request(context[:n], ((5,), (6,), (7,))) for n in range(960, 1001)]
        folder = saved("llama", tmp_path, head_dim=32, num_hidden_layers=1, initializer_range=0.4)
        split, whole = both(folder, "bfloat16", requests)
        assert [one.dtype for one in split["frequencies"]] == [torch.float32]

        model = loaders.load_model(folder, dtype="bfloat16")
        model.module.to(torch.bfloat16)
        rounded = loaders.ModelRunner(model, longest=1000, batch_tokens=48).score(requests)
        ours, theirs = (np.abs(scores - whole["scores"]).mean() for scores in (split["scores"], rounded))
        assert ours < 0.05 < theirs / 2


@pytest.mark.slow
def test_no_rank_starts_work_before_the_last_has_loaded(shared_ray, models, tmp_path):
    """Else its watchdog would take the wait for a stall."""
    load = partial(loaders.one_rank_late, models["llama"], tmp_path / "mark")
    with closing(Gang(pack(load), Placement(1, 1, 0, ranks=2))) as gang:
        assert gang.handle(None) is True


@pytest.mark.slow
def test_a_leaders_new_ranks_load_only_when_its_old_ones_have_exited(shared_ray):
    """Else the new weights would not fit a GPU beside the old."""
    leader = ray.remote(loaders.SlowlyReplacedGang).options(num_cpus=0).remote()
    assert ray.get(leader.old_rank_is_alive_at_the_new_load.remote()) is False
    ray.kill(leader)


@pytest.mark.slow
def test_a_repair_through_a_gang_gives_the_lora_of_one_process(shared_ray, repaired, planted, tmp_path):
    result = rebe_core.repair(planted, overrides={"models.tensor_parallel": 2}, out=tmp_path, progress=False)
    ours, theirs = (load_classifier(run.prompt).lora_weights for run in (result, repaired))
    update = theirs.b @ theirs.a
    np.testing.assert_allclose(ours.b @ ours.a, update, atol=1e-3 * np.abs(update).max())
    assert_same_predictions(predictions(tmp_path), predictions(repaired.folder), atol=1e-3)


@pytest.mark.slow
def test_a_tuning_through_a_gang_gives_the_adapters_and_predictions_of_one_process(
    shared_ray, tuned, small_tuning, tmp_path
):
    chosen = tuned.trials.to_pandas().query("chosen").iloc[0]
    search = small_tuning["search"] | {"n_virtual": int(chosen.n_virtual), "learning_rate": 0.1, "halvings": 0}
    changes = {"models.tensor_parallel": 2, "search": search, "k": int(chosen.k), "seeds": 1, "vary.order_seed": None}
    result = rebe_core.tune(small_tuning, overrides=changes, out=tmp_path, progress=False)
    assert_nothing_is_held()

    def losses(folder):
        trials = (TrialStore(file.parent).trial(file.stem) for file in folder.glob("tuning/*.safetensors"))
        return {one.settings: [step.total for step in one.losses] for one in trials if one.seed == 0}

    expected, found = losses(tuned.folder), losses(result.folder)
    assert len(found) == 2
    for settings, curve in found.items():
        np.testing.assert_allclose(curve, expected[settings], atol=1e-3)
    same = [row for row in predictions(tuned.folder) if row["seed"] == 0 and "order" not in (row["adapter"] or "")]
    assert_same_predictions(predictions(result.folder), same, atol=1e-2)


@pytest.mark.parametrize(
    ("family", "changes", "message"),
    [
        ("llama", {"models.tensor_parallel": 4}, "2 for keys and values. Choose from: 1, 2"),
        ("gpt2", {"models.tensor_parallel": 2}, "family is gpt2"),
        ("llama", {"models.tensor_parallel": 0}, "positive whole number or 'auto'"),
        ("llama", {"models.tensor_parallel": 2, "backend": "transformers"}, "needs DeepSpeed"),
    ],
)
def test_a_split_that_cannot_be(small, models, family, changes, message):
    with pytest.raises(rebe_core.UserError, match=message):
        rebe_core.dry_run(small | {"models": models[family]}, overrides=changes)
