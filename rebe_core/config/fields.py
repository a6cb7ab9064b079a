"""The types that all sections of the config are made of."""

import re
from numbers import Number
from typing import Annotated, Any, TypeVar, get_args

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Discriminator, Field, Tag, model_validator

from rebe_core.errors import suggestion

Positive = Annotated[int, Field(gt=0)]
Seed = Annotated[int, Field(ge=0, lt=2**63)]
Name = Annotated[str, Field(min_length=1)]
T = TypeVar("T")
U = TypeVar("U")
DECIMAL = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")


def as_list(value: object) -> list[Any]:
    if isinstance(value, tuple | range):
        return list(value)
    return value if isinstance(value, list) else [value]


def count_or(*words: str) -> BeforeValidator:
    def check(size: object) -> object:
        if size not in words and not (type(size) is int and size > 0):
            raise ValueError(f"must be a positive whole number or {' or '.join(map(repr, words))}, not {size!r}")
        return size

    return BeforeValidator(check)


def _without_repeats(values: list[T]) -> list[T]:
    seen = set()
    for value in values:
        if value in seen:
            raise ValueError(f"{value!r} is listed twice")
        seen.add(value)
    return values


OneOrMore = Annotated[list[T], Field(min_length=1), BeforeValidator(as_list), AfterValidator(_without_repeats)]
ScalarOr = Annotated[
    Annotated[T, Tag("")] | Annotated[U, Tag(" ")],
    Discriminator(lambda value: "" if isinstance(value, str | Number) else " "),
]
"""A text or number, or else a collection. A mistake is explained for that one, and blank tags keep its key plain."""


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
        """Refuse an unknown key, and convert what PyYAML leaves as text, such as 1e-2 and -.5.

        Only a key's type tells those from a label or a commit such as 12e3456.
        """
        if not isinstance(values, dict):
            return values
        known = {}
        for key, value in values.items():
            if key not in cls.model_fields:
                raise ValueError(f"unknown key '{key}'. {suggestion(str(key), cls.model_fields)}")
            known[key] = _as_floats(value) if _takes_floats(cls.model_fields[key].annotation) else value
        return known
