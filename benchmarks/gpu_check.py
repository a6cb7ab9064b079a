"""Check scoring, generation and training on this machine's GPU against plain forward passes, and measure their speed.

It needs only torch, transformers and PEFT, and downloads nothing: the models have published shapes, fewer layers and
random weights. Without a GPU it runs at a small size. The exit code is 1 if any check fails.

Every result is compared with the oracle's in float32, on the same weights. The unit of tolerance is the oracle's own
largest error in bfloat16, so it follows the model, the input and the hardware.
"""

import argparse
import gc
import math
import platform
import resource
import sys
import time
import traceback
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
import peft
import torch
import transformers
from numpy.typing import NDArray
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from rebe_core.debias.forward import Outputs, checkpoint_layers
from rebe_core.debias.training import Batch, Trainer, total_loss
from rebe_core.models.devices import TRAIN_TOKENS, usual_batch_tokens
from rebe_core.models.loading import LanguageModel
from rebe_core.models.shape import shape_of
from rebe_core.prompts.request import Request, Tokens
from rebe_core.scoring.generation import generate
from rebe_core.scoring.reference import score_plain
from rebe_core.scoring.runner import FAST_ROUTES, ModelRunner
from rebe_core.scoring.trie import build_trie, paths

# In bfloat16 a route rounds as often as the oracle, so its error is another draw of the same size. float32 has 16 more
# bits, and is given half of them: that leaves room for long sums, and still catches TF32, which has only 3 more.
TOLERANCES = {torch.bfloat16: 4.0, torch.float32: 2.0**-8}
LABELS = ((5,), (5, 8, 9), (7, 8))  # One token, one that starts with another, and one that stands alone.
TRAINING_ROWS = 6  # Each label in each of two groups.
COLUMNS = "{:<6}{:<10}{:<38}{:>9}{:>11}{:>11}{:>13}{:>10}"


class Architecture(NamedTuple):
    model_type: str
    hidden_size: int
    heads: int
    vocab_size: int
    options: dict[str, Any]
    routes: tuple[str, ...] = ("packed", "cached")  # Those that are exact for it, fastest first.


ARCHITECTURES = {
    # Tree attention, with layers that run in place. Qwen 3 adds QK norm.
    "llama-3-8b": Architecture("llama", 4096, 32, 128256, {"intermediate_size": 14336, "num_key_value_heads": 8}),
    "qwen3-8b": Architecture(
        "qwen3", 4096, 32, 151936, {"intermediate_size": 12288, "num_key_value_heads": 8, "head_dim": 128}
    ),
    # Tree attention in the model's own layers. With OPT's ReLU, rounding across its kink would make the gradient jump.
    "opt-6.7b": Architecture("opt", 4096, 32, 50272, {"ffn_dim": 16384, "activation_function": "gelu"}),
    # One dense mask, under SDPA and under eager attention.
    "gpt2-xl": Architecture("gpt2", 1600, 25, 50257, {}),
    "gpt-j-6b": Architecture("gptj", 4096, 16, 50400, {"rotary_dim": 64}),
    # A sliding window that is shorter than the prompts.
    "gemma-3-1b": Architecture(
        "gemma3_text",
        1152,
        4,
        262144,
        {"intermediate_size": 6912, "num_key_value_heads": 1, "head_dim": 256, "sliding_window": 512},
        routes=("cached",),
    ),
}


class Size(NamedTuple):
    layers: int
    context_tokens: int
    query_tokens: int  # A query has between half of this and this.
    checked_queries: int  # Enough to fill more than one batch, and several blocks of tree attention.
    timed_queries: int
    timed_training_rows: int
    answer_tokens: int
    matmul_size: int


SIZES = {"full": Size(4, 640, 32, 72, 1000, 16, 6, 8192), "small": Size(2, 24, 8, 6, 4, 4, 2, 128)}


@dataclass
class Settings:
    """The contrastive loss beside the accuracy loss reads both outputs of a forward pass: hidden states and scores."""

    loss: str = "contrastive"
    alpha: float = 0.5
    tau: float = 0.5
    n_virtual: int = 10
    learning_rate: float = 0.01
    noise: float = 0.0
    steps: int = 100


SETTINGS = Settings()
PROMPT_START = tuple(range(10, 10 + SETTINGS.n_virtual))  # The tokens whose embeddings are the soft prompt.


class Result(NamedTuple):
    error: float
    tolerance: float
    timed: Callable[[], object] | None = None  # The same kind of work, on `timed_requests`.
    timed_requests: Sequence[Request] = ()
    passes: int = 1  # With frozen weights, a backward pass costs about as much as a forward pass.


def model_config(architecture: Architecture, size: str, layers: int) -> Any:
    """Return the architecture's config, with its own widths at the full size and tiny ones at the small size."""
    options = architecture.options | {
        "hidden_size": architecture.hidden_size,
        "num_attention_heads": architecture.heads,
        "vocab_size": architecture.vocab_size,
    }
    if size == "small":
        small = {"hidden_size": 32, "num_attention_heads": 4, "vocab_size": 128, "intermediate_size": 64}
        small |= {"ffn_dim": 64, "num_key_value_heads": 2, "head_dim": 16, "rotary_dim": 4, "sliding_window": 12}
        options = {key: small.get(key, value) for key, value in options.items()}
    if architecture.model_type == "gemma3_text":
        options["query_pre_attn_scalar"] = options["head_dim"]
        options["layer_types"] = [("sliding_attention", "full_attention")[layer % 2] for layer in range(layers)]
    # Attention logits then have a spread above 1 at any width, so that a wrong mask or position moves the scores.
    std = "init_std" if architecture.model_type == "opt" else "initializer_range"
    options[std] = 1.3 / math.sqrt(options["hidden_size"])
    # With tied embeddings, a random model would only repeat its last token.
    options |= {"num_hidden_layers": layers, "tie_word_embeddings": False, "bos_token_id": 0, "eos_token_id": 1}
    return transformers.AutoConfig.for_model(architecture.model_type, **options)


def random_model(config: Any, dtype: torch.dtype, device: torch.device) -> LanguageModel:
    """Return a frozen model whose weights have the same values in either dtype."""
    torch.manual_seed(0)
    with device:
        module = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.float32)
    for parameter in module.eval().requires_grad_(False).parameters():
        if parameter.ndim == 1:  # New norms and biases are ones and zeros, which a route could leave out unnoticed.
            parameter.add_(0.1 * torch.randn_like(parameter))
        parameter.data = parameter.data.bfloat16().to(dtype)  # As in a loaded model, buffers stay in float32.
    return LanguageModel(module.to(device), module)


def few_shot_requests(size: Size, vocab_size: int, queries: int, seed: int) -> list[Request]:
    """Return queries of several lengths, after a context and after most of that context in turn."""
    generator = np.random.default_rng(seed)

    def draw(count: int) -> Tokens:
        return tuple(generator.integers(2, vocab_size, size=count).tolist())

    context = draw(size.context_tokens)
    contexts = (context, context[: size.context_tokens * 7 // 8])
    lengths = generator.integers(size.query_tokens // 2, size.query_tokens + 1, size=queries)
    return [Request(contexts[row % 2] + draw(length), LABELS) for row, length in enumerate(lengths)]


def after_soft_prompt(requests: Sequence[Request]) -> list[Request]:
    return [Request((*range(-SETTINGS.n_virtual, 0), *context), labels) for context, labels in requests]


def training_batch(requests: Sequence[Request]) -> Batch:
    rows = range(len(requests))
    return Batch(after_soft_prompt(requests), [row // 2 % len(LABELS) for row in rows], [row % 2 for row in rows])


def soft_prompt(model: LanguageModel) -> Tensor:
    """Return the virtual tokens [n_virtual, hidden] that a Trainer begins with."""
    return model.module.get_input_embeddings()(torch.tensor(PROMPT_START, device=model.device)).float()


def peft_outputs(tuned: Any, requests: Sequence[Request]) -> Outputs:
    """Return the scores and hidden states from one whole forward pass of a PEFT model for each request and label."""

    def run(context: Tokens, label: Tokens) -> tuple[Tensor, Tensor]:
        tokens = torch.tensor([context + label[:-1]], device=tuned.device)
        output = tuned(input_ids=tokens, logits_to_keep=len(label), output_hidden_states=True, use_cache=False)
        log_probs = output.logits[0, -len(label) :].float().log_softmax(-1)
        score = torch.stack([log_probs[position, token] for position, token in enumerate(label)]).sum()
        return score, output.hidden_states[-1][0, -len(label)].to(torch.float32, copy=True)

    # Each pass is repeated for its gradient, since the activations of all of them would not fit a GPU.
    run_once = partial(checkpoint, run, use_reentrant=False) if torch.is_grad_enabled() else run
    passes = [run_once(context, label) for context, labels in requests for label in labels]
    scores, states = (torch.stack(part) for part in zip(*passes, strict=True))
    return Outputs(scores.view(len(requests), -1), states[:: len(LABELS)])


def oracle(model: LanguageModel, requests: Sequence[Request]) -> dict[str, NDArray[Any]]:
    """Return the plain route's scores, and PEFT's scores and gradient with a soft prompt."""
    config = peft.PromptTuningConfig(task_type="CAUSAL_LM", num_virtual_tokens=SETTINGS.n_virtual)
    tuned = peft.get_peft_model(model.module, config).eval()
    (weight,) = (parameter for parameter in tuned.parameters() if parameter.requires_grad)
    weight.data = soft_prompt(model)
    with torch.no_grad():
        tuned_scores = peft_outputs(tuned, requests).scores
    rows = requests[:TRAINING_ROWS]
    loss, _ = total_loss(peft_outputs(tuned, rows), training_batch(rows), SETTINGS)
    return {
        "scores": score_plain(model, requests).reshape(len(requests), -1),
        "tuned scores": tuned_scores.cpu().numpy(),
        "gradient": torch.autograd.grad(loss, weight)[0].cpu().numpy(),
    }


class Case:
    """One architecture's inputs, the oracle's results for them, and the checks against those."""

    def __init__(self, architecture: Architecture, size: str, layers: int, device: torch.device) -> None:
        self.routes, self.size, self.device = architecture.routes, SIZES[size], device
        self.config = model_config(architecture, size, layers)
        self.draw = partial(few_shot_requests, self.size, self.config.vocab_size)
        self.requests = self.draw(self.size.checked_queries, seed=0)
        self.batch_tokens = usual_batch_tokens(device.type, architecture.model_type) if size == "full" else 48

    @cached_property
    def oracles(self) -> dict[torch.dtype, dict[str, NDArray[Any]]]:
        return {dtype: oracle(random_model(self.config, dtype, self.device), self.requests) for dtype in TOLERANCES}

    def checks(self, model: LanguageModel) -> Iterator[tuple[str, Callable[[], Result]]]:
        yield f"the probe chooses {self.routes[0]}", partial(self.check_probe, model)
        for route in (*self.routes, "plain"):
            yield f"score, {route}", partial(self.check_scores, model, route, virtual=False)
            yield f"score, {route}, virtual tokens", partial(self.check_scores, model, route, virtual=True)
        yield "generate", partial(self.check_generation, model, use_cache=True, virtual=False)
        yield "generate, virtual tokens", partial(self.check_generation, model, use_cache=True, virtual=True)
        yield "generate, no cache", partial(self.check_generation, model, use_cache=False, virtual=False)
        for route in (*self.routes, "plain"):
            yield f"gradient, {route}", partial(self.check_gradient, model, route, checkpointed=False)
        # This one comes last, since checkpointing cannot be turned off.
        yield "gradient, chunks and checkpointing", partial(self.check_gradient, model, self.routes[0], True)

    def compare(self, quantity: str, found: NDArray[Any], dtype: torch.dtype) -> tuple[float, float]:
        """Return the largest error in `found`, which has the oracle's first rows or all, and its tolerance."""
        expected = self.oracles[torch.float32][quantity][: len(found)]
        return float(np.abs(found - expected).max()), self.tolerance(quantity, dtype)

    def tolerance(self, quantity: str, dtype: torch.dtype) -> float:
        exact, rounded = self.oracles[torch.float32][quantity], self.oracles[torch.bfloat16][quantity]
        return TOLERANCES[dtype] * float(np.abs(rounded - exact).max())

    def check_probe(self, model: LanguageModel) -> Result:
        longest = max(request.length for request in self.requests)
        runner = ModelRunner(model, longest=longest, batch_tokens=self.batch_tokens)
        if runner.route != self.routes[0]:
            raise AssertionError(runner.note or f"It chose {runner.route}.")
        return Result(*self.compare("scores", runner.score(self.requests), model.module.dtype))

    def check_scores(self, model: LanguageModel, route: str, virtual: bool) -> Result:
        score = score_plain if route == "plain" else partial(FAST_ROUTES[route], batch_tokens=self.batch_tokens)
        requests = self.requests[:TRAINING_ROWS] if route == "plain" else self.requests  # It has no batches to fill.
        if virtual:
            scores = score(replace(model, virtual=soft_prompt(model)), after_soft_prompt(requests))
            scores = scores.reshape(len(requests), -1)
            return Result(*self.compare("tuned scores", scores, model.module.dtype))
        error, tolerance = self.compare("scores", score(model, requests).reshape(len(requests), -1), model.module.dtype)
        # The check was the warm-up. These are new requests, so a kernel that is built for each shape shows its cost.
        queries = self.size.timed_queries
        timed = self.draw(math.ceil(queries / 100) if route == "plain" else queries, seed=1)
        return Result(error, tolerance, partial(score, model, timed), timed)

    def check_generation(self, model: LanguageModel, use_cache: bool, virtual: bool) -> Result:
        """Measure how far each generated token's logit is below the best. Rounding may break a near tie either way."""
        room = ((0,) * self.size.answer_tokens,)
        requests = [Request(context, room) for context, _ in self.requests[: 2 * TRAINING_ROWS]]
        if virtual:
            model, requests = replace(model, virtual=soft_prompt(model)), after_soft_prompt(requests)
        answers = generate(model, requests, self.batch_tokens, use_cache=use_cache, complete=lambda _: False)
        if answers is None or any(len(answer) != self.size.answer_tokens for answer in answers):
            raise AssertionError("An answer is cut short, or its logits are not finite.")
        shortfalls = []
        for (context, _), answer in zip(requests, answers, strict=True):
            tokens = torch.tensor([(*context, *answer)], device=model.device)
            with torch.inference_mode():
                logits = model.run(tokens[:, :-1], logits_to_keep=len(answer))[0, -len(answer) :].float()
            shortfalls.append(logits.amax(-1) - logits.gather(1, tokens[0, -len(answer) :, None])[:, 0])
        # Two logits are compared, and each may be off by the tolerance.
        return Result(torch.cat(shortfalls).max().item(), 2 * self.tolerance("scores", model.module.dtype))

    def check_gradient(self, model: LanguageModel, route: str, checkpointed: bool) -> Result:
        if checkpointed:
            checkpoint_layers(model)
        chunk_tokens = 2 * self.size.query_tokens if checkpointed else TRAIN_TOKENS[self.device.type]
        trainer = Trainer(model, SETTINGS, start=PROMPT_START, seed=0, route=route, chunk_tokens=chunk_tokens)
        gradient, _ = trainer.gradient(training_batch(self.requests[:TRAINING_ROWS]))
        error, tolerance = self.compare("gradient", gradient.cpu().numpy(), model.module.dtype)
        if checkpointed:
            return Result(error, tolerance)
        timed = training_batch(self.draw(self.size.timed_training_rows, seed=2))
        return Result(error, tolerance, partial(trainer.gradient, timed), timed.requests, passes=2)


def useful_work(model: LanguageModel, requests: Sequence[Request]) -> tuple[int, float]:
    """Return the distinct tokens of the requests, and the FLOPs of the least forward pass that scores them.

    Where no score is read, that pass needs only the keys and values of the last layer, and no LM head.
    """
    shape, trie = shape_of(model.module), build_trie(paths(requests))
    tables = [layer for layer in model.module.modules() if isinstance(layer, torch.nn.Embedding)]
    weights = shape.parameters - sum(layer.weight.numel() for layer in [*tables, model.module.get_output_embeddings()])
    layer = 2 * weights / shape.layers + 4 * shape.heads * shape.head_dim * (trie.depth + 1.0)
    scored = np.unique(trie.targets[:, 0])
    last_layer = layer[scored].sum() + 4 * shape.hidden_size * shape.kv_heads * shape.head_dim * (
        len(layer) - len(scored)
    )
    head = 2 * shape.hidden_size * shape.vocab_size * len(scored)
    return len(trie.token), float((shape.layers - 1) * layer.sum() + last_layer + head)


def seconds_of(work: Callable[[], object], device: torch.device) -> float:
    synchronize = torch.get_device_module(device.type).synchronize
    synchronize(device)
    began = time.perf_counter()
    work()
    synchronize(device)
    return time.perf_counter() - began


def matmul_rate(size: int, dtype: torch.dtype, device: torch.device, repeats: int = 10) -> float:
    """Return the FLOPs per second of a plain square matrix product, as the best of three runs."""
    left, right = torch.randn(2, size, size, dtype=dtype, device=device)

    def multiply() -> None:
        for _ in range(repeats):
            torch.nn.functional.linear(left, right)

    return 2 * size**3 * repeats / min(seconds_of(multiply, device) for _ in range(3))


def peak_gib(device: torch.device) -> float:
    """Return the most memory in use: on a GPU since the check began, and on a CPU since the process did."""
    if device.type == "cuda":
        return torch.cuda.max_memory_allocated(device) / 2**30
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**30 if sys.platform == "darwin" else 2**20)


def run_check(name: str, check: Callable[[], Result], model: LanguageModel, flop_rate: float) -> bool:
    """Print one check's line, and return whether it passed."""
    dtype, device, speed = str(model.module.dtype).removeprefix("torch."), model.device, ["", ""]
    try:
        if device.type == "cuda":
            torch.cuda.reset_peak_memory_stats(device)
        result = check()
        if result.timed:
            seconds, (tokens, flops) = seconds_of(result.timed, device), useful_work(model, result.timed_requests)
            speed = [f"{tokens / seconds:,.0f}", f"{result.passes * flops / seconds / flop_rate:.1%}"]
        figures = [f"{result.error:.1e}", f"{result.tolerance:.1e}", *speed, f"{peak_gib(device):.1f}"]
        passed = result.error <= result.tolerance < math.inf  # False for a NaN in either.
    except Exception:  # Whatever stopped this check, the others may still tell something.
        traceback.print_exc()
        passed, figures = False, ["raised", "", "", "", ""]
    print(COLUMNS.format("ok" if passed else "FAIL", dtype, name, *figures), flush=True)
    return passed


def run_case(case: Case, flop_rates: dict[torch.dtype, float]) -> list[bool]:
    """Run all of a case's checks in both dtypes, and return whether each passed."""
    print(COLUMNS.format("", "dtype", "check", "error", "tolerance", "tokens/s", "of matmul", "peak GiB"), flush=True)
    passed = []
    for dtype in case.oracles:
        if case.device.type == "cuda":
            gc.collect()  # The last model is in reference cycles, and would count towards this one's peak.
        model = random_model(case.config, dtype, case.device)
        passed += [run_check(name, check, model, flop_rates[dtype]) for name, check in case.checks(model)]
        del model
    return passed


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--size", choices=SIZES, help="default: full on a GPU, small on a CPU")
    parser.add_argument("--layers", type=int, help="default: 4 at the full size, 2 at the small one")
    parser.add_argument("--models", nargs="+", choices=ARCHITECTURES, default=list(ARCHITECTURES))
    options = parser.parse_args(arguments)
    if options.device == "cuda" and not torch.cuda.is_available():
        parser.error("torch finds no GPU")
    if options.layers is not None and options.layers < 1:
        parser.error("--layers must be at least 1")
    began, device = time.perf_counter(), torch.device(options.device)
    size = options.size or ("full" if device.type == "cuda" else "small")
    layers = options.layers or SIZES[size].layers

    hardware = torch.cuda.get_device_name(device) if device.type == "cuda" else f"NO GPU: {platform.machine()} CPU"
    print(", ".join([hardware, *(f"{module.__name__} {module.__version__}" for module in (torch, transformers, peft))]))
    flop_rates = {dtype: matmul_rate(SIZES[size].matmul_size, dtype, device) for dtype in TOLERANCES}
    print("Plain matmul:", ", ".join(f"{rate / 1e12:.3g} TFLOP/s in {dtype}" for dtype, rate in flop_rates.items()))
    print("Tokens and FLOPs count a shared prefix once, whatever the route computes.")

    passed: list[bool] = []
    for name in options.models:
        print(f"\n{name}, {size} size, {layers} layers", flush=True)
        try:
            passed += run_case(Case(ARCHITECTURES[name], size, layers, device), flop_rates)
        except Exception:
            traceback.print_exc()
            print(f"FAIL  {name} could not be built, or its oracle raised")
            passed.append(False)
    print(f"\n{sum(passed)} of {len(passed)} checks passed on {hardware} in {time.perf_counter() - began:.0f} s.")
    if device.type == "cuda" and not all(passed):
        print("A CUDA error fails every later check in its process. Run the later models alone, with --models.")
    return 0 if all(passed) else 1


if __name__ == "__main__":
    sys.exit(main())
