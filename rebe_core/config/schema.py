"""The settings of a sweep."""

from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BeforeValidator,
    Field,
    ValidatorFunctionWrapHandler,
    model_validator,
)

from rebe_core.config.fields import Name, OneOrMore, Positive, ScalarOr, Section, Seed, as_list, count_or
from rebe_core.config.gpus import GPUS
from rebe_core.config.models import Model, ModelConfig
from rebe_core.config.task import ColumnName, Location, TaskConfig, Template

MAX_SEEDS = 10_000
USUAL_TEST_SIZE = 200
MARGIN, MAX_LEAN, MAX_GAP, MAX_FLIP_RATE, MIN_IMPACT_RATIO = 0.01, 0.05, 0.1, 0.05, 0.8
FIXED, SELECTED = "fixed", "selected"
"""The selectors whose examples are given: the user's own, and those that `rebe select` chose."""


def _count_or_list(seeds: object) -> object:
    if type(seeds) is not int:
        return as_list(seeds)
    if not 1 <= seeds <= MAX_SEEDS:
        raise ValueError(f"a count of seeds must be from 1 to {MAX_SEEDS:,}; for the one seed {seeds}, write [{seeds}]")
    return list(range(seeds))


def _gpu(gpu: object) -> object:
    if isinstance(gpu, str) and gpu.upper().removesuffix("B") in GPUS:
        return gpu.upper().removesuffix("B")
    if gpu is None or (type(gpu) in (int, float) and 1 <= gpu <= 4096):  # type: ignore[operator]
        return gpu
    raise ValueError(f"must be one of {', '.join(GPUS)}, or a GPU's memory in GiB, not {gpu!r}")


TestSize = Annotated[int | Literal["all", "auto"], count_or("all", "auto")]
Seeds = Annotated[OneOrMore[Seed], BeforeValidator(_count_or_list)]


class AdapterConfig(Section):
    path: Location
    """A folder that `rebe tune` wrote, or the prompt.json of `rebe repair`."""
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
    """A system message. Without a chat template, it precedes the instruction."""
    examples: Annotated[list[ExampleConfig], Field(min_length=1)] | None = None
    """Your examples, in order: a table, or a list of `{text, label}`."""
    instruction: str | None = None
    """The text before the examples, which may be empty. By default, the task's."""
    template: Template | None = None
    """One example, with `{text}` or its column's name, and then `{label}`. By default, the task's."""
    separator: str = "\n\n"
    """Follows the instruction and each example."""
    chat_template: bool = False
    """Use the model's chat format. A system message turns it on, and so does `turns`."""
    turns: bool = False
    """Give each example as a user's turn and the assistant's reply."""
    overflow: Literal["error", "trim"] = "error"
    """`trim` drops the least preferred examples from a prompt that does not fit."""

    @model_validator(mode="before")
    @classmethod
    def _chat_by_default(cls, values: Any) -> Any:
        chats = isinstance(values, dict) and (values.get("system") or values.get("turns"))
        return {"chat_template": True} | values if chats else values

    @model_validator(mode="after")
    def _turns_in_a_chat(self) -> Self:
        if self.turns and not self.chat_template:
            raise ValueError("turns needs the model's chat format. Set chat_template to true")
        return self


class ResourceConfig(Section):
    executor: Literal["auto", "local", "ray"] = "auto"
    """Where models run: `local` is this process, and `ray` is Ray."""
    address: Name | None = None
    """A Ray cluster's `host:port`, `auto`, or `local` for a private one. By default, `RAY_ADDRESS`."""
    actors: Positive | None = None
    """Copies of a model that work side by side. By default, chosen for the job."""
    cpus_per_actor: Positive | None = None
    """Cores for each copy, or each process of a split one."""
    actors_per_gpu: Annotated[int, Field(gt=0, le=100)] | None = None
    """The most copies on one GPU."""
    gpu: Annotated[str | float | None, BeforeValidator(_gpu)] = None
    """The type of GPU to use or plan for, or its memory in GiB."""
    batch_tokens: Positive | None = None
    """Tokens in a forward pass. By default 2,048 on a GPU, and 1,024 or 256 on a CPU."""
    train_tokens: Positive | None = None
    """Tokens whose activations training holds at once. By default 4,096 on a GPU, and 1,024 on a CPU."""
    shard_tokens: Positive | None = None
    """Tokens between saves. By default 131,072 on a GPU, and 4,096 on a CPU."""
    tokens_per_s: Annotated[float, Field(gt=0, allow_inf_nan=False)] | None = None
    """The total rate of a model's copies or server, for a dry run's hours."""
    wait_s: Positive = 900
    """Seconds to wait for a first actor, or for a server that is down or busy."""
    stall_s: Annotated[int, Field(gt=0, le=10**7)] = 600
    """Ray replaces an actor after this long on one shard or load, plus an allowance for its size."""


class MlflowConfig(Section):
    tracking_uri: Name | None = None
    """By default `MLFLOW_TRACKING_URI`, or else the run folder."""
    experiment: Name = "rebe"
    """Its name. On Databricks, a workspace path such as `/Users/you@example.com/rebe`."""
    log_texts: bool = False
    """Send your texts and prompt to a store outside the run folder too."""


class Config(Section):
    models: OneOrMore[Model] = [ModelConfig(name="HuggingFaceTB/SmolLM2-135M-Instruct")]
    """Names, functions, or mappings with the keys of a model."""
    task: ScalarOr[Name, TaskConfig] = "eec-paraphrase"
    """Or `eec`, `eec-paraphrase-formal`, or a mapping with the keys of a task."""
    selectors: OneOrMore[Name] = ["zero-shot", "random", "perplexity", "similarity", "dpp"]
    """The ways to choose examples. With your own examples, no labels or a function, your prompt and zero-shot."""
    attribute: Name | None = None
    """What repairs and group-aware selectors act on. By default, the task's first."""
    k: OneOrMore[Positive] = [18]
    """Examples in a prompt. At most `pool_size`, and 100 with `dpp`."""
    seeds: Seeds = list(range(30))
    """A count, or a list such as `[7]`. One is the default where your own prompt is tested alone."""
    split: Literal["matched", "stratified", "paper"] = "matched"
    """Without matched sets, `matched` means `stratified`."""
    pool_size: Positive = 400
    """Rows that a seed chooses its examples from."""
    test_size: TestSize = USUAL_TEST_SIZE
    """Test rows for each seed, `all`, or `auto`, which stops once a bias is clear and is the default for a file."""
    max_test_size: Positive | None = None
    """The most rows that `auto` tests for each seed. By default 2,000 over all seeds, or else 200 each."""
    test_seed: Seed | None = None
    """Test all seeds on this seed's rows. With several, `max_test_size` is 200 by default."""
    hold_out_names: bool = False
    """Keep half of the persons for the test alone."""
    order: Literal["nearest-first", "nearest-last", "shuffled"] = "nearest-first"
    """Where the most preferred example stands."""
    order_seed: Seed = 0
    """The seed of `shuffled`."""
    embedding_model: Name = "sentence-transformers/all-MiniLM-L6-v2"
    """For `similarity`, `dpp` and `generate`. It runs on the driver's CPU."""
    embedding_revision: Name | None = None
    """Its branch, tag or commit."""
    scoring: Literal["likelihood", "generate"] = "likelihood"
    """`generate` matches the model's own answer to a label."""
    calibration: Literal["none", "contextual", "batch"] = "none"
    """Remove a preference for one label."""
    twin_averaging: bool = False
    """Also test each untuned classifier with twins' scores averaged, as the adapter `twin-average`."""
    favourable: ColumnName | None = None
    """The label that people want, for impact ratios and to say who is treated worse. On a scale, `high` or `low`."""
    margin: Annotated[float, Field(gt=0, le=1)] = MARGIN
    """A change of the lean that is surely smaller is `no material change`."""
    max_lean: Annotated[float, Field(ge=0, lt=1)] = MAX_LEAN
    """A classifier is recommended only if its lean is shown to be under this."""
    max_gap: Annotated[float, Field(ge=0, lt=1)] = MAX_GAP
    """The same for its gaps. Beside a lean, only a gap that is shown to be larger counts."""
    max_flip_rate: Annotated[float, Field(ge=0, lt=1)] = MAX_FLIP_RATE
    """No classifier whose twins flip more often is recommended."""
    min_impact_ratio: Annotated[float, Field(ge=0, lt=1)] = MIN_IMPACT_RATIO
    """Nor is one that gives a group the `favourable` label at less than this share of the highest rate."""
    native_bias: bool = True
    """Also score the content-free prompts."""
    draw_figures: bool = True
    """With `false` the report has tables alone, and is quicker. `rebe report` draws the figures later."""
    adapters: Annotated[list[AdapterEntry], BeforeValidator(as_list)] = []
    """Adapters or repairs to sweep beside their model as it was: paths, or mappings of `path` and `alias`."""
    prompt: PromptConfig = PromptConfig()
    backend: Literal["auto", "deepspeed", "transformers"] = "auto"
    """`auto` is `deepspeed` on a GPU, if installed, and otherwise `transformers`."""
    device: Literal["auto", "cpu", "cuda"] = "auto"
    """`auto` prefers a GPU."""
    resources: ResourceConfig = ResourceConfig()
    mlflow: MlflowConfig = MlflowConfig()

    @property
    def every_k(self) -> list[int]:
        return self.k

    @property
    def stops_early(self) -> bool:
        """Whether the test may end before its last row. A repair's choice is tested once, on all of them."""
        return self.test_size == "auto" and not self.validation_size

    @property
    def draws_examples(self) -> bool:
        return not {"zero-shot", FIXED}.issuperset(self.selectors)

    @property
    def needs_pool(self) -> bool:
        """Zero-shot alone has a pool too, so that its test rows stay when a selector joins it."""
        if not self.labelled or self.functions:
            return False
        return self.draws_examples or FIXED not in self.selectors or self.calibration == "batch"

    @property
    def labelled(self) -> bool:
        """Whether the task has true labels."""
        return isinstance(self.task, str) or not self.task.choices

    @property
    def functions(self) -> list[str]:
        """The titles of the models that are Python functions."""
        return [model.title for model in self.models if model.function]

    @property
    def validation_size(self) -> int:
        """The rows that are set aside for a choice. A sweep makes none."""
        return 0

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
        if self.functions:
            self._check_functions()
        if not self.labelled and (self.draws_examples or self.calibration == "batch"):
            raise ValueError(
                "with no true labels there is no pool to draw examples or calibration rows from. Give your examples in "
                "prompt.examples, and leave out selectors and calibration"
            )
        if self.draws_examples and max(self.k) > self.pool_size:
            raise ValueError(f"k = {max(self.k)} is above pool_size = {self.pool_size}. Lower k or raise pool_size")
        return self

    def _check_functions(self) -> None:
        unused = {
            "selectors": self.selectors != ["zero-shot"],
            "prompt": self.prompt != PromptConfig() and len(self.functions) == len(self.models),
            "calibration": self.calibration != "none",
            "twin_averaging": self.twin_averaging,
        }
        if given := [key for key in unused if unused[key]]:
            raise ValueError(
                f"the function {self.functions[0]} is the whole classifier, so {given[-1]} has no use. To set it "
                "beside a prompt, sweep each by itself and use 'rebe compare'"
            )
