"""The settings of `rebe select`: those of a sweep, and the size of the search."""

from typing import Annotated, Self

from pydantic import Field, model_validator

from rebe_core.config.fields import Name, OneOrMore, Positive, Section, Seed
from rebe_core.config.schema import Config, Seeds
from rebe_core.config.tuning import Share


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

    @model_validator(mode="after")
    def _can_select(self) -> Self:
        if len(self.models) > 1:
            raise ValueError("'rebe select' finds the examples for one model. Run it for each, and use 'rebe compare'")
        if "random" not in self.selectors:
            raise ValueError("the winner is compared with random examples. Add random to selectors")
        if self.adapters or self.twin_averaging or self.scoring == "generate":
            raise ValueError("adapters, twin_averaging and 'scoring: generate' have no use in 'rebe select'")
        return self
