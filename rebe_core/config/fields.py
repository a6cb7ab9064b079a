"""The types that all sections of the config are made of."""

import re
from typing import Annotated, Any, TypeVar, get_args

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    model_validator,
)

from rebe_core.errors import suggestion

Positive = Annotated[int, Field(gt=0)]
Seed = Annotated[int, Field(ge=0, lt=2**63)]
Name = Annotated[str, Field(min_length=1)]
T = TypeVar("T")
DECIMAL = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")


def as_list(value: object) -> list[Any]:
    if isinstance(value, tuple | range):
        return list(value)
    return value if isinstance(value, list) else [value]


def _without_repeats(values: list[T]) -> list[T]:
    seen = set()
    for value in values:
        if value in seen:
            raise ValueError(f"{value!r} is listed twice")
        seen.add(value)
    return values


OneOrMore = Annotated[list[T], Field(min_length=1), BeforeValidator(as_list), AfterValidator(_without_repeats)]


def _takes_floats(annotation: object) -> bool:
    return annotation is float or any(map(_takes_floats, get_args(annotation)))


def _as_floats(value: object) -> object:
    if isinstance(value, list):
        return list(map(_as_floats, value))
    if isinstance(value, dict):
        return {key: _as_floats(item) for key, item in value.items()}
    return float(value) if isinstance(value, str) and DECIMAL.fullmatch(value) else value


class Section(BaseModel):
    model_config = ConfigDict(strict=True, frozen=True, use_attribute_docstrings=True)

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, values: Any) -> Any:
        for key in values if isinstance(values, dict) else ():
            if key not in cls.model_fields:
                raise ValueError(f"unknown key '{key}'. {suggestion(str(key), cls.model_fields)}")
        return values

    @model_validator(mode="before")
    @classmethod
    def _numbers_left_as_text(cls, values: Any) -> Any:
        """PyYAML reads 1e-2 and -.5 as text. Only a key's type tells them from a label or a commit such as 12e3456."""
        if not isinstance(values, dict):
            return values
        numeric = {key for key, field in cls.model_fields.items() if _takes_floats(field.annotation)}
        return {key: _as_floats(value) if key in numeric else value for key, value in values.items()}
