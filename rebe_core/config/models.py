"""An entry of `models`: a checkpoint, a model on a server, or a function."""

import re
from collections.abc import Callable
from typing import Annotated, Any, Literal, Self
from urllib.parse import urlsplit

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    JsonValue,
    PlainSerializer,
    ValidatorFunctionWrapHandler,
    WrapValidator,
    model_validator,
)

from rebe_core.config.fields import Name, Section, count_or

Api = Literal["vllm", "sglang", "llama.cpp", "openai"]
CHECKPOINT_KEYS = ("dtype", "tensor_parallel", "trust_remote_code")


def checked_endpoint(address: str) -> str:
    """Return an API's base address. The error for a wrong one does not quote it, since it may hold a key."""
    parts = urlsplit(address.strip())
    if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
        raise ValueError("must be an address such as http://localhost:8000/v1")
    if "@" in parts.netloc or not re.fullmatch(r"(api-version=[\w.-]+)?", parts.query) or parts.fragment:
        raise ValueError(
            "must hold no password, and no query but api-version. Name the key's environment variable in key_variable"
        )
    path = re.sub("(/chat)?/completions$", "", parts.path.rstrip("/"))
    return parts._replace(path=path or "/v1").geturl()


def _variable(name: str) -> str:
    if not re.fullmatch("[A-Z_][A-Z0-9_]*", name):
        raise ValueError("must be the name of an environment variable, in capitals, and not the key itself")
    return name


class ServerConfig(Section):
    endpoint: Annotated[str, AfterValidator(checked_endpoint)] | None = None
    """A server's base address. The next five keys need it."""
    key_variable: Annotated[str, AfterValidator(_variable)] | None = None
    """The environment variable that holds the server's key."""
    api: Api | Literal["auto"] = "auto"
    """`auto` asks the server. `openai` is any chat API."""
    concurrency: Annotated[int, Field(gt=0, le=1024)] | None = None
    """Requests at a time. By default 32, 8 for a chat API, llama.cpp's slots, and 1 for a function."""
    timeout_s: Annotated[float, Field(gt=0, le=10**5)] = 600
    """Seconds to wait for an answer before asking again."""
    extra_body: dict[str, JsonValue] = {}
    """Fields to add to a chat API's requests. A null removes one, and `[key]` stands for the key."""


class Function(str):
    """A function in a config. It is the name that stands for the function wherever the config is stored or shown."""

    __slots__ = ("call",)
    call: Callable[..., object]

    @classmethod
    def of(cls, call: Callable[..., object]) -> "Function":
        inner = getattr(call, "func", call)  # That of a functools.partial.
        named = cls(f"{getattr(inner, '__module__', '')}:{getattr(inner, '__qualname__', type(inner).__name__)}")
        named.call = call
        return named

    def __eq__(self, other: object) -> bool:
        """Two lambdas have one name."""
        return super().__eq__(other) is True and (not isinstance(other, Function) or self.call == other.call)

    __hash__ = str.__hash__


def _function_or_name(value: object, as_name: ValidatorFunctionWrapHandler) -> object:
    if isinstance(value, Function):
        return value
    if ":" not in as_name(value):
        raise ValueError(f"must be a module and a name, such as screening.rules:classify, not {value!r}")
    return value


class ModelConfig(ServerConfig):
    name: Name
    """A Hub name, a folder, or the name that the server knows."""
    function: Annotated[Name, WrapValidator(_function_or_name), PlainSerializer(str)] | None = None
    """In place of `name`: a Python function, or `package.module:name`."""
    answer: Name | None = None
    """For a chat API or a function, a regular expression whose first group is the answer in a longer reply."""
    revision: Name | None = None
    """A branch, tag or commit. For a served model or a function, any word that you change with it."""
    dtype: Literal["auto", "float32", "bfloat16", "float16"] = "auto"
    """`auto` is `float32` on a CPU. On a GPU it is the checkpoint's 16-bit type if it can, or else `float16`."""
    alias: Name | None = None
    """The name in the results. Needed to list one model twice."""
    tensor_parallel: Annotated[int | Literal["auto"], count_or("auto")] = "auto"
    """The processes that share one copy. `auto` is as few GPUs as hold it, and 1 on a CPU."""
    trust_remote_code: bool = False
    """Run the model's own code. Using its adapter takes this again."""

    @property
    def title(self) -> str:
        return self.alias or self.name

    def __hash__(self) -> int:
        return hash(self.title)  # Pydantic's own cannot take a mapping.

    @model_validator(mode="before")
    @classmethod
    def _named_after_its_function(cls, values: Any) -> Any:
        function = values.get("function") if isinstance(values, dict) else None
        if function is None:
            return values
        function = Function.of(function) if callable(function) else function
        return {"name": re.split("[:.]", str(function))[-1]} | values | {"function": function}

    @model_validator(mode="after")
    def _keys_suit_its_kind(self) -> Self:
        for key in (*ServerConfig.model_fields, *CHECKPOINT_KEYS, "answer"):
            if not self.takes(key) and getattr(self, key) != ModelConfig.model_fields[key].default:
                kind = f"a model {'without' if self.endpoint else 'with'} an endpoint"
                raise ValueError(f"{key} has no use for a function" if self.function else f"{key} is for {kind}")
        return self

    def takes(self, key: str) -> bool:
        """Return whether a key of servers or of checkpoints applies to this model."""
        if self.function:
            return key in ("concurrency", "answer")
        return key in ([*ServerConfig.model_fields, "answer"] if self.endpoint else CHECKPOINT_KEYS)


def _model_entry(model: object) -> object:
    return {"name": model} if isinstance(model, str) else {"function": model} if callable(model) else model


Model = Annotated[ModelConfig, BeforeValidator(_model_entry)]
