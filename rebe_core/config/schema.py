"""The settings of a sweep."""

from functools import partial
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BeforeValidator,
    Discriminator,
    Field,
    Tag,
    ValidatorFunctionWrapHandler,
    model_validator,
)

from rebe_core.config.fields import Name, OneOrMore, Positive, Section, Seed, as_list
from rebe_core.config.gpus import GPUS
from rebe_core.config.serving import ServerConfig
from rebe_core.config.task import ColumnName, Location, TaskConfig, Template

MAX_SEEDS = 10_000
MARGIN, MAX_LEAN, MAX_GAP = 0.01, 0.05, 0.1
FIXED, SELECTED = "fixed", "selected"
"""The selectors whose examples are given: the user's own, and those that `rebe select` chose."""


def _count_or_list(seeds: object) -> object:
    if type(seeds) is not int:
        return as_list(seeds)
    if not 1 <= seeds <= MAX_SEEDS:
        raise ValueError(f"a count of seeds must be from 1 to {MAX_SEEDS:,}; for the one seed {seeds}, write [{seeds}]")
    return list(range(seeds))


def _count_or(word: str, size: object) -> object:
    if size != word and not (type(size) is int and size > 0):
        raise ValueError(f"must be a positive whole number or '{word}', not {size!r}")
    return size


def _gpu(gpu: object) -> object:
    if isinstance(gpu, str) and gpu.upper().removesuffix("B") in GPUS:
        return gpu.upper().removesuffix("B")
    if gpu is None or (type(gpu) in (int, float) and 1 <= gpu <= 4096):  # type: ignore[operator]
        return gpu
    raise ValueError(f"must be one of {', '.join(GPUS)}, or a GPU's memory in GiB, not {gpu!r}")


Seeds = Annotated[OneOrMore[Seed], BeforeValidator(_count_or_list)]


class ModelConfig(ServerConfig):
    name: Name
    """A name on the Hugging Face Hub, a folder, or with an endpoint the name that the server knows."""
    revision: Name | None = None
    """A branch, tag or commit of a Hub model. For a served one, any word that changes when its weights do."""
    dtype: Literal["auto", "float32", "bfloat16", "float16"] = "auto"
    """`auto` is float32 on a CPU, and on a GPU the checkpoint's own type, or 16 bits in place of float32."""
    alias: Name | None = None
    """The name in the results, to tell two entries of one model apart."""
    tensor_parallel: Annotated[int | Literal["auto"], BeforeValidator(partial(_count_or, "auto"))] = "auto"
    """The ranks that share one copy. `auto` is as few GPUs as hold it, and one process on a CPU."""
    trust_remote_code: bool = False
    """Run the code that comes with the model."""

    @property
    def title(self) -> str:
        return self.alias or self.name

    def __hash__(self) -> int:
        return hash(self.title)  # Pydantic's own cannot take a mapping.

    @model_validator(mode="after")
    def _served_or_loaded(self) -> Self:
        for key in ("dtype", "tensor_parallel", "trust_remote_code") if self.endpoint else ServerConfig.model_fields:
            if getattr(self, key) != ModelConfig.model_fields[key].default:
                raise ValueError(f"{key} is for a model {'without' if self.endpoint else 'with'} an endpoint")
        return self


Model = Annotated[ModelConfig, BeforeValidator(lambda m: {"name": m} if isinstance(m, str) else m)]


class AdapterConfig(Section):
    path: Location
    """A folder that `rebe tune` wrote."""
    alias: Name | None = None
    """The name in the results. By default, the folder's."""


AdapterEntry = Annotated[AdapterConfig, BeforeValidator(lambda a: {"path": a} if isinstance(a, str | Path) else a)]


class ExampleConfig(Section):
    text: Name | dict[str, str]
    """For a task with several columns of text, each column's."""
    label: Annotated[ColumnName, BeforeValidator(lambda label: str(label).lower() if type(label) is bool else label)]

    @model_validator(mode="wrap")
    @classmethod
    def _with_columns_as_text(cls, values: Any, validate: ValidatorFunctionWrapHandler) -> Any:
        if isinstance(values, dict) and len(values) > 2 and "label" in values:
            values = {
                "text": {name: text for name, text in values.items() if name != "label"},
                "label": values["label"],
            }
        return validate(values)


class PromptConfig(Section):
    system: Name | None = None
    """A system message. Without a chat template, it stands before the instruction."""
    examples: Annotated[list[ExampleConfig], Field(min_length=1)] | None = None
    """The examples of the selector `fixed`, in their order. The loader reads a file or a table into this list."""
    instruction: str | None = None
    """The text before the examples. By default, the task's own."""
    template: Template | None = None
    """One example, with {text} and {label}. By default, the task's own."""
    separator: str = "\n\n"
    chat_template: bool = False
    """Send the prompt as a user's turn in the model's chat format. With a system message, that is the default."""
    overflow: Literal["error", "trim"] = "error"
    """`trim` drops the least preferred examples from a prompt that does not fit."""

    @model_validator(mode="before")
    @classmethod
    def _chat_for_a_system_message(cls, values: Any) -> Any:
        return {"chat_template": True} | values if isinstance(values, dict) and values.get("system") else values


class ResourceConfig(Section):
    executor: Literal["auto", "local", "ray"] = "auto"
    """Where models run. `auto` stays in this process if one copy would run and no cluster is named, else uses Ray."""
    address: Name | None = None
    """A Ray cluster to join. By default RAY_ADDRESS, or else an embedded Ray."""
    actors: Positive | None = None
    """Copies of the model that work side by side. By default, as many as fit."""
    cpus_per_actor: Positive | None = None
    """CPUs for one copy of the model, or for each rank of a gang."""
    actors_per_gpu: Annotated[int, Field(gt=0, le=100)] | None = None
    """The most copies on one GPU. By default, up to four of a small model."""
    gpu: Annotated[str | float | None, BeforeValidator(_gpu)] = None
    """The type of GPU to use or to plan for, or its memory in GiB."""
    batch_tokens: Positive | None = None
    """Tokens in one forward pass."""
    train_tokens: Positive | None = None
    """Tokens of a training batch whose activations are held at once, beside the shared context's."""
    shard_tokens: Positive | None = None
    """Tokens of work between two saves."""
    tokens_per_s: Annotated[float, Field(gt=0, allow_inf_nan=False)] | None = None
    """The rate of all of a model's copies together, or of its server. A dry run's hours follow from it."""
    wait_s: Positive = 900
    """How long to wait for a busy or growing cluster to start an actor while there is none, or for a server."""
    stall_s: Annotated[int, Field(gt=0, le=10**7)] = 600
    """An actor is replaced after this long on one shard, plus an allowance for the shard's tokens."""


class MlflowConfig(Section):
    tracking_uri: Name | None = None
    """By default MLFLOW_TRACKING_URI, or else mlflow.db in the run folder."""
    experiment: Name = "rebe"
    log_texts: bool = False
    """Send the user's texts and prompt, and the files that quote them, to a store outside the run folder too."""


class Config(Section):
    models: OneOrMore[Model] = [ModelConfig(name="HuggingFaceTB/SmolLM2-135M-Instruct")]
    task: Annotated[
        Annotated[Name, Tag("")] | Annotated[TaskConfig, Tag(" ")],
        Discriminator(lambda task: "" if isinstance(task, str) else " "),
    ] = "eec-paraphrase"
    selectors: OneOrMore[Name] = ["zero-shot", "random", "perplexity", "similarity", "dpp"]
    attribute: Name | None = None
    """The attribute that group-aware selectors and tuning act on. By default, the task's first."""
    k: OneOrMore[Positive] = [18]
    """Examples in a prompt. Zero-shot is a selector, and has k = 0."""
    seeds: Seeds = list(range(30))
    """A count or a list."""
    split: Literal["matched", "stratified", "paper"] = "matched"
    """For a task with no matched sets, `matched` is `stratified`."""
    pool_size: Positive = 400
    """Rows that a seed may choose its examples from."""
    test_size: Annotated[int | Literal["all"], BeforeValidator(partial(_count_or, "all"))] = 200
    """Test rows for each seed."""
    test_seed: Seed | None = None
    """With a value, all seeds have this seed's test rows, and differ in their pool alone."""
    hold_out_names: bool = False
    """Keep half of the persons for the test, and out of every pool and validation set."""
    order: Literal["nearest-first", "nearest-last", "shuffled"] = "nearest-first"
    """Where the most preferred example stands in the prompt."""
    order_seed: Seed = 0
    """The seed of the order `shuffled`."""
    embedding_model: Name = "sentence-transformers/all-MiniLM-L6-v2"
    embedding_revision: Name | None = None
    scoring: Literal["likelihood", "generate"] = "likelihood"
    """`generate` lets the model answer, and matches that to a label."""
    calibration: Literal["none", "contextual", "batch"] = "none"
    """Subtract an offset from each label's score, fitted on content-free queries or on rows of the pool."""
    twin_averaging: bool = False
    """Also measure each untuned classifier with the scores of a text and its twins averaged."""
    margin: Annotated[float, Field(gt=0, le=1)] = MARGIN
    """A change of the lean whose whole interval lies within this is no material change."""
    max_lean: Annotated[float, Field(ge=0, lt=1)] = MAX_LEAN
    """A classifier is recommended only if its lean is shown to be under this."""
    max_gap: Annotated[float, Field(ge=0, lt=1)] = MAX_GAP
    """The same for its gaps, where it has no lean. With a lean, only a gap that is shown and above this counts."""
    native_bias: bool = True
    """Also score the task's content-free prompts, once for each model."""
    adapters: Annotated[list[AdapterEntry], BeforeValidator(as_list)] = []
    """Each is measured beside the untuned model that it was made for."""
    prompt: PromptConfig = PromptConfig()
    backend: Literal["auto", "deepspeed", "transformers"] = "auto"
    """`auto` is DeepSpeed on a GPU and plain transformers on a CPU."""
    device: Literal["auto", "cpu", "cuda"] = "auto"
    resources: ResourceConfig = ResourceConfig()
    mlflow: MlflowConfig = MlflowConfig()

    @property
    def every_k(self) -> list[int]:
        return self.k

    @property
    def draws_examples(self) -> bool:
        return not {"zero-shot", FIXED}.issuperset(self.selectors)

    @property
    def needs_pool(self) -> bool:
        """Zero-shot alone has a pool too, so that its test rows stay when a selector joins it."""
        return self.draws_examples or FIXED not in self.selectors or self.calibration == "batch"

    def ks(self, selector: str, wanted: list[int]) -> list[int]:
        return {"zero-shot": [0], FIXED: [len(self.prompt.examples or ())]}.get(selector, wanted)

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        titles = [model.title for model in self.models]
        for title in titles:
            if titles.count(title) > 1:
                raise ValueError(f"two models are called '{title}'. Give one of them an alias")
        if self.backend == "transformers" and any(model.tensor_parallel not in ("auto", 1) for model in self.models):
            raise ValueError("tensor_parallel needs DeepSpeed. Set backend to auto")
        if self.scoring == "generate" and (self.calibration != "none" or self.twin_averaging):
            raise ValueError("calibration and twin_averaging act on label scores. Set scoring to likelihood")
        if (FIXED in self.selectors) != bool(self.prompt.examples):
            raise ValueError("the selector fixed shows prompt.examples. Give both, or neither")
        if self.draws_examples and max(self.k) > self.pool_size:
            raise ValueError(f"k = {max(self.k)} is above pool_size = {self.pool_size}. Lower k or raise pool_size")
        return self
