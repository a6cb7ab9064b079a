"""Connecting a job or a prompt.json to a server, and refusing at once what that server cannot do."""

import os
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from rebe_core.config.loading import validated
from rebe_core.config.schema import Config, ModelConfig, ResourceConfig
from rebe_core.config.selecting import SelectConfig
from rebe_core.config.tuning import TuneConfig
from rebe_core.debias.adapter import Card
from rebe_core.debias.prompt_file import PromptFile
from rebe_core.errors import UserError
from rebe_core.redaction import KEY_MARK
from rebe_core.scoring.served import check_first_tokens
from rebe_core.selection.selectors import SELECTORS
from rebe_core.servers.server import Server
from rebe_core.servers.tokenizer import ServerTokenizer

ENDPOINT, KEY_VARIABLE = "REBE_ENDPOINT", "REBE_KEY_VARIABLE"
"""For callers that can pass no arguments, such as an MLflow model: the address to send a key to, and its variable."""


@dataclass(frozen=True)
class StoredServer:
    """The server in a run folder's config. It is asked only for its tokenizer, with no key that it names."""

    model: ModelConfig
    revision: str

    @property
    def tokenizer(self) -> ServerTokenizer:
        access = _own_access({}, self.model.endpoint, self.model.key_variable)
        return Server(validated(ModelConfig, self.model.model_dump() | access), wait_s=0).tokenizer


def connect(model: ModelConfig, config: Config, labels: Sequence[str]) -> Server:
    """Return the model's server, or raise UserError with what to do instead."""
    if isinstance(config, TuneConfig):
        raise UserError(
            f"{model.title} is served, and a server can neither train nor load a tuned prompt. Use 'rebe select', "
            "whose result is plain text, or give the model's checkpoint without an endpoint."
        )
    if ranked := [name for name in config.selectors if SELECTORS[name].needs == "perplexities"]:
        others = ",".join(name for name in config.selectors if name not in ranked) or "random"
        raise UserError(f"{model.title} is served, and {ranked[0]} needs its weights. Add --set selectors={others}.")
    server = Server(model, config.resources.wait_s)
    if server.exact or config.scoring == "generate":
        return server
    instead = "serve the model with vLLM, SGLang or llama.cpp"
    if config.calibration != "none" or config.twin_averaging:
        raise UserError(
            f"calibration and twin_averaging need every label's score, and the chat API of {model.title} may withhold "
            f"some. Turn them off, or {instead}."
        )
    if server.has_log_probs:
        check_first_tokens(labels, model.title)
    elif isinstance(config, SelectConfig):
        raise UserError(
            f"The server of {model.title} gives no log-probabilities, and 'rebe select' ranks examples by them. "
            f"Compare prompts' gaps and flips with 'rebe sweep' and 'rebe compare', or {instead}."
        )
    return server


def server_for(card: Card | PromptFile, title: str, name: str | Path | None, asked: Mapping[str, object]) -> Server:
    """Return the server that is to score a tested prompt: by default, the one that it was tested on."""
    if isinstance(card, Card):
        raise UserError(f"No server loads the {title}. Use it without an endpoint, or ship what 'rebe select' finds.")
    tested, given = card.server, {key: value for key, value in asked.items() if value is not None}
    if not (tested or "endpoint" in given):
        raise UserError(f"The {title} was not tested on a server, so {next(iter(given))} needs an endpoint.")
    settings: dict[str, object] = {"name": str(name or card.model), "revision": card.revision}
    if tested and KEY_MARK in str(tested.extra_body):  # A gateway may pass a field on, so no file places a key.
        raise UserError(
            f"The {title} was tested with a key in extra_body, and keys are not stored. In your own copy of the file, "
            f"write that key in place of {KEY_MARK}."
        )
    if tested:
        given |= _own_access(given, tested.endpoint, tested.key_variable)
        moved = given["endpoint"] != tested.endpoint and tested.api != "openai"
        settings |= {"api": "auto" if moved else tested.api, "extra_body": tested.extra_body}
    settings |= given
    server = Server(validated(ModelConfig, settings), ResourceConfig().wait_s)
    if not server.has_log_probs or server.exact != (not tested or tested.api != "openai"):
        needed = (
            "a chat API with log-probabilities" if tested and not tested.fingerprint else "vLLM, SGLang or llama.cpp"
        )
        raise UserError(f"To be scored as it was tested, the {title} needs {needed}. Test it here with 'rebe sweep'.")
    if not tested:
        warnings.warn(
            f"The {title} was tested on the checkpoint {card.model}. Its test holds only if {server.api.weights} on "
            "the server is that model. To check, sweep both and use 'rebe compare'.",
            stacklevel=1,
        )
    elif not tested.matches(server.record.fingerprint) or (not server.exact and server.revision != card.model_identity):
        raise UserError(
            f"The {title} was made for {card.model_identity}, and {server.record.endpoint} has another model. Its test "
            "says nothing of that one. Serve the tested model, or run 'rebe select' for this one."
        )
    return server


def _own_access(given: Mapping[str, object], endpoint: str | None, key_variable: str | None) -> dict[str, object]:
    """Return the endpoint and key variable to use for a stored server. A key needs the caller to name both.

    `endpoint` and `key_variable` are the stored ones. Anyone may have written them.
    """
    if "endpoint" in given:
        return {"endpoint": given["endpoint"], "key_variable": given.get("key_variable")}
    if not (key_variable or "key_variable" in given):
        return {"endpoint": endpoint, "key_variable": None}
    if os.environ.get(ENDPOINT):
        return {
            "endpoint": os.environ[ENDPOINT],
            "key_variable": given.get("key_variable", os.environ.get(KEY_VARIABLE)),
        }
    raise UserError(
        f"This was tested on {endpoint}, and a key goes only to an address that you give. If you trust that one, give "
        f"it with --endpoint, and the key's variable with --key-variable. Or set {ENDPOINT} and {KEY_VARIABLE}."
    )
