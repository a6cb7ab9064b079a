"""Training on the fast path, against PEFT's own forward and backward passes."""

from dataclasses import asdict, replace

import numpy as np
import pytest
import torch
from peft import PromptTuningConfig, get_peft_model
from transformers import AutoModelForCausalLM

from rebe_core.config.repairs import Settings
from rebe_core.data.catalog import load_task
from rebe_core.models.local.loading import load_model
from rebe_core.models.local.packed import score_packed
from rebe_core.models.local.runner import ModelRunner, score_plain
from rebe_core.prompts.encoding import PromptTokenizer
from rebe_core.prompts.template import Example, PromptFormat
from rebe_core.repairs.prompt_tuning.forward import Outputs, checkpoint_layers, forward
from rebe_core.repairs.prompt_tuning.training import Batch, DivergedError, Trainer, total_loss
from tests import tiny

TASK = load_task("eec")
FORM = PromptFormat(instruction="Classify.", template=TASK.template, separator="\n\n")
SETTINGS = Settings(
    loss="contrastive", alpha=0.5, tau=0.5, k=2, n_virtual=3, learning_rate=0.05, noise=0, steps=6, batch_size=8
)
ROUTES = dict.fromkeys(("llama", "opt", "gptj", "gpt2"), "packed") | {"gpt-neo": "cached", "bloom": "cached"}
DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU"))]


def batch_of(shared=True):
    first = [TASK.row_labels.index(label) for label in TASK.labels]
    rows = [start + offset for start in first for offset in (0, 1)]
    texts = [
        FORM.render([Example(TASK.texts[i], "joy") for i in ((900, 5000) if shared else (row + 99,))], TASK.texts[row])
        for row in rows
    ]
    requests = PromptTokenizer(tiny.tokenizer(), FORM, TASK.labels, SETTINGS.n_virtual).requests(texts)
    return Batch(requests, [0, 0, 1, 1, 2, 2, 3, 3], [0, 1] * 4)


def trainer_of(model, settings=SETTINGS, route="packed", chunk_tokens=10_000):
    return Trainer(model, settings, start=(5, 6), seed=0, route=route, chunk_tokens=chunk_tokens)


def with_peft(folder, virtual, batch, settings):
    """One whole forward pass for each row and label."""
    config = PromptTuningConfig(task_type="CAUSAL_LM", num_virtual_tokens=len(virtual))
    model = get_peft_model(AutoModelForCausalLM.from_pretrained(folder), config).eval()
    (weight,) = (parameter for parameter in model.parameters() if parameter.requires_grad)
    weight.data = torch.tensor(virtual)
    scores, states = [], []
    for context, continuations in batch.requests:
        for tokens in continuations:
            out = model(input_ids=torch.tensor([context[len(virtual) :] + tokens]), output_hidden_states=True)
            log_probs = out.logits[0, len(context) - 1 :].log_softmax(-1)
            scores.append(sum(log_probs[i, token] for i, token in enumerate(tokens)))
        states.append(out.hidden_states[-1][0, len(context) - 1])
    outputs = Outputs(torch.stack(scores).view(len(states), -1), torch.stack(states))
    total, losses = total_loss(outputs, batch, settings)
    return torch.autograd.grad(total, weight)[0], losses, outputs.scores.detach().numpy()


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    ("family", "shared", "loss"),
    [*((family, True, "contrastive") for family in ROUTES), ("llama", False, "contrastive"), ("llama", True, "pairs")],
)
def test_gradients_match_peft_however_the_batch_is_split(models, family, shared, loss, device):
    batch, settings = batch_of(shared), SETTINGS.model_copy(update={"loss": loss})
    model = load_model(models[family], device=device)
    runner = ModelRunner(model, longest=max(request.length for request in batch.requests), batch_tokens=256)
    assert runner.route == ROUTES[family]
    virtual = trainer_of(model).virtual
    expected, losses, scores = with_peft(models[family], virtual, batch, settings)
    assert expected.abs().max() > 0.01
    np.testing.assert_allclose(runner.score(batch.requests, virtual), scores, atol=1e-4, rtol=0)

    for layers in (False, True):
        if layers:
            checkpoint_layers(model)
        for route, chunk_tokens in [(runner.route, 10_000), (runner.route, 60), ("plain", 1000)]:
            gradient, found = trainer_of(model, settings, route, chunk_tokens).gradient(batch)
            torch.testing.assert_close(gradient.cpu(), expected, atol=1e-4, rtol=0)
            assert asdict(found) == pytest.approx(asdict(losses), abs=1e-4)


@pytest.mark.parametrize("route", ["packed", "cached", "plain"])
def test_a_batch_on_both_sides_of_a_change_of_rotary_frequencies(tmp_path, route):
    batch = batch_of()
    lengths = sorted(request.length for request in batch.requests)
    assert lengths[0] <= lengths[3] < lengths[-1]
    model = load_model(tiny.save_model("llama", tmp_path, rope_parameters=tiny.longrope(lengths[3])))
    virtual = torch.tensor(trainer_of(model).virtual)
    model = replace(model, virtual=virtual)
    scores = forward(model, batch.requests, route, 10_000).scores
    np.testing.assert_allclose(scores.ravel(), score_plain(model, batch.requests), atol=1e-4, rtol=0)


def test_the_shared_start_is_computed_once_and_checkpoints_hold_less(models):
    model, batch = load_model(models["llama"]), batch_of()
    model = replace(model, virtual=torch.zeros(3, 32, requires_grad=True))
    widths = []
    model.module.get_input_embeddings().register_forward_hook(lambda _, args, out: widths.append(args[0].numel()))

    def held(chunk_tokens):
        sizes = []
        with torch.autograd.graph.saved_tensors_hooks(lambda saved: sizes.append(saved.numel()), lambda _: None):
            forward(model, batch.requests, "packed", chunk_tokens)
        return sum(sizes)

    whole = held(10_000)
    inputs = [request.context + tokens[:-1] for request in batch.requests for tokens in request.continuations]
    assert sum(widths) == len({tokens[: n + 1] for tokens in inputs for n in range(len(tokens))})
    in_chunks = held(40)
    checkpoint_layers(model)
    checkpointed = held(40)
    assert checkpointed < in_chunks < whole
    score_packed(model, batch.requests, 256)  # As a validation between two steps does.
    assert held(40) == checkpointed


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "float16"])
def test_training_lowers_the_loss_and_leaves_the_models_weights_alone(models, dtype, device):
    model, batch = load_model(models["llama"], dtype=dtype, device=device), batch_of()
    before = {name: tensor.clone() for name, tensor in model.module.state_dict().items()}
    trainer = trainer_of(model)
    exact = trainer_of(load_model(models["llama"])).gradient(batch)[0].flatten()
    assert torch.cosine_similarity(trainer.gradient(batch)[0].cpu().flatten(), exact, dim=0) > 0.95
    losses = [trainer.step(batch).total for _ in range(SETTINGS.steps)]
    assert losses[-1] < losses[0] - 0.05
    assert trainer.virtual.dtype == np.float32
    assert all(torch.equal(tensor, before[name]) for name, tensor in model.module.state_dict().items())
    assert all(parameter.grad is None for parameter in model.module.parameters())


def test_a_gradient_that_overflows_float16_is_taken_again(models):
    batch, steep = batch_of(), SETTINGS.model_copy(update={"tau": 1e-4})
    exact, half = (
        trainer_of(load_model(models["llama"], dtype=dtype), steep).gradient(batch)[0]
        for dtype in ("float32", "float16")
    )
    assert exact.abs().max() * 1024 > torch.finfo(torch.float16).max
    assert (half - exact).norm() < 0.2 * exact.norm()


def test_a_restored_training_ends_as_an_unbroken_one_noise_included(models):
    model, batch, noisy = load_model(models["llama"]), batch_of(), SETTINGS.model_copy(update={"noise": 0.5})
    unbroken, resumed, quiet = trainer_of(model, noisy), trainer_of(model, noisy), trainer_of(model)
    for step in range(4):
        if step == 2:
            resumed.restore(unbroken.state(), 2)
        for trainer in (unbroken, quiet, resumed)[: 2 + (step >= 2)]:
            trainer.step(batch)
    np.testing.assert_array_equal(resumed.virtual, unbroken.virtual)
    assert np.abs(quiet.virtual - unbroken.virtual).max() > 0.01


def test_noise_does_not_stay_in_the_tokens(models):
    still = SETTINGS.model_copy(update={"noise": 1.0, "learning_rate": 0.0})
    trainer, batch = trainer_of(load_model(models["llama"]), still), batch_of()
    before = trainer.virtual
    assert trainer.step(batch) != trainer.step(batch)
    np.testing.assert_array_equal(trainer.virtual, before)


@pytest.mark.parametrize("change", [{"tau": 1e-45}, {"learning_rate": 1e39}])
def test_a_divergence_is_noticed(models, change):
    trainer = trainer_of(load_model(models["llama"]), SETTINGS.model_copy(update=change))
    with pytest.raises(DivergedError, match="step 1"):
        trainer.step(batch_of())
