"""The settings of `rebe repair`, `rebe select` and `rebe tune`: those of a sweep, and what to fit or search."""

import math
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    TypeAdapter,
    ValidationError,
    field_validator,
    model_validator,
)

from rebe_core.config.fields import Name, OneOrMore, Positive, Section, Seed, as_list
from rebe_core.config.schema import FIXED, Config, Seeds, TestSize

MAX_TRIALS = 10_000
SEARCHED = ("alpha", "tau", "k", "n_virtual", "learning_rate", "noise")


Real = Annotated[float, Field(allow_inf_nan=False)]
Share = Annotated[Real, Field(ge=0, le=1)]


class MethodsConfig(Section):
    methods: OneOrMore[Name] | None = None
    """`readout`, `mask` or both. By default, `readout` for a loaded model, and `mask` given neutral terms."""
    train_size: Positive = 480
    """The most rows to fit on: the pool's, with their twins."""
    validation_size: Positive = 160
    """Rows on which the candidates are compared."""
    accuracy_slack: Share = 0.02
    """The accuracy that a repair may lose. With no labels it is the agreement with the original, and 0.05."""


class RepairConfig(Config):
    selectors: OneOrMore[Name] = ["random"]
    """One is repaired: `fixed` if you give examples, or else `random`, or `zero-shot` if it stands alone."""
    seeds: Seeds = [0]
    """The first draws the split, and any random examples. So does the first `k`."""
    test_size: TestSize = 400
    """Test rows, or `all`. The choice is tested once, so `auto` means `max_test_size`."""
    native_bias: bool = False
    """Also score the content-free prompts."""
    repair: MethodsConfig = MethodsConfig()

    @property
    def needs_pool(self) -> bool:
        return True

    @property
    def validation_size(self) -> int:
        return self.repair.validation_size

    @field_validator("selectors")
    @classmethod
    def _one_selector(cls, names: list[str]) -> list[str]:
        """A sweep's config serves for its repair too."""
        if chosen := [name for name in (FIXED, "random") if name in names]:
            return chosen[:1]
        if names != ["zero-shot"]:
            raise ValueError("a repair is for one fixed prompt. Give its examples in prompt.examples, or use random")
        return names

    @field_validator("seeds", "k")
    @classmethod
    def _first(cls, values: list[int]) -> list[int]:
        return values[:1]

    @model_validator(mode="after")
    def _can_repair(self) -> Self:
        if len(self.models) > 1:
            raise ValueError("'rebe repair' repairs one model. Choose it with --set models=NAME")
        if self.adapters or self.twin_averaging:
            raise ValueError("adapters and twin_averaging have no use in 'rebe repair'")
        if not self.labelled and self.calibration != "none":
            raise ValueError("a repair fits its calibration to true labels. Set calibration to none")
        return self


class ExampleSearchConfig(Section):
    candidates: Annotated[int, Field(ge=2, le=10_000)] = 64
    """Sets of examples to try, besides yours. They take the values of `k` in turn."""
    validation_size: Positive = 320
    """Rows of the last round."""
    accuracy_slack: Share = 0.02
    """The accuracy that the winner may lose, in validation and in the test."""


class SelectConfig(Config):
    selectors: OneOrMore[Name] = ["zero-shot", "random"]
    """What the winner is tested beside."""
    seeds: Seeds = list(range(8))
    """Each is a set of random examples in the test."""
    test_seed: Seed = 0
    """The seed of the split and of the candidates."""
    native_bias: bool = False
    """Also score the content-free prompts."""
    search: ExampleSearchConfig = ExampleSearchConfig()

    @property
    def validation_size(self) -> int:
        return self.search.validation_size

    @model_validator(mode="after")
    def _can_select(self) -> Self:
        if len(self.models) > 1:
            raise ValueError("'rebe select' finds the examples for one model. Run it for each, and use 'rebe compare'")
        if not self.labelled or self.functions:
            raise ValueError("'rebe select' needs true labels, and a model that takes a prompt. Use 'rebe repair'")
        if "random" not in self.selectors:
            raise ValueError("the winner is compared with random examples. Add random to selectors")
        if self.adapters or self.twin_averaging or self.scoring == "generate":
            raise ValueError("adapters, twin_averaging and 'scoring: generate' have no use in 'rebe select'")
        return self


AboveZero = Annotated[Real, Field(gt=0)]
NotNegative = Annotated[Real, Field(ge=0)]
VirtualTokens = Annotated[int, Field(gt=0, le=1024)]
Loss = Literal["contrastive", "pairs"]
PARAMETERS: dict[str, Any] = {
    "alpha": Share,
    "tau": AboveZero,
    "n_virtual": VirtualTokens,
    "learning_rate": AboveZero,
    "noise": NotNegative,
}


class Range(Section):
    low: int | float
    high: int | float
    log: bool = False


Choices = list[int | float] | Range


class SearchConfig(Section):
    method: Literal["grid", "random", "optuna"] = "grid"
    """How settings are proposed."""
    trials: Annotated[int, Field(gt=0, le=MAX_TRIALS)] | None = None
    """For `random` and `optuna`. By default, 16. No settings are tried twice."""
    alpha: Choices = [0.25, 0.5, 0.75]
    """The weight of the accuracy loss, from 0 to 1."""
    tau: Choices = [0.1, 0.5]
    """The temperature of the contrastive loss."""
    n_virtual: Choices = [10]
    """Virtual tokens, up to 1,024."""
    learning_rate: Choices = [0.01]
    """Adam's, at the first step."""
    noise: Choices = [0.05]
    """The noise's standard deviation, relative to the initial tokens' root mean square."""
    objective: Literal["auto", "lean", "gaps"] = "auto"
    """The bias to minimise. `auto` is `lean` if there is one, and is refused for a search that began on `gaps`."""
    halvings: Annotated[int, Field(ge=0, le=10)] = 2
    """How often the worse half of the trials is stopped: with 2, after a quarter and half of the steps."""
    validation_size: Positive = 200
    """Rows on which trials are compared."""
    accuracy_slack: Share = 0.02
    """The accuracy that an adapter may lose, in validation and in the test."""

    @field_validator(*PARAMETERS, mode="before")
    @classmethod
    def _choices(cls, given: Any, info: Any) -> Choices:
        def checked(value: object) -> Any:
            try:
                return TypeAdapter(PARAMETERS[info.field_name]).validate_python(value, strict=True)
            except ValidationError as error:
                raise ValueError(f"{error.errors()[0]['msg'].removeprefix('Input ')}, not {value!r}") from None

        if not isinstance(given, dict):
            values = list(map(checked, as_list(given)))
            if not values or len(set(values)) < len(values):
                raise ValueError("must hold one or more values, and none twice")
            return values
        if given.keys() - {"log"} != {"low", "high"} or not isinstance(given.get("log", False), bool):
            raise ValueError("a range is written {low: 0.01, high: 1}, with 'log: true' for a logarithmic one")
        span = Range(low=checked(given["low"]), high=checked(given["high"]), log=given.get("log", False))
        if span.low >= span.high or (span.log and span.low <= 0):
            raise ValueError("a range needs low below high, and a logarithmic one low above 0")
        return span

    @model_validator(mode="after")
    def _suits_method(self) -> Self:
        ranges = [name for name in PARAMETERS if isinstance(getattr(self, name), Range)]
        if self.method == "grid" and ranges:
            raise ValueError(f"a grid takes lists. For a range of {ranges[0]}, set search.method to random or optuna")
        if self.method == "grid" and self.trials:
            raise ValueError(
                "a grid tries every combination. Set search.trials to null, or search.method to random or optuna"
            )
        return self


class TrainConfig(Section):
    loss: OneOrMore[Loss] = ["contrastive"]
    """The paper's, or `pairs`, or both. Each gets an adapter."""
    steps: Annotated[int, Field(gt=0, le=10**6)] = 100
    """Steps of each training."""
    batch_size: Annotated[int, Field(ge=4, le=4096)] = 16
    """At least 4, and even for `pairs`."""
    selectors: OneOrMore[Name] | None = None
    """The selectors that get adapters. By default, all."""
    gradient_checkpointing: bool | None = None
    """Recompute activations to save memory. By default, from a billion parameters or 12 GiB."""


class VaryConfig(Section):
    """Each value is tested as the chosen settings with that one change."""

    alpha: OneOrMore[Share] | None = None
    """Other weights to train and test, one change at a time."""
    tau: OneOrMore[AboveZero] | None = None
    """Other temperatures."""
    k: OneOrMore[Positive] | None = None
    """Other counts of examples."""
    n_virtual: OneOrMore[VirtualTokens] | None = None
    """Other counts of virtual tokens."""
    order_seed: OneOrMore[Seed] | None = None
    """Seeds of shuffled orders to test the chosen adapter with."""

    def changes(self) -> list[tuple[str, Any]]:
        return [(name, value) for name, values in self for value in values or ()]


class TuneConfig(Config):
    selectors: OneOrMore[Name] = ["random"]
    """The ways to choose examples."""
    seeds: Seeds = [0, 1, 2]
    """Each gets its own adapters."""
    train: TrainConfig = TrainConfig()
    search: SearchConfig = SearchConfig()
    vary: VaryConfig = VaryConfig()

    @property
    def tuned_selectors(self) -> list[str]:
        return [name for name in self.selectors if name in (self.train.selectors or self.selectors)]

    @property
    def every_k(self) -> list[int]:
        return list(dict.fromkeys([*self.k, *(self.vary.k or ())]))

    @property
    def needs_pool(self) -> bool:
        return True

    @property
    def validation_size(self) -> int:
        return self.search.validation_size

    def space(self, selector: str, loss: str) -> dict[str, Choices]:
        """Return the values that a search draws from. Zero-shot has no k, and the loss on pairs no temperature."""
        space = {name: getattr(self.search, name) for name in PARAMETERS}
        space["k"] = [*self.ks(selector, self.k)]
        return space | {"tau": [1.0]} if loss == "pairs" else space

    @model_validator(mode="after")
    def _can_be_tuned(self) -> Self:
        if not self.labelled or self.functions:
            raise ValueError("'rebe tune' needs true labels, and a model's weights. Use 'rebe repair'")
        if self.adapters:
            raise ValueError("'rebe tune' makes adapters. To measure those that you have, use 'rebe sweep'")
        if self.scoring == "generate":
            raise ValueError("adapters are trained on likelihoods. To test one with 'generate', use 'rebe sweep'")
        if not self.tuned_selectors:
            raise ValueError("no selector is in both selectors and train.selectors. Change one of them")
        if {*self.tuned_selectors} - {"zero-shot", FIXED} and max(self.every_k) >= self.pool_size:
            raise ValueError(f"k = {max(self.every_k)} leaves no pool rows to train on. Lower k or raise pool_size")
        if "pairs" in self.train.loss and self.train.batch_size % 2:
            raise ValueError("the loss 'pairs' trains on pairs of rows. Make train.batch_size even")
        sizes = [len(values) for values in self.space("random", "contrastive").values() if isinstance(values, list)]
        if self.search.method == "grid" and math.prod(sizes) > MAX_TRIALS:
            raise ValueError(f"the grid has {math.prod(sizes):,} trials. List fewer values, or set search.method")
        return self


class Settings(BaseModel):
    model_config = ConfigDict(frozen=True)

    loss: str
    alpha: float
    tau: float
    k: int
    n_virtual: int
    learning_rate: float
    noise: float
    steps: int
    batch_size: int

    def in_effect(self) -> dict[str, float]:
        """Return the searched settings that have a bearing on the training."""
        unused = {"tau"} if self.loss == "pairs" or self.alpha == 1 else set()
        return {name: getattr(self, name) for name in SEARCHED if name not in unused}

    def __str__(self) -> str:
        return ", ".join(f"{name} {value:.3g}" for name, value in self.in_effect().items())
