"""The settings of a model that runs on a server."""

import re
from typing import Annotated, Literal
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field, JsonValue

from rebe_core.config.fields import Section

Api = Literal["vllm", "sglang", "llama.cpp", "openai"]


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
    """Requests at a time. By default 32, 8 for a chat API, and llama.cpp's slots."""
    timeout_s: Annotated[float, Field(gt=0, le=10**5)] = 600
    """Seconds to wait for an answer before asking again."""
    extra_body: dict[str, JsonValue] = {}
    """Fields to add to a chat API's requests. A null removes one, and `[key]` stands for the key."""
