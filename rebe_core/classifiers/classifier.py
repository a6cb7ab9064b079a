"""A classifier as data: a model, a prompt, examples or a selector, offsets, and any soft prompt, LoRA or mask."""

from itertools import count
from typing import Annotated, Any, Self

from pydantic import BaseModel, ConfigDict, Field, FiniteFloat, PlainSerializer, SkipValidation, model_validator

from rebe_core.config.repairs import Settings
from rebe_core.data.texts import join_fields
from rebe_core.hashing import digest
from rebe_core.models.model import LastLayerLora, SoftPrompt
from rebe_core.models.served.record import Message, ServerRecord
from rebe_core.prompts.budget import AS_GIVEN, Layout
from rebe_core.prompts.template import Example, PromptFormat

FOR_CLIENTS = ("placeholders", "completion", "messages", "assistant_prefix", "continuations")
"""The properties that a file spells out, so that a plain prompt can be used without ReBE."""


class Classifier(BaseModel):
    """All that it takes to classify as a cell did, with the figures of that test. `store/classifiers.py` saves one.

    Raises:
        ValueError: Its offsets are not those of its labels.
    """

    model_config = ConfigDict(frozen=True, arbitrary_types_allowed=True)

    model: str
    revision: str | None
    """The Hub commit. A folder has none."""
    model_identity: str
    dtype: str
    server: ServerRecord | None = None
    """The server that it was tested on, if it was."""

    function: bool = False
    """Whether the model is a Python function. No file can make ReBE import one, so the caller gives it."""

    labels: list[str]
    scale: bool = False
    """Whether the answer is a number: the mean of the labels under their scores."""
    system: str | None
    instruction: str
    template: str
    separator: str
    chat_head: str
    chat_tail: str
    chat_reply: str = ""
    chat_next: str = ""
    max_characters: int | None
    line_breaks: bool = True
    """Whether a text keeps its line breaks. Otherwise they become spaces."""
    calibration: str
    offsets: dict[str, FiniteFloat]
    """What is subtracted from each label's score."""
    ending: str
    """Where one label starts another, the text after a label, whose first token is scored with it."""

    selector: str
    seed: int
    examples: list[Annotated[Example, PlainSerializer(Example._asdict)]]
    """Most preferred first. A selector that chooses for each query has the whole pool here."""
    layout: Layout = AS_GIVEN
    embedding_model: str | None = None
    """The encoder with which such a selector chooses."""
    embedding_revision: str | None = None
    embedding_identity: str | None = None

    soft_prompt: SoftPrompt = Field(None, exclude=True, repr=False)
    weights: str | None = None
    """A digest of the soft prompt. The four fields below say how that was trained."""
    settings: Settings | None = None
    attribute: str | None = None
    split: str | None = None
    trained_on: list[str] = []
    """Ids of the sentences of a soft prompt or a LoRA, so that a sweep can tell if it tests on them."""
    lora_weights: SkipValidation[LastLayerLora | None] = Field(None, exclude=True, repr=False)
    lora: str | None = None
    """A digest of the LoRA."""
    covers: dict[str, list[str]] = {}
    """The groups of each attribute that its LoRA or mask is for."""
    answer: str | None = None
    """The regular expression that finds the answer in a reply."""
    generated: bool = False
    """Whether its label is read from a written answer, and not from scores."""

    task: str
    tested: dict[str, Any]
    warning: str | None
    """Why it may not ship, unless it may."""
    mask: dict[str, Annotated[str, Field(min_length=1)]] | None = None
    """The neutral term for each term of a query. One in lower case is found in any case."""

    @model_validator(mode="after")
    def _has_each_offset(self) -> Self:
        if not self.labels or self.offsets.keys() != set(self.labels):
            raise ValueError("its offsets are not those of its labels")
        return self

    @property
    def key(self) -> str:
        """A digest of all that can change its answers, but for where its model runs."""
        return digest(self.model_dump(mode="json", exclude={"task", "tested", "warning"}))

    @property
    def made_for(self) -> str:
        return f"{self.model} at revision {self.revision}" if self.revision else f"the model that was in {self.model}"

    @property
    def prompt(self) -> PromptFormat:
        return PromptFormat(**{name: getattr(self, name) for name in PromptFormat.__dataclass_fields__})

    @property
    def placeholders(self) -> dict[str, str]:
        """What stands for the text to classify, or for each of its columns. None occurs elsewhere in the prompt."""
        rest, columns = self.prompt.render(self.examples, " "), self.prompt.text_columns
        choices = ({name: "{{" + name + "_" * number + "}}" for name in columns} for number in count())
        return next(choice for choice in choices if not any(mark in rest for mark in choice.values()))

    @property
    def completion(self) -> str:
        """The exact text that the model read, up to the label."""
        return self.prompt.render(self.examples, join_fields(list(self.placeholders.values())))

    @property
    def messages(self) -> list[Message]:
        """The prompt for a chat client. It is what was tested only with a `chat_tail`, or on a chat API."""
        return self.prompt.messages(self.completion, self.system)

    @property
    def assistant_prefix(self) -> str:
        """What the assistant's turn began with, before the label."""
        return self.prompt.cue if self.chat_tail else ""

    @property
    def continuations(self) -> dict[str, str]:
        """Each label as it follows the prompt."""
        return {label: self.prompt.answer(label) for label in self.labels}
