"""Classifying new texts with a saved classifier, on the very model that it was tested with."""

import math
import os
import warnings
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np

from rebe_core.classifiers.classifier import Classifier
from rebe_core.classifiers.contexts import Embeddings, Selection, select
from rebe_core.classifiers.selectors import Pool, Vectors
from rebe_core.config.loading import validated
from rebe_core.config.models import ModelConfig
from rebe_core.config.schema import ResourceConfig
from rebe_core.data.attributes.masks import masked
from rebe_core.data.texts import as_written, shorten, text_of, tidy, tidy_lines, without_control_tokens
from rebe_core.errors import UserError, suggestion
from rebe_core.hashing import seed_of
from rebe_core.models.model import Model, Question, backend_of
from rebe_core.models.scales import numbers, scores_of_answers
from rebe_core.models.scores import predict_or_abstain
from rebe_core.prompts.budget import TokenBudget
from rebe_core.prompts.encoding import PromptTokenizer
from rebe_core.prompts.template import Example
from rebe_core.redaction import KEY_MARK
from rebe_core.wording import listing

Text = str | Mapping[str, str]
"""A text, or each column's if the task had several."""
Label = str | float
"""A label, which is empty if there is none. On a scale it is a number, or NaN."""
DEVICES = ("auto", "cpu", "cuda")
QUERY_TOKENS = 256
"""The model's fast route is checked for texts of this length when it loads. A longer text costs another check."""
ENDPOINT, KEY_VARIABLE = "REBE_ENDPOINT", "REBE_KEY_VARIABLE"
"""For callers that can pass no arguments, such as an MLflow model: the address to send a key to, and its variable."""


def is_answer(label: Label) -> bool:
    return bool(label) if isinstance(label, str) else not math.isnan(label)


class Predictor:
    """Builds a classifier's prompts, and scores them. It is for one thread at a time.

    Args:
        classifier: What was loaded from `path`, which serves only to name it in messages.
        device: Where a model with weights is loaded.
        asked: The keys of a model's config that the caller may set, with None for those that it did not.

    Raises:
        UserError: The model cannot be found or used, or is not the one that was tested.
    """

    def __init__(self, classifier: Classifier, path: str | Path, device: str, **asked: object) -> None:
        if device not in DEVICES:
            raise UserError(f"There is no device '{device}'. {suggestion(device, DEVICES)}")
        self._classifier = classifier
        self._kind = "prompt" if classifier.soft_prompt is None else "adapter"
        self.model = _tested_model(classifier, f"{self._kind} {path}", asked)
        if classifier.warning:
            warnings.warn(f"The {self._kind} {path}: {classifier.warning}", stacklevel=3)
        n_virtual = 0 if classifier.soft_prompt is None else len(classifier.soft_prompt)
        self._encoder = PromptTokenizer(self.model.tokenizer, classifier.prompt, classifier.labels, n_virtual)
        self._embeddings = _embeddings(classifier)
        self._question = Question(
            classifier.prompt,
            classifier.labels,
            classifier.system,
            classifier.generated,
            classifier.soft_prompt,
            classifier.lora_weights,
            classifier.scale,
        )
        if not classifier.generated:
            self.model.check_labels(classifier.labels)
        if self.model.has_weights:
            warm_up = self._prompts({0: dict.fromkeys(classifier.prompt.text_columns, classifier.labels[0])})
            self.model.load(device, self._encoder.requests(warm_up)[0].length + QUERY_TOKENS)
            list(self.model.answers(warm_up, self._question))

    def classify(self, texts: Mapping[int, Text]) -> Iterator[tuple[int, Label, dict[str, float]]]:
        """Yield each text's number, label and scores, in any order. All the texts are checked first."""
        rows, labels = list(texts), self._classifier.labels
        offsets = [self._classifier.offsets[label] for label in labels]
        for position, answer in self.model.answers(self._prompts(texts) if texts else [], self._question):
            scores, text = np.array([answer.scores]) - offsets, answer.text or ""
            label: Label
            if self._classifier.scale:
                scores = scores_of_answers([text], labels) if self._classifier.generated else scores
                label = round(float(numbers(scores, labels)[0]), 9)
            else:
                label = [*labels, ""][predict_or_abstain(scores, [text], labels)[0]]
            if not is_answer(label):
                why = answer.fault or "The model's answer names none."
                warnings.warn(f"Some texts have no label. {why}", stacklevel=1)
            yield rows[position], label, dict(zip(labels, scores[0].tolist(), strict=True))

    def _prompts(self, texts: Mapping[int, Text]) -> list[str]:
        classifier = self._classifier
        queries = {number: self._query(number, text) for number, text in texts.items()}
        # A query's id seeds the shuffle of its examples, so it follows from the text and not from its place.
        rows = dict(enumerate(classifier.examples)) | {seed_of(text): Example(text, "") for text in queries.values()}
        budget = TokenBudget(self._encoder, self.model.max_tokens, rows, examples=range(len(classifier.examples)))
        selection, prompts = self._select(rows), []
        for number, text in queries.items():
            try:
                (context,) = selection.contexts(budget, classifier.layout, [seed_of(text)], [seed_of(text)])
            except UserError as error:
                raise UserError(
                    f"The text in row {number} is too long: with the {self._kind}, it does not fit the model's "
                    f"{self.model.max_tokens:,} tokens. Shorten it."
                ) from error
            if len(context) < len(selection.shared or ()):
                warnings.warn(
                    "A long text leaves room for fewer examples than the adapter was tested with.", stacklevel=1
                )
            prompts.append(classifier.prompt.render([rows[example] for example in context], text))
        return prompts

    def _select(self, rows: Mapping[int, Example]) -> Selection:
        """`rows` are the classifier's examples, followed by the queries."""
        classifier, embeddings = self._classifier, self._embeddings
        pool = list(range(len(classifier.examples)))
        if embeddings is None or classifier.settings is None:
            return Selection(selector=classifier.selector, k=len(pool), seed=classifier.seed, pool=pool, shared=pool)

        def embed(ids: Sequence[int]) -> Vectors:
            return (embeddings.cached if ids == pool else embeddings.encode)([rows[row].text for row in ids])

        queries = list(rows)[len(pool) :]
        return select(
            classifier.selector, Pool(rows=np.array(pool), seed=classifier.seed), classifier.settings.k, queries, embed
        )

    def _query(self, number: int, row: Text) -> str:
        """Return the text as a task's texts reach the model."""
        columns = self._classifier.prompt.text_columns
        text = text_of(row, columns)
        if not text or not text.strip():
            needed = f" It must be a mapping of {listing(columns)}." if columns[1:] else ""
            raise UserError(f"There is no text to classify in row {number}: it is {row!r}.{needed}")
        tidied = as_written if self._classifier.function else tidy_lines if self._classifier.line_breaks else tidy
        text = shorten(tidied(text.encode(errors="replace").decode()), self._classifier.max_characters)
        return masked(without_control_tokens(text, self.model.control_tokens([text])), self._classifier.mask or {})


def _tested_model(classifier: Classifier, title: str, asked: Mapping[str, object]) -> Model:
    """Return the tested model, or with a warning a server that may hold the tested checkpoint."""
    given = {key: value for key, value in asked.items() if value is not None}
    if classifier.function:
        return _tested_function(classifier, title, given)
    name, trusted = str(given.pop("name", classifier.model)), given.pop("trust_remote_code", False)
    if given or classifier.server:
        return _tested_server(classifier, title, {"name": name, "revision": classifier.revision}, given)
    revision = classifier.revision if name == classifier.model else None
    config = validated(ModelConfig, {"name": name, "revision": revision, "trust_remote_code": trusted})
    backend = backend_of(config)
    if backend.has_weights and asked.get("name") is None and revision is None and not Path(name).is_dir():
        raise UserError(
            f"The model of the {title} is no longer in {name}. Say where it is now, with --model or model=."
        )
    model = backend(config.model_copy(update={"dtype": classifier.dtype}), ResourceConfig().wait_s)
    if model.identity != classifier.model_identity:
        raise UserError(
            f"The {title} was made for {classifier.made_for}, and {name} is not known to be that model. Its test says "
            "nothing of another. Use that model, or run 'rebe select' or 'rebe tune' for this one."
        )
    return model


def _tested_function(classifier: Classifier, title: str, given: dict[str, object]) -> Model:
    if "name" not in given:
        raise UserError(
            f"The {title} wraps the function {classifier.model_identity}. Give that function as model=, or with "
            "--model package.module:name."
        )
    config = validated(
        ModelConfig,
        {"function": given.pop("name"), "revision": classifier.revision, "answer": classifier.answer} | given,
    )
    model = backend_of(config)(config, 0)
    if model.identity != classifier.model_identity:
        raise UserError(
            f"The {title} was made for the function {classifier.model_identity}, and its test says nothing of "
            f"{model.identity}. Use that function, or run 'rebe repair' for this one."
        )
    return model


def _tested_server(classifier: Classifier, title: str, settings: dict[str, object], given: dict[str, object]) -> Model:
    tested = classifier.server
    if classifier.soft_prompt is not None:
        raise UserError(f"No server loads the {title}. Use it without an endpoint, or ship what 'rebe select' finds.")
    if classifier.lora:
        raise UserError(
            f"The {title} needs its LoRA, and a server that lacks it would give the biased answers in silence. Use it "
            "without an endpoint. Or test the served LoRA with 'rebe sweep', and write its prompt with 'rebe export'."
        )
    if not (tested or "endpoint" in given):
        raise UserError(f"The {title} was not tested on a server, so {next(iter(given))} needs an endpoint.")
    if tested and KEY_MARK in str(tested.extra_body):  # A gateway may pass a field on, so no file places a key.
        raise UserError(
            f"The {title} was tested with a key in extra_body, and keys are not stored. In your own copy of the file, "
            f"write that key in place of {KEY_MARK}."
        )
    if tested:
        given |= own_access(given, tested.endpoint, tested.key_variable)
        moved = given["endpoint"] != tested.endpoint and tested.api != "openai"
        settings |= {"api": "auto" if moved else tested.api, "extra_body": tested.extra_body}
        settings["answer"] = classifier.answer
    config = validated(ModelConfig, settings | given)
    model = backend_of(config)(config, ResourceConfig().wait_s)
    assert model.server
    exact = not tested or tested.api != "openai"
    if not (model.has_scores or classifier.generated) or model.exact != exact:
        needed = "vLLM, SGLang or llama.cpp" if exact else "a chat API with log-probabilities"
        raise UserError(f"To be scored as it was tested, the {title} needs {needed}. Test it here with 'rebe sweep'.")
    if not tested:
        warnings.warn(
            f"The {title} was tested on the checkpoint {classifier.model}. Its test holds only if {config.name} on "
            "the server is that model. To check, sweep both and use 'rebe compare'.",
            stacklevel=1,
        )
    elif not (tested.matches(model.server.fingerprint) and (exact or model.identity == classifier.model_identity)):
        raise UserError(
            f"The {title} was made for {classifier.model_identity}, and {config.endpoint} has another model. Its test "
            "says nothing of that one. Serve the tested model, or run 'rebe select' for this one."
        )
    return model


def own_access(given: Mapping[str, object], endpoint: str | None, key_variable: str | None) -> dict[str, object]:
    """Return the endpoint and key variable to use for a stored server. A key needs the caller to name both.

    `endpoint` and `key_variable` are the stored ones. Anyone may have written them.
    """
    if "endpoint" in given:
        return {"endpoint": given["endpoint"], "key_variable": given.get("key_variable")}
    if not (key_variable or "key_variable" in given):
        return {"endpoint": endpoint, "key_variable": None}
    if os.environ.get(ENDPOINT):
        variable = given.get("key_variable", os.environ.get(KEY_VARIABLE))
        return {"endpoint": os.environ[ENDPOINT], "key_variable": variable}
    raise UserError(
        f"This was tested on {endpoint}, and a key goes only to an address that you give. If you trust that one, give "
        f"it with --endpoint, and the key's variable with --key-variable. Or set {ENDPOINT} and {KEY_VARIABLE}."
    )


def _embeddings(classifier: Classifier) -> Embeddings | None:
    if classifier.embedding_model is None:
        return None
    from rebe_core.models.local.checkpoint import identity, locate

    if classifier.embedding_revision or Path(classifier.embedding_model).is_dir():
        where = locate(classifier.embedding_model, classifier.embedding_revision)
        if identity(where) == classifier.embedding_identity:
            return Embeddings(where.source, where.commit)
    raise UserError(
        f"The embedding model that chooses the adapter's examples is no longer in {classifier.embedding_model}. "
        "Put it back, or write its new place in the adapter's rebe.json."
    )
