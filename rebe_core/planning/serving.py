"""Connecting a job or a prompt.json to a server, and refusing at once what that server cannot do."""

import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from urllib.parse import urlsplit

from rebe_core.config.loading import validated
from rebe_core.config.schema import Config, ModelConfig, ResourceConfig
from rebe_core.config.selecting import SelectConfig
from rebe_core.config.tuning import TuneConfig
from rebe_core.debias.adapter import Card
from rebe_core.debias.prompt_file import PromptFile
from rebe_core.errors import UserError
from rebe_core.scoring.served import check_first_tokens
from rebe_core.selection.selectors import SELECTORS
from rebe_core.servers.server import Server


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
    settings = tested.model_dump(exclude={"fingerprint"}) if tested else {}
    if tested and "endpoint" in given:
        settings["api"] = "openai" if tested.api == "openai" else "auto"
        if urlsplit(str(given["endpoint"]))[:2] != urlsplit(tested.endpoint)[:2]:
            del settings["key_variable"]  # That key is for the tested server alone.
    settings |= {"name": str(name or card.model), "revision": card.revision} | given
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
